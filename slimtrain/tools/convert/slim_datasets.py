"""The three small datasets that slim downloads."""

import gzip
import math
import os
import zlib

import numpy as np

from slimtrain import datasets
from slimtrain.errors import DamagedFileError, UserError
from slimtrain.flags.conversion import Conversion
from slimtrain.storage import archives, downloads, files
from slimtrain.tools.convert import class_records, features
from slimtrain.tools.convert.features import Features
from slimtrain.tools.convert.record_files import Dataset, Split

# The checksums are those that TensorFlow Datasets states.
URLS = {
    "flowers": "https://storage.googleapis.com/download.tensorflow.org/example_images/"
    "flower_photos.tgz#sha256=4c54ace7911aaffe13a365c34f650e71dd5bf1be0a58b464e5a7183e3e595d9c",
    # The same images as in slim's archive, which holds pickles.
    "cifar10": "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
    "#sha256=c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    "mnist": "https://storage.googleapis.com/cvdf-datasets/mnist",
}
_MNIST_SHA256 = {
    "train-images-idx3": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
_FLOWERS_HELD_OUT = 350
_CIFAR_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
_DIGITS = "zero one two three four five six seven eight nine"


def flowers(options: Conversion) -> Dataset:
    folder = unpacked(options.data_url or URLS["flowers"], "flower_photos")
    source = datasets.open_split(folder, None)
    order = class_records.shuffled(source)
    if len(order) <= _FLOWERS_HELD_OUT:
        raise UserError(
            f"{folder} has {len(order)} photos, and {_FLOWERS_HELD_OUT} go to validation. To "
            "convert your own photos, name them with --dataset_dir and add --output_dir."
        )
    parts = {"train": order[_FLOWERS_HELD_OUT:], "validation": order[:_FLOWERS_HELD_OUT]}
    splits = [class_records.split_of(source, "flowers", *part) for part in parts.items()]
    return Dataset(splits, source.class_names or ())


def cifar10(options: Conversion) -> Dataset:
    folder = unpacked(options.data_url or URLS["cifar10"], "cifar-10-batches-bin")
    batches = {"train": [f"data_batch_{n}.bin" for n in range(1, 6)], "test": ["test_batch.bin"]}
    splits = []
    for split, names in batches.items():
        rows = np.concatenate([_cifar_rows(os.path.join(folder, name)) for name in names])
        pixels = rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        splits.append(_from_arrays("cifar10", split, pixels, rows[:, 0]))
    return Dataset(splits, _CIFAR_CLASSES.split())


def mnist(options: Conversion) -> Dataset:
    folder = (options.data_url or URLS["mnist"]).rstrip("/")

    def url(name: str) -> str:
        checksum = "" if options.data_url else f"#sha256={_MNIST_SHA256[name]}"
        return f"{folder}/{name}-ubyte.gz{checksum}"

    splits = []
    for split, prefix in {"train": "train", "test": "t10k"}.items():
        pixels = _idx_array(url(f"{prefix}-images-idx3"), 3)
        labels = _idx_array(url(f"{prefix}-labels-idx1"), 1)
        splits.append(_from_arrays("mnist", split, pixels[..., np.newaxis], labels))
    return Dataset(splits, _DIGITS.split())


def unpacked(url: str, folder: str) -> str:
    """Returns a folder of the archive at a URL or a path."""
    with downloads.local_copy(url) as path:
        found = os.path.join(archives.unpack(path), folder)
    if not os.path.isdir(found):
        raise UserError(f"{url} has no folder {folder}. Name the archive that has it.")
    return found


def _cifar_rows(path: str) -> np.ndarray:
    data, length = np.frombuffer(files.read_bytes(path), np.uint8), 1 + 3 * 32 * 32
    if not len(data) or len(data) % length:
        raise UserError(f"{path} is cut off. Name a whole archive with --data_url.")
    return data.reshape(-1, length)


def _idx_array(url: str, rank: int) -> np.ndarray:
    """Reads MNIST's format: the type and the rank, the sides, and then the bytes."""
    with downloads.local_copy(url) as path:
        packed = files.read_bytes(path)
        try:
            data = gzip.decompress(packed)
            kind, *shape = np.frombuffer(data, ">u4", 1 + rank).tolist()
            if kind != 0x800 + rank or len(data) != 4 * (1 + rank) + math.prod(shape):
                raise ValueError("its header does not fit it")
        except (OSError, EOFError, zlib.error, ValueError) as error:
            raise DamagedFileError(
                f"{url} is no file of MNIST: {error}. Check --data_url."
            ) from error
    return np.frombuffer(data, np.uint8, offset=4 * (1 + rank)).reshape(shape)


def _from_arrays(name: str, split: str, pixels: np.ndarray, labels: np.ndarray) -> Split:
    if len(pixels) != len(labels) or labels.max(initial=0) > 9:
        raise UserError(f"the {split} labels of {name} do not fit its images. Check --data_url.")

    def record(index: int) -> Features:
        return {**features.image_features(pixels[index]), "image/class/label": int(labels[index])}

    return Split(split, *class_records.files_of(name, split), range(len(labels)), record)
