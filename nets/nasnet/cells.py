"""The searched cells of NASNet-A (Zoph et al. 2018) and PNASNet-5 (Liu et al. 2018)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import keras

from slimtrain import layers
from slimtrain.layers import Scope, Tensor, activate, concat, conv, normalize

__all__ = ["apply"]

# `operation(s, x, depth, stride)`
Operation = Callable[[Scope, Tensor, int, int], Tensor]
# What a path goes through before it is added: `drop_path(s, x)`.
DropPath = Callable[[Scope, Tensor], Tensor]


def separable(
    size: int, s: Scope, x: Tensor, depth: int, stride: int, explicit_padding: bool = False
) -> Tensor:
    for i, step in enumerate((stride, 1), start=1):
        name = f"{size}x{size}_{i}"
        inner, x = bare(s / f"separable_{name}"), activate(s, x)
        if explicit_padding and step > 1:
            inner, x = inner.using(padding="VALID"), layers.fixed_padding(x, size)
        x = layers.separable_conv(inner, x, depth, size, step)
        x = normalize(s / f"bn_sep_{name}", x, activation=None)
    return x


def pool(kind: Callable[..., Tensor], s: Scope, x: Tensor, depth: int, stride: int) -> Tensor:
    x = kind(s / "pool", x, 3, stride)
    return x if x.shape[-1] == depth else project(s, ("1x1", "bn_1"), x, depth)


def identity(s: Scope, x: Tensor, depth: int, stride: int) -> Tensor:
    if stride == 1 and x.shape[-1] == depth:
        return x
    return project(s, ("1x1", "bn_1"), activate(s, x), depth, stride)


SEP3, SEP5, SEP7 = (partial(separable, size) for size in (3, 5, 7))
AVG, MAX = partial(pool, layers.avg_pool), partial(pool, layers.max_pool)


class Cell(NamedTuple):
    """Five sums of two paths. A path is an operation and the index of the state that it reads.

    State 0 is the cell's input, state 1 the input before that, and each sum adds one. The output
    joins the states from `first_output` on.
    """

    sums: Sequence[tuple[tuple[Operation, int], tuple[Operation, int]]]
    first_output: int


NORMAL = Cell(
    [
        ((SEP5, 0), (SEP3, 1)),
        ((SEP5, 1), (SEP3, 1)),
        ((AVG, 0), (identity, 1)),
        ((AVG, 1), (AVG, 1)),
        ((SEP3, 0), (identity, 0)),
    ],
    first_output=1,
)
REDUCTION = Cell(
    [
        ((SEP5, 0), (SEP7, 1)),
        ((MAX, 0), (SEP7, 1)),
        ((AVG, 0), (SEP5, 1)),
        ((identity, 3), (AVG, 2)),
        ((SEP3, 2), (MAX, 0)),
    ],
    first_output=3,
)
PROGRESSIVE = Cell(
    [
        ((SEP5, 1), (MAX, 1)),
        ((SEP7, 0), (MAX, 0)),
        ((SEP5, 0), (SEP3, 0)),
        ((SEP3, 4), (MAX, 0)),
        ((SEP3, 1), (identity, 0)),
    ],
    first_output=2,
)


class Map(NamedTuple):
    """A cell's output, and the product of the strides of the cells so far."""

    x: Tensor
    stride: int = 1


def apply(
    s: Scope,
    cell: Cell,
    last: Map,
    before: Map | None,
    depth: int,
    stride: int,
    drop_path: DropPath,
) -> Map:
    """Adds one NASNet cell to a net, and returns its output as a `Map` for the next cells.

    Args:
        s: The cell's scope, with its normalizer and activation.
        cell: Its wiring: `NORMAL`, `REDUCTION` or `PROGRESSIVE`.
        last: The previous cell's output, or `Map(x)` of the stem's.
        before: The output before that one, or None if there is none.
        depth: The channels of each path. The output joins several paths.
        stride: 2 halves the height and the width, and 1 keeps them.
        drop_path: `drop_path(s, x)` is applied to each path. `lambda s, x: x` drops none.
    """
    earlier = last.x if before is None else adjust(s, before, last.stride, depth)
    states = [project(s, ("1x1", "beginning_bn"), activate(s, last.x), depth), earlier]

    def path(s: Scope, operation: Operation, source: int) -> Tensor:
        # Only the cell's two inputs are still at the old size.
        x = operation(s, states[source], depth, stride if source < 2 else 1)
        return x if operation is identity else drop_path(s / "drop_path", x)

    for i, (left, right) in enumerate(cell.sums):
        within = s / f"comb_iter_{i}"
        states.append(path(within / "left", *left) + path(within / "right", *right))
    for i in range(cell.first_output, len(states)):
        if states[i].shape[-1] != depth:
            within = s / f"cell_output/reduction_{i}"
            states[i] = project(within, ("path_conv", "path_bn"), states[i], depth)
    return Map(concat(states[cell.first_output :]), last.stride * stride)


def adjust(s: Scope, before: Map, stride: int, depth: int) -> Tensor:
    """Brings the earlier input to the size of the later one, and to the cell's depth."""
    if before.stride != stride:
        return factorized_reduction(s, activate(s, before.x), depth)
    if before.x.shape[-1] != depth:
        return project(s, ("prev_1x1", "prev_bn"), activate(s, before.x), depth)
    return before.x


def factorized_reduction(s: Scope, x: Tensor, depth: int) -> Tensor:
    """Halves the map. Half of the channels read the even positions, and half the odd ones."""
    shifted = keras.layers.ZeroPadding2D(((0, 1), (0, 1)), "channels_last")(x)
    shifted = keras.layers.Cropping2D(((1, 0), (1, 0)), "channels_last")(shifted)
    even = conv(bare(s / "path1_conv"), x, depth // 2, 1, 2)
    odd = conv(bare(s / "path2_conv"), shifted, depth - depth // 2, 1, 2)
    return normalize(s / "final_path_bn", concat([even, odd]), activation=None)


def project(s: Scope, names: tuple[str, str], x: Tensor, depth: int, stride: int = 1) -> Tensor:
    """A 1x1 convolution and batch norm, under a name each."""
    x = conv(bare(s / names[0]), x, depth, 1, stride)
    return normalize(s / names[1], x, activation=None)


def bare(s: Scope) -> Scope:
    """Returns the scope without normalizer, activation or biases, for a separate batch norm."""
    return s.using(normalizer=None, activation=None, biases_initializer=None)
