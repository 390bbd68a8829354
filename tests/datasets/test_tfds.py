import shutil

import numpy as np
import pytest
import tensorflow_datasets as tfds
from tensorflow_datasets.core import community
from tensorflow_datasets.core.utils import gcs_utils

from slimtrain import datasets, download_and_convert_data
from slimtrain.errors import UserError
from tests.datasets.support import read_all
from tests.support import words


class TinyShades(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "picture": tfds.features.Image(shape=(2, 2, 1)),
            "parity": tfds.features.ClassLabel(names=["even", "odd"]),
            "size": tfds.features.ClassLabel(names=["small"]),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("picture", "parity"),
        )

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(10), "validation": self._generate_examples(3)}

    def _generate_examples(self, count):
        for i in range(count):
            yield i, {"picture": np.full((2, 2, 1), i, np.uint8), "parity": i % 2, "size": 0}


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    """Switches TFDS's look-ups on, and fails the test in place of any of them."""

    def refuse(*arguments):
        pytest.fail("TFDS was about to ask its bucket")

    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)
    monkeypatch.setattr(gcs_utils, "exists", refuse)
    monkeypatch.setattr(community, "community_register", refuse)


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    return str(tmp_path_factory.mktemp("tfds"))


def open_shades(data_dir, split, **options):
    return datasets.open_split(data_dir, split, dataset_name="tfds:tiny_shades", **options)


def test_a_dataset_is_prepared_once_and_read(data_dir, monkeypatch):
    assert open_shades(data_dir, None, default_split="test").split == "validation"
    monkeypatch.delattr(TinyShades, "_generate_examples")
    source = open_shades(data_dir, None)
    assert source.class_names == ["even", "odd"]
    found = sorted((one["image"].max(), one["label"]) for one in read_all(source))
    assert found == [(i, i % 2) for i in range(10)]


@pytest.mark.parametrize("split", ["train[:30%]", "train[8:]+validation"])
def test_a_slice_holds_what_tfds_gives(data_dir, split):
    shades = [one["image"].max() for one in read_all(open_shades(data_dir, split))]
    expected = TinyShades(data_dir=data_dir).as_dataset(split)
    assert sorted(shades) == sorted(one["picture"].numpy().max() for one in expected)


@pytest.mark.parametrize(
    ("name", "split", "message"),
    [
        ("tiny_shade", None, "unknown TFDS dataset.*nearest: tiny_shades"),
        ("tiny_shades/red", None, "tiny_shades/red"),
        ("", None, "cannot open tfds:"),
        ("tiny_shades", "test", "no split 'test'.*train, validation"),
        ("tiny_shades", "train[x]", r"cannot take 'train\[x\]'"),
    ],
)
def test_a_wrong_name_is_refused(data_dir, name, split, message):
    with pytest.raises(UserError, match=message):
        datasets.open_split(data_dir, split, dataset_name=f"tfds:{name}")


class TinyMasks(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "image": tfds.features.Image(shape=(None, None, 3)),
            "segmentation_mask": tfds.features.Image(shape=(None, None, 1)),
            "file_name": tfds.features.Text(),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for i in range(4):
            image = np.full((2, 3, 3), i, np.uint8)
            yield i, {"image": image, "segmentation_mask": image[..., :1], "file_name": f"{i}.jpg"}


def test_masks_are_found_among_the_features(data_dir):
    source = datasets.open_segmentation(data_dir, "train[:3]", dataset="tfds:tiny_masks")
    assert source.num_examples == 3
    for index, one in enumerate(read_all(source)):
        assert one["label"].tolist() == [[int(source.id_of(index))] * 3] * 2
    with pytest.raises(UserError, match="no image with a mask"):
        datasets.open_segmentation(data_dir, None, dataset="tfds:tiny_shades")


def test_a_dataset_is_converted_to_slims_records(data_dir, tmp_path):
    flags = {"dataset_name": "tfds:tiny_shades", "dataset_dir": data_dir, "output_dir": tmp_path}
    download_and_convert_data.main(words(flags))
    assert sorted(datasets.open_split(tmp_path, "validation").labels) == [0, 0, 1]


def test_a_prepared_dataset_is_read_from_an_archive_and_divided(tmp_path, monkeypatch):
    monkeypatch.setattr(
        TinyShades, "_split_generators", lambda s, _: {"train": s._generate_examples(10)}
    )
    open_shades(tmp_path / "data", None)
    monkeypatch.delattr(TinyShades, "_generate_examples")
    archive = shutil.make_archive(tmp_path / "packed", "gztar", tmp_path, "data")
    assert not datasets.has_held_out_split(archive, "tfds:tiny_shades")
    parts = [open_shades(archive, name, validation_fraction=0.3) for name in ("train", "test")]
    assert [set(part.labels) for part in parts] == [{0, 1}, {0, 1}]
    assert sorted(one["image"].max() for part in parts for one in read_all(part)) == list(range(10))
    with pytest.raises(UserError, match="has no folder mnist"):
        datasets.open_split(archive, None, dataset_name="tfds:mnist")
