"""A classifier's augmentation, of each example and of each batch."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from slimtrain import datasets
from slimtrain.errors import UserError
from slimtrain.flags.classification import Augmentation
from slimtrain.nets.registry import is_hub_model
from slimtrain.preprocessing import gentle, mixup, ops, stages, vgg
from slimtrain.preprocessing.rand_augment import rand_augment
from slimtrain.tasks.classification.net_source import Net

# These families crop or pad an image to the net's size, and never resize it.
AT_THEIR_OWN_SCALE = ("cifarnet", "lenet")
# The keys under which the host sends what it has drawn for an image, and for the mixing.
_DRAWS, _MIXING = "draws", "mixing"
# An example that has this key is seen in the view of that seed.
VIEW_SEED = "view_seed"


def example_transform(net: Net, prepare: Callable[..., tf.Tensor]) -> datasets.Transform:
    """Returns the augmentation of one example, which ends in a task's `prepare`."""
    return _augmented(net, lambda *arguments, **more: {"image": prepare(*arguments, **more)})


def on_host(net: Net, rounds: bool) -> datasets.Transform | None:
    """Returns the same without the last steps, if the family can leave those to `on_device`.

    With `rounds`, the pixels are sent as bytes.
    """
    if (
        net.options.channels != 3
        or net.options.is_video_model
        or not (family := stages.Stages.for_family(net.family))
    ):
        return None

    def prepare(
        image: tf.Tensor, is_random: bool, seed: tf.Tensor, **more: Any
    ) -> datasets.Example:
        image = tf.image.grayscale_to_rgb(image) if image.shape[-1] == 1 else image
        pixels, draws = family.on_host(image, *net.sides, is_random, seed=seed, **more)
        return {"image": stages.rounded(pixels) if rounds else pixels, _DRAWS: draws}

    return _augmented(net, prepare)


def view(net: Net, image: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Returns the part of an image that `--augmentation` shows, unless that is slim's."""
    if net.options.augmentation == "crop_and_flip":
        return gentle.crop_and_flip(image, seed, keep_size=net.family in AT_THEIR_OWN_SCALE)
    return gentle.shift(image, seed) if net.options.augmentation == "shift" else image


def margin_arguments(net: Net, augmentation: str) -> dict[str, Any]:
    """Evaluation cuts off a margin. After a crop, that would make all that is trained on larger."""
    if augmentation != "crop_and_flip":
        return {}
    if net.family == "inception" or is_hub_model(net.family):
        return {"crop_image": False}
    side = max(*net.sides, vgg.USUAL_CROP)
    return {"resize_side_min": side} if net.family in ("densenet", "vgg") else {}


def _augmented(net: Net, finish: Callable[..., datasets.Example]) -> datasets.Transform:
    options = net.options
    kind, magnitude = options.augmentation, options.randaugment_magnitude
    arguments = margin_arguments(net, kind)

    def prepare(example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
        return example | finish(example["image"], kind == "slim", seed, **arguments)

    if kind == "slim" and not magnitude:
        return prepare

    def transform(example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
        view_seed, change_seed, family_seed = ops.split_seed(seed, 3)
        example = dict(example)
        image = view(net, example["image"], example.pop(VIEW_SEED, view_seed))
        if magnitude:
            image = rand_augment(image, options.randaugment_layers, magnitude, change_seed)
        return prepare(example | {"image": image}, family_seed)

    return transform


def batch_transform(
    options: Augmentation, num_classes: int, batch_size: int
) -> datasets.Transform | None:
    alphas = {"mixup_alpha": options.mixup_alpha, "cutmix_alpha": options.cutmix_alpha}
    if not any(alphas.values()):
        return None
    if batch_size < 2:
        raise UserError("mixup and CutMix pair the images of a batch. Raise --batch_size above 1.")

    def transform(batch: datasets.Example, seed: tf.Tensor) -> datasets.Example:
        drawn = mixup.draw(seed, **alphas)
        if _DRAWS in batch:
            return batch | {_MIXING: tf.tile(drawn[None], [batch["label"].shape[0], 1])}
        return _mixed(batch, drawn, num_classes)

    return transform


@tf.autograph.experimental.do_not_convert
def on_device(net: Net, batch: datasets.Example, num_classes: int) -> datasets.Example:
    """Completes a batch that was prepared in stages."""
    if _DRAWS not in batch:
        return batch
    family = stages.Stages.for_family(net.family)
    assert family
    images = family.on_device(tf.cast(batch["image"], tf.float32), batch[_DRAWS])
    whole = {k: x for k, x in batch.items() if k not in (_DRAWS, _MIXING)} | {"image": images}
    return _mixed(whole, batch[_MIXING][0], num_classes) if _MIXING in batch else whole


def _mixed(batch: datasets.Example, drawn: tf.Tensor, num_classes: int) -> datasets.Example:
    labels = batch["label"]
    targets = tf.one_hot(labels, num_classes) if labels.dtype.is_integer else labels
    images, targets = mixup.mix(batch["image"], targets, drawn)
    return batch | {"image": images, "label": targets}
