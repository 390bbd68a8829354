"""What only a real GPU can show. `make test-gpu` runs these."""

import pytest
import tensorflow as tf

from slimtrain import doctor, tasks
from tests.support import REFERENCE, assert_same_tensors, saved

pytestmark = pytest.mark.skipif(not tf.config.list_physical_devices("GPU"), reason="needs a GPU")


@pytest.mark.parametrize("jit_compile", [True, False])
@pytest.mark.parametrize("net", ["mobilenet_v2", "resnet_v1_50"])
def test_a_resumed_run_repeats_an_unbroken_one(net, jit_compile, tmp_path, capfd):
    flags = {"dataset_dir": REFERENCE / "datasets/flowers", "model_name": net, "seed": 1}
    flags |= {"jit_compile": jit_compile, "batch_size": 8}
    for folder, steps in (("whole", 12), ("parts", 5), ("parts", 12)):
        tasks.train(
            "classification", **flags, train_dir=tmp_path / folder, max_number_of_steps=steps
        )
    assert "the train step" not in capfd.readouterr().err
    assert_same_tensors(saved(tmp_path / "parts"), saved(tmp_path / "whole"))


def test_the_doctor_finds_the_compiled_step_sound(capfd):
    doctor.main(["--timing_secs=0"])
    said = capfd.readouterr().out
    assert ", compiled." in said
    assert "All is well." in said
