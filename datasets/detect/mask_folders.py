"""Finds the folders of images and of their masks, and the lists that give them splits."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from slimtrain import errors
from slimtrain.datasets import listing, naming
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.detect import table_search
from slimtrain.datasets.detect.query import Query
from slimtrain.datasets.formats import mask_names
from slimtrain.datasets.formats.mask_folders import Place
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.spec import (
    MASKS,
    DataSpec,
    Names,
    SplitSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import image_table
from slimtrain.errors import UserError

# Of several folders, the first of these is taken. Else their names must leave no choice.
_IMAGES = ("images", "JPEGImages", "imgs")
_MASKS = ("masks", "SegmentationClassRaw", "SegmentationClass", "annotations", "labels")
_NO_CLASSES = {"object", "objects", "instance", "instances", "visualization", "vis", "overlay"}
_TO_LOOK_AT = {"color", "colour", "colored", "coloured", "rgb"}
_DEPTH = 3


class _Found(NamedTuple):
    """A place, the folder that it lies in, and its split or the list that gives it one."""

    parent: Folder
    place: Place
    split: str | None = None
    listed_in: str | None = None
    where: Mapping[str, Names] = {}
    is_rest: bool = False


def detect(catalog: Catalog, query: Query) -> DataSpec | None:
    root, named = catalog.root, query.named_splits
    places = list(_places(root, None, named, _DEPTH))
    if not any(one.place.masks for one in places):
        places = _side_by_side(root, named) or places
    if any(one.split and one.place.masks for one in places):
        places = [one for one in places if one.split]
    parts: dict[str | None, list[_Found]] = {}
    for part in (part for one in places for part in _divided(one, named)):
        parts.setdefault(split_names.as_spelled_in(parts, part.split), []).append(part)
    if not parts:
        return None
    return DataSpec(
        "mask_folders",
        {name: _split(own, root) for name, own in parts.items()},
        MASKS,
        class_files=catalog.class_files(
            x for one in places for x in (one.parent, one.place.images)
        ),
        counts_from_one=not all(map(_is_plain, places)),
        dataset="ade20k" if "objectInfo150.txt" in root.names else None,
    )


def _split(parts: Sequence[_Found], root: Folder) -> SplitSpec:
    def names(paths: Iterable[Folder | str | None]) -> Names:
        found = [root.relative(x.path if isinstance(x, Folder) else x) if x else "" for x in paths]
        return tuple(found) if any(found) else ()

    return SplitSpec(
        names(part.place.images for part in parts),
        masks=names(part.place.masks for part in parts),
        weights=names(part.place.weights for part in parts),
        listed_in=names(part.listed_in for part in parts),
        where=parts[0].where,
        rest=parts[0].is_rest,
    )


def _is_plain(found: _Found) -> bool:
    """Whether the masks lie right in a usual folder, and so hold labels as DeepLab's do."""
    image_depths, mask_depths = ({key.count("/") for key in keys} for keys in found.place.files)
    masks = found.place.masks
    return (
        masks is not None and masks is found.parent.child(*_MASKS) and mask_depths <= image_depths
    )


def _places(
    folder: Folder, split: str | None, named: Collection[str], depth: int
) -> Iterator[_Found]:
    """Yields the folders of images in a folder, or if none of those has masks, any below it."""
    inner = folder.image_folders
    masks = list(filter(_is_of_masks, inner.values()))
    others = {name: one for name, one in inner.items() if one not in masks}
    splits = {name: own for own, name in split_names.among(list(others), named).items()}
    likely = [one for name, one in others.items() if name in splits or _is_of_images(name, masks)]
    if usual := folder.child(*_IMAGES):
        likely = [one for one in likely if one is usual or mask_names.subject(one.name)]
    places = []
    for images in likely:
        partner = _partner(images, masks, folder, is_alone=len(likely) == 1)
        own = splits.get(images.name) or split_names.within(images.name)
        places.append(_Found(folder, Place(images, partner, folder.child("weights")), split or own))
    if any(found.place.masks for found in places):
        yield from (found for found in places if found.place.masks or found.split != split)
        return
    below: list[_Found] = []
    voc = folder.child("VOC2012") or folder.child("VOCdevkit")
    for one in ([voc] if voc else others.values()) if depth and not usual else ():
        below += _places(one, split or splits.get(one.name), named, depth - 1)
    explored = {folder for found in below for folder in found.parent.lineage}
    yield from (found for found in below if found.place.masks or found.split)
    bare = (found for found in places if found.place.images not in explored)
    yield from (
        found for found in bare if found.place.images is usual or any(p.place.masks for p in below)
    )


def _is_of_masks(folder: Folder) -> bool:
    """`seg_train/`, which has `images/` in it, is not."""
    return naming.has(folder.name, naming.MASK) and not folder.child(*_IMAGES)


def _is_of_images(name: str, masks: Sequence[Folder]) -> bool:
    subject = mask_names.subject(name)
    is_matched = bool(subject) and subject in (mask_names.subject(one.name) for one in masks)
    return is_matched or naming.has(name, naming.IMAGE)


def _partner(
    images: Folder, masks: Sequence[Folder], parent: Folder, is_alone: bool
) -> Folder | None:
    subject = mask_names.subject(images.name)
    usual = [one for name in _MASKS if (one := parent.child(name)) in masks]
    if usual and not subject:
        return usual[0]
    masks = [one for one in masks if not naming.has(one.name, _NO_CLASSES)]
    found = [one for one in masks if mask_names.subject(one.name) == subject]
    if not found and (role := split_names.role(images.name)):
        found = [one for one in masks if split_names.role(one.name) == role]
    if is_alone and (not subject or not found) and naming.has(images.name, naming.IMAGE):
        found = [one for one in masks if one.name.lower() != "segmentationclassaug"]
    found = [one for one in found if not naming.has(one.name, _TO_LOOK_AT)] or found
    if len(found) > 1:
        raise UserError(
            f"several folders could hold the masks of {images.path}. Move the others away.\n"
            + errors.listing([one.path for one in found])
        )
    return found[0] if found else None


def _side_by_side(root: Folder, named: Collection[str]) -> list[_Found]:
    """Takes each split's folder for that of its masks too, if most images in one have a mask."""
    folders = split_names.folders_in(root, named)
    places = [_Found(root, Place(folder, folder), name) for name, folder in folders.items()]
    for place in (found.place for found in places):
        images, masks = mask_names.side_by_side(place.images)
        if images and 2 * len(masks) >= len(images) and 2 * len(place.partners) >= len(images):
            return places
    return []


def _divided(found: _Found, named: Collection[str]) -> Iterator[_Found]:
    """Divides a place that is of no one split: by its lists, or else by its subfolders."""
    place = found.place
    if found.split:
        yield found
    elif lists := list(_listed(found, named)):
        yield from lists
    elif nested := split_names.among(list(place.images.image_folders), named):
        for split, name in nested.items():
            images, masks, weights = (
                _inner(x, name) for x in (place.images, place.masks, place.weights)
            )
            yield _Found(found.parent, Place(images or place.images, masks, weights), split)
    else:
        yield found


def _listed(found: _Found, named: Collection[str]) -> Iterator[_Found]:
    sets = found.parent.child("ImageSets")
    voc, more = sets and sets.child("Segmentation"), found.parent.child("SegmentationClassAug")
    lists = {
        name: found._replace(split=name, listed_in=path)
        for path in (voc or found.parent).other_files
        if (name := listing.file_stem(path)) and path.lower().endswith(".txt")
        if voc or split_names.is_usual(name) or name in named
    }
    if voc and len(lists) == 1 and not split_names.role(only := min(lists)) and only not in named:
        yield lists[only]._replace(split=None)
        return
    lists = lists or _in_any_tables(found, named)
    for name, own in lists.items():
        is_augmented = more and name.endswith("aug")
        yield (
            own._replace(place=dataclasses.replace(own.place, masks=more)) if is_augmented else own
        )
    if lists and not voc and not split_names.find_by_role(split_names.TRAIN, lists):
        yield found._replace(split="train", is_rest=True)


def _in_any_tables(found: _Found, named: Collection[str]) -> dict[str, _Found]:
    """Takes other tables only if they hold images out, since most are about something else."""
    lists: dict[str, _Found] = {}
    for path, split in table_search.candidates(found.parent, named):
        with contextlib.suppress(UserError):
            table = image_table.read(path, split, found.place.finders[0])
            if table and found.place.finders[0].matches(table.name_in(table.rows[-1]), split):
                for name, where in (
                    table_search.divide(table) or ({split: {}} if split else {})
                ).items():
                    lists.setdefault(name, found._replace(split=name, listed_in=path, where=where))
    return lists if set(map(split_names.role, lists)) - {split_names.TRAIN} else {}


def _inner(folder: Folder | None, name: str) -> Folder | None:
    """Returns the subfolder for a split, which may spell it otherwise."""
    if folder is None:
        return None
    return folder.child(
        name, split_names.find_by_role(split_names.role(name), folder.folders) or ""
    )
