"""What slimtrain says to the user: log lines and progress bars on stderr, and tables."""

import contextlib
import functools
import logging
import math
import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tabulate import tabulate
from tqdm import tqdm

__all__ = ["log"]


class _Handler(logging.Handler):
    """Writes plain lines, above a progress bar if one is showing."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        try:
            tqdm.write(prefix + self.format(record), file=sys.stderr)
        except (OSError, ValueError):
            self.handleError(record)


log = logging.getLogger("slimtrain")
log.setLevel(logging.INFO)
log.addHandler(_Handler())
log.propagate = False


def show(result: object) -> None:
    """Prints a result above the progress bar, escaping what stdout's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    tqdm.write(str(result).encode(encoding, "backslashreplace").decode(encoding), file=sys.stdout)
    sys.stdout.flush()


@contextlib.contextmanager
def verbosity(level: int | None) -> Iterator[None]:
    """Sets the log level within the block, as `--verbosity` does. None keeps the current one.

    Below 1, TensorFlow's Python log is held back: it repeats exceptions, or tells of tracing.
    """
    before, theirs = log.level, logging.getLogger("tensorflow")

    def is_wanted(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.CRITICAL or log.isEnabledFor(logging.DEBUG)

    if level is not None:
        log.setLevel(logging.INFO - 10 * max(-2, min(level, 1)))
    # A filter, since TensorFlow sets the level of its logger when it loads.
    theirs.addFilter(is_wanted)
    # Pillow warns of large images, for which slimtrain has its own limit.
    warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds")
    try:
        yield
    finally:
        theirs.removeFilter(is_wanted)
        log.setLevel(before)


@contextlib.contextmanager
def native_stderr_muted() -> Iterator[None]:
    """Discards what C++ libraries write directly to the process's stderr."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


def progress_bar(description: str, total: int | None, unit: str, **options: Any) -> tqdm:
    """Returns a bar for a terminal or a notebook. Elsewhere it is silent, and `disable` is true."""
    bar = functools.partial(
        tqdm, desc=description, total=total, unit=unit, leave=False, dynamic_ncols=True, **options
    )
    if "ipykernel" not in sys.modules:
        return bar(disable=None)
    # A notebook cannot move its cursor up, so a bar below another would leave a line each update.
    with bar(delay=math.inf) as unseen:
        is_nested = unseen.pos != 0
    return bar(disable=is_nested)


def table(
    rows: Iterable[Sequence[object]], *, header: Sequence[str] | None = None, align: str = ""
) -> str:
    """Returns a line for each row, in columns that line up on a terminal in any script.

    Args:
        rows: Each cell is shown as `str` gives it, so a class named "007" keeps its zeros.
        header: The names of the columns, for a first line.
        align: "<" (left) or ">" (right) for each column in turn. The rest are to the left.
    """
    cells = [[str(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    sides = ["right" if side == ">" else "left" for side in align]
    return tabulate(
        cells, tablefmt="plain", colalign=sides, disable_numparse=True, preserve_whitespace=True
    )


def discard_stdout() -> None:
    """Whoever read the output has enough, as with `| head`. Python would flush it again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
