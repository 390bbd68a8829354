import contextlib
import errno
import fcntl
import os
import resource
import shutil
import subprocess
import sys
import threading
import time
import types

import numpy as np
import pytest
import tensorflow as tf

from slimtrain.checkpoints import (
    CheckpointWriter,
    latest_checkpoint,
    locked,
    open_checkpoint,
    state_file,
)
from slimtrain.errors import UserError
from slimtrain.storage import files, leases
from slimtrain.storage.locks import is_locked
from tests.checkpoints.support import LEGACY, copy_of, save
from tests.support import ROOT


def content(value):
    # Sizes differ with the value, so that one save's index cannot read another's data.
    return {"a": np.full(value + 1, value, np.float32), "b": np.int64(value)}


def value_in(path):
    tensors = open_checkpoint(path).read(["a", "b"])
    np.testing.assert_equal(tensors, content(int(tensors["b"])))
    return int(tensors["b"])


def write(folder, steps, **options):
    with CheckpointWriter(folder, **options) as writer:
        for step in steps:
            writer.save(step, content(step))


def files_for(*steps):
    parts = ("index", "data-00000-of-00001")
    return {"checkpoint", *(f"model.ckpt-{step}.{part}" for step in steps for part in parts)}


def listed(folder):
    return set(tf.io.gfile.listdir(str(folder)))


@pytest.fixture(params=["local", "ram"])
def folder(request, tmp_path):
    return str(tmp_path / "run") if request.param == "local" else f"ram://{tmp_path.name}/run"


def test_tensorflow_finds_and_reads_what_was_written(folder):
    with locked(folder), CheckpointWriter(folder, max_to_keep=2) as writer:
        for step, value in [(9, 0), (10, 1), (100, 2), (100, 3)]:
            prefix = writer.save(step, content(value) | {"c": tf.constant("text")})
    assert listed(folder) == files_for(10, 100)
    assert tf.train.latest_checkpoint(folder) == prefix == f"{folder}/model.ckpt-100"
    assert tf.compat.v1.train.NewCheckpointReader(prefix).get_tensor("b") == value_in(folder) == 3
    assert tf.io.gfile.GFile(f"{folder}/checkpoint").read().splitlines()[:3] == [
        'model_checkpoint_path: "model.ckpt-100"',
        'all_model_checkpoint_paths: "model.ckpt-10"',
        'all_model_checkpoint_paths: "model.ckpt-100"',
    ]


def test_a_save_does_not_parse_the_growing_list_of_those_before(tmp_path, monkeypatch):
    with CheckpointWriter(tmp_path, max_to_keep=0) as writer:
        writer.save(0, content(0))
        writer.wait()
        monkeypatch.setattr(state_file, "read", lambda path: pytest.fail("It was parsed."))
        for step in (1, 2):
            writer.save(step, content(step))
    assert listed(tmp_path) == files_for(0, 1, 2)


def test_a_checkpoint_that_is_struck_from_the_list_during_a_run_stays(tmp_path):
    with CheckpointWriter(tmp_path, max_to_keep=1) as writer:
        writer.save(0, content(0))
        writer.wait()
        (tmp_path / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-0"\n')
        writer.save(1, content(1))
    assert listed(tmp_path) == files_for(0, 1)


UPDATES = {
    "assign": lambda v: v.assign(tf.zeros_like(v)),
    "dense": lambda v: v.assign_add(tf.ones_like(v)),
    "compiled": lambda v: tf.function(lambda: v.assign_add(tf.ones_like(v)), jit_compile=True)(),
    "scatter": lambda v: v.scatter_add(tf.IndexedSlices(tf.ones([1, 64]), [3])),
    "optimizer": lambda v: tf.raw_ops.ResourceApplyGradientDescent(
        var=v.handle, alpha=1.0, delta=tf.ones_like(v)
    ),
    "sparse optimizer": lambda v: tf.raw_ops.ResourceSparseApplyAdagrad(
        var=v.handle, accum=(_ := tf.Variable(v * 0 + 1)).handle, lr=1.0, grad=v[:1], indices=[3]
    ),
}


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("was_sparse", [False, True])
def test_updates_during_a_save_do_not_leak_into_it(tmp_path, monkeypatch, update, was_sparse):
    updated, save_v2 = threading.Event(), tf.raw_ops.SaveV2
    monkeypatch.setattr(tf.raw_ops, "SaveV2", lambda **k: updated.wait(60) and save_v2(**k))
    variable, array = tf.Variable(tf.ones([8, 64])), np.ones([8, 64], np.float32)
    if was_sparse:
        variable.scatter_add(tf.IndexedSlices(tf.zeros([1, 64]), [0]))
    with CheckpointWriter(tmp_path) as writer:
        writer.save(1, {"variable": variable, "array": array})
        UPDATES[update](variable)
        array += 1
        updated.set()
    assert (variable.numpy() != 1).any()
    for value in open_checkpoint(tmp_path).read(["variable", "array"]).values():
        np.testing.assert_array_equal(value, 1)


@contextlib.contextmanager
def photographed(folder, album):
    """Copies the folder around each change of a name in it: what a kill there would leave."""
    copies = []

    def photograph():
        copies.append(shutil.copytree(folder, album / str(len(copies))))

    def watched(function):
        def call(*args, **options):
            photograph()
            function(*args, **options)
            photograph()

        return call

    with pytest.MonkeyPatch.context() as patch:
        for module, name in [(tf.io.gfile, "rename"), (tf.io.gfile, "remove"), (os, "link")]:
            patch.setattr(module, name, watched(getattr(module, name)))
        yield copies


@pytest.mark.parametrize("step", [2, 3], ids=["same step", "next step"])
@pytest.mark.parametrize("has_state", [True, False])
def test_a_kill_at_any_moment_leaves_the_old_content_or_the_new(tmp_path, step, has_state):
    run = tmp_path / "run"
    write(run, [1, 2], max_to_keep=2)
    if not has_state:
        (run / "checkpoint").unlink()
    with photographed(run, tmp_path) as copies, CheckpointWriter(run, max_to_keep=2) as writer:
        writer.save(step, content(7))
    values = [value_in(copy) for copy in copies]
    assert values == sorted(values)
    assert set(values) == {2, 7}
    for copy, value in zip(copies, values, strict=True):
        resumed = latest_checkpoint(copy, resumable=True)
        with CheckpointWriter(copy, max_to_keep=1):
            assert value_in(resumed) == value
        assert value_in(copy) == value
        spared = {name for name in listed(copy) if name.startswith("replaced-")}
        assert listed(copy) - spared <= files_for(1, 2, 3)
        write(copy, [9], max_to_keep=1)
        # With no state file, nothing shows who wrote the first two.
        others = set() if has_state else spared | files_for(1, 2)
        assert files_for(9) <= listed(copy) <= files_for(9) | others


def test_a_failed_write_is_raised_once_and_spares_the_last_checkpoint(tmp_path):
    write(tmp_path, [1])
    large, limits = {"a": np.zeros(2**22)}, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**24, limits[1]))
    try:
        writer = CheckpointWriter(tmp_path, max_to_keep=1)
        for notice in (writer.wait, lambda: writer.save(3, content(3)), writer.close):
            writer.save(1, large)
            with pytest.raises(UserError, match=r"cannot write .*model.ckpt-1.*free space"):
                notice()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert listed(tmp_path) == files_for(1)
    assert value_in(tmp_path) == 1


LISTED = 'model_checkpoint_path: "model.ckpt-1000"\nall_model_checkpoint_paths: "model.ckpt-90"\n'
TIMED = LISTED + "all_model_checkpoint_timestamps: 1e9\n"


@pytest.mark.parametrize(
    ("state", "has_graph"),
    [("", False), (LISTED, False), (TIMED + "last_preserved_timestamp: 1\n", False), (TIMED, True)],
    ids=["no state", "Saver", "CheckpointManager", "slim's in an old list of ours"],
)
def test_only_what_slimtrain_wrote_is_pruned(tmp_path, state, has_graph):
    run = copy_of("no_state", tmp_path / "run [1]")
    (run / "checkpoint").write_text(state)
    if has_graph:
        (run / "model.ckpt-90.meta").write_bytes(b"graph")
    shutil.copyfile(LEGACY / "v1_single/net.ckpt", run / "model.ckpt-5")
    (run / "model.ckpt-7.data-00000-of-00001").write_text("its index is still being copied")
    others = listed(run)
    for step in (1001, 1002, 1003):
        write(run, [step], max_to_keep=2)
    assert listed(run) == files_for(1002, 1003) | others


def test_what_an_earlier_release_wrote_is_pruned(tmp_path):
    run = shutil.copytree(ROOT / "tests/released/26ce7b4/work/classifier/best", tmp_path / "best")
    write(run, [3], max_to_keep=1)
    assert listed(run) == files_for(3) | {"metrics.json", "run.yaml"}


def test_anothers_checkpoint_of_the_same_step_is_set_aside(tmp_path):
    save(tmp_path / "model.ckpt-2", content(5))
    write(tmp_path, [2, 2])
    (aside,) = tmp_path.glob("replaced-*")
    assert (value_in(tmp_path), value_in(aside)) == (2, 5)


@pytest.mark.parametrize("max_to_keep", [None, 0])
def test_no_limit_keeps_all(tmp_path, max_to_keep):
    write(tmp_path, range(7), max_to_keep=max_to_keep)
    assert listed(tmp_path) == files_for(*range(7))


def test_one_checkpoint_an_hour_is_kept_for_good_across_runs(tmp_path, monkeypatch):
    for step in range(8):
        clock = types.SimpleNamespace(time=lambda step=step: 1e9 + step * 25 * 60)
        monkeypatch.setattr("slimtrain.checkpoints.writer.time", clock)
        write(tmp_path, [step], max_to_keep=1, keep_checkpoint_every_n_hours=1)
    write(tmp_path, [8], max_to_keep=1)
    assert listed(tmp_path) == files_for(3, 6, 8)
    assert tf.train.latest_checkpoint(str(tmp_path)).endswith("-8")


@pytest.mark.parametrize("options", [{"max_to_keep": -1}, {"keep_checkpoint_every_n_hours": 0}])
def test_senseless_options_are_refused(tmp_path, options):
    with pytest.raises(UserError, match=next(iter(options))):
        CheckpointWriter(tmp_path, **options)


def test_the_lock_is_reentrant_for_its_thread_alone(folder):
    errors = []

    def intrude():
        try:
            with locked(folder):
                pass
        except UserError as error:
            errors.append(str(error))

    with locked(folder):
        with locked(f"{folder}/"):
            pass
        thread = threading.Thread(target=intrude)
        thread.start()
        thread.join()
    intrude()
    assert len(errors) == 1
    assert f"pid {os.getpid()} " in errors[0]
    assert listed(folder) == set()


def test_a_folder_counts_as_locked_while_a_run_holds_it(folder):
    assert not is_locked(str(folder))
    with locked(folder):
        assert is_locked(str(folder))
    assert not is_locked(str(folder))


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_locks_a_lease_refuses_a_second_run_until_it_lapses(tmp_path, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.1)
    path = tmp_path / ".lock"
    with leases.held(str(path), "pid 1 on elsewhere"):
        assert is_locked(str(tmp_path))
        with monkeypatch.context() as patient:
            patient.setattr(leases, "_MISSED", 1000)
            with pytest.raises(UserError, match="pid 1 on elsewhere"), locked(tmp_path):
                pass
    path.write_text("pid 1 on elsewhere\n1000.0")
    assert not is_locked(str(tmp_path))
    with locked(tmp_path):
        assert path.read_text().startswith(f"pid {os.getpid()} ")
    assert listed(tmp_path) == set()


def test_a_writer_leaves_a_folder_that_another_run_has_taken(folder):
    theirs = {".lock", ".unfinished-0-model.ckpt-1.index"}
    with locked(folder), CheckpointWriter(folder) as writer:
        for name in theirs:
            files.write(f"{folder}/{name}", "pid 1 on elsewhere")
        writer.save(1, content(1))
        for write_there in (writer.wait, lambda: CheckpointWriter(f"{folder}/best")):
            with pytest.raises(UserError, match=r"another run \(pid 1 on elsewhere"):
                write_there()
    assert listed(folder) == theirs


SAVER = """
import itertools, sys
from slimtrain.checkpoints import CheckpointWriter, locked
from tests.checkpoints.test_writing import content
with locked(sys.argv[1]), CheckpointWriter(sys.argv[1], max_to_keep=1) as writer:
    for i in itertools.count():
        writer.save(i // 3, content(i))
"""


def test_a_second_process_is_refused_until_the_first_is_killed_amid_its_saves(tmp_path):
    process = subprocess.Popen([sys.executable, "-c", SAVER, tmp_path], cwd=ROOT)
    try:
        while not (tmp_path / "checkpoint").exists():
            assert process.poll() is None
            time.sleep(0.1)
        holder = f"pid {process.pid} on {os.uname().nodename}"
        with pytest.raises(UserError, match=holder), locked(tmp_path):
            pass
    finally:
        process.kill()
        process.wait()
    with locked(tmp_path):
        value_in(tmp_path)
        write(tmp_path, [10**6], max_to_keep=1)
    assert listed(tmp_path) == files_for(10**6)
