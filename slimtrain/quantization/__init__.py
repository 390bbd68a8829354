"""Adds fake int8 quantisation to a net of our layers, and calibrates its activation ranges."""

from slimtrain.quantization.quantized_copy import quantize
from slimtrain.quantization.ranges import calibrate, restore_ranges

__all__ = ["calibrate", "quantize", "restore_ranges"]
