import json
import os
import shlex
import subprocess

import numpy as np
import pytest

from slimtrain import __main__ as command
from slimtrain import inspect_checkpoint, train_image_classifier
from tests.checkpoints.support import LEGACY, save
from tests.support import refusal, saved, words
from tests.tasks.classification.weights import (
    JOB,
    save_net,
    shapes_of,
    under,
    weights_of,
    with_classes,
)


@pytest.fixture
def report(capfd):
    def of(path):
        capfd.readouterr()
        inspect_checkpoint.main([f"--checkpoint_path={path}", "--json"])
        return json.loads(capfd.readouterr().out)

    return of


def test_a_legacy_run_is_described(report):
    found = report(JOB / "train_dir")
    assert (found["format"], found["global_step"], found["variables"]) == ("V2", 39, 137)
    assert (found["optimizers"], found["moving_averages"]) == (["RMSProp"], True)
    assert found["scopes"]["MobilenetV1/Logits"] == {"variables": 2, "parameters": 257 * 5}
    assert [(m["model_name"], m["num_classes"]) for m in found["models"]] == [
        ("mobilenet_v1_025", 5)
    ]
    (warning,) = found["warnings"]
    assert "lag" in warning


def test_the_text_says_the_same(capfd):
    inspect_checkpoint.main([f"--checkpoint_path={JOB / 'train_dir'}", "--list_variables"])
    text = " ".join(capfd.readouterr().out.split())
    for part in (
        "Format V2 Step 39 Variables 137",
        "Optimizer RMSProp Moving averages yes",
        "MobilenetV1/Conv2d_0 5 variables 248 values",
        "MobilenetV1/Conv2d_0/weights/RMSProp_1 [3, 3, 3, 8] float32",
        "Net mobilenet_v1_025 Scope MobilenetV1 Classes 5",
        "warning: batch norm",
    ):
        assert part in text


def test_tensors_that_are_not_finite_are_named(report, tmp_path):
    tensors = {"a/w": np.float16([1, np.nan]), "b/w": [np.inf], "c/w": [1.0], "note": "text"}
    found = report(save(tmp_path / "model.ckpt", tensors))
    assert found["non_finite"] == ["a/w", "b/w"]
    assert "NaN" in found["warnings"][0]


@pytest.mark.parametrize(("layout", "format"), [("v1_partitioned", "V1"), ("v2_outer_scope", "V2")])
def test_an_unknown_net_is_still_described(report, layout, format):
    found = report(LEGACY / layout)
    assert (found["format"], found["models"], found["non_finite"]) == (format, [], [])
    assert found["variables"] == sum(scope["variables"] for scope in found["scopes"].values()) > 0


@pytest.mark.parametrize(
    ("name", "optimizers"),
    [
        ("mtcnn_pnet/PNet-18", ["Momentum"]),
        ("can24_l0_smoothing/model.ckpt", ["Adam"]),
        ("mnist_v1_format/regression.ckpt", []),
    ],
)
def test_other_peoples_checkpoints_are_read(report, real, name, optimizers):
    expected = json.loads((real / "untouched" / "expected.json").read_text())[name]["variables"]
    found = report(real / "untouched" / name)
    assert found["tensors"] == {
        name: {"shape": v["shape"], "dtype": v["dtype"]} for name, v in expected.items()
    }
    assert (found["optimizers"], found["models"]) == (optimizers, [])


def test_the_published_resnet_v2_is_known_by_its_name(report, tmp_path):
    shapes = with_classes(shapes_of("resnet_v2_50"), 1001)
    zeros = {name: np.zeros(shape, np.int8) for name, shape in shapes.items()}
    for name, expected in ("resnet_v2_50.ckpt", (299, "inception")), ("mine.ckpt", (224, "vgg")):
        (model,) = report(save(tmp_path / name, zeros))["models"]
        assert (model["image_size"], model["preprocessing_name"]) == expected


def test_the_printed_command_fine_tunes(report, tmp_path, photos):
    folder = tmp_path / "it's $HOME; a `folder`"
    folder.mkdir()
    (model,) = report(save_net(folder / "net.ckpt", "lenet", scope="tower"))["models"]
    assert (model["scope"], model["outer_scope"]) == ("tower/LeNet", "tower")
    run = tmp_path / "my run"
    environment = os.environ | {"DATASET_DIR": str(photos), "TRAIN_DIR": str(run)}
    script = f"printf '%s\\0' {model['fine_tune_command']}"
    split = subprocess.run(["sh", "-c", script], env=environment, capture_output=True, text=True)
    program, *arguments = split.stdout.split("\0")[:-1]
    assert program == "slimtrain"
    command.main([*arguments, "--max_number_of_steps=1", "--learning_rate=0", "--batch_size=2"])
    result, start = saved(run), weights_of(shapes_of("lenet"))
    np.testing.assert_array_equal(result["LeNet/fc3/weights"], start["LeNet/fc3/weights"])
    assert result["LeNet/fc4/weights"].shape == (1024, 3)


def test_our_own_run_is_described_from_its_record(report, tmp_path, photos):
    flags = {"model_name": "tiny", "model_options": "aux_logits=true", "train_image_size": 10}
    flags |= {"dataset_dir": photos, "train_dir": tmp_path, "max_number_of_steps": 1}
    train_image_classifier.main(words(flags | {"batch_size": 4}))
    found = report(tmp_path)
    (model,) = found["models"]
    assert (model["image_size"], model["class_names"]) == (10, ["blue", "green", "red"])
    assert model["head_scopes"] == ["Tiny/Logits", "Tiny/AuxLogits"]
    assert "--model_options=aux_logits=true" in shlex.split(model["fine_tune_command"])
    assert (found["optimizers"], found["warnings"]) == (["RMSProp"], [])


def test_weights_that_the_net_has_no_place_for_are_named(report, tmp_path):
    tensors = weights_of(shapes_of("cifarnet")) | under("CifarNet/extra", {"weights": [1.0]})
    assert "CifarNet/extra/weights" in report(save(tmp_path / "a", tensors))["warnings"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [({}, "Give --checkpoint_path"), ({"checkpoint_path": "absent"}, "no checkpoint at absent")],
)
def test_no_checkpoint_is_refused(flags, message, capfd):
    assert message in refusal(inspect_checkpoint, flags, capfd)
