"""Images and masks as loose files: in folders beside each other, or side by side in one."""

import dataclasses
import functools
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slimtrain import errors
from slimtrain.datasets import listing, naming
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats import mask_names
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.spec import (
    DataSpec,
    Names,
)
from slimtrain.datasets.tables import image_table, table_files
from slimtrain.datasets.tables.image_finder import Finder
from slimtrain.datasets.tables.image_table import ImageTable
from slimtrain.datasets.tables.table_files import Row
from slimtrain.errors import UserError

_BETWEEN_FILES = re.compile(r"(?<=\.[A-Za-z]{3})[\s,;]+|(?<=\.[A-Za-z]{4})[\s,;]+")


@dataclasses.dataclass(frozen=True)
class Place:
    """The folders of some images, of their masks and of their weights. The first two may be one."""

    images: Folder
    masks: Folder | None
    weights: Folder | None = None

    @functools.cached_property
    def files(self) -> tuple[dict[str, str], dict[str, str]]:
        """The images and the masks, by their keys."""
        if self.masks is not self.images:
            return mask_names.by_key(self.images), mask_names.by_key(self.masks)
        images, masks = mask_names.side_by_side(self.images)
        return mask_names.by_key(self.images, images), mask_names.by_key(self.images, masks)

    @functools.cached_property
    def partners(self) -> dict[str, str]:
        """The mask of each image that has one."""
        return mask_names.partners(list(self.files[0]), self.files[1])

    @functools.cached_property
    def finders(self) -> tuple[Finder, Finder]:
        """Find the images and the masks by what a list calls them."""

        def finder(paths: Mapping[str, str]) -> Finder:
            return Finder(lambda: ((key + os.path.splitext(x)[1], x) for key, x in paths.items()))

        return finder(self.files[0]), finder(self.files[1])


class _Part(NamedTuple):
    """Some of a place's images by their keys, each with the mask that a list names, or ""."""

    place: Place
    entries: Sequence[tuple[str, str]]
    which: str = ""
    fault: str | None = None


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    opened = functools.cache(catalog.root.open)

    @functools.cache
    def place(images: str, *others: str | None) -> Place:
        return Place(opened(images), *(opened(name) if name else None for name in others))

    parts: dict[str | None, list[_Part]] = {name: [] for name in spec.splits}
    for name, split in spec.splits.items():
        rows = itertools.zip_longest(split.path, split.masks, split.weights, split.listed_in)
        for *folders, names in itertools.islice(rows, len(split.path)):
            own = place(*folders)
            whole = _Part(own, [(key, "") for key in own.files[0]])
            part = _listed(own, catalog.root.locate(names), name, split.where) if names else whole
            parts[name].append(part)
    for name in (name for name, split in spec.splits.items() if split.rest):
        others = [part for other in parts.keys() - {name} for part in parts[other]]
        parts[name] = [rest for part in parts[name] if (rest := _rest(part, others)).entries]
    return {name: _split(own) for name, own in parts.items() if own}


def _rest(part: _Part, others: Sequence[_Part]) -> _Part:
    others = [other for other in others if other.place.images is part.place.images]
    taken = {key for other in others for key, _ in other.entries}
    fault = next(filter(None, (other.fault for other in others)), None)
    entries = [entry for entry in part.entries if entry[0] not in taken]
    return _Part(part.place, entries, "that no list names", fault)


def _listed(place: Place, path: str, split: str | None, where: Mapping[str, Names]) -> _Part:
    try:
        if not (table := image_table.read(path, split, place.finders[0])):
            raise UserError(f"{path} names no image that is there. Give each image's name a line.")
    except UserError as error:
        return _Part(place, (), f"that {path} names", str(error))
    table = table.where(where)
    keys = {path: key for own in place.files for key, path in own.items()}
    rows = [row for row in table.rows if not row.cells[0].startswith("#")]
    entries = [_entry(place, table, row) for row in rows]
    lines = [
        f"line {row.line}: {table.table.separator.join(row.cells)[:80]!r}"
        for row, entry in zip(rows, entries, strict=True)
        if not entry
    ]
    fault = (
        f"{path} names {errors.counted(len(lines), 'file that is', 'files that are')} not there. "
        f"Give each line the name of one image, or remove it.\n{errors.listing(lines)}"
    )
    found = [(keys[image], keys.get(mask, "")) for image, mask in filter(None, entries)]
    return _Part(
        place, found, f"that {path} names {table.which}".rstrip(), fault if lines else None
    )


def _entry(place: Place, table: ImageTable, row: Row) -> tuple[str, str] | None:
    """Returns the image that a line names, and its mask or "". None stands for an absent file."""
    # A line may have another separator than the rest.
    name, *others = _BETWEEN_FILES.split(table.name_in(row))
    others += row.cells[table.file_at + 1 :]
    if len(images := place.finders[0].matches(name, table.split)) != 1:
        return None
    for cell in (cell for cell in others if not table_files.is_number(cell)):
        masks = place.finders[1].matches(cell, table.split)
        if len(masks) == 1 and (listing.is_image_name(cell) or naming.has(cell, naming.MASK)):
            return images[0], masks[0]
        if listing.is_image_name(cell) and place.files[1]:
            return None
    return images[0], ""


def _split(parts: Sequence[_Part]) -> Split:
    keys: list[str] = []
    paths: dict[str, list[str]] = {"image": [], "label": [], "weight": []}
    for part in parts:
        (images, masks), own = part.place.files, [key for key, _ in part.entries]
        weights = mask_names.partners(own, mask_names.by_key(part.place.weights))
        keys += own
        paths["image"] += (images[key] for key in own)
        paths["label"] += (masks.get(m) or part.place.partners.get(k, "") for k, m in part.entries)
        paths["weight"] += (weights.get(key, "") for key in own)
    first = parts[0].place
    if not any(paths["weight"]):
        del paths["weight"]
    no_masks = first.masks and mask_names.missing(paths, "label", first.masks.path)
    no_masks = no_masks or mask_names.missing(
        paths, "weight", first.weights.path if first.weights else None
    )
    store = FileStore(
        paths if all(paths["label"]) and not no_masks else {"image": paths["image"]}, keys
    )

    def read() -> MaskFiles:
        for fault in filter(None, (part.fault for part in parts)):
            raise UserError(fault)
        return MaskFiles(store, no_masks=no_masks or None)

    is_labelled = any(paths["label"]) or any(part.fault and part.place.masks for part in parts)
    used = [path for own in paths.values() for path in own if path]
    unused = {"that are masks of no image in a split": list(first.files[1].values())}
    return Split(_described(parts), read, is_labelled, used, unused)


def _described(parts: Sequence[_Part]) -> str:
    place, which = parts[0].place, parts[0].which
    words = f"the images in {place.images.path}" + (f" {which}" if which else "")
    if len(parts) > 1:
        words += f" and {errors.counted(len(parts) - 1, 'more folder')}"
    if not place.partners:
        return words
    where = (
        "beside them" if place.masks is place.images else f"in {place.masks and place.masks.path}"
    )
    return f"{words}, with the masks {where}"
