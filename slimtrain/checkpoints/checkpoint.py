"""Reads the tensors of a checkpoint."""

import abc
import contextlib
import functools
import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from slimtrain.checkpoints import file_layout, run_folder
from slimtrain.errors import DamagedFileError, UserError, unknown
from slimtrain.storage import files

_VALUES_AT_ONCE = 1 << 24
# These do not mean that the file is damaged.
_TRANSIENT_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.DeadlineExceededError,
    tf.errors.ResourceExhaustedError,
    tf.errors.UnavailableError,
)


class Checkpoint(abc.ABC):
    """Named tensors on disk. `open_checkpoint` makes one.

    Attributes:
        path: The prefix, the pattern of V1 shards, or the frozen graph's file.
        format: `V1`, `V2` or `GraphDef`.
        shapes: Each tensor's shape, by name.
        dtypes: Each tensor's `tf.DType`, by name.
        fault: For a graph that was folded or quantised, why only that graph can use the tensors.
    """

    path: str
    format: str
    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, tf.DType]
    fault: str | None = None

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __repr__(self) -> str:
        return f"<{self.format} checkpoint {self.path}>"

    def read(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        """Returns a dict from each of `names` to its NumPy array, in the stored type."""
        if isinstance(names, str):
            raise UserError(f"read takes a list of names. Pass [{names!r}].")
        names = list(dict.fromkeys(names))
        for name in names:
            if name not in self:
                raise unknown(f"variable in {self.path}:", name, self.shapes)
        return dict(zip(names, self._read(names), strict=True)) if names else {}

    def verify(self) -> None:
        """Reads every tensor, and raises `UserError` if the bytes of one have changed."""
        for names in portions(self, self.shapes):
            self.read(names)

    @functools.cached_property
    def global_step(self) -> int | None:
        """The value of `global_step`, at the top or in one scope. None if there is none."""
        names = [name for name in self.shapes if name.rpartition("/")[2] == "global_step"]
        if "global_step" in names:
            names = ["global_step"]
        if len(names) != 1 or math.prod(self.shapes[names[0]]) != 1:
            return None
        step = self.read(names)[names[0]].item()
        if not isinstance(step, int | float) or not math.isfinite(step):
            raise damaged(self.path, f"its {names[0]} is {step!r}")
        return int(step)

    @abc.abstractmethod
    def _read(self, names: list[str]) -> list[np.ndarray]: ...


class InMemory(Checkpoint):
    """Tensors that were converted from another format. `path` tells where they came from."""

    def __init__(self, path: str, tensors: Mapping[str, np.ndarray]) -> None:
        self.path, self.format, self._tensors = path, "converted", tensors
        self.shapes = {name: values.shape for name, values in tensors.items()}
        self.dtypes = {name: tf.as_dtype(values.dtype) for name, values in tensors.items()}

    def _read(self, names: list[str]) -> list[np.ndarray]:
        return [self._tensors[name] for name in names]


class SaverCheckpoint(Checkpoint):
    """A V1 or V2 checkpoint.

    Its files are checked before TensorFlow sees them: its kernels log pages about a bad one.
    """

    def __init__(self, prefix: str) -> None:
        self.path = prefix
        self.format = "V2" if file_layout.is_file(f"{prefix}.index") else "V1"
        if self.format == "V2":
            tables = [f"{prefix}.index"]
            data = file_layout.shards(prefix, ".data") or [f"{prefix}.data-00000-of-00001"]
        else:
            tables = [prefix] if file_layout.is_file(prefix) else file_layout.shards(prefix)
            data = []
        self._files = tables + data
        self._check_files(tables)
        with self._opened() as readable:
            reader = tf.compat.v1.train.NewCheckpointReader(readable)
            shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        self.shapes = {name: tuple(shapes[name]) for name in sorted(shapes)}
        self.dtypes = {name: dtypes[name] for name in self.shapes}
        if not self.shapes:
            raise damaged(prefix, "it lists no variables")
        if data:
            self._check_size(data)

    def _check_files(self, tables: list[str]) -> None:
        for path in self._files:
            if not file_layout.is_file(path):
                raise DamagedFileError(
                    f"the checkpoint {self.path} lacks its file {os.path.basename(path)}. "
                    "Copy all of its files into one folder."
                )
        for path in tables:
            if not file_layout.is_table(path):
                raise damaged(self.path, f"{os.path.basename(path)} is cut off or corrupt")

    def _check_size(self, data: list[str]) -> None:
        numeric = {n: t for n, t in self.dtypes.items() if t.is_numeric or t.is_bool}
        needed = sum(math.prod(self.shapes[name]) * t.size for name, t in numeric.items())
        present = sum(map(file_layout.size_of, data))
        if present < needed:
            raise damaged(self.path, f"its data is cut off at {present:,} of {needed:,} bytes")

    def _read(self, names: list[str]) -> list[np.ndarray]:
        # Of TensorFlow's readers, only this op reads V1's partitioned and float16 tensors.
        with self._opened() as readable, tf.init_scope(), tf.device("CPU:0"):
            tensors = tf.raw_ops.RestoreV2(
                prefix=readable,
                tensor_names=names,
                shape_and_slices=[""] * len(names),
                dtypes=[self.dtypes[name] for name in names],
            )
            return [np.asarray(tensor.numpy()) for tensor in tensors]

    @contextlib.contextmanager
    def _opened(self) -> Iterator[str]:
        """Yields a prefix that TensorFlow can read, and turns its failures into `UserError`."""
        try:
            with _without_wildcards(self.path, self._files) as readable:
                yield readable
        except (tf.errors.OpError, OSError, RuntimeError, UnicodeDecodeError) as error:
            if not all(map(file_layout.is_file, self._files)):
                raise UserError(
                    f"the checkpoint {self.path} was removed after it was opened. If a run is "
                    "pruning its folder, try again or raise max_to_keep."
                ) from error
            if isinstance(error, tf.errors.PermissionDeniedError | PermissionError):
                raise UserError(f"cannot read {self.path}. Check its permissions.") from error
            reason = str(getattr(error, "message", error)).split("}} ")[-1].split(" [Op:")[0]
            reason = reason.strip().partition("\n")[0]
            if isinstance(error, _TRANSIENT_ERRORS):
                raise UserError(f"cannot read {self.path}: {reason}. Try again.") from error
            raise damaged(self.path, reason) from error


def portions(checkpoint: Checkpoint, names: Iterable[str]) -> Iterator[list[str]]:
    """Splits the names into batches that are small enough to read at once."""
    portion: list[str] = []
    values = 0
    for name in names:
        portion.append(name)
        values += math.prod(checkpoint.shapes[name])
        if values >= _VALUES_AT_ONCE:
            yield portion
            portion, values = [], 0
    yield portion


def damaged(path: str, reason: str) -> DamagedFileError:
    other = next((f", or name the one before it: {p}" for p in run_folder.before(path)), ".")
    return DamagedFileError(
        f"the checkpoint {path} is damaged: {reason}. Copy or download it again{other}"
    )


@contextlib.contextmanager
def _without_wildcards(prefix: str, paths: list[str]) -> Iterator[str]:
    """Yields another name for a checkpoint whose path TensorFlow would take for a pattern.

    Escaping does not help: V2's reader globs a prefix and then opens the same text literally.
    """
    stem = file_layout.stem(prefix)
    if not re.search(r"[*?\[\\]", stem.replace(os.sep, "/")):
        yield prefix
        return
    with tempfile.TemporaryDirectory() as folder:
        alias = os.path.join(folder, "model")
        for path in paths:
            if not files.is_local(path):
                tf.io.gfile.copy(path, alias + path.removeprefix(stem))
            else:
                os.symlink(os.path.abspath(path), alias + path.removeprefix(stem))
        yield alias + prefix.removeprefix(stem)
