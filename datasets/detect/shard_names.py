"""Sorts the files of any sharded format into splits, by their names and those of their folders."""

import dataclasses
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets import naming
from slimtrain.datasets.detect.query import Query
from slimtrain.datasets.formats.shard_files import HASH
from slimtrain.datasets.formats.slim_records import DATASETS, SPLIT, Published
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers import record_index
from slimtrain.datasets.spec import (
    Names,
    SplitSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.errors import UserError

Shards = dict[str | None, list[str]]

_DEPTH = 3
_ENDING = re.compile(r"\.(parquet|tar|tgz|gz|tfrec|(tf)?record).*")
# The number in `cifar10` is no shard's.
_NUMBERS = re.compile(r"(?<![A-Za-z\d])\d+([-_]of[-_]\d+)?")
_DEEPLABS = re.compile(r"(.+?)-\d+-of-\d+(?:\.tfrecords?)?|([^-]+)-.*\.tfrecords?")
_OWN_RECORDS = re.compile(rf"(?P<name>.+)_{SPLIT}(_\d+(-of-\d+)?)?\.tfrecords?")
_NUMBER = r"([-_.]?\d+([-_]of[-_]\d+)?)?"
_USUAL = "|".join(split_names.USUAL)
_LOOSE = rf"(?P<split>(?i:{_USUAL})){_NUMBER}\.(tfrec|(tf)?records?){_NUMBER}"


def by_split(root: Folder, query: Query, is_shard: Callable[[str], object]) -> Shards:
    """Returns the shards of each split.

    Raises:
        UserError: The folder holds several versions of a split.
    """
    if query.file:
        return {None: [query.file]} if is_shard(os.path.basename(query.file)) else {}
    shards = {
        path: _Name.parse(path, folder.lineage[: -len(root.lineage)], query.named_splits)
        for folder in root.walk(_DEPTH)
        for path in folder.other_files
        if is_shard(os.path.basename(path))
    }
    names = set(shards.values())
    splits = {name.split for name in names}
    for split in splits - {None} or splits:
        versions = {name.version: path for path, name in shards.items() if name.split == split}
        if len(versions) > 1:
            raise UserError(
                f"{root.path} holds several versions of the data. Set --dataset_dir to a folder "
                f"that has one.\n{errors.listing(list(versions.values()))}"
            )

    def split_of(name: _Name) -> str | None:
        if name.split is None and len(splits) > 1:
            return name.rest if split_names.find_by_role(split_names.TRAIN, splits) else "train"
        # Beside `train`, `train_extra` is a split of its own. Else `train_a` is a part of one.
        is_apart = name.split and name.rest and name._replace(rest="") in names
        return f"{name.split}_{name.rest}" if is_apart else name.split

    found: Shards = {}
    for path, name in shards.items():
        found.setdefault(split_of(name), []).append(path)
    return found


class _Name(NamedTuple):
    """A shard's split, what comes before that in its path, and the words that come after."""

    split: str | None
    version: tuple[str, ...]
    rest: str

    @classmethod
    def parse(cls, path: str, folders: Sequence[Folder], named: Sequence[str]) -> Self:
        place, name = os.path.split(path)
        words = naming.words(_NUMBERS.sub("_", _ENDING.sub("", HASH.sub("", name))))
        letters = [word for word in words if word.isalpha()]
        if split := split_names.within(" ".join(words)):
            start = next(at for at, word in enumerate(words) if split_names.is_usual(word))
            rest = [x for x in words[start:] if x.isalpha() and not split_names.is_usual(x)]
            return cls(split, (place, *words[:start]), "_".join(rest))
        for folder in folders:
            if split := folder.name if folder.name in named else split_names.within(folder.name):
                return cls(split, (folder.path,), "")
        return cls(None, (place,), "_".join(letters) or "data")


def as_specs(shards: Shards, root: Folder) -> dict[str | None, SplitSpec]:
    """Names the shards of each split by a pattern, if one fits just those."""

    def pattern(names: list[str]) -> Names:
        short = re.sub(r"\d[^/]*?(?=(\.[a-z.]+)?$)", "*", names[0], count=1)
        return (short,) if len(names) > 1 and root.expand(short) == names else tuple(names)

    return {name: SplitSpec(pattern(list(map(root.relative, x)))) for name, x in shards.items()}


def deeplabs(root: Folder, named: Sequence[str]) -> Shards:
    """Returns the records on top that are named as DeepLab named its own."""
    names = {path: path.rpartition("/")[2] for path in root.other_files}
    splits: Shards = {}
    for path, name in names.items():
        if match := _DEEPLABS.fullmatch(name):
            splits.setdefault(match[1] or match[2], []).append(path)
    # DeepLab reads whatever begins with the split's name.
    for wanted in (wanted for wanted in (*named, "train", "val") if wanted not in splits):
        paths = [path for path, name in names.items() if name.startswith(f"{wanted}-")]
        if record_index.first_features(paths[:1]) is not None:
            splits[wanted] = paths
    return splits


def published_in(root: Folder, name: str | None) -> Published | None:
    """Returns the dataset of this name, or else the only one, that has record files in a folder.

    Raises:
        UserError: The name is unknown, or the folder holds others or several.
    """
    files = [os.path.basename(path) for path in root.other_files]
    found = _named_as_slims(files) or _loosely_named(files)
    if name and name not in found and name not in DATASETS:
        cure = "For data of your own, leave out --dataset_name. For a fork's, add --slim_dir."
        raise errors.unknown("dataset", name, {*DATASETS, *found, "tfds:NAME"}, cure)
    if not found:
        if name:
            log.info("%s holds no %s records, so its layout is detected.", root.path, name)
        return None
    if name not in found and (name or len(found) > 1):
        wanted = f"no {name} records, but" if name else "the records of several datasets:"
        raise UserError(
            f"{root.path} holds {wanted} {', '.join(found)}. "
            f"Say which to read, as in --dataset_name={next(iter(found))}"
        )
    return found[name or next(iter(found))]


def files_by_split(root: Folder, dataset: Published) -> Shards:
    splits: Shards = {}
    for path in root.other_files:
        if match := re.fullmatch(dataset.pattern, os.path.basename(path)):
            splits.setdefault(match["split"], []).append(path)
    return splits


def _named_as_slims(files: list[str]) -> dict[str, Published]:
    found: dict[str, Published] = {}
    for file in files:
        known = next((one for one in DATASETS.values() if re.fullmatch(one.pattern, file)), None)
        if known is None and (own := _OWN_RECORDS.fullmatch(file)):
            # What slim's converter for flowers writes once it is given another name.
            pattern = _OWN_RECORDS.pattern.replace(".+", re.escape(own["name"]))
            known = DATASETS.get(own["name"], Published(own["name"], pattern))
            known = dataclasses.replace(known, pattern=pattern)
        if known:
            found.setdefault(known.name, known)
    return found


def _loosely_named(files: list[str]) -> dict[str, Published]:
    """Returns the datasets whose files tell only a usual split, and that they hold records."""
    matches = (re.fullmatch(rf"(.+?[-_.])??{_LOOSE}", file) for file in files)
    prefixes = (match[1] or "" for match in matches if match)
    return {
        x[:-1] or "records": Published(x[:-1] or "records", re.escape(x) + _LOOSE) for x in prefixes
    }
