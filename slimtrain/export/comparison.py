"""Compares what an export gave with what the model gives."""

import numpy as np
import tensorflow as tf

from slimtrain.errors import UserError
from slimtrain.export.exportable import Exportable, Trial
from slimtrain.layers.fake_quant import observing

# Other kernels add in another order, which moves the deepest nets by up to a tenth of this.
FLOAT_LIMIT = 1e-3
_FEW_LEVELS = 4 / 127
# Rounded weights move the main output. These limits tell that from a net that they have broken.
_ROUNDED_WEIGHTS_LIMITS = {"float16": 0.05, "int8": 0.5}


def pictures(count: int, size: tuple[int, int]) -> np.ndarray:
    """Returns `count` RGB images of `size` in uint8, always the same, for a signature's `example`.

    They are blurs of random colours, to which a net responds more as to photos than to noise.
    """
    colours = np.random.default_rng(0).uniform(0, 255, (count, 12, 16, 3))
    return tf.image.resize(colours, size).numpy().astype(np.uint8)


def compare(exportable: Exportable, trial: Trial) -> float | None:
    """Returns the gap of the main output, or None if it is random. Refuses a gap too wide."""
    expected = trial.signature.run(exportable.model)
    for name, wanted in expected.items():
        _check_sound(name, trial.results[name], wanted)
    if exportable.is_training:
        return None
    gaps = {name: _gap(trial.results[name], wanted) for name, wanted in expected.items()}
    main = next(iter(gaps))
    limits = dict.fromkeys(gaps, FLOAT_LIMIT)
    if exportable.weight_type != "float32":
        limits = {main: _ROUNDED_WEIGHTS_LIMITS[exportable.weight_type]}
    if exportable.is_quantized:
        # The least difference flips a rounding, which flips others in later layers. So two
        # sound runs can end as far apart as either is from one with unrounded activations.
        with observing(exportable.model):
            unrounded = trial.signature.run(exportable.model)[main]
        limits = {main: _FEW_LEVELS + 3 * _gap(unrounded, expected[main])}
    for name, limit in limits.items():
        if gaps[name] > limit:
            raise UserError(
                f"the export's {name} are off by {gaps[name]:.2g} of the model's largest, where "
                f"{limit:.2g} is allowed, so it was not kept. Try another --format."
            )
    return gaps[main]


def _check_sound(name: str, actual: np.ndarray, expected: np.ndarray) -> None:
    if expected.dtype.kind == "f" and not np.isfinite(expected).all():
        raise UserError(f"the model's {name} are not finite. Export an earlier checkpoint.")
    if actual.shape != expected.shape or (actual.dtype.kind == "f" and np.isnan(actual).any()):
        raise UserError(
            f"the export's {name} are not numbers of the model's shape, {list(expected.shape)}, so "
            "it was not kept. Try another --format."
        )


def _gap(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference over the largest value, or the share of labels that differ."""
    if expected.dtype.kind != "f":
        return float(np.mean(actual != expected))
    # Kernels differ in how they treat what is nearly 0, as an untrained net's logits can be.
    return float(np.abs(actual - expected).max() / max(np.abs(expected).max(), 1e-6))
