"""The step and the loop against the runs that the original took."""

import numpy as np
import pytest

from slimtrain import tasks
from slimtrain.errors import UserError
from tests.learning import trajectories
from tests.support import logged, reference

RUNS = sorted(path.parent.name for path in trajectories.FOLDER.glob("*/run.json"))
# The others are among the slow tests.
UNDER_XLA = ("rmsprop_decay", "two_adams", "two_clones_ema")


@pytest.mark.parametrize(
    ("name", "first_step", "jit_compile"),
    [
        *((name, first_step, False) for name in RUNS for first_step in (0, 4)),
        *(pytest.param(x, 0, True, marks=[pytest.mark.slow] * (x not in UNDER_XLA)) for x in RUNS),
    ],
)
def test_a_run_matches_the_original(name, first_step, jit_compile, tmp_path, capfd):
    trajectories.prepare(name, first_step, tmp_path)
    last_loss = trajectories.replay(name, first_step, tmp_path, jit_compile=jit_compile)
    assert "uncompiled" not in capfd.readouterr().err
    trajectories.assert_matches(name, first_step, tmp_path)
    assert last_loss == logged(tmp_path)[-1]["total_loss"]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("two_clones_ema", {"steps_per_execution": 3}),
        ("two_adams", {"steps_per_execution": 5}),
        ("two_clones_ema", {"steps_per_execution": 3, "jit_compile": True}),
    ],
)
def test_ways_of_executing_give_the_same_weights(name, changes, tmp_path):
    trajectories.prepare(name, 0, tmp_path)
    trajectories.replay(name, 0, tmp_path, **changes)
    trajectories.assert_final_weights(name, tmp_path)


def schedule_of(case):
    options = trajectories.options_of(case["flags"])
    aggregated = (options.sync_replicas and options.replicas_to_aggregate) or 1
    return tasks.schedule(options, case["num_samples"] / options.batch_size / aggregated)


@pytest.mark.parametrize("case", reference("training/learning_rates.json"))
def test_a_schedule_gives_the_originals_rates_or_is_refused(case):
    if "error" in case or case["decay_steps"] == 0:
        with pytest.raises(UserError, match=r"learning_rate_decay_type"):
            schedule_of(case)
        return
    schedule = schedule_of(case)
    rates = [float(schedule(step)) for step in case["steps"]]
    np.testing.assert_allclose(rates, case["learning_rates"], rtol=1e-6)
