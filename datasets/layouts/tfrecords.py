"""TFRecord files: slim's and DeepLab's, and any others whose records hold an encoded image."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from slimtrain.datasets import label_columns, label_file, listing, split_names
from slimtrain.datasets.label_file import ClassList
from slimtrain.datasets.layouts import found, shard_files, slim_records
from slimtrain.datasets.layouts.found import Found, Hints, Pairs, Split
from slimtrain.datasets.layouts.slim_records import Published
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers import record_index, records
from slimtrain.datasets.readers.records import Records, RecordStore, Schema
from slimtrain.datasets.source import Source
from slimtrain.errors import UserError

Shards = Mapping[str | None, Sequence[str]]

NAME = re.compile(
    r".*\.(tfrec|(tf)?records?)([-_.]?\d+([-_]of[-_]\d+)?)?(\.gz|\.gzip|\.zlib|\.zz)?"
    r"|[A-Za-z]+-\d+-of-\d+(\.gz)?",
    re.DOTALL,
)
_DEEPLABS = re.compile(r"(.+?)-\d+-of-\d+(?:\.tfrecords?)?|([^-]+)-.*\.tfrecords?")
_TEXT_KEY = "image/class/text"
_TINY_SHARD = 10


def find_published(root: Folder, hints: Hints) -> Found | None:
    """Finds the files on top that are named as slim or DeepLab named theirs."""
    if hints.of_masks:
        return _of_masks(_deeplabs(root, hints.named_splits), root)
    if not (published := slim_records.published_in(root, hints.dataset_name)):
        return None
    return _of_classes(slim_records.files_by_split(root, published), published, root, hints)


def find(root: Folder, hints: Hints) -> Found | None:
    if not (shards := shard_files.by_split(root, hints, NAME.fullmatch)):
        return None
    return _of_masks(shards, root) if hints.of_masks else _of_classes(shards, None, root, hints)


def open_records(
    paths: Sequence[str],
    split: str | None,
    schema: Schema,
    published: Published | None,
    class_names: Sequence[str] | None,
    is_named: bool,
) -> Source:
    """Opens the files of a split. `is_named` tells that the user asked for slim's constants."""
    rows = index_shards(paths, schema.image_key, schema.label_key)
    count = len(class_names or ()) or int(rows["label"].max()) + 1
    nominal = None
    if published:
        count = count if class_names else published.classes_for(count, is_named)
        nominal = published.size_of(split, count, is_named)
    return Source(
        Records(paths, rows, schema),
        _described(paths, split),
        split,
        rows["label"],
        count,
        list(class_names or ()) or None,
        nominal_examples=nominal,
        is_official=bool(nominal or (published and published.sizes.get(split or "") == len(rows))),
        channels=schema.channels,
    )


def _described(paths: Sequence[str], split: str | None) -> str:
    return f"the {split + ' ' if split else ''}records in {paths[0].rpartition('/')[0] or paths[0]}"


def index_shards(paths: Sequence[str], image_key: str, label_key: str | None) -> np.ndarray:
    """Indexes the files of one split, and refuses those that a failed copy left empty."""
    rows = record_index.index_records(paths, image_key, label_key)
    counts = np.bincount(rows["file"], minlength=len(paths))
    # Slim's converters round a shard's size up, which leaves the last ones of a tiny split empty.
    if not counts.all() and not 0 < counts.max() <= max(len(paths), _TINY_SHARD):
        empty = paths[int(counts.argmin())]
        raise UserError(f"{empty} holds no records. Copy or convert it again.")
    return rows


def _first_value(features: Any, key: str) -> int | bytes | None:
    """Returns a feature that is one integer or one string."""
    if features is None or key not in features:
        return None
    values = [*features[key].int64_list.value, *features[key].bytes_list.value]
    return values[0] if len(values) == 1 else None


def _image_keys(features: Any, where: str) -> tuple[str, str | None]:
    """Returns the keys of the image and of the mask: the usual ones, or any that hold an image."""
    values = {key: _first_value(features, key) for key in sorted(features or ())}
    keys = [key for key, x in values.items() if isinstance(x, bytes) and listing.starts_as_image(x)]
    if keys and records.KEYS["image"] not in values:
        return shard_files.image_and_mask(keys, where)
    masks = [key for key in (records.KEYS["label"], *keys) if shard_files.is_mask(key)]
    masks = [key for key in masks if values.get(key) and key != records.KEYS["weight"]]
    return records.KEYS["image"], next(iter(masks), None)


def _of_classes(shards: Shards, published: Published | None, root: Folder, hints: Hints) -> Found:
    firsts = {name: record_index.first_features(paths) for name, paths in shards.items()}
    lead = shard_files.first_of(shards)
    schema = _schema(
        firsts[lead], published.schema if published else Schema(), shards[lead][0], hints
    )
    values = {name: _first_value(first, schema.label_key) for name, first in firsts.items()}
    # A competition leaves the labels of its test split out, or writes -1.
    bare = [
        name
        for name, value in values.items()
        if firsts[name] is not None and value in (None, -1)
        if split_names.role(name) == split_names.TEST or not hints.needs_labels
    ]
    labelled = [name for name in shards if name not in bare]

    def labels_of(name: str | None) -> list[Any]:
        is_text = isinstance(values[name], bytes)
        rows = index_shards(shards[name], schema.image_key, None if is_text else schema.label_key)
        return (
            record_index.texts(shards[name], schema.label_key)
            if is_text
            else rows["label"].tolist()
        )

    def unlabelled(name: str | None) -> Records:
        return Records(shards[name], index_shards(shards[name], schema.image_key, None), schema)

    if isinstance(values[lead], bytes) or hints.numbers_are_names:
        parts = {
            n: shard_files.Part(p, functools.partial(unlabelled, n)) for n, p in shards.items()
        }
        labels = {name: list(map(str, labels_of(name))) for name in labelled}
        return shard_files.with_labels(
            parts, labels, f"labelled by {schema.label_key}", root, hints
        )

    @functools.cache
    def class_names() -> list[str] | None:
        if (listed := label_file.find(root.lineage)) and not (
            listed.is_numbered and listed.is_binding
        ):
            text = _first_value(firsts[lead], _TEXT_KEY)
            listed = _fitted(
                listed, values[lead], text, lambda: {x for n in labelled for x in labels_of(n)}
            )
        return listed.in_order() if listed else None

    def read(name: str | None) -> Source:
        shard_files.check_complete(shards[name])
        if name in bare and not hints.needs_labels:
            return Source(unlabelled(name), _described(shards[name], name), name)
        is_named = bool(hints.dataset_name)
        return open_records(shards[name], name, schema, published, class_names(), is_named)

    splits = {
        name: Split(
            shard_files.described(
                paths, None if name in bare else f"labelled by {schema.label_key}"
            ),
            functools.partial(read, name),
            name not in bare,
        )
        for name, paths in shards.items()
    }
    return Found(splits, used_hints=found.COLUMN_HINTS)


def _schema(first: Any, usual: Schema, where: str, hints: Hints) -> Schema:
    if first is None:
        return usual
    image_key = _image_keys(first, where)[0]
    values = {key: _first_value(first, key) for key in sorted(first) if key != image_key}
    keys = [
        key
        for key, value in values.items()
        if isinstance(value, int) or (value and not listing.starts_as_image(value))
    ]
    wanted = hints.label_column or (usual.label_key if usual.label_key in keys else None)
    label_key = label_columns.choose_key(keys, where, wanted) if hints.needs_labels else wanted
    return dataclasses.replace(usual, image_key=image_key, label_key=label_key or usual.label_key)


def _fitted(listed: ClassList, label: Any, text: Any, labels: Any) -> ClassList | None:
    """Numbers a file's classes as the records do: by one that names its class, or by all."""
    places = {name.encode(): place for place, name in listed.names.items()}
    if not listed.is_numbered and text in places and label - places[text] in (0, 1):
        used = {place + label - places[text] for place in listed.names}
    else:
        used = labels()
    fitted = listed.fitted_to(used)
    # Those who count from 1, as slim's ImageNet does, keep 0 for the background.
    return fitted and dataclasses.replace(fitted, names={0: "background", **fitted.names})


def _deeplabs(root: Folder, named: Sequence[str]) -> dict[str | None, list[str]]:
    names = {path: path.rpartition("/")[2] for path in root.other_files}
    splits: dict[str | None, list[str]] = {}
    for path, name in names.items():
        if match := _DEEPLABS.fullmatch(name):
            splits.setdefault(match[1] or match[2], []).append(path)
    # DeepLab reads whatever begins with the split's name.
    for wanted in (wanted for wanted in (*named, "train", "val") if wanted not in splits):
        paths = [path for path, name in names.items() if name.startswith(f"{wanted}-")]
        if record_index.first_features(paths[:1]) is not None:
            splits[wanted] = paths
    return splits


def _of_masks(shards: Shards, root: Folder) -> Found | None:
    splits = {name: _with_masks(paths) for name, paths in shards.items()}
    return Found(splits, folders=root.lineage) if splits else None


def _with_masks(paths: Sequence[str]) -> Split:
    first = record_index.first_features(paths)
    image_key, mask_key = _image_keys(first, paths[0])
    keys = {"image": image_key} | ({"label": mask_key} if mask_key else {})
    if mask_key and _first_value(first, records.KEYS["weight"]):
        keys["weight"] = records.KEYS["weight"]

    def read() -> Pairs:
        shard_files.check_complete(paths)
        store = RecordStore(
            paths, index_shards(paths, image_key, None), keys, records.FILE_NAME_KEY
        )
        ignored = _first_value(first, records.IGNORE_LABEL_KEY)
        return Pairs(
            store,
            ignore_label=ignored if isinstance(ignored, int) else None,
            no_masks=f"{store.name_of(0)} has no mask. Write one under {records.KEYS['label']!r}.",
        )

    how = mask_key and f"with masks in {mask_key}"
    return Split(shard_files.described(paths, how), read, bool(mask_key))
