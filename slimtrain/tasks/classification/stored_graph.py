"""Whether the net of a checkpoint that has no run is the graph that comes with it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from slimtrain import checkpoints, errors, nets
from slimtrain.checkpoints import Checkpoint
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags import Draft
from slimtrain.flags.draft import Values
from slimtrain.layers.scope import join
from slimtrain.legacy.graph_backbone import NAME, GraphBackbone
from slimtrain.legacy.graphs.editor import node_of
from slimtrain.legacy.graphs.saved import graph_of
from slimtrain.nets import Identity
from slimtrain.tasks.classification import net_source, node_names, recognition
from slimtrain.tasks.weights import Weights

# The options by which the nets leave out their auxiliary heads, which only training uses.
AUXILIARY_HEADS = ("create_aux_logits", "use_aux_head")
CHOOSING = ("graph", "input_node", "output_node")
_KNOWN_NET_FLAGS = ("model_name", "model_options", "checkpoint_scope")


def find(draft: Draft[Any], checkpoint: Checkpoint) -> tuple[GraphBackbone | None, dict[str, Any]]:
    """Returns the graph that is to be the net, if any, and its flags.

    A registered net that takes its place gets only the graph's image size.
    """
    path = draft.get("graph") or graph_of(checkpoint)
    if is_chosen := any(map(draft.get, CHOOSING)):
        _check_chosen(draft, checkpoint, path)
    if not path:
        return None, {}
    is_named = not is_chosen and any(map(draft.get, _KNOWN_NET_FLAGS))
    is_frozen = checkpoint.format == "GraphDef"
    if is_named and (checkpoint.fault or not is_frozen):
        return None, {}
    found = nets.identify(checkpoint.shapes, *map(draft.get, _KNOWN_NET_FLAGS[:2] * is_named))
    is_whole = not is_chosen and found and not other_kernels(checkpoint, checkpoint.shapes, found)
    if is_whole and not is_frozen:
        return None, {}
    try:
        net = net_source.graph_net(path, draft.get("input_node"), draft.get("output_node"))
        others = other_kernels(checkpoint, net.variables, found)
    except UserError:
        # A trainer's graph may hold much besides its net, such as a teacher.
        if is_named or is_whole or (found and not is_chosen and not is_frozen):
            return None, {}
        raise
    if is_named and found and others and not draft.get("end_point"):
        raise UserError(
            f"the graph {checkpoint.path} has layers that {found[0].name} lacks:\n"
            f"{errors.listing(others)}\nTo run the graph itself, leave out --model_name."
        )
    if is_named or (not is_chosen and _gives_way(draft, net, checkpoint, found, others)):
        return None, {"image_size": net.image_size} if net.image_size else {}
    if is_frozen and not net.saved.is_frozen and not checkpoint.shapes:
        raise UserError(
            f"{checkpoint.path} is not frozen, so it has no weights. Name its checkpoint in "
            "--checkpoint_path, and the graph in --graph."
        )
    log.info("The net is the graph in %s, from %s to %s.", path, net.input, net.output)
    values = {"model_name": NAME, "graph": path, "input_node": net.input, "output_node": net.output}
    return net, values | _input_flags(draft, net, checkpoint, found)


def export_as_net(draft: Draft[Any], weights: Weights) -> Values:
    """An export does not record where its net's graph was. If it is a graph, it can be the net."""
    export, run = weights.export, weights.run
    needs_net = any(map(draft.get, ("end_point", "explain", "threshold"))) or draft.takes("format")
    if not (export and run) or ("nodes" in export.metadata and not needs_net) or "graph" in draft:
        return {}
    if export.format != "graphdef" or run.flags.get("model_name") != NAME:
        return {}
    nodes = {"input_node": None, "output_node": node_names.find(NAME, "")["probabilities"]}
    return {"graph": export.path, "model_options": None, **nodes}


def _check_chosen(draft: Draft[Any], checkpoint: Checkpoint, path: str | None) -> None:
    if draft.get("model_name") not in (None, NAME) or draft.get("net_fn"):
        raise UserError("the command names both a net and a graph. Leave one of them out.")
    if not path:
        raise UserError(f"{checkpoint.path} has no graph beside it. Name one in --graph.")


def _gives_way(
    draft: Draft[Any],
    net: GraphBackbone,
    checkpoint: Checkpoint,
    found: Sequence[Identity],
    others: Sequence[str],
) -> bool:
    """A registered net has more to offer: its options, its end points and quantisation."""
    if checkpoint.fault or not found:
        return False
    if (end_point := draft.get("end_point")) not in (None, "features"):
        return node_of(end_point) not in net.saved.ports.nodes
    if others:
        return False
    return checkpoint.format != "GraphDef" or any(_computes(net, one, checkpoint) for one in found)


def other_kernels(
    checkpoint: Checkpoint, names: Iterable[str], found: Sequence[Identity]
) -> list[str]:
    """Returns the kernels among the names that none of the nets has. Slots are not kernels."""
    shapes = checkpoint.shapes
    kernels = [
        n for n in names if len(shapes.get(n, ())) > 1 and n.rpartition("/")[0] not in shapes
    ]
    return [
        name
        for name in kernels
        if not any(name.startswith(join(one.scope, "")) and name not in one.unused for one in found)
    ]


def _computes(net: GraphBackbone, identity: Identity, checkpoint: Checkpoint) -> bool:
    """Whether a registered net gives the graph's logits, or features, from the graph's weights."""
    known = nets.spec(identity.name)
    shape = (*net.sides(size := net.image_size or known.image_size), net.channels)
    if net.num_classes != identity.num_classes or shape[:2] != (size, size):
        return False
    options: dict[str, Any] = {name: False for name in AUXILIARY_HEADS if name in known.options}
    images, results = np.random.default_rng(0).uniform(-1, 1, (2, *shape)).astype(np.float32), []
    try:
        for backbone, more in (
            (net, {}),
            (known, {"scope": identity.scope, **options, **identity.options}),
        ):
            model = nets.build(backbone, net.num_classes, input_shape=shape, **more)
            checkpoints.assign_from_checkpoint(checkpoint, model)
            results.append(np.ravel(model(images, training=False)[0]))
    except UserError:
        return False
    own, theirs = results
    return own.shape == theirs.shape and np.abs(own - theirs).max() <= 1e-3 * np.abs(own).max()


def _input_flags(
    draft: Draft[Any], net: GraphBackbone, checkpoint: Checkpoint, found: Sequence[Identity]
) -> dict[str, Any]:
    family, size = net.implied_family, net.image_size
    if found:
        family = family or recognition.preprocessing_name(checkpoint, found[0])
        told, grounds = recognition.image_size(checkpoint, found[0])
        size = size or (0 if grounds == recognition.ASSUMED else told)
    if not family and not draft.get("preprocessing_name"):
        log.warning(
            "the graph does not show how its pixels are scaled: taking -1 to 1. For 0 to 1, add "
            "--preprocessing_name=unit; for 0 to 255, raw; for 0 to 255 less ImageNet's mean, vgg."
        )
    values = {"image_size": size, "preprocessing_name": family, "use_grayscale": net.channels == 1}
    return {name: value for name, value in values.items() if value}
