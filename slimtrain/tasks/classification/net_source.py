"""Where a classifier's net and preprocessing come from: the registry, old code or a graph."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NoReturn

import tensorflow as tf

from slimtrain import errors, files, nets, preprocessing
from slimtrain.errors import UserError
from slimtrain.flags import Draft, Layer
from slimtrain.legacy import graph_backbone
from slimtrain.legacy.code_backbone import CodeBackbone
from slimtrain.legacy.graph_backbone import GraphBackbone
from slimtrain.legacy.graphs.saved import SavedGraph
from slimtrain.nets.registry import is_of_a_hub
from slimtrain.tasks import old_code
from slimtrain.tasks.old_code import OF_FORK, OF_FUNCTION
from slimtrain.tasks.standalone import OF_EXPORT
from slimtrain.tasks.weights import Weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ExportedNet(nets.Backbone):
    """Stands for a net whose code is not at hand, and which only its export can run."""

    def apply(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UserError(f"this needs the code of {self.name}. Name it as its training did.")

    head_scopes = apply


def backbone(options: Any) -> nets.Backbone:
    """Returns the net of options that have the flags of `Model`."""
    old_code.check_named(options)
    if options.model_name.startswith(OF_EXPORT):
        return _ExportedNet(name=plain(options.model_name), scope="", image_size=0)
    name, is_named = plain(options.model_name), "model_name" in options.origins
    if function := old_code.function_of(options):
        if is_named and options.origins["model_name"].is_users and name == options.model_name:
            raise UserError("--net_fn and --model_name both name the net. Leave one of them out.")
        return function
    if name == graph_backbone.NAME and name not in nets.names():
        return graph_net(options.graph, options.input_node, options.output_node)
    if not (fork := old_code.fork_of(options)):
        return nets.spec(name)
    if name in fork.net_names:
        return fork.backbone(name)
    if name != options.model_name or name not in nets.names():
        raise errors.unknown("net", name, fork.net_names or nets.names())
    return nets.spec(name)


def is_at_hand(draft: Draft[Any]) -> bool:
    """Whether the command names the code or the graph that its `model_name` needs."""
    name = draft.get("model_name") or ""
    if name.startswith((OF_FUNCTION, OF_FORK)):
        return bool(draft.get(name.partition(":")[0]))
    is_graph = name == graph_backbone.NAME and bool(draft.get("graph"))
    return is_graph or name in nets.names() or is_of_a_hub(name) or bool(draft.get("slim_dir"))


def graph_net(path: str | None, input_node: str | None, output_node: str | None) -> GraphBackbone:
    if not (path and tf.io.gfile.exists(path := files.normalize(path))):
        where = f"is no longer at {path}" if path else "must be at hand"
        raise UserError(f"the graph that is this model's net {where}. Name it in --graph.")
    return _graph_net(path, input_node, output_node, repr(files.version(path)))


def record(draft: Draft[Any], weights: Weights | None) -> None:
    """Has a run's `model_name` show that its net is code, which later commands must name too."""
    if weights and weights.is_resumed and not weights.run:
        old_code.offer_defaults(draft)
    if isinstance(net := backbone(draft.options), CodeBackbone):
        flag = "net_fn" if draft.options.net_fn else "slim_dir"
        draft.refine("model_name", f"{flag}:{net.name}", flag)


def plain(name: str) -> str:
    """Returns a recorded name as a user gives it."""
    return name.removeprefix(OF_EXPORT).removeprefix(OF_FUNCTION).removeprefix(OF_FORK)


def family(options: Any) -> str:
    """Returns the name of the preprocessing. A fork's own is marked as such."""
    net, stated = backbone(options), options.preprocessing_name
    if stated and stated.startswith(OF_EXPORT):
        return plain(stated)
    name, fork = plain(stated or net.name), old_code.fork_of(options)
    if fork and fork.has_preprocessing(name):
        return OF_FORK + name
    if stated:
        return preprocessing.family(stated)
    return nets.spec(name).preprocessing if fork and name in nets.names() else net.preprocessing


def offer_decoding(draft: Draft[Any]) -> None:
    """A hub's models have learned from Pillow's pixels, and answer otherwise on TensorFlow's."""
    if is_of_a_hub(draft.get("model_name") or ""):
        draft.offer(Layer.CHECKPOINT, {"exact_jpeg": True})


def is_same_family(first: str, second: str) -> bool:
    """A fork's preprocessing is taken to be that of its namesake, if it has one."""

    def usual(name: str) -> str:
        return preprocessing.family(name) if name in nets.names() else name

    return usual(plain(first)) == usual(plain(second))


def get_preprocessing(
    options: Any, name: str, is_training: bool, use_grayscale: bool
) -> Callable[..., tf.Tensor]:
    """Returns what `preprocessing.get_preprocessing` does, for a name that `family` gave."""
    if name.startswith(OF_FORK) and (fork := old_code.fork_of(options)):
        return fork.preprocessing(plain(name), is_training, use_grayscale)
    return preprocessing.get_preprocessing(name, is_training, use_grayscale)


@functools.lru_cache(2)
def _graph_net(path: str, input_node: str | None, output_node: str | None, _: str) -> GraphBackbone:
    return GraphBackbone.of(SavedGraph.open(path), input_node, output_node)
