"""Drawing what a segmentation model's checkpoints predict for a split."""

import os

import numpy as np

from slimtrain import datasets
from slimtrain.console import log
from slimtrain.datasets.segmentation.deeplab_datasets import CITYSCAPES_VALUES
from slimtrain.evaluation import colormaps
from slimtrain.flags.draft import Command
from slimtrain.flags.segmentation import SegmentationVisualization
from slimtrain.storage import files
from slimtrain.tasks.answer_files import write_png
from slimtrain.tasks.segmentation import masks
from slimtrain.tasks.segmentation.segmenter import Segmenter
from slimtrain.tasks.verbs import evaluate

PICTURES, RAW = "segmentation_results", "raw_segmentation_results"


def visualize(stated: SegmentationVisualization) -> None:
    trial = evaluate.begin(
        Segmenter, Command.from_options(stated), program=type(stated), needs_labels=False
    )
    source, classes = trial.source, trial.task.targets.count
    assert isinstance(source, datasets.SegmentationSource)
    colours = colormaps.colormap(stated.colormap_type or source.colormap_type, classes)
    files.make_directory(os.path.join(trial.directory, PICTURES))
    raw_ids = None
    if stated.also_save_raw_predictions:
        files.make_directory(os.path.join(trial.directory, RAW))
        raw_ids = np.arange(classes)
        # The Cityscapes server expects the ids that the masks had.
        if source.dataset == "cityscapes" and classes == len(CITYSCAPES_VALUES):
            log.info("The raw predictions hold the label ids of Cityscapes, not the training ids.")
            raw_ids = np.array(CITYSCAPES_VALUES)
    for _ in trial.restored:
        for index, outputs in trial.task.predictions(source, trial.config):
            coloured = colormaps.colorize(outputs["labels"], colours)
            drawn = {"image": outputs["image"], "prediction": coloured}
            drawn["overlay"] = colormaps.overlay(outputs["image"], coloured)
            if "label" in outputs:
                drawn["label"] = colormaps.colorize(outputs["label"], colours, source.ignore_label)
            for kind, pixels in drawn.items():
                write_png(
                    os.path.join(trial.directory, PICTURES, f"{index:06d}_{kind}.png"), pixels
                )
            if raw_ids is not None:
                path = os.path.join(trial.directory, RAW, f"{source.id_of(index)}.png")
                write_png(path, masks.as_grey(raw_ids[outputs["labels"]]))
        log.info("The results are in %s.", trial.directory)
