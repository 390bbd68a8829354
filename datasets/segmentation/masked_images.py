"""A source whose labels are masks."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.readers.pixel_rules import PixelRules
from slimtrain.datasets.readers.store import Example, Store
from slimtrain.datasets.segmentation import mask_survey, masks
from slimtrain.datasets.source import Source


class MaskedImages(ImageReader):
    """Decodes `parts` of a store's examples. `labels` has the label of every value in the masks."""

    def __init__(
        self, store: Store, parts: Collection[str], labels: Mapping[int, int], rules: PixelRules
    ) -> None:
        super().__init__(store, 3, rules)
        self.parts, self.labels = parts, labels
        self._values = np.array(sorted(labels), np.int32)
        self._labels = np.array([labels[value] for value in sorted(labels)], np.int32)
        self._relabels = not np.array_equal(self._values, self._labels)

    def decode(self, data: Example) -> Example:
        example = super().decode(data)
        if "label" in data:
            example["label"] = values = masks.decode(data["label"])
            if self._relabels:
                places = tf.searchsorted(self._values, tf.reshape(values, [-1]))
                example["label"] = tf.reshape(tf.gather(self._labels, places), tf.shape(values))
        if "weight" in data:
            example["weight"] = tf.cast(masks.decode(data["weight"]), tf.float32)
        return example

    def read_slowly(self, index: int) -> dict[str, np.ndarray]:
        masked = {
            part: self.store.fetch_slowly(index, part) for part in self.parts if part != "image"
        }
        example = super().read_slowly(index)
        if "label" in masked:
            values = masks.decode_slowly(masked["label"])
            example["label"] = self._labels[np.searchsorted(self._values, values)]
        if "weight" in masked:
            example["weight"] = masks.decode_slowly(masked["weight"]).astype(np.float32)
        return example


@dataclasses.dataclass(eq=False)
class SegmentationSource(Source):
    """Examples of "image" (uint8), and of "label" (int32) and "weight" (float32) for each pixel.

    Attributes:
        num_classes: None only if there are no masks, and nothing else tells it.
        ignore_label: The label of the pixels that do not count.
        dataset: The name of the published dataset that this is, if any.
        colormap_type: The colours that suit the classes: "pascal", "cityscapes" or "ade20k".
        label_map: The user's table, in the form that the flag takes.
        dataset_name: What the user called the data, if anything.
    """

    reader: MaskedImages
    ignore_label: int = 255
    dataset: str | None = None
    colormap_type: str = "pascal"
    label_map: str | None = None
    dataset_name: str | None = None

    @property
    def labels_in_use(self) -> list[int]:
        return sorted({*self.reader.labels.values()} - {self.ignore_label})

    @functools.cached_property
    def class_counts(self) -> np.ndarray:
        return np.array(self.pixels_by_class() if self.has_labels else [], np.int64)

    def pixels_by_class(self) -> list[int]:
        """Returns how many pixels of the masks each class has."""
        counts = [0] * (self.num_classes or 0)
        for value, count in mask_survey.survey(self.reader.store, may_be_lossy=True).pixels.items():
            if (label := self.reader.labels[value]) != self.ignore_label:
                counts[label] += count
        return counts

    def renumbered(self, numbers: Mapping[int, int], class_names: Sequence[str]) -> Self:
        old = self.reader
        labels = {value: numbers.get(label, label) for value, label in old.labels.items()}
        reader = MaskedImages(old.store, old.parts, labels, old.rules)
        return dataclasses.replace(super().renumbered(numbers, class_names), reader=reader)

    @property
    def has_labels(self) -> bool:
        return "label" in self.reader.parts

    @property
    def has_weights(self) -> bool:
        return "weight" in self.reader.parts

    def id_of(self, index: int) -> str:
        """Returns the image's stem, made safe as a file name and unique in the split."""
        return self._ids[int(index)]

    @functools.cached_property
    def _ids(self) -> list[str]:
        ids: dict[str, str] = {}  # By their lower case, which is all that some file systems see.
        for index, stem in enumerate(self.reader.store.stems()):
            safe = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", stem).strip(". ")
            safe = safe.encode()[-200:].decode(errors="ignore") or f"{index:06d}"
            names = itertools.chain([safe], (f"{safe}_{n}" for n in itertools.count(index)))
            name = next(name for name in names if name.casefold() not in ids)
            ids[name.casefold()] = name
        return list(ids.values())
