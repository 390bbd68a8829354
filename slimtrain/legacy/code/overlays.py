"""Wrappers that give old code the modules of its time, without changing the real ones."""

import collections.abc
import functools
import inspect
import math
import time
import types
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
import scipy
from absl import flags

from slimtrain.errors import UserError
from slimtrain.legacy.code import graph_mode, old_scipy


class Overlay(types.ModuleType):
    """A module with some names of its own, and for the rest those of its sources, in order."""

    def __init__(self, name: str, /, *sources: Any, **own: Any) -> None:
        super().__init__(name)
        self._sources = sources
        vars(self).update(own)

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [name for name in dir(self) if not name.startswith("_")]
        for source in self._sources:
            if hasattr(source, name):
                return getattr(source, name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")

    def __dir__(self) -> list[str]:
        lists = (getattr(source, "__all__", None) or dir(source) for source in self._sources)
        return sorted({*vars(self), *(name for names in lists for name in names)})


class Absent:
    """A placeholder for a missing module or name, which raises only when it is used.

    Old files often import things that their net never uses.
    """

    __all__ = ()

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __getattr__(self, name: str) -> "Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __repr__(self) -> str:
        return self._reason

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (type("Absent", (), {"__new__": self._refuse}),)

    def __instancecheck__(self, _: Any) -> bool:
        return False

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise graph_mode.refusal(self._reason)

    __call__ = __bool__ = __eq__ = __getitem__ = __int__ = __iter__ = _refuse
    __hash__ = object.__hash__


class Flags(flags.FlagValues):
    """The flags that old code defines. They are separate from absl's, and need no parsing."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__()
        self.__dict__["_given"] = dict(given)
        self.override({})
        self.mark_as_parsed()

    def override(self, values: Mapping[str, Any]) -> None:
        """Has the code read these values, whatever it defines under their names."""
        self.__dict__["_overrides"] = values

    def __getattr__(self, name: str) -> Any:
        if name in (overrides := vars(self).get("_overrides", {})):
            return overrides[name]
        given = vars(self).get("_given", {})
        return given[name] if name in given and name not in self else super().__getattr__(name)

    def __setitem__(self, name: str, flag: flags.Flag[Any]) -> None:
        flag.allow_override = True
        super().__setitem__(name, flag)
        given = vars(self)["_given"]
        if (
            value := given.get(name, False if given.get(f"no{name}") is True else None)
        ) is not None:
            try:
                flag.parse(value)
            except flags.IllegalFlagValueError as error:
                raise UserError(f"{error}.") from None

    def as_module(self) -> Overlay:
        """Returns `absl.flags`, with these in the place of the global ones."""

        def bound(function: Any) -> Any:
            def call(*args: Any, **kwargs: Any) -> Any:
                if "docstring" in kwargs:  # The arguments' names before TensorFlow 1.5.
                    old = ("flag_name", "default_value", "docstring")
                    args = (*args, *(kwargs.pop(name) for name in old if name in kwargs))
                return function(*args, **{"flag_values": self, **kwargs})

            return call

        functions = {n: f for n, f in vars(flags).items() if inspect.isfunction(f)}
        taking = {
            n: f for n, f in functions.items() if "flag_values" in inspect.signature(f).parameters
        }
        return Overlay("absl.flags", flags, FLAGS=self, **{n: bound(f) for n, f in taking.items()})


def python_and_numpy_overlays() -> dict[str, Overlay]:
    """Returns, by name, overlays that restore what Python, NumPy and SciPy have since removed."""
    numpy = {
        "Inf": np.inf,
        "Infinity": np.inf,
        "NINF": -np.inf,
        "NaN": np.nan,
        "alltrue": np.all,
        "asfarray": lambda a, dtype=float: np.asarray(a, dtype),
        "asscalar": lambda a: a.item(),
        "cumproduct": np.cumprod,
        "float_": np.float64,
        "in1d": np.isin,
        "infty": np.inf,
        "long": int,
        "math": math,
        "product": np.prod,
        "round_": np.round,
        "sometrue": np.any,
        "string_": np.bytes_,
        "unicode": str,
        "unicode_": np.str_,
    } | {kind.__name__: kind for kind in (bool, complex, float, int, object, str)}
    overlays = (
        Overlay("numpy", np, **numpy, array=_ragged(np.array), asarray=_ragged(np.asarray)),
        Overlay("collections", collections, collections.abc),
        Overlay("inspect", inspect, getargspec=inspect.getfullargspec),
        Overlay("scipy", scipy, misc=Overlay("scipy.misc", old_scipy)),
        Overlay("time", time, clock=time.perf_counter),
    )
    # As sources, the old names are not among those that `import *` brings.
    return {o.__name__: Overlay(o.__name__, o, __all__=_starred(o.__name__)) for o in overlays}


def _ragged(convert: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """Before NumPy 1.24, rows of several lengths made an array of objects."""

    @functools.wraps(convert)
    def converted(*args: Any, **kwargs: Any) -> np.ndarray:
        try:
            return convert(*args, **kwargs)
        except ValueError as error:
            if "inhomogeneous" not in str(error) or args[1:] or kwargs.get("dtype"):
                raise
        return convert(*args, **kwargs | {"dtype": object})

    return converted


def _starred(name: str) -> list[str]:
    module = __import__(name)
    return getattr(module, "__all__", [name for name in dir(module) if not name.startswith("_")])
