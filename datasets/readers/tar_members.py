"""WebDataset's shards: tar files in which the members of one example share their name's start."""

import contextlib
import itertools
import json
import os
import tarfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import tensorflow as tf

from slimtrain import limits
from slimtrain.datasets import listing, naming, scans
from slimtrain.datasets.readers import blocks
from slimtrain.datasets.readers.store import UnreadableError
from slimtrain.datasets.tables import table_files
from slimtrain.errors import UserError
from slimtrain.storage import archives, files

_CACHE_VERSION = 3
_IN_A_WINDOW = 256
_MOST_LABEL_BYTES = 1 << 20
_FIRST_MEMBERS = 16
_ROLES = naming.IMAGE | naming.MASK


class Fields(NamedTuple):
    """The fields of the image, the mask and the label, as `first_fields` names them.

    The image may have any extension. With `dotted_keys`, a key ends at the last dot.
    """

    image: str
    mask: str | None = None
    label: str | None = None
    dotted_keys: bool = False


class TarMembers(blocks.Blocks):
    """The examples of some shards. They have masks if the fields name those and no label."""

    def __init__(self, paths: Sequence[str], fields: Fields) -> None:
        self.parts = ("image", "label") if fields.mask and not fields.label else ("image",)
        self._paths, self._fields = paths, fields
        self._plain_paths = [_uncompressed(path) for path in paths]
        self._rows = rows = scans.cached("shards", self.version(), self._scan)
        self.is_remote = not all(map(files.is_local, self._plain_paths))
        starts, sizes = rows["image"].T
        if self.is_remote:
            stretches = blocks.remote_blocks(rows["file"], starts, starts + sizes)
        else:
            stretches = starts // (blocks.WINDOW_BYTES // _IN_A_WINDOW)
        is_first = (np.diff(rows["file"], prepend=-1) != 0) | (np.diff(stretches, prepend=-1) != 0)
        of_example = np.cumsum(is_first) - 1
        self.lengths = np.bincount(of_example)
        self.sizes = np.bincount(of_example, rows["image"][:, 1] + rows["label"][:, 1])

    def labels(self) -> list[str]:
        """Returns each example's label as it is written, or ""."""
        texts, places = np.unique(self._rows["text"], return_inverse=True)
        return np.array([text.decode() for text in texts], object)[places].tolist()

    def load(self, block: int) -> Mapping[str, Sequence[bytes]]:
        rows = self._rows[self.starts[block] :][: self.lengths[block]]
        try:
            with tf.io.gfile.GFile(self._plain_paths[rows["file"][0]], "rb") as file:
                spans = {part: [*map(tuple, rows[part].tolist())] for part in self.parts}
                data = _read_spans(file, {*itertools.chain(*spans.values())})
                return {part: [data.get(span, b"") for span in own] for part, own in spans.items()}
        except tf.errors.OpError as error:
            raise UnreadableError("its file has changed or gone since the run began") from error

    def name_of(self, example: int) -> str:
        row = self._rows[example]
        return f"{self._paths[row['file']]}, {row['key'].decode(errors='replace')}"

    def stems(self) -> Sequence[str]:
        return [os.path.basename(key.decode(errors="replace")) for key in self._rows["key"]]

    def column(self, name: str) -> Sequence[str] | None:
        field = text_fields(self._paths[0], self._fields.dotted_keys).get(name)
        return (
            TarMembers(self._paths, self._fields._replace(label=field)).labels() if field else None
        )

    def version(self) -> object:
        return _CACHE_VERSION, [files.version(path) for path in self._paths], self._fields

    def _scan(self) -> np.ndarray:
        numbers = range(len(self._paths))
        shards = list(scans.in_order(self._scan_shard, numbers, "Counting", "shard"))
        kind = np.result_type(*(shard.dtype for shard in shards))
        return np.concatenate([shard.astype(kind) for shard in shards])

    def _scan_shard(self, number: int) -> np.ndarray:
        (image_field, mask_field, label_field, dotted_keys), path = (
            self._fields,
            self._paths[number],
        )
        spans: dict[str, dict[str, tuple[int, int]]] = {"image": {}, "label": {}}
        labels: dict[str, bytes] = {}
        for member, content in _members(path, self._plain_paths[number]):
            key, field = _key_and_field(member.name, dotted_keys)
            if listing.is_image_name(member.name):
                is_image = field.rpartition(".")[0] == image_field.rpartition(".")[0]
                part = "label" if field == mask_field else "image" if is_image else ""
                span = member.offset_data, member.size if member.size <= limits.IMAGE_BYTES else 0
                if part and spans[part].setdefault(key, span) != span:
                    raise UserError(f"{path} has two images called {key}. Give each its own name.")
            elif label_field and label_field.partition(":")[0] == field:
                labels[key] = _values(field, content).get(label_field, "").encode(errors="replace")
        rows: list[tuple[Any, ...]] = [
            (number, key.encode(errors="replace"), labels.get(key, b""), span, mask)
            for key, span in spans["image"].items()
            for mask in [spans["label"].get(key, (0, 0))]
        ]
        if not rows:
            raise UserError(f"{path} holds no images. Copy it again, or move it away.")
        key_kind, text_kind = (f"S{max(len(row[at]) for row in rows) or 1}" for at in (1, 2))
        kinds = [("file", "<i4"), ("key", key_kind), ("text", text_kind)]
        return np.array(rows, [*kinds, ("image", "<i8", 2), ("label", "<i8", 2)])


def first_fields(path: str, dotted_keys: bool) -> dict[str, str | None]:
    """Returns the fields of a shard's first example: each image's as None, and the rest as text.

    A field is the end of a member's name, such as `cls` or `seg.png`, or `json:` and a key.
    """
    found: dict[str, dict[str, str | None]] = {}

    def look() -> dict[str, dict[str, str | None]]:
        for member, content in itertools.islice(_members(path, path), _FIRST_MEMBERS):
            key, field = _key_and_field(member.name, dotted_keys)
            values = (
                {field: None} if listing.is_image_name(member.name) else _values(field, content)
            )
            found.setdefault(key, {}).update(values)
        return found

    # A shard that is cut off is known by what precedes the cut, and refused when it is read.
    with contextlib.suppress(UserError):
        found = scans.if_remote("fields", path, look, dotted_keys)
    return next((one for one in found.values() if None in one.values()), {})


def text_fields(path: str, dotted_keys: bool) -> dict[str, str]:
    """Returns the fields that hold no image, by what a spec calls them: a JSON key by itself."""
    fields = first_fields(path, dotted_keys).items()
    return {field.rpartition(":")[2]: field for field, value in fields if value is not None}


def _key_and_field(name: str, dotted_keys: bool) -> tuple[str, str]:
    if not dotted_keys:
        folder, slash, file = name.rpartition("/")
        key, _, field = file.partition(".")
        return folder + slash + key, field.lower()
    key, _, field = name.rpartition(".")
    start, _, role = key.rpartition(".")
    return (start, f"{role}.{field}".lower()) if start and role in _ROLES else (key, field.lower())


def _values(field: str, content: IO[bytes]) -> dict[str, str]:
    text = content.read(_MOST_LABEL_BYTES).decode(errors="replace").strip()
    if not field.endswith("json"):
        return {field: text}
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    named = (
        {f"{field}:{k}": x for k, x in value.items()} if isinstance(value, dict) else {field: value}
    )
    return {name: table_files.cell(one) for name, one in named.items()}


def _members(name: str, path: str) -> Iterator[tuple[tarfile.TarInfo, IO[bytes]]]:
    for member, content in archives.tar_members(name, path):
        if not os.path.basename(member.name).startswith("."):
            yield member, content


def _read_spans(file: Any, wanted: Iterable[tuple[int, int]]) -> dict[tuple[int, int], bytes]:
    """Reads in one go, unless the members lie far apart. It never goes back in the file."""
    if not (spans := sorted(span for span in wanted if span[1])):
        return {}
    start, end = spans[0][0], sum(spans[-1])
    if len(spans) > 1 and end - start > blocks.WINDOW_BYTES // 16:
        return {span: _read_spans(file, [span])[span] for span in spans}
    file.seek(start)
    data = file.read(end - start)
    return {(at, size): data[at - start : at - start + size] for at, size in spans}


def _uncompressed(path: str) -> str:
    if not scans.if_remote("tars", path, lambda: archives.is_compressed(path)):
        return path
    return scans.copy_of(path, lambda target: archives.decompress(path, target))
