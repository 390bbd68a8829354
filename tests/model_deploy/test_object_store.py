"""Runs on `gs://`, through TensorFlow's own client, against a store on a host of their own."""

import json
import signal

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.model_deploy import object_store, remote_shards
from tests.model_deploy.processes import trainer
from tests.support import logged, saved


@pytest.fixture
def store(network, processes, tmp_path):
    """The bucket, and a function that starts a program within reach of it."""
    host, bucket = network.add_host(), object_store.Bucket(tmp_path / "bucket")
    bucket.folder.mkdir()
    processes.start([object_store.__file__, str(bucket.folder)], host).wait_for("serving")
    variables = bucket.variables | {"SLIMTRAIN_CACHE": str(tmp_path / "cache")}
    return bucket, lambda arguments: processes.start(arguments, host, **variables)


@pytest.mark.parametrize(
    ("scale", "formats"),
    [
        ("small", ["tfrecord"]),
        pytest.param("small", ["tar", "parquet"], marks=pytest.mark.slow),
        pytest.param("large", remote_shards.FORMATS, marks=pytest.mark.slow),
    ],
)
def test_an_epoch_fetches_each_block_once_and_resumes_exactly(scale, formats, store, tmp_path):
    def blocks_in(passage):
        """Parquet's footer is asked for in 64 KiB, and a seek fetches a byte."""
        return sum(size > 65 << 10 for size in passage["fetches"])

    (bucket, start), layout, output = store, remote_shards.LAYOUTS[scale], tmp_path / "found"
    remote_shards.write(tmp_path / "data", layout)
    bucket.upload(tmp_path / "data", "data")
    start(["-m", remote_shards.__name__, str(bucket.folder), scale, str(output), *formats]).finish()
    for name in formats:
        found = json.loads(output.read_text())[name]
        size = sum(path.stat().st_size for path in (tmp_path / "data" / name).iterdir())
        moved = {passage: sum(own["fetches"]) / size for passage, own in found.items()}
        ids, every = found["training"]["ids"], list(range(layout.examples))
        assert sorted(ids) == every != ids, name
        assert 0.9 < moved["training"] <= 1.2, name
        assert blocks_in(found["training"]) == layout.blocks, name
        assert len(found["training"]["fetches"]) <= 6 * layout.blocks, name
        # Only a few images are looked at, for their keys or their depth.
        assert blocks_in(found["opening again"]) <= (1 if name == "tfrecord" else 16), name
        if scale == "large":
            continue
        shards = np.reshape(ids, (-1, remote_shards.BATCH)) // layout.in_a_shard
        assert np.mean([len(set(batch)) for batch in shards]) > 5, name
        assert found["resumed"]["ids"] == ids[-2 * remote_shards.BATCH :], name
        assert moved["resumed"] < 0.4, name
        assert sorted(found["worker 0"]["ids"] + found["worker 1"]["ids"]) == every, name
        assert moved["worker 0"] + moved["worker 1"] <= 1.2, name
        assert (found["evaluation"]["ids"], moved["evaluation"] <= 1.2) == (every, True), name


def test_a_run_logs_in_batches_and_loses_no_line(store, flags, tmp_path):
    bucket, start = store
    flags |= {"max_number_of_steps": 60, "log_every_n_steps": 1, "save_interval_steps": 30}
    start(trainer(flags, train_dir="gs://bucket/run", recalibrate_batch_norm=False)).finish()
    run = bucket.download("run", tmp_path / "run")
    assert [line["step"] for line in logged(run)] == list(range(1, 61))
    assert len(EventAccumulator(str(run), {"tensors": 0}).Reload().Tensors("total_loss")) == 60
    assert saved(run)["global_step"] == 60
    assert not (run / ".lock").exists()
    # A machine that is slow enough sends a batch by the clock too.
    assert len(bucket.requests("metrics.jsonl")) < 30
    assert len(bucket.requests("tfevents")) < 30


@pytest.mark.slow
def test_a_second_trainer_is_refused_until_the_lease_of_a_killed_one_lapses(store, flags):
    _, start = store
    flags |= {"train_dir": "gs://bucket/run", "save_interval_steps": 200}
    first = start(trainer(flags))
    first.wait_for("step 600:")
    assert f"another run (pid {first.process.pid} " in start(trainer(flags)).finish(1)
    first.process.kill()
    first.finish(-signal.SIGKILL)
    third = start(trainer(flags))
    third.wait_for("Resuming from gs://bucket/run/model.ckpt-")
    assert "lease has lapsed" in third.output
