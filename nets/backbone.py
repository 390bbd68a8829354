"""The contract between a net, whoever wrote it, and the tasks that build on it."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any

import keras

from slimtrain import errors, layers
from slimtrain.checkpoints import Checkpoint
from slimtrain.checkpoints.path_kinds import open_any
from slimtrain.errors import UserError
from slimtrain.layers.batch_norms import AnyNorm, batch_norms
from slimtrain.nets.options import until
from slimtrain.nets.pixel_scales import PIXEL_SCALES, PixelScale
from slimtrain.nets.published import Published


@dataclasses.dataclass(frozen=True, kw_only=True)
class Backbone(abc.ABC):
    """A net that `--model_name` can name. Tasks know it by this class alone.

    Attributes:
        name: What `--model_name` calls it.
        scope: The root of its variables' names.
        image_size: The side of the images that it was designed for, or 0 if it does not say.
        preprocessing: Its default preprocessing family.
        channels: The channels of those images.
        frames: The length of a clip, for a net that takes video.
        published: The checkpoint that `--pretrained` downloads.
    """

    name: str
    scope: str
    image_size: int
    preprocessing: str = "inception"
    channels: int = 3
    frames: int | None = None
    published: Published | None = None

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one input at the net's own size."""
        clip = (self.frames,) if self.frames else ()
        return (*clip, self.image_size, self.image_size, self.channels)

    @property
    def options(self) -> dict[str, Any]:
        """The options that the net takes, with their defaults. All have `final_endpoint`."""
        return {"final_endpoint": None}

    @property
    def pixel_scale(self) -> PixelScale | None:
        """How its preprocessing scales a pixel, unless that depends on the image."""
        return PIXEL_SCALES.get(self.preprocessing)

    @abc.abstractmethod
    def apply(
        self, s: layers.Scope, images: layers.Tensor, num_classes: int, **options: Any
    ) -> layers.Tensor:
        """Adds the layers below the scope, and returns the logits, or without classes features."""

    def apply_until(
        self,
        final_endpoint: str | None,
        s: layers.Scope,
        images: layers.Tensor,
        num_classes: int,
        **options: Any,
    ) -> layers.Tensor:
        """Does what `apply` does, but makes nothing after the end point of that name, if any."""
        return until(final_endpoint, s, lambda s: self.apply(s, images, num_classes, **options))

    def sides(self, size: int) -> tuple[int, int]:
        """Returns the height and the width of its images at an image size."""
        return size, size

    @abc.abstractmethod
    def head_scopes(self, model: keras.Model, **options: Any) -> Sequence[str]:
        """Returns the scopes that depend on the classes, in a model built with these options."""

    def inner_head(self, model: keras.Model) -> tuple[layers.Tensor, list[Any]] | None:
        """If a built model's last layer lies within a larger one: its input, kernel and bias."""
        return None

    def pretrained(self, sides: tuple[int, int]) -> tuple[Checkpoint, Published] | None:
        """Returns its published weights for images of a height and a width, if it has any."""
        return (open_any(self.published.url), self.published) if self.published else None

    @property
    def record(self) -> dict[str, Any] | None:
        """What a run has to keep besides its name, in order to build it again anywhere."""
        return None

    def batch_norms(self, model: keras.Model) -> list[AnyNorm]:
        """Returns the layers of a built model that keep moving statistics."""
        return batch_norms(model)

    def feature_map(
        self, model: keras.Model, end_point: str | None = None, under: str = ""
    ) -> layers.Tensor:
        """Returns a map of a built model: the named end point, or the last before any pooling.

        `under` is what stands before the root scope in the model's names, if anything does.
        """
        found = model.output[1].items()
        maps = {name.removeprefix(f"{under}/"): x for name, x in found if len(x.shape) == 4}
        if not (unpooled := [name for name in maps if "pool" not in name.lower()]):
            raise UserError(f"{self.name} records no feature maps. Give another --model_name.")
        if end_point and end_point not in maps:
            raise errors.unknown("--feature_maps", end_point, maps)
        return maps[end_point or unpooled[-1]]
