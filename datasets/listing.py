"""Lists a dataset's folders, each once, without hidden files and the clutter of systems."""

import collections
import functools
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.storage import files

_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff"),
    *(".pbm", ".pgm", ".ppm", ".avif", ".heic", ".heif"),
)
_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|II\*\0|MM\0\*|P[1-6]\s+[\d#]"
    rb"|.{4}ftyp(hei[cx]|mif1|avif)",
    re.DOTALL,
)
# There may be one of these for each image, and none is worth opening to see whether it is one.
_NO_IMAGES = (".txt", ".csv", ".xml", ".json", ".cls", ".npy", ".mat")
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


class _Entries(NamedTuple):
    names: list[str]
    folders: set[str]
    links: set[str]


class Folder:
    """A folder and all below it. Each is listed when it is first asked about, and only once.

    Attributes:
        path: As the user would write it.
        lineage: The folder, and those above it in the listing.
        real: The path without links, which is the same for every way to the folder.
    """

    def __init__(self, path: str, parent: Self | None = None) -> None:
        self.path, self.name = path, os.path.basename(path.rstrip("/"))
        self._listed: dict[str, _Entries] = parent._listed if parent else {}
        self._is_link = bool(parent and self.name in parent._entries.links)
        self.lineage: list[Self] = [self, *(parent.lineage if parent else ())]
        self.real: str = path
        if parent and not self._is_link:
            self.real = os.path.join(parent.real, self.name)
        elif files.is_local(path):
            self.real = os.path.realpath(os.path.join(parent.real, self.name) if parent else path)

    @property
    def _entries(self) -> _Entries:
        if self.real not in self._listed:
            self._listed[self.real] = _list(self.real, self.path or ".")
        return self._listed[self.real]

    @property
    def names(self) -> list[str]:
        """Those of all its files and folders that are not hidden, in order."""
        return self._entries.names

    @functools.cached_property
    def folders(self) -> dict[str, Self]:
        """Its subfolders by name, without the links to a folder that it lies in."""
        names = sorted(self._entries.folders)
        children = (type(self)(os.path.join(self.path, name), self) for name in names)
        own = os.path.join(self.real, "")
        return {one.name: one for one in children if not own.startswith(os.path.join(one.real, ""))}

    @functools.cached_property
    def other_files(self) -> list[str]:
        """The paths of its files that have no image's extension."""
        names, folders, _ = self._entries
        others = (name for name in names if not is_image_name(name) and name not in folders)
        return [os.path.join(self.path, name) for name in others]

    @functools.cached_property
    def images(self) -> list[str]:
        """The paths of its own files that are images, by their name or by their first bytes."""
        prefix, (names, folders, _) = os.path.join(self.path, ""), self._entries
        return [
            prefix + name
            for name in names
            if name not in folders and (is_image_name(name) or holds_an_image(prefix + name))
        ]

    @functools.cached_property
    def all_images(self) -> list[str]:
        """Those in it and below it, in the order of their paths."""
        found = [path for folder in self.walk(strictly=True) for path in folder.images]
        return sorted(found, key=lambda path: path.split("/")) if self.folders else found

    @functools.cached_property
    def has_images(self) -> bool:
        return any(folder.images for folder in self.walk())

    @property
    def image_folders(self) -> dict[str, Self]:
        """The subfolders that have an image in or below them."""
        return {name: folder for name, folder in self.folders.items() if folder.has_images}

    def child(self, *names: str) -> Self | None:
        """Returns the subfolder with the first of these names that one has, in any case."""
        present = {name.lower(): folder for name, folder in self.folders.items()}
        return next((present[name.lower()] for name in names if name.lower() in present), None)

    def walk(self, depth: float = float("inf"), *, strictly: bool = False) -> Iterator[Self]:
        """Yields it and the folders down to `depth`, each once however many links lead to it.

        One that cannot be listed is passed over, or with `strictly` refused.
        """
        seen: set[str] = set()
        plain, linked = collections.deque([(self, 0)]), collections.deque[tuple[Self, int]]()
        while plain or linked:
            folder, level = (plain or linked).popleft()
            if folder.real in seen:
                continue
            seen.add(folder.real)
            try:
                children = folder.folders.values()
            except UserError:
                if strictly:
                    raise
                continue
            for child in children if level < depth else ():
                (linked if child._is_link else plain).append((child, level + 1))
            yield folder

    def at(self, path: str) -> Self:
        """Returns a folder anywhere, which shares what has been listed so far."""
        folder = type(self)(path)
        folder._listed = self._listed
        return folder

    def locate(self, name: str) -> str:
        """Returns the full path of what a spec names from this folder."""
        if os.path.isabs(name) or not files.is_local(name):
            return name
        path = self.path
        for part in (part for part in name.split("/") if part not in ("", ".")):
            above, last = os.path.split(path.rstrip("/"))
            path = above if part == ".." and last.strip(".") else os.path.join(path, part)
        return path

    def relative(self, path: str) -> str:
        """Returns what a spec calls a full path."""
        return os.path.relpath(path or ".", self.path or ".")

    def open(self, name: str) -> Self:
        """Returns the folder that a spec names from this one."""
        folder = self
        for part in (part for part in name.split("/") if part != "."):
            if part not in folder.folders:
                return self.at(self.locate(name))
            folder = folder.folders[part]
        return folder

    def expand(self, pattern: str) -> list[str]:
        """Returns the names that a spec's path stands for. Only `*` has a meaning in it."""
        if "*" not in pattern or tf.io.gfile.exists(self.locate(pattern)):
            return [pattern]
        start = pattern.partition("*")[0].rpartition("/")[0]
        found = [start]
        for part in pattern[len(start) :].strip("/").split("/"):
            fits = re.compile(".*".join(map(re.escape, part.split("*"))), re.DOTALL).fullmatch
            folders = (x for x in found if tf.io.gfile.isdir(self.locate(x) or "."))
            found = [
                os.path.join(x, y) for x in folders for y in self.open(x or ".").names if fits(y)
            ]
        return found

    def locate_all(self, patterns: Iterable[str]) -> list[str]:
        """Returns the full paths that some of a spec's stand for, or raises `UserError`."""
        paths = [self.locate(name) for pattern in patterns for name in self.expand(pattern)]
        if not paths:
            raise UserError(f"no file in {self.path} fits {', '.join(patterns)}. Check the spec.")
        return paths

    def absent(self, paths: Iterable[str]) -> list[str]:
        """Returns those of some files that are not there, wherever they lie."""

        @functools.cache
        def names_in(path: str) -> set[str]:
            try:
                return set(self.at(path).names)
            except UserError:
                return set()

        places = ((path, *path.rpartition("/")[::2]) for path in paths)
        unlisted = (path for path, folder, name in places if name not in names_in(folder))
        return [path for path in unlisted if not tf.io.gfile.exists(path)]

    @functools.cached_property
    def links(self) -> set[str]:
        """The links in it and below it, each by the real path of its folder and its own name."""
        return {os.path.join(one.real, name) for one in self.walk() for name in one._entries.links}


def _list(real: str, path: str) -> _Entries:
    with files.reporting(f"list {path}", "Check the path and its permissions."):
        if files.is_local(real):
            # Unlike `gfile`, this tells folders and links without a further call for each name.
            with os.scandir(real) as scan:
                found = list(scan)
            names = [entry.name for entry in found]
            links = {entry.name for entry in found if entry.is_symlink()}
            folders = {e.name for e in found if e.name not in links and e.is_dir()}
            folders |= {name for name in links if os.path.isdir(os.path.join(real, name))}
        else:
            names, links = [name.rstrip("/") for name in tf.io.gfile.listdir(real)], set()
            unsure = (n for n in names if not (is_image_name(n) or n.endswith(_NO_IMAGES)))
            folders = {name for name in unsure if tf.io.gfile.isdir(os.path.join(real, name))}
    names = sorted(n for n in names if not n.startswith(".") and n not in _SYSTEM_FOLDERS)
    for name in (
        name for name in names if not name.isascii() and re.search("[\udc80-\udcff]", name)
    ):
        raise UserError(f"the name {os.fsencode(name)!r} in {path} is not UTF-8. Rename the file.")
    return _Entries(names, folders.intersection(names), links.intersection(names))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_EXTENSIONS)


def starts_as_image(data: bytes) -> bool:
    return bool(_IMAGE_START.match(data))


def holds_an_image(path: str) -> bool:
    try:
        return not path.endswith(_NO_IMAGES) and starts_as_image(files.peek(path, 0, 16))
    except UserError:
        return False


def stem(name: str) -> str:
    """Returns a name without the extension of an image. Any other dot is part of the name."""
    return name.rpartition(".")[0] if is_image_name(name) else name


def folder_of(path: str) -> str:
    """Returns the name of the folder that a file lies in."""
    return path.rpartition("/")[0].rpartition("/")[2]


def placed(paths: Iterable[str]) -> Iterator[str]:
    """Yields each file as the real path of its folder and its own name."""
    real = functools.cache(lambda path: os.path.realpath(path) if files.is_local(path) else path)
    for path in paths:
        folder, _, name = path.rpartition("/")
        yield f"{real(folder)}/{name}"


def file_stem(path: str) -> str:
    """Returns a file's own name without its extension."""
    return os.path.splitext(os.path.basename(path))[0]
