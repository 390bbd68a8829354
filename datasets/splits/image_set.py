"""A set of images by their fingerprints, such as those that a run has trained on."""

import contextlib
import dataclasses
import hashlib
from typing import Self

import numpy as np

from slimtrain.datasets import scans
from slimtrain.datasets.reader import Reader
from slimtrain.datasets.readers.store import UnreadableError
from slimtrain.datasets.source import Source
from slimtrain.datasets.splits import duplicates, fingerprints

# Release 0.2.0 hashed only the end of a file that ends so.
_TAIL, _TELLING_ENDS = 1 << 14, (b"\xff\xd9", b"IEND\xaeB`\x82")


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    """Some images, of which it keeps no names.

    Attributes:
        rows: The fingerprint of each.
        file_hashes: Further images, as release 0.2.0 recorded them: by a hash of their bytes.
    """

    rows: np.ndarray = dataclasses.field(
        default_factory=lambda: np.empty(0, fingerprints.FINGERPRINT)
    )
    file_hashes: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.uint64))

    @classmethod
    def read(cls, reader: Reader) -> Self:
        """Reads every example's image. One that cannot be read is no part of the set."""
        rows = reader.fingerprints()
        return cls(rows[rows["digest"] != 0])

    def __bool__(self) -> bool:
        return bool(len(self.rows) or len(self.file_hashes))

    def __or__(self, other: Self) -> Self:
        is_new = ~np.isin(other.rows["digest"], self.rows["digest"])
        rows = np.concatenate([self.rows, other.rows[is_new]])
        return type(self)(rows, np.union1d(self.file_hashes, other.file_hashes))

    def copies_in(self, reader: Reader) -> np.ndarray:
        """Returns for each example whether its image is one of these."""
        found = np.isin(reader.fingerprints()["digest"], self.rows["digest"])
        if len(self.file_hashes):
            hashes = scans.in_order(
                lambda index: _file_hash(reader, index), range(len(reader)), "Reading"
            )
            found |= np.isin(np.fromiter(hashes, np.uint64), self.file_hashes)
        return found

    def near_duplicates_in(self, source: Source) -> np.ndarray:
        """Returns for each example whether its image is one of these, or nearly so."""
        found = self.copies_in(source.reader)
        if len(self.rows) and not found.all():
            found |= duplicates.seen(self.rows, source.reader.fingerprints(), source.strata)
        return found


def _file_hash(reader: Reader, index: int) -> int:
    with contextlib.suppress(UnreadableError):
        if (data := reader.encoded(index)) is not None:
            size, data = len(data), data[-_TAIL:] if data.endswith(_TELLING_ENDS) else data
        else:
            size, data = 0, reader.read_slowly(index)["image"].tobytes()
        return (int.from_bytes(hashlib.blake2b(data, digest_size=8).digest()) + size) % 2**64
    return 0
