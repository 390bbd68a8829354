"""The names of a checkpoint's classes, from a file."""

import os

import tensorflow as tf

from slimtrain.console import log
from slimtrain.datasets.labels import label_file
from slimtrain.datasets.views import shift_names
from slimtrain.errors import UserError, counted
from slimtrain.storage import files


def read(path: str, num_classes: int, labels_offset: int = 0) -> list[str]:
    """Reads slim's `0:daisy` lines, or a name on each line, and fits them to the logits."""
    path = files.normalize(path)
    listed = label_file.read(path)
    lines = listed.in_order()
    # Names that are numbered from 1 fit a model with a class 0 besides, and one without.
    if 0 not in listed.names and len(lines) == num_classes + 1:
        return lines[1:]
    if len(lines) - labels_offset == num_classes:
        return shift_names(lines, labels_offset)
    # ImageNet's lists and ImageNet's nets each come with a background class and without.
    if (len(lines), num_classes) == (1001, 1000):
        return lines[1:]
    if (len(lines), num_classes) == (1000, 1001):
        return ["background", *lines]
    if len(lines) == num_classes:
        return lines
    raise UserError(
        f"{path} names {counted(len(lines), 'class', 'classes')}, and the checkpoint has "
        f"{num_classes}. Give --labels_file the list that it was trained with."
    )


def beside(checkpoint_path: str, num_classes: int, labels_offset: int = 0) -> list[str] | None:
    """Returns the names in a `labels.txt` beside a checkpoint, if it has one that fits."""
    path = os.path.join(os.path.dirname(checkpoint_path), label_file.FILE_NAME)
    if not tf.io.gfile.exists(path):
        return None
    try:
        names = read(path, num_classes, labels_offset)
    except UserError as error:
        log.warning("leaving the classes unnamed: %s", error)
        return None
    log.info("Class names: %s.", path)
    return names
