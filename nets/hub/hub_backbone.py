"""A hub model as a backbone."""

import contextlib
import dataclasses
import io
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np

from slimtrain import layers, variables
from slimtrain.checkpoints.checkpoint import Checkpoint, InMemory
from slimtrain.console import log
from slimtrain.errors import DamagedFileError, UserError
from slimtrain.layers.scope import join
from slimtrain.nets import keras_backbone
from slimtrain.nets.backbone import Backbone
from slimtrain.nets.hub import description, families, positions
from slimtrain.nets.hub.description import Description
from slimtrain.nets.hub.repository import CONFIG, WEIGHTS, Repository, extra
from slimtrain.nets.published import Published

_SCOPE = "Hub"
# The keys of the heads of transformers. DeiT's answer is the mean of its first two.
_HEADS = (("cls_classifier", "distillation_classifier"), ("classifier",))


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class HubBackbone(Backbone):
    """KerasHub's backbone under the pooling that the model has in PyTorch, and a dense head."""

    description: Description

    __hash__ = object.__hash__

    @classmethod
    def open(cls, name: str, record: Mapping[str, Any] | None = None) -> Self:
        """Returns the net that a run has recorded, or else reads the model's files."""
        try:
            said = Description(**record) if record else Description.read(Repository(name))
        except TypeError as error:
            raise UserError(f"the record of {name} is damaged. Restore its run.yaml.") from error
        size = said.image_size
        return cls(name=name, scope=_SCOPE, image_size=size, preprocessing=name, description=said)

    @property
    def record(self) -> dict[str, Any]:
        return dataclasses.asdict(self.description)

    def apply(
        self, s: layers.Scope, images: layers.Tensor, num_classes: int, **options: Any
    ) -> layers.Tensor:
        config, family = self.description.config, self._family
        if images.shape[-1] == 1:
            images = keras.ops.repeat(images, 3, axis=-1)
        body = self._body(tuple(images.shape[1:3]))
        keras_backbone.adopt(body, s)
        x = body({"images": images} if isinstance(body.input, dict) else images)
        if family.tokens:
            x = self._pool_tokens(s, x, family.tokens(config), images.shape[1:3])
        else:
            x = layers.spatial_mean(s.end_point(x, "body"), keepdims=False)
        if family.neck:
            width = 1280 if "large" in config["architecture"] else 1024
            x = layers.dense(s / "neck", x, width, activation="hard_swish")
        x = s.end_point(x, "global_pool")
        if not num_classes:
            return x
        return s.end_point(layers.dense(s / "logits", x, num_classes, activation=None), "logits")

    def head_scopes(self, model: keras.Model, **options: Any) -> Sequence[str]:
        return [join(self.scope, "logits")]

    def pretrained(self, sides: tuple[int, int]) -> tuple[Checkpoint, Published]:
        repository = Repository(self.name, self.description.revision)
        path = repository.path_of(WEIGHTS)
        if repository.revision:
            log.info("%s is at revision %s.", self.name, repository.revision)
        with self._converting():
            tensors = self._body_tensors(path, sides) | self._head_tensors(path)
        count = len(tensors.get(join(self.scope, "logits/biases"), ()))
        names = description.class_names(repository.read(CONFIG))
        names = names if names and len(names) == count else None
        published = Published(self.name, self.image_size, self.name, int(count == 1000), names)
        return InMemory(path, tensors), published

    @property
    def _family(self) -> families.Family:
        return families.find_family(self.description.config, self.name)

    def _pool_tokens(
        self, s: layers.Scope, tokens: layers.Tensor, first: int, sides: Sequence[int]
    ) -> layers.Tensor:
        """Returns the head's input: the class token, joined in some models by a second vector."""
        config = self.description.config
        grid = [side // config["patch_size"] for side in sides]
        patches = keras.ops.reshape(tokens[:, first:], (-1, *grid, tokens.shape[-1]))
        s.end_point(patches, "body")
        kind = "".join(config.get("architectures") or ())
        if kind.endswith("WithTeacher"):
            return keras.ops.concatenate([tokens[:, 0], tokens[:, 1]], -1)
        if kind.startswith("Dinov2") and kind.endswith("ForImageClassification"):
            return keras.ops.concatenate([tokens[:, 0], layers.spatial_mean(patches, False)], -1)
        return tokens[:, 0]

    def _body(self, sides: tuple[int, int], weights: str | None = None) -> keras.Model:
        config, hub = self.description.config, extra("keras_hub")
        patch = config.get("patch_size", 1)
        if self._family.tokens and not all(side and side % patch == 0 for side in sides):
            raise UserError(
                f"{self.name} splits its images into patches of {patch} pixels. Give it a size "
                f"that is a multiple of {patch}."
            )
        # KerasHub gets a folder of ours, so that it finds no file that we have not looked at.
        with tempfile.TemporaryDirectory() as folder, self._converting():
            with open(os.path.join(folder, CONFIG), "w", encoding="utf-8") as file:
                json.dump({k: x for k, x in config.items() if k != "registered_name"}, file)
            if weights:
                os.symlink(os.path.abspath(weights), os.path.join(folder, WEIGHTS))
            arguments = self._family.arguments(config, sides)
            body = hub.models.Backbone.from_preset(folder, load_weights=bool(weights), **arguments)
        for weight in body.weights:
            # DINOv2 recomputes it from the original table when a `.keras` file is loaded.
            if weight.name == "interpolated_position_embeddings":
                weight.trainable = False
        return body

    def _body_tensors(self, path: str, sides: tuple[int, int]) -> dict[str, np.ndarray]:
        config = self.description.config
        own = (config["image_size"],) * 2 if self._family.tokens else sides
        body = self._body(own, path)
        keras_backbone.adopt(body, layers.Scope(self.scope))
        tensors = {name: value.numpy() for name, value in variables.by_name(body).items()}
        for name in (name for name in tensors if "position_embedding" in name):
            old, new = ([side // config["patch_size"] for side in pair] for pair in (own, sides))
            is_smoothed = config["model_type"] == "dinov2_with_registers"
            tensors[name] = positions.resized(tensors[name], old, new, is_smoothed)
        return tensors

    def _head_tensors(self, path: str) -> dict[str, np.ndarray]:
        timm_head = self.description.config.get("pretrained_cfg", {}).get("classifier")
        tensors = {}
        with extra("safetensors").safe_open(path, framework="np") as file:
            stored = set(file.keys())
            heads = [(timm_head,)] if timm_head else _HEADS
            found = {"logits": next((x for x in heads if f"{x[0]}.bias" in stored), ())}
            found |= {"neck": (self._family.neck,)} if self._family.neck else {}
            for scope, keys in ((scope, keys) for scope, keys in found.items() if keys):
                kernels = [file.get_tensor(f"{key}.weight").astype(np.float32) for key in keys]
                biases = [file.get_tensor(f"{key}.bias").astype(np.float32) for key in keys]
                kernel = np.vstack([x.reshape(len(x), -1).T for x in kernels]) / len(keys)
                tensors[join(self.scope, f"{scope}/weights")] = kernel
                tensors[join(self.scope, f"{scope}/biases")] = np.mean(biases, 0)
        return tensors

    @contextlib.contextmanager
    def _converting(self) -> Iterator[None]:
        """Silences KerasHub's converters, and turns their failures into `UserError`."""
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                yield
        except UserError:
            raise
        except extra("safetensors").SafetensorError as error:
            raise DamagedFileError(
                f"the weights of {self.name} are damaged, or not those of its {CONFIG}: {error}. "
                "Download them again, or take another model."
            ) from error
        except (KeyError, TypeError, ValueError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise UserError(f"cannot convert {self.name}: {reason} Take another model.") from error
