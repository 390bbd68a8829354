"""Reads the weights of hub nets that release 0.2.0 stored, under the names of KerasHub's layers."""

import math
import re
import string
from collections.abc import Mapping
from typing import Any

from slimtrain.checkpoints.checkpoint import Checkpoint
from slimtrain.checkpoints.renaming import Table, renamed, renamed_view

_RESNET = (
    (r"\bconv1_(conv|bn)/", r"stem/conv1:\1/"),
    (r"\bstack(\d)_block(\d+)_", r"stage\1/unit\2/:"),
    (r":0_", "shortcut:"),
    (r":(\d)_", r"conv\1:"),
    (r":pre_activation_bn", "preact"),
    (r"\bpost_bn", "postnorm"),
)
_DARKNET = (
    (r"\bcsp_stem_(conv|bn)_0", r"stem/conv1:\1"),
    (r"\bstage_(\d)_block_(\d+)_\w+_(conv|bn)_(\d)", r"stage\1/unit\2/conv\4:\3"),
    (r"\bstage_(\d)_(csp|dark)_", r"stage\1/:"),
    (r":(conv|bn)_(down_)?1", r"down:\1"),
    (r":(conv|bn)_(exp|2)", r"exp:\1"),
    (r":conv_(transition\w*)", r"\1:conv"),
    (r":(transition\w*)_bn", r"\1:bn"),
)
_MOBILENET = (
    (r"\binput_conv", "stem:conv"),
    (r"\binput_batch_norm", "stem:bn"),
    (r"\bblock_(\d)_(\d+)/(\w+/)?block_\d_\d+_(?=\w+/[a-z])", r"stage\1/inverted\2/:"),
    (r"inverted(\d+)/:(conv|bn)/", r"plain\1/conv:\2/"),
    (r"(stage0/)inverted(\d+/:)(conv|bn)(\d)", r"\1inverted\2\3<\4+1>"),
    (r"stage0/inverted", "stage0/separable"),
    (r":(conv|bn)1", r"expand:\1"),
    (r":(conv|bn)2", r"depthwise:\1"),
    (r":(conv|bn)3", r"project:\1"),
    (r":\w+_conv_reduce", "excite/reduce"),
    (r":\w+_conv_expand", "excite/restore"),
)
_EFFICIENTNET = (
    (r"\b(stem|top)_(conv|bn)", r"\1:\2"),
    *(
        (rf"\bblock(\d){letter}_", rf"stage<\1-1>/inverted{i}/:")
        for i, letter in enumerate(string.ascii_lowercase)
    ),
    (r"stage0/inverted", "stage0/separable"),
    (r":dwconv", ":depthwise"),
    (r":(expand|depthwise|project)_bn", r"\1:bn"),
    (r":(expand|depthwise|project)(_conv)?", r"\1"),
    (r":se_reduce", "excite/reduce"),
    (r":se_expand", "excite/restore"),
)
_VIT = (
    (r"\b\w+_and_embedding/patch_embedding", "patches"),
    (r"\b\w+_and_embedding/(class|distillation)_token", r"embedding/\1"),
    (r"\b\w+_and_embedding/position_embedding(/embeddings)?", "embedding/positions"),
    (r"\b(vit|deit)_encoder/ln/", "postnorm/"),
    (r"\b(vit|deit)_encoder/transformer_", ""),
    (r"/ln_(\d)", r"/norm\1"),
    (r"/mha/(attention_)?", "/attention/"),
    (r"/mlp/dense/", "/mlp/fc1/"),
    (r"/(mlp/dense_1|output_layer/output)/", "/mlp/fc2/"),
)
_DINOV2 = (
    (r"\bembeddings/patch_embeddings/projection", "patches"),
    (r"\bembeddings/cls_token", "embedding/class"),
    (r"\bembeddings/register_tokens", "embedding/registers"),
    (r"\bembeddings/interpolated_position_embeddings", "embedding/positions"),
    (r"\bencoder/layers_(\d+)", r"block_<\1+1>"),
    (r"/attention/attention/(attention_)?", "/attention/"),
    (r"layer_scale(\d)/lambda1", r"scale\1/factors"),
    (r"/weights_in/", "/gated1/"),
    (r"/weights_out/", "/gated2/"),
    (r"\blayernorm/", "postnorm/"),
)
# These follow a family's table, in which a colon marks what is left to translate.
_LAST = (
    (r":conv/", "/"),
    (r":bn/", "/BatchNorm/"),
    (r"/depthwise/kernel", "/depthwise/depthwise_weights"),
    (r"/kernel\b", "/weights"),
    (r"/bias\b", "/biases"),
)
_BY_FIRST_LAYER: dict[str, Table] = {
    "conv1_conv": _RESNET,
    "csp_stem_conv_0": _DARKNET,
    "input_conv": _MOBILENET,
    "stem_conv": _EFFICIENTNET,
    "patch_embedding": _VIT,
    "projection": _DINOV2,
}


def are_in(checkpoint: Checkpoint) -> bool:
    """Whether the checkpoint of a hub net has such names."""
    return bool(_table(checkpoint))


def upgraded(checkpoint: Checkpoint) -> Checkpoint:
    """Returns it with today's names and shapes, for the optimizer's slots and the averages too."""
    table, stored = _table(checkpoint), {}
    # DINOv2 had an unused copy of its positions.
    for old in (name for name in checkpoint.shapes if "/position_embeddings" not in name):
        new = renamed(old, table)
        stored[old if new == old else renamed(new, _LAST)] = old
    shapes = {new: _shape(new, checkpoint.shapes[old]) for new, old in stored.items()}
    return renamed_view(checkpoint, stored, shapes)


def upgraded_record(
    record: Mapping[str, Any], checkpoint: Checkpoint, image_width: int | None
) -> dict[str, Any]:
    """A transformer's positions were stored for the run's image size, and not for the hub's."""
    config = dict(record["config"])
    for name in (name for name in checkpoint.shapes if name.endswith("embedding/positions")):
        patch = config["patch_size"]
        count = checkpoint.shapes[name][1] - (2 if config["model_type"] == "deit" else 1)
        columns = image_width // patch if image_width else math.isqrt(count)
        config["image_size"] = [count // columns * patch, columns * patch]
    return {**record, "config": config}


def _table(checkpoint: Checkpoint) -> Table:
    layers = {name.split("/")[-2] for name in checkpoint.shapes if name.endswith("/kernel")}
    return next((table for first, table in _BY_FIRST_LAYER.items() if first in layers), ())


def _shape(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if "/depthwise/depthwise_weights" in name:
        return (*shape[:2], math.prod(shape[2:]), 1)
    if "embedding/positions" in name:
        return (1, *shape[-2:])
    # Attention had an axis for its heads.
    if "/attention/output/weights" in name:
        return (math.prod(shape[:-1]), shape[-1])
    if re.search(r"/attention/(query|key|value)/", name):
        return (*shape[:-2], math.prod(shape[-2:]))
    return shape
