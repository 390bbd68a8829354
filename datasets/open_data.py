"""Opens a dataset: by the user's spec, by the one that a run has stored, or by detection."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Sequence

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets import location, registry
from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.dataset import Dataset
from slimtrain.datasets.declared_dataset import DeclaredDataset
from slimtrain.datasets.detect import search
from slimtrain.datasets.detect.query import NoDataError, Query
from slimtrain.datasets.detect.search import Detected
from slimtrain.datasets.formats import all_formats, slim_records
from slimtrain.datasets.formats.arrays import Arrays
from slimtrain.datasets.labels import label_file
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.pixel_rules import PixelRules
from slimtrain.datasets.segmentation.mask_dataset import MaskDataset
from slimtrain.datasets.segmentation.masked_images import SegmentationSource
from slimtrain.datasets.source import Source
from slimtrain.datasets.spec import (
    CLASSES,
    FILE_NAME,
    MASKS,
    NO_LABELS,
    TAGS,
    TFDS,
    VALUES,
    DataSpec,
)
from slimtrain.datasets.splits import split_names
from slimtrain.datasets.tables import table_files
from slimtrain.datasets.targets import Classes, Masks, Targets
from slimtrain.errors import UserError
from slimtrain.storage import archives, files, yaml_files


def open_dataset(
    dataset_dir: files.Path | Arrays | None,
    kind: type[Targets] | None = Classes,
    *,
    dataset_name: str | None = None,
    named_splits: Sequence[str | None] = (),
    needs_labels: bool = True,
    label_column: str | int | None = None,
    numbers_are_names: bool = False,
    value_range: Sequence[float] | None = None,
    ignore_alpha: bool = False,
    exact_jpeg: bool = False,
    num_classes: int | None = None,
    ignore_label: int | None = None,
    label_map: str | None = None,
    mask_threshold: int | None = None,
    group_by: str | None = None,
    spec: DataSpec | None = None,
) -> Dataset:
    """Finds the layout and the splits of some data, and logs how it reads them.

    Args:
        dataset_dir: A folder, an archive of one, a table, a shard or a spec's file. For TFDS, its
            `data_dir`.
        kind: What is to be learned: `Classes`, `Identities`, `Masks`, `Tags` or `Values`, or
            `Targets` for no labels. With None, that is masks if the data has any, and else classes.
        dataset_name: A published or registered dataset, `tfds:NAME`, or None to detect the layout.
        named_splits: Names that are splits here, besides the usual ones such as `train` and `val`.
        needs_labels: If False, labels that are absent or unusable are left out and not refused.
        label_column: Where several could hold the labels: a heading or a key, a number from 1, or
            "folder" for the name of each image's folder. Tags and values may have several, with
            commas between them.
        numbers_are_names: Makes a class of each different number, as for years or product codes.
        value_range: The values that are black and white in images of more than 8 bits. By default
            a sample of the training images tells them.
        ignore_alpha: Keeps the colours under transparent pixels, in place of a plain ground.
        exact_jpeg: Decodes JPEG as Pillow does, and not as TensorFlow does.
        num_classes: For masks. By default from `labels.txt`, else the dataset's, else the masks'.
        ignore_label: For masks. By default the dataset's, else 255.
        label_map: Turns the masks' values into labels: `0:0,255:1`, or a file of such pairs.
        mask_threshold: For masks with soft edges: the least value of class 1. The rest is class 0.
        group_by: Tells which images stay on one side when some are held back: "folder", a column,
            or a regular expression for their names. Near-duplicates do unless it is "nothing".
        spec: Takes the place of detection. One that detection gave is used only while the folder
            and these arguments are as they were then.

    Raises:
        UserError: The path is not there, holds no data of that kind, or could be read in two ways.
    """
    path = None if isinstance(dataset_dir, Arrays) else location.locate(dataset_dir, dataset_name)
    targets = kind.spec_name if kind and (needs_labels or kind.spec_name == MASKS) else NO_LABELS
    opener = None if isinstance(dataset_dir, Arrays) else registry.find(dataset_name)
    if opener and targets != MASKS:
        return registry.RegisteredDataset(path, dataset_name or "", opener, group_by)
    query = Query(
        targets,
        dataset_name,
        [name for name in named_splits if name],
        str(label_column) if label_column is not None else None,
        numbers_are_names,
        group_by,
        path if path and location.is_file(path) else None,
    )
    kinds = [targets] if kind else [MASKS, CLASSES if needs_labels else NO_LABELS]
    if isinstance(dataset_dir, Arrays):
        spec, splits = dataset_dir.read(targets, numbers_are_names)
        found = Detected(spec, Folder(""), splits)
        query = dataclasses.replace(query, dataset_name="the call's data")
    else:
        found = _find(path, query, kinds, spec)
    query = dataclasses.replace(query, file=None) if _is_yaml(query.file) else query
    rules = PixelRules.from_flags(value_range, ignore_alpha, exact_jpeg)
    if found.spec.targets != MASKS:
        return DeclaredDataset(path, found, query, rules)
    stated = Masks(num_classes or 0, None, ignore_label, label_map, dataset_name)
    return MaskDataset(path, found, query, rules, stated, mask_threshold, needs_labels)


def _find(path: str | None, query: Query, kinds: Sequence[str], spec: DataSpec | None) -> Detected:
    """`kinds` are the targets that will do, in the order in which they are sought."""
    if (name := query.dataset_name or "").startswith(TFDS):
        from slimtrain.datasets.formats import tfds_records  # TFDS takes seconds to load.

        spec = tfds_records.describe(name.removeprefix(TFDS), path, kinds[0], query.named_splits)
        return _read(spec, Folder(path or ""))
    top = Folder(os.path.dirname(query.file) if query.file else location.existing_directory(path))
    if declared := (spec if spec and not spec.detected_in else _declared(top, query.file)):
        return _read(_with_flags(declared, query, kinds), top)
    is_known = spec and all(x in spec.splits or split_names.is_usual(x) for x in query.named_splits)
    if spec and is_known and spec.targets in kinds and spec.detected_in == _state(spec, top, query):
        return _read(spec, top)
    found = search.detect(top, *(dataclasses.replace(query, targets=one) for one in kinds))
    state = _state(found.spec, top, query)
    return found._replace(spec=dataclasses.replace(found.spec, detected_in=state))


def _read(spec: DataSpec, top: Folder) -> Detected:
    root = top.open(spec.root)
    return Detected(spec, root, all_formats.read(spec, Catalog(root)))


def _is_yaml(path: str | None) -> bool:
    return (path or "").endswith((".yaml", ".yml"))


def _declared(top: Folder, file: str | None) -> DataSpec | None:
    """Returns the spec that was named, or that lies in the folder. YOLO's `data.yaml` is none."""
    if not (_is_yaml(file) if file else FILE_NAME in top.names):
        return None
    content = yaml_files.read(path := file or top.locate(FILE_NAME), typed=False)
    if file and "names" in content:
        return None
    spec = DataSpec.parse(content | {"detected_in": None}, path)
    named = [(root := top.open(spec.root)).path, *map(root.locate, spec.paths())]
    archives.check_inside(path, (os.path.join(one, FILE_NAME) for one in named))
    if not file and files.is_local(path) and not all(map(files.is_local, named)):
        raise UserError(f"{path} names remote files. To read them, give it as --dataset_dir.")
    return spec


def _with_flags(spec: DataSpec, query: Query, kinds: Sequence[str]) -> DataSpec:
    """The flags win over a spec. Its labels may be left unread, but not be of another kind."""
    if kinds == [NO_LABELS] and spec.targets != MASKS:
        spec = dataclasses.replace(spec, targets=NO_LABELS)
    if len(kinds) == 1 and spec.targets != kinds[0]:
        cure = (
            f"Add --targets={spec.targets}"
            if spec.targets in (CLASSES, TAGS, VALUES)
            else "Use that task's program"
        )
        raise UserError(
            f"the spec has `targets: {spec.targets}`, and {kinds[0]} are wanted. {cure}, or "
            "change the spec."
        )
    if query.label_column:
        splits = {name: dataclasses.replace(x, label_column=()) for name, x in spec.splits.items()}
        spec = dataclasses.replace(
            spec, splits=splits, label_column=(*query.label_column.split(","),)
        )
    return dataclasses.replace(
        spec, numbers_are_names=spec.numbers_are_names or query.numbers_are_names
    )


def _state(spec: DataSpec, top: Folder, query: Query) -> str:
    """Returns a hash of what detection goes by: the flags, and the folders near the spec's."""
    state: list[object] = [
        top.real,
        query.file and os.path.basename(query.file),
        query.label_column,
    ]
    state += query.numbers_are_names, query.dataset_name
    root = top.open(spec.root)
    folders = {folder.path: folder for folder in (top, *root.lineage)}
    with contextlib.suppress(UserError):
        for name in (name for pattern in spec.paths() for name in root.expand(pattern)):
            parent = root.open(os.path.dirname(name) or ".")
            folders |= {folder.path: folder for folder in parent.lineage}
            if name == "." or os.path.basename(name) in parent.folders:
                folders[name] = root.open(name)
            elif name.lower().endswith((*table_files.TEXT, *table_files.JSON)):
                state.append(files.version(root.locate(name))[1:])
        state += [
            (len(x.names), [*x.folders], [*map(os.path.basename, x.other_files)])
            for x in folders.values()
        ]
    return hashlib.sha256(repr(state).encode(errors="replace")).hexdigest()[:16]


def open_split(
    dataset_dir: files.Path | None,
    split: str | None,
    *,
    dataset_name: str | None = None,
    default_split: str = "train",
    labels_offset: int = 0,
    class_names: Sequence[str] | None = None,
    validation_fraction: float = 0.0,
) -> Source:
    """Returns one split of a classifier's data: short for `open_dataset(...).split(...)`.

    `class_names` are those of a trained model, by which the labels are then numbered.
    """
    return open_dataset(dataset_dir, dataset_name=dataset_name, named_splits=[split]).split(
        split,
        default=default_split,
        targets=Classes(len(class_names), class_names) if class_names else None,
        labels_offset=labels_offset,
        validation_fraction=validation_fraction,
    )


def open_splits(
    dataset_dir: files.Path | None,
    splits: Sequence[str] | None = None,
    *,
    dataset_name: str | None = None,
    validation_fraction: float = 0.0,
) -> list[Source]:
    """Returns the given splits of a classifier's data, or else all that have labels."""
    dataset = open_dataset(dataset_dir, dataset_name=dataset_name, named_splits=splits or ())
    return dataset.every_split(splits, validation_fraction)


def has_held_out_split(dataset_dir: files.Path | None, dataset_name: str | None = None) -> bool:
    """Returns whether a classifier's data has a split of its own to validate on."""
    return open_dataset(dataset_dir, dataset_name=dataset_name).held_out_split is not None


def open_segmentation(
    dataset_dir: files.Path | None,
    split: str | None,
    *,
    dataset: str | None = None,
    default_split: str = "train",
    num_classes: int | None = None,
    ignore_label: int | None = None,
    label_map: str | None = None,
    needs_labels: bool = True,
) -> SegmentationSource:
    """Returns one split of images with masks: short for `open_dataset(..., Masks).split(...)`."""
    found = open_dataset(
        dataset_dir,
        Masks,
        dataset_name=dataset,
        named_splits=[split, None if split_names.is_usual(default_split) else default_split],
        needs_labels=needs_labels,
        num_classes=num_classes,
        ignore_label=ignore_label,
        label_map=label_map,
    )
    source = found.split(split, default=default_split)
    assert isinstance(source, SegmentationSource)
    return source


def count_classes(dataset_dir: str, name: str | None, split: str | None) -> int:
    """Returns the number of classes. One of slim's datasets need not be at hand, and is not read.

    With neither a name nor any data, that is the number of ImageNet's, as in slim.
    """
    directory = files.normalize(dataset_dir)
    if name and name not in slim_records.DATASETS:
        if not directory and name not in registry.names() and ":" not in name:
            cure = "For data of your own, add --dataset_dir. For a fork's, add --slim_dir."
            raise errors.unknown("dataset", name, registry.names(), cure)
        return open_split(directory, split, dataset_name=name).num_classes or 0
    if directory and not name:
        try:
            return open_split(directory, split).num_classes or 0
        except NoDataError:
            # Slim's own commands name a folder for it to keep ImageNet's labels.txt in.
            log.info("%s holds no dataset: taking the classes of imagenet.", directory)
    elif directory and (listed := label_file.read_class_names(directory)):
        return len(listed)
    return slim_records.DATASETS[name or "imagenet"].num_classes or 0
