"""The layer that turns a classifier's logits into its prediction."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slimtrain.layers.base import serializable
from slimtrain.layers.scope import Tensor

UNKNOWN = -1


@serializable
class Verdict(keras.Layer):
    """Applies temperature scaling, a decision threshold and out-of-distribution rejection.

    It takes the logits and the features before them. It returns `logits`, and `label` and
    `familiarity` if the arguments call for them.

    Args:
        temperature: Divides the logits.
        threshold: Of two classes, the `label` is the second from this probability on.
        centres: Unit vectors. The features' greatest cosine with one is the `familiarity`.
        least: Below this familiarity, the `label` is -1.
    """

    def __init__(
        self,
        temperature: float = 1.0,
        threshold: float | None = None,
        centres: Sequence[Sequence[float]] | None = None,
        least: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.temperature, self.threshold, self.least = temperature, threshold, least
        self.centres = None if centres is None else np.array(centres, np.float32)

    def call(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        outputs = {"logits": (logits := inputs[0] / self.temperature)}
        if self.threshold is not None:
            outputs["label"] = tf.cast(tf.nn.softmax(logits)[:, 1] >= self.threshold, tf.int32)
        if self.centres is not None:
            outputs["familiarity"] = familiarity(inputs[1], self.centres)
        if self.least is not None:
            label = outputs.get("label", tf.argmax(logits, -1, tf.int32))
            outputs["label"] = tf.where(outputs["familiarity"] < self.least, UNKNOWN, label)
        return outputs

    def get_config(self) -> dict[str, Any]:
        centres = None if self.centres is None else self.centres.tolist()
        own = {"temperature": self.temperature, "threshold": self.threshold, "least": self.least}
        return super().get_config() | own | {"centres": centres}


def familiarity(features: Any, centres: np.ndarray) -> Tensor:
    rows = tf.reduce_mean(features, list(range(1, len(features.shape) - 1)))
    return tf.reduce_max(tf.nn.l2_normalize(rows, 1) @ centres.T, 1)
