"""Twins, patients and clips stay on one side: of what is held back, and of each fold."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from slimtrain import check_data, datasets
from slimtrain.datasets.splits.image_set import ImageSet
from slimtrain.errors import UserError
from tests.datasets import support
from tests.datasets.support import encode, write_files, write_lines

SCENES, VIEWS = 24, 3


def scene(number, side=96):
    pixels = np.random.default_rng(number).integers(256, size=(6, 6, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((side, side), Image.Resampling.BICUBIC)


TWINS = {
    "copies": lambda image, n: encode(image),
    "resized": lambda image, n: encode(image.resize((96 >> n, 96 >> n))),
    "recompressed": lambda image, n: encode(image, "JPEG", quality=90 - 35 * n),
    "frames": lambda image, n: encode(image.crop((2 * n, n, 88 + 2 * n, 88 + n))),
    "mirrored": lambda image, n: encode(ImageOps.mirror(image) if n else image.convert("L")),
}


def write_twins(root, kind):
    pairs = ((k, n) for k in range(SCENES) for n in range(VIEWS))
    files = {f"{'ab'[k % 2]}/{k * VIEWS + n}.png": TWINS[kind](scene(k), n) for k, n in pairs}
    return write_files(root, files)


def numbers(source):
    names = (source.name_of(index) for index in range(source.num_examples))
    return {int(name.rpartition("/")[2].removesuffix(".png")) for name in names}


def sides(dataset, **how):
    return [dataset.split(name, **how) for name in ("train", "validation")]


@pytest.mark.parametrize("kind", TWINS)
def test_twins_are_held_back_together(tmp_path, kind):
    def scenes(**flags):
        dataset = datasets.open_dataset(tmp_path, **flags)
        return ({n // VIEWS for n in numbers(x)} for x in sides(dataset, validation_fraction=0.25))

    write_twins(tmp_path, kind)
    rest, held = scenes()
    assert not rest & held and 2 <= len(held) <= SCENES / 2
    dataset = datasets.open_dataset(tmp_path)
    assert len(set(dataset.groups(dataset.split()))) == SCENES
    rest, held = scenes(group_by="nothing")
    assert rest & held


def test_images_from_a_fixed_camera_can_still_be_divided(tmp_path):
    views = {f"{'ab'[n % 2]}/{n}.png": encode(scene(0, 60 + n)) for n in range(20)}
    rest, held = sides(datasets.open_dataset(write_files(tmp_path, views)), validation_fraction=0.2)
    assert rest.labels_in_use == held.labels_in_use == [0, 1]


def test_a_run_keeps_its_images_and_trains_on_no_new_twin_of_them(tmp_path):
    write_twins(tmp_path, "frames")
    rest, held = sides(datasets.open_dataset(tmp_path), validation_fraction=0.25)
    before, new = ImageSet.read(held.reader), min(numbers(held)) // VIEWS
    write_files(tmp_path, {"a/1000.png": encode(scene(new)), "a/1001.png": encode(scene(99))})
    later = sides(datasets.open_dataset(tmp_path), validation_fraction=0.25, held_back=before)
    assert list(map(numbers, later)) == [numbers(rest) | {1001}, numbers(held)]


def write_patients(root, layout):
    """Twelve patients have four images each, of both classes. An image's shade is its number."""
    rows = [(support.plain(n), n % 2, f"p{n // 4}") for n in range(48)]
    if layout == "parquet":
        content = [{"image": image, "label": k, "patient": who} for image, k, who in rows]
        support.write_parquet(root / "train.parquet", content)
    elif layout == "webdataset":
        members = {}
        for n, (image, k, who) in enumerate(rows):
            text = json.dumps({"label": k, "patient": who}).encode()
            members |= {f"{who}_{n}.png": image, f"{who}_{n}.json": text}
        support.write_tar(root / "train-0.tar", members)
    elif layout == "records":
        content = [support.record(k, image, patient=who.encode()) for image, k, who in rows]
        support.write_records(root / "train.tfrecord", content)
    else:
        paths = [f"{'ab'[k]}/{x}/visit{n % 4}/{x}_{n}.png" for n, (_, k, x) in enumerate(rows)]
        write_files(root, {path: row[0] for path, row in zip(paths, rows, strict=True)})
        lines = (f"{who}_{n},{who}" for n, (*_, who) in enumerate(rows))
        write_lines(root, "info.csv", ["image_id,Patient ID", *lines])
    return root


def patients(source):
    return {shade // 4 for shade, _ in support.shown(source)}


@pytest.mark.parametrize(
    ("layout", "group_by"),
    [
        *(("folders", x) for x in ("folder", "patient_id", r"^p\d+", r"/p(\d+)/")),
        *(("webdataset", x) for x in ("patient", r"^(\w+?)_")),
        ("parquet", "patient"),
        ("records", "image/patient"),
    ],
)
def test_a_patient_lies_on_one_side(tmp_path, layout, group_by):
    dataset = datasets.open_dataset(write_patients(tmp_path, layout), group_by=group_by)
    rest, held = map(patients, sides(dataset, validation_fraction=0.25))
    assert not rest & held and len(rest | held) == len(set(dataset.groups(dataset.split()))) == 12


@pytest.mark.parametrize(
    ("layout", "group_by", "message"),
    [
        ("folders", "clinic", "no column 'clinic'"),
        ("folders", "^p1_", "does not fit 44 names"),
        ("folders", "(p", "no regular expression"),
        ("parquet", "folder", "puts none of .* in a group"),
    ],
)
def test_a_grouping_that_does_not_fit_is_refused(tmp_path, layout, group_by, message):
    dataset = datasets.open_dataset(write_patients(tmp_path, layout), group_by=group_by)
    with pytest.raises(UserError, match=message):
        dataset.split(validation_fraction=0.25)


@pytest.mark.parametrize(("group_by", "count"), [(None, 5), ("folder", 3)])
def test_folds_hold_each_image_once_and_each_class_evenly(tmp_path, group_by, count):
    dataset = datasets.open_dataset(write_patients(tmp_path, "folders"), group_by=group_by)
    pairs = [sides(dataset, fold=(n, count)) for n in range(count)]
    whole = support.shown(dataset.split())
    assert sorted(one for _, held in pairs for one in support.shown(held)) == whole
    assert np.ptp([np.bincount(held.labels) for _, held in pairs]) <= 1
    for rest, held in pairs:
        assert sorted(support.shown(rest) + support.shown(held)) == whole
        assert not (group_by and patients(rest) & patients(held))
    with pytest.raises(UserError, match="cannot make 50 folds"):
        dataset.split(fold=(0, 50))


def test_check_data_finds_near_copies_and_groups_in_two_splits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {f"in/train/{'ab'[n % 2]}/p{n}_1.png": encode(scene(n)) for n in range(8)}
    files["in/train/a/p0_2.png"] = encode(scene(0), "JPEG")
    files["in/val/a/p9_1.png"] = encode(scene(2, 50))
    files["in/val/b/p3_2.png"] = encode(scene(9))
    write_files(tmp_path, files)
    with pytest.raises(SystemExit, match="1"):
        check_data.main(["--dataset_dir=in", "--model_name=tiny", r"--group_by=^p\d+"])
    lines = (tmp_path / "data_check/problems.csv").read_text().splitlines()[1:]
    assert dict(line.split(",")[:2] for line in lines) == {
        "group in two splits": "in/val/b/p3_2.png",
        "near copy in two splits": "in/val/a/p9_1.png",
        "near copy": "in/train/a/p0_2.png",
    }


def test_different_flowers_are_no_twins(real):
    dataset = datasets.open_dataset(real / "flowers")
    source = dataset.split()
    groups = dataset.groups(source)
    together = np.flatnonzero(np.bincount(groups)[groups] > 1)
    # These are two shots in a row.
    assert {source.name_of(n).rpartition("/")[2][:10] for n in together} == {
        "4933823922",
        "4933824012",
    }


def test_patients_under_each_class_are_not_taken_for_versions_or_labels(tmp_path):
    dataset = datasets.open_dataset(write_patients(tmp_path, "folders"))
    assert dataset.split().class_names == ["a", "b"]
