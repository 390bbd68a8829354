"""The vision transformer (Dosovitskiy et al. 2021), and its kin: DeiT, DINOv2 and CLIP's."""

import dataclasses
import re
from collections.abc import Sequence

import keras

from slimtrain import layers
from slimtrain.errors import UserError
from slimtrain.layers import Scope, Tensor, conv, dense
from slimtrain.layers.channels import ChannelNorm, LayerScale
from slimtrain.layers.tokens import Attention, PatchMap, Tokens
from slimtrain.nets.hub.parts import Config


@dataclasses.dataclass(frozen=True)
class ViT:
    """A variant.

    Attributes:
        width: The channels of a token.
        blocks: How many blocks there are.
        heads: How many heads their attention has.
        hidden: The channels within their MLP.
        patch: The side of a patch.
        sides: The height and the width of the images that the positions are stored for.
        epsilon: That of layer norm.
        scale: Where layer scale starts, if there is any.
        distils: Whether a distillation token follows the class token.
        registers: How many registers follow those (Darcet et al. 2024).
        places_class: Whether the class and distillation tokens have positions.
        antialias: Whether the positions are resized with antialiasing.
        trains_positions: Whether they train.
        norms_first: Whether a layer norm takes the place of the patches' biases, as in CLIP.
        is_gated: Whether the MLP is SwiGLU (Shazeer 2020).
        has_qkv_biases: Whether the queries, keys and values have biases.
        joined: What the head sees beside the class token: "distillation", "patches" or nothing.
    """

    width: int
    blocks: int
    heads: int
    hidden: int
    patch: int
    sides: Sequence[int]
    epsilon: float = 1e-6
    scale: float | None = None
    distils: bool = False
    registers: int = 0
    places_class: bool = True
    antialias: bool = True
    trains_positions: bool = True
    norms_first: bool = False
    is_gated: bool = False
    has_qkv_biases: bool = True
    joined: str = ""

    def __call__(self, s: Scope, x: Tensor) -> Tensor:
        if any(side and side % self.patch for side in x.shape[1:3]):
            raise UserError(
                f"this net splits its images into patches of {self.patch} pixels. Give it a size "
                f"that is a multiple of {self.patch}."
            )
        s = s.using(activation=None, weights_initializer=layers.truncated_normal(0.02))
        stem = s.using(padding="VALID", biases_initializer=None if self.norms_first else "zeros")
        patches = conv(stem / "patches", x, self.width, self.patch, self.patch)
        x = self._tokens(s / "embedding", patches)
        if self.norms_first:
            x = self._norm(s / "prenorm", x)
        for i in range(1, self.blocks + 1):
            x = self._block(s / f"block_{i}", x)
            s.end_point(PatchMap((s / f"block_{i}/map").path)(x, patches), f"block_{i}")
        x = self._norm(s / "postnorm", x)
        last = s.end_point(s.end_point(PatchMap((s / "map").path)(x, patches), "body"), "tokens")
        if not self.joined:
            return x[:, 0]
        other = layers.spatial_mean(last, keepdims=False) if self.joined == "patches" else x[:, 1]
        return layers.concat([x[:, 0], other])

    def _tokens(self, s: Scope, patches: Tensor) -> Tensor:
        counts = {"class": 1, "distillation": int(self.distils), "registers": self.registers}
        learned = [kind for kind in counts.items() if kind[1]]
        placed = (1 + self.distils) * self.places_class
        grid = [side // self.patch for side in self.sides]
        return Tokens(s.path, learned, placed, grid, self.antialias, self.trains_positions)(patches)

    def _block(self, s: Scope, x: Tensor) -> Tensor:
        x += self._scaled(s / "scale1", self._attend(s / "attention", self._norm(s / "norm1", x)))
        return x + self._scaled(s / "scale2", self._mlp(s / "mlp", self._norm(s / "norm2", x)))

    def _attend(self, s: Scope, x: Tensor) -> Tensor:
        inner = s if self.has_qkv_biases else s.using(biases_initializer=None)
        views = [dense(inner / name, x, self.width) for name in ("query", "key", "value")]
        return dense(s / "output", Attention(s.path, self.heads)(*views), self.width)

    def _mlp(self, s: Scope, x: Tensor) -> Tensor:
        if self.is_gated:
            gate, x = keras.ops.split(dense(s / "gated1", x, 2 * self.hidden), 2, axis=-1)
            return dense(s / "gated2", keras.ops.silu(gate) * x, self.width)
        return dense(s / "fc2", dense(s / "fc1", x, self.hidden, activation="gelu"), self.width)

    def _norm(self, s: Scope, x: Tensor) -> Tensor:
        return ChannelNorm(s.path, self.epsilon)(x)

    def _scaled(self, s: Scope, x: Tensor) -> Tensor:
        return x if self.scale is None else LayerScale(s.path, self.scale)(x)


# The width, the blocks and the heads.
_SIZES = {
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "medium": (512, 12, 8),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
# By timm's name, without the size, the patch and the image's side.
_KINDS: dict[str, dict] = {
    "vit": {},
    "vit_clip": {"norms_first": True, "epsilon": 1e-5},
    "vit_dinov2": {"scale": 1e-5},
    "vit_reg4_dinov2": {"scale": 1e-5, "registers": 4, "places_class": False},
    "deit": {},
    "deit_distilled": {"distils": True, "joined": "distillation"},
    "deit3": {"scale": 1e-6, "places_class": False},
}
_TIMM_NAME = rf"(\w+?)_({'|'.join(_SIZES)})(_distilled|)_patch(\d+)(\w*?)(?:_\d+)?"


def from_timm(config: Config) -> ViT | None:
    if not (match := re.fullmatch(_TIMM_NAME, config["architecture"])):
        return None
    family, size, distilled, patch, rest = match.groups()
    if (kind := _KINDS.get(family + distilled + rest)) is None:
        return None
    sides = config["pretrained_cfg"]["input_size"][1:]
    return ViT(*_SIZES[size], 4 * _SIZES[size][0], int(patch), sides, **kind)


def from_transformers(config: Config) -> ViT:
    kind, head = config["model_type"], "".join(config.get("architectures") or ())
    width, is_dino = config["hidden_size"], kind.startswith("dinov2")
    hidden = int(width * config.get("mlp_ratio", 4)) if is_dino else config["intermediate_size"]
    is_gated = config.get("use_swiglu_ffn", False)
    joined = "patches" if is_dino and head.endswith("ForImageClassification") else ""
    return ViT(
        width,
        config["num_hidden_layers"],
        config["num_attention_heads"],
        (hidden * 2 // 3 + 7) // 8 * 8 if is_gated else hidden,
        config["patch_size"],
        sides if isinstance(sides := config["image_size"], list) else (sides, sides),
        config.get("layer_norm_eps", 1e-6 if is_dino else 1e-12),
        scale=config.get("layerscale_value", 1.0) if is_dino else None,
        distils=kind == "deit",
        registers=config.get("num_register_tokens", 0),
        antialias=kind == "dinov2_with_registers",
        trains_positions=not is_dino,
        is_gated=is_gated,
        has_qkv_biases=config.get("qkv_bias", True),
        joined="distillation" if head.endswith("WithTeacher") else joined,
    )


TIMM_NAMES = (
    (r"patches", "patch_embed/proj"),
    (r"embedding/class", "cls_token"),
    (r"embedding/distillation", "dist_token"),
    (r"embedding/registers", "reg_token"),
    (r"embedding/positions", "pos_embed"),
    (r"block_(\d+)", r"blocks/<\1-1>"),
    (r"attention/(query|key|value)", "attn/qkv"),
    (r"attention/output", "attn/proj"),
    (r"scale(\d)/factors", r"ls\1/gamma_"),
    (r"prenorm", "norm_pre"),
    (r"postnorm", "norm"),
    (r"logits", "head"),
)
_SHARED_NAMES = (
    (r"embedding/class", "embeddings/cls_token"),
    (r"embedding/distillation", "embeddings/distillation_token"),
    (r"embedding/registers", "embeddings/register_tokens"),
    (r"embedding/positions", "embeddings/position_embeddings"),
    (r"patches", "embeddings/patch_embeddings/projection"),
    (r"block_(\d+)", r"encoder/layer/<\1-1>"),
    (r"attention/(query|key|value)", r"attention/attention/\1"),
    (r"attention/output", "attention/output/dense"),
    (r"postnorm", "layernorm"),
    (r"logits", "classifier"),
)
TRANSFORMERS_NAMES = (
    *_SHARED_NAMES,
    (r"norm1", "layernorm_before"),
    (r"norm2", "layernorm_after"),
    (r"mlp/fc1", "intermediate/dense"),
    (r"mlp/fc2", "output/dense"),
)
DINOV2_NAMES = (
    *_SHARED_NAMES,
    (r"scale(\d)/factors", r"layer_scale\1/lambda1"),
    (r"gated1", "weights_in"),
    (r"gated2", "weights_out"),
)
