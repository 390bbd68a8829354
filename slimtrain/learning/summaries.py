"""Summaries to call from `summary_op` or from a hook."""

from concurrent.futures import ThreadPoolExecutor

import tensorflow as tf

from slimtrain import variables
from slimtrain.learning.gradients import Batch
from slimtrain.learning.step import TrainStep


def summarize_variables(model: variables.Variables) -> None:
    """Writes a histogram of each of a model's variables to TensorBoard, under its checkpoint name.

    Call it from a `Hook` or a `summary_op`.
    """
    named = variables.by_name(model).items()
    _write_histograms({name: variables.backing(variable).read_value() for name, variable in named})


def summarize_gradients(step: TrainStep, batch: Batch) -> None:
    """Writes a histogram and the norm of each gradient to TensorBoard, without taking a step.

    Call it from a `Hook` or a `summary_op`, with the train step and one clone's batch.
    """
    gradients = {name: getattr(g, "values", g) for name, g in step.gradients_on(batch).items()}
    _write_histograms({f"gradients/{name}": values for name, values in gradients.items()})
    for name, values in gradients.items():
        tf.summary.scalar(f"gradient_norms/{name}", tf.norm(values))


def _write_histograms(named: dict[str, tf.Tensor]) -> None:
    def histogram(name: str) -> tf.Tensor:
        # `tf.summary.histogram` would take 30 times the values' memory, and seconds.
        return tf.raw_ops.HistogramSummary(tag=name, values=named[name])

    # The op uses one core. A graph runs several at once by itself.
    with ThreadPoolExecutor() as pool:
        for summary in (pool.map if tf.executing_eagerly() else map)(histogram, named):
            tf.summary.experimental.write_raw_pb(summary)
