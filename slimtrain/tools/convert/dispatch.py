"""Tells from the flags what is to be converted, and refuses those that would do nothing."""

from slimtrain import datasets, errors
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.conversion import Conversion, ImageNet, WakeWords
from slimtrain.storage import files
from slimtrain.tools import any_data
from slimtrain.tools.any_data import MASK_FLAGS, READING_FLAGS
from slimtrain.tools.convert import (
    class_records,
    imagenet,
    mask_records,
    record_files,
    slim_datasets,
    wake_words,
)

_DOWNLOADS = {
    "cifar10": (slim_datasets.cifar10, ("train", "test")),
    "flowers": (slim_datasets.flowers, ("train", "validation")),
    "mnist": (slim_datasets.mnist, ("train", "test")),
    "visualwakewords": (wake_words.wake_words, ("train", "val")),
}
_WAKE_WORD_FLAGS = set(WakeWords.declarations())
_IMAGENET_FLAGS = set(ImageNet.declarations())


def convert(options: Conversion) -> None:
    if not options.output_dir:
        _download(options)
        return
    options.refuse({"data_url", *_WAKE_WORD_FLAGS}, "with --output_dir, which downloads nothing")
    is_imagenet = options.dataset_name == "imagenet" and imagenet.is_by_synset(options.dataset_dir)
    if not is_imagenet:
        options.refuse(
            _IMAGENET_FLAGS, "without --dataset_name=imagenet and train/<synset> folders"
        )
    if is_imagenet:
        options.refuse({*MASK_FLAGS, *READING_FLAGS}, "on ImageNet's folders")
        dataset = imagenet.from_folders(options)
    else:
        sources = any_data.open_splits(options, class_records.read_as(options))
        masked = [one for one in sources if isinstance(one, datasets.SegmentationSource)]
        dataset = (
            mask_records.from_sources(masked)
            if masked
            else class_records.from_sources(sources, options)
        )
    names = [split.name for split in dataset.splits]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"two splits would be called {twice[0]}. List one of them in --splits.")
    record_files.write(dataset, files.normalize(options.output_dir), options.num_shards)


def _download(options: Conversion) -> None:
    name = options.dataset_name or ""
    if name not in _DOWNLOADS:
        is_near = name and name != "imagenet" and not name.startswith("tfds:")
        hint = f" Is it {errors.nearest(name, _DOWNLOADS, 1)[0]}?" if is_near else ""
        raise UserError(
            f"--dataset_name is {repr(name) if name else 'not set'}, and only "
            f"{', '.join(_DOWNLOADS)} are downloaded.{hint} For other data, add --output_dir."
        )
    if not options.dataset_dir:
        raise UserError("the records need a folder. Name it with --dataset_dir.")
    unused = {"data_url"} if name == "visualwakewords" else _WAKE_WORD_FLAGS
    options.refuse(
        {"splits", "validation_fraction", *MASK_FLAGS, *READING_FLAGS, *_IMAGENET_FLAGS, *unused},
        f"on a download of {name}",
    )
    directory, (fetch, splits) = files.normalize(options.dataset_dir), _DOWNLOADS[name]
    if all(record_files.present(directory, class_records.files_of(name, s)[0]) for s in splits):
        log.info("%s already holds the records of %s: leaving them as they are.", directory, name)
    else:
        record_files.write(fetch(options), directory, options.num_shards)
