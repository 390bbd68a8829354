"""A segmentation model's report."""

import dataclasses
import statistics

import numpy as np

from slimtrain import datasets
from slimtrain.evaluation import colormaps
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.evaluation.pixel_scores import SegmentationScores
from slimtrain.report import page, thumbnails
from slimtrain.report.confusion import Confusion

MOST_OF_A_KIND = 4
_CANDIDATES = 32
_SIDE = 360
_MOST_IN_LEGEND = 8


@dataclasses.dataclass(frozen=True)
class _Sample:
    index: int
    score: float
    image: np.ndarray
    truth: np.ndarray
    answer: np.ndarray


@dataclasses.dataclass(frozen=True)
class Overlay:
    """One image's panels, with legends of the largest classes in the truth and the prediction."""

    file: str
    score: float
    pictures: dict[str, thumbnails.Thumbnail]
    legends: dict[str, list[int]]


class Overlays:
    """Keeps small copies of a few images as they are scored, so that none is run twice.

    They are the worst so far, and an evenly spaced sample from which the typical ones are chosen.
    """

    def __init__(self, source: datasets.SegmentationSource, num_classes: int) -> None:
        self._source = source
        self._stride = max(source.num_examples // _CANDIDATES, 1)
        self._scores: list[float] = []
        self._worst: list[_Sample] = []
        self._spaced: list[_Sample] = []
        self.colours = colormaps.colormap_or_pascal(source.colormap_type, num_classes)

    def add(self, example: Arrays, answer: np.ndarray, scores: SegmentationScores) -> None:
        if (score := scores.mean_iou_of_true_classes) is None:
            return
        is_spaced = len(self._scores) % self._stride == 0
        is_bad = len(self._worst) < MOST_OF_A_KIND or score < self._worst[-1].score
        self._scores.append(score)
        if not is_spaced and not is_bad:
            return
        unpadded = tuple(map(slice, example["size"]))
        image = thumbnails.shrink(example["image"][unpadded].round().astype(np.uint8), _SIDE)
        truth, answer = (
            thumbnails.shrink_labels(labels[unpadded], *image.shape[:2])
            for labels in (example["label"], answer)
        )
        sample = _Sample(int(example["index"]), score, image, truth, answer)
        self._spaced += [sample] if is_spaced else []
        self._worst = sorted([*self._worst, sample], key=lambda s: s.score)[:MOST_OF_A_KIND]

    def worst(self) -> list[Overlay]:
        return [self._draw(sample) for sample in self._worst]

    def typical(self) -> list[Overlay]:
        """Returns those whose scores lie nearest to the median."""
        shown = {sample.index for sample in self._worst}
        others = [sample for sample in self._spaced if sample.index not in shown]
        median = statistics.median(self._scores or [0.0])
        others.sort(key=lambda sample: abs(sample.score - median))
        return [self._draw(sample) for sample in others[:MOST_OF_A_KIND]]

    def _draw(self, sample: _Sample) -> Overlay:
        ignored = self._source.ignore_label
        pixels, legends = {"Image": sample.image}, {}
        # In grey, so that the only colours are those of the classes.
        grey = sample.image.mean(axis=-1, keepdims=True)
        for name, labels in {"Truth": sample.truth, "Prediction": sample.answer}.items():
            coloured = colormaps.colorize(labels, self.colours, ignored)
            pixels[name] = (0.4 * grey + 0.6 * coloured).astype(np.uint8)
            found, counts = np.unique(labels[labels != ignored], return_counts=True)
            legends[name] = found[np.argsort(-counts)][:_MOST_IN_LEGEND].tolist()
        pictures = {name: thumbnails.encode(picture) for name, picture in pixels.items()}
        return Overlay(self._source.name_of(sample.index), sample.score, pictures, legends)


def write_segmentation(
    directory: str, subject: page.Subject, scores: SegmentationScores, overlays: Overlays
) -> str:
    """Writes the page, and returns its path."""
    return page.write(
        directory,
        "segmentation.html",
        subject,
        **page.class_tables(Confusion.from_matrix(scores.confusion), "iou"),
        scores=scores,
        colours=[f"#{bytes(colour).hex()}" for colour in overlays.colours],
        worst=overlays.worst(),
        typical=overlays.typical(),
    )
