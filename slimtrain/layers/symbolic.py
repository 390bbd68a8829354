"""Explains the error that TensorFlow's ops raise when they get a symbolic Keras tensor."""

import contextlib
import re
from collections.abc import Iterator

from slimtrain.errors import UserError
from slimtrain.process import user_lines

# By what the user's line holds.
_CURES = {
    r"\btf\.concat\b": "Use layers.concat(tensors), or keras.ops.concatenate for another axis.",
    r"resize": (
        "Use layers.resize_bilinear or layers.resize_nearest. Pass align_corners=False for "
        "TensorFlow 1's default."
    ),
    r"\btf\.shape\b": "Use x.shape, in which an unknown size is None, or layers.resize_like.",
    r"": "Use its namesake in keras.ops, or wrap it: keras.layers.Lambda(function)(x).",
}


def is_symbolic_tensor_error(error: Exception) -> bool:
    """Whether the error says that TensorFlow was given a symbolic tensor."""
    return "KerasTensor" in str(error) and not isinstance(error, UserError)


@contextlib.contextmanager
def explaining_symbolic_tensor_errors() -> Iterator[None]:
    """Turns that error into a `UserError` with the user's line and what to write there."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if not is_symbolic_tensor_error(error):
            raise
        line = user_lines.from_error(error)
        cure = next(cure for pattern, cure in _CURES.items() if re.search(pattern, line.text))
        raise UserError(
            f"{line}TensorFlow's ops cannot take the tensors of a net that is being built. {cure} "
            "Slim code needs no porting: see docs/legacy.md."
        ) from error
