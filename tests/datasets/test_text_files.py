"""However a list or a `labels.txt` is written, it gives its content or a message."""

import contextlib
import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slimtrain import datasets
from slimtrain.datasets.labels import label_file
from slimtrain.datasets.tables import image_table
from slimtrain.datasets.tables.image_finder import Finder
from slimtrain.errors import UserError
from slimtrain.tasks import class_names
from tests.datasets.support import write_files

WORDS = st.text("abzABZ019_-.()'&éßø花ひжΩ", min_size=1, max_size=6).map("w{}".format)
NAMES = st.lists(WORDS, min_size=1, max_size=3).flatmap(
    lambda words: st.sampled_from([" ", ", ", ";", ' "', "|"]).map(lambda glue: glue.join(words))
)
FILES = st.builds("{}/{}.{}".format, WORDS, NAMES, st.sampled_from(["jpg", "JPEG", "png", "tif"]))
NOISE = st.lists(
    st.sampled_from([*"\n\n\t,;|: \"'\\#0\0é²", "a.jpg", "12", "label", "-1", "9" * 30]),
    max_size=30,
).map("".join)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "file.txt"


def save(path, draw, rows, header, separators):
    """Writes rows as a spreadsheet might, and returns the path."""
    text = io.StringIO()
    writer = csv.writer(
        text,
        delimiter=draw(st.sampled_from(separators)),
        lineterminator=draw(st.sampled_from(["\n", "\r\n", "\r"])),
        quoting=draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    )
    writer.writerows(draw(st.sampled_from([[], [header], [["Garden, May"], [], header]])))
    for row in rows:
        writer.writerows([row, *draw(st.sampled_from([[], [[]], [["", ""]]]))])
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]))
    path.write_bytes(text.getvalue().encode(encoding))
    return str(path)


def listed(path):
    """Returns each row's file and label, without looking for the files."""
    table = image_table.read(path, None, Finder(list))
    if not (table and table.columns):
        return None
    return list(zip(map(table.name_in, table.rows), table.columns[0].cells, strict=True))


@settings(max_examples=100)
@given(st.lists(st.tuples(FILES, NAMES | st.integers(0, 99).map(str)), min_size=1), st.data())
def test_a_list_gives_back_its_rows(path, rows, data):
    slash = data.draw(st.sampled_from("/\\"))
    written = [(file.replace("/", slash), label) for file, label in rows]
    assert listed(save(path, data.draw, written, ["file", "label"], ",;\t| ")) == rows


@settings(max_examples=200)
@given(st.lists(NAMES, min_size=1, max_size=6, unique=True), st.data())
def test_a_label_file_gives_back_its_classes(path, names, data):
    """The names differ, since `0 euro` and `1 euro` are two names and not one."""
    rows = data.draw(st.permutations(list(enumerate(names))))
    order = data.draw(st.sampled_from([1, -1]))
    header, rows = ["label", "name"][::order], [row[::order] for row in rows]
    written = save(path, data.draw, rows, header, ",;\t| ")
    assert label_file.read(written).names == dict(enumerate(names))


@given(st.lists(NAMES, min_size=1, max_size=6), st.sampled_from(["", "My classes\n\n"]))
def test_slims_form_keeps_every_separator_in_a_name(path, names, title):
    path.write_bytes((title + "".join(f"{n}:{name}\n" for n, name in enumerate(names))).encode())
    assert label_file.read(str(path)).names == dict(enumerate(names))


@settings(max_examples=300)
@given(NOISE.map(str.encode) | st.binary(max_size=40))
def test_any_file_is_read_or_refused_and_nothing_is_made_up(path, data):
    path.write_bytes(data)
    with contextlib.suppress(UserError):
        rows = listed(str(path))
        assert not rows or any(file.endswith("a.jpg") for file, _ in rows)
    with contextlib.suppress(UserError):
        assert all(0 <= label < 10**7 for label in label_file.read(str(path)).names)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024 flowers\n0 daisy\n1 wild rose\n", {0: "daisy", 1: "wild rose"}),
        ("id,name\n1,daisy\n2,rose\n", {1: "daisy", 2: "rose"}),
        ('"0:tench, Tinca"\n1:"rose"\n', {0: "tench, Tinca", 1: "rose"}),
        ("name,id,remark\nrose,1.0,red\ndaisy,0.0,\n", {0: "daisy", 1: "rose"}),
        ("0,tench, Tinca\n1,goldfish, Carassius\n", "line 1"),
        ("O:daisy\n1:rose\n", "line 1"),
        ("0,daisy\n1,tench, Tinca\n2,rose\n", "line 2"),
        ("0:daisy\nrose\n", "line 2"),
    ],
)
def test_a_heading_is_told_from_a_mistyped_class(path, text, expected):
    path.write_text(text)
    if isinstance(expected, dict):
        assert label_file.read(str(path)).names == expected
    else:
        with pytest.raises(UserError, match=expected):
            label_file.read(str(path))


@pytest.mark.parametrize(
    "names",
    [
        ["grade 1", "grade 2"],
        ["1 euro", "2 euro"],
        ["10 cent", "1 euro"],
        ["cat", "dog", "stage 0"],
        ["tench, Tinca", "7"],
    ],
)
def test_a_name_on_each_line_may_hold_numbers_and_commas(path, names):
    path.write_text("\n".join(names))
    assert label_file.read(str(path)).in_order() == class_names.read(str(path), len(names)) == names


@pytest.mark.parametrize("text", ["1,rose\n0,daisy", "daisy 0\nrose 1", "2:rose\n1:daisy"])
def test_a_checkpoints_names_are_read_as_a_datasets_are(path, text):
    path.write_text(text)
    assert class_names.read(str(path), 2) == ["daisy", "rose"]


def test_a_list_may_be_called_labels_txt(tmp_path):
    write_files(tmp_path, ["1.png", "2.png"])
    (tmp_path / "labels.txt").write_text("1.png rose\n2.png daisy\n")
    source = datasets.open_split(tmp_path, None)
    assert (source.labels.tolist(), source.class_names) == ([1, 0], ["daisy", "rose"])
