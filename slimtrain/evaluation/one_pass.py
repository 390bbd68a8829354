"""Runs a model once over a dataset. All evaluation and prediction goes through this."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from slimtrain import datasets
from slimtrain.acceleration import repays
from slimtrain.console import progress_bar
from slimtrain.evaluation.inference import Inference
from slimtrain.model_deploy import DeploymentConfig

Arrays = dict[str, np.ndarray]


class Pass:
    """Calls a function on each batch of a source, with the weights that its model has then.

    Args:
        function: From a batch to tensors that have a row for each example.
        source: The examples. Those that cannot be read are left out.
        transform: Prepares one example.
        batch_size: The examples in one clone's batch.
        num_threads: The examples that are prepared at once. None is one for each core.
        config: The devices. Defaults to the first.
        together: The workers of `config` share the examples, and all must call `gathered`.
        jit_compile: Compiles the function with XLA. None does so on a GPU, for many examples.
        deterministic: On a GPU, gives the same bits in each run, where its ops allow it.
    """

    def __init__(
        self,
        function: Callable[[datasets.Example], Mapping[str, tf.Tensor]],
        source: datasets.Source,
        transform: datasets.Transform,
        *,
        batch_size: int,
        num_threads: int | None = None,
        config: DeploymentConfig | None = None,
        together: bool = False,
        jit_compile: bool | None = None,
        deterministic: bool = True,
    ) -> None:
        self._source = source
        self._workers = config if together else None
        shard = (config.worker_index, config.num_workers) if config and together else (0, 1)
        self._batches = datasets.evaluation_input(
            source, transform, batch_size=batch_size, num_threads=num_threads, shard=shard
        )
        config = config or DeploymentConfig(standalone=True)
        if jit_compile is None:
            jit_compile = repays(config, source.num_examples / config.total_clones)
        if jit_compile:
            size = min(batch_size, source.num_examples)
            self._batches = self._batches.map(lambda batch: _padded(batch, size))
        self._inference = Inference(
            lambda batch: {**function(batch), "index": batch["index"]},
            config,
            jit_compile=jit_compile,
            deterministic=deterministic,
        )

    def __iter__(self) -> Iterator[Arrays]:
        """Yields the results for each batch, with the examples' numbers under "index"."""
        source = self._source
        with (
            source.explaining_errors(),
            progress_bar("Images", source.num_examples, "image") as bar,
        ):
            for results in self._inference(self._batches):
                count = len(np.unique(results["index"]))
                yield {name: rows[:count] for name, rows in results.items()}
                bar.update(count)

    def gathered(self) -> Arrays:
        """Returns the results for all the examples."""
        results = _joined(list(self))
        if self._workers:
            results = _joined([part for part in self._workers.exchange_arrays(results) if part])
        if not results:
            raise self._source.unreadable_error()
        order = np.argsort(results["index"])
        return {name: rows[order] for name, rows in results.items()}


def _padded(batch: datasets.Example, size: int) -> datasets.Example:
    """Repeats the last example of a short batch, for which XLA would compile a second time."""
    count = tf.shape(batch["index"])[0]
    rows = tf.minimum(tf.range(size), count - 1)
    return tf.cond(
        count < size, lambda: {name: tf.gather(x, rows) for name, x in batch.items()}, lambda: batch
    )


def _joined(parts: Sequence[Arrays]) -> Arrays:
    names = parts[0] if parts else ()
    return {name: np.concatenate([part[name] for part in parts]) for name in names}
