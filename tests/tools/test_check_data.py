import csv
import io
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from slimtrain import check_data
from slimtrain.tools.check_data import wrong_labels
from tests import tiny
from tests.datasets.support import mask, plain, write_files, write_pairs
from tests.support import refusal, words


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name):
    with open(f"data_check/{name}.csv", encoding="utf-8") as file:
        return list(csv.reader(file))


def sheet(**flags):
    check_data.main(words(flags))
    with open("data_check/samples.png", "rb") as file:
        return np.asarray(Image.open(io.BytesIO(file.read())))


def test_sound_data_is_counted_and_measured(photos, capfd):
    check_data.main(words({"dataset_dir": photos, "model_name": "tiny"}))
    counts = [[str(n), name, "8", "5"] for n, name in enumerate(["blue", "green", "red"])]
    assert table("classes") == [["label", "class", "train", "validation"], *counts]
    assert table("problems") == [["kind", "file", "detail"]]
    assert "14x12 (100%)  validation" in capfd.readouterr().out


def test_each_fault_is_named_and_fails_the_run(tmp_path, capfd):
    contents = {
        "train/a/1.png": plain(1),
        "train/a/2.png": plain(2),
        "train/a/again.png": plain(2),
        "train/=b/3.png": plain(3),
        "train/a/also.png": plain(3),
        "train/a/cut.png": plain(4)[:45],
        "train/a/Thumbs.db": b"no image",
        "val/a/leak.bmp": plain(1, "BMP"),
        "test/unlabelled.png": plain(5),
    }
    write_files(tmp_path / "in", contents)
    with pytest.raises(SystemExit, match="1"):
        check_data.main(["--dataset_dir=in", "--model_name=tiny"])
    assert {os.path.basename(file): kind for kind, file, _ in table("problems")[1:]} == {
        "cut.png": "unreadable",
        "leak.bmp": "in two splits",
        "also.png": "under two labels",
        "again.png": "repeated",
    }
    assert table("classes")[1:] == [["0", "'=b", "1", "0"], ["1", "a", "4", "1"]]
    output = capfd.readouterr().out
    assert "in/val/a/leak.bmp: in val, and in train as in/train/a/1.png" in output
    assert "val has no image of 1 class:\n  =b" in output


def test_a_held_back_part_is_checked_as_a_split(photos):
    archive = shutil.make_archive("in", "zip", photos / "train")
    sheet(dataset_dir=archive, model_name="tiny", validation_fraction=0.25)
    header, *rows = table("classes")
    assert header[2:] == ["train", "validation"]
    assert all(int(rest) + int(held) == 8 and 0 < int(held) < 4 for *_, rest, held in rows)


def test_the_sheet_follows_the_seed_and_the_trainers_flags(photos):
    flags = {"dataset_dir": photos, "model_name": "tiny", "splits": "validation"}
    first = sheet(**flags)
    assert np.array_equal(first, sheet(**flags))
    for change in ({"seed": 1}, {"randaugment_magnitude": 9}, {"mixup_alpha": 5}):
        assert not np.array_equal(first, sheet(**flags, **change))


def test_masks_are_counted_by_image_and_by_pixel(tmp_path, capfd):
    write_pairs(tmp_path / "in", {"a": mask([0, 1, 1, 255]), "b": mask([0, 0, 0, 0, 0])})
    sheet(dataset_dir="in", train_crop_size="9,9")
    assert table("classes")[1:] == [["0", "0", "2"], ["1", "1", "1"]]
    assert "1  25.0%  1\n" in capfd.readouterr().out
    flags = {"dataset_dir": "in", "model_name": "tiny"}
    assert "--model_name has no effect" in refusal(check_data, flags, capfd)


def test_wrong_flags_are_refused_before_the_work(photos, capfd):
    for flag, value in {"model_name": "tyni", "min_scale_factor": 1, "splits": "dev"}.items():
        message = refusal(check_data, {"dataset_dir": photos, flag: value}, capfd)
        assert flag in message or value in message
    assert not os.path.exists("data_check")


def test_wrong_labels_come_first_with_their_whole_names(tmp_path, tiny_run, capfd):
    folder = tiny.write_photos(tmp_path / "in", [("train", 15)])
    planted = {"red/a <b>long name.png": "blue", "green/visit/=1.png": "red"}
    (folder / "train/green/visit").mkdir()
    for name, truth in planted.items():
        (folder / "train" / truth / "0.png").rename(folder / "train" / name)
    write_files(folder, {"train/grey/alone.png": plain(128)})
    check_data.main(words({"dataset_dir": folder, "checkpoint_path": tiny_run}))
    header, *rows = table("wrong_labels")
    assert header == ["file", "label", "probability", "likeliest", "its probability"]
    assert {row[0]: row[3] for row in rows[:2]} == {
        f"{folder}/train/{name}": truth for name, truth in planted.items()
    }
    assert len(rows) == 45 and "Labels in doubt: 2 of 45" in capfd.readouterr().out
    page = (tmp_path / "data_check/wrong_labels.html").read_text()
    assert page.count("<img ") == 2 and str(tmp_path) not in page
    assert ">train/red/a &lt;b&gt;long name.png<" in page and ">train/green/visit/=1.png<" in page


def test_a_label_is_not_vouched_for_by_its_own_fold():
    random = np.random.default_rng(0)
    labels, folds = np.repeat([0, 1], [100, 10]), np.arange(110) % 5
    rows = random.normal(size=(110, 20)) + 2 * labels[:, None]
    # Three twins are wrong together, and a rare class is not doubted for being rare.
    rows[[0, 5, 10]] = rows[-1] + random.normal(size=20)
    doubts = wrong_labels.judge(rows, labels, folds)
    assert [doubt.example for doubt in doubts[:3]] == [0, 5, 10]
    assert all(doubt.likeliest == 1 for doubt in doubts if doubt.label == 1)


def test_weights_are_refused_where_there_are_no_classes_to_judge(tmp_path, tiny_run, capfd):
    write_files(tmp_path / "in", {"a.png": plain(1), "b.png": plain(2)})
    (tmp_path / "in/train.csv").write_text("file,size\na.png,1.5\nb.png,2.5\n")
    flags = {"dataset_dir": "in", "targets": "values", "checkpoint_path": tiny_run}
    assert "--checkpoint_path has no effect" in refusal(check_data, flags, capfd)
