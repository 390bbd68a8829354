"""The masks of loose images."""

import contextlib
import dataclasses
import itertools
import os

import numpy as np

from slimtrain import checkpoints, csv_files, evaluation, files
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.evaluation import colormaps
from slimtrain.flags.prediction import Prediction
from slimtrain.flags.segmentation import SegmentationVisualization
from slimtrain.flags.segmentation_model import Model
from slimtrain.tasks import deployment, loose_images
from slimtrain.tasks.classification import class_names
from slimtrain.tasks.segmentation import pictures, trained
from slimtrain.tasks.segmentation.segmenter import Segmenter

COLUMNS = ("file", "rank", "label", "name", "share")
_OF_CLASSIFIERS = (
    *("end_point", "preprocessing_name", "use_grayscale", "labels_offset", "checkpoint_scope"),
    "shrink_images_to",
)


def is_asked_for(options: Prediction) -> bool:
    """Whether the flags name a segmentation model's checkpoint."""
    if options.pretrained or not options.checkpoint_path or not options.arguments:
        return False
    return trained.is_segmentation(checkpoints.open_checkpoint(options.checkpoint_path))


def predict(options: Prediction) -> None:
    """Prints the classes that cover most of each image, and writes its mask and an overlay."""
    for name in options.given.intersection(_OF_CLASSIFIERS):
        raise UserError(f"--{name} is for classifiers, and this model segments. Leave it out.")
    source = loose_images.source(options.arguments)
    table = loose_images.output_file(options.output_file, (".csv",))
    if directory := options.output_dir and files.normalize(options.output_dir):
        files.make_directory(directory)
    else:
        log.info("To write the masks, add --output_dir.")
    segmenter, labeller = _load(options)
    taken: set[str] = set()
    with csv_files.writing(table, COLUMNS) if table else contextlib.nullcontext() as write:
        for example, labels in pictures.predictions(labeller, segmenter, source):
            file = source.name_of(int(example["index"]))
            rows = _shares(labels, segmenter)[: options.top_k]
            loose_images.show("\n".join([file, *(f"  {x:7.2%}  {name}" for _, name, x in rows)]))
            if write:
                for rank, row in enumerate(rows, start=1):
                    write((file, rank, *row))
            if directory:
                stem = _distinct_stem(file, taken)
                _draw(os.path.join(directory, stem), example["original"], labels)
    loose_images.conclude(source, " and ".join(filter(None, (table, directory))))


def _load(options: Prediction) -> tuple[Segmenter, evaluation.PixelLabeller]:
    """`--model_name` stands for the variant, and `--model_options` for its other flags."""
    config = deployment.on_this_machine(options)
    named = {"model_variant": options.stated("model_name"), "vis_crop_size": options.image_size}
    values = (options.model_options or {}) | {k: v for k, v in named.items() if v}
    flags = SegmentationVisualization().falling_back_on(values, "--model_options")
    for name in flags.given - named.keys() - Model.declarations().keys():
        raise UserError(f"{name} is no option of the model. Take it out of --model_options.")
    checkpoint = checkpoints.open_checkpoint(options.checkpoint_path or "")
    segmenter = trained.describe(flags, checkpoint, "vis_crop_size")
    if options.labels_file:
        names: list[str] | None = class_names.read(options.labels_file, segmenter.num_classes)
    else:
        names = segmenter.class_names or class_names.beside(checkpoint.path, segmenter.num_classes)
    with config.scope():
        loaded = trained.Loaded.of(segmenter, quantize=False)
    loaded.restore(checkpoint, bool(options.moving_average_decay))
    # A batch that suits a classifier would take gigabytes here.
    batch_size = options.stated("batch_size") or 1
    labeller = evaluation.PixelLabeller(loaded.model, batch_size=batch_size, config=config)
    return dataclasses.replace(segmenter, class_names=names), labeller


def _shares(labels: np.ndarray, segmenter: Segmenter) -> list[tuple[int, str, float]]:
    """Returns the label, the name and the share of each class that occurs, the largest first."""
    counts = np.bincount(labels.ravel())
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    return [(int(i), segmenter.name_of(i), float(counts[i] / labels.size)) for i in order]


def _draw(stem: str, image: np.ndarray, labels: np.ndarray) -> None:
    coloured = colormaps.colorize(labels, colormaps.colormap("pascal", labels.max() + 1))
    pictures.write(f"{stem}_mask.png", pictures.as_mask(labels))
    pictures.write(f"{stem}_overlay.png", colormaps.overlay(image, coloured))


def _distinct_stem(path: str, taken: set[str]) -> str:
    """Files in different folders may share a name."""
    stem = os.path.splitext(os.path.basename(path))[0]
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    name = next(name for name in names if name.casefold() not in taken)
    taken.add(name.casefold())
    return name
