"""Turns the caller's data into the batches of each step."""

import collections
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf

from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.learning.gradients import Batch
from slimtrain.learning.step import Group, TrainStep, as_tensors
from slimtrain.model_deploy import InputContext, worker_input

Data = Iterable[Batch] | Callable[..., Iterable[Batch]]

_STEPS_AHEAD = 2


def groups(data: Data, context: InputContext, devices: Sequence[str] = ()) -> Iterator[Group]:
    """Yields this worker's batches for each step, as long as there is one for every replica.

    A function makes the worker's own data. Anything else is the whole job's, and is dealt out to
    the replicas in turn, from its beginning.

    A dataset's batches are copied to the clones' `devices` while earlier steps run. Other data is
    not read ahead, since it may depend on those steps.
    """
    own = context.replicas
    found: Iterator[Group]
    if isinstance(data, Iterable):
        found = (g[own.start : own.stop] for g in _chunks(data, context.num_replicas_in_sync))
    elif callable(data):
        data = data(context) if takes_context(data) else data()
        found = _chunks(data, len(own))
    else:
        raise UserError(f"data is {data!r}. Give a dataset, an iterable, or a function for one.")
    return _sent_ahead(found, devices) if devices and isinstance(data, tf.data.Dataset) else found


def on_workers(data: Any, step: TrainStep) -> Any:
    """Returns the iterators of asynchronous workers, or None if they cannot read this data."""
    coordinator = step.config.coordinator
    assert coordinator
    count = coordinator.num_workers

    def dataset_for(worker: int) -> Any:
        # Each has taken about its share of the steps.
        return data(InputContext(count, worker, count, step.steps_taken // count))

    if takes_context(data) and worker_input.can_be_sent(sample := dataset_for(0)):
        log.info("Each worker reads its own share of the data.")
        return coordinator.iterators(dataset_for, sample.element_spec)
    log.info("The chief reads for all workers: they cannot be sent this data's pipeline.")
    return None


def first_for_ever(data: Data, context: InputContext) -> Iterator[Group]:
    yield from itertools.repeat(next(groups(data, context)))


def takes_context(data: Data | None) -> bool:
    """Whether the data can be had from any step on, and so be read a second time."""
    is_function = callable(data) and not isinstance(data, Iterable)
    return is_function and bool(inspect.signature(data).parameters)  # type: ignore[arg-type]


def examples_in(group: Group) -> int:
    """Returns the number of examples, as the first axis of each batch's first tensor tells it."""
    firsts = [next((x for x in tf.nest.flatten(batch) if x is not None), None) for batch in group]
    return sum(1 if x is None or not x.shape.rank else x.shape[0] for x in firsts)


def bytes_in(group: Group) -> int:
    """Returns the size of the dense tensors."""
    dense = [x for x in tf.nest.flatten(group) if isinstance(x, tf.Tensor)]
    return sum(x.shape.num_elements() * x.dtype.size for x in dense)


def _sent_ahead(groups: Iterator[Group], devices: Sequence[str]) -> Iterator[Group]:
    def send_next() -> Group | None:
        group = next(groups, None)
        return group and [_sent(*pair) for pair in zip(group, devices, strict=True)]

    sender = ThreadPoolExecutor(1)
    try:
        coming = collections.deque(sender.submit(send_next) for _ in range(_STEPS_AHEAD))
        while group := coming.popleft().result():
            coming.append(sender.submit(send_next))
            yield group
    finally:
        sender.shutdown(wait=False, cancel_futures=True)


def _sent(batch: Batch, device: str) -> Batch:
    def send(x: Any) -> Any:
        return tf.identity(x) if isinstance(x, tf.Tensor) and x.dtype.is_numeric else x

    with tf.device(device):
        return tf.nest.map_structure(send, batch)


def _chunks(batches: Iterable[Batch], size: int) -> Iterator[Group]:
    iterator = map(as_tensors, batches)
    while len(chunk := list(itertools.islice(iterator, size))) == size:
        yield chunk
