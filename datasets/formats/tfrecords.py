"""TFRecord files: slim's and DeepLab's, and any others whose records hold an encoded image."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from slimtrain import limits
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats import shard_files, slim_records
from slimtrain.datasets.formats.labelling import Rows, label_splits
from slimtrain.datasets.formats.slim_records import Published
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.labels.label_file import ClassList
from slimtrain.datasets.readers import record_index, records
from slimtrain.datasets.readers.record_index import single_value
from slimtrain.datasets.readers.records import Records, RecordStore, Schema
from slimtrain.datasets.source import Source
from slimtrain.datasets.spec import (
    CLASSES,
    MASKS,
    NO_LABELS,
    DataSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables.columns import (
    Column,
)
from slimtrain.errors import UserError

_TINY_SHARD = 10


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    shards = shard_files.by_split(spec, catalog.root)
    if spec.targets == MASKS:
        return {name: _with_masks(paths, spec) for name, paths in shards.items()}
    published = slim_records.DATASETS.get(spec.dataset or "")
    usual = published.schema if published else Schema()
    (key,) = spec.label_column[:1] or [usual.label_key]
    schema = dataclasses.replace(
        usual, image_key=spec.file_column or usual.image_key, label_key=key
    )
    firsts = {name: record_index.first_features(paths) for name, paths in shards.items()}
    values = {name: single_value(first, key) for name, first in firsts.items()}
    # A competition leaves the labels of its test split out, or writes -1.
    labelled = [
        name
        for name, value in values.items()
        if spec.targets != NO_LABELS
        if firsts[name] is None
        or value not in (None, -1)
        or split_names.role(name) != split_names.TEST
    ]

    def cells(name: str | None) -> list[Any]:
        is_text = isinstance(values[name], bytes)
        index = index_shards(shards[name], schema.image_key, None if is_text else key)
        return record_index.texts(shards[name], key) if is_text else index["label"].tolist()

    def rows(name: str | None, has_labels: bool) -> Rows:
        paths = shards[name]
        columns = [Column(1, key, list(map(str, cells(name))))] if has_labels else []
        return shard_files.rows(
            paths,
            lambda: Records(paths, index_shards(paths, schema.image_key, None), schema),
            columns,
        )

    lead = split_names.leading(shards)
    if isinstance(values[lead], bytes) or spec.numbers_are_names or spec.targets != CLASSES:
        written = {name: rows(name, name in labelled) for name in shards}
        return label_splits(spec, written, catalog.class_list(spec), skips_unlabelled=True)

    # Numbers are used as they are, so only the split that is asked for has to be indexed.
    @functools.cache
    def class_names() -> list[str] | None:
        listed = catalog.class_list(spec)
        if listed and not (listed.is_numbered and listed.is_binding):
            text = single_value(firsts[lead], record_index.CLASS_TEXT_KEY)
            listed = _fitted(
                listed, values[lead], text, lambda: {x for n in labelled for x in cells(n)}
            )
        return listed.in_order() if listed else None

    def open_split(name: str | None) -> Source:
        shard_files.check_complete(paths := shards[name])
        return open_records(paths, name, schema, published, class_names(), spec.use_published_sizes)

    def split(name: str | None) -> Split:
        how = f"labelled by {key}" if name in labelled else None
        return Split(shard_files.described(shards[name], how), lambda: open_split(name), bool(how))

    return {name: split(name) for name in shards}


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
        count = count if class_names else published.classes_for(count, paths[0], is_named)
        nominal = published.size_of(split, count, is_named)
    texts = (
        {} if class_names else record_index.class_texts(paths, schema.image_key, schema.label_key)
    )
    # With another label column, those texts name something else.
    if (
        texts
        and schema.label_key == Schema.label_key
        and 0 <= min(texts) <= max(texts) < count <= limits.CLASSES
    ):
        class_names = [texts.get(n, str(n) if n else "background") for n in range(count)]
    return Source(
        Records(paths, rows, schema),
        _described(paths, split),
        split,
        rows["label"],
        count,
        list(class_names or ()) or None,
        nominal_examples=nominal,
        is_official=bool(nominal or (published and published.sizes.get(split or "") == len(rows))),
        is_numbered=bool(texts),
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


def _with_masks(paths: Sequence[str], spec: DataSpec) -> Split:
    first, image_key = record_index.first_features(paths), spec.file_column or records.KEYS["image"]
    keys = {"image": image_key}
    if single_value(first, mask_key := spec.mask_column or records.KEYS["label"]):
        keys["label"] = mask_key
        if single_value(first, records.KEYS["weight"]):
            keys["weight"] = records.KEYS["weight"]

    def open_split() -> MaskFiles:
        shard_files.check_complete(paths)
        store = RecordStore(
            paths, index_shards(paths, image_key, None), keys, records.FILE_NAME_KEY
        )
        ignored = single_value(first, records.IGNORE_LABEL_KEY)
        return MaskFiles(
            store,
            ignore_label=ignored if isinstance(ignored, int) else None,
            no_masks=f"{store.name_of(0)} has no mask. Write one under {mask_key!r}.",
        )

    how = f"with masks in {mask_key}" if "label" in keys else None
    return Split(shard_files.described(paths, how), open_split, bool(how))
