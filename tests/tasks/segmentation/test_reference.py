"""The schedule, the loss, the update, warm starts and mIoU against the original's figures."""

import functools
import types

import numpy as np
import pytest
import tensorflow as tf

from slimtrain import checkpoints, datasets, learning, losses, optimizers
from slimtrain.errors import UserError
from slimtrain.evaluation import colormaps
from slimtrain.evaluation.pixel_scores import SegmentationScores
from slimtrain.tasks import Weights
from slimtrain.tasks.load_weights import advising
from slimtrain.tasks.segmentation import detection, mask_scores, policy
from slimtrain.tasks.segmentation.segmenter import Segmenter
from tests.nets import deeplab_cases
from tests.nets.deeplab_cases import load_case
from tests.support import reference
from tests.tasks.segmentation.support import training_options

RATES, MULTIPLIERS, LOSS, MIOU, WARM_START = (
    reference(f"deeplab/tables/{name}.json")
    for name in ("learning_rates", "gradient_multipliers", "loss", "miou", "warm_start")
)
STATISTICS = ("moving_mean", "moving_variance")


def slow_unless(is_quick, *values, id=None):
    return pytest.param(*values, marks=() if is_quick else pytest.mark.slow, id=id)


@pytest.mark.parametrize("case", RATES["cases"], ids=lambda case: case["name"])
def test_learning_rates(case):
    schedule = policy.schedule(training_options(case["flags"]))
    rates = [schedule(tf.constant(step, tf.int64)) for step in RATES["steps"]]
    np.testing.assert_allclose(rates, case["values"], rtol=1e-4, atol=1e-8)


def test_adam_keeps_its_rate_unless_asked(capfd):
    flags = {"optimizer": "adam", "base_learning_rate": 0.5, "learning_power": 1.0}
    halfway = tf.constant(15000, tf.int64)
    plain = policy.optimizer(training_options(flags))
    assert float(plain.rate_at(halfway)) == pytest.approx(0.001)
    assert "warning: as in DeepLab, Adam keeps" in capfd.readouterr().err
    scheduled = policy.optimizer(training_options(flags | {"adam_follows_policy": True}))
    assert float(scheduled.rate_at(halfway)) == pytest.approx(0.25)


@pytest.mark.parametrize("row", MULTIPLIERS["cases"], ids=lambda row: row["case"])
def test_gradient_multipliers(row):
    case = load_case(row["case"])
    flags = {name: value for name, value in row.items() if name.startswith("last_layer")}
    names = [v["name"] for v in case["variables"] if not v["name"].endswith(STATISTICS)]
    expected = {n: float(factor) for factor, group in row["multipliers"].items() for n in group}
    assert policy.gradient_multipliers(training_options(flags), names) == expected


@pytest.mark.parametrize("jit_compile", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", LOSS["cases"], ids=lambda case: case["name"])
def test_the_loss_and_its_gradient(case, jit_compile):
    options = training_options(case["flags"])
    final, ramp = options.top_k_percent_pixels, options.hard_example_mining_step

    def loss_and_gradient(labels, logits, step):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            loss = losses.pixel_cross_entropy(
                labels,
                logits,
                LOSS["ignore_label"],
                upsample_logits=options.upsample_logits,
                label_weights=options.label_weights,
                hardest_share=losses.mining_share(final, ramp, step) if final < 1 else None,
            )
        return loss, tape.gradient(loss, logits)

    function = tf.function(loss_and_gradient, jit_compile=jit_compile, autograph=False)
    arguments = [case["labels"]], [LOSS["logits"]], LOSS["global_step"]
    loss, gradient = function(*map(tf.constant, arguments))
    if case["name"] == "label_out_of_range":
        assert np.isnan(loss)
    else:
        np.testing.assert_allclose(loss, case["loss"], rtol=1e-4, atol=1e-8)
        np.testing.assert_allclose(gradient[0], case["gradient"], rtol=1e-4, atol=1e-6)


def test_pixel_weights_scale_each_pixel_and_zero_leaves_it_out():
    labels, weights = tf.constant([[[0, 1, 1, 9]]]), tf.constant([[[3.0, 1.0, 0.0, 5.0]]])
    logits = tf.math.log(tf.tile([[[[0.25, 0.75]]]], [1, 1, 4, 1]))
    loss = losses.pixel_cross_entropy(labels, logits, 9, pixel_weights=weights)
    assert float(loss) == pytest.approx(-(3 * np.log(0.25) + np.log(0.75)) / 2)


@pytest.mark.parametrize(
    ("name", "entry"),
    [
        slow_unless((name, e["name"]) == ("mobilenet_v2", "top_k_ramp"), name, e, id=id)
        for name in ("mobilenet_v2", "xception_65", "resnet_v1_50_beta")
        for e in load_case(name)["training"]
        for id in [f"{name}-{e['name']}"]
    ],
)
def test_the_loss_and_the_gradients_of_whole_models(name, entry):
    case = load_case(name)
    model = deeplab_cases.recipe_model(case, entry, crop_size=None)
    targets = datasets.Masks(case["num_classes"], ignore_label=entry["ignore_label"])
    step = types.SimpleNamespace(global_step=tf.constant(entry["global_step"]))
    run = types.SimpleNamespace(step=step)
    task = Segmenter(training_options(entry["flags"]), targets, run=run).with_model(model)
    batch = {
        "image": tf.constant(deeplab_cases.recipe_images(case, entry["input_shape"])),
        "label": tf.constant(deeplab_cases.recipe_labels(case, entry)),
    }
    with tf.GradientTape() as tape:
        loss = sum(task.loss(batch).values())
        total = loss + sum(model.losses)
    np.testing.assert_allclose([loss, total], [entry["loss"], entry["total_loss"]], rtol=1e-4)
    trainable = checkpoints.get_trainable_variables(model)
    names = [v["name"] for v in case["variables"] if v["name"] in trainable]
    norms = [np.linalg.norm(g) for g in tape.gradient(total, [trainable[n] for n in names])]
    expected = entry["gradient_norms"]
    np.testing.assert_allclose(norms, expected, rtol=0.05, atol=1e-4 * max(expected))


@pytest.mark.parametrize("case", MIOU["cases"], ids=lambda case: case["name"])
def test_miou(case):
    scores = SegmentationScores(case["num_classes"], case["ignore_label"])
    for batch in case["batches"]:
        scores.add(np.array(batch["labels"]), np.array(batch["predictions"]))
    overall, *by_class = case["metrics"].values()
    assert scores.metrics["miou"] == pytest.approx(overall, rel=1e-4)
    assert scores.class_iou == [x and pytest.approx(x, rel=1e-4) for x in by_class]
    tags = {f"eval/{tag}" for tag in mask_scores.deeplabs_tags(scores, training_options({}))}
    assert tags >= {tag for tag, value in case["metrics"].items() if value is not None}


@pytest.mark.parametrize(
    ("name", "colours"),
    [
        ("pascal", {0: (0, 0, 0), 1: (128, 0, 0), 15: (192, 128, 128), 255: (224, 224, 192)}),
        ("cityscapes", {0: (128, 64, 128), 18: (119, 11, 32)}),
        ("ade20k", {1: (120, 120, 120), 150: (92, 0, 255)}),
    ],
)
def test_colour_maps_are_the_benchmarks(name, colours):
    table = colormaps.colormap(name, max(colours) + 1)
    assert {label: tuple(table[label]) for label in colours} == colours


@functools.cache
def step_of(name, num_classes=None):
    """A train step of a case's model, which is never run."""
    case = load_case(name)
    count = num_classes or case["num_classes"]
    filters = {"decoder_filters": count} if "decoder_output_is_logits" in case["flags"] else {}
    model = Segmenter(training_options(case["flags"] | filters), datasets.Masks(count)).build()
    return learning.create_train_step(model, sum, learning.Update(optimizers.Momentum(0.1, 0.9)))


def warm_start(row, step, folder):
    """Restores from a checkpoint of sevens, and returns the names that then hold them."""
    saved = step_of(row["case"]).variables
    if row.get("checkpoint") == "backbone_only":
        scope = next(iter(step.model_variables)).partition("/")[0]
        saved = {n: v for n, v in saved.items() if n.startswith(scope) and "Momentum" not in n}
    with checkpoints.CheckpointWriter(folder) as writer:
        writer.save(7, {name: tf.fill(v.shape, tf.cast(7, v.dtype)) for name, v in saved.items()})
    for variable in step.variables.values():
        variable.assign(tf.zeros(variable.shape, variable.dtype))
    flags = {name: value for name, value in row.items() if "last_layer" in name}
    flags |= load_case(row["case"])["flags"] | {"tf_initial_checkpoint": str(folder)}
    run = types.SimpleNamespace(step=step)
    task = Segmenter(training_options(flags), datasets.Masks(), Weights.of(folder), run=run)
    task = task.with_model(step.model)
    with advising(task, task.weights.checkpoint):
        task.init_fn()()
    return {name for name, variable in step.variables.items() if np.all(variable.numpy() == 7)}


def rows_of(table):
    return [slow_unless(row["case"] == "mobilenet_v2", row, id=row["case"]) for row in table]


@pytest.mark.parametrize("row", rows_of(WARM_START["cases"]))
def test_warm_starts(row, tmp_path):
    step = step_of(row["case"])
    if not row["initialize_last_layer"] and not row["not_restored"]:
        with pytest.raises(UserError, match="no layer of logits to start afresh"):
            warm_start(row, step, tmp_path)
        return
    restored = warm_start(row, step, tmp_path)
    assert step.model_variables.keys() - restored == set(row["not_restored"])
    assert "global_step" not in restored
    if slots := row.get("momentum_slots"):
        assert sum(name.endswith("/Momentum") for name in restored) == slots["restored"]


@pytest.mark.parametrize("row", rows_of(WARM_START["other_class_count"]))
def test_warm_starts_with_other_classes(row, tmp_path):
    step = step_of(row["case"], row["num_classes"])
    if row["fails"]:
        with pytest.raises(UserError, match="--last_layers_contain_logits_only"):
            warm_start(row, step, tmp_path)
    else:
        assert warm_start(row, step, tmp_path)


@pytest.mark.parametrize("name", deeplab_cases.NAMES)
def test_a_checkpoints_shapes_tell_its_flags(name):
    case = load_case(name)
    shapes = {v["name"]: v["shape"] for v in case["variables"]}
    found = detection.detect(shapes, case["flags"]["output_stride"])
    traceless = ("output_stride", "multi_grid", "image_pooling_crop_size")
    actual, expected = (
        {k: v for k, v in training_options(flags).values().items() if k not in traceless}
        for flags in (found.flags, case["flags"])
    )
    cell = "dense_prediction_cell_json"
    assert bool(actual.pop(cell)) == bool(expected.pop(cell))
    assert (actual, found.num_classes) == (expected, case["num_classes"])
