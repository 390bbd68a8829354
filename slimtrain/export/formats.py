"""Writes an export to a temporary path, loads and checks it, and then moves it into place."""

import contextlib
import dataclasses
import io
import os
import re
import tempfile
import uuid
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from slimtrain import console, errors
from slimtrain.checkpoints import foreign
from slimtrain.errors import UserError
from slimtrain.export import comparison, graph_def, keras_file, onnx_file, saved_model, tflite
from slimtrain.export.exportable import Exportable, Trial
from slimtrain.layers.onednn_workaround import without_workaround
from slimtrain.storage import files

FORMATS: dict[str, Any] = {
    "graphdef": graph_def,
    "saved_model": saved_model,
    "keras": keras_file,
    "tflite": tflite,
    "onnx": onnx_file,
}
# How an earlier export begins, unless the file is empty. A graph's first node has a name and an op.
_STARTS = {
    "graphdef": rb"(?s)\Z|node {|\n.{1,4}\n.[\w./-]+\x12",
    "keras": rb"\Z|PK",
    "tflite": foreign.TFLITE + rb"|\Z",
    "onnx": foreign.ONNX + rb"|\Z",
}


@dataclasses.dataclass(frozen=True)
class Report:
    """What `write` found when it loaded the export back. `print` shows it.

    Attributes:
        path: The file or folder that was written.
        trials: Each signature's input and outputs, as the file declares them.
        gap: The relative difference of the main output from the model's. None in training mode,
            which is random.
    """

    path: str
    trials: Sequence[Trial]
    gap: float | None

    def __str__(self) -> str:
        lines = [f"Wrote {self.path}"]
        for trial in self.trials:
            lines += [f"{trial.title}:"] if trial.title else []
            lines += [f"  input   {trial.input}", *(f"  output  {port}" for port in trial.outputs)]
        if self.gap is None:
            lines.append("It was loaded and run. Training mode is random, so it was not compared.")
        else:
            lines.append(f"It was loaded and run: its relative gap to the model is {self.gap:.1g}.")
        return "\n".join(lines)


def write(
    exportable: Exportable,
    path: files.Path,
    format: str = "graphdef",
    *,
    frozen: bool = True,
    as_text: bool = False,
) -> Report:
    """Exports a model, loads the export back, and returns a report on how the two compare.

    If any of that fails, or the export disagrees with the model, `path` is left as it was.

    Args:
        exportable: The model and its signatures.
        path: The file to write, or for a SavedModel the folder.
        format: "graphdef", "saved_model", "keras", "tflite" or "onnx".
        frozen: Whether a GraphDef holds the weights.
        as_text: Whether a GraphDef is written as text.
    """
    path = check_destination(path, format)
    if format != "graphdef" and (as_text or not frozen):
        raise UserError(f"only a GraphDef can be text or lack weights, and {format} is none.")
    check_weight_type(exportable.weight_type, format, exportable.is_quantized)
    reading = {"as_text": as_text} if format == "graphdef" else {}
    writing = {**reading, "frozen": frozen} if format == "graphdef" else {}
    # A GPU may multiply in fewer bits, which the comparison would take for a fault.
    with _staged(path) as staged, _quietly(), tf.device("CPU:0"):
        with files.writing(path), without_workaround():
            FORMATS[format].write(exportable, staged, **writing)
        trials = FORMATS[format].try_out(exportable, staged, **reading)
        gaps = [comparison.compare(exportable, trial) for trial in trials]
    return Report(path, trials, gaps[0])


def check_destination(path: files.Path, format: str) -> str:
    """Returns `path` normalised, or raises `UserError` if `write` would refuse it for `format`."""
    if format not in FORMATS:
        raise errors.unknown("format", format, FORMATS)
    if format == "onnx":
        onnx_file.library("tf2onnx")
        onnx_file.library("onnxruntime")
    path = files.normalize(path)
    is_folder = tf.io.gfile.isdir(path)
    if format == "saved_model":
        _check_folder(path, is_folder)
    elif is_folder or path.endswith("/"):
        raise UserError(f"{path} is a folder, and the {format} export is a file. Name a file.")
    elif os.path.exists(path) and not os.path.isfile(path):
        raise UserError(f"{path} is not a plain file. Name one.")
    elif format == "keras" and not path.endswith(keras_file.SUFFIX):
        raise UserError(f"Keras loads only files named *{keras_file.SUFFIX}. Rename {path}.")
    elif tf.io.gfile.exists(path) and not re.match(_STARTS[format], files.peek(path, 0, 300)):
        raise UserError(
            f"{path} would be replaced, and is no {format} export. Name another file, or move this "
            "one away."
        )
    return os.path.normpath(path) if files.is_local(path) else path.rstrip("/")


def check_weight_type(weight_type: str, format: str, is_quantized: bool) -> None:
    """Raises `UserError` if `write` could not store a model's weights in that type."""
    if weight_type != "float32" and format != "tflite":
        raise UserError(f"only TFLite stores weights as {weight_type}. Use --format=tflite.")
    if weight_type != "float32" and is_quantized:
        raise UserError("a quantised model is int8 throughout. Leave out --weight_type.")


def _check_folder(path: str, is_folder: bool) -> None:
    if not is_folder and tf.io.gfile.exists(path.rstrip("/")):
        raise UserError(f"{path} is a file, and a SavedModel is a folder. Name a new folder.")
    with files.writing(path):
        entries = {entry.rstrip("/") for entry in tf.io.gfile.listdir(path)} if is_folder else set()
    others = entries - saved_model.ENTRIES if "saved_model.pb" in entries else entries
    if others:
        raise UserError(
            f"{path} would be replaced, and holds {min(others)}, which is no part of an export. "
            "Name a new folder."
        )


@contextlib.contextmanager
def _staged(path: str) -> Iterator[str]:
    """Yields a path with the same ending, whose file or folder then takes the place of `path`."""
    target = os.path.realpath(path) if files.is_local(path) else path
    stage = f"{target}.tmp-{uuid.uuid4().hex[:8]}"
    new, old = os.path.join(stage, _staged_name(path)), os.path.join(stage, "old")
    try:
        with files.writing(path):
            tf.io.gfile.makedirs(stage)
        # TensorFlow would take a path with brackets in it for a pattern.
        with tempfile.TemporaryDirectory() as folder:
            if files.is_local(stage):
                os.symlink(stage, alias := os.path.join(folder, "stage"))
                yield os.path.join(alias, _staged_name(path))
            else:
                yield new
        with files.writing(path):
            # A file is replaced in one step. A folder has to make way first.
            if tf.io.gfile.isdir(target):
                tf.io.gfile.rename(target, old)
            tf.io.gfile.rename(new, target, overwrite=True)
    finally:
        with contextlib.suppress(tf.errors.OpError):
            if tf.io.gfile.exists(old) and not tf.io.gfile.exists(target):
                tf.io.gfile.rename(old, target)
            tf.io.gfile.rmtree(stage)


def _staged_name(path: str) -> str:
    return "new.keras" if path.endswith(keras_file.SUFFIX) else "new"


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Silences the logs of converters and interpreters, from Python and from C++."""
    with (
        console.native_stderr_muted(),
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield
