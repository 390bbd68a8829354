import os
import shutil

import numpy as np
import pytest

from slimtrain import datasets
from slimtrain.datasets.dataset_factory import get_dataset
from slimtrain.datasets.labels import label_file
from slimtrain.datasets.readers import record_index
from slimtrain.errors import UserError
from tests.datasets.support import plain, read_all, record, write_records
from tests.support import REFERENCE, reference

DATA = REFERENCE / "datasets"
FACTS = reference("datasets/facts.json")
EXPECTED = reference("datasets/expected.json")
IMAGES = np.load(DATA / "images.npz")
SHARD = "flowers_train_00002-of-00005.tfrecord"


@pytest.fixture
def flowers(tmp_path):
    return shutil.copytree(
        DATA / "flowers", tmp_path / "flowers [v1]", copy_function=shutil.copyfile
    )


@pytest.mark.parametrize(("name", "split"), [(n, s) for n in EXPECTED for s in EXPECTED[n]])
def test_records_decode_as_the_originals_did(name, split):
    source = datasets.open_split(DATA / name, split, dataset_name=name)
    assert source.num_classes == len(source.class_names) == FACTS[name]["num_classes"]
    assert source.nominal_examples == FACTS[name]["split_sizes"][split]
    assert source.channels == FACTS[name]["image_shape"][2]
    for example, expected in zip(read_all(source), EXPECTED[name][split], strict=True):
        assert np.array_equal(example["image"], IMAGES[expected["image"]])
        assert example["label"] == expected["label"]
        assert expected["file"] in source.name_of(example["index"])


@pytest.mark.parametrize("name", FACTS)
def test_the_layout_and_the_held_out_split_are_detected(name):
    source = datasets.open_split(DATA / name, None, default_split="test")
    (split,) = set(EXPECTED[name]) - {"train"}
    assert source.split == split
    assert source.labels.tolist() == [example["label"] for example in EXPECTED[name][split]]
    assert source.nominal_examples == (50_000 if name == "imagenet" else None)


def test_labels_offset_shifts_labels_count_and_names():
    source = datasets.open_split(DATA / "imagenet", "train", labels_offset=1)
    labels = [example["label"] - 1 for example in EXPECTED["imagenet"]["train"]]
    assert [example["label"] for example in read_all(source)] == labels == source.labels.tolist()
    assert (source.num_classes, source.class_names[0]) == (1000, "class 1, thing 1")
    raised = datasets.open_split(DATA / "flowers", "train", labels_offset=-1)
    assert (raised.labels.min(), raised.num_classes, raised.class_names[1]) == (1, 6, "daisy")


@pytest.mark.parametrize(
    ("file", "name", "classes"),
    [
        ("train-00000-of-00001", None, 3),
        ("train-00000-of-00001", "imagenet", 1001),
        ("cifar10_train.tfrecord", None, 10),
        ("my_birds_train_00000-of-00001.tfrecord", None, 3),
        ("my_birds_train_00000-of-00001.tfrecord", "my_birds", 3),
    ],
)
def test_the_class_count_needs_no_label_file(tmp_path, file, name, classes):
    write_records(tmp_path / file, [record(0), record(2)])
    source = datasets.open_split(tmp_path, None, dataset_name=name)
    assert (source.num_examples, source.num_classes, source.class_names) == (2, classes, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"split": "test"}, "no split 'test'.*train, validation"),
        ({"dataset_name": "flower"}, "unknown dataset 'flower'. The nearest: flowers"),
        ({"dataset_name": "mnist"}, "no mnist records.*--dataset_name=flowers"),
        ({"labels_offset": 1}, "below --labels_offset=1.*\n.*00000-of-00005.tfrecord, record 1"),
        ({"dataset_dir": None}, "--dataset_dir"),
        ({"dataset_dir": DATA / "absent"}, "absent does not exist"),
        ({"dataset_dir": DATA / "facts.json"}, "is a file"),
    ],
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises(UserError, match=message):
        datasets.open_split(**{"dataset_dir": DATA / "flowers", "split": None, **arguments})


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-1],
        lambda data: data[:5],
        lambda data: data + b"\0",
        lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:],
        lambda data: b"<html>Not found</html>",
    ],
)
def test_a_damaged_file_is_named_even_after_it_was_indexed(flowers, damage):
    datasets.open_split(flowers, "train")
    (flowers / SHARD).write_bytes(damage((flowers / SHARD).read_bytes()))
    with pytest.raises(UserError, match=f"{SHARD} is cut off"):
        datasets.open_split(flowers, "train")


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (record(5), f"outside the 5 classes.*\n.*{SHARD}, record 1: label 5"),
        (record(-1), f"below 0.*\n.*{SHARD}, record 1: label -1"),
        (record(None), f"{SHARD}, record 1 has no single integer under 'image/class/label'"),
        (b"\xff\xff", f"{SHARD}, record 1 is no tf.train.Example"),
    ],
    ids=["too large", "negative", "no label", "no example"],
)
def test_a_bad_record_is_named(flowers, bad, message):
    write_records(flowers / SHARD, [record(0), bad])
    with pytest.raises(UserError, match=message):
        datasets.open_split(flowers, "train")


@pytest.mark.parametrize(
    "name",
    [
        "{}.tfrecord",
        "{}.record",
        "{}_00000-of-00001.tfrecords",
        "{}0.tfrec",
        "my.birds-{}.tfrecord-00000-of-00001",
        "birds-{}-0-of-1.tfrecord",
    ],
)
def test_records_under_other_usual_names(tmp_path, name):
    write_records(tmp_path / name.format("train"), [record(0), record(2)])
    write_records(tmp_path / name.format("Val"), [record(1)])
    assert datasets.open_split(tmp_path, None).labels.tolist() == [0, 2]
    assert datasets.open_split(tmp_path, None, default_split="test").labels.tolist() == [1]


def test_empty_data_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"holds no dataset.*It is empty"):
        datasets.open_split(tmp_path, None)
    write_records(tmp_path / "mnist_train.tfrecord", [])
    with pytest.raises(UserError, match=r"mnist_train\.tfrecord holds no records"):
        datasets.open_split(tmp_path, None)


def test_a_set_of_shards_must_be_whole(flowers):
    shutil.copy(flowers / SHARD, flowers / "flowers_train_00000-of-00001.tfrecord")
    with pytest.raises(UserError, match="of two conversions"):
        datasets.open_split(flowers, "train")
    (flowers / "flowers_train_00000-of-00001.tfrecord").unlink()
    (flowers / SHARD).unlink()
    with pytest.raises(UserError, match="one of 5 shards, of which 4 are there"):
        datasets.open_split(flowers, "train")
    assert datasets.open_split(flowers, "validation").num_examples
    for path in flowers.glob("*_train_*"):
        path.rename(str(path).replace("-of-00005", ""))
    assert datasets.open_split(flowers, "train").num_examples == 8


@pytest.mark.parametrize("kind", [datasets.Classes, datasets.Masks])
def test_an_empty_shard_is_refused_unless_the_split_is_tiny(tmp_path, kind):
    one = record(0, **{"segmentation/class/encoded": plain(1)})
    write_records(tmp_path / "train-00000-of-00002", [one] * 2)
    with pytest.raises(UserError, match="one of 2 shards"):
        datasets.open_dataset(tmp_path, kind).split()
    write_records(tmp_path / "train-00001-of-00002", [])
    assert datasets.open_dataset(tmp_path, kind).split().num_examples == 2
    write_records(tmp_path / "train-00000-of-00002", [one] * 11)
    with pytest.raises(UserError, match="00001-of-00002 holds no records"):
        datasets.open_dataset(tmp_path, kind).split()


def test_files_are_scanned_once_and_again_if_the_cache_is_damaged(flowers, tmp_path, monkeypatch):
    monkeypatch.setenv("SLIMTRAIN_CACHE", str(tmp_path / "cache"))
    labels = datasets.open_split(flowers, "train").labels.tolist()
    with monkeypatch.context() as patch:
        patch.delattr(record_index, "_scan")
        assert datasets.open_split(flowers, "train").labels.tolist() == labels
    (cache,) = (tmp_path / "cache" / "records").iterdir()
    good = cache.read_bytes()
    flips = [good[:i] + bytes([good[i] ^ 0x41]) + good[i + 1 :] for i in range(0, len(good), 7)]
    for damaged in [b"", good[:-9], *flips]:
        cache.write_bytes(damaged)
        assert datasets.open_split(flowers, "train").labels.tolist() == labels


def test_a_cache_that_cannot_be_written_does_no_harm(flowers, monkeypatch):
    monkeypatch.setenv("SLIMTRAIN_CACHE", str(flowers / "labels.txt" / "cache"))
    before = os.listdir(flowers)
    assert datasets.open_split(flowers, "train").num_examples == 10
    assert os.listdir(flowers) == before


def test_a_record_with_a_bad_image_is_named_and_skipped(tmp_path, said):
    raw = record(3, bytes(range(6)), format=b"raw", height=1, width=2)
    records = [record(0, b"junk"), record(1, plain(9, "TIFF")), record(2, b"", format=b"raw"), raw]
    write_records(tmp_path / "train-00000-of-00001", records)
    source = datasets.open_split(tmp_path, None)
    tiff, pixels = read_all(source)
    assert (tiff["label"], tiff["image"].max()) == (1, 9)
    assert pixels["image"].tolist() == [[[0, 1, 2], [3, 4, 5]]]
    assert np.array_equal(source.read_slowly(3)["image"], pixels["image"])
    assert "train-00000-of-00001, record 0: it is no image" in said.text


@pytest.mark.parametrize("case", reference("datasets/label_files.json"), ids=lambda c: c["text"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_label_files_read_as_in_the_original_but_for_line_ends(tmp_path, case, encoding):
    path = tmp_path / "labels.txt"
    path.write_bytes(case["text"].encode(encoding))
    # Where two lines had one label, the original hid the mistake.
    if case["text"].count("0:") > 1:
        with pytest.raises(UserError, match=r"line 2 of .*labels\.txt"):
            label_file.read(str(path))
    elif "error" in case:
        assert label_file.read(str(path)).in_order() == case["text"].split()
    else:
        expected = {int(label): name.rstrip("\r") for label, name in case["result"].items()}
        assert label_file.read(str(path)).names == expected


@pytest.mark.parametrize(("pattern", "count"), [(None, 10), ("flowers_%s_00000*", 2)])
def test_get_dataset_takes_slims_arguments(pattern, count):
    dataset = get_dataset("flowers", "train", str(DATA / "flowers"), pattern)
    assert (dataset.num_samples, dataset.num_classes) == (count, 5)
    assert dataset.labels_to_names[1] == "dandelion"
    first = next(iter(dataset.as_dataset()))
    assert set(first) == {"image", "label"}
    assert np.array_equal(first["image"], IMAGES["flowers/train/0"])
