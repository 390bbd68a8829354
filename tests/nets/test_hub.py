"""Models from the Hugging Face Hub, against what PyTorch computes with them."""

import json
import shutil
import sys

import huggingface_hub
import numpy as np
import pytest
import yaml

from slimtrain import inspect_checkpoint, nets, tasks
from slimtrain.errors import UserError
from slimtrain.nets import registry
from tests.support import REFERENCE, assert_same_tensors, saved

HUB = REFERENCE / "hub"
RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
LARGE = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ("timm/resnet50.a1_in1k", "google/vit-base-patch16-224")
]


@pytest.fixture(autouse=True)
def no_model_is_known(monkeypatch):
    monkeypatch.setattr(registry, "_OF_HUBS", {})


def gap(name, key, side):
    expected = np.load(HUB / "outputs.npz")[key]
    count = 0 if DINO in name else expected.shape[1]
    model = nets.build(name, count, input_shape=(side, side, 3), pretrained=True)
    images = np.random.default_rng(0).uniform(-2, 2, (2, side, side, 3)).astype(np.float32)
    return np.abs(model(images, training=False)[0] - expected).max()


@pytest.mark.parametrize("side", [12, 16, 28])
@pytest.mark.parametrize("kind", ["vit", "deit", "dinov2", "dinov2_with_registers"])
def test_a_transformer_gives_pytorchs_logits_at_any_size(kind, side):
    assert gap(str(HUB / kind), f"{kind} {side}", side) < 1e-3


@pytest.mark.parametrize("name", [RESNET, DINO, *LARGE])
def test_a_published_model_gives_pytorchs_outputs(name):
    assert gap(f"hf://{name}", name.replace("/", "--"), 224) < 1e-3


@pytest.mark.parametrize("name", [RESNET, *LARGE])
def test_it_answers_as_pytorch_does_for_real_photos(name, real):
    expected = json.loads((real / "hub" / "expected.json").read_text())[name]
    files = [real / "imagenet" / "images" / file for file in expected]
    answers = tasks.predict(images=files, model_name=f"hf://{name}", pretrained=True)
    tops = [answer.classes[0].label for answer in answers]
    agreeing = sum(top == label for top, (label, _) in zip(tops, expected.values(), strict=True))
    assert agreeing >= 98


@pytest.mark.parametrize(
    ("kind", "width", "format"),
    [("vit", 20, "tflite"), ("dinov2", 12, "keras")],
)
def test_a_run_stands_alone(kind, width, format, photos, tmp_path):
    model, run = shutil.copytree(HUB / kind, tmp_path / "model"), tmp_path / "run"
    flags = {"dataset_dir": photos, "model_name": model, "pretrained": True, "seed": 1}
    flags |= {"train_image_size": 12, "image_width": width, "batch_size": 4}
    tasks.train("classification", **flags, train_dir=run, max_number_of_steps=1)
    if format == "tflite":
        tasks.train("classification", **flags, train_dir=tmp_path / "whole", max_number_of_steps=2)
    shutil.rmtree(model)
    registry._OF_HUBS.clear()
    if format == "tflite":
        tasks.train("classification", train_dir=run, max_number_of_steps=2)
        assert_same_tensors(saved(run), saved(tmp_path / "whole"))
        inspect_checkpoint.main([f"--checkpoint_path={run}"])
    image, path = photos / "train" / "red" / "0.png", tmp_path / f"m.{format}"
    (ours,) = tasks.predict(checkpoint_path=run, images=image)
    tasks.export(checkpoint_path=run, format=format, output_file=path)
    registry._OF_HUBS.clear()
    (theirs,) = tasks.predict(checkpoint_path=path, images=image)
    np.testing.assert_allclose(theirs.outputs["logits"], ours.outputs["logits"], atol=1e-5)
    assert path.is_dir() or str(tmp_path).encode() not in path.read_bytes()


def test_the_revision_is_recorded_and_a_later_run_needs_no_hub(photos, tmp_path, monkeypatch):
    snapshot = shutil.copytree(HUB / "vit", tmp_path / "0123abc")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, x, **k: str(snapshot / x))
    flags = {"dataset_dir": photos, "model_name": "hf://a/b", "max_number_of_steps": 0}
    tasks.train("classification", **flags, pretrained=True, train_dir=tmp_path / "a")
    assert yaml.safe_load((tmp_path / "a" / "run.yaml").read_text())["net"]["revision"] == "0123abc"
    monkeypatch.delattr(huggingface_hub, "hf_hub_download")
    registry._OF_HUBS.clear()
    tasks.train("classification", **flags, checkpoint_path=tmp_path / "a", train_dir=tmp_path / "b")
    assert_same_tensors(saved(tmp_path / "b"), saved(tmp_path / "a"))


def test_the_classes_are_named_by_the_models_files(photos):
    (answer,) = tasks.predict(
        images=photos / "train" / "red" / "0.png", model_name=HUB / "vit", pretrained=True
    )
    assert sorted(one.name for one in answer.classes) == ["ant", "bee", "cat"]


def edit(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda x: (x / "model.safetensors").rename(x / "pytorch_model.bin"), "can hold code"),
        (lambda x: (x / "model.safetensors").write_bytes(b"\0" * 99), "are damaged"),
        (lambda x: edit(x, model_type="resnet"), "no converter for"),
        (lambda x: edit(x, hidden_act="relu"), "its own hidden_act"),
        (lambda x: (x / "config.json").write_text("{"), "cut off"),
    ],
)
def test_a_model_that_cannot_be_converted_gets_a_short_message(spoil, said, tmp_path):
    spoil(folder := shutil.copytree(HUB / "vit", tmp_path / "model"))
    with pytest.raises(UserError, match=said):
        nets.build(str(folder), 3, pretrained=True)


def test_a_model_that_cannot_be_had_gets_the_cure(monkeypatch):
    with pytest.raises(UserError, match=r"--model_name=.* --pretrained"):
        tasks.load(checkpoint_path=HUB / "vit" / "model.safetensors")
    with pytest.raises(UserError, match="multiple of 4"):
        nets.build(str(HUB / "vit"), 3, input_shape=(10, 10, 3))
    with pytest.raises(UserError, match="Write hf://OWNER/NAME"):
        nets.build("hf://a/b/c", 3)
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(UserError, match=r'pip install ".\[hub\]"'):
        nets.build(str(HUB / "vit"), 3)
