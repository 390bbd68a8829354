"""Shards of each format. As a program, reads them from the store, and notes what is fetched."""

import contextlib
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

from slimtrain import datasets
from slimtrain.datasets import pipeline
from slimtrain.datasets.readers import blocks
from slimtrain.model_deploy import InputContext
from tests.datasets.support import plain, record, write_parquet, write_records, write_tar
from tests.datasets.test_pipeline import identify, take
from tests.model_deploy.object_store import Bucket

BATCH = 8
FORMATS = ("tfrecord", "tar", "parquet")


class Layout(NamedTuple):
    examples: int
    in_a_shard: int
    image_bytes: int
    block_bytes: int
    blocks: int
    client_mebibytes: int


LAYOUTS = {
    # More than the client fetches at once, with nothing scaled down.
    "large": Layout(64, 64, 1200 << 10, blocks.REMOTE_BLOCK_BYTES, blocks=2, client_mebibytes=64),
    # Two and a half windows, of blocks that are scaled down.
    "small": Layout(240, 6, 16 << 10, 100 << 10, blocks=40, client_mebibytes=1),
}


def write(root, layout):
    """Every seventh image is one that only Python can decode."""
    random = np.random.default_rng(0)
    for first in range(0, layout.examples, layout.in_a_shard):
        rows, members = [], {}
        for n in range(first, first + layout.in_a_shard):
            kind, label = "png" if n % 7 else "tiff", n * 2 // layout.examples
            image = plain(n, kind) + random.bytes(layout.image_bytes)
            rows.append({"image": image, "label": label})
            members |= {f"{n}.{kind}": image, f"{n}.cls": b"%d" % label}
        records, tar, parquet = (root / x / f"train-{first:03}.{x}" for x in FORMATS)
        write_records(records, [record(row["label"], row["image"]) for row in rows])
        write_tar(tar, members)
        write_parquet(parquet, rows)


def passes(bucket, name, layout):
    found = {}

    @contextlib.contextmanager
    def counting(passage):
        before, found[passage] = len(bucket.requests(name)), {}
        yield found[passage]
        found[passage]["fetches"] = [size for _, size in bucket.requests(name)[before:]]

    def train(passage, steps, context):
        def slots(*arguments, endless=pipeline._training_slots):
            """Ends with these steps, so that nothing of the next epoch is read ahead."""
            return endless(*arguments).take(steps * BATCH)

        with counting(passage) as own, mock.patch.object(pipeline, "_training_slots", slots):
            own["ids"] = take(anew(), steps, context, batch_size=BATCH)["id"].ravel().tolist()

    def anew():
        """With no block in memory, as in a new process."""
        reader = source.reader.subset(np.arange(layout.examples))
        return datasets.Source(reader, name, labels=source.labels)

    url, steps = f"gs://bucket/data/{name}", layout.examples // BATCH
    source = datasets.open_split(url, None)
    with counting("opening again"):
        datasets.open_split(url, None)
    train("training", steps, InputContext())
    if layout.blocks == 2:
        return found
    train("resumed", 2, InputContext(first_step=steps - 2))
    for worker in (0, 1):
        train(f"worker {worker}", steps // 2, InputContext(2, worker, 2))
    with counting("evaluation") as own:
        batches = datasets.evaluation_input(anew(), identify, batch_size=BATCH)
        own["ids"] = [int(n) for batch in batches for n in batch["id"]]
    return found


if __name__ == "__main__":
    folder, size, output, *formats = sys.argv[1:]
    blocks.REMOTE_BLOCK_BYTES = LAYOUTS[size].block_bytes
    os.environ["GCS_READ_CACHE_BLOCK_SIZE_MB"] = str(LAYOUTS[size].client_mebibytes)
    results = {name: passes(Bucket(folder), name, LAYOUTS[size]) for name in formats}
    Path(output).write_text(json.dumps(results))
