"""A source: numbered examples that can be read in any order, and what is known about them."""

import contextlib
import dataclasses
import threading
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np
import tensorflow as tf

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets.image_cache import ImageCache
from slimtrain.datasets.reader import Reader, as_reader
from slimtrain.datasets.readers.store import Example, GraphArray, UnreadableError
from slimtrain.errors import UserError

T = TypeVar("T")

# A run stops when the unreadable examples exceed both this share and this number, or half.
UNREADABLE_SHARE = 0.05
UNREADABLE_ALLOWANCE = 10


def are_too_many_unreadable(count: int, total: int) -> bool:
    return count > min(max(UNREADABLE_ALLOWANCE, UNREADABLE_SHARE * total), total / 2)


@dataclasses.dataclass(eq=False)
class Source:
    """One split of a dataset.

    Attributes:
        reader: Reads the examples.
        description: A few words for the log.
        split: The name of the split, or None if the data has none.
        labels: Each example's class, or None if the examples have no class.
        num_classes: By default the number of `class_names`, or else the largest label plus one.
        class_names: The name of each label, if known.
        nominal_examples: The size that slim assumed for this split, where its schedules apply.
        is_official: Whether it is a whole split of one of slim's or DeepLab's datasets.
        is_numbered: Whether the data stores the labels as numbers, and only happens to name them.
        limit_unreadable: Whether too many unreadable examples stop the run.
        is_refilled: Whether its reader has other examples in each pass, and any number of them.
        cache: Keeps what the reader has given. It does not carry over to another reader.
        unreadable: The reason for each example that was found unreadable so far, by index.
    """

    reader: Reader
    description: str
    split: str | None = None
    labels: np.ndarray | None = None
    num_classes: int | None = None
    class_names: list[str] | None = None
    nominal_examples: int | None = None
    channels: int = 3
    limit_unreadable: bool = True
    is_official: bool = dataclasses.field(default=False, kw_only=True)
    is_numbered: bool = dataclasses.field(default=False, kw_only=True)
    is_refilled: bool = dataclasses.field(default=False, kw_only=True)
    cache: ImageCache | None = dataclasses.field(default=None, kw_only=True)
    unreadable: dict[int, str] = dataclasses.field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._lock, self.reader = threading.Lock(), as_reader(self.reader)
        self._pass: Any = None
        if self.cache is not None and self.cache.reader is not self.reader:
            self.cache = None
        if not self.num_examples:
            raise UserError(f"{self.description} holds no examples. Check --dataset_dir.")
        if self.labels is None:
            return
        self.labels = self._checked(self.labels)
        self._label_column = GraphArray(
            self.labels, tf.int32 if self.labels.ndim == 1 else tf.float32
        )

    def _checked(self, labels: np.ndarray) -> np.ndarray:
        """Returns the labels as an array, and settles the number of classes."""
        labels = np.asarray(labels, np.int64)
        if labels.shape != (self.num_examples,):
            raise self._misshapen(labels, "one label for each example")
        if self.num_classes is None:
            self.num_classes = len(self.class_names or ()) or int(labels.max()) + 1
        return labels

    def _misshapen(self, labels: np.ndarray, wanted: str) -> UserError:
        return UserError(
            f"{self.description} has {errors.counted(self.num_examples, 'example')} and labels of "
            f"shape {list(labels.shape)}. Give {wanted}."
        )

    @property
    def num_examples(self) -> int:
        return len(self.reader)

    @property
    def fingerprint(self) -> str:
        """A few words that differ if the labels or the classes do."""
        labels = b"" if self.labels is None else self.labels.tobytes()
        checksum = zlib.crc32(labels + repr(self.class_names).encode())
        return f"{self.num_examples} images of {self.num_classes} classes, sum {checksum:08x}"

    def subset(self, indices: np.ndarray, **changes: Any) -> Self:
        """Returns a source of these examples alone. `changes` are further fields that differ."""
        labels = None if self.labels is None else self.labels[indices]
        fields: dict[str, Any] = {
            "reader": self.reader.subset(indices),
            "labels": labels,
            "nominal_examples": None,
            "is_official": False,
        }
        return dataclasses.replace(self, **fields | changes)

    @property
    def labels_in_use(self) -> list[int]:
        """The labels that some example has."""
        return [] if self.labels is None else np.unique(self.labels).tolist()

    @property
    def class_counts(self) -> np.ndarray:
        """How often each class occurs."""
        labels = np.empty(0, int) if self.labels is None else self.labels
        return np.bincount(labels, minlength=self.num_classes or 0)

    @property
    def strata(self) -> np.ndarray:
        """What a holdout or a fold is stratified by: here, each example's class."""
        return np.zeros(self.num_examples, int) if self.labels is None else self.labels

    def renumbered(self, numbers: Mapping[int, int], class_names: Sequence[str]) -> Self:
        """Returns a source with other classes. `numbers` has the new label for each in use."""
        labels = self.labels
        if labels is not None:
            old, places = np.unique(labels, return_inverse=True)
            labels = np.array([numbers[label] for label in old.tolist()])[places]
        names = list(class_names)
        return dataclasses.replace(self, labels=labels, num_classes=len(names), class_names=names)

    def reused(self, make_pass: Callable[[], T]) -> T:
        """Returns a pass over the source. A refilled one keeps its first, to trace only once."""
        if not self.is_refilled:
            return make_pass()
        self._pass = self._pass or make_pass()
        return self._pass

    def name_of(self, index: int) -> str:
        """Returns the example's file, and its number there if the file holds records."""
        return self.reader.name_of(int(index))

    def read(self, index: tf.Tensor) -> Example:
        """Returns the example, with its "label" if it has one. Works in a graph."""
        return self.read_with(lambda: self.reader.read(index), index)

    def read_with(self, read: Callable[[], Example], index: tf.Tensor) -> Example:
        """Does the same with a function that gives what the reader would."""
        example = read() if self.cache is None else self.cache.get(index, read)
        return example if self.labels is None else {**example, "label": self._label_column[index]}

    def keep(self, index: tf.Tensor, example: Example) -> None:
        """Gives the cache, in a graph, what `read_slowly` has found."""
        if self.cache is not None:
            own = {k: x for k, x in example.items() if k != "label" or self.labels is None}
            self.cache.put(index, own)

    def read_slowly(self, index: int) -> dict[str, np.ndarray] | None:
        """Reads in Python what `read` cannot. Returns None for an unreadable example."""
        if index not in self.unreadable:
            try:
                example = self.reader.read_slowly(index)
            except UnreadableError as error:
                self._note_unreadable(index, str(error))
            else:
                return example if self.labels is None else {**example, "label": self.labels[index]}
        self._check_unreadable()
        return None

    @contextlib.contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Wraps a loop over this source, so that too many unreadable examples raise `UserError`.

        TensorFlow passes an exception in a pipeline on as an `OpError` that holds a traceback.
        """
        try:
            yield
        except tf.errors.OpError:
            self._check_unreadable()
            raise

    def _too_many_unreadable(self) -> bool:
        count = len(self.unreadable)
        return self.limit_unreadable and are_too_many_unreadable(count, self.num_examples)

    def _note_unreadable(self, index: int, reason: str) -> None:
        with self._lock:
            if index not in self.unreadable and not self._too_many_unreadable():
                self.unreadable[index] = reason
                log.warning("skipping %s: %s", self.name_of(index), reason)

    def _check_unreadable(self) -> None:
        if self._too_many_unreadable():
            raise self.unreadable_error() from None

    def unreadable_error(self) -> UserError:
        """Returns the error that lists the unreadable examples."""
        lines = [f"{self.name_of(i)}: {reason}" for i, reason in sorted(self.unreadable.items())]
        return UserError(
            f"too many images in {self.description} cannot be read, at least {len(lines):,} of "
            f"{self.num_examples:,}:\n{errors.listing(lines)}\nRepair or remove them."
        )


@dataclasses.dataclass(eq=False)
class CameraSource(Source):
    """Images of people for re-identification, each with the camera that took it.

    Attributes:
        cameras: Each example's camera.
        is_query: Which examples are sought among the others. None if each is.
    """

    cameras: np.ndarray | None = None
    is_query: np.ndarray | None = None

    def subset(self, indices: np.ndarray, **changes: Any) -> Self:
        columns = {"cameras": self.cameras, "is_query": self.is_query}
        own = {name: x[indices] for name, x in columns.items() if x is not None}
        return super().subset(indices, **own | changes)
