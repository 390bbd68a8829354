"""`download_and_convert_data` on ImageNet as people have it, on archives, and with a share."""

import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from slimtrain import datasets, download_and_convert_data
from tests.datasets.support import encode, read_all, write_files
from tests.support import refusal
from tests.tools.test_convert_data import SLIM, convert, records

PHOTO = encode(np.zeros((10, 20, 3), np.uint8), "JPEG")
IMAGES = ["train/n01/n01_1.JPEG", "train/n02/n02_1.JPEG", "val/v_1.JPEG", "val/v_2.JPEG"]


@pytest.fixture
def imagenet(tmp_path):
    write_files(tmp_path / "in", dict.fromkeys(IMAGES, PHOTO))
    return {
        "dataset_name": "imagenet",
        "dataset_dir": tmp_path / "in",
        "output_dir": tmp_path / "out",
    }


def by_name(folder, split):
    return {one["image/filename"][0].decode(): one for one in records(folder, f"{split}-*")}


def corners(record):
    return [record[f"image/object/bbox/{side}"] for side in ("xmin", "ymin", "xmax", "ymax")]


def test_kaggles_download_gives_the_originals_records(tmp_path):
    header = b"ImageId,PredictionString\n"
    contents = {f"ILSVRC/Data/CLS-LOC/{name}": PHOTO for name in [*IMAGES, "test/t.JPEG"]} | {
        "LOC_val_solution.csv": header + b"v_2,n01 0 0 5 5 \nv_1,n02 5 0 10 5 n02 0 5 30 10 \n",
        "LOC_train_solution.csv": header + b"n01_1,n01 0 0 10 10\n",
        "LOC_synset_mapping.txt": b"n01 tench, Tinca tinca\nn02 goldfish\n",
    }
    archive = shutil.make_archive(tmp_path / "in", "zip", write_files(tmp_path / "in", contents))
    convert(dataset_name="imagenet", dataset_dir=archive, output_dir=tmp_path / "out")
    train, validation = (by_name(tmp_path / "out", split) for split in ("train", "validation"))
    first = validation["v_1.JPEG"]
    assert sorted(first) == sorted(train["n02_1.JPEG"]) == SLIM["imagenet"]["features_written"]
    classes = [first[f"image/class/{key}"] for key in ("label", "synset", "text")]
    assert classes == [[2], [b"n02"], [b"goldfish"]]
    assert (first["image/encoded"], first["image/format"]) == ([PHOTO], [b"JPEG"])
    assert corners(first) == [[0.25, 0], [0, 0.5], [0.5, 1], [0.5, 1]]
    assert first["image/object/bbox/label"] == [2, 2]
    assert corners(train["n01_1.JPEG"]) == [[0], [0], [0.5], [1]]
    assert corners(train["n02_1.JPEG"]) == [[]] * 4
    source = datasets.open_split(tmp_path / "out", "validation", dataset_name="imagenet")
    assert source.class_names == ["background", "tench, Tinca tinca", "goldfish"]


@pytest.mark.parametrize("text", ["n02\nn01\n", "v_2.JPEG 0\nv_1.JPEG 1\n", "v_1,n02\r\nv_2,n01"])
def test_a_flat_validation_folder_takes_any_usual_labels(imagenet, tmp_path, text):
    write_files(tmp_path, {"labels": text.encode(), "boxes": b"n02_1.JPEG,0.5,0.25,0.0,1.0\n"})
    convert(**imagenet, validation_labels=tmp_path / "labels", bounding_boxes=tmp_path / "boxes")
    found = by_name(tmp_path / "out", "validation")
    assert [found[f"v_{n}.JPEG"]["image/class/label"] for n in (1, 2)] == [[2], [1]]
    assert corners(by_name(tmp_path / "out", "train")["n02_1.JPEG"]) == [[0], [0.25], [0.5], [1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "--validation_labels"),
        ("n01\n", "1 label for 2 images"),
        ("1\n1\n", "line 1 of"),
        ("n01\nn03\n", "n03, which has no folder"),
        ("v_1.JPEG 0\n", "v_2.JPEG"),
        ("v_1 0\nv_2 0\nv_3 1\n", "not there"),
    ],
)
def test_doubtful_validation_labels_are_refused(imagenet, tmp_path, capfd, text, message):
    if text:
        (tmp_path / "in/val.txt").write_text(text)
    assert message in refusal(download_and_convert_data, imagenet, capfd)
    assert not (tmp_path / "out").exists()


def test_imagenet_without_validation_may_hold_some_back(imagenet, tmp_path, capfd):
    flags = imagenet | {"validation_fraction": 0.5}
    assert "held out already" in refusal(download_and_convert_data, flags, capfd)
    shutil.move(tmp_path / "in/val", tmp_path / "in/train/n03")
    write_files(
        tmp_path, {"in/train/n03/v_2.JPEG": encode(np.full((10, 20, 3), 99, np.uint8), "JPEG")}
    )
    convert(**flags)
    (held,) = by_name(tmp_path / "out", "validation").values()
    assert held["image/class/synset"] == [b"n03"]


def test_the_converted_share_is_the_one_that_training_holds_back(tmp_path):
    folder = write_files(tmp_path / "in", [f"{c}/{n}.png" for c in "ab" for n in range(10)])
    archive = shutil.make_archive(tmp_path / "pets", "gztar", folder)
    convert(dataset_dir=archive, output_dir=tmp_path / "out", validation_fraction=0.3, num_shards=1)
    for split in ("train", "validation"):
        part = datasets.open_split(folder, split, validation_fraction=0.3)
        expected = [(folder / part.name_of(i)).read_bytes() for i in range(part.num_examples)]
        found = records(tmp_path / "out", f"pets_{split}_00000-of-00001.tfrecord")
        assert sorted(one["image/encoded"][0] for one in found) == sorted(expected)


def test_a_list_that_is_named_directly_is_converted(tmp_path):
    (write_files(tmp_path, ["1.png", "2.png"]) / "mine.csv").write_text("1.png,b\n2.png,a\n")
    convert(dataset_dir=tmp_path / "mine.csv", output_dir=tmp_path / "out")
    examples = read_all(datasets.open_split(tmp_path / "out", None))
    assert {one["image"].max(): one["label"] for one in examples} == {0: 1, 1: 0}


@pytest.mark.parametrize("of_masks", [False, True])
def test_records_keep_the_picture_and_not_where_it_was_taken(tmp_path, of_masks):
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)

    def photo(kind, mode="RGB", orientation=1, **options):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "secret"
        return encode(Image.fromarray(pixels).convert(mode), kind, exif=exif, **options)

    photos = [
        photo("JPEG", comment="secret", xmp=b"secret", restart_marker_blocks=1),
        photo("JPEG", progressive=True) + photo("JPEG"),
        photo("JPEG", "CMYK"),
        photo("PNG") + b"secret",
        photo("JPEG", orientation=6),
    ]
    assert all(b"secret" in data for data in photos)
    for n, data in enumerate(photos):
        masked = {f"images/{n}.jpg": data, f"masks/{n}.png": encode(pixels[..., 0] // 128)}
        write_files(tmp_path / "in", masked if of_masks else {f"{n}/{n}.jpg": data})
    convert(dataset_dir=tmp_path / "in", output_dir=tmp_path / "out", num_shards=1)
    (shard,) = (tmp_path / "out").glob("*.tfrecord")
    assert b"secret" not in shard.read_bytes()
    formats = sorted(one["image/encoded"][0][:2] for one in records(tmp_path / "out", shard.name))
    assert formats == [b"\x89P"] * 2 + [b"\xff\xd8"] * 3

    def pictures(folder):
        source = datasets.open_dataset(folder, datasets.Masks if of_masks else datasets.Classes)
        return sorted(one["image"].tobytes() for one in read_all(source.split()))

    assert pictures(tmp_path / "out") == pictures(tmp_path / "in")
