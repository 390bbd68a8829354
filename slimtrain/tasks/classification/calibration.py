"""How a classifier turns logits into an answer: a temperature, a threshold, and "unknown".

Validation fits them under `--calibrate`. The other verbs put them on top of the net as a layer, so
that predictions and every format of export have them alike. The images that fitted them are scored
by cross-validation, since a fit would flatter them.
"""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slimtrain import layers
from slimtrain.errors import UserError
from slimtrain.evaluation import Mean
from slimtrain.evaluation.class_scores import judge
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.layers.verdict import Verdict, familiarity
from slimtrain.tasks.classification.features import Rows
from slimtrain.tasks.classification.head import Head, pooled

# Classes that look many ways need several, and an export has to carry them all.
CENTRES = 64
HEAD_INPUT = "head_input"
_TEMPERATURES = 0.05, 20.0
_FOLDS = 5


def temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """Returns the divisor of the logits under which the labels are likeliest.

    As in Platt's scaling, one more mistake is allowed for. A split without any would otherwise
    call for complete certainty.
    """
    from scipy import optimize, special  # They take a second to load.

    doubt, rows = 1 / (len(labels) + 2), np.arange(len(labels))
    others = np.where(np.arange(logits.shape[1]) == labels[:, None], -np.inf, logits).argmax(1)

    def loss(log_temperature: float) -> float:
        chances = special.log_softmax(logits / np.exp(log_temperature), axis=1)
        return -np.mean((1 - doubt) * chances[rows, labels] + doubt * chances[rows, others])

    found = optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURES), method="bounded")
    return float(np.exp(found.x))


def threshold(chances: np.ndarray, labels: np.ndarray, is_balanced: bool) -> float:
    """Returns the probability of the second of two classes from which it is the answer.

    That is a half, unless another gains more accuracy, or mean recall, than luck would.
    """
    from sklearn.metrics import roc_curve

    if len(counts := np.bincount(labels)) < 2 or not counts.all():
        return 0.5
    false, true, levels = roc_curve(labels, chances, drop_intermediate=False)
    shares = np.full(2, 0.5) if is_balanced else counts / len(labels)
    best = (
        int(np.argmax((shares[1] * true - shares[0] * false)[1:-1])) + 1 if len(levels) > 2 else 0
    )
    level = float(levels[best] + levels[best + 1]) / 2 if best else 0.5
    new, old = (Mean((chances >= x) == labels, (shares / counts)[labels]) for x in (level, 0.5))
    return level if float(new) > float(old) and new.chance_of_gap(old) < 0.2 else 0.5


def centres(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns a few unit vectors for each class, near one of which its features lie."""
    from sklearn.cluster import KMeans

    units, classes, found = tf.nn.l2_normalize(features, 1).numpy(), np.unique(labels), []
    for label in classes:
        own = np.unique(units[labels == label], axis=0)
        count = max(min(CENTRES // len(classes), len(own) // 4), 1)
        found += [*KMeans(count, n_init=1, random_state=0).fit(own).cluster_centers_]
    return tf.nn.l2_normalize(np.array(found, np.float32), 1).numpy()


def fit(measured: Arrays, training: Rows | None, is_balanced: bool) -> dict[str, np.ndarray]:
    """Returns what `settings` takes.

    Args:
        measured: The `logits`, the `label` and, with `training`, the `features` of a validation.
        training: The features of the training images.
        is_balanced: Whether each class is to count alike, and not each image.
    """
    logits, labels = measured["logits"], measured["label"]
    if not np.isfinite(logits).all():
        return {"temperature": np.array(1.0)}
    fitted = _from_logits(logits, labels, is_balanced)
    if training:
        known = centres(pooled(training.features).numpy(), training.labels)
        fitted |= {
            "centres": known,
            "familiarities": familiarity(measured["features"], known).numpy(),
        }
    return fitted


def judged(
    measured: Arrays, answering: Mapping[str, Any], has_fitted: np.ndarray, is_balanced: bool | None
) -> Arrays:
    """Judges the net's own `logits` under a temperature and a threshold.

    Args:
        measured: Those, and each `label`.
        answering: What `settings` gave.
        has_fitted: For each example, whether it is of those that were fitted to. Each of them is
            judged under what the other folds of them give, and keeps the model's probability.
        is_balanced: How the threshold was fitted, or None if it was not.
    """
    logits, labels = measured["logits"], measured["label"]
    found, rows = _judged(logits, labels, answering), np.flatnonzero(has_fitted)
    found["confidence"] = found["probability"].copy()
    folds = np.argsort(np.argsort(labels[rows], kind="stable")) % _FOLDS
    for fold in np.unique(folds) if len(rows) > 1 and np.isfinite(logits).all() else ():
        own, others = rows[folds == fold], rows[folds != fold]
        fitted = settings(_from_logits(logits[others], labels[others], is_balanced), None, None)
        again = _judged(logits[own], labels[own], {**answering, **fitted})
        found["confidence"][own] = again["probability"]
        found["loss"][own], found["prediction"][own] = again["loss"], again["prediction"]
    chances = tf.nn.softmax(logits / answering.get("temperature", 1.0)).numpy()
    return found | {"probability": chances[np.arange(len(labels)), found["prediction"]]}


def _from_logits(
    logits: np.ndarray, labels: np.ndarray, is_balanced: bool | None
) -> dict[str, np.ndarray]:
    fitted = {"temperature": np.array(temperature(logits, labels))}
    if logits.shape[1] == 2 and is_balanced is not None:
        chances = tf.nn.softmax(logits / fitted["temperature"]).numpy()[:, 1]
        fitted["threshold"] = np.array(threshold(chances, labels, is_balanced))
        fitted["is_balanced"] = np.array(is_balanced)
    return fitted


def _judged(logits: np.ndarray, labels: np.ndarray, answering: Mapping[str, Any]) -> Arrays:
    """In place of "unknown", the answer is what the model would have said."""
    layer = Verdict(answering.get("temperature", 1.0), answering.get("threshold"), dtype="float32")
    outputs = layer([tf.constant(logits)] * 2)
    found = judge(outputs["logits"], tf.constant(labels), outputs.get("label"))
    return {name: np.array(values) for name, values in found.items()}


def settings(
    fitted: Mapping[str, np.ndarray], stated: float | None, reject: float | None
) -> dict[str, Any]:
    """Returns the arguments of a `Verdict`, as JSON can hold them.

    Args:
        fitted: What `fit` gave, or what this function gave for an export.
        stated: The user's threshold.
        reject: The share of the validation images to lose as unknown.
    """
    values = {k: float(fitted[k]) for k in ("temperature", "threshold", "least") if k in fitted}
    values |= {} if stated is None else {"threshold": stated}
    if reject is not None:
        if "familiarities" not in fitted:
            raise UserError(
                "--reject needs to know what the training images are like, and these weights were "
                "not calibrated. Name the best/ of a run with --calibrate. To make one, train from "
                "them with --calibrate --max_number_of_steps=0 --eval_every_n_steps=1."
            )
        values["least"] = float(np.quantile(fitted["familiarities"], reject))
    if "least" in values:
        return values | {"centres": np.round(fitted["centres"].astype(float), 5).tolist()}
    return values


def on_top(model: keras.Model, head: Head | None, arguments: Mapping[str, Any]) -> keras.Model:
    """Returns the net with its logits scaled. Its answers and `HEAD_INPUT` are end points."""
    logits, end_points = model.output
    if "threshold" in arguments and logits.shape[-1] != 2:
        raise UserError(f"--threshold is for two classes, not {logits.shape[-1]}. Leave it out.")
    head_input = head.input if head else logits
    outputs = Verdict(**arguments, dtype="float32")([logits, head_input]) | {HEAD_INPUT: head_input}
    return layers.Net(model.input, (outputs.pop("logits"), end_points | outputs), name=model.name)
