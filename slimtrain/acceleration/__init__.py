"""Faster ways to compute a traced function: with XLA, or with other ops on a CPU."""

from slimtrain.acceleration.compiler import Compiler, Mode, program, repays, traced
from slimtrain.acceleration.op_swaps import accelerated

__all__ = ["Compiler", "Mode", "accelerated", "program", "repays", "traced"]
