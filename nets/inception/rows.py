"""The rows that the Inception tables are made of. Strides default to 1 and padding to SAME."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence

from slimtrain import layers
from slimtrain.layers import BatchNorm, Scope, Tensor
from slimtrain.nets.options import Depth

VALID = "VALID"


@dataclasses.dataclass(frozen=True)
class Row:
    """`apply(s, x, depth)` adds the row's layers. `s` is already the scope called `name`."""

    name: str
    apply: Callable[[Scope, Tensor, Depth], Tensor]

    def named(self, name: str) -> "Row":
        """Returns the row under another name, for published names that break the pattern."""
        return dataclasses.replace(self, name=name)

    def __call__(self, s: Scope, x: Tensor, depth: Depth = int) -> Tensor:
        return self.apply(s / self.name if self.name else s, x, depth)


def conv(
    tag: str,
    channels: int,
    size: int | tuple[int, int] = 1,
    stride: int = 1,
    padding: str = "SAME",
    *,
    rate: int = 1,
    stddev: float | None = None,
) -> Row:
    """`conv("0b", 96, 3)` is named `Conv2d_0b_3x3`."""
    height, width = (size, size) if isinstance(size, int) else size

    def apply(s: Scope, x: Tensor, depth: Depth) -> Tensor:
        if stddev:
            s = s.using(weights_initializer=layers.truncated_normal(stddev))
        return layers.conv(s, x, depth(channels), size, stride, rate=rate, padding=padding)

    return Row("_".join(filter(None, ("Conv2d", tag, f"{height}x{width}"))), apply)


def max_pool(tag: str, stride: int = 1, padding: str = "SAME", size: int = 3) -> Row:
    name = f"MaxPool_{tag}_{size}x{size}"
    return Row(name, lambda s, x, _: layers.max_pool(s, x, size, stride, padding=padding))


def avg_pool(tag: str) -> Row:
    return Row(f"AvgPool_{tag}_3x3", lambda s, x, _: layers.avg_pool(s, x, 3, 1))


def fork(*rows: Row) -> Row:
    """Returns a row that runs several rows on one input and concatenates their outputs."""
    return Row("", lambda s, x, depth: layers.concat([row(s, x, depth) for row in rows]))


def mixed(name: str, *branches: Sequence[Row]) -> Row:
    """Returns a row that concatenates branches, scoped as `Branch_0`, `Branch_1` and so on."""

    def apply(s: Scope, x: Tensor, depth: Depth) -> Tensor:
        ends = [chain(s / f"Branch_{i}", x, rows, depth) for i, rows in enumerate(branches)]
        return layers.concat(ends)

    return Row(name, apply)


def chain(s: Scope, x: Tensor, rows: Iterable[Row], depth: Depth = int) -> Tensor:
    for row in rows:
        x = row(s, x, depth)
    return x


def body(s: Scope, x: Tensor, table: Iterable[Row], depth: Depth = int) -> Tensor:
    """Chains the rows, and records each as an end point under its name."""
    for row in table:
        x = s.end_point(row(s, x, depth), row.name)
    return x


def defaults(s: Scope, decay: float, epsilon: float, scale: bool) -> Scope:
    normalizer = BatchNorm(decay, epsilon, scale=scale)
    return s.using(normalizer=normalizer, weights_initializer=layers.variance_scaling())
