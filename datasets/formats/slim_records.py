"""Slim's five datasets: the names of their record files, and slim's constants for them."""

import dataclasses
import os
import re
from collections.abc import Mapping

from slimtrain.datasets.readers.records import Schema


@dataclasses.dataclass(frozen=True)
class Published:
    """A dataset's file names, as a pattern that captures the split, and slim's constants for it."""

    name: str
    pattern: str
    num_classes: int | None = None
    sizes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    schema: Schema = dataclasses.field(default_factory=Schema)

    def classes_for(self, counted: int, path: str, is_named: bool) -> int:
        """Returns the number of classes, if the labels show `counted` and no file lists them."""
        if self.num_classes and is_named:
            return self.num_classes
        is_own = self.pattern.startswith(self.name) and re.fullmatch(
            self.pattern, os.path.basename(path)
        )
        return max(counted, self.num_classes or 0) if is_own else counted

    def size_of(self, split: str | None, num_classes: int, is_named: bool) -> int | None:
        """Returns the size that slim assumed for a split, if these are the records it meant."""
        # ImageNet is slim's default dataset, so its command lines often name none.
        is_meant = is_named or (self.name == "imagenet" and num_classes == self.num_classes)
        return self.sizes.get(split or "") if is_meant else None


SPLIT = r"(?P<split>[A-Za-z][A-Za-z0-9]*)"

DATASETS = {
    dataset.name: dataset
    for dataset in (
        Published(
            "cifar10",
            rf"cifar10_{SPLIT}\.tfrecord",
            10,
            {"train": 50_000, "test": 10_000},
            Schema(default_side=32),
        ),
        Published(
            "flowers", rf"flowers_{SPLIT}_.*\.tfrecord", 5, {"train": 3320, "validation": 350}
        ),
        Published(
            "imagenet",
            rf"{SPLIT}-\d+(-of-\d+)?(\.tfrecords?)?",
            1001,
            {"train": 1_281_167, "validation": 50_000},
        ),
        Published(
            "mnist",
            rf"mnist_{SPLIT}\.tfrecord",
            10,
            {"train": 60_000, "test": 10_000},
            Schema(channels=1, default_format=b"raw", default_side=28),
        ),
        Published(
            "visualwakewords",
            rf"{SPLIT}\.record-\d+(-of-\d+)?",
            2,
            {"train": 82_783, "val": 40_504},
        ),
    )
}
