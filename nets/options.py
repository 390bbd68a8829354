"""The options that several nets share: their checks, and what they do."""

import numbers
from collections.abc import Callable, Collection
from typing import Any

from slimtrain import errors, limits
from slimtrain.errors import UserError
from slimtrain.layers import Scope, Tensor

Depth = Callable[[int], int]

_MOST_LISTED = 80


def check_choice(option: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise UserError(f"{option} is {value!r}. Give one of: {', '.join(map(str, choices))}")


def check_kind(option: str, value: Any, default: Any) -> None:
    """Checks that a value has its default's type. The text "false" would else count as true."""
    if isinstance(default, bool):
        fits, wanted = value in (True, False), "True or False"
    elif isinstance(default, int | float):
        fits, wanted = isinstance(value, numbers.Real), "a number"
    else:
        return
    if not fits:
        raise UserError(f"{option} is {value!r}. Give {wanted}.")


def check_limit(option: str, value: Any) -> None:
    """Refuses a size at which building the net would exhaust the memory, or take hours."""
    most = limits.NET_OPTIONS.get(option)
    if most and any(isinstance(x, numbers.Real) and float(x) > most for x in listed(value)):
        raise UserError(f"{option} is {value!r}. Give at most {most:,}.")


def check_positive(option: str, value: float) -> None:
    if not value > 0:
        raise UserError(f"{option} is {value}. Give a number above 0.")


def listed(value: Any) -> tuple[Any, ...]:
    """Returns a list as a tuple, None or "" as an empty one, and anything else as one item."""
    if isinstance(value, list | tuple):
        return tuple(value)
    return () if value is None or value == "" else (value,)


def positive_ints(option: str, value: Any, length: int | None = None) -> tuple[int, ...]:
    """Returns `listed(value)`, which has `length` items unless it is empty."""
    items = listed(value)
    if not all(isinstance(item, numbers.Integral) and int(item) > 0 for item in items):
        raise UserError(f"{option} is {value!r}. Give whole numbers above 0.")
    if items and length and len(items) != length:
        raise UserError(f"{option} is {value!r}. Give {errors.counted(length, 'number')}.")
    return tuple(map(int, items))


def grid_rates(multi_grid: Any, length: int) -> tuple[int, ...]:
    """Returns the `multi_grid` factors on the dilation of a net's last layers, by default 1."""
    return positive_ints("multi_grid", multi_grid, length) or (1,) * length


def scaled_depth(depth_multiplier: float, min_depth: int) -> Depth:
    """Returns the function from a paper's channel count to that of the thinned net."""
    check_positive("depth_multiplier", depth_multiplier)
    return lambda depth: max(int(depth * depth_multiplier), min_depth, 1)


class Atrous:
    """Replaces strides by dilation once the feature map has reached `output_stride`.

    `stride` is the reduction so far. With an `output_stride` of None every stride stays.
    """

    def __init__(self, output_stride: int | None, stride: int = 1) -> None:
        self._output_stride = output_stride
        self._stride = stride
        self._rate = 1

    def advance(self, stride: int) -> tuple[int, int]:
        """Returns the stride and the rate of the next layer, whose nominal stride is given."""
        if self._stride != self._output_stride:
            self._stride *= stride
            return stride, 1
        rate = self._rate
        self._rate *= stride
        return 1, rate


def until(final_endpoint: str | None, s: Scope, net: Callable[[Scope], Tensor]) -> Tensor:
    """Returns `net(s)`, or the end point of that name, in which case no later layer is made."""
    if final_endpoint is None:
        return net(s)
    end_points = _StoppingEndPoints(final_endpoint)
    try:
        net(s.using(end_points=end_points))
    except _Reached:
        s.end_points.update(end_points)
        return end_points[final_endpoint]
    if len(end_points) > _MOST_LISTED:
        raise errors.unknown("final_endpoint", final_endpoint, end_points)
    raise UserError(f"final_endpoint is {final_endpoint!r}. Give one of: {', '.join(end_points)}")


class _Reached(Exception):
    """Unwinds a net's function from any depth, so that no net has to test for its own end."""


class _StoppingEndPoints(dict[str, Tensor]):
    def __init__(self, last: str) -> None:
        super().__init__()
        self._last = last

    def __setitem__(self, name: str, x: Tensor) -> None:
        super().__setitem__(name, x)
        if name == self._last:
            raise _Reached
