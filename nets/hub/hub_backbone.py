"""A hub model as a backbone."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras

from slimtrain import layers
from slimtrain.checkpoints.checkpoint import Checkpoint, InMemory
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.layers.scope import join
from slimtrain.nets import layouts
from slimtrain.nets.backbone import Backbone
from slimtrain.nets.hub import description, families, torch_weights, vit
from slimtrain.nets.hub.description import Description
from slimtrain.nets.hub.repository import CONFIG, Repository
from slimtrain.nets.pixel_scales import PixelScale
from slimtrain.nets.published import Published

_SCOPE = "Hub"


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class HubBackbone(Backbone):
    """The body that a model's config names, pooled as it is in PyTorch, and a dense head.

    A convolutional net has the end points `stride_4` to `stride_32`. A transformer has `block_1`
    and so on, each a map of its patches, and `tokens` for the last after the final norm.
    """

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

    @property
    def pixel_scale(self) -> PixelScale:
        said = self.description
        return PixelScale(*((255 * r, 255 * g, 255 * b) for r, g, b in (said.mean, said.std)))

    @property
    def patch_size(self) -> int | None:
        """For a transformer, the side of a patch, which has to divide those of its images."""
        body = self._architecture.body
        return body.patch if isinstance(body, vit.ViT) else None

    def apply(
        self, s: layers.Scope, images: layers.Tensor, num_classes: int, **options: Any
    ) -> layers.Tensor:
        if images.shape[-1] == 1:
            images = layers.concat([images] * 3)
        x = s.end_point(self._architecture.body(s, images), "global_pool")
        if not num_classes:
            return x
        return s.end_point(layers.dense(s / "logits", x, num_classes, activation=None), "logits")

    def head_scopes(self, model: keras.Model, **options: Any) -> Sequence[str]:
        return [join(self.scope, "logits")]

    def pretrained(self, sides: tuple[int, int]) -> tuple[Checkpoint, Published]:
        repository = Repository(self.name, self.description.revision)
        paths, table = repository.weight_files(), self._architecture.names
        theirs = torch_weights.read(paths, self.name)
        if repository.revision:
            log.info("%s is at revision %s.", self.name, repository.revision)
        head = torch_weights.take_head(theirs, table)
        shapes = layouts.measure_layout(self._headless).shapes
        ours = torch_weights.fitted(theirs, shapes, table, self.name) | head
        count = len(head.get("logits/biases", ()))
        names = description.class_names(repository.read(CONFIG))
        names = names if names and len(names) == count else None
        published = Published(self.name, self.image_size, self.name, int(count == 1000), names)
        return InMemory(paths[0], {join(self.scope, k): x for k, x in ours.items()}), published

    @property
    def _architecture(self) -> families.Architecture:
        return families.find(self.description.config, self.name)

    def _headless(self) -> keras.Model:
        images = keras.Input((None, None, 3))
        return keras.Model(images, self.apply(layers.Scope(), images, 0))
