"""`validation_fraction`: who is held back, and what may not change that."""

import os
import shutil

import numpy as np
import pytest

from slimtrain import datasets
from slimtrain.errors import UserError
from tests.datasets.support import (
    encode,
    mask,
    plain,
    read_all,
    record,
    write_files,
    write_pairs,
    write_records,
)


def noise(name):
    return np.random.default_rng(list(name.encode())).integers(256, size=(8, 8, 3), dtype=np.uint8)


def photos(root, **counts):
    names = [f"{name}/img_{n}.png" for name, count in counts.items() for n in range(count)]
    return write_files(root, {name: encode(noise(name)) for name in names})


def sides(folder, fraction=0.2):
    return [
        datasets.open_split(folder, None, default_split=split, validation_fraction=fraction)
        for split in ("train", "test")
    ]


def names(source):
    return {"/".join(source.name_of(i).split("/")[-2:]) for i in range(source.num_examples)}


def shades(source):
    return {int(example["image"][0, 0, 0]): int(example["label"]) for example in read_all(source)}


def test_each_class_gives_its_share_and_lies_on_both_sides(tmp_path):
    rest, held = sides(photos(tmp_path, a=100, b=1, c=2, d=30))
    assert (rest.split, held.split) == ("train", "validation")
    assert rest.class_names == held.class_names == ["a", "b", "c", "d"]
    assert len(names(rest) | names(held)) == rest.num_examples + held.num_examples == 133
    a, b, c, d = np.bincount(held.labels)
    assert (b, c) == (0, 1)
    assert abs(a - 20) <= 2 and abs(d - 6) <= 2


def test_no_file_changes_sides_as_files_and_classes_are_added(tmp_path):
    rest, held = map(names, sides(photos(tmp_path, b=20, d=20)))
    write_files(photos(tmp_path, a=10, b=60, c=5), [f"d/{letter}.png" for letter in "abcdexyz"])
    later_rest, later_held = map(names, sides(tmp_path))
    assert rest < later_rest and held < later_held


def test_a_larger_share_holds_the_smaller(tmp_path):
    photos(tmp_path, a=30, b=30)
    assert names(sides(tmp_path, 0.1)[1]) < names(sides(tmp_path, 0.3)[1])


def test_the_place_and_the_order_of_a_list_have_no_say(tmp_path, monkeypatch):
    first = photos(tmp_path / "first", a=20, b=20)
    held = names(sides(first)[1])
    second = shutil.copytree(first, tmp_path / "second")
    monkeypatch.chdir(second)
    assert names(sides(".")[1]) == held
    paths = sorted(second.glob("*/*.png"), reverse=True)
    for spell in (str, os.path.relpath):
        (second / "all.csv").write_text("".join(f"{spell(p)},{p.parent.name}\n" for p in paths))
        assert names(sides("all.csv")[1]) == held


def test_records_keep_their_side_when_they_are_written_again(tmp_path):
    def held_of(folder, order):
        folder.mkdir()
        write_records(folder / "own_train.tfrecord", [record(n % 2, plain(n)) for n in order])
        rest, held = map(shades, sides(folder, 0.3))
        assert rest | held == {n: n % 2 for n in order} and not rest.keys() & held.keys()
        return set(held)

    few, more = held_of(tmp_path / "a", range(30)), held_of(tmp_path / "b", range(60)[::-1])
    assert few == {shade for shade in more if shade < 30}


def test_a_split_of_its_own_is_not_overruled(tmp_path):
    photos(tmp_path / "training", a=5, b=5)
    write_files(tmp_path, ["test/unlabelled.png"])
    assert not datasets.has_held_out_split(tmp_path)
    assert sum(side.num_examples for side in sides(tmp_path)) == 10
    photos(tmp_path / "Val", b=1)
    assert datasets.has_held_out_split(tmp_path)
    with pytest.raises(UserError, match="its own held-out split, 'Val'"):
        sides(tmp_path)


@pytest.mark.parametrize("layout", ["masks", "list", "records", "records with -1"])
def test_a_test_split_without_labels_is_not_one_to_score(tmp_path, layout):
    kind = datasets.Masks if layout == "masks" else datasets.Classes
    if layout == "masks":
        write_pairs(tmp_path / "train", dict.fromkeys("abcdef", mask([0, 1])))
        write_files(tmp_path, ["test/images/1.png"])
    elif layout == "list":
        write_files(tmp_path, [f"{n}.png" for n in range(7)])
        (tmp_path / "train.csv").write_text("".join(f"{n}.png,{n % 2}\n" for n in range(6)))
        (tmp_path / "test.csv").write_text("6.png,-1\n")
    else:
        write_records(tmp_path / "train.tfrecord", [record(n % 2, plain(n)) for n in range(6)])
        write_records(tmp_path / "test.tfrecord", [record(-1 if "-1" in layout else None)])
    dataset = datasets.open_dataset(tmp_path, kind)
    assert (dataset.splits, dataset.held_out_split) == (["train"], None)
    assert sum(part.num_examples for part in dataset.every_split(validation_fraction=0.3)) == 6


@pytest.mark.parametrize(
    ("count", "fraction", "message"),
    [(5, 1, "share such as"), (5, -0.1, "share such as"), (1, 0.5, "has two images")],
)
def test_what_cannot_be_divided_is_refused(tmp_path, count, fraction, message):
    with pytest.raises(UserError, match=message):
        sides(photos(tmp_path, a=count, b=count), fraction)
