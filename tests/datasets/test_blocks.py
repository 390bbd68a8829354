"""Parquet and WebDataset: their faults, and training on them a window of blocks at a time."""

import numpy as np
import pytest

from slimtrain import datasets
from slimtrain.datasets.readers import blocks, parquet_rows, tar_members
from slimtrain.errors import UserError
from slimtrain.model_deploy import InputContext
from tests.datasets.support import mask, plain, read_all, shown, write_parquet, write_tar
from tests.datasets.test_pipeline import take

COUNT = 240
# All are of one size, and so fill their blocks alike.
IMAGES = [plain(n, "BMP") + bytes(922) for n in range(COUNT)]


def write(root, kind, images=IMAGES, group=2):
    """The examples are sorted by class."""
    rows = [(n, image, n * 4 // len(images)) for n, image in enumerate(images)]
    if kind == "parquet":
        table = [{"image": image, "label": label} for _, image, label in rows]
        return write_parquet(root / "train.parquet", table, group=group)
    members = {}
    for n, image, label in rows:
        members |= {f"{n}.bmp": image, f"{n}.cls": b"%d" % label}
    return write_tar(root / "train-0.tar", members)


@pytest.fixture
def loads(monkeypatch):
    """Makes the window a sixth of the data. Has (block, bytes then held) for each one loaded."""
    monkeypatch.setattr(blocks, "WINDOW_BYTES", 40 << 10)
    monkeypatch.setattr(tar_members, "_IN_A_WINDOW", 8)
    monkeypatch.setattr(parquet_rows, "_IN_A_WINDOW_OF_A_COPY", 16)
    seen, load = [], blocks.BlockStore._load

    def noting(store, block):
        held = load(store, block)
        seen.append((block, sum(one.size for one in store._held.values())))
        return held

    monkeypatch.setattr(blocks.BlockStore, "_load", noting)
    return seen


@pytest.mark.parametrize(("kind", "group"), [("tar", None), ("parquet", 2), ("parquet", COUNT)])
def test_an_epoch_mixes_every_example_within_a_window(tmp_path, loads, kind, group):
    write(tmp_path, kind, group=group)
    source = datasets.open_split(tmp_path, None)
    loads.clear()
    batches = take(source, 40, batch_size=12)
    first, second = batches["id"].reshape(2, COUNT).astype(int)
    assert sorted(first) == sorted(second) == list(range(COUNT)) and list(first) != list(second)
    assert np.array_equal(batches["label"], batches["id"] // (COUNT // 4))
    # A fair draw of 12 has 3.87 of the 4 classes.
    assert np.mean([len(set(labels)) for labels in batches["label"]]) > 3.5
    assert max(held for _, held in loads) <= 50 << 10
    loads.clear()
    again = source.reader.subset(np.arange(COUNT))
    assert [again.encoded(n) for n in first] == [IMAGES[n] for n in first]
    assert len(loads) < 1.25 * len(set(again.store.of_example)) < COUNT
    resumed = take(source, 10, InputContext(first_step=15), batch_size=12)
    assert np.array_equal(resumed["id"], batches["id"][15:25])


def test_each_worker_takes_blocks_of_its_own(tmp_path, loads):
    source = datasets.open_split(write(tmp_path, "parquet").parent, None)
    ids = [take(source, 10, InputContext(2, n, 2), batch_size=12)["id"] for n in (0, 1)]
    assert sorted(np.ravel(ids)) == list(range(COUNT))
    assert not set(ids[0].ravel() // 2) & set(ids[1].ravel() // 2)


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_a_part_is_held_back_and_an_unreadable_image_is_named(tmp_path, loads, said, kind):
    path = write(tmp_path, kind, [b"junk" if n == 5 else IMAGES[n] for n in range(40)])
    parts = datasets.open_dataset(path).every_split(validation_fraction=0.25)
    loads.clear()
    found = [[int(one["image"].max()) for one in read_all(part)] for part in parts]
    assert sorted(found[0] + found[1]) == [n for n in range(40) if n != 5]
    assert f"skipping {path}, {'row ' * (kind == 'parquet')}5: it is no image" in said.text
    assert max(held for _, held in loads) < 5 << 10


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_a_cut_off_or_missing_shard_is_refused(tmp_path, kind):
    path = write(tmp_path, kind, IMAGES[:40])
    path = path.rename(path.with_name(f"train-00000-of-00002.{kind}"))
    with pytest.raises(UserError, match="one of 2 shards, of which 1 are there"):
        datasets.open_split(tmp_path, None)
    path.with_name(f"train-00001-of-00002.{kind}").write_bytes(path.read_bytes()[:1536])
    with pytest.raises(UserError, match=rf"00001-of-00002\.{kind} is cut off"):
        datasets.open_split(tmp_path, None)


def test_parquet_with_two_kinds_of_labels_asks_which(tmp_path, said):
    classes = {"fine": "abc", "coarse": "xy"}
    for split, labels in {"train": [2, 0, -1, 1], "test": [-1, -1]}.items():
        rows = [{"img": plain(n), "fine": k, "coarse": k // 2} for n, k in enumerate(labels)]
        write_parquet(tmp_path / f"{split}.parquet", rows, classes)
    with pytest.raises(UserError, match=r"several columns .*\n  --label_column=fine"):
        datasets.open_dataset(tmp_path)
    dataset = datasets.open_dataset(tmp_path, label_column="fine")
    assert (dataset.splits, shown(dataset.split())) == (["train"], [(0, "c"), (1, "a"), (3, "b")])
    assert "Left out: 1 image of train with no label" in said.text


def test_a_column_of_parquet_may_name_the_splits(tmp_path):
    rows = [
        {"image": plain(n), "label": "ab"[n % 2], "split": x}
        for n, x in enumerate(["train", "test"] * 2)
    ]
    source = datasets.open_split(write_parquet(tmp_path / "all.parquet", rows).parent, "test")
    assert shown(source) == [(1, "b"), (3, "b")]


def test_several_versions_in_one_folder_are_refused(tmp_path):
    for version in ("small", "large"):
        write(tmp_path / version, "parquet", IMAGES[:4])
    with pytest.raises(UserError, match="several versions of the data"):
        datasets.open_dataset(tmp_path)


@pytest.mark.parametrize("kind", ["tar", "parquet"])
def test_shards_may_hold_masks(tmp_path, kind):
    masks = [mask(*[[0, 0, 1, n]] * 4) for n in range(3)]
    if kind == "tar":
        images = {f"{n}.jpg": plain(n) for n in range(3)}
        write_tar(tmp_path / "train.tar", images | {f"{n}.seg.png": masks[n] for n in range(3)})
    else:
        pairs = (({"bytes": plain(n), "path": f"{n}.png"}, masks[n]) for n in range(3))
        write_parquet(tmp_path / "train.parquet", [{"image": a, "annotation": b} for a, b in pairs])
    source = datasets.open_dataset(tmp_path, None).split()
    found = [
        (one["image"].max(), one["label"][0, 3], source.id_of(one["index"]))
        for one in read_all(source)
    ]
    assert found == [(0, 0, "0"), (1, 1, "1"), (2, 2, "2")]
