"""The table of formats."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from slimtrain import errors
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats import (
    arrays,
    cityscapes,
    class_folders,
    coco,
    labelme,
    loose_images,
    market,
    mask_folders,
    parquet,
    run_lengths,
    tables,
    tfrecords,
    webdataset,
    yolo,
)
from slimtrain.datasets.formats.split import Splits
from slimtrain.datasets.spec import CLASSES, MASKS, NO_LABELS, TAGS, VALUES, DataSpec
from slimtrain.errors import UserError

_ANY = (CLASSES, TAGS, VALUES, MASKS, NO_LABELS)


class Format(NamedTuple):
    """What the log calls a format, the function that reads it, and the targets that it can give."""

    title: str
    read: Callable[[DataSpec, Catalog], Splits]
    targets: Collection[str]


def _read_tfds(spec: DataSpec, catalog: Catalog) -> Splits:
    from slimtrain.datasets.formats import tfds_records  # TFDS takes seconds to load.

    return tfds_records.read(spec, catalog)


FORMATS = {
    "class_folders": Format("class folders", class_folders.read, (CLASSES, NO_LABELS)),
    "table": Format("tables of images", tables.read, (CLASSES, TAGS, VALUES, NO_LABELS)),
    "market1501": Format("Market-1501", market.read, (CLASSES, NO_LABELS)),
    "mask_folders": Format("images and masks", mask_folders.read, (MASKS,)),
    "cityscapes": Format("Cityscapes", cityscapes.read, (MASKS,)),
    "coco": Format("COCO's annotations", coco.read, (MASKS,)),
    "labelme": Format("LabelMe's annotations", labelme.read, (MASKS,)),
    "yolo": Format("YOLO's annotations", yolo.read, (MASKS,)),
    "run_lengths": Format("run lengths", run_lengths.read, (MASKS,)),
    "records": Format("records", tfrecords.read, _ANY),
    "parquet": Format("Parquet", parquet.read, _ANY),
    "webdataset": Format("WebDataset", webdataset.read, _ANY),
    "tfds": Format("TFDS's records", _read_tfds, (CLASSES, MASKS, NO_LABELS)),
    "images": Format("loose images", loose_images.read, (MASKS, NO_LABELS)),
    arrays.FORMAT: Format("lists or arrays", arrays.read, _ANY),
}


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    """Returns the splits that a spec declares. `catalog` is that of its root."""
    if not (known := FORMATS.get(spec.format)):
        raise errors.unknown("format of data", spec.format, FORMATS)
    if spec.targets not in known.targets:
        raise UserError(f"the format {spec.format} gives no {spec.targets}. Check the spec.")
    if not (splits := known.read(spec, catalog)):
        raise UserError(f"{catalog.root.path} has no image for any split. Check the spec.")
    return splits
