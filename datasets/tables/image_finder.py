"""Finds images by what tables call them."""

import collections
import functools
import os
from collections.abc import Callable, Iterable
from typing import Self

from slimtrain.datasets import listing, naming
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.splits import split_names


class Finder:
    """Finds images by what a table calls them: a path from anywhere, a name, or a bare id.

    Args:
        images: Yields each image's path from the folder that it is counted from, and its full path.
    """

    def __init__(self, images: Callable[[], Iterable[tuple[str, str]]]) -> None:
        self._images = images
        self._ends: dict[int, dict[str, list[tuple[str, str]]]] = {}

    @classmethod
    def under(cls, root: Folder) -> Self:
        start = len(os.path.join(root.path, ""))
        return cls(lambda: ((path[start:], path) for one in root.walk() for path in one.images))

    def _by_end(self, parts: int) -> dict[str, list[tuple[str, str]]]:
        """Returns the images by so many last parts of their keys, or by all if they have fewer."""
        if parts not in self._ends:
            found = self._ends[parts] = {}
            for short, path in self._images():
                found.setdefault("/".join(key(short).split("/")[-parts:]), []).append((short, path))
        return self._ends[parts]

    @functools.cached_property
    def _by_folder(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for short, _ in self._images():
            found[key(short).rpartition("/")[0]].append(short)
        return dict(found)

    def inside(self, name: str) -> list[str]:
        """Returns the images of the folder that a name such as `patient1/study2/` means."""
        name = key(name)
        ends = _ends(name.strip("/")) if name.endswith("/") else ()
        return next(filter(None, map(self._by_folder.get, ends)), [])

    def matches(self, name: str, split: str | None = None) -> list[str]:
        """Returns the images that a name may mean, narrowed by all that speaks for some of them."""
        wanted = "/" + key(name.strip("'")).removeprefix("./").lstrip("/")
        if wanted.rpartition("/")[2] not in self._by_end(1):
            return []
        known = self._by_end(wanted.count("/"))
        found = [one for end in _ends(wanted[1:]) for one in known.get(end, ())]
        if len(found) == 1:
            return [found[0][1]]
        # A table of no one split has the labels of the images for training.
        role, extension = split_names.role(split or split_names.TRAIN), os.path.splitext(name)[1]
        signs: list[Callable[[str], object]] = [
            lambda short: not naming.has(os.path.dirname(short), naming.MASK),
            lambda short: role and role in map(split_names.role, short.split("/")[:-1]),
            lambda short: "/" in short and wanted.endswith(f"/{key(short)}"),
            lambda short: wanted == f"/{key(short)}",
            lambda short: listing.is_image_name(name) and short.endswith(extension),
        ]
        for sign in signs:
            found = [one for one in found if sign(one[0])] or found
        return [path for _, path in found]


def key(name: str) -> str:
    """Returns a path as tables and folders agree on it: without its extension."""
    return listing.stem(naming.composed(name).replace("\\", "/"))


def _ends(path: str) -> list[str]:
    """Returns `a/b/c`, `b/c` and `c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
