"""Refuses what no reading of any layout can rightly give."""

import contextlib
import os
import re
from collections.abc import Collection

import numpy as np

from slimtrain import errors, limits
from slimtrain.datasets import label_file, listing, split_names, vocabulary
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.readers.records import Records
from slimtrain.datasets.segmentation.masked_images import SegmentationSource
from slimtrain.datasets.source import Source
from slimtrain.datasets.vector_sources import TagSource, VectorSource
from slimtrain.errors import UserError

_OF_FILES = ("images", "imgs", "jpegimages")
_OF_PARTS = {"images", "imgs", "part", "batch", "shard", "chunk", "fold", "folder"}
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
    if root and (fault := misnamed(source.class_names or (), root, source.description)):
        raise UserError(fault)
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


def misnamed(classes: Collection[str], root: Folder, where: str) -> str | None:
    """Says why some names are not those of classes, unless a `labels.txt` says that they are."""
    if not (kind := what_else(classes)) or are_listed(classes, root):
        return None
    return (
        f"{where} would give classes that are named as {kind} are: "
        f"{', '.join(sorted(classes)[:6])}. The images need labels: a folder for each class, or a "
        "table of file,label. If one of these has that, set --dataset_dir to it. If these are the "
        "classes, list them in labels.txt."
    )


def are_listed(classes: Collection[str], root: Folder) -> bool:
    with contextlib.suppress(UserError):
        listed = label_file.find(root.lineage)
        return bool(listed and {*listed.names.values()}.issuperset(classes))
    return False


def what_else(classes: Collection[str]) -> str | None:
    """Returns what some names are those of, if not of classes."""
    usual = [name.lower() for name in classes if split_names.is_usual(name)]
    roles = {split_names.role(name) for name in classes}
    # `train` is a vehicle, `valid` goes with `invalid`, and `test` with `control`.
    is_stray = len(classes) > 2 and not {"val", "validation", "test", "testing"}.isdisjoint(usual)
    is_pair = len(set(map(split_names.role, usual))) > 1 or (len(roles) > 1 and None not in roles)
    words = {name: vocabulary.words(name) for name in classes if split_names.role(name)}
    rests = [tuple(x for x in own if not split_names.is_usual(x)) for own in words.values()]
    # `val_256` and `test_256` differ only in the split, and `images_val` says no more than that.
    is_pair |= len(roles - {None}) > 1 and len(set(rests)) == 1
    is_stray |= any(
        split_names.role(name) != split_names.TRAIN and rest and vocabulary.IMAGE.issuperset(rest)
        for name, rest in zip(words, rests, strict=True)
    )
    if is_stray or is_pair or (len(classes) == 1 and usual):
        return "splits"
    stems = {re.sub(r"\d+", "", name) for name in classes}
    are_parts = len(classes) > len(stems) == 1 and vocabulary.has(min(stems), _OF_PARTS)
    if are_parts or any(name.lower() in _OF_FILES for name in classes):
        return "folders of files"
    return None


def _check_links(source: Source, root: Folder) -> None:
    store = getattr(source.reader, "store", None)
    if not isinstance(store, FileStore) or source.labels is None or not root.links:
        return
    first: dict[str, int] = {}
    labels = source.labels.tolist()
    for index, path in enumerate(listing.placed(store.paths["image"])):
        # A cache that keeps files by their content, as Hugging Face's does, links copies too.
        if path in root.links and listing.is_image_name(target := os.readlink(path)):
            path = os.path.realpath(os.path.join(os.path.dirname(path), target))
        if labels[other := first.setdefault(path, index)] != labels[index]:
            raise UserError(
                "through a link, one image has two labels. Remove the link.\n"
                + errors.listing([source.name_of(other), source.name_of(index)])
            )
