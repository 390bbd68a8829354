"""Joins many tensors into a few large ones, which replicas exchange faster."""

from typing import Any

import tensorflow as tf

_BYTES = 32 << 20


class Packs:
    """`unpack` undoes the last `pack`, in any graph. Only dense float32 tensors are joined."""

    def pack(self, nest: Any) -> tuple[list[tf.Tensor], list[Any]]:
        self._structure = tf.nest.map_structure(lambda _: None, nest)
        self._shapes: list[dict[int, tf.TensorShape]] = []
        leaves, apart, room = tf.nest.flatten(nest), [], 0
        for place, x in enumerate(leaves):
            if not (isinstance(x, tf.Tensor) and x.dtype == tf.float32 and x.shape.num_elements()):
                apart.append(x)
                continue
            if room <= 0:
                self._shapes.append({})
                room = _BYTES
            self._shapes[-1][place] = x.shape
            room -= x.dtype.size * x.shape.num_elements()
        flat = ([tf.reshape(leaves[place], [-1]) for place in shapes] for shapes in self._shapes)
        return [tf.concat(parts, 0) for parts in flat], apart

    def unpack(self, packed: tuple[list[tf.Tensor], list[Any]]) -> Any:
        packs, apart = packed
        found: dict[int, tf.Tensor] = {}
        for pack, shapes in zip(packs, self._shapes, strict=True):
            parts = tf.split(pack, [shape.num_elements() for shape in shapes.values()])
            found |= dict(zip(shapes, map(tf.reshape, parts, shapes.values()), strict=True))
        others = iter(apart)
        leaves = [found[i] if i in found else next(others) for i in range(len(found) + len(apart))]
        return tf.nest.pack_sequence_as(self._structure, leaves)
