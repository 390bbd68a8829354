"""Models from the Hugging Face Hub, against what PyTorch computes with them."""

import json
import shutil
import sys

import huggingface_hub
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
import yaml

from slimtrain import inspect_checkpoint, nets, tasks
from slimtrain.errors import UserError
from slimtrain.nets import registry
from tests.nets.hub_models import HUB, SEEDED, write_seeded
from tests.reference.hub import seeded
from tests.support import assert_same_tensors, saved

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
LARGE = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in ("timm/resnet50.a1_in1k", "google/vit-base-patch16-224")
]
HEADLESS = "google/vit-base-patch16-224-in21k"
MORE = [
    pytest.param(name, marks=pytest.mark.slow)
    for name in (
        *("microsoft/resnet-50", HEADLESS, "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"),
        *("timm/mobilenetv3_small_100.lamb_in1k", "timm/mobilenetv4_conv_small.e2400_r224_in1k"),
        *("timm/efficientnet_b0.ra_in1k", "timm/convnext_atto.d2_in1k"),
    )
]
QUICK = ("resnet10t", "mobilenetv3_small_050", "mobilenetv4_conv_small_050")


@pytest.fixture(autouse=True)
def no_model_is_known(monkeypatch):
    monkeypatch.setattr(registry, "_HUB_MODELS", {})


def gap(name, key, side):
    expected = np.load(HUB / "outputs.npz")[key]
    count = 0 if name.endswith((DINO, HEADLESS)) else expected.shape[1]
    model = nets.build(name, count, input_shape=(side, side, 3), pretrained=True)
    return np.abs(model(seeded.images(side, side), training=False)[0] - expected).max()


@pytest.mark.parametrize("side", [12, 16, 28])
@pytest.mark.parametrize("kind", ["vit", "deit", "dinov2", "dinov2_with_registers"])
def test_a_transformer_gives_pytorchs_logits_at_any_size(kind, side):
    assert gap(str(HUB / kind), f"{kind} {side}", side) < 1e-4


@pytest.mark.parametrize("name", [RESNET, DINO, *LARGE, *MORE])
def test_a_published_model_gives_pytorchs_outputs(name):
    assert gap(f"hf://{name}", name.replace("/", "--"), 224) < 1e-4


def marked(name):
    is_quick = name in QUICK or "model_type" in SEEDED[name]["config"]
    return pytest.param(name, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("name", [marked(name) for name in SEEDED])
def test_each_family_gives_pytorchs_outputs_on_seeded_weights(name, tmp_path):
    expected, (height, width) = np.array(SEEDED[name]["output"]), SEEDED[name]["sides"]
    count, folder = 3 if expected.shape[1] == 3 else 0, write_seeded(name, tmp_path)
    model = nets.build(folder, count, input_shape=(height, width, 3), pretrained=True)
    output, end_points = model(seeded.images(height, width), training=False)
    assert np.abs(expected[0] - expected[1]).max() > 3e-3, "the image has to matter"
    np.testing.assert_allclose(output, expected, rtol=0, atol=1e-4)
    for stride in () if nets.spec(folder).patch_size else (4, 8, 16, 32):
        assert end_points[f"stride_{stride}"].shape[1] == height // stride


@pytest.mark.parametrize("shape", [(28, 42, 3), (None, None, 3)])
def test_a_transformers_end_points_are_maps_of_its_patches(shape):
    model = nets.build(f"hf://{DINO}", 0, input_shape=shape, pretrained=True)
    run = tf.function(model, input_signature=[tf.TensorSpec((None, *shape))])
    end_points, expected = run(seeded.images(28, 42))[1], np.load(HUB / "outputs.npz")
    for name in ("block_3", "tokens"):
        patches = expected[name][:, 1:].reshape(2, 2, 3, 384)
        np.testing.assert_allclose(end_points[name], patches, rtol=0, atol=1e-4)


def test_shards_and_bfloat16_load(tmp_path):
    folder = shutil.copytree(HUB / "vit", tmp_path / "model")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    shards = {key: f"model-{i % 2}.safetensors" for i, key in enumerate(tensors)}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for dtype, within in (np.float32, (0, 1e-4)), (ml_dtypes.bfloat16, (1e-4, 0.1)):
        for shard in set(shards.values()):
            part = {key: x.astype(dtype) for key, x in tensors.items() if shards[key] == shard}
            safetensors.numpy.save_file(part, folder / shard)
        assert within[0] <= gap(str(folder), "vit 16", 16) < within[1]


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
    registry._HUB_MODELS.clear()
    if format == "tflite":
        tasks.train("classification", train_dir=run, max_number_of_steps=2)
        assert_same_tensors(saved(run), saved(tmp_path / "whole"))
        inspect_checkpoint.main([f"--checkpoint_path={run}"])
    image, path = photos / "train" / "red" / "0.png", tmp_path / f"m.{format}"
    (ours,) = tasks.predict(checkpoint_path=run, images=image)
    tasks.export(checkpoint_path=run, format=format, output_file=path)
    registry._HUB_MODELS.clear()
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
    registry._HUB_MODELS.clear()
    tasks.train("classification", **flags, checkpoint_path=tmp_path / "a", train_dir=tmp_path / "b")
    assert_same_tensors(saved(tmp_path / "b"), saved(tmp_path / "a"))


def test_the_classes_are_named_by_the_models_files(photos):
    (answer,) = tasks.predict(
        images=photos / "train" / "red" / "0.png", model_name=HUB / "vit", pretrained=True
    )
    assert sorted(one.name for one in answer.classes) == ["ant", "bee", "cat"]


def test_imagenets_classes_have_names_and_are_scored_by_their_numbers(photos, tmp_path):
    flags = {"model_name": f"hf://{RESNET}", "pretrained": True, "image_size": 32}
    (answer,) = tasks.predict(images=photos / "train" / "red" / "0.png", top_k=1000, **flags)
    names = {one.label: one.name for one in answer.classes}
    assert (names[0], names[999]) == (
        "tench, Tinca tinca",
        "toilet tissue, toilet paper, bathroom tissue",
    )
    for label in range(1000):
        (folder := tmp_path / f"validation/n{label:08}").mkdir(parents=True)
        shutil.copy(photos / "train" / "red" / "0.png", folder)
    flags["eval_image_size"] = flags.pop("image_size")
    assert tasks.evaluate(dataset_dir=tmp_path, eval_dir=tmp_path, **flags)[
        "Accuracy"
    ] == pytest.approx(1e-3)


def edit(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda x: (x / "model.safetensors").rename(x / "pytorch_model.bin"), "can hold code"),
        (lambda x: (x / "model.safetensors").write_bytes(b"\0" * 99), "are damaged"),
        (lambda x: edit(x, model_type="swin"), "no converter for"),
        (lambda x: edit(x, model_type="resnet"), "does not say what its net is"),
        (lambda x: edit(x, num_hidden_layers=1), "has no place"),
        (lambda x: edit(x, num_hidden_layers=3), "is missing"),
        (lambda x: edit(x, intermediate_size=4), "has another shape"),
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
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(UserError, match=r'pip install ".\[hub\]"'):
        nets.build(str(HUB / "vit"), 3, pretrained=True)
