"""Any classifier as the backbone, and a head that trains on cached features."""

import json
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
from PIL import Image

from slimtrain import datasets, nets, tasks, variables
from slimtrain.errors import UserError
from slimtrain.export.formats import FORMATS
from slimtrain.layers.batch_norms import batch_norms
from slimtrain.model_deploy import InputContext
from slimtrain.nets import registry
from slimtrain.nets.segmentation.any_backbone import OnGrid
from slimtrain.tasks.segmentation import features
from slimtrain.tasks.segmentation.segmenter import Segmenter
from tests.export.test_backbones import backbone
from tests.nets.hub_models import HUB, write_seeded
from tests.support import assert_same_tensors, saved, words
from tests.tasks.segmentation.support import training_options

KINDS = ("transformer", "hub", "zoo", "keras")
QUICK = {("transformer", "tflite", "float"), ("transformer", "onnx", "float")}
CELLS = [
    pytest.param(*cell, marks=() if cell in QUICK else pytest.mark.slow)
    for kind in KINDS
    for cell in [*((kind, name, "float") for name in FORMATS), (kind, "tflite", "int8")]
]


def keras_body(images):
    x = keras.layers.Conv2D(8, 3, 2, "same", activation="relu")(images)
    return keras.Model(images, keras.layers.Conv2D(8, 5, 4, activation="relu")(x))


@pytest.fixture(scope="module")
def train(shapes, tmp_path_factory):
    """Trains each run once."""
    folder = tmp_path_factory.mktemp("backbones")
    own = {"decoder_output_stride": 4, "decoder_filters": 8, "aspp_convs_filters": 8}
    choices = {
        "transformer": {"model_variant": HUB / "vit", "pretrained": True, "preset": "finetune"},
        "hub": {"model_variant": write_seeded("resnet", folder), "pretrained": True, **own},
        "zoo": {"model_variant": "mobilenet_v1", "depth_multiplier": 0.25, **own},
        "keras": {"model_variant": "mine", **own},
    }

    def train(kind, name="", **more):
        flags = {"dataset_dir": shapes, "train_crop_size": 33, "training_number_of_steps": 4}
        flags |= {"seed": 1, "train_logdir": folder / (kind + name), **choices[kind], **more}
        return tasks.train("segmentation", **flags)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_SPECS", dict(registry._SPECS))
        nets.register_backbone(backbone(keras_body))
        yield train


def test_the_preset_trains_only_the_head_of_a_transformer_and_resumes_exactly(train):
    whole = train("transformer")
    assert whole.options.cache_features and whole.options.output_stride == 8
    ours = saved(whole.checkpoint)
    published = variables.by_name(nets.build(str(HUB / "vit"), 0, pretrained=True))
    kept = {name: x.numpy() for name, x in published.items() if name in ours}
    assert len(kept) > 10 and "Hub/patches/weights/Adam" not in ours
    assert_same_tensors({name: ours[name] for name in kept}, kept)
    steady = {"learning_policy": "step", "slow_start_step": 0, "eval_every_n_steps": None}
    train("transformer", "resumed", training_number_of_steps=2, **steady)
    resumed, unbroken = (train("transformer", name, **steady) for name in ("resumed", "unbroken"))
    assert_same_tensors(saved(resumed.checkpoint), saved(unbroken.checkpoint))


@pytest.mark.parametrize("stride", [8, 16])
def test_a_crop_of_cached_features_lies_on_its_pixels_and_its_labels(stride):
    """Each pixel's label tells its place, and the whole image's map is what the cells must hold."""
    flags = {"model_variant": "mobilenet_v2", "depth_multiplier": 0.1, "output_stride": stride}
    options = training_options(flags | {"decoder_output_stride": 4, "train_crop_size": "17,33"})
    task = Segmenter(options, datasets.Masks(2), is_training=False)
    image = np.random.default_rng(0).integers(0, 256, (49, 65, 3), np.uint8)
    places = np.arange(49 * 65, dtype=np.int32).reshape(49, 65)
    source = datasets.Source(features.ArrayList([{"image": image, "label": places}]), "one")
    for name, x in variables.by_name(task.model).items():
        x.assign(x * 4 if name.endswith("weights") else x)
    cache = features.Features(task.model, options)
    make = cache.training_input(source, task.transform(False), batch_size=16, seed=0)
    batch = {name: x.numpy() for name, x in next(iter(make(InputContext()))).items()}
    rows, columns = np.divmod(batch["label"], 65)
    assert {*np.sign(columns[:, 0, 1] - columns[:, 0, 0])} == {-1, 1} and len({*rows[:, 0, 0]}) > 1
    np.testing.assert_array_equal(batch["image"], image[rows, columns])
    end_points = task.model(np.float32([image, image[:, ::-1]]))[1]
    maps = {"backbone": ("backbone", stride), "skip4": ("layer_4/depthwise_output", 4)}
    for name, (end_point, step) in maps.items():
        plain, mirrored = end_points[end_point].numpy()
        cells = rows[:, ::step, ::step] // step, columns[:, ::step, ::step] // step
        # Each crop holds the features of the image, or else those of its mirror image.
        fits = [
            np.isclose(batch[name], whole[cells], rtol=1e-3, atol=1e-3).all((1, 2, 3))
            for whole in (plain, mirrored[:, ::-1])
        ]
        assert (fits[0] != fits[1]).all() and 0 < fits[0].mean() < 1


@pytest.mark.parametrize(("size", "stride"), [((37, 49), 12), ((36, 50), 12), ((3, 5), 8)])
def test_the_centres_of_the_patches_reach_from_corner_to_corner(size, stride):
    ramp = np.broadcast_to(np.linspace(0, 1, size[1], dtype=np.float32)[:, None], (1, *size, 3))
    patched = OnGrid(stride, 15)(ramp).numpy()
    cells = [max(round((side - 1) / stride), 1) + 1 for side in size]
    assert patched.shape[1:3] == tuple(15 * count for count in cells)
    np.testing.assert_allclose(patched[0, 7, 7::15, 0], np.linspace(0, 1, cells[1]), atol=1e-6)


@pytest.mark.parametrize(("kind", "format", "precision"), CELLS)
def test_each_backbone_exports_what_it_predicts(kind, format, precision, train, shapes, tmp_path):
    run, path = train(kind).checkpoint, tmp_path / f"model.{format}"
    flags = {"quantize_delay_step": 0, "dataset_dir": shapes} if precision == "int8" else {}
    tasks.export(checkpoint_path=run, format=format, export_path=path, **flags)
    image = next(shapes.glob("images/val_*"))
    ours, theirs = (tasks.predict(checkpoint_path=x, images=image)[0] for x in (run, path))
    agreement = np.mean(ours.outputs["labels"] == theirs.outputs["labels"])
    assert agreement > (0.5 if precision == "int8" else 0.99)


def test_batch_norms_flags_reach_a_classifiers_own_layers():
    options = {"fine_tune_batch_norm": False, "batch_norm_decay": 0.5}
    norms = batch_norms(nets.build_segmentation("mobilenet_v1_025", 2, crop_size=33, **options))
    assert len(norms) > 27
    assert {(norm.decay, norm.moves_statistics) for norm in norms} == {(0.5, False)}


def test_a_run_of_the_classifier_picks_the_backbone(photos, shapes, tmp_path):
    flags = {"model_name": write_seeded("convnext", tmp_path), "train_image_size": 32}
    flags |= {"dataset_dir": photos, "train_dir": tmp_path / "a", "max_number_of_steps": 0}
    tasks.train("classification", **flags, pretrained=True)
    start = {"dataset_dir": shapes, "tf_initial_checkpoint": tmp_path / "a", "preset": "finetune"}
    start |= {"train_logdir": tmp_path / "b", "training_number_of_steps": 0}
    with pytest.raises(UserError, match="Leave out --model_variant"):
        tasks.train("segmentation", **start, model_variant=HUB / "vit")
    trained = tasks.train("segmentation", **start, recalibrate_batch_norm=False)
    assert trained.options.model_variant == flags["model_name"]
    ours, theirs = saved(trained.checkpoint), saved(tmp_path / "a")
    body = [name for name in theirs if name.startswith("Hub/st") and "RMSProp" not in name]
    assert body and all(np.array_equal(ours[name], theirs[name]) for name in body)
    assert "aspp0/weights" in ours


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model_variant": "cifarnet"}, "cannot segment"),
        ({"model_variant": "mobilenet_v1_025", "output_stride": 8}, "its own stride of 32"),
        ({"model_variant": "xception_71", "pretrained": True}, "no published"),
        ({"pretrained": True}, "Add --model_variant"),
        ({"cache_features": True}, "without --tf_initial_checkpoint"),
        (
            {"model_variant": HUB / "vit", "pretrained": True, "cache_features": True}
            | {"color_jitter": 0.5},
            "--color_jitter has no effect with --cache_features",
        ),
    ],
)
def test_what_cannot_work_says_why(flags, message, shapes, tmp_path):
    with pytest.raises(UserError, match=message):
        tasks.train("segmentation", dataset_dir=shapes, train_logdir=tmp_path, **flags)


def test_features_that_do_not_fit_in_memory_are_not_cached(train, monkeypatch):
    monkeypatch.setattr(features, "free_bytes", lambda: 1000)
    assert not train("transformer", "large", dry_run=True).options.cache_features
    with pytest.raises(UserError, match="do not fit in memory"):
        train("transformer", "large", cache_features=True)


def test_a_few_huge_photos_are_scaled_down_for_a_transformer(train, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    for path in (next(data.glob(f"{folder}/train_*0.*")) for folder in ("images", "masks")):
        Image.open(path).resize((4900, 4100), Image.Resampling.NEAREST).save(path)
    assert train("transformer", "huge", dataset_dir=data).options.largest_side == 73


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        {"num_clones": 2, "clone_on_cpu": True, "moving_average_decay": 0.9},
        {"precision": "mixed_bfloat16", "save_summaries_images": True},
        {"precision": "mixed_bfloat16", "cache_features": False},
        {"jit_compile": True, "gradient_accumulation_steps": 2},
        {"quantize_delay_step": 0},
    ],
)
def test_a_transformer_trains_with_the_other_features(flags, shapes, tmp_path):
    flags |= {"model_variant": HUB / "vit", "pretrained": True, "preset": "finetune"}
    flags |= {"dataset_dir": shapes, "train_logdir": tmp_path, "training_number_of_steps": 2}
    program = [sys.executable, "-m", "slimtrain.train_segmentation"]
    subprocess.run([*program, *words(flags)], check=True)
    assert 0 < json.loads((tmp_path / "best" / "metrics.json").read_text())["miou"] < 1
