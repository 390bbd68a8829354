"""What a checkpoint of any net holds: its variables, and its graph's inputs and outputs."""

import collections
import contextlib
import math
import re
from typing import Any

import numpy as np

from slimtrain.checkpoints import Checkpoint
from slimtrain.checkpoints.checkpoint import portions
from slimtrain.checkpoints.selection import SHADOW_SUFFIX
from slimtrain.errors import UserError
from slimtrain.learning.recalibration import PENDING, RAW_SUFFIX
from slimtrain.legacy.graphs.editor import node_of
from slimtrain.legacy.graphs.saved import SavedGraph, graph_of
from slimtrain.legacy.graphs.walks import post_order

_MOST_PORTS = 12
_COUNTER = re.compile(r"(^|/)(global_step|beta[12]_power(_\d+)?|_CHECKPOINTABLE_OBJECT_GRAPH)$")
# Under an outer scope, TensorFlow 1 doubled that scope in a slot's name, so only its end tells.
_SLOT = re.compile(r"/(Adadelta|Adagrad|Adam|Ftrl|Momentum|RMSProp)(_\d+)?$")
_AVERAGE = re.compile(rf"{SHADOW_SUFFIX}($|/)|{RAW_SUFFIX}$")


def summary(checkpoint: Checkpoint) -> dict[str, Any]:
    """Sorts the tensors into the model's variables and what training kept beside them."""
    shapes, sizes, optimizers = checkpoint.shapes, {}, set()
    for name, shape in shapes.items():
        owner, _, last = name.rpartition("/")
        if name == PENDING or _COUNTER.search(name) or _AVERAGE.search(name):
            continue
        if _SLOT.search(name) or shapes.get(owner) == shape:
            optimizers.add(re.sub(r"_\d+$", "", last))
        else:
            sizes[name] = math.prod(shape)
    return {
        "variables": len(sizes),
        "parameters": sum(sizes.values()),
        "optimizers": sorted(optimizers),
        "moving_averages": any(name.endswith(SHADOW_SUFFIX) for name in shapes),
        "scopes": _by_scope(sizes),
    }


def _by_scope(sizes: dict[str, int]) -> dict[str, dict[str, int]]:
    """Counts variables by scope, at the first depth where no scope holds nearly all of them."""
    scopes = {name: name.split("/")[:-1] or [name] for name in sizes}
    groups: dict[str, list[int]] = {}
    for depth in range(1, max(map(len, scopes.values()), default=0) + 1):
        groups = collections.defaultdict(list)
        for name in sorted(sizes, key=_naturally):
            groups["/".join(scopes[name][:depth])].append(sizes[name])
        if max(map(len, groups.values())) < 0.9 * len(sizes):
            break
    return {scope: {"variables": len(g), "parameters": sum(g)} for scope, g in groups.items()}


def _naturally(name: str) -> str:
    """Sorts `conv2` before `conv10`."""
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)


def non_finite(checkpoint: Checkpoint) -> list[str]:
    """Reads every tensor, and returns the names of those that hold NaN or infinity."""
    floating = (name for name, dtype in checkpoint.dtypes.items() if dtype.is_floating)
    return [
        name
        for names in portions(checkpoint, floating)
        for name, value in checkpoint.read(names).items()
        if not np.isfinite(value).all()
    ]


def describe_graph(checkpoint: Checkpoint) -> tuple[dict[str, Any] | None, list[str]]:
    """Returns the graph's path and its ports, or None if there is no graph, and warnings."""
    if not (path := graph_of(checkpoint)):
        return None, []
    try:
        saved = SavedGraph.open(path)
    except UserError as error:
        return None, [str(error)]
    ports = saved.ports
    inputs = ports.inputs[:_MOST_PORTS]
    outputs = list(dict.fromkeys(y for x in inputs for y in ports.outputs(x)))[:_MOST_PORTS]
    needed = post_order(map(node_of, outputs), ports.producers)
    feeds = [
        name for name in needed if ports.nodes[name].op == "Placeholder" and name not in inputs
    ]
    found = {"inputs": inputs, "feeds": feeds, "outputs": outputs}
    return {"path": path} | {k: [_port(saved, n) for n in names] for k, names in found.items()}, []


def _port(saved: SavedGraph, name: str) -> dict[str, Any]:
    """Describes a tensor. Its type and shape are None if TensorFlow cannot load that far."""
    with contextlib.suppress(UserError):
        spec = saved.spec_of(name)
        shape = None if spec.shape.rank is None else spec.shape.as_list()
        return {"name": name, "dtype": spec.dtype.name, "shape": shape}
    return {"name": name, "dtype": None, "shape": None}
