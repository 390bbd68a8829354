"""Finds the file that names the classes of some masks, by their values or by their colours."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from slimtrain.datasets import naming
from slimtrain.datasets.labels import label_file
from slimtrain.datasets.labels.label_file import ClassList
from slimtrain.datasets.readers import decoding
from slimtrain.datasets.readers.store import Store
from slimtrain.datasets.segmentation import masks
from slimtrain.datasets.segmentation.label_map import LabelMap
from slimtrain.datasets.tables import table_files
from slimtrain.errors import UserError

Names = Mapping[int, str]
_WHITE = 255


class Legend(NamedTuple):
    """A file, the name that it gives each label, and for masks in colour each colour's label."""

    path: str | None
    names: Names
    colours: LabelMap | None = None


def find(paths: Iterable[str], labels: Callable[[], set[int]], store: Store | None) -> Legend:
    """Returns the first file that names the classes, or else a legend without names.

    Args:
        paths: The files that may.
        labels: Gives those that the masks hold.
        store: The masks, if nothing else tells what their values mean. Without them, only a
            `labels.txt` counts. A file of another name counts only if it fits them.
    """
    for path in paths:
        is_binding = os.path.basename(path) == label_file.FILE_NAME
        if not (is_binding or store):
            continue
        if store and (found := _by_colour(path, labels, store)):
            return found
        with contextlib.suppress(*() if is_binding else (UserError,)):
            if not _read_colours(path) and (names := _by_value(label_file.read(path), labels)):
                return Legend(path, names)
    return Legend(None, {})


def _by_colour(path: str, labels: Callable[[], set[int]], store: Store) -> Legend | None:
    if not (table := _read_colours(path)):
        return None
    if palette := _palette(store):
        # Such masks hold their labels already, and their colours only show which is which.
        names = {
            n: table[colour] for n, colour in enumerate(palette[: len(table)]) if colour in table
        }
        return Legend(path, names) if labels() - {_WHITE} <= names.keys() else None
    if max(labels(), default=0) < masks.COLOUR and not (
        len(labels()) > 1 and labels() <= table.keys()
    ):
        return None
    numbers = LabelMap({value: label for label, value in enumerate(table)}, origin=path)
    return Legend(path, dict(enumerate(table.values())), numbers)


def _palette(store: Store) -> list[int]:
    with decoding.opened(store.fetch_slowly(0, "label")) as image:
        channels = bytes(image.getpalette() or ()) if image.mode == "P" else b""
    return [
        masks.colour_value(int.from_bytes(channels[n : n + 3])) for n in range(0, len(channels), 3)
    ]


def _by_value(listed: ClassList, labels: Callable[[], set[int]]) -> Names:
    names = listed.names
    if not names or (listed.is_numbered and listed.is_binding):
        return names
    used = labels() - ({_WHITE} if len(names) <= _WHITE else set())
    # Names without numbers may leave the background out.
    if not listed.is_numbered and not naming.is_background(names[0]):
        if max(used, default=0) == len(names):
            names = dict(enumerate(["background", *names.values()]))
        elif used - {0} and max(used) < len(names) - 1:
            raise UserError(
                f"the masks hold no label above {max(used)}, so the names in {listed.path} could "
                "count from 0 or from 1. Write each with its label, such as 1:road"
            )
    return names if listed.is_binding or used <= {0, *names} else {}


_HEX = re.compile(r"#([0-9a-fA-F]{6})")
_SEVERAL = re.compile(r"[(\[]?\s*\d{1,3}([\s,]+\d{1,3})*\s*[)\]]?", re.ASCII)
_CHANNELS = {"r": 0, "red": 0, "g": 1, "green": 1, "b": 2, "blue": 2}


def _read_colours(path: str) -> dict[int, str] | None:
    """Returns each class's name by its value in the masks, or None if the file has no colours.

    The classes are in the file's order, but for a background, which comes first.
    """
    table = table_files.read(path, _entry, table_files.SEPARATORS + ":")
    if table is None:
        return None
    first = next(at for at, row in enumerate(table.rows) if _entry(row.cells, table.separator))
    header = naming.words(" ".join(table.rows[first - 1].cells)) if first else []
    order = [_CHANNELS[word] for word in header if word in _CHANNELS]
    names: dict[int, str] = {}
    for row in table.rows[first:]:
        if not (entry := _entry(row.cells, table.separator)):
            raise UserError(
                f"{table.at(row)}. Write each class as name,red,green,blue from 0 to 255."
            )
        name, channels = entry
        if sorted(order) == [0, 1, 2]:
            channels = [channels[order.index(channel)] for channel in range(3)]
        if names.setdefault(masks.colour_value(int.from_bytes(channels)), name) != name:
            raise UserError(
                f"{table.at(row)}, which gives a colour again. Give each class its own."
            )
    return dict(sorted(names.items(), key=lambda pair: not naming.is_background(pair[1])))


def _entry(cells: Sequence[str], separator: str) -> tuple[str, list[int]] | None:
    """Returns a row's name, and its colour: the last three numbers, which may follow an id."""
    numbers: list[int] = []
    words: list[str] = []
    for cell in (cell.removesuffix(".0") for cell in cells if cell):
        if colour := _HEX.fullmatch(cell):
            numbers += bytes.fromhex(colour[1])
        elif _SEVERAL.fullmatch(cell):
            numbers += map(int, re.findall(r"\d+", cell))
        else:
            words.append(cell)
    if not words or len(numbers) not in (3, 4) or max(numbers[-3:]) > 255:
        return None
    # After CVAT's name and colour come a class's parts and actions.
    return words[0] if separator != " " else " ".join(words), numbers[-3:]
