"""Tells masks from images, and which goes with which, by the names of files and of folders."""

import collections
import os
import re
from collections.abc import Iterable, Mapping, Sequence

from slimtrain import errors
from slimtrain.datasets import naming
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import image_finder
from slimtrain.errors import UserError

_ENDINGS = ("", "_mask", "_label", "_seg", "_gt", "_L")
# These say what a file is, and not what it shows.
_OF_THE_KIND = naming.IMAGE | naming.MASK | {"jpeg", "jpg", "png", "dir", "class", "ground"}
_NOUNS = {"label": "mask", "weight": "weight map"}


def by_key(folder: Folder | None, paths: Iterable[str] | None = None) -> dict[str, str]:
    """Returns a folder's images, or those in `paths`, by their path there without an extension."""
    found: dict[str, str] = {}
    if folder:
        start = len(os.path.join(folder.path, ""))
        for path in folder.all_images if paths is None else paths:
            if (other := found.setdefault(image_finder.key(path[start:]), path)) != path:
                raise UserError(f"{other} and {path} differ only in their extension. Remove one.")
    return found


def subject(name: str) -> tuple[str, ...]:
    """Returns the words of a name that an image shares with its mask, and a folder with theirs."""
    words = (word for word in naming.words(name) if word not in _OF_THE_KIND)
    return tuple(split_names.role(word) or word for word in words)


def side_by_side(folder: Folder) -> tuple[list[str], list[str]]:
    """Returns the images and the masks of a folder that holds both."""
    stems = collections.Counter(map(image_finder.key, folder.all_images))

    def is_mask(path: str) -> bool:
        key = image_finder.key(path)
        if naming.has(key.rpartition("/")[2], naming.MASK):
            return True
        return stems[key] == 2 and path.lower().endswith(".png")

    kinds = [is_mask(path) for path in folder.all_images]
    pairs = list(zip(folder.all_images, kinds, strict=True))
    return [path for path, kind in pairs if not kind], [path for path, kind in pairs if kind]


def partners(keys: Sequence[str], masks: Mapping[str, str]) -> dict[str, str]:
    """Returns the mask of each image that has just one. Both are named by their keys.

    Raises:
        UserError: An image has a mask for each of its objects.
    """
    found = {}
    for key in keys:
        if mask := next((key + end for end in _ENDINGS if key + end in masks), None):
            found[key] = mask
    taken = set(found.values())
    alike: dict[tuple[str, ...], tuple[list[str], list[str]]] = collections.defaultdict(
        lambda: ([], [])
    )
    if len(found) < len(keys):
        for key in (key for key in keys if key not in found):
            alike[subject(key)][0].append(key)
        for mask in (mask for mask in masks if mask not in taken):
            alike[subject(mask)][1].append(mask)
    found |= {own[0]: theirs[0] for own, theirs in alike.values() if len(own) == len(theirs) == 1}
    found = found or _by_number(keys, list(masks))
    taken = set(found.values())
    for mask in (mask for mask in masks if mask not in taken):
        first = re.sub(r"[-_ ]\d+$", "", mask)
        if first in taken and naming.has(first.rpartition("/")[2], naming.MASK):
            raise UserError(
                f"{masks[first]} and {masks[mask]} are masks of one image. Draw them into one."
            )
    return {key: masks[mask] for key, mask in found.items()}


def _by_number(keys: Sequence[str], masks: Sequence[str]) -> dict[str, str]:
    """Pairs `21_training` with `21_manual1`, if each side's names differ in nothing else."""
    numbered = []
    for names in (keys, masks):
        parts = [re.split(r"(\d+)", name, maxsplit=1) for name in names]
        if len({tuple(one[::2]) for one in parts}) != 1 or len(parts[0]) == 1:
            return {}
        numbered.append({one[1]: name for one, name in zip(parts, names, strict=True)})
    images, theirs = numbered
    return {images[n]: theirs[n] for n in images} if images.keys() == theirs.keys() else {}


def missing(paths: Mapping[str, Sequence[str]], part: str, where: str | None) -> str | None:
    """Says which images lack a part, if any do. Its path is then ""."""
    lonely = [paths["image"][n] for n, path in enumerate(paths.get(part, ())) if not path]
    if not lonely:
        return None
    return (
        f"{errors.counted(len(lonely), 'image has', 'images have')} no {_NOUNS[part]} in {where}. "
        "Add a PNG of the image's name, or take the image out of the split.\n"
        + errors.listing(lonely)
    )
