import functools
import gzip
import http.server
import io
import json
import os
import re
import threading
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from slimtrain import datasets, download_and_convert_data, flags
from slimtrain.errors import UserError
from slimtrain.flags.command_line import flag_values
from slimtrain.flags.conversion import Conversion
from slimtrain.storage import archives, downloads
from slimtrain.tools.convert import record_files, slim_datasets
from tests.datasets.support import encode, mask, plain, write_files, write_pairs, write_tar
from tests.support import reference, refusal, words

SLIM = reference("datasets/facts.json")
DEEPLAB = reference("deeplab/tables/datasets.json")


PUBLIC_URLS = dict(slim_datasets.URLS)


@pytest.fixture(autouse=True)
def no_public_address(monkeypatch, tmp_path):
    monkeypatch.setenv("SLIMTRAIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(
        slim_datasets, "URLS", dict.fromkeys(slim_datasets.URLS, str(tmp_path / "absent"))
    )


@pytest.fixture
def site(tmp_path):
    """A folder, and the address that serves it."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    (folder := tmp_path / "site").mkdir()
    handler = functools.partial(Handler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
        thread.join()


def convert(**options):
    download_and_convert_data.main(words(options))


def records(folder, pattern):
    paths = [str(path) for path in sorted(folder.glob(pattern))]
    found = tf.data.TFRecordDataset(paths).as_numpy_iterator()
    examples = (tf.train.Example.FromString(one).features.feature for one in found)
    return [
        {key: list(getattr(value, value.WhichOneof("kind")).value) for key, value in one.items()}
        for one in examples
    ]


def pixels(record, key="image/encoded"):
    return np.asarray(Image.open(io.BytesIO(record[key][0])))


def slims_records(folder, name):
    """Returns the records of each split, once their files and keys are seen to be slim's."""
    facts, converter = SLIM[name], SLIM[name]["converter"]
    splits = {s: records(folder, facts["file_pattern"] % s) for s in converter["shards"]}
    names = {"labels.txt"}
    for split, found in splits.items():
        shards = min(converter["shards"][split], len(found))
        file_name = functools.partial(converter["file_name"].format, split=split, shards=shards)
        names |= {file_name(shard=shard) for shard in range(shards)}
        assert sorted(found[0]) == facts["features_written"]
        assert found[0]["image/format"] == [converter["written_format"].encode()]
    assert set(os.listdir(folder)) == names
    return splits


def write_zip(path, contents):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in contents.items():
            archive.writestr(name, data)


def test_the_originals_flags_and_commands_are_taken():
    values = flag_values(Conversion)
    for name, expected in reference("flags/download_and_convert_data.json").items():
        assert {"type": values[name].flag_type(), "default": values[name].default} == expected
    for command in reference("flags/commands.json"):
        if command["program"] == "download_and_convert_data":
            options = flags.parse(Conversion, words(command["flags"]))
            assert {name: getattr(options, name) for name in options.origins} == command["flags"]


def test_flowers_is_split_as_slim_split_it_and_only_once(site, tmp_path):
    folder, url = site
    photos = {
        f"flower_photos/{'ab'[n % 2]}/{n}.jpg": plain(n % 2 * 200, "JPEG") for n in range(360)
    }
    write_tar(folder / "f.tgz", {"flower_photos/LICENSE.txt": b"free", **photos}, "w:gz")
    convert(dataset_name="flowers", dataset_dir=tmp_path / "out", data_url=f"{url}/f.tgz")
    convert(dataset_name="flowers", dataset_dir=tmp_path / "out")
    splits = slims_records(tmp_path / "out", "flowers")
    assert (len(splits["train"]), len(splits["validation"])) == (10, 350)
    for one in splits["validation"]:
        assert one["image/encoded"] == [plain(one["image/class/label"][0] * 200, "JPEG")]
    assert {one["image/class/label"][0] for one in splits["validation"][:20]} == {0, 1}
    assert (tmp_path / "out/labels.txt").read_text() == "0:a\n1:b\n"


def test_only_a_damaged_archive_is_downloaded_again(site, tmp_path, monkeypatch, capfd):
    folder, url = site
    options = {
        "dataset_name": "cifar10",
        "dataset_dir": tmp_path / "out",
        "data_url": f"{url}/c.tgz",
    }
    (folder / "c.tgz").write_text("<html>Try later</html>")
    assert "cut off or corrupt" in refusal(download_and_convert_data, options, capfd)
    names = ["test_batch", *(f"data_batch_{n}" for n in range(1, 6))]
    write_tar(
        folder / "c.tgz",
        {f"cifar-10-batches-bin/{name}.bin": bytes(3073) for name in names},
        "w:gz",
    )
    with monkeypatch.context() as patch:
        patch.setattr(archives, "SPARE_BYTES", 1 << 60)
        assert "does not fit" in refusal(download_and_convert_data, options, capfd)
    (folder / "c.tgz").unlink()
    mistaken = options | {"dataset_name": "flowers"}
    assert "has no folder" in refusal(download_and_convert_data, mistaken, capfd)
    convert(**options)
    assert len(records(tmp_path / "out", "cifar10_train*")) == 5


def test_cifar10s_planes_become_pixels(site, tmp_path):
    folder, url = site
    image = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    planes = b"".join(image[..., channel].tobytes() for channel in range(3))
    names = ["test_batch", *(f"data_batch_{n}" for n in range(1, 6))]
    batches = {f"cifar-10-batches-bin/{s}.bin": bytes([n]) + planes for n, s in enumerate(names)}
    write_tar(folder / "c.tgz", batches, "w:gz")
    convert(dataset_name="cifar10", dataset_dir=tmp_path / "out", data_url=f"{url}/c.tgz")
    splits = slims_records(tmp_path / "out", "cifar10")
    assert [one["image/class/label"] for one in splits["train"]] == [[1], [2], [3], [4], [5]]
    np.testing.assert_array_equal(pixels(splits["test"][0]), image)


def test_mnist_is_converted_once_the_server_sends_it(site, tmp_path, capfd):
    folder, url = site
    options = {"dataset_name": "mnist", "dataset_dir": tmp_path / "out", "data_url": url}
    (folder / "train-images-idx3-ubyte.gz").write_text("<html>Try later</html>")
    assert "no file of MNIST" in refusal(download_and_convert_data, options, capfd)
    digits = np.random.default_rng(0).integers(0, 256, (2, 28, 28), np.uint8)
    for split in ("train", "t10k"):
        images = np.array([2051, 2, 28, 28], ">u4").tobytes() + digits.tobytes()
        labels = np.array([2049, 2], ">u4").tobytes() + bytes([6, 1])
        (folder / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    convert(**options)
    found = slims_records(tmp_path / "out", "mnist")["test"]
    np.testing.assert_array_equal([pixels(one) for one in found], digits)
    assert [one["image/class/label"] for one in found] == [[6], [1]]


def test_wake_words_count_only_large_objects_of_the_category(site, tmp_path, capfd):
    folder, url = site
    objects = [(0, 1, 2), (1, 1, 1), (2, 2, 9)]
    annotations = {
        "images": [{"id": n, "file_name": f"{n}.jpg", "height": 4, "width": 4} for n in range(3)],
        "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "dog"}],
        "annotations": [
            {"image_id": image, "category_id": category, "area": area, "bbox": [1, 0, 2, 1]}
            for image, category, area in objects
        ],
    }
    contents = {}
    for split in ("train2014", "val2014"):
        contents[f"annotations/instances_{split}.json"] = json.dumps(annotations)
        contents |= {f"{split}/{n}.jpg": plain(n, "JPEG") for n in range(3)}
    write_zip(folder / "coco.zip", contents)
    options = {f"coco_{x}_url": f"{url}/coco.zip" for x in ("train", "validation", "annotations")}
    options |= {"dataset_name": "visualwakewords", "dataset_dir": tmp_path / "out"}
    mistyped = options | {"foreground_class_of_interest": "dgo"}
    assert "nearest: dog" in refusal(download_and_convert_data, mistyped, capfd)
    convert(**options, small_object_area_threshold=1 / 16)
    found = slims_records(tmp_path / "out", "visualwakewords")["val"]
    assert [one["image/class/label"] for one in found] == [[1], [0], [0]]
    sides = [found[0][f"image/object/bbox/{side}"] for side in ("xmin", "ymin", "xmax", "ymax")]
    assert sides == [[0.25], [0], [0.75], [0.25]]


def test_a_zip_that_reaches_outside_its_folder_is_refused(tmp_path, capfd):
    write_zip(tmp_path / "f.zip", {"../stray": b""})
    options = {"dataset_name": "flowers", "dataset_dir": tmp_path, "data_url": tmp_path / "f.zip"}
    assert "not safe to unpack" in refusal(download_and_convert_data, options, capfd)


def test_class_folders_become_records_that_tensorflow_1_decodes(tmp_path, capfd):
    exif = Image.Exif()
    exif[0x0112] = 6
    photos = {
        "train/a/turned.jpg": encode(np.zeros((2, 6, 3), np.uint8), "JPEG", exif=exif),
        "train/b/1.tif": plain(9, "TIFF"),
        "train/b/cut.jpg": plain(9, "JPEG")[:200],
        "val/b/2.png": plain(5),
    }
    write_files(tmp_path / "my pets", photos)
    convert(dataset_dir=tmp_path / "my pets", output_dir=tmp_path / "out", num_shards=1)
    assert "1 unreadable left out" in capfd.readouterr().err
    found = records(tmp_path / "out", "my_pets_train_00000-of-00001.tfrecord")
    shapes = {one["image/class/label"][0]: pixels(one).shape for one in found}
    assert shapes == {0: (6, 2, 3), 1: (4, 4, 3)}
    assert all(one["image/encoded"][0].startswith(b"\x89PNG") for one in found)
    source = datasets.open_split(tmp_path / "out", "val")
    assert (source.labels.tolist(), source.class_names) == ([1], ["a", "b"])


def test_a_local_imagenet_gets_its_background_class(tmp_path):
    write_files(tmp_path / "in", ["train/n01/1.png", "train/n02/2.png", "validation/n02/3.png"])
    convert(dataset_name="imagenet", dataset_dir=tmp_path / "in", output_dir=tmp_path / "out")
    (found,) = records(tmp_path / "out", "validation-00000-of-00001")
    assert found["image/class/label"] == [2]
    assert (tmp_path / "out/labels.txt").read_text() == "0:background\n1:n01\n2:n02\n"


@pytest.fixture
def masked(tmp_path):
    masks = {stem: mask([0, 255, 255]) for stem in "abcdef"}
    write_files(tmp_path / "in/weights", {f"{stem}.png": mask([1, 2, 3]) for stem in masks})
    write_files(write_pairs(tmp_path / "in", masks), {"val.txt": b"f"})
    return {"dataset_dir": tmp_path / "in", "output_dir": tmp_path / "out", "label_map": "255:1"}


def test_masks_become_deeplabs_records_with_training_ids(masked, tmp_path, capfd):
    convert(**masked)
    names = [DEEPLAB["shard_name"].format(split="train", shard=n, shards=4) for n in range(4)]
    assert sorted(path.name for path in (tmp_path / "out").glob("train-*")) == names
    found = records(tmp_path / "out", "train-*")
    assert [one["image/filename"][0] for one in found] == [b"a", b"b", b"c", b"d", b"e"]
    assert set(found[0]) > {*DEEPLAB["features"], *DEEPLAB["written_but_not_read"]}
    assert pixels(found[0], "image/segmentation/class/encoded").tolist() == [[0, 1, 1]]
    assert (found[0]["image/height"], found[0]["image/width"]) == ([1], [3])

    convert(dataset_dir=tmp_path / "out", output_dir=tmp_path / "again", splits="val")
    source = datasets.open_segmentation(tmp_path / "again", None)
    assert (source.num_classes, source.id_of(0)) == (2, "f")
    assert source.read(0)["weight"].numpy().tolist() == [[1, 2, 3]]
    assert "already holds" in refusal(download_and_convert_data, masked, capfd)


def test_records_keep_their_label_to_ignore(tmp_path):
    write_pairs(tmp_path / "in", {"a": mask([0, 1, 2])})
    convert(dataset_dir=tmp_path / "in", output_dir=tmp_path / "out", ignore_label=0)
    source = datasets.open_segmentation(tmp_path / "out", None)
    assert (source.ignore_label, source.num_classes) == (0, 3)


@pytest.mark.parametrize("exists", [False, True])
def test_an_interrupt_leaves_nothing(exists, masked, tmp_path, monkeypatch):
    def serialize(features):
        if features["image/filename"] == "e":
            raise KeyboardInterrupt
        return b"record"

    monkeypatch.setattr(record_files, "serialize", serialize)
    (parent := tmp_path / "parent").mkdir()
    with pytest.raises(SystemExit):
        convert(**masked | {"output_dir": parent if exists else parent / "out"})
    assert os.listdir(parent) == []


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"label_map": None}, "--label_map=0:0,255:1"),
        ({"output_dir": None}, "add --output_dir"),
        ({"output_dir": None, "dataset_name": "flower"}, "Is it flowers?"),
        ({"output_dir": None, "dataset_name": "mnist"}, "--label_map has no effect"),
        ({"coco_dirname": "x"}, "--coco_dirname has no effect"),
        ({"splits": "val,validation"}, "two splits"),
        ({"ignore_label": -1}, "0 to 65535"),
    ],
)
def test_a_wrong_command_is_refused(changes, said, masked, tmp_path, capfd):
    options = {name: value for name, value in (masked | changes).items() if value is not None}
    assert said in refusal(download_and_convert_data, options, capfd)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["flowers", "cifar10", "mnist", "visualwakewords"])
def test_a_download_goes_over_https_and_is_checked(name, monkeypatch, tmp_path, capfd):
    def download(url):
        raise UserError(f"asked for {url}")

    monkeypatch.setattr(slim_datasets, "URLS", PUBLIC_URLS)
    monkeypatch.setattr(downloads, "download", download)
    flags = {"dataset_name": name, "dataset_dir": tmp_path / "records"}
    asked = refusal(download_and_convert_data, flags, capfd).split()[-1]
    assert re.fullmatch(r"https://(?!download\.tensorflow)[^#]+#sha256=[0-9a-f]{64}", asked)
