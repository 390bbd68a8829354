"""`images.npz`: the fingerprints of the images that a run has trained on, and of its others."""

import dataclasses
import hashlib
import io
import os
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import tensorflow as tf

from slimtrain import datasets
from slimtrain.datasets.splits import fingerprints
from slimtrain.datasets.splits.image_set import ImageSet
from slimtrain.errors import UserError
from slimtrain.storage import files

NAME = "images.npz"
# The digest of an image, and a checksum of its label.
EXAMPLE = np.dtype([("image", "<u8"), ("label", "<u4")])

_SETS, _SPLITS = ("trained", "held_back"), ("training", "validation")


def examples(source: datasets.Source | None) -> np.ndarray:
    """Returns an `EXAMPLE` for each of a source's, in an order of their own."""
    if source is None:
        return np.empty(0, EXAMPLE)
    rows = np.zeros(source.num_examples, EXAMPLE)
    rows["image"] = source.reader.fingerprints()["digest"]
    if source.labels is None:
        rows["label"] = zlib.crc32(source.class_counts.tobytes())
    else:
        rows["label"] = [zlib.crc32(label.tobytes()) for label in source.labels]
    return rows[np.lexsort((rows["label"], rows["image"]))]


@dataclasses.dataclass(frozen=True)
class RunImages:
    """What `images.npz` holds. That of release 0.2.0 lacks the last two.

    Attributes:
        trained: Those of every start of the run, and of the run that it began from.
        held_back: Those that `--validation_fraction` or `--folds` kept from it.
        training: The `examples` that its latest start trained on.
        validation: Those that it validated on.
    """

    trained: ImageSet
    held_back: ImageSet
    training: np.ndarray | None = None
    validation: np.ndarray | None = None

    @classmethod
    def read(cls, directory: str) -> Self | None:
        """Returns the record in a folder, or None if there is none."""
        if not tf.io.gfile.exists(path := os.path.join(directory, NAME)):
            return None
        try:
            with np.load(io.BytesIO(files.read_bytes(path))) as archive:
                trained, held_back = (_set_in(archive, key) for key in _SETS)
                splits = (archive[x].astype(EXAMPLE) if x in archive else None for x in _SPLITS)
                return cls(trained, held_back, *splits)
        except (ValueError, KeyError, TypeError, EOFError, OSError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is damaged. Restore it, or delete it.") from error

    def write(self, directory: str) -> None:
        np.savez(buffer := io.BytesIO(), **self._arrays)
        files.write(os.path.join(directory, NAME), buffer.getvalue())

    @property
    def digest(self) -> str:
        """A word that tells this record from others, and nothing of its images."""
        content = b"".join(array.tobytes() for array in self._arrays.values())
        return hashlib.blake2b(content, digest_size=8).hexdigest()

    @property
    def _arrays(self) -> dict[str, Any]:
        arrays = {key: getattr(self, key) for key in _SPLITS if getattr(self, key) is not None}
        for key in _SETS:
            images = getattr(self, key)
            arrays |= {key: images.rows, f"{key}_file_hashes": images.file_hashes}
        return arrays


def _set_in(archive: Mapping[str, np.ndarray], key: str) -> ImageSet:
    rows = archive[key]
    if rows.dtype.names == ("digest", "size"):  # As release 0.2.0 wrote them.
        return ImageSet(file_hashes=rows["digest"] + rows["size"])
    return ImageSet(rows.astype(fingerprints.FINGERPRINT), archive[f"{key}_file_hashes"])


def cached_for_export(digest: str) -> str:
    """Returns where this machine keeps the images of an export's run. The export has none."""
    return os.path.join(files.cache_directory(), "exports", digest)
