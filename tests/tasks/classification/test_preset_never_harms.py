"""The preset starts from as good a head as the features allow, and ends no worse than that."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import slimtrain
from slimtrain import datasets, tasks
from slimtrain.tasks.classification import head
from tests import tiny
from tests.legacy.support import write
from tests.support import logged, saved

MOBILENET = "checkpoints/mobilenet_v1_0.25_128/mobilenet_v1_0.25_128.ckpt"
OLD_MOBILENET = """
def net(images, num_classes, is_training):
    norm = {"is_training": is_training, "scale": True, "decay": 0.9997, "epsilon": 0.001}
    how = dict(activation_fn=tf.nn.relu6, normalizer_fn=slim.batch_norm, normalizer_params=norm)
    with tf.variable_scope("MobilenetV1"):
        x = slim.conv2d(images, 8, 3, 2, scope="Conv2d_0", **how)
        for n, depth in enumerate([16, 32, 32, 64, 64] + [128] * 6 + [256] * 2, 1):
            stride = 2 if n in (2, 4, 6, 12) else 1
            x = slim.separable_conv2d(x, None, 3, 1, stride, scope="Conv2d_%d_depthwise" % n, **how)
            x = slim.conv2d(x, depth, 1, scope="Conv2d_%d_pointwise" % n, **how)
        x = tf.reduce_mean(x, [1, 2], keepdims=True)
        x = slim.conv2d(x, num_classes, 1, activation_fn=None, scope="Logits/Conv2d_1c_1x1")
    return tf.squeeze(x, [1, 2]), {}

net.default_image_size = 128
"""
OF_THE_HUB = {
    "resnet": ("hf://timm/resnet18.a1_in1k", 96),
    "transformer": ("hf://facebook/dinov2-small", 70),
}
RUNS = {
    "small batch": {"batch_size": 4, "num_epochs": 1},
    "short": {"num_epochs": 2},
    "frozen": {"num_epochs": 2, "freeze_batch_norm": True},
    "large batch": {"batch_size": 128, "num_epochs": 3},
    "longer": {"num_epochs": 10},
    "momentum": {"batch_size": 4, "num_epochs": 1, "optimizer": "momentum"},
}
# About the standard error of an accuracy of 0.8 on 200 photos, and a half again.
NOISE = 0.04


def series(folder, name="Accuracy"):
    return [line[key] for line in logged(folder) if (key := f"validation/{name}") in line]


def regression(data, run):
    """Returns the accuracy of scikit-learn's head on the features of a run's first checkpoint."""
    encode, sides = slimtrain.create_encoder(None, run), []
    for split in datasets.open_splits(data, ["train", "validation"]):
        sides.append((encode([*map(split.name_of, range(split.num_examples))]), split.labels))
    (rows, labels), (others, truth) = sides
    mean, scale = rows.mean(0), np.sqrt(rows.var(0).mean())
    fit = LogisticRegression(C=1 / head.PENALTY, max_iter=1000).fit((rows - mean) / scale, labels)
    return fit.score((others - mean) / scale, truth)


@pytest.fixture
def starts(real, tmp_path):
    zoo = {"checkpoint_path": real / MOBILENET}
    hub = {
        kind: {"model_name": name, "pretrained": True, "train_image_size": size}
        for kind, (name, size) in OF_THE_HUB.items()
    }
    code = write(tmp_path / "old_mobilenet.py", OLD_MOBILENET)
    usual = {"dataset_dir": real / "flowers", "train_dir": tmp_path / "run", "preset": "finetune"}
    own = hub | {"zoo": zoo, "old code": zoo | {"net_fn": f"{code}:net"}}
    return {kind: usual | {"seed": 1} | flags for kind, flags in own.items()}


@pytest.mark.parametrize("more", [{}, {"moving_average_decay": 0.9, "max_number_of_steps": 1}])
def test_a_fitted_head_keeps_its_statistics(more, tiny_run, tmp_path):
    data = tiny.write_photos(tmp_path / "data", colours={"dark": (9, 9, 9), "grey": (60, 60, 60)})
    flags = {"dataset_dir": data, "checkpoint_path": tiny_run, "train_dir": tmp_path / "run"}
    flags |= {"preset": "finetune", "freeze_batch_norm": False, "max_number_of_steps": 0}
    run = tasks.train("classification", **flags | more)
    assert (run.best_scores["global_step"], run.best_scores["Accuracy"]) == (0, 1)
    best, start = saved(run.best), saved(tiny_run)
    for name in (name for name in best if "moving_" in name):
        np.testing.assert_array_equal(best[name], start[name.partition("/Exponential")[0]])


@pytest.mark.parametrize(
    "kind", ["zoo", *(pytest.param(x, marks=pytest.mark.slow) for x in (*OF_THE_HUB, "old code"))]
)
def test_step_0_is_as_good_as_a_logistic_regression(kind, starts, real):
    run = tasks.train("classification", **starts[kind], max_number_of_steps=0)
    source = real / MOBILENET if kind == "old code" else run.checkpoint
    assert run.best_scores["Accuracy"] == pytest.approx(
        regression(real / "flowers", source), abs=0.02
    )


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        pytest.param(
            kind, name, marks=[pytest.mark.slow] * ((kind, name) != ("zoo", "small batch"))
        )
        for kind in ("zoo", *OF_THE_HUB, "old code")
        for name in RUNS
        if (kind, name) != ("transformer", "frozen")
    ],
)
def test_the_last_checkpoint_is_no_worse_than_the_first(kind, name, starts):
    run = tasks.train("classification", **starts[kind] | RUNS[name], eval_every_n_steps=1000)
    first, last = series(starts[kind]["train_dir"])
    print(f"{kind}, {name}: from {first} to {last}")
    assert first > 0.7 and last > first - NOISE and run.best_scores["Accuracy"] >= first


@pytest.mark.slow
@pytest.mark.parametrize(
    "more", [{"train_batch_size": 2}, {"train_batch_size": 8}, {"freeze_batch_norm": True}]
)
def test_a_segmenter_that_is_kept_whole_ends_no_worse(more, real, tmp_path):
    flags = {"tf_initial_checkpoint": real / "checkpoints" / "deeplabv3_mnv2_dm05_pascal"}
    flags |= {"dataset_dir": real / "camvid", "num_classes": 11, "ignore_label": 11, "seed": 1}
    flags |= {"preset": "finetune", "training_number_of_steps": 60, "eval_every_n_steps": 1000}
    start = tasks.train("segmentation", **flags, train_logdir=tmp_path / "start").checkpoint
    flags |= {"tf_initial_checkpoint": start, "training_number_of_steps": 30} | more
    tasks.train("segmentation", **flags, train_logdir=tmp_path / "run")
    first, last = series(tmp_path / "run", "miou")
    print(f"segmenter, {more}: from {first} to {last}")
    assert first > 0.3 and last > first - 0.02
