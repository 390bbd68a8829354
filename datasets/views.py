"""Views of an open source: renumbered, cut short, scaled down, or kept in memory."""

import collections
import dataclasses
import unicodedata
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from PIL import Image

from slimtrain import errors
from slimtrain.datasets.image_cache import ImageCache
from slimtrain.datasets.reader import Reader
from slimtrain.datasets.readers import decoding
from slimtrain.datasets.readers.store import BlockLayout, Example
from slimtrain.datasets.source import Source
from slimtrain.datasets.vector_sources import TagSource, ValueSource, VectorSource
from slimtrain.errors import UserError


def with_offset(source: Source, offset: int) -> Source:
    """Returns the source with `offset` taken from each label and from the number of classes."""
    if source.labels is None or source.num_classes is None:
        return source
    if offset and isinstance(source, VectorSource):
        raise UserError("--labels_offset has no effect on tags or values. Leave it out.")
    check_labels(source, offset)
    if not offset:
        return source
    return dataclasses.replace(
        source,
        labels=source.labels - offset,
        num_classes=source.num_classes - offset,
        class_names=source.class_names and shift_names(source.class_names, offset),
    )


def by_name(source: Source, class_names: Sequence[str], offset: int = 0) -> Source:
    """Returns the source with its labels numbered as a model with these classes has them.

    Data without names is taken by its numbers, less `offset`.

    Raises:
        UserError: An example is of a class that the model lacks, or has twice.
    """
    if isinstance(source, VectorSource):
        return _columns_by_name(with_offset(source, offset), class_names)
    check_labels(source)
    used, names = source.labels_in_use, list(class_names)
    own = source.class_names and dict(enumerate(source.class_names))
    # A model that learned from folders called 1, 2 and 10 knows those as names.
    if not own and {str(label) for label in used} <= set(names):
        own = {label: str(label) for label in used}
    # Records that name their classes otherwise than the model does still have their numbers.
    is_foreign = source.is_numbered and own and not {own[label] for label in used} <= set(names)
    if not own or is_foreign or shift_names(source.class_names or (), offset) == names:
        source = with_offset(source, offset)
        fits = source.num_classes is not None and source.num_classes <= len(names)
        return source.renumbered({n: n for n in source.labels_in_use}, names) if fits else source
    labels = collections.defaultdict(list)
    for label, name in enumerate(names):
        labels[_plain(name).casefold()].append(label)
    numbers = {}
    for label in used:
        alike = labels[_plain(own[label]).casefold()]
        found = [n for n in alike if _plain(names[n]) == _plain(own[label])] or alike
        # Published lists have names twice, such as ImageNet's crane.
        found = [label - offset] if label - offset in found else found
        if len(found) != 1:
            raise _unmatched(source, own[label], names, is_ambiguous=bool(found))
        numbers[label] = found[0]
    return source.renumbered(numbers, names)


def _columns_by_name(source: Source, names: Sequence[str]) -> Source:
    """A model must have every tag that is in use, and the data every column of the model."""
    if not (own := source.class_names) or own == list(names):
        return source
    places = {_plain(name).casefold(): place for place, name in enumerate(names)}
    places |= {_plain(name): place for place, name in enumerate(names)}
    found = [places.get(_plain(name), places.get(_plain(name).casefold())) for name in own]
    used = source.labels_in_use
    numbers = {column: place for column in used if (place := found[column]) is not None}
    lacking = [names[place] for place in sorted({*range(len(names))} - {*found})]
    if lacking and (not isinstance(source, TagSource) or source.has_columns):
        raise UserError(
            f"the model tells {lacking[0]!r}, and {source.description} has {', '.join(own)}. Add "
            "that column, or give one that heading, or name it in --label_column."
        )
    if isinstance(source, TagSource):
        for column in sorted({*used} - numbers.keys()):
            raise _unmatched(source, own[column], names, is_ambiguous=False)
    if len(set(numbers.values())) < len(numbers):
        raise UserError(f"{source.description} spells one name in two ways. Spell it alike.")
    return source.renumbered(numbers, names)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def _unmatched(source: Source, name: str, names: Sequence[str], is_ambiguous: bool) -> UserError:
    if is_ambiguous:
        return UserError(f"two of the model's classes are called {name!r}. Rename one.")
    return UserError(
        f"{name!r}, a class of {source.description}, is none of the model's classes. The nearest: "
        f"{', '.join(errors.nearest(name, names))}. Remove or rename it. If the model's classes "
        "only have other names in this data, list those in its order in --labels_file."
    )


def check_labels(source: Source, offset: int = 0) -> None:
    """Raises `UserError` if a label is none of the classes, or would fall below 0 with `offset`."""
    labels, count = source.labels, source.num_classes
    if labels is None or count is None or isinstance(source, VectorSource):
        return
    faults = (
        (labels < 0, "below 0", "Number the classes from 0, or name a split that has labels."),
        (
            labels >= count,
            f"outside the {errors.counted(count, 'class', 'classes')} (0 to {count - 1})",
            "Correct the labels, or list every class in labels.txt.",
        ),
        (labels < offset, f"below --labels_offset={offset}", "Lower the offset."),
    )
    for is_wrong, fault, cure in faults:
        if len(wrong := np.flatnonzero(is_wrong)):
            lines = [f"{source.name_of(index)}: label {labels[index]}" for index in wrong[:3]]
            raise UserError(
                f"{errors.counted(len(wrong), 'label is', 'labels are')} {fault}. {cure}\n"
                + errors.listing(lines)
            )


def shift_names(class_names: Sequence[str], offset: int) -> list[str]:
    """Returns the names of the classes once `offset` is subtracted from every label."""
    return ["(unused)"] * -offset + list(class_names[max(offset, 0) :])


def first(source: Source, count: int | None) -> Source:
    """Returns the first `count` examples. None or 0 changes nothing."""
    return source.subset(np.arange(count)) if count and count < source.num_examples else source


def shrunk(source: Source, side: int | None) -> Source:
    """Returns a source whose images have a shorter side of at most `side`. None changes nothing.

    A camera's photo takes longer to decode and augment than a small net takes to learn from it.
    """
    if side is None:
        return source
    if side < 1 or type(source) not in (Source, TagSource, ValueSource):
        raise UserError(f"cannot shrink {source.description} to {side} pixels. Leave it as it is.")
    return dataclasses.replace(source, reader=_Shrinking(source.reader, side, source.channels))


def cached(source: Source, most_bytes: int | None = None) -> Source:
    """Returns a source that keeps its decoded images in memory: by default, as many as is safe.

    A user's own reader, which may hold its arrays already or vary them, is left as it is.
    """
    if most_bytes == 0 or not source.reader.may_be_cached:
        return source
    return dataclasses.replace(source, cache=ImageCache(source.reader, most_bytes))


class _Shrinking(Reader):
    may_be_cached = True

    def __init__(self, reader: Reader, side: int, channels: int) -> None:
        self._reader, self._side, self._channels = reader, side, channels

    def __len__(self) -> int:
        return len(self._reader)

    def name_of(self, index: int) -> str:
        return self._reader.name_of(index)

    def fingerprints(self) -> np.ndarray:
        return self._reader.fingerprints()

    def subset(self, indices: np.ndarray) -> Reader:
        return _Shrinking(self._reader.subset(indices), self._side, self._channels)

    @property
    def block_layout(self) -> BlockLayout | None:
        return self._reader.block_layout

    def read(self, index: tf.Tensor) -> Example:
        """Fails, since Pillow does all the work."""
        return {"image": decoding.decode(tf.constant(b""), self._channels)}

    def read_slowly(self, index: int) -> dict[str, np.ndarray]:
        return {"image": scaled_down(self._reader.read_reduced(index, self._side), self._side)}


def scaled_down(image: np.ndarray, side: int | None) -> np.ndarray:
    """Returns uint8 pixels whose shorter side is at most `side`."""
    height, width, channels = image.shape
    if side is None or (scale := side / min(height, width)) >= 1:
        return image
    size = round(width * scale), round(height * scale)
    picture = Image.fromarray(image[..., 0] if channels == 1 else image)
    return np.atleast_3d(np.asarray(picture.resize(size, Image.Resampling.BILINEAR)))
