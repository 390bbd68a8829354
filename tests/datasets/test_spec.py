"""A spec that a user writes, and one that a run has stored."""

import pytest
import yaml

from slimtrain import datasets
from slimtrain.datasets.detect import search
from slimtrain.errors import UserError
from tests.datasets.support import plain, shown, write_files, write_lines, write_tar

SPEC = """
format: table
splits:
  train: {path: visits.csv, where: {site: [north, east]}}
  validation: {path: visits.csv, rest: true}
file_column: scan
label_column: diagnosis
group_column: pid
"""


@pytest.fixture
def clinic(tmp_path):
    write_files(tmp_path, {f"scans/{n}.png": plain(n) for n in range(6)})
    sites = ["north", "east", "south"]
    rows = (f"{5 - n}.png,{n}.png,p{n // 2},{sites[n // 2]},{'ab'[n % 2]}" for n in range(6))
    return write_lines(tmp_path, "visits.csv", ["earlier,scan,pid,site,diagnosis", *rows])


@pytest.mark.parametrize("place", ["data_spec.yaml", "specs/mine.yml"])
def test_a_spec_takes_the_place_of_detection(clinic, place):
    is_beside = "/" not in place
    write_lines(clinic, place, [SPEC, "" if is_beside else "root: .."])
    path = clinic if is_beside else clinic / place
    dataset = datasets.open_dataset(path)
    assert shown(dataset.split()) == [(0, "a"), (1, "b"), (2, "a"), (3, "b")]
    assert shown(dataset.split("val")) == [(4, "a"), (5, "b")]
    assert dataset.named_groups(dataset.split()) == ["p0", "p0", "p1", "p1"]
    assert datasets.open_dataset(path, label_column="pid").split("val").labels.tolist() == [2, 2]
    assert datasets.open_dataset(path, needs_labels=False).split().labels is None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("label_column", "labels_column", "unknown key in .*data_spec.yaml.* label_column"),
        ("rest", "rests", "unknown key in split validation"),
        ("rest: true", "rest: maybe", "sets rest to 'maybe'"),
        ("format: table", "format: tabel", "unknown format of data 'tabel'.* table"),
        ("format: table", "", "has no `format`"),
        ("format: table", "format: coco", "coco gives no classes"),
        ("format: table", "format: table\ntargets: tags", "Add --targets=tags"),
        ("diagnosis", "diagnoses", "no labels in a column 'diagnoses'"),
        ("file_column: scan", "file_column: photo", "no column 'photo'"),
        ("site:", "place:", "no column 'place'"),
        ("visits.csv, rest", "absent.csv, rest", "absent.csv"),
        ("visits.csv, rest", "gs://bucket/a.csv, rest", "names remote files"),
    ],
)
def test_a_mistake_in_a_spec_is_named(clinic, old, new, message):
    with pytest.raises(UserError, match=message):
        datasets.open_dataset(write_lines(clinic, "data_spec.yaml", [SPEC.replace(old, new)]))


def test_a_spec_in_an_archive_names_nothing_outside_it(tmp_path):
    write_files(tmp_path, ["private/a/1.png", "private/b/2.png"])
    spec = f"{{format: class_folders, splits: {{train: {tmp_path}/private}}}}"
    with pytest.raises(UserError, match="lies outside it"):
        datasets.open_dataset(write_tar(tmp_path / "a.tar", {"data_spec.yaml": spec.encode()}))


def test_a_stored_spec_is_used_until_the_folder_or_the_flags_change(tmp_path, monkeypatch):
    write_files(tmp_path, [f"images/{n}.png" for n in range(4)])
    write_lines(tmp_path, "train.csv", ["file,label,site", "0.png,a,x", "1.png,b,y"])
    content = yaml.safe_load(yaml.safe_dump(datasets.open_dataset(tmp_path).spec.content))
    stored, detections, detect = datasets.DataSpec.parse(content, "run.yaml"), [], search.detect
    monkeypatch.setattr(search, "detect", lambda *x: detections.append(x) or detect(*x))

    assert datasets.open_dataset(tmp_path, spec=stored).spec == stored and not detections
    other = datasets.open_dataset(tmp_path, spec=stored, label_column="site")
    assert other.split().class_names == ["x", "y"]
    write_lines(tmp_path, "val.csv", ["file,label", "2.png,a", "3.png,b"])
    assert datasets.open_dataset(tmp_path, spec=stored).splits == ["train", "val"]


def test_the_spec_that_a_refusal_prints_can_be_pasted(tmp_path):
    members = {}
    for n in range(2):
        members |= {f"{n}.front.png": plain(n), f"{n}.back.png": plain(9), f"{n}.cls": b"%d" % n}
    write_tar(tmp_path / "train-0.tar", members)
    with pytest.raises(UserError, match="several images in an example") as refusal:
        datasets.open_dataset(tmp_path)
    write_lines(tmp_path, "data_spec.yaml", str(refusal.value).splitlines()[1:])
    assert shown(datasets.open_split(tmp_path, None)) == [(0, 0), (1, 1)]


def test_a_stray_word_in_a_column_of_tags_is_named_and_drops_no_tag(tmp_path):
    write_files(tmp_path, {f"{n}.png": plain(n) for n in range(6)})
    rows = [f"{n}.png,{n % 2 if n else 'about 1'},{n // 3},{n // 2 % 2}" for n in range(6)]
    (tmp_path / "train.csv").write_text("\n".join(["file,ant,bee,fly", *rows]))
    with pytest.raises(UserError, match="line 2"):
        datasets.open_dataset(tmp_path, datasets.Tags).split(None)
