"""A dataset that a `DataSpec` declares."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Iterator, Sequence

import numpy as np

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets import checks, listing
from slimtrain.datasets.dataset import Dataset, Request
from slimtrain.datasets.detect import table_search
from slimtrain.datasets.detect.query import Query
from slimtrain.datasets.detect.search import Detected
from slimtrain.datasets.formats import arrays
from slimtrain.datasets.formats.all_formats import FORMATS
from slimtrain.datasets.formats.split import MaskFiles, Splits
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers import decoding, pixel_rules
from slimtrain.datasets.readers.image_files import FileStore, with_pages
from slimtrain.datasets.readers.image_reader import ImageReader
from slimtrain.datasets.readers.pixel_rules import AS_SLIM, PixelRules
from slimtrain.datasets.readers.records import RecordStore
from slimtrain.datasets.readers.store import Store, UnreadableError
from slimtrain.datasets.source import Source
from slimtrain.datasets.spec import (
    FOLDER,
    MASKS,
    TAGS,
    VALUES,
    DataSpec,
)
from slimtrain.datasets.splits import group_names, split_names
from slimtrain.datasets.targets import Targets
from slimtrain.errors import UserError

# So many images tell whether a split has deep ones, and so many their range.
_FIRST_LOOK, _SAMPLE = 16, 256


class DeclaredDataset(Dataset):
    """Images with a label each, or with none. It logs how it reads them.

    Args:
        path: Where the data lies.
        found: Its spec, and what reading that gave.
        query: What the user said of the data.
        rules: What the user said of the pixels.
    """

    spec: DataSpec

    def __init__(self, path: str | None, found: Detected, query: Query, rules: PixelRules) -> None:
        super().__init__(path, query.dataset_name, query.group_by or found.spec.group_column)
        self.spec, self._listing, self._splits = found
        self._file, self._rules = query.file, rules
        self._opened: dict[str | None, Source | MaskFiles] = {}
        self.has_labels = any(split.is_labelled for split in self._splits.values())
        # What holds for every split is said for only the first.
        self._tell = functools.cache(log.info)
        self.idle_flags |= _idle_flags(self.spec)
        # What else lies beside a file that was named is no part of the data. Arrays lie nowhere.
        self._is_alone = bool(self._file) or self.spec.format == arrays.FORMAT
        lines = [
            *_account(self._splits, None if self._is_alone else self._listing),
            f"Spec: {self.spec}",
        ]
        title = FORMATS[self.spec.format].title
        log.info("Reading %s as %s.\n  %s", path or self.name, title, "\n  ".join(lines))

    @property
    def root(self) -> str:
        is_of_a_spec = (self.path or "").endswith((".yaml", ".yml"))
        return self._listing.path if is_of_a_spec else super().root

    @property
    def splits(self) -> Sequence[str | None]:
        return [name for name, split in self._splits.items() if split.is_labelled] or list(
            self._splits
        )

    def _read(self, request: Request, targets: Targets | None) -> Source:
        source = self._open(self._choose(request))
        assert isinstance(source, Source) and isinstance(source.reader, ImageReader)
        checks.check(source, None if self._is_alone else self._listing)
        source.reader.rules = self._rules_for(source.reader.store)
        # Each has its own account of unreadable examples.
        return dataclasses.replace(source)

    def _group_names(self, source: Source, group_by: str) -> list[str]:
        in_tables = functools.partial(
            table_search.column_for,
            wanted=group_by,
            spec=self.spec,
            root=self._listing,
            is_alone=self._is_alone,
        )
        return group_names.find(source, group_by, self._listing.path, in_tables)

    def _open(self, split: str | None) -> Source | MaskFiles:
        if split not in self._opened:
            if isinstance(opened := self._splits[split].open(), Source):
                opened = with_pages(opened)
            elif isinstance(opened.store, FileStore) and (paged := opened.store.by_page()):
                opened = dataclasses.replace(opened, store=paged[0])
            self._opened[split] = opened
        return self._opened[split]

    def _choose(self, request: Request) -> str | None:
        present, where = self._splits, self.path or str(self.name)
        if None not in present:
            # Only a split that is to be scored, and was not named, gives way to one with labels.
            may_give_way = not request.split and request.default_split != "train"
            return request.choose_split(
                [*filter(None, self.splits if may_give_way else present)], where
            )
        if self._file and request.split not in (
            None,
            os.path.splitext(os.path.basename(where))[0],
        ):
            raise UserError(
                f"{where} is one file, and has no split {request.split!r}. Leave the split out, or "
                "set --dataset_dir to a folder with a file for each."
            )
        if present[None].is_labelled and (request.split or request.default_split) != "train":
            self._tell("%s has no splits: using all of it.", where)
        return None

    def _rules_for(self, store: Store) -> PixelRules:
        """The first split that has deep images settles their range, by the training split's."""
        if isinstance(store, RecordStore):
            self.idle_flags |= {"value_range", "ignore_alpha", "exact_jpeg"}
            return AS_SLIM
        if self._rules.value_range or not (sample := _deep_sample(store, _FIRST_LOOK)):
            return self._rules
        with contextlib.suppress(UserError):
            if training := split_names.find_by_role(split_names.TRAIN, self.splits):
                store = _store_in(self._open(training))
        extents, are_floats = zip(*_deep_sample(store, _SAMPLE) or sample, strict=True)
        self.value_range = pixel_rules.range_of(extents, any(are_floats))
        self._rules = dataclasses.replace(self._rules, value_range=self.value_range)
        log.info(
            "The images have more than 8 bits. Taking %g for black and %g for white, which "
            "--value_range sets.",
            *self.value_range,
        )
        return self._rules


def _store_in(opened: Source | MaskFiles) -> Store:
    reader = opened if isinstance(opened, MaskFiles) else opened.reader
    assert isinstance(reader, MaskFiles | ImageReader)
    return reader.store


def _deep_sample(store: Store, count: int) -> list[tuple[pixel_rules.Range, bool]]:
    """Returns the extent of each deep one among some images, and whether it is of floats."""
    found = []
    # The store's own memory is for the blocks that training reads.
    sample = store.subset(np.linspace(0, len(store) - 1, min(count, len(store)), dtype=int))
    for index in range(len(sample)):
        with contextlib.suppress(UnreadableError):
            if (values := decoding.deep_values(sample.fetch_slowly(index))) is not None:
                found.append((pixel_rules.extent(values), values.dtype.kind == "f"))
    return found


def _idle_flags(spec: DataSpec) -> set[str]:
    idle = {"dataset_name"} if spec.targets in (TAGS, VALUES) else set()
    if spec.format == arrays.FORMAT:
        idle |= {"label_column"} if spec.targets == MASKS else {"label_column", "dataset_name"}
    if not spec.label_column or spec.format == "tfds" or spec.targets == MASKS:
        return idle | {"label_column", "numbers_are_names"}
    return idle | (
        {"numbers_are_names"} if spec.targets == VALUES or spec.label_column == (FOLDER,) else set()
    )


def _account(splits: Splits, root: Folder | None) -> Iterator[str]:
    """Yields a line for each split, and for each reason why images under `root` are in none."""
    roles = [*split_names.SPELLINGS, None]
    for name in sorted(splits, key=lambda name: roles.index(split_names.role(name))):
        unlabelled = "" if splits[name].is_labelled else ", without labels"
        yield f"{name or 'all'}: {splits[name].description}{unlabelled}."
    yield from (note for split in splits.values() for note in split.notes)
    if root is None or not any(split.files for split in splits.values()):
        return
    unused = _unused(root.lineage[-1], {path for split in splits.values() for path in split.files})
    reasons: dict[str, list[str]] = {}
    for reason, paths in (pair for split in splits.values() for pair in split.left_out.items()):
        reasons.setdefault(reason, []).extend(path for path in paths if unused.pop(path, None))
    yield from (_left_out(paths, reason) for reason, paths in reasons.items() if paths)
    folders: dict[str, list[str]] = {}
    for path in unused:
        top = (
            path.removeprefix(os.path.join(root.lineage[-1].path, ""))
            .rpartition("/")[0]
            .partition("/")[0]
        )
        folders.setdefault(top, []).append(path)
    # One line would name only the first of a few folders, and a thousand would bury the rest.
    for paths in folders.values() if len(folders) <= 3 else [list(unused)]:
        yield _left_out(paths, "in no split")


def _unused(root: Folder, used: set[str]) -> dict[str, bool]:
    """A table may spell a path otherwise than the listing does, and so may a link."""
    paths = [path for folder in root.walk() for path in folder.images if path not in used]
    placed = set(listing.placed(used)) if paths else set()
    pairs = zip(paths, listing.placed(paths), strict=True)
    return {path: True for path, place in pairs if place not in placed}


def _left_out(paths: list[str], reason: str) -> str:
    return f"Left out: {errors.counted(len(paths), 'image')} {reason}, such as {paths[0]}."
