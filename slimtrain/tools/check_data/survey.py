"""Reads every example of a split once, and finds the faults in and between splits."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from slimtrain.datasets import SegmentationSource, Source, UnreadableError, scans
from slimtrain.datasets.splits import duplicates, split_names
from slimtrain.datasets.vector_sources import TagSource, ValueSource

UNREADABLE = "unreadable"
LEAKED = "in two splits"
CONTRADICTED = "under two labels"
REPEATED = "repeated"
NEARLY_LEAKED = "near copy in two splits"
NEAR = "near copy"
DIVIDED = "group in two splits"
HARMLESS = REPEATED, NEAR

_ROW = np.dtype([("index", "<i8"), ("height", "<i4"), ("width", "<i4")])


@dataclasses.dataclass(frozen=True)
class Survey:
    """What a split holds.

    Attributes:
        images: A `_ROW` for each readable example.
        class_counts: The readable images of each class, or for masks those that show it.
        class_pixels: For masks, the pixels of each class.
        unreadable: The reason for each of the other examples, by index.
    """

    source: Source
    images: np.ndarray
    class_counts: np.ndarray
    class_pixels: np.ndarray
    unreadable: dict[int, str]

    @property
    def split(self) -> str:
        return self.source.split or "all"

    @property
    def fingerprints(self) -> np.ndarray:
        """Those of the readable examples."""
        return self.source.reader.fingerprints()[self.images["index"]]


class Problem(NamedTuple):
    kind: str
    file: str
    detail: str


def survey(source: Source) -> Survey:
    count = source.num_classes or 0

    def look(index: int) -> tuple[tuple, np.ndarray | None] | str:
        try:
            example = source.reader.read_slowly(index)
        except UnreadableError as error:
            return str(error)
        image, pixels = example["image"], None
        if isinstance(source, SegmentationSource) and source.has_labels:
            mask = example["label"]
            pixels = np.bincount(mask[mask != source.ignore_label], minlength=count)
        return (index, *image.shape[:2]), pixels

    rows, unreadable = [], {}
    counts, totals = np.zeros((2, count), np.int64)
    indices = range(source.num_examples)
    for index, found in enumerate(scans.in_order(look, indices, source.split or "Reading")):
        if isinstance(found, str):
            unreadable[index] = found
            continue
        row, pixels = found
        rows.append(row)
        if pixels is not None:
            counts += pixels > 0
            totals += pixels
        elif source.labels is not None:
            counts[_classes_of(source, index)] += 1
    return Survey(source, np.array(rows, _ROW), counts, totals, unreadable)


def problems(surveys: Sequence[Survey]) -> Iterator[Problem]:
    for one in surveys:
        for index, reason in one.unreadable.items():
            yield Problem(UNREADABLE, one.source.name_of(index), reason)
    surveys = _without_unions(surveys)
    indices = np.concatenate([one.images["index"] for one in surveys])
    owners = np.repeat(range(len(surveys)), [len(one.images) for one in surveys])
    found = np.concatenate([one.fingerprints for one in surveys])
    copies = duplicates.copies(found)

    def together(groups: np.ndarray, places: np.ndarray) -> Iterator[list[_Copy]]:
        is_repeated = np.bincount(groups[places])[groups[places]] > 1
        repeated = sorted(places[is_repeated], key=groups.__getitem__)
        for _, members in itertools.groupby(repeated, groups.__getitem__):
            yield [_copy(surveys[owners[at]], indices[at]) for at in members]

    for same in together(copies, np.arange(len(found))):
        yield from _copy_problems(same)
    if len(found):
        strata = np.concatenate([one.source.strata[one.images["index"]] for one in surveys])
        firsts = np.sort(np.unique(copies, return_index=True)[1])
        for alike in together(duplicates.groups(found, strata), firsts):
            yield from _near_duplicate_problems(alike)


def _without_unions(surveys: Sequence[Survey]) -> list[Survey]:
    """Leaves out a split that only joins others, as `trainval` does, and tells nothing more.

    Of two for training, such as `train` and `train_aug`, one that the other holds is left out too.
    """
    images = {one.split: set(one.fingerprints["digest"].tolist()) for one in surveys}

    def is_union(name: str) -> bool:
        parts = [part for part in images.values() if part < images[name]]
        return name not in split_names.GENERAL and set().union(*parts) == images[name] != set()

    kept = [one for one in surveys if not is_union(one.split)]
    training = [one.split for one in kept if split_names.role(one.split) == split_names.TRAIN]
    held = {name for name in training if any(images[name] < images[x] for x in training)}
    return [one for one in kept if one.split not in held]


def divided_groups(surveys: Sequence[Survey], names: Sequence[Sequence[str]]) -> Iterator[Problem]:
    """Yields a problem for each group of `--group_by` that an earlier split has too."""
    first: dict[str, _Copy] = {}
    of_split = {one.split: own for one, own in zip(surveys, names, strict=True)}
    for one in _without_unions(surveys):
        for name, index in {name: n for n, name in enumerate(of_split[one.split]) if name}.items():
            if (other := first.setdefault(name, _copy(one, index))).split != one.split:
                detail = f"{name} is in {one.split}, and in {other.split} with {other.file}"
                yield Problem(DIVIDED, one.source.name_of(index), detail)


class _Copy(NamedTuple):
    file: str
    split: str
    label: str | None


def _copy(owner: Survey, index: int) -> _Copy:
    source = owner.source
    label = None if source.labels is None else label_of(source, index)
    return _Copy(source.name_of(index), owner.split, label)


def _classes_of(source: Source, index: int) -> Sequence[int]:
    """Returns an example's one class, or its tags, or all the columns of its values."""
    assert source.labels is not None
    if isinstance(source, TagSource):
        return np.flatnonzero(source.labels[index]).tolist()
    return source.labels_in_use if isinstance(source, ValueSource) else [source.labels[index]]


def label_of(source: Source, index: int) -> str:
    """Returns an example's label in words."""
    if isinstance(source, ValueSource):
        return ", ".join(f"{value:.15g}" for value in source.labels[index])
    return ", ".join(class_name(source, one) for one in _classes_of(source, index)) or "no tag"


def class_name(source: Source, label: int) -> str:
    names = source.class_names or ()
    return names[label] if label < len(names) else str(label)


def numbered(label: int, name: str) -> str:
    return name if name == str(label) else f"{label} {name}"


def _copy_problems(copies: Sequence[_Copy]) -> Iterator[Problem]:
    first, *others = copies
    for copy in others:
        if copy.split != first.split:
            yield Problem(
                LEAKED, copy.file, f"in {copy.split}, and in {first.split} as {first.file}"
            )
        if copy.label != first.label:
            detail = f"{copy.label}, and {first.label} as {first.file}"
            yield Problem(CONTRADICTED, copy.file, detail)
        if (copy.split, copy.label) == (first.split, first.label):
            yield Problem(REPEATED, copy.file, f"the same as {first.file}")


def _near_duplicate_problems(copies: Sequence[_Copy]) -> Iterator[Problem]:
    first, *others = copies
    for copy in others:
        like = f"like {first.file}" + ("" if copy.label == first.label else f" ({first.label})")
        if copy.split == first.split:
            yield Problem(NEAR, copy.file, like)
        else:
            yield Problem(NEARLY_LEAKED, copy.file, f"in {copy.split}, {like} in {first.split}")
