import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from slimtrain import eval_segmentation, export_segmentation, train_segmentation
from slimtrain.checkpoints.selection import SHADOW_SUFFIX
from slimtrain.learning.recalibration import RAW_SUFFIX
from tests.support import assert_same_tensors, logged, refusal, saved, words


def train(flags, **changes):
    train_segmentation.main(words(flags | changes))
    return saved((flags | changes)["train_logdir"])


def test_a_run_leaves_its_checkpoints_figures_and_pictures(run):
    tensors = saved(run)
    assert tensors["global_step"] == 6
    for suffix in ("/Momentum", SHADOW_SUFFIX):
        assert f"ressep/logits/weights{suffix}" in tensors
    assert any(name.endswith(RAW_SUFFIX) for name in tensors)
    lines = logged(run)
    rates = [line["learning_rate"] for line in lines if "cross_entropy" in line]
    np.testing.assert_allclose(rates, 0.05 * (1 - np.arange(6) / 6) ** 0.9, rtol=1e-5)
    scores = [line["validation/miou"] for line in lines if "validation/miou" in line]
    assert len(scores) == 2
    assert json.loads((run / "best/metrics.json").read_text())["miou"] == pytest.approx(max(scores))
    events = b"".join(path.read_bytes() for path in run.glob("events.*"))
    assert all(f"samples/{tag}".encode() in events for tag in ("image", "label", "semantic"))


def test_a_run_resumes_exactly_from_its_folder_alone(run, tmp_path, capfd):
    for path in [*run.glob("model.ckpt-3.*"), run / "run.yaml"]:
        shutil.copy(path, tmp_path)
    resumed = train({"train_logdir": tmp_path, "eval_every_n_steps": ""})
    assert "warning" not in capfd.readouterr().err
    assert_same_tensors(resumed, saved(run))


def test_frozen_batch_norm_keeps_its_statistics_and_trains_its_scale(run, flags, tmp_path, capfd):
    del flags["model_variant"], flags["filter_depth_multiplier"], flags["moving_average_decay"]
    changes = {"fine_tune_batch_norm": False, "train_batch_size": 1, "training_number_of_steps": 2}
    after = train(flags, tf_initial_checkpoint=run, profile_logdir=tmp_path / "profile", **changes)
    before, norm = saved(run), "ressep/conv1/BatchNorm"
    assert after["global_step"] == 2
    np.testing.assert_array_equal(after[f"{norm}/moving_mean"], before[f"{norm}/moving_mean"])
    assert (after[f"{norm}/gamma"] != before[f"{norm}/gamma"]).any()
    assert not any(name.endswith(RAW_SUFFIX) for name in after)
    assert list((tmp_path / "profile").rglob("*.xplane.pb"))
    folders = {"checkpoint_dir": flags["train_logdir"], "eval_logdir": tmp_path / "eval"}
    eval_segmentation.main(words(folders | {"dataset_dir": flags["dataset_dir"]}))
    assert "warning" not in capfd.readouterr().err


def test_doubtful_flags_get_a_warning(flags, capfd):
    idle = {"keep_aspect_ratio": False, "startup_delay_steps": 1, "learning_rate_decay_step": 5}
    flags |= {"training_number_of_steps": 0, "recalibrate_batch_norm": False}
    train(flags, train_batch_size=1, batch_norm_decay=0.9, **idle)
    output = capfd.readouterr().err
    assert all(f"warning: --{name} has no effect" in output for name in idle)
    assert "warning: batch norm sees 1 image at a time" in output
    assert "warning: DeepLab ignored --batch_norm_decay" in output


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"dataset_dir": ""}, "--dataset_dir"),
        ({"num_clones": 2, "clone_on_cpu": True, "train_batch_size": 3}, "a multiple of 2"),
        ({"label_weights": "1,2"}, "has 2 values, and the data has 4 classes"),
        ({"top_k_percent_pixels": 0}, "leaves no pixel"),
        ({"num_classes": 3}, "masks/train_000.png: label 3"),
        ({"atrous_rates": 6}, "jitnet has no option atrous_rates"),
        ({"min_scale_factor": 3}, "error: there are no scales from 3 to 2"),
        ({"tf_initial_checkpoint": "/no/such/model.ckpt"}, "/no/such"),
    ],
)
def test_a_mistake_is_refused_before_any_step(flags, changes, said, capfd):
    assert said in refusal(train_segmentation, flags | changes, capfd)
    assert not list(flags["train_logdir"].glob("model.ckpt*"))


@pytest.mark.parametrize("fault", ["missing", "smaller", "white"])
def test_a_bad_mask_is_named(flags, fault, tmp_path, capfd):
    data = shutil.copytree(flags["dataset_dir"], tmp_path / "data")
    mask = data / "masks/train_002.png"
    mask.unlink()
    if fault != "missing":
        Image.new("L", *{"smaller": ((9, 9), 0), "white": ((49, 41), 254)}[fault]).save(mask)
    assert "train_002" in refusal(train_segmentation, flags | {"dataset_dir": data}, capfd)


def test_other_classes_are_refused_with_the_cure(run, flags, tmp_path, capfd):
    flags |= {"num_classes": 6}
    said = refusal(train_segmentation, flags | {"tf_initial_checkpoint": run}, capfd)
    assert "has 4 classes and the data has 6" in said
    assert "--initialize_last_layer=false --last_layers_contain_logits_only=true" in said
    used = shutil.copytree(run, tmp_path / "used")
    said = refusal(train_segmentation, flags | {"train_logdir": used}, capfd)
    assert "with 4 classes, and the data has 6. Train into a new --train_logdir" in said


@pytest.mark.slow
def test_a_quantised_deeplab_trains_and_exports_as_int8(shapes, tmp_path, capfd):
    net = {"depth_multiplier": 0.25, "atrous_rates": 2, "decoder_output_stride": 4}
    flags = {"dataset_dir": shapes, "train_logdir": tmp_path, "train_crop_size": 33, "seed": 0}
    train(flags | net, quantize_delay_step=1, training_number_of_steps=3)
    path = tmp_path / "model.tflite"
    exporting = {"checkpoint_path": tmp_path, "export_path": path, "format": "tflite"}
    export_segmentation.main(words(exporting | {"quantize_delay_step": 0}))
    assert "the ranges that training found" in capfd.readouterr().err
    weights = [v.size for n, v in saved(tmp_path).items() if n.endswith("weights")]
    assert path.stat().st_size < 2 * sum(weights)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"precision": "mixed_bfloat16", "optimizer": "rmsprop"},
        {"jit_compile": True, "steps_per_execution": 2},
        {"gradient_accumulation_steps": 2, "optimizer": "adam", "trainable_scopes": "ressep/log"},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_the_classifiers_ways_to_train_work_too(flags, changes):
    flags |= {"training_number_of_steps": 2, "recalibrate_batch_norm": False}
    assert train(flags, **changes)["global_step"] == 2
    assert all(tf.math.is_finite(line["total_loss"]) for line in logged(flags["train_logdir"]))
