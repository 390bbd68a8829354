"""The families of preprocessing, with augmentation that is a function of a seed."""

from slimtrain.preprocessing import ops  # noqa: F401
from slimtrain.preprocessing.preprocessing_factory import family, get_preprocessing, scale_pixels

__all__ = ["family", "get_preprocessing", "scale_pixels"]
