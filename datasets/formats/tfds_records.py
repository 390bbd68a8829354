"""Datasets of TensorFlow Datasets, read from the record files that it prepares."""

import contextlib
import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow_datasets as tfds
from tensorflow_datasets.core import visibility
from tensorflow_datasets.core.download import downloader
from tensorflow_datasets.core.utils import gcs_utils

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.readers import record_index
from slimtrain.datasets.readers.records import Records, RecordStore, Schema
from slimtrain.datasets.segmentation import deeplab_datasets
from slimtrain.datasets.source import Source
from slimtrain.datasets.spec import MASKS, DataSpec, SplitSpec
from slimtrain.datasets.splits import split_names
from slimtrain.errors import UserError
from slimtrain.storage import archives, downloads

T = TypeVar("T")

_MASK = re.compile(r"segment|mask|label|annotation")
_FILE_NAMES = ("file_name", "image/filename", "image_id")


def describe(name: str, data_dir: str | None, targets: str, named: Sequence[str]) -> DataSpec:
    """Returns the spec of a dataset, with the slices such as `train[:80%]` that are named.

    It prepares the dataset if that is not done yet.
    """
    builder, keys = _prepared(name, data_dir, _mask_keys if targets == MASKS else _class_keys)
    splits: dict[str | None, SplitSpec] = {
        x: SplitSpec((x,)) for x in (*builder.info.splits, *filter(_is_slice, named))
    }
    labels: dict[str, Any] = (
        {"mask_column": keys["label"]} if targets == MASKS else {"label_column": (keys["label"],)}
    )
    return DataSpec("tfds", splits, targets, file_column=keys["image"], dataset=name, **labels)


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    builder, _ = _prepared(spec.dataset or "", catalog.root.path or None, lambda builder: None)
    label = spec.mask_column or next(iter(spec.label_column), "label")
    keys = {"image": spec.file_column or "image", "label": label}

    def split(which: str) -> Split:
        description = f"the {which} split of tfds:{spec.dataset}"
        if spec.targets == MASKS:
            return Split(description, functools.partial(_with_masks, builder, keys, which))
        source = functools.partial(_source, builder, keys, which, description)
        return Split(description, source, _is_labelled(builder, which, label))

    return {name: split(own.path[0]) for name, own in spec.splits.items()}


def _source(builder: Any, keys: dict[str, str], split: str, description: str) -> Source:
    paths, rows = _rows(builder, split, keys["image"], keys["label"])
    label = builder.info.features[keys["label"]]
    names = list(label.names) if label.num_classes else None
    reader = Records(paths, rows, Schema(keys["image"], keys["label"]))
    return Source(reader, description, split, rows["label"], label.num_classes, names)


def _with_masks(builder: Any, keys: dict[str, str], split: str) -> MaskFiles:
    name_key = next((key for key in _FILE_NAMES if key in builder.info.features), _FILE_NAMES[0])
    store = RecordStore(*_rows(builder, split, keys["image"], None), keys, name_key)
    is_raw = builder.name == "cityscapes"
    return MaskFiles(store, deeplab_datasets.CITYSCAPES_LABELS if is_raw else None)


def _is_labelled(builder: Any, split: str, key: str) -> bool:
    """A test split whose labels are kept secret has -1 for each."""
    if _is_slice(split) or split_names.role(split) != split_names.TEST:
        return True
    first = record_index.first_features(list(map(str, builder.info.splits[split].filepaths)))
    return first is None or list(first[key].int64_list.value) != [-1]


def _is_slice(split: str | None) -> bool:
    return bool(re.search(r"[\[+]", split or ""))


def _prepared(name: str, data_dir: str | None, choose: Callable[[Any], T]) -> tuple[Any, T]:
    """Returns the builder, and the features that `choose` picks from it before any download."""
    with _without_cloud_lookups():
        builder = _builder(name, data_dir)
        chosen = choose(builder)
        if not builder.is_prepared():
            _prepare(builder)
    if builder.info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        raise UserError(
            f"{builder.data_dir} holds {builder.info.file_format.value} files. "
            "Prepare the dataset with file_format='tfrecord', or name another --dataset_dir."
        )
    return builder, chosen


def _rows(
    builder: Any, split: str, image_key: str, label_key: str | None
) -> tuple[list[str], np.ndarray]:
    """Returns the files of a split or a slice, and the index of its records in them."""
    parts = _parts(builder, split)
    paths = sorted({part.filename for part in parts})
    archives.check_inside(os.path.join(builder.data_dir, "dataset_info.json"), paths)
    rows = record_index.index_records(paths, image_key, label_key)
    starts = dict(zip(paths, np.searchsorted(rows["file"], range(len(paths))), strict=True))
    rows = np.concatenate([rows[starts[p.filename] + p.skip :][: p.take] for p in parts])
    return paths, rows


def _class_keys(builder: Any) -> dict[str, str]:
    kinds = {"image": tfds.features.Image, "label": tfds.features.ClassLabel}
    return {part: _key(builder, kind, part) for part, kind in kinds.items()}


def _mask_keys(builder: Any) -> dict[str, str]:
    def rank(key: str) -> tuple[bool, int, str]:
        return bool(re.search("instance|right", key)), len(key), key

    features = builder.info.features
    pictures = [key for key, one in features.items() if isinstance(one, tfds.features.Image)]
    labels = [key for key in pictures if _MASK.search(key)]
    images = [key for key in pictures if key not in labels]
    if not (images and labels):
        raise UserError(
            f"tfds:{builder.name} has no image with a mask among its features: "
            f"{', '.join(features.keys())}. Name a dataset for segmentation."
        )
    return {"image": min(images, key=rank), "label": min(labels, key=rank)}


@contextlib.contextmanager
def _without_cloud_lookups() -> Iterator[None]:
    """TFDS asks its bucket for metadata and for community datasets, whatever `try_gcs` says."""
    was_disabled, gcs_utils._is_gcs_disabled = gcs_utils._is_gcs_disabled, True
    try:
        with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
            yield
    finally:
        gcs_utils._is_gcs_disabled = was_disabled


def _builder(name: str, data_dir: str | None) -> Any:
    try:
        return tfds.builder(name, data_dir=data_dir, try_gcs=False)
    except tfds.core.DatasetNotFoundError:
        known = tfds.list_builders(with_community_datasets=False)
        raise errors.unknown("TFDS dataset", name, known) from None
    except (ValueError, TypeError, AssertionError) as error:
        raise UserError(f"cannot open tfds:{name}: {_gist(error)}") from error


def _key(builder: Any, kind: type, usual: str) -> str:
    """Returns the name of the feature that is the image, or the label."""
    features = builder.info.features
    keys = [key for key, feature in features.items() if isinstance(feature, kind)]
    supervised = builder.info.supervised_keys or ()
    for choice in ([k for k in keys if k in supervised], [k for k in keys if k == usual], keys):
        if len(choice) == 1:
            return choice[0]
    raise UserError(
        f"tfds:{builder.name} has no single {usual} among its features: "
        f"{', '.join(features.keys())}. Name a dataset for image classification."
    )


def _prepare(builder: Any) -> None:
    log.info("Downloading and preparing tfds:%s in %s", builder.name, builder.data_dir)
    # TFDS sets no timeout, and would wait for ever on a server that has stalled.
    open_url = downloader._open_url
    downloader._open_url = functools.partial(open_url, timeout=downloads.TIMEOUT_SECONDS)
    try:
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    except Exception as error:  # Each dataset has its own code to download and unpack with.
        cure = "Try again. If it is prepared elsewhere, give TFDS's folder as --dataset_dir."
        raise downloads.failure(f"prepare tfds:{builder.name}", error, cure) from error
    finally:
        downloader._open_url = open_url


def _parts(builder: Any, split: str) -> list[Any]:
    """Returns the runs of records that make up a split."""
    try:
        parts = builder.info.splits[split].file_instructions
    except (ValueError, KeyError, AssertionError) as error:
        raise UserError(f"cannot take {split!r} of tfds:{builder.name}: {_gist(error)}") from error
    if not parts:
        raise UserError(f"{split!r} of tfds:{builder.name} is empty. Name another split.")
    return parts


def _gist(error: Exception) -> str:
    return " ".join(str(error).split())[:400] or type(error).__name__
