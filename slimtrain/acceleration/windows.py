"""The geometry of a convolution, and gathering the pixels under its windows."""

import dataclasses
import math
from typing import Self

import numpy as np
import tensorflow as tf

Pair = tuple[int, int]

# What the cost of a method is reckoned for, when a trace serves batches of any size.
_TYPICAL_BATCH = 16


@dataclasses.dataclass(frozen=True)
class Geometry:
    """Each pair is for the height and the width. `padding` is what comes before the first pixel."""

    batch: int
    sides: Pair
    out_sides: Pair
    size: Pair
    strides: Pair
    padding: Pair
    channels: int
    depth: int
    dtype: tf.DType

    @classmethod
    def from_op(cls, op: tf.Operation, x: tf.TensorShape, kernel: tf.TensorShape) -> Self | None:
        """Returns None for a convolution that is grouped, dilated, empty or of unknown size."""
        if not (x[1:].is_fully_defined() and kernel.is_fully_defined()) or 0 in x:
            return None
        kind = op.get_attr("padding")
        if x[3] != kernel[2] or max(op.get_attr("dilations")) > 1 or kind == b"EXPLICIT":
            return None
        _, down, across, _ = op.get_attr("strides")
        rows, top = _slide(x[1], kernel[0], down, kind)
        columns, left = _slide(x[2], kernel[1], across, kind)
        pairs = (x[1], x[2]), (rows, columns), (kernel[0], kernel[1]), (down, across), (top, left)
        if not rows * columns:
            return None
        return cls(x[0] or _TYPICAL_BATCH, *pairs, kernel[2], kernel[3], op.get_attr("T"))

    @property
    def is_pointwise(self) -> bool:
        return self.size == self.strides == (1, 1)

    @property
    def is_smaller_than_kernel(self) -> bool:
        """On such a map, oneDNN has only its reference implementation of a kernel's gradient."""
        return any(side < size for side, size in zip(self.sides, self.size, strict=True))

    @property
    def positions(self) -> int:
        return self.batch * math.prod(self.out_sides)

    @property
    def products(self) -> int:
        """The multiplications of the direct method."""
        return self.positions * math.prod(self.size) * self.channels * self.depth

    def reversed(self) -> Self:
        """Returns the convolution that takes gradients back to the input, at a stride of 1."""
        return dataclasses.replace(
            self,
            sides=self.out_sides,
            out_sides=self.sides,
            padding=(self.size[0] - 1 - self.padding[0], self.size[1] - 1 - self.padding[1]),
            channels=self.depth,
            depth=self.channels,
        )


def _slide(side: int, size: int, stride: int, kind: bytes) -> Pair:
    """Returns the number of windows along an axis, and the padding before the first."""
    count = math.ceil((side if kind == b"SAME" else side - size + 1) / stride)
    return count, max((count - 1) * stride + size - side, 0) // 2


def windows(
    x: tf.Tensor, size: Pair, strides: Pair, padding: Pair, counts: Pair, *, taps_first: bool
) -> tf.Tensor:
    """Returns `[windows, taps, channels]`, or with `taps_first`, `[taps, windows, channels]`.

    One `gather` copies whole pixels, several times faster than `extract_patches` does.
    """
    rows, columns = (
        np.arange(count)[:, None] * stride + np.arange(taps)
        for count, stride, taps in zip(counts, strides, size, strict=True)
    )
    x = padded(x, size, strides, padding, counts)
    _, height, width, _ = x.shape
    pixels = (rows[:, None, :, None] * width + columns[:, None, :]).reshape(-1, math.prod(size))
    starts = tf.range(tf.shape(x)[0]) * (height * width)
    if taps_first:
        indices = tf.reshape(pixels.T[:, None] + tf.reshape(starts, [-1, 1]), [math.prod(size), -1])
    else:
        indices = tf.reshape(pixels + tf.reshape(starts, [-1, 1, 1]), [-1, math.prod(size)])
    return tf.gather(as_rows(x), indices)


def padded(x: tf.Tensor, size: Pair, strides: Pair, padding: Pair, counts: Pair) -> tf.Tensor:
    """Returns `x` with zeros wherever a window reaches beyond it."""
    reaches = (np.array(counts) - 1) * strides + size
    after = np.maximum(reaches - padding - x.shape[1:3].as_list(), 0)
    margins = list(zip(padding, after.tolist(), strict=True))
    return tf.pad(x, [(0, 0), *margins, (0, 0)]) if np.any(margins) else x


def as_rows(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, x.shape[-1]])
