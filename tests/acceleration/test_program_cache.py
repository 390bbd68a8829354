"""XLA's programs outlive their process."""

import os
import subprocess
import sys
import zipfile

import pytest
import tensorflow as tf

from slimtrain import internals
from slimtrain.acceleration import program_cache
from slimtrain.storage import files
from tests.support import ROOT, assert_same_tensors, saved, words

ENTRY = f"{internals.XLA_FOLDER}/entry.pb"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SLIMTRAIN_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "programs"


def contents(cache):
    """An archive is written anew whenever XLA has compiled."""
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in cache.iterdir()}


def test_a_resumed_run_compiles_nothing(cache, tiny_flags, tmp_path):
    def train():
        flags = tiny_flags | {"train_dir": tmp_path / "run", "max_number_of_steps": 2}
        flags |= {"jit_compile": True, "import_module": "tests.tiny", "eval_every_n_steps": 2}
        flags |= {"save_interval_steps": 1}
        flags |= {"preprocessing_name": "inception", "model_options": "dropout_keep_prob=0.5"}
        command = [sys.executable, "-m", "slimtrain.train_image_classifier", *words(flags)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert (done.returncode, "uncompiled" in done.stderr) == (0, False), done.stderr

    train()
    first = contents(cache)
    # The step, the recalibration and the validation.
    assert [len(zipfile.ZipFile(cache / name).namelist()) for name in first] == [1, 1, 1]
    expected = saved(tmp_path / "run")
    for path in [*tmp_path.glob("run/model.ckpt-2.*"), tmp_path / "run" / "checkpoint"]:
        path.unlink()
    train()
    assert contents(cache) == first
    assert_same_tensors(saved(tmp_path / "run"), expected)


def test_a_folder_of_the_users_own_wins_and_the_environment_stays_as_it_was(tmp_path):
    code = """
import os, tensorflow as tf
from slimtrain import model_deploy
model_deploy.DeploymentConfig()
tf.function(tf.exp, jit_compile=True)(1.0)
print(os.environ["TF_XLA_FLAGS"])
"""
    flag = f"--tf_xla_persistent_cache_directory={tmp_path}"
    env = os.environ | {"TF_XLA_FLAGS": flag}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == f"{flag}\n"
    assert len(list(tmp_path.iterdir())) == 1


def compiles(key="key", program=b"a program"):
    """Stands for TensorFlow, and returns whether it had to compile."""
    with program_cache.kept(key, []):
        if is_missing := not tf.io.gfile.exists(ENTRY):
            files.write(ENTRY, program)
        assert files.read_bytes(ENTRY) == program
    assert not tf.io.gfile.exists(ENTRY)
    return is_missing


def test_an_entry_serves_only_the_same_flags_and_processor(cache, monkeypatch):
    assert [compiles(), compiles(), compiles("another")] == [True, False, True]
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    assert [compiles(), compiles()] == [True, False]
    monkeypatch.setattr(program_cache, "_processor", lambda: "another")
    assert compiles()
    monkeypatch.setattr(tf.version, "GIT_VERSION", "another")
    assert compiles()


def test_no_damage_reaches_tensorflow(cache):
    compiles()
    (path,) = cache.iterdir()
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 255]) + whole[i + 1 :] for i in range(len(whole))]
    for damaged in (b"", whole[:-30], *flipped):
        path.write_bytes(damaged)
        compiles()
        assert not compiles()


def test_the_least_recently_used_go_first(cache, monkeypatch):
    for age, key in enumerate("ab"):
        compiles(key)
        os.utime(max(cache.iterdir(), key=os.path.getmtime), (age, age))
    monkeypatch.setattr(program_cache, "MOST_BYTES", sum(x.stat().st_size for x in cache.iterdir()))
    assert [compiles(key) for key in "acab"] == [False, True, False, True]


def test_a_cache_that_cannot_be_written_costs_only_time(cache):
    cache.parent.write_text("a file")
    assert [compiles(), compiles()] == [True, True]
