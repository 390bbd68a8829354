"""Every net against the figures that were measured on the original."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from slimtrain import layers, nets, variables
from slimtrain.layers.dropout_layers import Dropout
from tests.nets.recipes import NAMES, load_case, load_recipe_weights, recipe_images
from tests.reference import recipe
from tests.support import reference, relative_error

# The deviation of a unit normal that is cut at two deviations.
TRUNCATED = 0.8796


@pytest.fixture(scope="module", params=NAMES)
def case(request):
    return load_case(request.param)


@pytest.fixture(scope="module")
def model(case):
    """The net under its defaults. Its initial values are summarised before the recipe's come."""
    keras.utils.set_random_seed(0)
    shape, decay = case["input_shape"][1:], case["training"]["weight_decay"]
    model = nets.build(case["name"], case["num_classes"], input_shape=shape, weight_decay=decay)
    initial = {v["name"]: v["init"] for v in case["variables"]}
    misfits = [
        name
        for name, variable in variables.by_name(model).items()
        if name in initial and not is_drawn_from(variable.numpy(), *initial[name])
    ]
    model.wrongly_initialized = " ".join(misfits)
    return model


def is_drawn_from(values, kind, parameter):
    if kind == "constant":
        return np.all(values == np.float32(parameter))
    if kind == "center_identity":
        expected = np.zeros_like(values)
        expected[len(values) // 2, 0, 0] = np.eye(values.shape[-1])
        return np.array_equal(values, expected)
    limit, deviation = {
        "uniform": (parameter, parameter / math.sqrt(3)),
        "truncated_normal": (2 * parameter, TRUNCATED * parameter),
    }[kind]
    rms = np.sqrt(np.square(values).mean(dtype=np.float64))
    sampling_noise = 4 / math.sqrt(2 * values.size)
    return (
        np.abs(values).max() <= limit * 1.0001 and abs(rms / deviation - 1) < sampling_noise + 1e-3
    )


def test_variables_match_in_name_order_shape_and_regulariser(case, model):
    def l2(variable):
        return 2 * variable.regularizer.l2 if variable.regularizer else 0

    actual = [(n, list(v.shape), v.trainable, l2(v)) for n, v in variables.by_name(model).items()]
    assert actual == [(v["name"], v["shape"], v["trainable"], v["l2"]) for v in case["variables"]]


def test_initial_values_follow_the_original_distributions(model):
    assert not model.wrongly_initialized


def test_settings_match(case, model):
    row = nets.spec(case["name"])
    assert row.image_size == case["default_image_size"]
    families = reference("preprocessing/names.json")["families"]
    assert row.preprocessing == families.get(row.name, row.preprocessing)
    assert row.preprocessing in families.values()

    norms = layers.find_layers(model, layers.BatchNormalization)
    expected = case["batch_norm"]
    assert bool(norms) == bool(expected)
    for norm in norms:
        assert {key: getattr(norm, key) for key in expected} == expected

    stochastic = layers.find_layers(model, Dropout)
    keep_probs = [layer.keep_prob for layer in stochastic if type(layer) is Dropout]
    assert keep_probs == case["dropout_keep_probs"]
    if case["drop_path"]:
        schedule = row.options["drop_path_keep_prob"], row.options["total_training_steps"]
        assert schedule == tuple(case["drop_path"].values())


def test_inference_matches_in_logits_and_every_end_point(case, model):
    expected = case["inference"]
    load_recipe_weights(model, case)
    logits, end_points = model(recipe_images(case), training=False)

    if any(v.get("training_only") for v in case["variables"]):
        del end_points["AuxLogits"]
    assert set(end_points) == set(expected["end_points"])
    for name, figures in expected["end_points"].items():
        assert list(end_points[name].shape) == figures["shape"], name
        distance = recipe.distance(recipe.fingerprint(end_points[name]), figures["fingerprint"])
        assert distance <= expected["tolerance"], name
    assert relative_error(logits, expected["logits"]) <= expected["tolerance"]
    if "aux_logits" in expected:
        error = relative_error(end_points["AuxLogits"], expected["aux_logits"])
        assert error <= expected["tolerance"]


def test_headless_net_gives_features_and_lacks_the_head(case):
    model = nets.build(case["name"], 0, input_shape=case["input_shape"][1:])
    names = list(variables.by_name(model))
    shape, absent = case["headless"]["output_shape"], case["headless"]["absent_variables"]
    if shape[-1] == 0:
        # The original's video nets had no headless form: they made a head of no classes.
        head = [v for v in case["variables"] if "/Logits/" in v["name"]]
        absent = [v["name"] for v in head]
        assert model.output[0].shape[-1] == head[0]["shape"][-2]
    else:
        assert list(model.output[0].shape[1:]) == shape[1:]
    kept = [v["name"] for v in case["variables"] if not v.get("training_only")]
    assert names == [name for name in kept if name not in absent]


def test_training_step_matches_in_losses_gradients_and_statistics(case):
    expected, tolerance = case["training"], case["training"]["tolerance"]
    offered = nets.spec(case["name"]).options
    certain = {
        name: 1.0 for name in ("dropout_keep_prob", "drop_path_keep_prob") if name in offered
    }
    model = nets.build(
        case["name"],
        case["num_classes"],
        input_shape=expected["input_shape"][1:],
        weight_decay=expected["weight_decay"],
        **certain,
    )
    named = variables.by_name(model)
    shapes = {v["name"]: v["shape"] for v in case["variables"]} | expected["reshaped"]
    assert {name: list(v.shape) for name, v in named.items()} == shapes
    load_recipe_weights(model, case, expected["rescaled"])
    before = {name: named[name].numpy().astype(np.float64) for name in expected["moving_updates"]}

    def cross_entropy(logits):
        each = tf.nn.sparse_softmax_cross_entropy_with_logits(expected["labels"], logits)
        return tf.reduce_mean(each)

    with tf.GradientTape() as tape:
        logits, end_points = model(recipe_images(case, expected["input_shape"]), training=True)
        loss = {"cross_entropy": cross_entropy(logits), "regularization": sum(model.losses, 0.0)}
        if "AuxLogits" in end_points:
            loss["aux"] = 0.4 * cross_entropy(end_points["AuxLogits"])
        loss["total"] = sum(loss.values())
    gradients = tape.gradient(loss["total"], [v for v in named.values() if v.trainable])

    assert relative_error(logits, expected["logits"]) <= tolerance["logits"]
    assert set(loss) == set(expected["loss"])
    for term, value in expected["loss"].items():
        assert float(loss[term]) == pytest.approx(value, rel=tolerance.get(term, tolerance["loss"]))

    norms = np.array([np.linalg.norm(g.numpy().astype(np.float64)) for g in gradients])
    wanted = np.array(expected["gradient_norms"])
    gaps = np.abs(norms - wanted) / (wanted + 0.01 * np.median(wanted))
    assert gaps.max() <= tolerance["gradient_max"]
    assert np.median(gaps) <= tolerance["gradient_median"]

    for name, fingerprint in expected["moving_updates"].items():
        moved = recipe.fingerprint(named[name].numpy() - before[name])
        assert recipe.distance(moved, fingerprint) <= tolerance["moving_updates"], name
