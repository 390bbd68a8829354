"""Google's DeepLab checkpoint on other people's photos."""

import csv
import json

import numpy as np
import pytest
from PIL import Image

from slimtrain import eval_segmentation, train_segmentation, vis_segmentation
from slimtrain.learning import recalibration
from tests.support import words

CHECKPOINT = "checkpoints/deeplabv3_mnv2_dm05_pascal"
NET = {"model_variant": "mobilenet_v2", "depth_multiplier": 0.5}
# Read before this package's fixture lowers it.
ALL_EXAMPLES = recalibration.EXAMPLES


@pytest.mark.parametrize("stride", [16, pytest.param(8, marks=pytest.mark.slow)])
def test_it_scores_as_in_the_original(real, stride, tmp_path, capfd):
    flags = {"checkpoint_dir": real / CHECKPOINT, "dataset_dir": real / "voc_classes", **NET}
    eval_segmentation.main(words(flags | {"output_stride": stride, "eval_logdir": tmp_path}))
    runs = json.loads((real / "voc_classes/expected/metrics.json").read_text())["runs"]
    expected = runs[f"output_stride_{stride}"]
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert f"mIoU {metrics['miou']:.5f}" in capfd.readouterr().out
    print(f"stride {stride}: mIoU {metrics['miou']:.5f}")
    assert metrics["examples"] == 16
    for name in ("miou", "pixel_accuracy"):
        assert metrics[name] == pytest.approx(expected[name], abs=1e-3)
    with open(tmp_path / "confusion_matrix.csv") as file:
        confusion = np.int64([row[1:] for row in csv.reader(file)][1:])
    assert np.abs(confusion - expected["confusion_matrix"]).sum() <= 2e-3 * confusion.sum()


@pytest.mark.slow
@pytest.mark.parametrize("stride", [16, 8])
def test_it_gives_the_originals_masks(real, stride, tmp_path):
    flags = {"checkpoint_dir": real / CHECKPOINT, "dataset_dir": real / "voc_classes"}
    flags |= {"output_stride": stride, "vis_logdir": tmp_path, "also_save_raw_predictions": True}
    vis_segmentation.main(words(flags))
    masks = sorted((real / f"voc_classes/expected/output_stride_{stride}").glob("*.png"))
    ours = tmp_path / "raw_segmentation_results"
    same = [np.array(Image.open(m)) == np.array(Image.open(ours / m.name)) for m in masks]
    share = np.concatenate(same, axis=None).mean()
    print(f"stride {stride}: {share:.6%} of the pixels agree")
    assert len(masks) == 16
    assert share >= 0.999


@pytest.mark.slow
def test_it_learns_camvid(real, tmp_path, monkeypatch):
    monkeypatch.setattr(recalibration, "EXAMPLES", ALL_EXAMPLES)
    flags = {
        "dataset_dir": real / "camvid",
        "num_classes": 11,
        "ignore_label": 11,
        "tf_initial_checkpoint": real / CHECKPOINT,
        "preset": "finetune",
        "train_logdir": tmp_path,
        "seed": 0,
    }
    train_segmentation.main(words(flags))
    folders = {"checkpoint_dir": tmp_path, "eval_logdir": tmp_path, "dataset_dir": real / "camvid"}
    eval_segmentation.main(words(folders))
    assert json.loads((tmp_path / "metrics.json").read_text())["miou"] >= 0.45


@pytest.mark.slow
def test_todays_weights_learn_camvid_better(real, tmp_path):
    flags = {"dataset_dir": real / "camvid", "ignore_label": 11, "train_logdir": tmp_path}
    train_segmentation.main(words(flags | {"pretrained": True, "preset": "finetune", "seed": 0}))
    assert json.loads((tmp_path / "best" / "metrics.json").read_text())["miou"] >= 0.72
