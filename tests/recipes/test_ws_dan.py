"""WS-DAN: its arithmetic against NumPy, its names, and whole runs."""

import json
import re

import numpy as np
import pytest
import tensorflow as tf

from slimtrain import model_deploy, nets, variables
from slimtrain.recipes.ws_dan import __main__ as program
from slimtrain.recipes.ws_dan import net
from slimtrain.recipes.ws_dan.recipe import WsDan
from tests.recipes.runs import SMALL, check_resumes_exactly, save_sevens, summary_tags, task_of
from tests.support import refusal, saved, words

CLONES = {"num_clones": 2, "clone_on_cpu": True}


def method(**values):
    return task_of(WsDan, 3, values)


def uniform(*shape, low=-1):
    return np.random.RandomState(sum(shape)).uniform(low, 1, shape).astype(np.float32)


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


def test_attention_pooling():
    features, attention = uniform(2, 3, 4, 5), uniform(2, 3, 4, 2, low=0)
    means = np.concatenate([(features * attention[..., [m]]).mean((1, 2)) for m in (0, 1)], 1)
    roots = np.sign(means) * np.sqrt(abs(means))
    expected = roots / np.linalg.norm(roots, axis=1, keepdims=True)
    actual = net.AttentionPooling()(features, attention)
    np.testing.assert_allclose(actual[:, 0, 0], expected, atol=1e-6)


def test_a_map_is_picked_by_the_root_of_its_mean():
    picked = net.pick(tf.tile([[[[1.0, 0.0, 4.0, 9.0]]]], [6000, 2, 2, 1]), [0, 1])
    assert picked.shape == (6000, 2, 2, 1)
    values, counts = np.unique(picked[:, 0, 0], return_counts=True)
    assert values.tolist() == [1, 4, 9]
    np.testing.assert_allclose(counts / 6000, [1 / 6, 2 / 6, 3 / 6], atol=0.02)


def test_the_crop_and_the_drop_of_a_worked_case():
    images, attention = uniform(1, 10, 20, 3), np.full((1, 10, 20, 1), 0.19, np.float32)
    attention[0, 2, 5] = attention[0, 6, 12] = 1
    crops, drops = net.Augmentation("a")(images, attention)
    box = [[2 / 10 - 0.1, 5 / 20 - 0.1, 6 / 10 + 0.1, 12 / 20 + 0.1]]
    np.testing.assert_allclose(
        crops, tf.image.crop_and_resize(images, box, [0], (10, 20)), atol=1e-5
    )
    np.testing.assert_array_equal(drops, images * (attention < 1))


def test_the_thresholds_span_their_ranges():
    # In both the images and the maps, a pixel's value is its place in the row.
    ramp = np.tile(np.linspace(0, 1, 101, dtype=np.float32)[:, None], (500, 11, 1, 1))
    augmentation = net.Augmentation("a")
    augmentation.start_step(0, 0)
    crops, drops = augmentation(ramp, ramp)
    left_edges, last_kept = np.ravel(crops[:, 5, 0]), np.max(drops, (1, 2, 3))
    np.testing.assert_allclose([left_edges.min(), left_edges.max()], [0.3, 0.5], atol=0.02)
    np.testing.assert_allclose([last_kept.min(), last_kept.max()], [0.2, 0.5], atol=0.02)


@pytest.mark.parametrize("clones", [1, 2])
def test_the_centre_loss_and_the_centres_moves(clones):
    config = model_deploy.DeploymentConfig(clones, clone_on_cpu=True)
    with config.scope():
        layer = net.CenterLoss(3, 5)
    embeddings, labels, centers = uniform(4, 5), np.array([2, 0, 2, 2]), np.zeros((3, 5))
    group = list(zip(np.split(embeddings, clones), np.split(labels, clones), strict=True))
    step = tf.function(lambda group: config.on_clones(lambda batch: layer(*batch), group))
    for _ in range(3):
        lengths = np.maximum(np.linalg.norm(centers, axis=1, keepdims=True), 1e-6)
        gaps = embeddings - (centers / lengths)[labels]
        np.add.at(centers, labels, 0.05 * gaps)
        assert np.mean(step(group)) == pytest.approx(np.square(gaps).sum(1).mean(), rel=1e-5)
        np.testing.assert_allclose(layer.centers.numpy(), centers, atol=1e-6)


def test_the_loss_is_three_thirds_and_the_centres():
    dan, images, labels = method(**SMALL), uniform(4, 16, 12, 3), np.array([0, 1, 2, 1])
    model = dan.model
    whole, end_points = model.one_pass(images, training=True)
    model.augmentation.start_step(0, 0)
    crops, drops = model.augmentation(images, end_points["attention_maps"])
    expected = {"center_loss": 1.0}
    for name, x in {"whole": images, "crop": crops, "drop": drops}.items():
        chances = softmax(model.one_pass(x, training=True)[0])[np.arange(4), labels]
        expected[f"cross_entropy_{name}"] = -np.log(chances).mean() / 3
    model.augmentation.start_step(0, 0)
    terms = dan.loss({"image": tf.constant(images), "label": tf.constant(labels)})
    assert {name: float(x) for name, x in terms.items()} == pytest.approx(expected, rel=1e-4)
    kernel = variables.by_name(model)["TwoMaps/bilinear_attention_pooling/logits/Conv/weights"]
    np.testing.assert_allclose(whole, 100 * end_points["embeddings"] @ kernel[0, 0], atol=1e-4)


def test_evaluation_averages_the_image_and_its_crop():
    model, images = method(**SMALL).model, uniform(2, 16, 12, 3)
    images[:, 8:] = 0
    logits, end_points = model(images)
    heat = end_points["attention_maps"].numpy().mean(-1, keepdims=True)
    for one_map, image, crop in zip(heat, images, end_points["crops"], strict=True):
        full = tf.compat.v1.image.resize_bilinear(one_map[None], (16, 12)).numpy()[0, ..., 0]
        places = np.argwhere(full >= 0.1 * full.max()) / [16, 12]
        box = [*places.min(0) - 0.05, *places.max(0) + 0.05]
        expected = tf.image.crop_and_resize(image[None], [box], [0], (16, 12))[0]
        # Within a pixel beyond the image, ours fades to zero where TensorFlow's jumps.
        np.testing.assert_allclose(crop[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-5)
    chances = [softmax(model.one_pass(x)[0]) for x in (images, end_points["crops"])]
    np.testing.assert_allclose(np.exp(logits), np.mean(chances, 0), atol=1e-5)


def test_inception_v3_has_the_originals_names():
    named = variables.by_name(method(image_size=75).model)
    later = {n: v.shape for n, v in named.items() if not re.match(r"\w+/(Conv2d|Mixed_[56])", n)}
    assert {name: shape for name, shape in later.items() if "BatchNorm" not in name} == {
        "InceptionV3/Mixed_7a/Branch_0/Conv2d_0a_1x1/weights": (1, 1, 768, 192),
        "InceptionV3/bilinear_attention_pooling/logits/Conv/weights": (1, 1, 32 * 768, 3),
        "InceptionV3/bilinear_attention_pooling/logits/Conv/biases": (3,),
        "center_loss": (3, 32 * 768),
    }
    assert not named["center_loss"].trainable


def test_a_backbones_checkpoint_leaves_the_head_new(tmp_path):
    dan = method(**SMALL, checkpoint_path=save_sevens(nets.build("two_maps", 0), tmp_path))
    dan.init_fn()()
    for name, variable in variables.by_name(dan.model).items():
        assert np.all(variable.numpy() == 7) == name.startswith("TwoMaps/conv"), name


def test_a_run_on_clones_saves_its_centres(photos, tmp_path):
    run = {"dataset_dir": photos, "train_dir": tmp_path, "max_number_of_steps": 1}
    program.main(words(SMALL | CLONES | run))
    # Eight unit vectors with no negative part have each moved a centre by 0.05.
    lengths = np.linalg.norm(saved(tmp_path / "model.ckpt-1")["center_loss"], axis=1)
    assert 0.05 * 4 < lengths.sum() <= 0.05 * 8 + 1e-6
    assert json.loads((tmp_path / "metrics.json").read_text())["examples"] == 15
    assert "attention" in summary_tags(tmp_path)


def test_accumulation_on_clones_is_refused(photos, tmp_path, capfd):
    run = {"dataset_dir": photos, "train_dir": tmp_path, "gradient_accumulation_steps": 2}
    assert "on one device" in refusal(program, SMALL | CLONES | run, capfd)


@pytest.mark.slow
def test_resumes_exactly(photos, tmp_path):
    check_resumes_exactly(program, SMALL | {"dataset_dir": photos}, tmp_path)
