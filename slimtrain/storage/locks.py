"""The locks that keep two runs from writing to one folder."""

import contextlib
import datetime
import errno
import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Iterator

import filelock
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.storage import files, leases

if os.name == "posix":
    import fcntl

FILENAME = ".lock"

# How a file system without locks answers, such as Lustre mounted without `flock`.
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)

# The thread that holds each folder that this process has locked.
_holders: dict[str, threading.Thread] = {}
# Containers can share a pid and a host's name.
_STARTED = datetime.datetime.now().isoformat(" ", "milliseconds")


class LostLockError(UserError):
    """A folder that this process had locked is gone, or is now another run's."""


@contextlib.contextmanager
def locked(directory: files.Path) -> Iterator[None]:
    """Makes the folder and holds its one-writer lock, which dies with the process.

    The thread that holds it may take it again. Where the file system has no locks, as on `gs://`,
    it is a lease, which lapses 45 seconds after its process has died. This waits for that.

    Raises:
        UserError: Another process or thread holds it. The message gives its pid and host.
    """
    directory = files.normalize(directory)
    files.make_directory(directory)
    key = _key(directory)
    if _holders.get(key) is threading.current_thread():
        yield
        return
    if _holders.setdefault(key, threading.current_thread()) is not threading.current_thread():
        raise _taken(directory, _this_process())
    try:
        with _as_only_writer(directory, os.path.join(key, FILENAME)):
            yield
    finally:
        del _holders[key]


def check_held(path: str) -> None:
    """Raises `LostLockError` if this process locked the folder, or one above it, and lost it."""
    for folder in (key for key in list(_holders) if f"{_key(path)}/".startswith(f"{key}/")):
        lock = os.path.join(folder, FILENAME)
        if (holder := leases.holder(lock)) and holder != _this_process():
            what = f"now belongs to another run ({holder})"
        elif not holder and _is_gone(lock):
            what = f"or its {FILENAME} was moved or deleted while this run was writing to it"
        else:
            continue
        raise LostLockError(f"{folder} {what}. Nothing more is written there.")


@contextlib.contextmanager
def scratch_for(folder: str) -> Iterator[str]:
    """Waits until no other process is building `folder`, and yields a temporary one for it.

    Where there are locks, what a killed process left is cleared away first.
    """
    parent, prefix = os.path.dirname(folder), f"{os.path.basename(folder)}.partial-"
    files.make_directory(parent)
    with contextlib.ExitStack() as cleanup:
        with files.writing(folder):
            if cleanup.enter_context(_flock(folder + FILENAME, wait=True)):
                for name in (name for name in os.listdir(parent) if name.startswith(prefix)):
                    shutil.rmtree(os.path.join(parent, name), ignore_errors=True)
            scratch = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=prefix, dir=parent))
            os.mkdir(inner := os.path.join(scratch, "files"))
        yield inner


def is_locked(directory: str) -> bool:
    """Returns whether a run is writing to the folder. A lease outlives its run for a while."""
    path = os.path.join(directory, FILENAME)
    if not _is_posix(path):
        return leases.is_current(path)
    # filelock could tell only by taking the lock, which needs the right to write to the folder.
    try:
        with open(path, "rb") as file:
            # An empty file is about to be locked, which a probe now could make fail.
            if file.read():
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        is_leased = error.errno in _NO_LOCKS and leases.is_current(path)
        return is_leased or isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def _as_only_writer(directory: str, path: str) -> Iterator[None]:
    with contextlib.ExitStack() as cleanup:
        with files.writing(path):
            try:
                if not cleanup.enter_context(_flock(path, wait=False)):
                    cleanup.enter_context(leases.held(path, _this_process()))
            except filelock.Timeout:
                raise _taken(directory, leases.holder(path)) from None
            except leases.HeldError as error:
                raise _taken(directory, str(error)) from None
        yield


@contextlib.contextmanager
def _flock(path: str, *, wait: bool) -> Iterator[bool]:
    """Holds the lock of a file that names this process. Yields False where there are no locks."""
    if not _is_posix(path):
        yield False
        return
    # A soft lock would outlive a killed run, and then refuse its restart from another host.
    lock = filelock.FileLock(path, blocking=wait, fallback_to_soft=False, on_acquired=_sign)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    try:
        yield lock.is_locked
    finally:
        # The folder may have been removed meanwhile, and made again by another run.
        if lock.is_locked and leases.holder(path) == _this_process():
            os.remove(path)
        lock.release()


def _sign(descriptor: int) -> None:
    os.ftruncate(descriptor, 0)
    os.write(descriptor, _this_process().encode())


def _key(directory: str) -> str:
    return os.path.realpath(directory) if files.is_local(directory) else directory.rstrip("/")


def _is_gone(path: str) -> bool:
    """Whether a file is known not to exist. A network error does not count as that."""
    try:
        return not tf.io.gfile.exists(path)
    except tf.errors.OpError:
        return False


def _is_posix(path: str) -> bool:
    return files.is_local(path) and os.name == "posix"


def _this_process() -> str:
    return f"pid {os.getpid()} on {socket.gethostname()}, started {_STARTED}"


def _taken(directory: str, holder: str) -> UserError:
    return UserError(
        f"another run ({holder or 'just starting'}) is writing to {directory}. "
        "Stop it, or choose another --train_dir."
    )
