"""A segmentation model's scores on a split: overall, by class and by image."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from slimtrain import console, datasets, errors
from slimtrain.errors import UserError
from slimtrain.evaluation import Mean
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.evaluation.pixel_scores import SegmentationScores
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.report import mask_page, page
from slimtrain.tasks.scores import Scores, Table, confusion_table

_COLUMNS = ("file", "pixels", "pixel_accuracy", "mean_iou", "worst_class", "worst_class_iou")
_DRAWS = 1000


class MaskScores(Scores):
    """Counts each example against the labels that were predicted for it."""

    def __init__(
        self,
        labelled: Iterable[tuple[Arrays, np.ndarray]],
        source: datasets.SegmentationSource,
        targets: datasets.Targets,
        options: SegmentationTraining,
        config: DeploymentConfig | None = None,
    ) -> None:
        self._targets = dataclasses.replace(targets, names=targets.names or source.class_names)
        self._options = options
        self._pixels = pixels = SegmentationScores(targets.count, source.ignore_label)
        self._overlays = mask_page.Overlays(source, targets.count)
        self._rows, indices, overlaps = [], [], []
        for example, labels in labelled:
            alone = pixels.add(example["label"], labels)
            self._overlays.add(example, labels, alone)
            self._rows.append((source.name_of(int(example["index"])), *self._image_score(alone)))
            indices.append(int(example["index"]))
            overlaps.append(alone.overlaps)
        if config:
            pixels.add_other_workers(config)
        if not pixels.examples:
            raise source.unreadable_error()
        if not pixels.pixels.any():
            ignored = source.ignore_label
            raise UserError(f"every pixel is {ignored}, which is ignored. Check the masks.")
        super().__init__(pixels.metrics)
        self.indices, self._overlaps = np.array(indices), np.array(overlaps, np.float32)
        figures = np.array([row[1:4] for row in self._rows], float).reshape(-1, 3)
        counted, right, ious = np.nan_to_num(figures).T
        self.means = {"mean_iou_of_images": Mean(ious), "pixel_accuracy": Mean(right, counted)}
        share, classes = pixels.pixels.max() / pixels.pixels.sum(), np.count_nonzero(pixels.pixels)
        self.baseline = {"miou": float(share / classes), "pixel_accuracy": float(share)}

    @functools.cached_property
    def intervals(self) -> Mapping[str, tuple[float, float]]:
        """That of the mIoU comes from drawing the images anew, many times."""
        count = len(self._overlaps)
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _DRAWS)
        both, either = np.tensordot(draws, self._overlaps, 1).transpose(1, 0, 2)
        mious = np.sum(both / np.maximum(either, 1), 1) / np.maximum(np.sum(either > 0, 1), 1)
        low, high = np.quantile(mious, [0.025, 0.975]).tolist()
        return {"miou": (low, high), "pixel_accuracy": self.means["pixel_accuracy"].interval}

    def __str__(self) -> str:
        pixels = self._pixels
        rows = [
            (self._targets.name_of(label), "-" if iou is None else f"{iou:.4f}", f"{count:,}")
            for label, (iou, count) in enumerate(zip(pixels.class_iou, pixels.pixels, strict=True))
        ]
        summary = "mIoU {miou:.5f}, pixel accuracy {pixel_accuracy:.4f}".format(**self)
        table = console.table(rows, header=("class", "IoU", "pixels"), align="<>>")
        summary += ", mean recall {mean_recall:.4f}, macro F1 {macro_f1:.4f}".format(**self)
        images = errors.counted(pixels.examples, "image")
        return "\n".join([table, f"{summary} ({images})", *self.remarks()])

    def details(self) -> dict[str, Any]:
        return super().details() | {"class_iou": self._pixels.class_iou}

    def scalars(self) -> Mapping[str, float]:
        return deeplabs_tags(self._pixels, self._options)

    def tables(self) -> Iterator[Table]:
        yield Table("predictions.csv", _COLUMNS, self._rows)
        yield confusion_table(self._targets, lambda label: self._pixels.confusion[label])

    def write_report(self, directory: str, subject: page.Subject, examples: int) -> str:
        subject = dataclasses.replace(subject, name_of=self._targets.name_of)
        return mask_page.write_segmentation(directory, subject, self._pixels, self._overlays)

    def _image_score(self, alone: SegmentationScores) -> tuple[object, ...]:
        if not (ious := [(x, label) for label, x in enumerate(alone.class_iou) if x is not None]):
            return 0, None, None, None, None
        iou, label = min(ious)
        accuracy, mean = alone.metrics["pixel_accuracy"], alone.mean_iou_of_true_classes
        return alone.pixels.sum(), accuracy, mean, self._targets.name_of(label), iou


def deeplabs_tags(scores: SegmentationScores, options: SegmentationTraining) -> dict[str, float]:
    """Returns the figures under the names that DeepLab gave them in TensorBoard."""
    flipped = ["flipped"] if options.add_flipped_images else []
    tag, metrics = "_".join(["miou", *map(str, options.scales), *flipped]), scores.metrics
    classes = {f"{tag}_class_{i}": x for i, x in enumerate(scores.class_iou) if x is not None}
    return {
        f"{tag}_overall": metrics["miou"],
        "pixel_accuracy": metrics["pixel_accuracy"],
        **classes,
    }
