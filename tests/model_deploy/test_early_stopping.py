import pytest

from tests.model_deploy.processes import trainer
from tests.support import saved


@pytest.mark.slow
def test_workers_stop_early_together(processes, flags):
    flags |= {"optimizer": "adamw", "learning_rate": 0, "mixup_alpha": 1, "num_epochs": 100}
    flags |= {"eval_every_n_steps": 2, "early_stopping_patience": 1}
    chief, _ = (task.finish() for task in processes.cluster(trainer(flags)))
    assert f"Stopping early at step {saved(flags['train_dir'])['global_step']}:" in chief
    before = saved(flags["train_dir"])["global_step"]
    chief, _ = (task.finish() for task in processes.cluster(trainer(flags)))
    assert "this run stopped early" in chief
    assert saved(flags["train_dir"])["global_step"] == before
