"""Cityscapes: `leftImg8bit/` beside `gtFine/` or `gtCoarse/`."""

import functools
import os
import re

from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats import mask_names
from slimtrain.datasets.formats.split import MaskFiles, Split, Splits
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.image_files import FileStore
from slimtrain.datasets.segmentation import deeplab_datasets
from slimtrain.datasets.spec import DataSpec, SplitSpec


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    return {name: _split(split, catalog.root) for name, split in spec.splits.items()}


def _split(split: SplitSpec, root: Folder) -> Split:
    folder, where = root.open(split.path[0]), root.open(split.masks[0]) if split.masks else None
    images = {key.removesuffix("_leftImg8bit"): x for key, x in mask_names.by_key(folder).items()}
    masks = mask_names.by_key(where)
    # The archives hold only the raw ids. DeepLab's users ran a script that adds the others.
    is_raw = not any(key.endswith("labelTrainIds") for key in masks)
    kind = "labelIds" if is_raw else "labelTrainIds"
    own = {re.sub(f"_gt[A-Za-z]+_{kind}$", "", key): path for key, path in masks.items()}
    paths = {"image": list(images.values()), "label": [own.get(key, "") for key in images]}
    no_masks = mask_names.missing(paths, "label", where.path if where else "gtFine")
    stems = list(map(os.path.basename, images))
    store = FileStore({"image": paths["image"]} if no_masks else paths, stems)
    label_map = deeplab_datasets.CITYSCAPES_LABELS if is_raw else None
    return Split(
        f"the images in {folder.path}, with the masks *_{kind}",
        functools.partial(MaskFiles, store, label_map, no_masks=no_masks),
        any(paths["label"]),
        [*paths["image"], *paths["label"]],
        {"that are masks of other kinds": list(masks.values())},
    )
