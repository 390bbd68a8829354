"""Checks that a dataset's labels make sense, and that something can be learned from them."""

import os

import numpy as np

from slimtrain import errors, limits
from slimtrain.datasets import listing
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.records import Records
from slimtrain.datasets.segmentation.masked_images import SegmentationSource
from slimtrain.datasets.source import Source
from slimtrain.datasets.vector_sources import TagSource, VectorSource
from slimtrain.errors import UserError

# In fewer examples, each may well be of a class of its own.
_FEW_EXAMPLES = 6
# A sample of ImageNet has few of its classes.
_MOST_UNUSED_CLASSES = 1001


def check(source: Source, root: Folder | None) -> None:
    """Refuses a split that was surely misread. `root` is the listing that it was found in."""
    if source.labels is None or isinstance(source, VectorSource):
        return
    if (source.num_classes or 0) > limits.CLASSES:
        raise UserError(
            f"{source.description} would have {source.num_classes:,} classes, and the limit is "
            f"{limits.CLASSES:,}. Number them from 0. If the labels are names, add "
            "--numbers_are_names."
        )
    if root:
        _check_links(source, root)


def check_trainable(source: Source) -> None:
    """Refuses classes that nothing can be learned from, though they could be scored."""
    if isinstance(source, SegmentationSource) and len(shown := source.labels_in_use) == 1:
        raise UserError(
            f"{source.description}: with label {source.ignore_label} ignored, the masks have one "
            f"class, {shown[0]}, and a segmenter needs two. If the ignored pixels are the "
            "background, give --ignore_label a label that the masks do not have."
        )
    if source.labels is None:
        return
    if isinstance(source, VectorSource):
        _check_vectors(source)
        return
    used, where = np.unique(source.labels), source.description
    first = source.class_names[used[0]] if source.class_names else str(used[0])
    if len(used) == 1:
        raise UserError(
            f"{where}: all the images have one label, {first!r}, and a classifier needs two. Set "
            "--dataset_dir to the folder that has all the classes, or check --label_column."
        )
    count = source.num_classes or 0
    # Whoever makes a folder or a record for each class means it, even with one image in each.
    is_meant = (
        isinstance(source.reader, Records)
        or listing.folder_of(source.name_of(int(source.labels.argmin()))) == first
    )
    if count - 1 <= len(used) == source.num_examples >= _FEW_EXAMPLES and not is_meant:
        raise UserError(
            f"{where}: each of the {len(used):,} images is a class of its own, such as {first!r}. "
            "Check --dataset_dir, and that --label_column names the classes and not ids."
        )
    if not source.class_names and count > max(_MOST_UNUSED_CLASSES, 10 * len(used)):
        raise UserError(
            f"{where}: the labels go up to {used[-1]}, which makes {count:,} classes, and only "
            f"{len(used):,} have an image. If they are names, as years and product codes are, add "
            "--numbers_are_names. If they are measurements, add --targets=values. If there are "
            "that many, list them in labels.txt."
        )


def _check_vectors(source: VectorSource) -> None:
    labels, where = source.labels, source.description
    if not np.isfinite(labels).all():
        raise UserError(f"{where}: some labels are not finite. Leave those examples out.")
    if (labels == labels[0]).all():
        raise UserError(f"{where}: all the images have the same labels. Check --label_column.")
    if isinstance(source, TagSource) and labels.sum(0).max() == 1 and len(labels) >= _FEW_EXAMPLES:
        raise UserError(f"{where}: no two images share a tag. Check --label_column.")


def _check_links(source: Source, root: Folder) -> None:
    if not (paths := source.reader.files()) or source.labels is None or not root.links:
        return
    first: dict[str, int] = {}
    labels = source.labels.tolist()
    for index, path in enumerate(listing.placed(paths)):
        # A cache that keeps files by their content, as Hugging Face's does, links copies too.
        if path in root.links and listing.is_image_name(target := os.readlink(path)):
            path = os.path.realpath(os.path.join(os.path.dirname(path), target))
        if labels[other := first.setdefault(path, index)] != labels[index]:
            raise UserError(
                "through a link, one image has two labels. Remove the link.\n"
                + errors.listing([source.name_of(other), source.name_of(index)])
            )
