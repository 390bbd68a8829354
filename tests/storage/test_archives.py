"""An archive as `dataset_dir`."""

import json
import os
import shutil
import stat
import subprocess
import sys
import zipfile

import pytest

from slimtrain import datasets
from slimtrain.errors import UserError
from slimtrain.storage import archives
from tests.datasets.support import (
    mask,
    plain,
    read_all,
    record,
    write_files,
    write_pairs,
    write_records,
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SLIMTRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache/archives"


def pack(folder, kind="zip", top=True):
    places = (folder.parent, folder.name) if top else (folder, ".")
    return shutil.make_archive(folder.parent / "packed", kind, *places)


def zipped(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return path


def content(source):
    return [(one["image"].max(), source.class_names[one["label"]]) for one in read_all(source)]


@pytest.mark.parametrize("top", [True, False])
@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_class_folders_are_found_in_any_archive(tmp_path, kind, top):
    names = ["train/é/1.png", "train/花/2.png", "val/花/3.png"]
    archive = pack(write_files(tmp_path / "license_plates", names), kind, top)
    assert datasets.open_dataset(archive).splits == ["train", "val"]
    assert datasets.has_held_out_split(archive)
    source = datasets.open_split(archive, "val")
    assert (source.labels.tolist(), source.class_names) == ([1], ["é", "花"])


@pytest.mark.parametrize("name", ["train.csv", "labels.csv"])
def test_a_list_is_found_whatever_it_is_called(tmp_path, name):
    write_files(tmp_path / "in", ["images/1.png", "images/2.png"])
    (tmp_path / "in" / name).write_text("1.png,b\n2.png,a\n")
    assert content(datasets.open_split(pack(tmp_path / "in"), None)) == [(0, "b"), (1, "a")]


def test_records_and_masks_are_found(tmp_path):
    write_files(tmp_path / "records", {"labels.txt": b"0:a\n1:b\n"})
    write_records(tmp_path / "records/own_train.tfrecord", [record(1, plain(7))])
    assert content(datasets.open_split(pack(tmp_path / "records"), None)) == [(7, "b")]
    archive = pack(write_pairs(tmp_path / "masked", {"a": mask([0, 1, 2])}), "gztar")
    assert read_all(datasets.open_segmentation(archive, None))[0]["label"].tolist() == [[0, 1, 2]]


def test_what_macos_and_windows_put_in_a_zip_is_understood(tmp_path):
    litter = {"__MACOSX/in/a/._1.png": b"x", ".DS_Store": b"x", "README.md": b"x", "in\\a\\": b""}
    path = zipped(tmp_path / "z", litter | {"in\\a\\1.png": plain(1), "in/caf??/2.png": plain(2)})
    path.write_bytes(path.read_bytes().replace(b"caf??", "café".encode()))
    assert content(datasets.open_split(path, None)) == [(1, "a"), (2, "café")]


def test_an_archive_holds_back_what_its_folder_does(tmp_path):
    folder = write_files(tmp_path / "in", [f"{c}/{n}.png" for c in "ab" for n in range(10)])
    sources = [
        datasets.open_split(path, "val", validation_fraction=0.3) for path in (folder, pack(folder))
    ]
    assert content(sources[0]) == content(sources[1])


def link():
    member = zipfile.ZipInfo("a/1.png")
    member.external_attr = stat.S_IFLNK << 16
    return member


@pytest.mark.parametrize("name", ["../../../../escaped", "a\\..\\..\\..\\..\\..\\escaped", link()])
def test_a_zip_cannot_reach_outside(tmp_path, cache, name):
    with pytest.raises(UserError, match="not safe to unpack"):
        datasets.open_split(zipped(tmp_path / "z", {"b/1.png": plain(0), name: b"x"}), None)
    assert not any(cache.iterdir()) and not any(tmp_path.rglob("escaped"))


@pytest.mark.parametrize("spelled", ["{}/private.png", "../../../private.png"])
def test_no_file_in_an_archive_may_name_a_photo_outside_it(tmp_path, spelled):
    name = spelled.format(write_files(tmp_path, ["private.png"]))
    listed = {"1.png": plain(1), "train.txt": f"1.png,a\n{name},b\n"}
    with pytest.raises(UserError, match=r"train\.txt in the archive .* lies outside it"):
        datasets.open_split(zipped(tmp_path / "list.zip", listed), None)
    pictures = [{"id": 1, "file_name": name, "height": 4, "width": 4}]
    coco = {"annotations.json": json.dumps({"images": pictures, "categories": []})}
    with pytest.raises(UserError, match=r"annotations\.json in the archive .* lies outside it"):
        datasets.open_segmentation(zipped(tmp_path / "coco.zip", coco), None, needs_labels=False)


@pytest.mark.parametrize("kind", ["zip", "tar", "bztar", "xztar"])
def test_a_cut_off_archive_is_not_taken_for_a_smaller_dataset(tmp_path, cache, kind):
    archive = pack(write_files(tmp_path / "in", ["a/1.png", "b/2.png", "c/3.png"]), kind)
    with open(archive, "rb") as file:
        data = file.read()
    os.truncate(archive, data.rindex(b"in/c/3.png") if kind == "tar" else len(data) - 30)
    with pytest.raises(UserError, match="cut off or corrupt"):
        datasets.open_split(archive, None)
    assert not any(cache.iterdir())


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_may_not_fill_the_disk(tmp_path, cache, monkeypatch, kind):
    archive = pack(write_files(tmp_path / "in", {"a/1.png": bytes(3 << 20)}), kind)
    usage = shutil.disk_usage(tmp_path)._replace(free=archives.SPARE_BYTES + (2 << 20))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="at least 3 MiB more, and 2 can be spared"):
        datasets.open_split(archive, None)
    assert not any(cache.iterdir())


@pytest.mark.slow
def test_what_a_killed_process_left_is_cleared(tmp_path, cache):
    archive = pack(write_files(tmp_path / "in", ["a/1.png", "b/2.png"]))
    code = (
        "import os, sys; from slimtrain.storage import archives; "
        "os.rename = lambda *_: os._exit(9); archives.unpack(sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", code, archive], timeout=120).returncode == 9
    assert len(list(cache.rglob("*.png"))) == 2
    assert datasets.open_split(archive, None).num_examples == 2
    assert len(list(cache.rglob("*.png"))) == 2 and len(list(cache.iterdir())) == 1
