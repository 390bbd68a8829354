"""DeepLab's records, from any source of images and masks."""

import functools
from collections.abc import Sequence

from slimtrain.console import log
from slimtrain.datasets import SegmentationSource
from slimtrain.datasets.readers.records import FILE_NAME_KEY, IGNORE_LABEL_KEY, KEYS
from slimtrain.datasets.segmentation import deeplab_datasets, masks
from slimtrain.errors import UserError
from slimtrain.tools.convert import features, metadata
from slimtrain.tools.convert.features import Features
from slimtrain.tools.convert.record_files import SHARD, Dataset, Split

_DEEPLABS_NAMES = {"training": "train", "validation": "val", "valid": "val"}
_USUAL_SHARDS = 4


def from_sources(sources: Sequence[SegmentationSource]) -> Dataset:
    widest = max(sources, key=lambda source: source.num_classes or 0)
    if not 0 <= widest.ignore_label < 1 << 16 or (widest.num_classes or 0) > 1 << 16:
        raise UserError("a mask holds labels from 0 to 65535. Set --ignore_label to one of them.")
    if widest.ignore_label > 255:
        log.warning("these labels need masks of 16 bits, which the original DeepLab misreads.")
    numbers = [str(label) for label in range(widest.num_classes or 0)]
    return Dataset([_split(source) for source in sources], widest.class_names or numbers)


def _split(source: SegmentationSource) -> Split:
    name = _DEEPLABS_NAMES.get(source.split or "", source.split or "train")
    known = deeplab_datasets.DATASETS.get(source.dataset or "")
    return Split(
        name,
        f"{name}-{SHARD}.tfrecord",
        known.num_shards if known else _USUAL_SHARDS,
        range(source.num_examples),
        functools.partial(_features, source),
    )


def _features(source: SegmentationSource, index: int) -> Features | None:
    if (example := source.read_slowly(index)) is None:
        return None
    store = source.reader.store
    record = features.image_features(example["image"], source.reader.plain_bytes(index))
    record |= {FILE_NAME_KEY: source.id_of(index), "image/channels": 3}
    if source.has_labels:
        record[KEYS["label"]] = masks.encode(example["label"])
        record["image/segmentation/class/format"] = "png"
        record[IGNORE_LABEL_KEY] = source.ignore_label
    if source.has_weights:
        record[KEYS["weight"]] = metadata.stripped(store.fetch_slowly(index, "weight"))
    return record
