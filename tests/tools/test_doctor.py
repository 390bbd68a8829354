import json
import os
import re
import socket

import pytest

from slimtrain import doctor
from slimtrain.layers import base
from slimtrain.model_deploy import DeploymentConfig, nvidia
from slimtrain.tools.doctor import agreement, speed
from tests.support import refusal, words

QUICK = {"model_name": "tiny", "batch_size": 2, "timing_secs": 0}


def test_a_sound_machine_passes_contacts_no_one_and_keeps_its_folder(
    photos, tmp_path, monkeypatch, capfd
):
    (tmp_path / "kept").touch()
    cluster = {"worker": ["localhost:1", "localhost:2"]}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": "worker"}}))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it contacts someone"))
    doctor.main(words(QUICK | {"num_clones": 2, "dataset_dir": photos, "train_dir": tmp_path}))
    report = capfd.readouterr().out
    passed = re.findall(r"^ok +(\S+)", report, re.MULTILINE)
    assert passed == ["CPU:0", "CPU:1", "Training", "Dropout", "Saving", "Resuming"]
    assert re.search(r"TensorFlow 2.*Step .* images/s.*Input .*photos.*All is well", report, re.S)
    assert os.listdir(tmp_path) == ["kept"]


def test_each_fault_is_named_and_fails_it(tmp_path, monkeypatch, capfd):
    def on_clones(config, function, batches, real=DeploymentConfig.on_clones):
        return real(config, function, [batches[0]] * len(batches))

    (tmp_path / "file").touch()
    monkeypatch.setattr(nvidia, "why_unusable", lambda: "it has no CUDA.")
    monkeypatch.setattr(DeploymentConfig, "on_clones", on_clones)
    monkeypatch.setattr(base.SteppedLayer, "next_seed", lambda _: [1, 2])
    monkeypatch.setattr(agreement, "STEPS", 1)
    monkeypatch.setattr(speed, "time_step_and_input", lambda *_: ())
    with pytest.raises(SystemExit, match="1"):
        doctor.main(words(QUICK | {"num_clones": 2, "train_dir": tmp_path / "file"}))
    faults = re.findall(r"^FAULT (\S+)", capfd.readouterr().out, re.MULTILINE)
    assert faults == ["GPU", "CPU:1", "Training", "Dropout", "Saving"]


def test_a_cluster_that_is_not_there_is_refused(capfd):
    assert "names none" in refusal(doctor, {"join_cluster": True}, capfd)
