"""Where a classifier's net and preprocessing come from: the registry, old code or a graph."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import keras
import tensorflow as tf

from slimtrain import errors, nets, preprocessing
from slimtrain.errors import UserError
from slimtrain.flags import Draft
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.flags.draft import Completed, Values
from slimtrain.legacy import graph_backbone
from slimtrain.legacy.code_backbone import CodeBackbone
from slimtrain.legacy.graph_backbone import GraphBackbone
from slimtrain.legacy.graphs.saved import SavedGraph
from slimtrain.nets.registry import is_hub_model
from slimtrain.storage import files
from slimtrain.tasks import old_code
from slimtrain.tasks.old_code import FORK_PREFIX, FUNCTION_PREFIX
from slimtrain.tasks.standalone import EXPORT_PREFIX


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ExportedNet(nets.Backbone):
    """Stands for a net whose code is not at hand, and which only its export can run."""

    def apply(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UserError(f"this needs the code of {self.name}. Name it as its training did.")

    head_scopes = apply


class Net:
    """The net and the preprocessing that a classifier's options describe.

    Attributes:
        sides: The height and the width of its input.
        family: The name of its preprocessing.
    """

    def __init__(self, options: ClassifierTraining) -> None:
        self.options, self.backbone, self.family = options, backbone(options), family(options)
        height, width = self.backbone.sides(options.image_size or self.backbone.image_size)
        self.sides = height, options.image_width or width

    def build(self, num_classes: int, scope: str | None = None, **more: Any) -> keras.Model:
        options = self.options
        clip = (options.num_frames,) if options.is_video_model else ()
        shape, more = (*clip, *self.sides, options.channels), (options.model_options or {}) | more
        return nets.build(self.backbone, num_classes, input_shape=shape, scope=scope, **more)

    def heads(self, model: keras.Model) -> Sequence[str]:
        """Returns the scopes of a model's logits, auxiliary ones too."""
        return self.backbone.head_scopes(model, **self.options.model_options or {})

    # Nothing below branches on a tensor, and AutoGraph would rewrite the search for the family too.
    @tf.autograph.experimental.do_not_convert
    def prepare(
        self, image: tf.Tensor, is_training: bool, seed: tf.Tensor, **arguments: Any
    ) -> tf.Tensor:
        """The further arguments go to the family's `preprocess_image`."""
        if (channels := self.options.channels) not in (1, 3):
            raise UserError(
                f"this {self.backbone.name} takes {channels} channels, and images have 1 or 3. "
                "Build it with nets.build, and feed it your own arrays."
            )
        if image.shape[-1] == 1 and channels == 3:
            image = tf.image.grayscale_to_rgb(image)
        prepare = get_preprocessing(self.options, self.family, is_training, channels == 1)
        image = prepare(image, *self.sides, seed=seed, **arguments)
        frames = self.options.num_frames if self.options.is_video_model else None
        return tf.stack([image] * frames) if frames else image


def backbone(options: Any) -> nets.Backbone:
    """Returns the net of options that have the flags of `Model`."""
    old_code.check_named(options)
    if options.model_name.startswith(EXPORT_PREFIX):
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
    if name.startswith((FUNCTION_PREFIX, FORK_PREFIX)):
        return bool(draft.get(name.partition(":")[0]))
    is_graph = name == graph_backbone.NAME and bool(draft.get("graph"))
    return is_graph or name in nets.names() or is_hub_model(name) or bool(draft.get("slim_dir"))


def graph_net(path: str | None, input_node: str | None, output_node: str | None) -> GraphBackbone:
    if not (path and tf.io.gfile.exists(path := files.normalize(path))):
        where = f"is no longer at {path}" if path else "must be at hand"
        raise UserError(f"the graph that is this model's net {where}. Name it in --graph.")
    return _graph_net(path, input_node, output_node, repr(files.version(path)))


def recorded_name(draft: Draft[Any], _: object) -> Values:
    """Has a run's `model_name` show that its net is code, which later commands must name too."""
    if not isinstance(net := backbone(draft.options), CodeBackbone):
        return {}
    flag = "net_fn" if draft.options.net_fn else "slim_dir"
    return {"model_name": Completed(f"{flag}:{net.name}", flag)}


def plain(name: str) -> str:
    """Returns a recorded name as a user gives it."""
    return name.removeprefix(EXPORT_PREFIX).removeprefix(FUNCTION_PREFIX).removeprefix(FORK_PREFIX)


def family(options: Any) -> str:
    """Returns the name of the preprocessing. A fork's own is marked as such."""
    net, stated = backbone(options), options.preprocessing_name
    if stated and stated.startswith(EXPORT_PREFIX):
        return plain(stated)
    name, fork = plain(stated or net.name), old_code.fork_of(options)
    if fork and fork.has_preprocessing(name):
        return FORK_PREFIX + name
    if stated:
        return preprocessing.family(stated)
    return nets.spec(name).preprocessing if fork and name in nets.names() else net.preprocessing


def is_same_family(first: str, second: str) -> bool:
    """A fork's preprocessing is taken to be that of its namesake, if it has one."""

    def usual(name: str) -> str:
        return preprocessing.family(name) if name in nets.names() else name

    return usual(plain(first)) == usual(plain(second))


def get_preprocessing(
    options: Any, name: str, is_training: bool, use_grayscale: bool
) -> Callable[..., tf.Tensor]:
    """Returns what `preprocessing.get_preprocessing` does, for a name that `family` gave."""
    if name.startswith(FORK_PREFIX) and (fork := old_code.fork_of(options)):
        return fork.preprocessing(plain(name), is_training, use_grayscale)
    return preprocessing.get_preprocessing(name, is_training, use_grayscale)


@functools.lru_cache(2)
def _graph_net(path: str, input_node: str | None, output_node: str | None, _: str) -> GraphBackbone:
    return GraphBackbone.between(SavedGraph.open(path), input_node, output_node)
