"""Small files on any file system that `tf.io.gfile` knows."""

import codecs
import contextlib
import functools
import hashlib
import os
import re
import uuid
from collections.abc import Iterator

import chardet
import tensorflow as tf

from slimtrain.console import log
from slimtrain.errors import UserError

Path = str | os.PathLike[str]


def normalize(path: Path) -> str:
    """Returns the path as text, with `~` expanded: a shell leaves it alone in `--flag=~/x`."""
    return os.path.expanduser(os.fspath(path))


def is_local(path: str) -> bool:
    return "://" not in path


@contextlib.contextmanager
def reporting(action: str, cure: str) -> Iterator[None]:
    """Turns a failure of the file system into "cannot <action>: <reason>. <cure>"."""
    try:
        yield
    except tf.errors.OpError as error:
        reason = error.message.split("}} ")[-1].split(" [Op:")[0].strip().partition("\n")[0]
        raise UserError(f"cannot {action}: {reason}. {cure}") from error
    except OSError as error:
        raise UserError(f"cannot {action}: {error.strerror or error}. {cure}") from error


def writing(path: str) -> contextlib.AbstractContextManager[None]:
    return reporting(f"write {path}", "Check the path, its permissions and the free space.")


def make_directory(path: str) -> None:
    with writing(path):
        tf.io.gfile.makedirs(path)
    if is_local(path) and not tf.io.gfile.isdir(path):
        raise UserError(f"{path} is a file. Name a folder.")


def version(path: str) -> tuple[str, int, int]:
    """Returns a file's real path, size and modification time, which tell if it has changed."""
    with reporting(f"read {path}", "Check the path."):
        return os.path.realpath(path) if is_local(path) else path, *size_and_time(path)


def size_and_time(path: str) -> tuple[int, int]:
    if is_local(path):
        # `gfile` rounds the time of a local file to the second.
        local = os.stat(path)
        return local.st_size, local.st_mtime_ns
    stat = tf.io.gfile.stat(path)
    return stat.length, stat.mtime_nsec


def read_bytes(path: str) -> bytes:
    with reporting(f"read {path}", "Check the path."), tf.io.gfile.GFile(path, "rb") as file:
        return file.read()


def peek(path: str, offset: int, count: int) -> bytes:
    """Returns up to `count` bytes of a file."""
    with (
        reporting(f"read {path}", "Check its permissions."),
        tf.io.gfile.GFile(path, "rb") as file,
    ):
        file.seek(offset)
        return file.read(count)


def read_text(path: str, most_bytes: int | None = None) -> str:
    """Reads a user's text file in any encoding that chardet detects, with any line endings.

    A warning names the encoding if it is a guess. With `most_bytes`, only the whole lines within
    that many bytes are returned.

    Raises:
        UserError: The file is absent, or is not text.
    """
    if most_bytes:
        most_bytes -= most_bytes % 4  # chardet knows UTF-32 only in whole characters.
    data = peek(path, 0, most_bytes) if most_bytes else read_bytes(path)
    is_whole = len(data) != most_bytes
    detected = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        # ISO-2022-JP is also valid UTF-8, which must always be read as UTF-8.
        exclude_encodings=["iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext"],
        max_bytes=len(data) + 1,
        compat_names=False,
    )
    # chardet names no encoding for what looks binary, such as a short text that ends in Ctrl-Z.
    encoding = detected["encoding"] or "utf-8"
    not_text = UserError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, final=is_whole)
    except UnicodeError as error:
        raise not_text from error
    if "\0" in text:
        raise not_text
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Only valid UTF-8 and a byte-order mark are proof of an encoding.
    if not re.fullmatch(r"ascii|utf-\d+(-sig)?", encoding):
        _warn_of_guess(path, encoding, text)
    return text if is_whole else text.rsplit("\n", 1)[0]


def _warn_of_guess(path: str, encoding: str, text: str) -> None:
    lines = list(enumerate(text.split("\n"), start=1))
    number, line = next((pair for pair in lines if not pair[1].isascii()), lines[0])
    _warn_once(
        f"reading {path} as {encoding}, so that line {number} is {line[:80]!r}. If that is wrong, "
        "save the file as UTF-8."
    )


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yields a temporary name to write to, which becomes `path` only if all goes well."""
    temporary = f"{path}.tmp-{uuid.uuid4().hex[:8]}"
    try:
        with writing(path):
            yield temporary
            tf.io.gfile.rename(temporary, path, overwrite=True)
    finally:
        with contextlib.suppress(tf.errors.OpError):
            tf.io.gfile.remove(temporary)


def write(path: str, content: str | bytes) -> None:
    """Writes a whole file atomically. Text is written as UTF-8."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with replacing(path) as temporary, tf.io.gfile.GFile(temporary, "wb") as file:
        file.write(data)


def append(path: str, text: str) -> None:
    with writing(path), tf.io.gfile.GFile(path, "a") as file:
        file.write(text)


def cache_directory() -> str:
    """Returns the cache folder. The default one is private to the user."""
    if named := os.environ.get("SLIMTRAIN_CACHE"):
        return normalize(named)
    path = normalize(os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "slimtrain"))
    # It holds copies of private archives. Whoever writes there reports a failure.
    with contextlib.suppress(OSError):
        os.makedirs(path, mode=0o700)
    return path


def cache_path(kind: str, key: object) -> str:
    """Returns the path in the cache for a key, from a hash of the key's `repr`."""
    return os.path.join(cache_directory(), kind, hashlib.sha256(repr(key).encode()).hexdigest())
