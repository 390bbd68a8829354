import os

import pytest
from PIL import Image

from slimtrain import datasets
from slimtrain.errors import UserError

FILES = ["in/a.jpg", "in/b é.png", "in/c.jpg"]
PLAIN = "in/a.jpg,rose\nin/b é.png,daisy\nin/c.jpg,rose\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for name in FILES:
        Image.new("RGB", (2, 2)).save(tmp_path / name)
    return tmp_path


def opened(folder, text, encoding="utf-8", **arguments):
    (folder / "train.txt").write_bytes(text.encode(encoding))
    return datasets.open_split(folder, None, **arguments)


def assert_is_the_plain_list(source, folder):
    assert [os.path.relpath(source.name_of(i), folder) for i in range(3)] == FILES
    assert (source.labels.tolist(), source.class_names) == ([1, 0, 1], ["daisy", "rose"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [",", ", ", ";", "\t", "|", " ", "   "])
@pytest.mark.parametrize("header", ["", "file,label\n"])
def test_a_list_is_read_however_it_was_saved(folder, encoding, separator, header):
    text = (header + PLAIN).replace(",", separator).replace("\n", "\r\n")
    assert_is_the_plain_list(opened(folder, text, encoding), folder)


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("/", "\\"),
        PLAIN.replace("\n", ",3,4\n"),
        "My photos\n\nsep=,\nimage,kind\n" + PLAIN + ",,\n",
        '"in/a.jpg" "rose"\n"in/b é.png" "daisy"\n"in/c.jpg" "rose"',
        "rose,in/a.jpg\ndaisy,in/b é.png\nrose,in/c.jpg",
        ",Path,Width,Label\n0,in/a.jpg,2,rose\n1,in/b é.png,2,daisy\n2,in/c.jpg,2,rose",
    ],
)
def test_a_list_is_read_however_it_is_laid_out(folder, text):
    assert_is_the_plain_list(opened(folder, text), folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "in/a.jpg,daisy\n", "line 4 .* a second label"),
        (PLAIN + "in/d.jpg\n", "line 4 .* no label"),
        (PLAIN + "in/d,e.jpg,rose\n", "line 4 .* in quotes"),
        (PLAIN + "in/d.jpg,rose, red\n", "line 4 .* may be 'rose' or more"),
        ("in/a.jpg wild rose\n", r"(?s)several columns.*wild.*rose"),
        ("in/a.jpg rose\nin/c.jpg rose red\n", "line 2 .* may be 'rose' or more"),
        (PLAIN + "in/d.jpg,3\n", "mix numbers and names: line 4"),
        ("in/a.jpg,1\nin/c.jpg,1.5\n", r"line 2 .* label 1\.5"),
        ("in/a.jpg,-1\n", "line 1 .* label -1"),
        ("0,in/a.jpg,7\n1,in/c.jpg,7\n", "several columns"),
        ("out/a.jpg,1\n", "line 1 .* there is no"),
        ("in/a.jpg,1\nunknown://a.jpg,1\n", "line 2 .* on this machine"),
    ],
)
def test_a_doubtful_line_is_named(folder, text, message):
    with pytest.raises(UserError, match=message):
        opened(folder, text)


def test_classes_are_numbered_over_all_splits_unless_a_model_has_its_own(folder):
    (folder / "val.csv").write_text("in/a.jpg,aster\n")
    assert opened(folder, PLAIN).labels.tolist() == [2, 1, 2]
    assert datasets.open_dataset(folder).splits == ["train", "val"]
    assert datasets.open_split(folder, None, default_split="test").labels.tolist() == [0]
    assert opened(folder, PLAIN, class_names=["rose", "daisy"]).labels.tolist() == [0, 1, 0]
    with pytest.raises(UserError, match=r"'daisy', a class of the images in .* is none"):
        opened(folder, PLAIN, class_names=["rose"])


def test_numbers_are_labels_and_labels_txt_names_them(folder):
    text = "in/a.jpg 2\nin/c.jpg 1.0\n"
    source = opened(folder, text)
    assert (source.labels.tolist(), source.num_classes, source.class_names) == ([2, 1], 3, None)
    (folder / "labels.txt").write_text("0:none\n1:daisy\n2:rose\n")
    source = opened(folder, text, labels_offset=1)
    assert (source.labels.tolist(), source.class_names) == ([1, 0], ["daisy", "rose"])


@pytest.mark.parametrize("other", ["Rose", "rose.", "\uff52ose"])
def test_a_class_that_is_spelled_in_two_ways_is_refused_unless_both_are_listed(folder, other):
    with pytest.raises(UserError, match="would be two classes"):
        opened(folder, text := PLAIN.replace("rose", other, 1))
    (folder / "labels.txt").write_text(f"0:daisy\n1:rose\n2:{other}\n", encoding="utf-8")
    assert opened(folder, text).labels.tolist() == [2, 0, 1]


def test_a_list_may_be_named_directly(folder):
    (folder / "mine.csv").write_text(PLAIN, encoding="utf-8")
    assert_is_the_plain_list(datasets.open_split(folder / "mine.csv", None), folder)
    assert_is_the_plain_list(datasets.open_split(folder, "mine"), folder)
    with pytest.raises(UserError, match="has no split 'val'"):
        datasets.open_split(folder / "mine.csv", "val")


def test_notes_beside_class_folders_are_no_list(folder):
    assert opened(folder, "Taken in May.\nin/a.jpg\n").class_names == ["in"]
