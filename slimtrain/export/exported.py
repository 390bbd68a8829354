"""Opens an exported model, so that it can be used in place of a checkpoint."""

import contextlib
import functools
import struct
import zipfile
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from google.protobuf.text_format import ParseError

from slimtrain.checkpoints import Checkpoint
from slimtrain.errors import DamagedFileError, UserError
from slimtrain.export.exportable import Arrays, Call, Contents
from slimtrain.export.formats import FORMATS
from slimtrain.storage import downloads, files

# What a file of each format is called, and what runs it.
_KINDS = {
    "saved_model": ("a SavedModel", "TensorFlow"),
    "keras": ("a Keras model", "Keras"),
    "tflite": ("a TFLite model", "LiteRT"),
    "onnx": ("an ONNX model", "ONNX Runtime"),
}


class Exported(Checkpoint):
    """The weights of an export by name. TFLite and ONNX have none, and can only be run.

    Attributes:
        metadata: What the file tells of itself.
        unused: The model's variables that the export has left out.
    """

    def __init__(self, path: str, format: str, contents: Contents) -> None:
        self.path, self.format, self._contents = path, format, contents
        self.metadata, self.has_weights = contents.metadata, contents.tensors is not None
        self.shapes = {k: tuple(x) for k, x in self.metadata.get("variables", {}).items()}
        self.dtypes = dict.fromkeys(self.shapes, tf.float32)
        self.unused = set(self.metadata.get("unused", ()))
        self.global_step = self.metadata.get("global_step")

    def load(self) -> Call | keras.Model:
        """Returns the function from its input to its outputs, or of a Keras file the model."""
        with _reading(self.path):
            return self._contents.load()

    @functools.cached_property
    def _tensors(self) -> Arrays:
        return self._contents.tensors() if self._contents.tensors else {}

    def _read(self, names: list[str]) -> list[np.ndarray]:
        return [self._tensors[name] for name in names]


def open_export(path: files.Path) -> Exported | None:
    """Returns the export at a path, or None if none is there.

    Raises:
        UserError: It is damaged, or does not say what its model is.
    """
    path = files.normalize(path)
    if not path or downloads.is_url(path) or not tf.io.gfile.exists(path):
        return None
    for format, module in FORMATS.items():
        with _reading(path):
            contents = module.read(path)
        if contents and "run" in contents.metadata:
            return Exported(path, format, contents)
        if contents and format != "graphdef":
            kind, runtime = _KINDS[format]
            raise UserError(
                f"{path} is {kind} that does not say what its net and its preprocessing are. Name "
                f"the checkpoint or the frozen graph that it was made from, or run it in {runtime}."
            )
    return None


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (
        ValueError,
        KeyError,
        struct.error,
        DecodeError,
        ParseError,
        zipfile.BadZipFile,
    ) as error:
        raise DamagedFileError(f"{path} is cut off or corrupt. Copy or export it again.") from error
