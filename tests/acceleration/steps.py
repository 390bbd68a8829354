"""A task's real steps, as an accelerator gets them."""

import contextlib
import os
import shutil
from unittest import mock

import tensorflow as tf

from examples import make_shapes
from slimtrain import tasks
from slimtrain.model_deploy import InputContext
from slimtrain.tasks import registry
from slimtrain.tasks.verbs import plan
from tests import tiny
from tests.tasks.every_task import FLAGS, SMALL

# These two are the classifier's, with other targets.
_OF_A_TABLE = {kind: SMALL | {"targets": kind, "label_column": kind} for kind in ("tags", "values")}
TASKS = {name: (FLAGS | _OF_A_TABLE)[name] for name in registry.BUILT_IN}


def write_data(folder):
    """Returns the folder for each task."""
    photos = tiny.write_photos(folder / "photos")
    table = shutil.copytree(photos / "train" / "red", folder / "table" / "images").parent
    rows = (f"images/{n}.png,{('a;b', 'b', 'a;c')[n % 3]},{n + 0.5}\n" for n in range(8))
    (table / "train.csv").write_text("file,tags,values\n" + "".join(rows))
    masks = make_shapes.write(folder / "masks", 8, 2, (17, 17))
    return dict.fromkeys(TASKS, photos) | {"segmentation": masks, "tags": table, "values": table}


def task_and_batch(name, data, **flags):
    """Returns a task as its trainer makes it, and the first batch of a clone."""
    flags |= {"dataset_dir": data[name], "train_dir": "unwritten", "seed": 0}
    with mock.patch.object(plan, "rehearse") as rehearse, mock.patch.object(plan, "state"):
        tasks.train(name, **flags, dry_run=True, verbosity=-2)
    task, batches, _ = rehearse.call_args.args
    return task, next(iter(batches(InputContext())))


@contextlib.contextmanager
def plain_ops():
    """Leaves out the faster ops that only a CPU gets."""
    with mock.patch.dict(os.environ, TF_ENABLE_ONEDNN_OPTS="0"):
        yield


def functions(task, jit_compile=False):
    """Returns the step of training and that of evaluation, each a function of a batch."""
    found = {
        "train": lambda batch: task.run.step(batch),
        "evaluate": lambda batch: task.measure(batch),
    }
    return {k: tf.function(f, autograph=False, jit_compile=jit_compile) for k, f in found.items()}
