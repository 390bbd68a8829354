"""Finds changed copies of some photos, alone and among up to a million generated images.

python -m benchmarks.duplicates PHOTOS
"""

import functools
import io
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from slimtrain.datasets.splits import duplicates, fingerprints

Change = Callable[[Image.Image], Image.Image]


def shifted(image: Image.Image, share: float) -> Image.Image:
    """Returns nine tenths of each side, from so far to the right and half as far down."""
    box = np.array([share, share / 2, 0.9 + share, 0.9 + share / 2]) * (image.size * 2)
    return image.resize(image.size, box=tuple(box))


def shrunk(image: Image.Image) -> Image.Image:
    shifted(image, 0).resize((64, 64)).save(buffer := io.BytesIO(), "JPEG", quality=20)
    return Image.open(buffer)


CHANGES: dict[str, Change] = {
    "shrunk and saved again": shrunk,
    **{f"shifted by {x:.0%}": functools.partial(shifted, share=x) for x in (0.02, 0.04, 0.06)},
}


def taken(photos: Sequence[Image.Image], change: Change) -> np.ndarray:
    return fingerprints.scan(lambda index: np.asarray(change(photos[index])), len(photos))


def generated(count: int) -> np.ndarray:
    random = np.random.default_rng(0)
    return fingerprints.scan(lambda _: random.integers(256, size=(6, 6, 1), dtype=np.uint8), count)


def main(folder: str) -> None:
    photos = [Image.open(path).convert("RGB") for path in sorted(Path(folder).rglob("*.jpg"))]
    count, originals = len(photos), taken(photos, functools.partial(shifted, share=0))
    copies = {name: taken(photos, change) for name, change in CHANGES.items()}
    others = generated(1_000_000)
    trials = [(name, 0) for name in CHANGES]
    trials += [(name, size) for size in (100_000, len(others)) for name in list(CHANGES)[:2]]
    print("| Change | Other images | Held together | Count as trained on | CPU seconds |")
    for name, size in trials:
        trained, start = np.concatenate([others[:size], originals]), time.process_time()
        both = np.concatenate([trained, copies[name]])
        groups = duplicates.groups(both, np.zeros(len(both)))[size:]
        seconds, together = time.process_time() - start, np.mean(groups[:count] == groups[count:])
        seen = duplicates.seen(trained, copies[name], np.zeros(count)).mean()
        print(f"| {name} | {size:,} | {together:.0%} | {seen:.0%} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["SLIMTRAIN_CACHE"] = cache
        main(sys.argv[1])
