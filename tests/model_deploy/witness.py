"""For `--import_module`: prints, as a trainer ends, what it did with its devices."""

import atexit

import tensorflow as tf

from slimtrain import evaluation, internals, learning
from tests import tiny  # noqa: F401
from tests.acceleration import pretend, steps  # noqa: F401

hints, scored = set(), []
run, iterate = learning.TrainStep.run, evaluation.Pass.__iter__


def running(step, groups, *more):
    if not hints:
        graph = tf.function(run).get_concrete_function(step, groups).graph
        reductions = (op for op in internals.operations(graph) if op.type == "CollectiveReduceV2")
        hints.update(op.get_attr("communication_hint") for op in reductions)
    return run(step, groups, *more)


def iterating(one_pass):
    for results in iterate(one_pass):
        scored.extend(results["index"].tolist())
        yield results


@atexit.register
def tell():
    gpus = tf.config.get_visible_devices("GPU")
    grow = all(map(tf.config.experimental.get_memory_growth, gpus))
    print(f"witness: GPUs {[gpu.name for gpu in gpus]} that {'grow' if grow else 'take all'}")
    print(f"witness: reduced by {hints}\nwitness: scored {scored}")


learning.TrainStep.run, evaluation.Pass.__iter__ = running, iterating
