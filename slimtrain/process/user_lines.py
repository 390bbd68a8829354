"""Finds the line of a user's own code that caused an error, for use in messages."""

import dataclasses
import functools
import importlib.util
import linecache
import os
import site
import sysconfig
import traceback
from collections.abc import Iterable
from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
# In a checkout, these lie beside the package.
_NESTED = ("flags", "nets", "datasets", "preprocessing")


@dataclasses.dataclass(frozen=True)
class Line:
    """A line of source code. `str` gives a message's prefix, or "" if the line is unknown."""

    file: str = ""
    number: int = 0

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()

    def __str__(self) -> str:
        return f"{self.file}:{self.number}: {self.text}\n" if self.file else ""


def innermost(frames: Iterable[Any]) -> Line:
    """Returns the user's last line in a stack, whose frames have `filename` and `lineno`."""
    own = [frame for frame in frames if is_users(frame.filename)]
    return Line(own[-1].filename, own[-1].lineno) if own else Line()


def from_error(error: BaseException) -> Line:
    if isinstance(error, SyntaxError) and error.filename:
        return Line(error.filename, error.lineno or 0)
    return innermost(traceback.extract_tb(error.__traceback__))


def current() -> Line:
    return innermost(traceback.extract_stack())


def is_users(path: str) -> bool:
    """Whether a file or a folder is outside Python, its installed packages and slimtrain."""
    whole = f"{os.path.abspath(path)}{os.sep}"
    is_installed = whole.startswith(_others()) or f"{os.sep}site-packages{os.sep}" in whole
    return not path.startswith("<") and not is_installed


@functools.cache
def _others() -> tuple[str, ...]:
    nested = [os.path.join(os.path.dirname(_PACKAGE), name) for name in _NESTED]
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    # These may lie elsewhere, as after `pip install --target`.
    specs = filter(None, map(importlib.util.find_spec, ("tensorflow", "keras")))
    installed += [folder for spec in specs for folder in spec.submodule_search_locations or ()]
    return tuple(os.path.join(folder, "") for folder in (_PACKAGE, *nested, *installed))
