"""`fitted.npz`: what a validation found out about how one checkpoint should answer."""

import io
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.storage import files

NAME = "fitted.npz"


def write(directory: str, step: int, averaged: bool, values: Mapping[str, np.ndarray]) -> None:
    if values:
        arrays: dict[str, Any] = {"weights": [step, averaged], **values}
        np.savez(buffer := io.BytesIO(), **arrays)
        files.write(os.path.join(directory, NAME), buffer.getvalue())


def read(directory: str, step: int | None, averaged: bool) -> dict[str, np.ndarray]:
    """Returns the values if they were fitted to these very weights, and else none."""
    if not tf.io.gfile.exists(path := os.path.join(directory, NAME)):
        return {}
    try:
        with np.load(io.BytesIO(files.read_bytes(path))) as archive:
            values = dict(archive)
        return values if values.pop("weights").tolist() == [step, averaged] else {}
    except (ValueError, KeyError, EOFError, OSError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged. Restore it, or delete it.") from error
