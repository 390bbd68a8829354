"""What the formats with shards share: a split must have all of its own."""

import re
from collections.abc import Callable, Sequence

from slimtrain import errors
from slimtrain.datasets.formats.labelling import Rows
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.spec import DataSpec
from slimtrain.datasets.tables.columns import Column
from slimtrain.errors import UserError

_COUNTED = re.compile(r"(?P<before>.*\D)\d+[-_]of[-_](?P<total>\d+)(?P<after>[^/]*)", re.DOTALL)
# Hugging Face may end a name in a hash that is of that one shard.
HASH = re.compile(r"-[0-9a-f]{16}")


def check_complete(paths: Sequence[str]) -> None:
    """Refuses files named like `00002-of-00005` unless each of their set is there."""
    sets: dict[tuple[str, str], list[re.Match[str]]] = {}
    for match in filter(None, map(_COUNTED.fullmatch, paths)):
        sets.setdefault((match["before"], HASH.sub("", match["after"])), []).append(match)
    for first, *others in sets.values():
        total = int(first["total"])
        for other in (other for other in others if int(other["total"]) != total):
            raise UserError(f"{first[0]} and {other[0]} are of two conversions. Remove one set.")
        if len(others) + 1 < total:
            raise UserError(
                f"{first[0]} is one of {total:,} shards, of which {len(others) + 1:,} are there. "
                "Copy the rest. To use a part on purpose, take `-of-...` out of its files' names."
            )


def described(paths: Sequence[str], how: str | None = None) -> str:
    """Returns a few words for a split's shards, and `how` its labels are read from them."""
    more = f" and {errors.counted(len(paths) - 1, 'more shard')}" if len(paths) > 1 else ""
    return f"the images in {paths[0]}{more}" + (f", {how}" if how else "")


def by_split(spec: DataSpec, root: Folder) -> dict[str | None, list[str]]:
    return {name: root.locate_all(split.path) for name, split in spec.splits.items()}


def rows(
    paths: Sequence[str], open_reader: Callable[[], ImageReader], columns: Sequence[Column]
) -> Rows:
    """Returns the rows of some shards, which are checked as they are opened."""

    def reader() -> ImageReader:
        check_complete(paths)
        return open_reader()

    how = f"labelled by {', '.join(one.heading for one in columns)[:200]}" if columns else None
    return Rows(described(paths, how), reader, columns)
