"""Scoring a segmentation model's checkpoints."""

import functools
import os

import numpy as np

from slimtrain import checkpoints, csv_files, errors, evaluation, report
from slimtrain.console import log
from slimtrain.evaluation import SegmentationScores
from slimtrain.evaluation.segmentation import Arrays
from slimtrain.flags.segmentation import SegmentationEvaluation
from slimtrain.tasks.segmentation.watching import Watcher


def evaluate(options: SegmentationEvaluation) -> None:
    watcher = Watcher(options, "eval", options.max_number_of_evaluations)
    watcher.for_each_checkpoint(functools.partial(_score, options, watcher))


def _score(
    options: SegmentationEvaluation, watcher: Watcher, checkpoint: checkpoints.Checkpoint
) -> None:
    source, segmenter = watcher.source, watcher.segmenter
    averaged, quantized = bool(options.moving_average_decay), options.quantize_delay_step >= 0
    overlays = report.Overlays(source, segmenter.num_classes)
    scores = _score_each_image(watcher, overlays)
    if not scores.pixels.any():
        log.warning("every pixel is %d, which is ignored. Check the masks.", source.ignore_label)
    names = [segmenter.name_of(label) for label in range(segmenter.num_classes)]
    metrics = {
        "global_step": checkpoint.global_step or 0,
        "examples": scores.examples,
        **scores.metrics,
        "class_iou": scores.class_iou,
        "unreadable": len(source.unreadable),
        "checkpoint": checkpoint.path,
        "moving_averages": averaged,
        "quantized": quantized,
    }
    path = os.path.join(watcher.directory, "confusion_matrix.csv")
    with csv_files.writing(path, ["truth \\ prediction", *names]) as write:
        for name, row in zip(names, scores.confusion.tolist(), strict=True):
            write([name, *row])
    evaluation.write_metrics(watcher.directory, metrics)
    evaluation.append_to_history(watcher.directory, metrics, scalars(options, scores))
    subject = report.Subject(
        str(segmenter), checkpoint, source, segmenter.name_of, averaged, quantized
    )
    page = report.write_segmentation(watcher.directory, subject, scores, overlays)
    print(_table(scores, names), flush=True)
    log.info("Report: %s", page)


def _score_each_image(watcher: Watcher, overlays: report.Overlays) -> SegmentationScores:
    source, segmenter = watcher.source, watcher.segmenter
    rows = []

    def note(example: Arrays, labels: np.ndarray, alone: SegmentationScores) -> None:
        overlays.add(example, labels, alone)
        figures: tuple[object, ...] = (None,) * 4
        if ious := [(x, label) for label, x in enumerate(alone.class_iou) if x is not None]:
            iou, label = min(ious)
            accuracy = alone.metrics["pixel_accuracy"]
            figures = accuracy, alone.mean_iou_of_true_classes, segmenter.name_of(label), iou
        rows.append((source.name_of(int(example["index"])), alone.pixels.sum(), *figures))

    scores = watcher.labeller.score(source, segmenter.transform(source.ignore_label), note)
    header = ("file", "pixels", "pixel_accuracy", "mean_iou", "worst_class", "worst_class_iou")
    with csv_files.writing(os.path.join(watcher.directory, "predictions.csv"), header) as write:
        for row in rows:
            write(row)
    return scores


def scalars(options: SegmentationEvaluation, scores: SegmentationScores) -> dict[str, float]:
    """Returns the figures under the names that DeepLab gave them in TensorBoard."""
    flipped = ["flipped"] if options.add_flipped_images else []
    tag = "_".join(["miou", *map(str, options.eval_scales), *flipped])
    classes = {f"{tag}_class_{i}": x for i, x in enumerate(scores.class_iou) if x is not None}
    metrics = scores.metrics
    return {
        f"{tag}_overall": metrics["miou"],
        "pixel_accuracy": metrics["pixel_accuracy"],
    } | classes


def _table(scores: SegmentationScores, names: list[str]) -> str:
    width = max(map(len, ["class", *names]))
    lines = [f"{'class':{width}}  {'IoU':>6}  {'pixels':>13}"]
    for name, iou, pixels in zip(names, scores.class_iou, scores.pixels, strict=True):
        lines.append(f"{name:{width}}  {'-' if iou is None else f'{iou:.4f}':>6}  {pixels:13,}")
    summary = "mIoU {miou:.5f}, pixel accuracy {pixel_accuracy:.4f}".format(**scores.metrics)
    return "\n".join([*lines, f"{summary} ({errors.counted(scores.examples, 'image')})"])
