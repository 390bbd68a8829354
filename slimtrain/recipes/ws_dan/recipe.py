"""Three passes that share their weights: the image, a part of it, and the image without a part."""

from collections.abc import Sequence

import keras
import tensorflow as tf

from slimtrain import datasets, layers, losses, nets, preprocessing
from slimtrain.errors import UserError
from slimtrain.recipes import panels, towers
from slimtrain.recipes.frame import Recipe
from slimtrain.recipes.ws_dan import net
from slimtrain.recipes.ws_dan.flags import Flags

# The original's attention maps are the first channels of the layer that follows Mixed_6e.
INCEPTION_ATTENTION = "InceptionV3/Mixed_7a/Branch_0/Conv2d_0a_1x1/BatchNorm"


class WsDan(Recipe[Flags]):
    name = "ws_dan"
    flags = Flags
    model_flags = ("model_name", "feature_maps", "num_parts")

    @property
    def root(self) -> layers.Scope:
        """The scope of the layers that follow the backbone."""
        return (
            layers.Scope(
                nets.spec(self.options.model_name).scope,
                normalizer=layers.BatchNorm(0.9997),
                weights_initializer=layers.variance_scaling(),
                weight_decay=self.options.weight_decay,
            )
            / net.HEAD
        )

    def build(self) -> keras.Model:
        options = self.options
        if self.is_training:
            _check_replicas(options)
        backbone = towers.build(options, options.image_size, options.weight_decay)
        s, spec = self.root, nets.spec(options.model_name)
        if options.model_name == "inception_v3" and options.feature_maps in (None, "Mixed_6e"):
            features = spec.feature_map(backbone, "Mixed_6e")
            attention = _inception_attention(backbone, options.num_parts)
        else:
            features = spec.feature_map(backbone, options.feature_maps)
            attention = layers.conv(s / "attention", features, options.num_parts, 1)
        return net.Model(net.classifier(s, backbone.input, features, attention, self.num_classes))

    def prepare(self, image: tf.Tensor, is_training: bool, seed: tf.Tensor) -> tf.Tensor:
        prepare = preprocessing.get_preprocessing(self.options.model_name, is_training)
        return prepare(image, *self.options.image_size, seed=seed)

    def loss(self, batch: datasets.Example) -> dict[str, tf.Tensor]:
        model, images, labels = self.model, batch["image"], batch["label"]
        whole, end_points = model.one_pass(images, training=True)
        crops, drops = model.augmentation(images, end_points["attention_maps"])
        # The crops go last, since recalibration keeps the statistics of the last pass.
        dropped, _ = model.one_pass(drops, training=True)
        cropped, _ = model.one_pass(crops, training=True)
        passes = {"whole": whole, "crop": cropped, "drop": dropped}
        terms = {
            f"cross_entropy_{name}": losses.softmax_cross_entropy(labels, logits) / len(passes)
            for name, logits in passes.items()
        }
        distance = model.center_loss(end_points["embeddings"], labels)
        return terms | {"center_loss": self.options.center_loss_weight * distance}

    @property
    def head_scopes(self) -> Sequence[str]:
        return f"{self.root.path}/", net.CENTERS

    def summarize(self, batch: datasets.Example) -> None:
        images = batch["image"]
        attention = panels.as_in_training(self.model.one_pass, images)["attention_maps"]
        heat = tf.image.resize(tf.reduce_mean(attention, -1, keepdims=True), images.shape[1:3])
        heat = tf.math.divide_no_nan(heat, tf.reduce_max(heat, (1, 2, 3), keepdims=True))
        panels.show("attention", images, *self.model.augmentation(images, attention), heat=heat)


def _inception_attention(backbone: keras.Model, num_parts: int) -> layers.Tensor:
    norms = layers.find_layers(backbone, layers.BatchNormalization)
    maps = next(norm.output for norm in norms if norm.scope == INCEPTION_ATTENTION)
    if num_parts > maps.shape[-1]:
        raise UserError(f"--num_parts is {num_parts}. This net has at most {maps.shape[-1]}.")
    return maps[..., :num_parts]


def _check_replicas(options: Flags) -> None:
    replicas = tf.distribute.get_strategy().num_replicas_in_sync
    in_turns = (options.replicas_to_aggregate or 1) * options.num_clones > replicas
    is_wrapped = options.gradient_accumulation_steps > 1 or in_turns
    if replicas > 1 and is_wrapped:
        raise UserError(
            "the replicas share the centres' moves during the forward pass, which "
            "--gradient_accumulation_steps and a --replicas_to_aggregate above the number of "
            "workers do not allow. Leave those out, or train on one device."
        )
