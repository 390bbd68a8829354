"""Slim's ImageNet records, from a folder for each synset: as unpacked from ILSVRC or Kaggle."""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets import ImageFiles, Source
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.location import locate
from slimtrain.datasets.splits import duplicates, holdout
from slimtrain.errors import UserError
from slimtrain.flags.conversion import Conversion
from slimtrain.tools.convert import class_records, imagenet_files
from slimtrain.tools.convert.features import Features
from slimtrain.tools.convert.imagenet_files import SYNSET, Box, image_id
from slimtrain.tools.convert.record_files import Dataset, Split

_KAGGLES_IMAGES = ("ILSVRC", "Data", "CLS-LOC")
_VALIDATION = ("validation", "val")


def is_by_synset(dataset_dir: str | None) -> bool:
    if not (top := locate(dataset_dir)) or not (train := _training_folder(top)):
        return False
    names = Folder(train).folders
    return bool(names) and all(re.fullmatch(SYNSET, name) for name in names)


def from_folders(options: Conversion) -> Dataset:
    top = locate(options.dataset_dir) or ""
    train = _training_folder(top)
    root, synsets = os.path.dirname(train), list(Folder(train).folders)
    sources = _sources(options, top, root, synsets)
    texts = imagenet_files.texts(top, options.synset_names)
    boxes = imagenet_files.boxes(top, options.bounding_boxes)
    names = ["background", *(texts.get(synset, synset) for synset in synsets)]
    return Dataset([_split(source, names, boxes) for source in sources], names)


def _training_folder(top: str) -> str:
    found = imagenet_files.found_in(top, ["train", os.path.join(*_KAGGLES_IMAGES, "train")])
    return found[0] if found else ""


def _sources(options: Conversion, top: str, root: str, synsets: Sequence[str]) -> list[Source]:
    validation = next(iter(imagenet_files.found_in(root, _VALIDATION)), None)
    present = ["train", "validation"] if validation or options.validation_fraction else ["train"]
    wanted = ["validation" if name in _VALIDATION else name for name in options.splits or present]
    for name in set(wanted) - set(present):
        raise errors.unknown("split of ImageNet", name, present)
    if options.validation_fraction and validation:
        raise UserError(f"{validation} is held out already. Leave --validation_fraction out.")
    if options.validation_labels and not validation:
        raise UserError(f"{root} has no folder val or validation. Leave --validation_labels out.")

    sources = []
    if "train" in wanted or options.validation_fraction:
        sources = [_source("train", _by_folder(os.path.join(root, "train")), synsets)]
    if options.validation_fraction:
        whole = sources[0]
        groups = duplicates.groups(whole.reader.fingerprints(), whole.strata)
        is_held = holdout.share(whole, groups, options.validation_fraction, root)
        sources = list(holdout.parts(whole, ~is_held, is_held))
    if validation and "validation" in wanted:
        if Folder(validation).image_folders and not options.validation_labels:
            labelled = _by_folder(validation)
        else:
            paths = sorted(Folder(validation).all_images, key=image_id)
            labelled = imagenet_files.labels(top, options.validation_labels, paths, synsets)
        sources.append(_source("validation", labelled, synsets))
    return [source for source in sources if source.split in wanted]


def _by_folder(directory: str) -> dict[str, str]:
    if (folder := Folder(directory)).images:
        count = errors.counted(len(folder.images), "image")
        log.info("Left out: %s in no synset's folder, such as %s.", count, folder.images[0])
    return {path: synset for synset, one in folder.folders.items() for path in one.all_images}


def _source(split: str, synset_of: Mapping[str, str], synsets: Sequence[str]) -> Source:
    labels = {synset: label for label, synset in enumerate(synsets, start=1)}
    for path in (path for path, synset in synset_of.items() if synset not in labels):
        raise UserError(
            f"{path} is of the class {synset_of[path]}, which has no folder in train. Add that "
            "folder, or remove the image."
        )
    return Source(
        # Boxes, and all published scores, go by the pixels as they are stored.
        ImageFiles(list(synset_of), upright=False),
        f"ImageNet's {split} images",
        split,
        np.array([labels[synset] for synset in synset_of.values()]),
        class_names=["background", *synsets],
    )


def _split(source: Source, texts: Sequence[str], boxes: Mapping[str, Sequence[Box]]) -> Split:
    order = class_records.shuffled(source)
    plain = class_records.split_of(source, "imagenet", source.split or "train", order)
    synsets = source.class_names or []

    def features(index: int) -> Features | None:
        if (record := plain.features(index)) is None:
            return None
        label, height, width = (record[f"image/{k}"] for k in ("class/label", "height", "width"))
        path = source.name_of(index)
        shares = [box.shares(height, width) for box in boxes.get(image_id(path), ())]
        for at, side in enumerate(("xmin", "ymin", "xmax", "ymax")):
            record[f"image/object/bbox/{side}"] = [float(box[at]) for box in shares]
        return record | {
            "image/object/bbox/label": np.full(len(shares), label),
            "image/class/synset": synsets[label],
            "image/class/text": texts[label],
            "image/filename": os.path.basename(path),
            "image/colorspace": "RGB",
            "image/channels": 3,
        }

    return dataclasses.replace(plain, features=features)
