"""The size of the images that a saved graph is for, where its input does not simply declare it."""

import bisect
import contextlib
import re

import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.legacy.graphs.editor import node_of, tensor_of
from slimtrain.legacy.graphs.saved import SavedGraph
from slimtrain.legacy.graphs.walks import post_order

_PADDING = ("MirrorPad", "Pad", "PadV2", "SpaceToBatchND", "Transpose")
_POOLING = ("AvgPool", "Max", "MaxPool", "Mean", "Sum")
_USUAL_SIZES = (224, 299, 331)
_LARGEST = 2048


def at_first_layer(saved: SavedGraph) -> tuple[int, int] | None:
    """Returns the height and the width of the images as the net gets them, after any resizing."""
    for read in saved.ports.first_reads:
        with contextlib.suppress(UserError):
            shape = saved.spec_of(saved.ports.back_through(read, lambda n: n.op in _PADDING)).shape
            if shape.rank == 4 and shape[1] and shape[2] and shape[3] in (1, 3):
                return shape[1], shape[2]
    return None


def declared(saved: SavedGraph, source: str) -> tf.TensorShape:
    """Returns the input's shape. Where a batch has lost it to freezing, its queue still has it."""
    shape, nodes = saved.spec_of(source).shape, saved.ports.nodes
    node = nodes.get(node_of(source))
    if shape.rank is None and node and node.op.startswith("QueueDequeue"):
        queue = nodes[node_of(node.input[0])]
        if "shapes" in queue.attr and (shapes := queue.attr["shapes"].list.shape):
            item = tf.TensorShape(shapes[int(tensor_of(source).rpartition(":")[2])])
            batch = tf.TensorShape([None] if re.search("Many|UpTo", node.op) else [])
            return batch.concatenate(item)
    return shape


def channels(saved: SavedGraph, source: str) -> int:
    """Returns those of the first kernel, if that reads the input as it is, and otherwise 3."""
    for node in saved.ports.nodes.values():
        if node.op == "Conv2D":
            read = saved.ports.back_through(node.input[0], lambda n: n.op in _PADDING)
            if tensor_of(read) == tensor_of(source):
                return 1 if saved.spec_of(node.input[1]).shape[2] == 1 else 3
    return 3


def by_pooling(saved: SavedGraph, source: str, output: str, depth: int) -> int | None:
    """Returns the size at which the last pooling's window covers the whole map, if it has one.

    Slim's nets size that window to their input. Of the sizes that fit, the roundest is taken.
    """
    ports = saved.ports
    nodes = (ports.nodes[name] for name in post_order([node_of(output)], ports.producers))
    *_, pool = None, *(node for node in nodes if node.op in _POOLING)
    if pool is None or pool.op != "AvgPool" or pool.attr["padding"].s != b"VALID":
        return None
    _, window, width, _ = pool.attr["ksize"].list.i
    if window != width or window == 1:
        return None

    def shape_at(size: int, tensor: str) -> list[int | None]:
        with contextlib.suppress(UserError, ValueError):
            return saved.spec_of(
                tensor, {source: tf.TensorShape([1, size, size, depth])}
            ).shape.as_list()
        return [0, 0]

    def side_at(size: int) -> int:
        return shape_at(size, pool.input[0])[1] or 0

    likely = (*(window * stride for stride in (32, 16, 8, 4, 2, 1)), *_USUAL_SIZES)
    size = next((size for size in likely if side_at(size) == window), None)
    size = size or bisect.bisect_left(range(_LARGEST), window, key=side_at)
    return size if 0 < size < _LARGEST and shape_at(size, output)[0] == 1 else None
