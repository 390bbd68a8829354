"""Replays a run of `reference/training`. As a script, it is one task of a cluster that does."""

import shutil
import sys
from pathlib import Path

import numpy as np

import tests.tiny  # noqa: F401
from slimtrain import flags, learning, nets
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.tasks import optimization, training
from slimtrain.tasks.classification.optimizing import create_step, loss_fn
from tests.support import REFERENCE, assert_same_tensors, logged, reference, saved, words

FOLDER = REFERENCE / "training"
TOLERANCE = 1e-5


def options_of(values):
    return flags.parse(ClassifierTraining, words(values))


def prepare(name, first_step, train_dir):
    train_dir.mkdir(exist_ok=True)
    for file in (FOLDER / name).glob(f"model.ckpt-{first_step}.*"):
        shutil.copy(file, train_dir)


def replay(name, first_step, train_dir, **changes):
    run = reference(f"training/{name}/run.json")
    options = options_of(run.get("flags", {}) | {"train_dir": train_dir} | changes)
    with training.start(options, "classification") as trainer:
        with trainer.building():
            decay = run.get("weight_decay", options.weight_decay)
            model = nets.build("tiny", 5, weight_decay=decay, aux_logits=run["aux_logits"])
        if run["wiring"] == "create_train_op":
            updates = [_update(run, group) for group in run["groups"]]
            step = trainer.create_step(model, loss_fn(model, run["label_smoothing"]), updates, None)
        else:
            step = create_step(trainer, model, run["num_samples"])
        with np.load(FOLDER / "batches.npz") as data:
            images = data["images"].reshape(-1, 8 * trainer.parts, 8, 8, 3)
            labels = data["labels"].reshape(-1, 8 * trainer.parts)
        batches = [{"image": x, "label": y} for x, y in zip(images, labels, strict=True)]
        return learning.train(
            step,
            batches[first_step * trainer.config.total_clones :],
            train_dir,
            number_of_steps=8,
            steps_per_execution=options.steps_per_execution,
        )


def _update(run, group):
    options = options_of(group["flags"])
    schedule = optimization.schedule(options, run["num_samples"] / options.batch_size)
    # The original passed over the key that names a scope. We refuse it, in a test of its own.
    multipliers = {k: v for k, v in run.get("gradient_multipliers", {}).items() if k != "Tiny/sep2"}
    return learning.Update(
        optimization.optimizer(options, schedule),
        options.trainable_scopes,
        multipliers,
        run.get("clip_gradient_norm", 0.0),
    )


def assert_matches(name, first_step, train_dir):
    run, lines = reference(f"training/{name}/run.json"), logged(train_dir)
    assert [line["step"] for line in lines] == list(range(first_step + 1, 9))
    losses = [line["total_loss"] for line in lines]
    np.testing.assert_allclose(losses, run["total_loss"][first_step:], rtol=0, atol=TOLERANCE)
    rates = [[v for key, v in line.items() if key.startswith("learning_rate")] for line in lines]
    np.testing.assert_allclose(np.ravel(rates), np.ravel(run["learning_rate"][first_step:]), 1e-6)
    assert_final_weights(name, train_dir)


def assert_final_weights(name, train_dir):
    expected = saved(FOLDER / name / "model.ckpt-8")
    assert_same_tensors(saved(train_dir / "model.ckpt-8"), expected, TOLERANCE)


if __name__ == "__main__":
    name, train_dir, *changes = sys.argv[1:]
    replay(name, 0, Path(train_dir), **dict(change.split("=") for change in changes))
