import json
import re
import shlex

import numpy as np
import pytest
import yaml
from PIL import Image

from slimtrain import eval_image_classifier
from slimtrain import train_image_classifier as program
from slimtrain.tasks import presets
from tests import tiny
from tests.support import assert_same_tensors, refusal, saved, words

TWO = {"dark": (9, 9, 9), "light": (240, 240, 240)}


@pytest.fixture
def flags(tiny_run, tmp_path):
    data = tiny.write_photos(tmp_path / "data", [("all", 20)], TWO) / "all"
    places = {"dataset_dir": data, "checkpoint_path": tiny_run, "train_dir": tmp_path / "run"}
    return places | {"preset": "finetune", "seed": 1}


def choices(output):
    (line,) = re.findall("The preset chose: (.*)", output)
    return dict(word.removeprefix("--").split("=", 1) for word in shlex.split(line))


def planned(flags, capfd, **changes):
    capfd.readouterr()
    program.main(words(flags | {"dry_run": True} | changes))
    return choices(capfd.readouterr().out)


def test_its_record_its_printed_flags_and_a_resume_all_repeat_it(flags, tmp_path, capfd):
    flags |= {"max_number_of_steps": 4, "save_interval_steps": 2, "eval_every_n_steps": 4}
    program.main(words(flags))
    chosen, folder = choices(capfd.readouterr().err), flags["train_dir"]
    assert chosen["checkpoint_exclude_scopes"] == "Tiny/Logits"
    assert (chosen["model_name"], chosen["train_image_size"]) == ("tiny", "10")
    assert chosen["validation_fraction"] == "0.15"
    assert (folder / "best").exists()
    expected = saved(folder)

    program.main(words({"config": folder / "run.yaml", "train_dir": tmp_path / "config"}))
    program.main(words(flags | chosen | {"preset": "", "train_dir": tmp_path / "pasted"}))
    for path in [*folder.glob("model.ckpt-4.*"), folder / "checkpoint"]:
        path.unlink()
    program.main(words(flags))
    assert "Resuming" in capfd.readouterr().err
    for run in ("config", "pasted", "run"):
        assert_same_tensors(saved(tmp_path / run), expected)


def test_the_user_wins_and_the_rest_follows(flags, tmp_path, capfd):
    (config := tmp_path / "flags.yaml").write_text(yaml.safe_dump({"optimizer": "momentum"}))
    chosen = planned(flags, capfd, config=config, batch_size=4, eval_every_n_steps="", num_epochs=3)
    assert (chosen["freeze_batch_norm"], chosen["warmup_epochs"]) == ("true", "0.3")
    assert float(chosen["learning_rate"]) < 1e-4
    assert "freeze_batch_norm" not in planned(flags, capfd, batch_size=4, learning_rate=0.001)
    assert not chosen.keys() & {"optimizer", "weight_decay", "num_epochs", "validation_fraction"}


def test_the_rate_follows_the_size_of_the_weights(flags, tiny_run, capfd):
    kernels = ("Tiny/conv1/weights", "Tiny/sep2/pointwise_weights", "Tiny/Logits/weights")
    size = np.median([np.sqrt(np.mean(saved(tiny_run)[name] ** 2)) for name in kernels])
    assert float(planned(flags, capfd)["learning_rate"]) == pytest.approx(
        presets.RATE_OVER_WEIGHT * size, rel=0.05
    )


def test_a_head_stays_only_for_its_own_classes(flags, photos, tmp_path, capfd):
    assert not planned(flags, capfd, dataset_dir=photos).keys() & {
        "checkpoint_exclude_scopes",
        "validation_fraction",
    }
    others = tiny.write_photos(tmp_path / "others", colours=TWO | {"grey": (99, 99, 99)})
    assert planned(flags, capfd, dataset_dir=others)["checkpoint_exclude_scopes"] == "Tiny/Logits"


@pytest.mark.parametrize(
    ("side", "mode", "augmentation"),
    [(28, "L", "shift"), (32, "RGB", "shift"), (90, "L", "shift"), (90, "RGB", "crop_and_flip")],
)
def test_only_photos_are_cropped_and_mirrored(side, mode, augmentation, flags, capfd):
    for path in flags["dataset_dir"].glob("*/*.png"):
        Image.open(path).resize((side, side)).convert(mode).save(path)
    chosen = planned(flags, capfd)
    assert chosen["augmentation"] == augmentation
    assert ("cutmix_alpha" in chosen) == (augmentation == "crop_and_flip")


def test_few_images_train_only_the_head_and_that_run_goes_no_further(flags, photos, capfd):
    flags["dataset_dir"] = photos
    program.main(words(flags))
    assert "Only the head is fitted. The body would need more images" in capfd.readouterr().err
    assert json.loads((flags["train_dir"] / "best" / "metrics.json").read_text())["Accuracy"] == 1
    assert "a new --train_dir" in refusal(program, flags | {"num_epochs": 3}, capfd)


def test_a_net_that_the_checkpoint_is_not_of_is_refused(flags, capfd):
    assert "Leave out --model_name" in refusal(program, flags | {"model_name": "lenet"}, capfd)


@pytest.mark.slow
def test_it_learns_the_flowers(real, tmp_path):
    data, scores = {"dataset_dir": real / "flowers"}, []
    weights = real / "checkpoints" / "mobilenet_v1_0.25_128" / "mobilenet_v1_0.25_128.ckpt"
    for seed in (1, 2, 3):
        folder = tmp_path / str(seed)
        start = {"checkpoint_path": weights, "preset": "finetune", "seed": seed}
        program.main(words(data | start | {"train_dir": folder}))
        best = {"checkpoint_path": folder / "best", "eval_dir": folder}
        eval_image_classifier.main(words(data | best))
        scores.append(json.loads((folder / "metrics.json").read_text())["Accuracy"])
    assert np.mean(scores) >= 0.83
