"""Small files that claim more than memory holds."""

import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from slimtrain import datasets
from slimtrain.datasets.readers import decoding
from slimtrain.datasets.segmentation import masks
from slimtrain.errors import UserError
from slimtrain.storage import yaml_files
from tests.datasets.support import encode, plain, read_all, record, write_files, write_records

pytestmark = pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")


def claiming(kind, side):
    """A small image whose header says that it is `side` pixels square."""
    data = bytearray(plain(0, kind))
    if kind == "PNG":
        data[16:24] = struct.pack(">II", side, side)
        data[29:33] = zlib.crc32(data[12:29]).to_bytes(4)
    elif kind == "JPEG":
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    else:
        form, at = {"BMP": ("<II", 18), "GIF": ("<HH", 6), "WEBP": ("<HH", 26)}[kind]
        struct.pack_into(form, data, at, side, side)
    return bytes(data)


@pytest.mark.parametrize("side", [11_000, 16_000])
def test_an_image_past_the_limit_is_named_and_skipped(tmp_path, side):
    huge = {kind: claiming(kind, side) for kind in ("PNG", "JPEG", "BMP", "GIF", "WEBP")}
    write_files(tmp_path / "files", huge)
    records = [record(0, data) for data in huge.values()] + [record(0)] * 6
    write_records(tmp_path / "own_train.tfrecord", records)
    loose = datasets.open_files([tmp_path / "files" / kind for kind in huge])
    for source, readable in ((loose, 0), (datasets.open_split(tmp_path, None), 6)):
        assert len(read_all(source)) == readable
        assert all("limit of 120,000,000 pixels" in why for why in source.unreadable.values())


def test_tensorflow_decodes_no_valid_file_past_the_limit():
    data = encode(Image.new("1", (11_000, 11_000)))
    for decode in (masks.decode, lambda data: decoding.decode(data, 1)):
        with pytest.raises(tf.errors.OpError):
            decode(tf.constant(data))


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "BMP", "WEBP"])
@pytest.mark.parametrize("shape", [(2, 9000, 3), (9000, 2, 3)])
def test_a_long_side_is_no_fault(tmp_path, kind, shape):
    write_files(tmp_path, {"long": encode(np.zeros(shape, np.uint8), kind)})
    assert read_all(datasets.open_files([tmp_path / "long"]))[0]["image"].shape == shape


@pytest.mark.parametrize("options", [{}, {"lossless": True}, {"icc_profile": b"extended"}])
def test_each_kind_of_webp_stays_in_the_graph(options):
    data = encode(np.zeros((700, 900, 3), np.uint8), "WEBP", **options)
    assert decoding.decode(tf.constant(data), 3).shape == (700, 900, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: " + "[" * 100_000, "nested too deeply"),
        ("a: &a [1, 1]\nb: [*a, *a]", "line 2: aliases"),
        ("#" * (yaml_files.MAX_CHARACTERS + 1), "over 10,000,000 characters"),
    ],
    ids=["deep", "aliases", "long"],
)
def test_yaml_past_a_limit_is_refused(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        yaml_files.read(tmp_path / "a.yaml")


@pytest.mark.parametrize(("size", "reason"), [(1 << 30, "limit of 512 MiB"), (1 << 28, "no image")])
def test_a_huge_file_is_not_read(tmp_path, size, reason):
    with open(write_files(tmp_path, ["a.jpg"]) / "b.jpg", "wb") as file:
        file.truncate(size)
    source = datasets.open_files([tmp_path / "a.jpg", tmp_path / "b.jpg"])
    assert len(read_all(source)) == 1 and reason in source.unreadable[1]
    with pytest.raises(tf.errors.OpError):
        source.reader.store.fetch(tf.constant(1), ["image"])
