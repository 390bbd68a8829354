"""3x3 convolutions by Winograd's minimal filtering (Lavin and Gray, 2016).

A tile of m x m outputs takes (m + 2)^2 products in place of 9 m^2: `y = A' [(G w) * (B d)]`, where
`d` is the tile's input. Summed over the channels, each of those products is a matrix product.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from slimtrain.acceleration.windows import Geometry, Pair, as_rows, windows

# Where the polynomials are sampled, besides infinity. With these, the result is within 2e-6 of the
# exact one, about as close as the direct sum comes. Larger tiles are not.
_POINTS = {2: (0, 1, -1), 3: (0, 1, -1, 2), 4: (0, 0.625, -0.625, 1.5, -1.5)}

# Moving a value through memory takes about as long as this many multiplications.
_PRODUCTS_PER_VALUE = 16
# Below this, the further ops cost more than they save. Above that, they take too much memory.
_FEWEST_PRODUCTS = 100_000_000
_MOST_VALUES = 2**27


class _Transforms(NamedTuple):
    """`B`, `G` and `A`, for tiles that are flattened."""

    data: np.ndarray
    kernel: np.ndarray
    output: np.ndarray


def best_tile(geometry: Geometry, direct_speed: float = 1.0) -> int | None:
    """Returns the side of the cheapest tile, or None if the direct method is cheaper.

    `direct_speed` is the speed of the direct kernel, as a share of a matrix product's.
    """
    # The transforms would magnify the rounding of a shorter float.
    if geometry.dtype != tf.float32:
        return None
    is_large = geometry.products >= _FEWEST_PRODUCTS
    if (geometry.size, geometry.strides) != ((3, 3), (1, 1)) or not is_large:
        return None
    channels, depth = geometry.channels, geometry.depth

    def cost(tile: int) -> float:
        points = (tile + 2) ** 2
        rows = points * geometry.batch * math.prod(_counts(geometry, tile))
        values = rows * (2 * channels + depth) + points * channels * depth
        if values > _MOST_VALUES:
            return math.inf
        # Products with so small a matrix run at half the speed of the others.
        transforms = 2 * rows * (points * channels + tile**2 * depth)
        return rows * channels * depth + transforms + _PRODUCTS_PER_VALUE * values

    tile = min(_POINTS, key=cost)
    return tile if cost(tile) < geometry.products / direct_speed else None


def convolve(
    x: tf.Tensor, kernel: tf.Tensor, geometry: Geometry, tile: int, *, backwards: bool = False
) -> tf.Tensor:
    """Convolves `x`. `backwards` flips the kernel and swaps its input and output channels."""
    transforms = _transforms(tile)
    matrix = transforms.kernel[:, ::-1] if backwards else transforms.kernel
    # Left free, every layer's kernel would be expanded at the start of the step, and held.
    with tf.control_dependencies([x]):
        kernels = _transform(matrix, kernel, kernel.shape[2:])
    products = tf.matmul(_input_tiles(x, geometry, tile), kernels, transpose_b=backwards)
    tiles = _transform(transforms.output.T, products, [-1, geometry.depth])
    return _untiled(tiles, tf.shape(x)[0], geometry, tile)


def kernel_gradient(x: tf.Tensor, dy: tf.Tensor, geometry: Geometry, tile: int) -> tf.Tensor:
    """Returns the kernel's gradient. TensorFlow reuses the forward pass's transform of `x`."""
    transforms, size = _transforms(tile), (tile, tile)
    tiles = windows(dy, size, size, (0, 0), _counts(geometry, tile), taps_first=True)
    tiles = _transform(transforms.output, tiles, [-1, geometry.depth])
    products = tf.matmul(_input_tiles(x, geometry, tile), tiles, transpose_a=True)
    gradient = _transform(transforms.kernel.T, products, [-1])
    return tf.reshape(gradient, [3, 3, geometry.channels, geometry.depth])


def _input_tiles(x: tf.Tensor, geometry: Geometry, tile: int) -> tf.Tensor:
    size, strides, counts = (tile + 2, tile + 2), (tile, tile), _counts(geometry, tile)
    tiles = windows(x, size, strides, geometry.padding, counts, taps_first=True)
    return _transform(_transforms(tile).data, tiles, [-1, geometry.channels])


def _untiled(tiles: tf.Tensor, batch: tf.Tensor, geometry: Geometry, tile: int) -> tf.Tensor:
    """From `[pixel of the tile, tile, depth]` to images."""
    down, across = _counts(geometry, tile)
    rows, columns = np.indices(geometry.out_sides)
    within = tf.constant(rows % tile * tile + columns % tile, tf.int32)
    which = tf.constant(rows // tile * across + columns // tile, tf.int32)
    images = within * batch + tf.reshape(tf.range(batch), [-1, 1, 1])
    return tf.gather(as_rows(tiles), images * (down * across) + which)


def _counts(geometry: Geometry, tile: int) -> Pair:
    height, width = geometry.out_sides
    return math.ceil(height / tile), math.ceil(width / tile)


def _transform(matrix: np.ndarray, x: tf.Tensor, rest: list[int]) -> tf.Tensor:
    """Applies a matrix to the leading axes of `x`, and returns the shape `[rows, *rest]`."""
    rows, columns = matrix.shape
    return tf.reshape(tf.matmul(matrix, tf.reshape(x, [columns, -1])), [rows, *rest])


@functools.cache
def _transforms(tile: int) -> _Transforms:
    """Derives the matrices for a tile size, by transposing Toom-Cook multiplication."""

    def sampling(terms: int) -> np.ndarray:
        finite = np.vander(np.array(_POINTS[tile], float), terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    along_one_axis = np.linalg.inv(sampling(tile + 2)).T, sampling(3), sampling(tile)
    return _Transforms(*(np.kron(matrix, matrix).astype(np.float32) for matrix in along_one_axis))
