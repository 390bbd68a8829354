"""Finds records, Parquet and WebDataset, and the keys of their images, labels and masks."""

import dataclasses
import os
import re
from collections.abc import Sequence

from slimtrain.datasets import listing, naming
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.detect import columns, shard_names
from slimtrain.datasets.detect.query import Query
from slimtrain.datasets.detect.shard_names import Shards
from slimtrain.datasets.formats import slim_records
from slimtrain.datasets.formats.parquet import Part
from slimtrain.datasets.readers import parquet_rows, record_index, tar_members
from slimtrain.datasets.readers.records import KEYS, Schema
from slimtrain.datasets.spec import (
    CLASSES,
    FILE_NAME,
    MASKS,
    NO_LABELS,
    DataSpec,
    Names,
    SplitSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.errors import UserError

RECORDS = re.compile(
    r".*\.(tfrec|(tf)?records?)([-_.]?\d+([-_]of[-_]\d+)?)?(\.gz|\.gzip|\.zlib|\.zz)?"
    r"|[A-Za-z]+-\d+-of-\d+(\.gz)?",
    re.DOTALL,
)
_OF_THE_IMAGE: tuple[list[str], ...] = ([], ["image"], ["img"], ["input"], ["image", "encoded"])
_TARS = re.compile(r".*\.(tar|tar\.gz|tgz)", re.DOTALL)


def is_shard(path: str) -> bool:
    """Whether a file that looks like an archive is a shard, and not a dataset that was packed."""
    if _TARS.fullmatch(path):
        return "cls" in tar_members.first_fields(path, _has_dotted_keys(path))
    return bool(RECORDS.fullmatch(os.path.basename(path)))


def published_records(catalog: Catalog, query: Query) -> DataSpec | None:
    """Finds the files on top that are named as slim or DeepLab named theirs."""
    if query.targets == MASKS:
        return _records(shard_names.deeplabs(catalog.root, query.named_splits), catalog, query)
    if not (published := shard_names.published_in(catalog.root, query.dataset_name)):
        return None
    spec = _records(shard_names.files_by_split(catalog.root, published), catalog, query)
    if spec and published.name in slim_records.DATASETS:
        return dataclasses.replace(
            spec, dataset=published.name, use_published_sizes=bool(query.dataset_name)
        )
    return spec


def records(catalog: Catalog, query: Query) -> DataSpec | None:
    return _records(shard_names.by_split(catalog.root, query, RECORDS.fullmatch), catalog, query)


def _records(shards: Shards, catalog: Catalog, query: Query) -> DataSpec | None:
    if not shards:
        return None
    paths = shards[split_names.leading(shards)]
    first = record_index.first_features(paths)
    values = {key: record_index.single_value(first, key) for key in sorted(first or ())}
    images = [k for k, x in values.items() if isinstance(x, bytes) and listing.starts_as_image(x)]
    # Raw pixels, and a mask that is damaged, do not begin as images.
    images += [
        key for key in (KEYS["image"], KEYS["label"]) if values.get(key) and key not in images
    ]
    images = [key for key in images if key != KEYS["weight"]] or [KEYS["image"]]
    keys = [key for key, x in values.items() if (x or x == 0) and key not in images]
    labels: Names = ()
    if query.targets not in (MASKS, NO_LABELS) and first is not None:
        usual = [key for key in (Schema.label_key, record_index.CLASS_TEXT_KEY) if key in keys]
        labels = (
            (usual[0],)
            if usual and not query.label_column
            else columns.choose_key(keys, paths[0], query)
        )
    return _spec("records", shards, catalog, query, images, labels)


def parquet(catalog: Catalog, query: Query) -> DataSpec | None:
    shards = shard_names.by_split(catalog.root, query, lambda name: name.endswith(".parquet"))
    paths = shards[split_names.leading(shards)] if shards else []
    if not (paths and (images := parquet_rows.image_columns(paths[0]))):
        return None
    others = [name for name in parquet_rows.headings(paths[0]) if name not in images]
    # Files that are not yet in several splits may have a column that tells them.
    likely = filter(columns.may_head_splits, others if len(shards) == 1 else ())
    divided = columns.find_splits(list(map(Part(paths).column, likely)), paths[0])
    others = [name for name in others if not any(name in where for where in divided.values())]
    labels: Names = ()
    if query.targets not in (MASKS, NO_LABELS):
        # All the columns are read only if no heading or type tells which has the labels.
        typed = [name for name in parquet_rows.class_names(paths[0]) if name in others]
        told = [] if query.label_column else columns.label_headings(others) or typed
        part = Part.select(paths, divided[split_names.leading(divided) or ""] if divided else {})
        read = list(map(part.column, (query.targets == CLASSES and told) or others))
        labels = tuple(column.heading for column in columns.choose(read, paths[0], query))
        if not labels and query.targets != CLASSES:
            raise UserError(f"{paths[0]} has no column of {query.targets}. Add one.")
    spec = _spec("parquet", shards, catalog, query, images, labels)
    whole = next(iter(spec.splits.values()))
    splits: dict[str | None, SplitSpec] = {
        name: dataclasses.replace(whole, where=x) for name, x in divided.items()
    }
    return dataclasses.replace(spec, splits=splits or spec.splits)


def webdataset(catalog: Catalog, query: Query) -> DataSpec | None:
    if not (shards := shard_names.by_split(catalog.root, query, _TARS.fullmatch)):
        return None
    is_dotted = _has_dotted_keys(shards[split_names.leading(shards)][0])
    fields = {name: tar_members.first_fields(x[0], is_dotted) for name, x in shards.items()}
    # Images alone are more likely an archive that was left there.
    if not any(len(own) > 1 for own in fields.values()):
        return None
    shards = {name: paths for name, paths in shards.items() if fields[name]}
    first = shards[lead := split_names.leading(shards)][0]
    images = [field for field, value in fields[lead].items() if value is None]
    labels: Names = ()
    if query.targets not in (MASKS, NO_LABELS):
        keys = list(tar_members.text_fields(first, is_dotted))
        labels = (
            ("cls",)
            if "cls" in keys and not query.label_column
            else columns.choose_key(keys, first, query)
        )
    spec = _spec("webdataset", shards, catalog, query, images, labels)
    return dataclasses.replace(spec, dotted_keys=is_dotted)


def _has_dotted_keys(path: str) -> bool:
    """Whether the members are named like `cat.1.jpg` and `cat.1.cls`, against WebDataset's rule."""
    parts = [field.partition(":")[0].split(".") for field in tar_members.first_fields(path, False)]
    seconds = [own[0] for own in {*map(tuple, parts)}]
    return all(len(own) > 1 for own in parts) and len(set(seconds)) < len(seconds)


def _spec(
    format: str, shards: Shards, catalog: Catalog, query: Query, keys: Sequence[str], labels: Names
) -> DataSpec:
    """`keys` are those under which the first example has an image."""
    # Beside another image, WebDataset's `png` is the mask.
    masks = list(filter(_is_mask, keys)) or [key for key in keys if key == "png" and len(keys) > 1]
    images = [key for key in keys if key not in masks] or list(keys[:1])
    usual = [x for x in images if naming.words(listing.stem(f".{x}")) in _OF_THE_IMAGE]
    image = (usual or images)[0]
    masks = [key for key in masks if key != image]
    mask = min(
        masks,
        key=lambda x: (x != KEYS["label"], "instance" in x or "right" in x, len(x), x),
        default=None,
    )
    spec = DataSpec(
        format,
        shard_names.as_specs(shards, catalog.root),
        query.targets,
        file_column=image,
        label_column=labels,
        mask_column=mask,
        class_files=catalog.class_files(),
    )
    if len(images) > 1 and not usual:
        raise UserError(
            f"{catalog.root.path} has several images in an example: {', '.join(images)}. Save this "
            f"there as {FILE_NAME}, with the one to learn from as its file_column:\n  {spec}"
        )
    return spec


def _is_mask(key: str) -> bool:
    return naming.has(key, naming.MASK | {"segment", "output", "target"})
