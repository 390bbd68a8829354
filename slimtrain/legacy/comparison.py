"""Compares a net that was ported by hand with its original."""

import dataclasses
import math
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from slimtrain import errors, variables
from slimtrain.errors import UserError
from slimtrain.layers.batch_norms import batch_norms
from slimtrain.model_deploy.devices import full_float32

Named = Mapping[str, variables.Variable]


@dataclasses.dataclass(frozen=True)
class Comparison:
    """How a port differs from its original. As text, it says so in a few lines.

    Attributes:
        end_point: The first at which they differ, or None.
        gaps: For each end point that both have, in the original's order: the largest difference
            over the largest value. It is infinite if the shapes differ.
        others: What else differs: variables, their training, batch norm's decay, the regularisers.
    """

    end_point: str | None
    gaps: Mapping[str, float]
    others: tuple[str, ...]

    @property
    def agrees(self) -> bool:
        """Whether no difference was found."""
        return self.end_point is None and not self.others

    def __str__(self) -> str:
        lines = [f"They agree at {errors.counted(len(self.gaps), 'end point')}."]
        if self.end_point:
            gap, names = self.gaps[self.end_point], list(self.gaps)
            how = "in shape" if math.isinf(gap) else f"by {gap:.1e}"
            lines = [f"They first differ at {self.end_point}, {how}."]
            if place := names.index(self.end_point):
                lines[0] += f" They agree up to {names[place - 1]}."
        return "\n".join(lines + ([errors.listing(self.others, 10)] if self.others else []))


@full_float32()
def compare(
    original: keras.Model, port: keras.Model, images: Any, *, tolerance: float = 1e-4
) -> Comparison:
    """Runs both models in inference on the original's weights, and returns how they differ.

    End points are matched by their keys in a dict, with or without a scope before them, and other
    outputs by their place. Restore a checkpoint into the original first: fresh biases and
    statistics hide mistakes. The port has its own weights back afterwards. Both compute in
    full float32, on a GPU too.

    Args:
        original: A model from `from_function` or `from_graph`, or any other.
        port: A model that is to have the same variables, and to compute the same.
        images: A batch that both take.
        tolerance: The largest gap that counts as rounding.
    """
    theirs, ours = variables.by_name(original), variables.by_name(port)
    shared = [name for name in theirs if name in ours and ours[name].shape == theirs[name].shape]
    before = {name: ours[name].numpy() for name in shared}
    try:
        for name in shared:
            ours[name].assign(theirs[name].numpy())
        expected, found = (_named(model(images, training=False)) for model in (original, port))
        penalties = [float(sum(model.losses)) for model in (original, port)]
    finally:
        for name, value in before.items():
            ours[name].assign(value)
    pairs = ((name, _counterpart(name, found)) for name in expected)
    gaps = {name: _gap(expected[name], found[other]) for name, other in pairs if other}
    if not gaps:
        raise UserError(
            f"the models share no end point. The original gives {', '.join(expected)}, and the "
            f"port {', '.join(found)}. Have them return the same."
        )
    others = [*_variable_differences(theirs, ours), *_decay_differences(original, port)]
    if not math.isclose(*penalties, rel_tol=tolerance):
        others.append(
            "the regularisers add {:g} in the original, and {:g} in the port".format(*penalties)
        )
    first = next((name for name, gap in gaps.items() if not gap <= tolerance), None)
    return Comparison(first, gaps, tuple(others))


def _named(result: Any) -> dict[str, np.ndarray]:
    """Returns a model's outputs by name: those in dicts first, and the others by position."""
    items = list(result) if isinstance(result, list | tuple) else [result]
    keyed = {str(k): x for item in items if isinstance(item, Mapping) for k, x in item.items()}
    others = tf.nest.flatten([item for item in items if not isinstance(item, Mapping)])
    named = keyed | {f"output {place}": x for place, x in enumerate(others)}
    return {name: np.asarray(x, np.float64) for name, x in named.items() if tf.is_tensor(x)}


def _counterpart(name: str, names: Mapping[str, Any]) -> str | None:
    scoped = [other for other in names if other.endswith(f"/{name}") or name.endswith(f"/{other}")]
    return name if name in names else scoped[0] if len(scoped) == 1 else None


def _gap(expected: np.ndarray, found: np.ndarray) -> float:
    if expected.shape != found.shape:
        return math.inf
    return float(np.abs(found - expected).max(initial=0) / np.abs(expected).max(initial=1e-30))


def _variable_differences(theirs: Named, ours: Named) -> Iterator[str]:
    for name, variable in theirs.items():
        if name not in ours:
            yield f"the port lacks {name}"
        elif (shape := tuple(ours[name].shape)) != tuple(variable.shape):
            yield f"{name} has the shape {tuple(variable.shape)}, and in the port {shape}"
        elif ours[name].trainable != variable.trainable:
            yield f"{name} trains only in the {'original' if variable.trainable else 'port'}"
    yield from (f"the original lacks {name}" for name in ours if name not in theirs)


def _decay_differences(original: keras.Model, port: keras.Model) -> Iterator[str]:
    theirs, ours = (
        {variables.name_of(norm.statistics[0]): norm.decay for norm in batch_norms(model)}
        for model in (original, port)
    )
    for name, decay in theirs.items():
        if not math.isclose(ours.get(name, decay), decay, abs_tol=1e-6):
            yield f"{name} has a decay of {decay:g}, and in the port of {ours[name]:g}"
