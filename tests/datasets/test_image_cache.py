"""Decoded images in memory, and the lanes that read them on many cores."""

import dataclasses
import types

import numpy as np
import psutil
import pytest

from slimtrain import datasets, tasks
from slimtrain.datasets import image_cache, pipeline, views
from slimtrain.model_deploy import InputContext
from slimtrain.process import free_memory
from tests.acceleration import steps
from tests.datasets.support import read_all
from tests.datasets.test_pipeline import numbered, take
from tests.support import REFERENCE, assert_same_tensors, saved

GIB = 2**30


@pytest.mark.parametrize("kind", ["PNG", "TIFF"], ids=["in the graph", "in Python"])
def test_what_was_read_once_needs_its_file_no_more(kind, tmp_path):
    for folder, broken in ((tmp_path / "sound", ()), (tmp_path / "damaged", {2})):
        expected = take(numbered(folder, 10, broken, kind), 10)
        source = views.cached(numbered(folder, 10, broken, kind))
        take(source, 3)
        # What stands in for an unreadable image is always read anew.
        for path in () if broken else folder.iterdir():
            path.unlink()
        assert_same_tensors(take(source, 10), expected)
        assert len(source.cache) == 10 - len(broken)


def test_records_come_from_the_cache_as_from_their_files():
    source = datasets.open_split(REFERENCE / "datasets/flowers", "train")
    cached = views.cached(source)
    for _ in range(2):
        for found, expected in zip(read_all(cached), read_all(source), strict=True):
            assert_same_tensors(found, expected)
    assert len(cached.cache) == source.num_examples


def test_a_view_with_other_examples_has_no_cache_and_one_with_other_labels_has(tmp_path):
    source = views.cached(numbered(tmp_path, 4))
    read_all(source)
    assert [x["image"].max() for x in read_all(source.subset(np.array([3, 1])))] == [3, 1]
    relabelled = dataclasses.replace(source, labels=np.array([1, 1, 0, 0]))
    assert relabelled.cache is source.cache
    assert [x["label"] for x in read_all(relabelled)] == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("most", "free", "kept"),
    [(3, 0, 3), (None, 80, 20), (None, 30, 15), (None, 16, 4), (None, 0, 0), (18, 0, 18)],
)
def test_the_cache_takes_what_is_named_or_half_of_what_is_free(
    most, free, kept, tmp_path, monkeypatch
):
    """Sizes are in images. Room for under half of the 20 is not worth taking."""
    source = numbered(tmp_path, 20)
    each = read_all(source)[0]["image"].nbytes + image_cache._FOR_AN_ENTRY
    source = views.cached(source, most and most * each)
    monkeypatch.setattr(image_cache, "_AT_A_TIME", each)
    monkeypatch.setattr(image_cache, "_ENOUGH_TO_TELL", 4)
    monkeypatch.setattr(
        image_cache, "free_bytes", lambda: 2 * GIB + (free - len(source.cache)) * each
    )
    assert [x["image"].max() for x in read_all(source, num_readers=1)] == list(range(20))
    assert len(source.cache) == kept


@pytest.mark.parametrize(
    ("membership", "folder", "names"),
    [
        ("0::/job/step", "job", ("memory.max", "memory.current", "inactive_file")),
        ("0::/out/of/sight", "", ("memory.max", "memory.current", "inactive_file")),
        (
            "5:cpu,cpuacct:/job\n4:memory:/job",
            "memory/job",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
        ),
    ],
)
def test_a_containers_limit_counts(membership, folder, names, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr(free_memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(free_memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(available=1000))
    assert free_memory.free_bytes() == 1000
    for group, limit in ((tmp_path / folder, 500), (tmp_path / folder / "step", "max")):
        group.mkdir(parents=True, exist_ok=True)
        (group / names[0]).write_text(f"{limit}\n")
        (group / names[1]).write_text("300\n")
        (group / "memory.stat").write_text(f"anon 7\n{names[2]} 40\n")
    assert free_memory.free_bytes() == 240


def test_lanes_give_the_same_examples_in_the_same_order(tmp_path, monkeypatch):
    def everything():
        source = views.cached(numbered(tmp_path, 11, {0, 5}))
        batches = take(source, 7, InputContext(2, 1, 2, first_step=1))
        return batches | {"evaluated": [x["index"] for x in read_all(source)]}

    expected, lanes, shard = everything(), [], pipeline.Dataset.shard
    monkeypatch.setattr(pipeline, "cores", lambda: 12)
    monkeypatch.setattr(
        pipeline.Dataset, "shard", lambda x, n, k: lanes.append(n) or shard(x, n, k)
    )
    assert_same_tensors(everything(), expected)
    assert lanes == [3, 3]


@pytest.mark.parametrize(
    "name", ["classification", pytest.param("segmentation", marks=pytest.mark.slow), "values"]
)
def test_a_run_has_the_cache_by_default_and_the_same_bits_without(name, tmp_path, monkeypatch):
    def closing(cache, close=image_cache.ImageCache.close):
        missing = len(cache.reader) - len(cache)
        close(cache)
        closed.append((missing, len(cache)))

    closed = []
    monkeypatch.setattr(image_cache.ImageCache, "close", closing)
    flags = steps.TASKS[name] | {"dataset_dir": steps.write_data(tmp_path)[name], "seed": 1}
    flags |= {"max_number_of_steps": 14} | ({} if name == "values" else {"eval_every_n_steps": 7})
    tasks.train(name, **flags, train_dir=tmp_path / "without", image_cache_mib=0)
    assert not closed
    tasks.train(name, **flags, train_dir=tmp_path / "with")
    assert closed == [(0, 0)] * (1 + ("eval_every_n_steps" in flags))
    assert_same_tensors(saved(tmp_path / "with"), saved(tmp_path / "without"))
