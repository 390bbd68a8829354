"""WebDataset: tar files of `0001.jpg`, `0001.cls` and so on."""

import functools
from collections.abc import Sequence

from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats import shard_files
from slimtrain.datasets.formats.labelling import Rows, label_splits
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.readers import tar_members
from slimtrain.datasets.readers.blocks import BlockStore
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.readers.tar_members import Fields, TarMembers
from slimtrain.datasets.spec import (
    MASKS,
    DataSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables.columns import (
    Column,
)


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    shards = shard_files.by_split(spec, catalog.root)
    fields = Fields(spec.file_column or "jpg", spec.mask_column, dotted_keys=spec.dotted_keys)
    if spec.targets == MASKS:
        return {name: _with_masks(paths, fields) for name, paths in shards.items()}
    texts = tar_members.text_fields(shards[split_names.leading(shards)][0], spec.dotted_keys)

    def rows(name: str | None, paths: Sequence[str]) -> Rows:
        keys = spec.label_columns(name)
        own = [fields._replace(label=texts.get(key, key)) for key in keys] or [fields]
        members = functools.cache(lambda place: TarMembers(paths, own[place]))
        columns = [Column(n + 1, key, members(n).labels()) for n, key in enumerate(keys)]
        return shard_files.rows(paths, lambda: ImageReader(BlockStore(members(0))), columns)

    splits = {name: rows(name, paths) for name, paths in shards.items()}
    return label_splits(spec, splits, catalog.class_list(spec), skips_unlabelled=True)


def _with_masks(paths: Sequence[str], fields: Fields) -> Split:
    if fields.mask not in tar_members.first_fields(paths[0], fields.dotted_keys):
        fields = fields._replace(mask=None)

    def open_split() -> MaskFiles:
        shard_files.check_complete(paths)
        fault = f"{paths[0]} has no masks. Give each image one, such as 0001.mask.png"
        return MaskFiles(BlockStore(TarMembers(paths, fields)), no_masks=fault)

    how = fields.mask and f"with masks in {fields.mask}"
    return Split(shard_files.described(paths, how), open_split, bool(fields.mask))
