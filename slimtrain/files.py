"""Small files on any file system that `tf.io.gfile` knows."""

import contextlib
import functools
import hashlib
import os
import uuid
from collections.abc import Iterator

import chardet
import tensorflow as tf

from slimtrain.console import log
from slimtrain.errors import UserError

Path = str | os.PathLike[str]

# These are told by a byte-order mark, or by being valid.
_CERTAIN = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32")
# A short list guesses best for a short file. Without cp1254 in it, "café" is taken for Cyrillic.
_GUESSED = ("utf-16-le", "utf-16-be", "cp1252", "cp1254", "cp1251", "cp932", "gb18030", "cp949")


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
    """Returns a file's full name, its size and its time."""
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
    """Reads a user's text file, in Unicode or a code page of Windows, with any line ends.

    With `most_bytes`, it reads only the lines that lie within so many.

    Raises:
        UserError: The file is absent, or is not text.
    """
    data = peek(path, 0, most_bytes) if most_bytes else read_bytes(path)
    if len(data) == most_bytes and (end := max(data.rfind(b"\n"), data.rfind(b"\r"))) > 0:
        # In UTF-16 and UTF-32, which have zeros, that byte is only a part of its character.
        data = data[: end - end % 4 if b"\0" in data else end]
    return _decode(data, path).replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes, path: str) -> str:
    found = chardet.detect(
        data, include_encodings=_CERTAIN + _GUESSED, max_bytes=len(data) + 1, compat_names=False
    )
    # chardet names none for binary data, and so for a short text that ends in DOS's Ctrl-Z.
    encoding = found["encoding"] or "utf-8"
    not_text = UserError(f"{path} is not text in an encoding that can be told. Save it as UTF-8.")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise not_text from error
    if "\0" in text:
        raise not_text
    if encoding in _GUESSED:
        lines = list(enumerate(text.splitlines(), start=1))
        number, line = next((pair for pair in lines if not pair[1].isascii()), lines[0])
        _warn_once(
            f"taking {path} for {encoding}, so that line {number} is {line[:80]!r}. If that is "
            "wrong, save the file as UTF-8."
        )
    return text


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
    """Returns where slimtrain keeps what it can make again. Only a named folder can be shared."""
    if named := os.environ.get("SLIMTRAIN_CACHE"):
        return normalize(named)
    path = normalize(os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "slimtrain"))
    # It holds copies of private archives. Whoever writes there reports a failure.
    with contextlib.suppress(OSError):
        os.makedirs(path, mode=0o700)
    return path


def cache_path(kind: str, key: object) -> str:
    """Returns the place in the cache for a key, which is told from others by its `repr`."""
    return os.path.join(cache_directory(), kind, hashlib.sha256(repr(key).encode()).hexdigest())
