"""A dataset of images and masks, whatever its layout."""

import collections
import contextlib
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets.dataset import Request
from slimtrain.datasets.declared_dataset import DeclaredDataset
from slimtrain.datasets.detect.query import Query
from slimtrain.datasets.detect.search import Detected
from slimtrain.datasets.formats.split import MaskFiles
from slimtrain.datasets.readers.pixel_rules import PixelRules
from slimtrain.datasets.segmentation import classes, deeplab_datasets, legend, mask_survey
from slimtrain.datasets.segmentation import label_map as label_maps
from slimtrain.datasets.segmentation.label_map import LabelMap
from slimtrain.datasets.segmentation.mask_survey import Survey
from slimtrain.datasets.segmentation.masked_images import MaskedImages, SegmentationSource
from slimtrain.datasets.source import Source
from slimtrain.datasets.spec import TFDS
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.targets import Masks, Targets
from slimtrain.errors import UserError

_EXPECTED = (
    "Set --dataset_dir to a folder with images/ and masks/, with records such as "
    "train-00000-of-00004.tfrecord, or with the annotations of COCO, YOLO or LabelMe."
)


@dataclasses.dataclass(frozen=True)
class _Stated:
    """What is known of the labels before the masks are checked."""

    dataset: str | None
    num_classes: int | None
    ignore_label: int | None
    names: Mapping[int, str]
    table: LabelMap | None


class MaskDataset(DeclaredDataset):
    """Images with masks. A split's masks are all checked as it is read.

    Args:
        path: Where the data lies.
        found: Its spec, and what reading that gave.
        query: What the user said of the data.
        rules: What the user said of the pixels.
        stated: What the user said of the masks.
        threshold: The least value that is of class 1, if there are only that and class 0.
        needs_labels: If False, masks that are absent or unusable are left out and not refused.
    """

    def __init__(
        self,
        path: str | None,
        found: Detected,
        query: Query,
        rules: PixelRules,
        stated: Masks,
        threshold: int | None = None,
        needs_labels: bool = True,
    ) -> None:
        if threshold and stated.label_map:
            raise UserError("--mask_threshold and --label_map both give the labels. Drop one.")
        super().__init__(path, found, query, rules)
        self._stated, self._threshold, self._needs_labels = stated, threshold, needs_labels

    @property
    def splits(self) -> Sequence[str | None]:
        return super().splits if self._needs_labels else list(self._splits)

    def every_split(
        self, names: Sequence[str] | None = None, validation_fraction: float | None = None
    ) -> list[Source]:
        """A split that is held out may have no masks."""
        if validation_fraction:
            return super().every_split(names, validation_fraction)
        chosen = [self._choose(Request(self.path, name)) for name in names or self._splits]
        return [
            self._source(
                name,
                self._stated,
                name in self.splits or split_names.role(name) not in split_names.HELD_OUT,
            )
            for name in chosen
        ]

    def _read(self, request: Request, targets: Targets | None) -> Source:
        stated = self._stated
        # The labels are taken to be as in training, unless the user names another dataset.
        if isinstance(targets, Masks) and stated.dataset in (None, targets.dataset):
            ignore_label = stated.ignore_label
            stated = dataclasses.replace(
                stated,
                count=stated.count or targets.count,
                ignore_label=targets.ignore_label if ignore_label is None else ignore_label,
                label_map=stated.label_map or (None if self._threshold else targets.label_map),
            )
        return self._source(self._choose(request), stated, self._needs_labels)

    def _choose(self, request: Request) -> str | None:
        # A set for validation is often all that there is of a published dataset.
        roles = set(map(split_names.role, self.splits))
        if request.default_split == "train" and {"train", "validation"} & roles == {"validation"}:
            request = dataclasses.replace(request, default_split="val")
        return super()._choose(dataclasses.replace(request, split_flag="the split"))

    def _pairs(self, split: str | None) -> MaskFiles:
        pairs = self._open(split)
        assert isinstance(pairs, MaskFiles)
        return pairs

    def _source(self, split: str | None, given: Masks, needs_labels: bool) -> SegmentationSource:
        pairs, description = self._pairs(split), self._splits[split].description
        table = label_maps.parse(given.label_map) if given.label_map else None
        labels: Mapping[int, int] | None = None
        try:
            if "label" not in pairs.store.parts:
                raise UserError(pairs.no_masks or self._no_masks(description))
            survey = self._survey(pairs)
            if not (table or given.count or self._threshold):
                table = self._from_one(pairs)
            stated, labels = self._checked(pairs, survey, self._complete(pairs, given, table, True))
        except UserError as error:
            if needs_labels:
                raise
            if "label" in pairs.store.parts:
                log.info("Going on without the masks, since %s", str(error).partition(". ")[0])
            stated = self._complete(pairs, given, table, False)
        known = deeplab_datasets.DATASETS.get(stated.dataset or "")
        names = [stated.names.get(label, str(label)) for label in range(stated.num_classes or 0)]
        parts = ["image"] if labels is None else pairs.store.parts
        return SegmentationSource(
            MaskedImages(pairs.store, parts, labels or {}, self._rules_for(pairs.store)),
            description,
            split,
            num_classes=stated.num_classes,
            class_names=names if stated.names else None,
            limit_unreadable=labels is not None,
            ignore_label=255 if stated.ignore_label is None else stated.ignore_label,
            dataset=stated.dataset,
            colormap_type=known.colormap_type if known else "pascal",
            label_map=str(table) if table else None,
            dataset_name=given.dataset,
            is_official=bool(known and split),
        )

    def _no_masks(self, description: str) -> str:
        others = (path for folder in self._listing.walk() for path in folder.other_files)
        kinds = collections.Counter(os.path.splitext(path)[1].lower() for path in others)
        unread = [
            f"{count:,} of {kind}" for kind, count in kinds.most_common(3) if kind and count > 1
        ]
        remark = (
            f" These files are no annotations in a known format: {', '.join(unread)}."
            if unread
            else ""
        )
        return f"no masks go with {description}.{remark} {_EXPECTED}"

    def _survey(self, pairs: MaskFiles) -> Survey:
        return mask_survey.survey(pairs.store, may_be_lossy=bool(self._threshold))

    @functools.cached_property
    def _values(self) -> set[int]:
        """Those in the masks of all the splits, which must all be read in one way."""
        values: set[int] = set()
        for split in self.splits:
            with contextlib.suppress(UserError):
                if "label" in (pairs := self._pairs(split)).store.parts:
                    values |= self._survey(pairs).first.keys()
        return values

    def _from_one(self, pairs: MaskFiles) -> LabelMap | None:
        """Returns a table that leaves no empty class 0, for masks such as trimaps of 1, 2 and 3."""
        if not self.spec.counts_from_one or self._stated.dataset or self.spec.class_files:
            return None
        values = self._values - {255}
        if len(values) < 2 or values != set(range(1, len(values) + 1)):
            return None
        table = LabelMap({0: 255} | {value: value - 1 for value in sorted(values)})
        self._tell("The masks count their classes from 1: using %s", table.as_flag())
        return table

    def _complete(
        self, pairs: MaskFiles, given: Masks, table: LabelMap | None, has_masks: bool
    ) -> _Stated:
        """Completes what the user gave from the files of classes, the layout and the dataset."""
        dataset = given.dataset if given.dataset in deeplab_datasets.DATASETS else None
        if given.dataset and not dataset and not given.dataset.startswith(TFDS):
            self._tell("%r is none of %s.", given.dataset, ", ".join(deeplab_datasets.DATASETS))
        own = self.spec.dataset if self.spec.dataset in deeplab_datasets.DATASETS else None
        dataset = dataset or (None if table else own)
        known = deeplab_datasets.DATASETS.get(dataset or "")
        ignore_label = pairs.ignore_label if given.ignore_label is None else given.ignore_label
        if ignore_label is None and known:
            ignore_label = known.ignore_label

        def labels() -> set[int]:
            if self._threshold:
                return {0, 1}
            own = table or pairs.label_map or LabelMap()
            return set(map(own, self._values - {pairs.ignored_value})) - {ignore_label}

        is_open = has_masks and not (table or self._threshold or pairs.label_map or known)
        found = legend.find(
            map(self._listing.locate, self.spec.class_files),
            labels,
            pairs.store if is_open else None,
        )
        if found.path:
            self._tell("Class names: %s.", found.path)
        names = found.names or (not table and pairs.class_names) or {}
        num_classes = given.count or None
        if ignore_label is None and (num_classes or names):
            ignore_label = classes.usual_ignore_label([num_classes] if num_classes else names)
        if names and ignore_label is not None:
            num_classes = num_classes or classes.count(names, ignore_label)
        elif known and num_classes in (None, known.num_classes):
            num_classes, names = known.num_classes, dict(enumerate(known.class_names))
        return _Stated(
            dataset, num_classes, ignore_label, names, table or found.colours or pairs.label_map
        )

    def _checked(
        self, pairs: MaskFiles, survey: Survey, stated: _Stated
    ) -> tuple[_Stated, dict[int, int]]:
        """Returns all that is known of the labels, and the label of each value in the masks."""
        store, ignore_label, total = pairs.store, stated.ignore_label, stated.num_classes
        values = {
            value: first for value, first in survey.first.items() if value != pairs.ignored_value
        }
        if self._threshold:
            labels = classes.thresholded(store, values, self._threshold)
            named = {0, 1}
        else:
            classes.check_meaning(store, survey, stated.table, total)
            labels = {value: stated.table(value) if stated.table else value for value in values}
            # A class of the table counts even if this split lacks it.
            named = {*labels.values(), *(stated.table.labels.values() if stated.table else ())}
        if ignore_label is None:
            ignore_label = classes.usual_ignore_label(named)
        total = total or classes.count(named, ignore_label)
        if values:
            classes.check_range(store, values, labels, total, ignore_label)
        if values and not stated.num_classes:
            classes.check_inferred(labels, total, is_mapped=bool(stated.table))
            self._tell(
                "The masks show %s, and label %d is ignored. --num_classes and --ignore_label set "
                "these.",
                *(errors.counted(total, "class", "classes"), ignore_label),
            )
        if pairs.ignored_value in survey.first:
            labels[pairs.ignored_value] = ignore_label
        return dataclasses.replace(stated, num_classes=total, ignore_label=ignore_label), labels
