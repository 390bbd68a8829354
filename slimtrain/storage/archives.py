"""Unpacks a tar or zip archive into the cache, once."""

import bz2
import contextlib
import gzip
import hashlib
import lzma
import os
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePosixPath
from typing import IO, Any

import tensorflow as tf

from slimtrain import console
from slimtrain.console import log
from slimtrain.errors import DamagedFileError, UserError
from slimtrain.storage import files, locks

# What unpacking leaves free on the cache's disk.
SPARE_BYTES = 100 << 20

_CHUNK = 1 << 20
_MAGIC_BYTES = 8
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_UTF8 = 0x800
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError)
_BY_HAND = "unpack it yourself and name what it holds."


def is_archive(path: str, *, or_zip: bool = False) -> bool:
    """Whether a file is a tar, compressed or not, or with `or_zip` a zip.

    Zips do not count by default, because a `.keras` model is a zip too.
    """
    is_tar = _decompressor(path) is not None or files.peek(path, 0, 262)[257:] == b"ustar"
    return is_tar or (or_zip and _is_zip(path))


def unpack(path: str) -> str:
    """Returns the folder that holds an archive's files. It appears only once it is whole."""
    folder = os.path.join(_home(), _key(path))
    if os.path.isdir(folder):
        return folder
    with locks.scratch_for(folder) as scratch:
        if not os.path.isdir(folder):  # Else another process unpacked it meanwhile.
            log.info("Unpacking %s to %s", path, folder)
            with files.reporting(f"unpack {path}", "Check it, and the cache's free space."):
                _extract(path, scratch)
                if not os.path.isdir(folder):  # Without locks, another may have been quicker.
                    os.rename(scratch, folder)
    return folder


def is_compressed(path: str) -> bool:
    return _decompressor(path) is not None


def decompress(path: str, target: str) -> None:
    """Decompresses a gzip, bzip2 or xz file to `target`."""
    with tf.io.gfile.GFile(path, "rb") as file, open(target, "wb") as copy, _reporting_damage(path):
        stream = (_decompressor(path) or (lambda plain: plain))(file)
        while chunk := stream.read(_CHUNK):
            check_room(path, len(chunk), os.path.dirname(target))
            copy.write(chunk)


def tar_members(name: str, path: str) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    """Yields the plain files of a tar, without unpacking it. An error calls it `name`."""
    with (
        files.reporting(f"read {name}", "Check its permissions."),
        tf.io.gfile.GFile(path, "rb") as file,
        _reporting_damage(name),
        _open_tar(file) as archive,
    ):
        for member in archive:
            if member.isfile() and (content := archive.extractfile(member)):
                yield member, content


def check_inside(index: str, named: Iterable[str]) -> None:
    """Refuses a file from an archive, such as a list, if it names a path outside that archive.

    Otherwise an archive's author could get a private photo copied into a report or into records.
    """
    home = os.path.join(os.path.abspath(_home()), "")
    if not os.path.abspath(index).startswith(home):
        return
    key, _, name = os.path.abspath(index).removeprefix(home).partition(os.sep)
    inside = os.path.join(home, key, "")
    for path in named:
        if not (files.is_local(path) and os.path.abspath(path).startswith(inside)):
            raise UserError(
                f"{name} in the archive names {path}, which lies outside it. If you trust the "
                f"archive, {_BY_HAND}"
            )


def _home() -> str:
    return os.path.join(files.cache_directory(), "archives")


def _is_zip(path: str) -> bool:
    return files.peek(path, 0, 4) in _ZIP


def _decompressor(path: str) -> Callable[[Any], Any] | None:
    return _decompressor_for(files.peek(path, 0, _MAGIC_BYTES))


def _decompressor_for(start: bytes) -> Callable[[Any], Any] | None:
    return next((one for magic, one in _COMPRESSIONS.items() if re.match(magic, start)), None)


def _key(path: str) -> str:
    """Hashes an archive's size, time and both ends. Hashing all of it would take minutes."""
    _, size, time = files.version(path)
    ends = files.peek(path, 0, _CHUNK) + files.peek(path, max(0, size - _CHUNK), _CHUNK)
    return hashlib.sha256(f"{size} {time}".encode() + ends).hexdigest()[:16]


def _extract(path: str, folder: str) -> None:
    """Extracts the regular files. Links, modes and owners are never recreated."""
    with (
        tf.io.gfile.GFile(path, "rb") as file,
        console.progress_bar("Unpacking", file.size(), "B", unit_scale=True) as bar,
        _reporting_damage(path),
    ):
        extract = _extract_zip if _is_zip(path) else _extract_tar
        extract(path, file, folder, lambda: bar.update(file.tell() - bar.n))


@contextlib.contextmanager
def _reporting_damage(path: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        # The decompressors raise `OSError` too, but with no number from the system.
        if getattr(error, "errno", None):
            raise
        raise DamagedFileError(
            f"the archive {path} is cut off or corrupt ({error}). Copy or download it again."
        ) from error


class _StrictHeader(tarfile.TarInfo):
    """Raises for a missing or damaged header, which `tarfile` takes for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(error) from error


@contextlib.contextmanager
def _open_tar(file: Any) -> Iterator[tarfile.TarFile]:
    # To open a remote file again would fetch its beginning twice.
    decompressor = _decompressor_for(file.read(_MAGIC_BYTES))
    file.seek(0)
    stream = decompressor(file) if decompressor else file
    with tarfile.open(
        fileobj=stream, mode="r|", bufsize=_CHUNK // 16, encoding="utf-8", tarinfo=_StrictHeader
    ) as archive:
        yield archive
    # A compressed stream is verified at its end, which tar stops short of.
    while stream.read(_CHUNK):
        pass


def _extract_tar(path: str, file: Any, folder: str, show_progress: Callable[[], object]) -> None:
    with _open_tar(file) as archive:
        # Python has the filter from 3.11.4 on. `_safe_name` does not depend on it.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        for member in archive:
            member.name = _safe_name(member.name, member.isfile() or member.isdir(), path)
            if member.isfile():
                check_room(path, member.size, folder)
                archive.extract(member, folder, set_attrs=False)
                show_progress()


def _extract_zip(path: str, file: Any, folder: str, show_progress: Callable[[], object]) -> None:
    with zipfile.ZipFile(file) as archive:
        check_room(path, sum(member.file_size for member in archive.infolist()), folder)
        for member in archive.infolist():
            is_folder = member.filename.endswith(("/", "\\"))
            is_link = stat.S_ISLNK(member.external_attr >> 16)
            member.filename = _safe_name(_zip_name(member), not is_link, path)
            if is_folder:
                continue
            check_room(path, member.file_size, folder)
            try:
                archive.extract(member, folder)
            except RuntimeError:
                raise UserError(
                    f"the archive {path} has a password or an unusual compression, so {_BY_HAND}"
                ) from None
            show_progress()


def _zip_name(member: zipfile.ZipInfo) -> str:
    """Returns a member's name, decoded as UTF-8 if it is valid as that.

    macOS and `zip` write UTF-8 without setting its flag, and `zipfile` then assumes cp437.
    """
    if not member.flag_bits & _ZIP_UTF8:
        with contextlib.suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def check_room(path: str, size: int, folder: str) -> None:
    if size + SPARE_BYTES > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{path} does not fit in {files.cache_directory()}: it needs at least {size >> 20:,} "
            f"MiB more, and {max(0, free - SPARE_BYTES) >> 20:,} can be spared. Set "
            "SLIMTRAIN_CACHE to a folder on a larger disk."
        )


def _safe_name(member: str, is_plain: bool, path: str) -> str:
    """Returns a member's name with forward slashes, or refuses the archive.

    `zipfile` and tar's `data` filter would silently rewrite an absolute name, and the filter lets
    links through.
    """
    name = PurePosixPath(member.replace("\\", "/"))
    if name.is_absolute() or ".." in name.parts or os.path.splitdrive(member)[0]:
        fault = "would land outside its folder"
    elif not is_plain:
        fault = "is a link or a device"
    else:
        return str(name)
    raise UserError(
        f"the archive {path} is not safe to unpack: {member!r} {fault}. If you trust it, {_BY_HAND}"
    )
