"""Sources whose label is a row of numbers for each image: its tags, or its measurements."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar, Self

import numpy as np

from slimtrain.datasets.source import Source

# Measurements are divided into bands of at least so many examples, and into at most so many bands.
_IN_A_BAND, _BANDS = 50, 10


@dataclasses.dataclass(eq=False)
class VectorSource(Source):
    """`labels` has the shape [examples, count], and `class_names` names its columns."""

    labels: np.ndarray = dataclasses.field(kw_only=True)
    _dtype: ClassVar[type] = np.float32

    def _checked(self, labels: np.ndarray) -> np.ndarray:
        labels = np.asarray(labels, self._dtype)
        count = len(self.class_names or ()) or labels.shape[-1]
        if labels.shape != (self.num_examples, count):
            raise self._misshapen(labels, "a row for each example, and a column for each name")
        self.num_classes = count
        return labels

    def renumbered(self, numbers: Mapping[int, int], class_names: Sequence[str]) -> Self:
        """The columns that `numbers` lacks are dropped, and those that it does not fill are 0."""
        labels = np.zeros((self.num_examples, len(class_names)), self.labels.dtype)
        for old, new in numbers.items():
            labels[:, new] = self.labels[:, old]
        return dataclasses.replace(self, labels=labels, class_names=list(class_names))


@dataclasses.dataclass(eq=False)
class TagSource(VectorSource):
    """Each example has 1 for each of its tags and 0 for the others. It may have no tag.

    Attributes:
        has_columns: Whether the data has a column for each tag, and so says nothing of any other.
    """

    has_columns: bool = False

    @property
    def class_counts(self) -> np.ndarray:
        return np.count_nonzero(self.labels, axis=0)

    @property
    def labels_in_use(self) -> list[int]:
        return np.flatnonzero(self.labels.any(0)).tolist()

    @property
    def strata(self) -> np.ndarray:
        """Each example's rarest tag, or -1."""
        by_rarity = np.argsort(self.labels.sum(0), kind="stable")
        has = (self.labels > 0)[:, by_rarity]
        return np.where(has.any(1), by_rarity[has.argmax(1)], -1)


@dataclasses.dataclass(eq=False)
class ValueSource(VectorSource):
    """Each example has one or more measurements, in the units of the data.

    `labels` has all their digits, and an example's label is float32.
    """

    _dtype = np.float64

    @property
    def class_counts(self) -> np.ndarray:
        return np.full(self.labels.shape[1], self.num_examples)

    def standardized(self, mean: np.ndarray, std: np.ndarray) -> Self:
        """Returns the same examples, with their values scaled before they lose any digit."""
        view = dataclasses.replace(self, labels=(self.labels - mean) / std)
        view.unreadable = self.unreadable
        return view

    @property
    def labels_in_use(self) -> list[int]:
        return list(range(self.labels.shape[1]))

    @property
    def strata(self) -> np.ndarray:
        """The band that each example's first measurement lies in."""
        bands = min(_BANDS, self.num_examples // _IN_A_BAND)
        edges = np.quantile(self.labels[:, 0], np.arange(1, bands) / max(bands, 1))
        return np.searchsorted(edges, self.labels[:, 0])
