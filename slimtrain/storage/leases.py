"""A lock for file systems that have none: a file that its holder rewrites at intervals.

The file's first line names the holder, and its second is the time of the last renewal.
"""

import contextlib
import threading
import time
from collections.abc import Iterator

import tensorflow as tf

from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.storage import files

RENEWAL_SECONDS = 10.0
# A lease has lapsed once so many renewals in a row have not come.
_MISSED = 4.5


class HeldError(Exception):
    """A process that is alive holds the lease. The message names it."""


@contextlib.contextmanager
def held(path: str, me: str) -> Iterator[None]:
    """Takes a lease, once any earlier one has lapsed, and renews it until the block ends.

    Raises:
        HeldError: The earlier one is being renewed, or another process took it at the same moment.
    """
    _wait_until_free(path)
    began = time.monotonic()
    _renew(path, me)
    # A store cannot test and write in one step. Whoever found the file free just now has written
    # it by the end of this pause, and the last one wins.
    time.sleep(2 * (time.monotonic() - began))
    if (winner := holder(path)) not in (me, ""):
        raise HeldError(winner)
    done = threading.Event()
    renewer = threading.Thread(target=_keep, args=(path, me, done), daemon=True)
    renewer.start()
    try:
        yield
    finally:
        done.set()
        renewer.join()
        with contextlib.suppress(tf.errors.OpError):
            if holder(path) == me:
                tf.io.gfile.remove(path)


def holder(path: str) -> str:
    """Returns the process that a lock file names, or "" if it is gone."""
    return _read(path).partition("\n")[0]


def is_current(path: str) -> bool:
    """Whether the lease was renewed recently, allowing for clock skew between hosts."""
    try:
        renewed = float(_read(path).partition("\n")[2])
    except ValueError:
        return tf.io.gfile.exists(path)
    return time.time() - renewed < 5 * _MISSED * RENEWAL_SECONDS


def _wait_until_free(path: str) -> None:
    """Waits for an earlier lease to expire, and raises `HeldError` if it is renewed.

    Watching the file avoids trusting another machine's clock.
    """
    if not (first := _read(path)):
        return
    seconds, name = _MISSED * RENEWAL_SECONDS, first.partition("\n")[0]
    log.info("%s names %s. Waiting up to %g s to see if that run is alive.", path, name, seconds)
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        time.sleep(RENEWAL_SECONDS / 10)
        if (now := _read(path)) and now != first:
            raise HeldError(now.partition("\n")[0])
        if not now and not tf.io.gfile.exists(path):
            return
    log.info("Its lease has lapsed.")


def _keep(path: str, me: str, done: threading.Event) -> None:
    while not done.wait(RENEWAL_SECONDS):
        # A store that fails for a moment is tried again. A lease that is lost stays so.
        with contextlib.suppress(UserError):
            if holder(path) == me:
                _renew(path, me)


def _renew(path: str, me: str) -> None:
    files.write(path, f"{me}\n{time.time():.3f}")


def _read(path: str) -> str:
    try:
        return files.read_bytes(path).decode(errors="replace")
    except UserError:
        return ""
