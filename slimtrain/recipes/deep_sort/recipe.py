"""Cosine metric learning: three losses on batches of P identities by K images."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import tensorflow as tf

from slimtrain import checkpoints, datasets, export, layers, losses, preprocessing
from slimtrain.errors import UserError
from slimtrain.model_deploy import InputContext
from slimtrain.recipes import reidentification
from slimtrain.recipes.deep_sort import net
from slimtrain.recipes.deep_sort.flags import COSINE, MARS, Flags


def squared_distances(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    lengths = tf.reduce_sum(a**2, axis=1)[:, None] + tf.reduce_sum(b**2, axis=1)
    return tf.nn.relu(lengths - 2 * tf.matmul(a, b, transpose_b=True))


def triplet_loss(features: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The mean of `softplus(farthest of the same - nearest of another)` (Hermans et al. 2017)."""
    # The root's slope is infinite at 0.
    distances = tf.sqrt(squared_distances(features, features) + 1e-5)
    same = labels[:, None] == labels
    positive = tf.reduce_max(tf.where(same, distances, 0.0), axis=1)
    negative = tf.reduce_min(tf.where(same, tf.float32.max, distances), axis=1)
    return tf.reduce_mean(tf.nn.softplus(positive - negative))


def magnet_loss(features: tf.Tensor, labels: tf.Tensor, margin: float = 1.0) -> tf.Tensor:
    """The mean of `relu(margin + e[own] + ln sum(exp(-e[others])))` (Rippel et al. 2016).

    `e` is the squared distance to an identity's mean in the batch, over twice their variance. The
    original's guards of 1e-4 stay, since they bound what one example can cost.
    """
    same = labels[:, None] == labels
    members = tf.cast(same, tf.float32)
    # Column j stands for the identity of example j, so an identity's columns share one vote.
    shares = 1 / tf.reduce_sum(members, axis=1)
    distances = squared_distances(features, members @ features * shares[:, None])
    count = tf.cast(tf.size(labels), tf.float32)
    variance = tf.linalg.trace(distances) / (count - 1)
    logits = -distances / (2 * (variance + 1e-4)) - margin * members
    pulls = shares * tf.exp(logits - tf.reduce_max(logits, axis=1, keepdims=True))
    own, others = (tf.reduce_sum(pulls * mask, axis=1) for mask in (members, 1 - members))
    return tf.reduce_mean(tf.nn.relu(-tf.math.log(1e-4 + own / (1e-4 + others))))


METRIC_LOSSES: dict[str, Callable[..., tf.Tensor]] = {
    "triplet": triplet_loss,
    "magnet": magnet_loss,
}


class DeepSort(reidentification.Reidentifier[Flags]):
    name = "deep_sort"
    flags = Flags
    model_flags = ("model_name", "image_size", "loss_mode")

    @classmethod
    def recognizes(cls, checkpoint: checkpoints.Checkpoint) -> bool:
        return "conv1_1/conv1_1/bn/beta" in checkpoint

    @classmethod
    def flags_of(cls, checkpoint: checkpoints.Checkpoint) -> dict[str, Any]:
        return {"model_name": MARS} if "ball/beta" in checkpoint.shapes else {}

    @property
    def head_scopes(self) -> Sequence[str]:
        return "fc1/", "ball/mean_vectors", "ball/scale"

    def build(self) -> keras.Model:
        options, name = self.options, self.options.model_name
        s = net.root(options.weight_decay)
        if name not in (MARS, COSINE):
            images, x = reidentification.backbone(options)
            x = layers.spatial_mean(x)
        elif options.model_options:
            raise UserError(f"{name} has no options. Leave --model_options out.")
        else:
            images = keras.Input((*options.image_size, 3), name="images")
            x = net.body(s, images, "VALID" if name == MARS else "SAME")
        classes = 0 if options.loss_mode in METRIC_LOSSES else self.num_classes
        return layers.Net(images, (net.head(s, x, classes, name == MARS), s.end_points))

    def scale(self, pixels: tf.Tensor) -> tf.Tensor:
        if divisor := {MARS: 1.0, COSINE: 255.0}.get(self.options.model_name):
            return tf.cast(pixels, tf.float32) / divisor
        return super().scale(pixels)

    def training_input(
        self, source: datasets.Source, **arguments: Any
    ) -> Callable[[InputContext], tf.data.Dataset]:
        options, each = self.options, self.options.images_per_identity
        identities, rest = divmod(options.batch_size, each)
        if rest:
            raise UserError(
                f"--batch_size={options.batch_size} is no multiple of "
                f"--images_per_identity={each}. Change one of them."
            )
        if options.loss_mode in METRIC_LOSSES and min(identities, each) < 2:
            raise UserError(
                f"the {options.loss_mode} loss needs 2 identities of 2 images, and a batch has "
                f"{identities} of {each}. Raise --batch_size or --images_per_identity."
            )
        return super().training_input(source, class_groups=(identities, each), **arguments)

    def loss(self, batch: datasets.Example) -> dict[str, tf.Tensor]:
        logits, end_points = self.model(batch["image"], training=True)
        mode = self.options.loss_mode
        if mode in METRIC_LOSSES:
            return {mode: METRIC_LOSSES[mode](end_points["features"], batch["label"])}
        return {"cross_entropy": losses.softmax_cross_entropy(batch["label"], logits)}

    def exportable(self, options: Any) -> export.Exportable:
        """From `images`, uint8 and BGR as the tracker feeds them, to `features`."""
        if options.format == "keras":  # It holds the net alone.
            return super().exportable(options)

        def encode(model: keras.Model, bgr: tf.Tensor) -> dict[str, tf.Tensor]:
            return self.with_model(model).outputs(self.scale(tf.reverse(bgr, [-1])))

        size = self.options.image_size
        spec = tf.TensorSpec((None, *size, 3), tf.uint8, "images")
        signature = export.Signature(spec, encode, export.pictures(2, size))
        order = {"channel_order": "BGR"}
        return export.Exportable(self.model, signature, metadata={"preprocessing": order})

    def around(self, exported: Callable[[tf.Tensor], dict[str, tf.Tensor]]) -> Self:
        def resize(image: tf.Tensor, is_training: bool, seed: tf.Tensor) -> tf.Tensor:
            return preprocessing.ops.resize(image, *self.options.image_size)

        twin = super().around(lambda rgb: exported(tf.cast(tf.round(rgb[..., ::-1]), tf.uint8)))
        twin.prepare = resize  # type: ignore[method-assign]
        return twin

    def summarize(self, batch: datasets.Example) -> None:
        features, labels = self.outputs(batch["image"])["features"], batch["label"]
        for name, loss in METRIC_LOSSES.items():
            tf.summary.scalar(f"monitored/{name}", loss(features, labels))
        distances = 1 - tf.matmul(features, features, transpose_b=True)
        same, itself = labels[:, None] == labels, tf.eye(len(labels), dtype=tf.bool)
        tf.summary.histogram("cosine_distance/same", distances[same & ~itself])
        tf.summary.histogram("cosine_distance/other", distances[~same])
        tf.summary.image("images", reidentification.viewable(batch["image"]), max_outputs=8)
