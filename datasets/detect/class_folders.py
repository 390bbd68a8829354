"""Finds a folder for each class, with or without folders for the splits above them or below."""

import contextlib
import re
from collections.abc import Collection, Sequence

from slimtrain import errors
from slimtrain.datasets import naming
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.detect.query import MisfitError, Query
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    CLASSES,
    FOLDER,
    DataSpec,
    Names,
    SplitSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.errors import UserError

# Keras reads a folder only if it has one of classes in it, so people make one of such a name.
_NO_CLASS = naming.IMAGE | {"unknown", "unlabeled", "unlabelled", "data", "all"}
_OF_FILES = ("images", "imgs", "jpegimages")
_OF_PARTS = {"images", "imgs", "part", "batch", "shard", "chunk", "fold", "folder"}
# With so many loose images for each that is sorted, the folders are not what holds the data.
_MOST_LOOSE = 4


def detect(catalog: Catalog, query: Query, fewest_classes: int = 2) -> DataSpec | None:
    """One folder alone is more likely wrapped around the dataset than a class of it.

    Raises:
        MisfitError: The folders are not those of classes.
    """
    root = catalog.root
    if query.targets != CLASSES or query.file:
        return None
    splits = _split_folders(root, query.named_splits)
    below = {} if splits else _splits_below(root)
    parents = [folder for folder in splits.values() if folder.image_folders] if splits else [root]
    classes = {name for parent in parents for name in parent.image_folders}
    if not splits and len(classes) < fewest_classes:
        return None
    paths = (
        below
        or {name: (root.relative(own.path),) for name, own in splits.items()}
        or {None: (".",)}
    )
    spec = DataSpec(
        "class_folders",
        {name: SplitSpec(x) for name, x in paths.items()},
        class_files=catalog.class_files(),
    )
    _check_loose(parents)
    with contextlib.suppress(UserError):
        if (listed := catalog.class_list(spec)) and classes <= {*listed.names.values()}:
            return spec
    if None in paths and (inner := _same_in_each(root, query)):
        raise MisfitError(
            f"each folder in {root.path} has the same ones in it, such as {inner[0]} and "
            f"{inner[1]}. If those are the classes, set --dataset_dir to one folder that has them. "
            "If they are patients or the like, add --group_by=folder. Else list the classes in "
            "labels.txt."
        )
    if kind := what_else(classes):
        raise MisfitError(
            f"the folders in {root.path} would give classes that are named as {kind} are: "
            f"{', '.join(sorted(classes)[:6])}. The images need labels: a folder for each class, "
            "or a table of file,label. If one of these has that, set --dataset_dir to it. If these "
            "are the classes, list them in labels.txt."
        )
    return spec


def what_else(classes: Collection[str]) -> str | None:
    """Returns what some names are those of, if not of classes."""
    usual = [name.lower() for name in classes if split_names.is_usual(name)]
    roles = {split_names.role(name) for name in classes}
    # `train` is a vehicle, `valid` goes with `invalid`, and `test` with `control`.
    is_stray = len(classes) > 2 and not {"val", "validation", "test", "testing"}.isdisjoint(usual)
    is_pair = len(set(map(split_names.role, usual))) > 1 or (len(roles) > 1 and None not in roles)
    words = {name: naming.words(name) for name in classes if split_names.role(name)}
    rests = [tuple(x for x in own if not split_names.is_usual(x)) for own in words.values()]
    # `val_256` and `test_256` differ only in the split, and `images_val` says no more than that.
    is_pair |= len(roles - {None}) > 1 and len(set(rests)) == 1
    is_stray |= any(
        split_names.role(name) != split_names.TRAIN and rest and naming.IMAGE.issuperset(rest)
        for name, rest in zip(words, rests, strict=True)
    )
    if is_stray or is_pair or (len(classes) == 1 and usual):
        return "splits"
    stems = {re.sub(r"\d+", "", name) for name in classes}
    are_parts = len(classes) > len(stems) == 1 and naming.has(min(stems), _OF_PARTS)
    if are_parts or any(name.lower() in _OF_FILES for name in classes):
        return "folders of files"
    return None


def _check_loose(parents: Sequence[Folder]) -> None:
    loose = [path for parent in parents for path in parent.images]
    count = sum(len(parent.all_images) for parent in parents) - len(loose) if loose else 0
    if len(loose) > _MOST_LOOSE * count:
        raise MisfitError(
            f"{errors.counted(len(loose), 'image')} such as {loose[0]} have no label, and only "
            f"{count:,} lie in class folders. Sort them into folders, or add a table of file,label."
        )


def _same_in_each(root: Folder, query: Query) -> list[str]:
    """Returns the subfolders of `color/` and `grayscale/`, if those are versions of one dataset."""
    first, *others = root.image_folders.values() or [root]
    names = [name for name in first.image_folders if not name.isdecimal()]
    if first.images or not 0 < len(others) < len(names) - 1:
        return []
    if not all(one.folders.keys() >= set(names) for one in others):
        return []
    # `p1/` and `p2/` are patients who have images of each class, unless those are the same ones.
    are_numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1
    are_groups = are_numbered and not naming.has(names[0], {"class", "label", "category"})
    are_same = first.folders[names[0]].names == others[0].folders[names[0]].names
    are_same &= bool(first.folders[names[0]].images)
    return [] if query.group_by == FOLDER or (are_groups and not are_same) else names


def _split_folders(root: Folder, named: Collection[str]) -> dict[str | None, Folder]:
    """Returns the folder with each split's classes. One of photos called `train` is a class."""
    inner = root.image_folders
    splits = {split: inner[name] for split, name in split_names.among(list(inner), named).items()}
    others = [folder for folder in inner.values() if folder not in splits.values()]
    # Classes beside it show that `train` is one too, whose photos are sorted into folders.
    is_class = len(splits) == 1 and sum(bool(folder.images) for folder in others) > 1
    if is_class or not any(folder.image_folders for folder in splits.values()):
        return {}
    training = splits.get(split_names.find_by_role(split_names.TRAIN, splits) or "")
    classes = _unwrapped(training, ()).image_folders if training else {}
    return {split: _unwrapped(folder, classes) for split, folder in splits.items()}


def _unwrapped(folder: Folder, classes: Collection[str]) -> Folder:
    """Passes through a lone folder that is no class, as in `test/test/` and `train/images/`."""
    if len(folder.image_folders) != 1 or folder.images:
        return folder
    ((name, inner),) = folder.image_folders.items()
    is_plain = _NO_CLASS.issuperset(naming.words(name)) or name == folder.name
    is_wrapper = is_plain or split_names.role(name) == (split_names.role(folder.name) or "")
    return _unwrapped(inner, classes) if is_wrapper and name not in classes else folder


def _splits_below(root: Folder) -> dict[str | None, Names]:
    """Finds `cat/train/` and `cat/test/`, and returns the patterns of each split."""
    splits: dict[str | None, dict[str, None]] = {}
    for folder in root.image_folders.values():
        own = [split for split in folder.image_folders if split_names.is_usual(split)]
        if folder.images or not own:
            return {}
        for split in own:
            splits.setdefault(split_names.as_spelled_in(splits, split), {})[f"*/{split}"] = None
    is_enough = len(splits) > 1 and len(root.image_folders) > 1
    return {name: tuple(patterns) for name, patterns in splits.items()} if is_enough else {}
