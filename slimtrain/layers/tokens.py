"""A vision transformer's layers: from a map of patches to tokens, attention, and back to a map."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from slimtrain.layers.base import ScopedLayer, serializable
from slimtrain.layers.initializers import truncated_normal
from slimtrain.layers.kernels import Shape
from slimtrain.layers.scope import Tensor


@serializable
class Tokens(ScopedLayer):
    """Lines up learned tokens and a map's patches, and adds an embedding of each one's position.

    The embeddings are stored for one grid of patches, and resized to any other as PyTorch does.

    Args:
        scope: The path of the variables.
        learned: The name and the number of each kind of learned token, in order.
        placed: How many of those, from the first, have a position too.
        grid: The rows and the columns of patches that the embeddings are stored for.
        antialias: Whether their bicubic resizing is antialiased.
        trains_positions: Whether the embeddings train.
        **kwargs: Those of `keras.Layer`.
    """

    def __init__(
        self,
        scope: str,
        learned: Sequence[tuple[str, int]],
        placed: int,
        grid: Sequence[int],
        antialias: bool,
        trains_positions: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(scope, **kwargs)
        self.learned = tuple((name, count) for name, count in learned)
        self.placed, self.grid = placed, tuple(grid)
        self.antialias, self.trains_positions = antialias, trains_positions
        self.count = sum(count for _, count in learned)

    def build(self, input_shape: Shape) -> None:
        def add(name: str, count: int, **kwargs: Any) -> Any:
            shape = (1, count, input_shape[-1])
            return self.add_named_weight(name, shape, truncated_normal(0.02), **kwargs)

        self.tokens = [add(*kind) for kind in self.learned]
        rows = self.placed + self.grid[0] * self.grid[1]
        self.positions = add("positions", rows, trainable=self.trains_positions, autocast=False)

    def call(self, x: Tensor) -> Tensor:
        batch, height, width, depth = _sizes(x)
        table = tf.convert_to_tensor(self.positions)
        own, grid = table[:, : self.placed], table[:, self.placed :]
        if tuple(x.shape[1:3]) != self.grid:
            down = _bicubic(self.grid[0], height, self.antialias)
            across = _bicubic(self.grid[1], width, self.antialias)
            grid = tf.matmul(down, tf.reshape(grid, (self.grid[0], -1)))
            grid = tf.transpose(tf.reshape(grid, (height, self.grid[1], depth)), (1, 0, 2))
            grid = tf.matmul(across, tf.reshape(grid, (self.grid[1], -1)))
            grid = tf.transpose(tf.reshape(grid, (width, height, depth)), (1, 0, 2))
        patches = tf.reshape(x, (batch, height * width, depth))
        patches += tf.cast(tf.reshape(grid, (1, height * width, depth)), x.dtype)
        first = tf.concat([tf.convert_to_tensor(tokens) for tokens in self.tokens], 1)
        if self.placed:
            first += tf.cast(tf.pad(own, [(0, 0), (0, self.count - self.placed), (0, 0)]), x.dtype)
        return tf.concat([tf.tile(first, (batch, 1, 1)), patches], 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, height, width, depth = input_shape
        return (batch, height and width and self.count + height * width, depth)

    def get_config(self) -> dict[str, Any]:
        names = ("learned", "placed", "grid", "antialias", "trains_positions")
        return super().get_config() | {name: getattr(self, name) for name in names}


@serializable
class Attention(ScopedLayer):
    """`softmax(query key' / sqrt(depth)) value` for each head, with the heads side by side."""

    def __init__(self, scope: str, heads: int, **kwargs: Any) -> None:
        super().__init__(scope, **kwargs)
        self.heads = heads

    def call(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        _, count, width = _sizes(query)
        depth = width // self.heads
        query, key, value = (
            tf.transpose(tf.reshape(x, (-1, count, self.heads, depth)), (0, 2, 1, 3))
            for x in (query * depth**-0.5, key, value)
        )
        mixed = tf.matmul(tf.nn.softmax(tf.matmul(query, key, transpose_b=True)), value)
        return tf.reshape(tf.transpose(mixed, (0, 2, 1, 3)), (-1, count, width))

    def compute_output_shape(
        self, query_shape: Shape, key_shape: Shape, value_shape: Shape
    ) -> Shape:
        return query_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"heads": self.heads}


@serializable
class PatchMap(ScopedLayer):
    """The patches' tokens, which come last, laid out again as the map `like` is."""

    def call(self, tokens: Tensor, like: Tensor) -> Tensor:
        _, height, width, depth = _sizes(like)
        return tf.reshape(tokens[:, -height * width :], (-1, height, width, depth))

    def compute_output_shape(self, tokens_shape: Shape, like_shape: Shape) -> Shape:
        return like_shape


def _sizes(x: Tensor) -> list[Any]:
    """Returns numbers where the shape is known, and tensors elsewhere."""
    return [tf.shape(x)[axis] if size is None else size for axis, size in enumerate(x.shape)]


@tf.autograph.experimental.do_not_convert
def _bicubic(before: int, after: Any, antialias: bool) -> Tensor:
    """Returns the weight of each old row in each new one. Known sizes give a constant."""
    if isinstance(after, int):
        with tf.init_scope():
            return _bicubic(before, tf.constant(after), antialias).numpy()
    count = tf.cast(after, tf.float64)
    scale = before / count
    # With antialiasing the kernel ends at the edges. Without, the edges repeat.
    slope, margin, spread = (-0.5, 0, tf.maximum(scale, 1)) if antialias else (-0.75, 2, 1)
    taps = tf.range(-margin, before + margin)
    centres = (tf.range(count)[:, None] + 0.5) * scale - 0.5
    x = tf.minimum(tf.abs(tf.cast(taps, tf.float64) - centres) / spread, 2)
    near = ((slope + 2) * x - (slope + 3)) * x * x + 1
    far = slope * (((x - 5) * x + 8) * x - 4)
    rows = tf.one_hot(tf.clip_by_value(taps, 0, before - 1), before)
    weights = tf.matmul(tf.cast(tf.where(x <= 1, near, far), tf.float32), rows)
    return weights / tf.reduce_sum(weights, 1, keepdims=True)
