"""Several towers from one checkpoint, and two optimizers on one loss."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from slimtrain import checkpoints, datasets, export, layers, learning, losses, nets, tasks
from slimtrain.recipes import panels, towers
from slimtrain.recipes.frame import Recipe
from slimtrain.recipes.spatial_transformer import net
from slimtrain.recipes.spatial_transformer.flags import Flags

CENTRAL_FRACTION = 0.975
SCHEDULE = ("learning_rate", "learning_rate_decay_factor", "num_epochs_per_decay")


class SpatialTransformer(Recipe[Flags]):
    name = "spatial_transformer"
    flags = Flags
    model_flags = ("model_name", "feature_maps", "num_transformers")

    def build(self) -> keras.Model:
        options = self.options

        def tower(scope: str, images: layers.Tensor) -> layers.Tensor:
            whole = towers.build(options, images.shape[1:3], options.weight_decay, scope)
            maps = nets.spec(options.model_name).feature_map(whole, options.feature_maps, scope)
            return keras.Model(whole.input, maps, name=whole.name)(images)

        return net.build(
            tower,
            self.num_classes,
            image_size=options.image_size,
            crop_size=options.crop_size or options.image_size,
            num_transformers=options.num_transformers,
            dropout_keep_prob=options.dropout_keep_prob,
            weight_decay=options.weight_decay,
        )

    def prepare(self, image: tf.Tensor, is_training: bool, seed: tf.Tensor) -> tf.Tensor:
        image = tf.image.central_crop(tf.cast(image, tf.float32) / 255, CENTRAL_FRACTION)
        image = layers.resize_bilinear(image, self.options.image_size, align_corners=False)
        if is_training:
            image = tf.image.stateless_random_flip_left_right(image, seed)
        return 2 * image - 1

    def exportable(self, options: Any) -> export.Exportable:
        trim = {"op": "trim", "share": round((1 - CENTRAL_FRACTION) / 2, 6)}
        resize = {"op": "resize", "size": self.options.image_size, "method": "asymmetric"}
        metadata = {"preprocessing": {"operations": [trim, resize]}}
        return dataclasses.replace(super().exportable(options), metadata=metadata)

    def loss(self, batch: datasets.Example) -> dict[str, tf.Tensor]:
        logits, _ = self.model(batch["image"], training=True)
        smoothing = self.options.label_smoothing
        return {"cross_entropy": losses.softmax_cross_entropy(batch["label"], logits, smoothing)}

    def updates(self, steps_per_epoch: float) -> list[learning.Update]:
        """One for each half, unless `--trainable_scopes` leaves it nothing."""
        options = self.options
        stated = {name: getattr(options, f"localization_{name}") for name in SCHEDULE}
        slow = {name: value for name, value in stated.items() if value is not None}
        # A polynomial schedule would otherwise rise from 1e-5 to its end.
        if options.learning_rate:
            share = slow["learning_rate"] / options.learning_rate
            slow["end_learning_rate"] = share * options.end_learning_rate
        updates, clip = [], options.clip_gradient_norm
        for half, own in ((net.CLASSIFICATION, {}), (net.LOCALIZATION, slow)):
            if names := [f"{re.escape(n)}:0" for n in self.trained_variables if n.startswith(half)]:
                optimizer = tasks.optimizer(
                    options, tasks.schedule(options, steps_per_epoch, **own)
                )
                updates.append(learning.Update(optimizer, names, clip_gradient_norm=clip))
        return updates

    @property
    def head_scopes(self) -> Sequence[str]:
        return [f"{half}/logits/" for half in (net.LOCALIZATION, net.CLASSIFICATION)]

    def init_fn(self) -> Callable[[], Any] | None:
        """Gives every tower the backbone's weights, unless the checkpoint is of a transformer."""
        if not self.weights or any(n.startswith("stn/") for n in self.weights.checkpoint.shapes):
            return super().init_fn()
        restores = []
        for scope in net.tower_scopes(self.options.num_transformers):
            tower = checkpoints.get_variables(self.model, f"{scope}/")
            renamed = {name.removeprefix(f"{scope}/"): v for name, v in tower.items()}
            restores.append(self.warm_start(renamed, self.options.checkpoint_exclude_scopes or ()))
        return lambda: [restore() for restore in restores if restore]

    def summarize(self, batch: datasets.Example) -> None:
        end_points = panels.as_in_training(self.model, batch["image"])
        paths = range(self.options.num_transformers)
        panels.show("crops", batch["image"], *(end_points[f"crop_{i}"] for i in paths))
        names = [f"path_{i}/{part}" for i in paths for part in ("s_x", "t_x", "s_y", "t_y")]
        for name, mean in zip(names, tf.reduce_mean(end_points["theta"], 0), strict=True):
            tf.summary.scalar(f"theta/{name}", mean)
