"""Reading text in the encodings that editors and spreadsheets save."""

import gzip

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slimtrain.errors import UserError
from slimtrain.storage import files
from tests.datasets.support import plain

WORDS = st.text("abzABZ019_-.()'&éßø花ひжΩ", min_size=1, max_size=6).map("w{}".format)
NAMES = st.lists(WORDS, min_size=1, max_size=3).flatmap(
    lambda words: st.sampled_from([" ", ", ", ";", ' "', "|"]).map(lambda glue: glue.join(words))
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("text") / "file.txt"


@pytest.mark.parametrize(
    ("names", "encoding"),
    [
        ("thé rose", "cp1252"),
        ("größe Ærø", "cp1252"),
        ("ayçiçeği karanfil şakayık", "cp1254"),  # noqa: RUF001
        ("róża słonecznik żonkil", "cp1250"),
        ("μαργαρίτα τριαντάφυλλο", "cp1253"),
        ("ромашка тюльпан", "cp1251"),
        ("雏菊 玫瑰 向日葵", "gbk"),
        ("ひまわり バラ", "cp932"),
        ("장미 해바라기", "cp949"),
        ("rosé daisy", "utf-16-le"),
        ("daisy rose", "utf-16-be"),
    ],
)
def test_an_encoding_without_a_mark_is_guessed_aloud(tmp_path, capfd, names, encoding):
    text = "".join(f"{n}:{name}\n" for n, name in enumerate(names.split()))
    (tmp_path / "labels.txt").write_bytes(text.encode(encoding))
    assert files.read_text(str(tmp_path / "labels.txt")) == text
    assert f"is {text.split()[0]!r}. If that is wrong" in capfd.readouterr().err


# What a detector could take for another encoding, or for a binary format.
LURES = [
    "\x1a",
    "\x1b$B$3",
    "+AGE-",
    "~{<:~}",
    "GIF89a",
    "# coding: cp1251\n",
    '<meta charset="gbk">',
]


@settings(max_examples=300)
@given(
    st.lists(NAMES | st.sampled_from(["\n", *LURES]), max_size=6).map("".join),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
)
def test_utf8_and_marked_unicode_are_always_read_rightly(path, text, encoding):
    path.write_bytes(text.encode(encoding))
    assert files.read_text(str(path)) == text


def test_a_long_file_is_judged_by_all_of_it(path):
    text = "a.jpg,daisy\n" * 30_000 + "b.jpg,花\n"
    path.write_bytes(text.encode())
    assert files.read_text(str(path)) == text


@pytest.mark.parametrize(
    "data",
    [plain(0), bytes(64), gzip.compress(b"0:daisy\n", mtime=0)],
    ids=["png", "zeros", "gzip"],
)
def test_a_binary_file_is_refused(path, data):
    path.write_bytes(data)
    with pytest.raises(UserError, match=r"is not text .* Save it as UTF-8"):
        files.read_text(str(path))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_the_start_of_a_file_is_read_in_whole_lines_and_without_a_warning(path, capfd, encoding):
    line = "a.jpg,雏菊"
    path.write_bytes((f"{line}\r\n" * 40).encode(encoding))
    for most_bytes in range(100, 150):
        assert set(files.read_text(str(path), most_bytes).split("\n")) == {line}
    assert capfd.readouterr().err == ""
