"""Market-1501's layout, which DukeMTMC-reID shares: a file's name gives its person and camera."""

import functools
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slimtrain.datasets.catalog import Catalog
from slimtrain.datasets.formats.split import Split, Splits
from slimtrain.datasets.listing import Folder
from slimtrain.datasets.readers.image_files import ImageFiles
from slimtrain.datasets.source import CameraSource, Source
from slimtrain.datasets.spec import DataSpec
from slimtrain.errors import UserError

_NAME = re.compile(r"(-1|\d+)_c(\d+)")
# A bad detection counts neither for nor against. A distractor is nobody, and counts against.
_JUNK, _DISTRACTOR = -1, 0


class _Shot(NamedTuple):
    path: str
    person: int
    camera: int


def read(spec: DataSpec, catalog: Catalog) -> Splits:
    """Of a split's two folders, the first holds the queries and the second the gallery."""
    splits: Splits = {}
    for name, split in spec.splits.items():
        *of_queries, gallery = map(catalog.root.open, split.path)
        junk: list[str] = []
        queries = [shot for folder in of_queries for shot in _shots(folder, _DISTRACTOR, junk)]
        shots = queries + _shots(gallery, _JUNK if queries else _DISTRACTOR, junk)
        description = gallery.path + (" with its queries" if queries else "")
        source = functools.partial(_source, shots, len(queries), description, name)
        paths = [shot.path for shot in shots]
        splits[name] = Split(description, source, True, paths, {"of junk or of nobody": junk})
    return splits


def _source(shots: Sequence[_Shot], queries: int, description: str, split: str | None) -> Source:
    people, labels = np.unique([shot.person for shot in shots], return_inverse=True)
    return CameraSource(
        ImageFiles([shot.path for shot in shots]),
        description,
        split,
        labels,
        class_names=[f"{person:04d}" for person in people],
        cameras=np.array([shot.camera for shot in shots]),
        is_query=np.arange(len(shots)) < queries if queries else None,
    )


def _shots(folder: Folder, above: int, left_out: list[str]) -> list[_Shot]:
    shots = []
    for path in folder.all_images:
        if not (match := _NAME.match(os.path.basename(path))):
            raise UserError(
                f"the name of {path} gives no person and camera. Rename it like "
                "0002_c1s1_000451_03.jpg, or remove it."
            )
        shots.append(_Shot(path, int(match[1]), int(match[2])))
    left_out += (shot.path for shot in shots if shot.person <= above)
    return [shot for shot in shots if shot.person > above]
