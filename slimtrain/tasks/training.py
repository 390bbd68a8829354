"""What every trainer does around its model, data and loss."""

import contextlib
import dataclasses
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, Self, TypeVar

import keras
import tensorflow as tf

from slimtrain import checkpoints, files, learning
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.deployment import Deployment
from slimtrain.flags.optimization import ADAMW_DEFAULTS, Optimizer, Schedule
from slimtrain.flags.training import Training
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.tasks import deployment, planning, run_file
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.validation import Validation

T = TypeVar("T", bound=Training)

# Enough for statistics to settle: each example gives many values of every channel.
RECALIBRATION_EXAMPLES = 640
MOST_RECALIBRATION_BATCHES = 40

# These belong to one start of one process, so a resumed run does not take them from `run.yaml`.
_OF_THIS_START = {*Deployment.declarations(), "train_dir"}
# Workers may differ in these alone.
_OF_THIS_WORKER = {
    *("task", "job_name", "worker_hosts", "ps_hosts", "worker_replicas", "cluster_timeout_secs"),
    *("train_dir", "dataset_dir", "checkpoint_path", "num_readers", "num_preprocessing_threads"),
}


@dataclasses.dataclass(frozen=True)
class Trainer(Generic[T]):
    """A run that has its devices, its folder and its seed.

    Attributes:
        options: The flags, completed from the run's own `run.yaml`.
        checkpoint: What the run resumes from, if anything.
        previous: The record of that run, unless slim wrote it.
        aggregated: The workers' gradients in a step under `--sync_replicas`, and else 1.
        workers: Those that take each step together. A dry run's `config` does not know of them.
    """

    options: T
    config: DeploymentConfig
    seed: int
    checkpoint: str | None
    previous: RunFile | None
    aggregated: int
    workers: int

    @property
    def parts(self) -> int:
        """The batches that each clone works through in one step."""
        turns = max(self.aggregated // self.workers, 1)
        return self.options.gradient_accumulation_steps * turns

    @property
    def total_clones(self) -> int:
        return self.config.num_clones * self.workers

    def global_batch(self, batch_size: int) -> int:
        """Returns the examples in one step, from those in one clone's batch."""
        return batch_size * self.parts * self.total_clones

    def schedule_epoch(self, examples: int, batch_size: int) -> float:
        """Returns the steps in an epoch of the schedule. Clones do not shorten that of slim's."""
        options = self.options
        if isinstance(options, Schedule) and options.learning_rate_decay_type == "cosine":
            return examples / self.global_batch(batch_size)
        return examples / batch_size / self.aggregated / options.gradient_accumulation_steps

    def limited(self, examples: int, batch_size: int) -> Self:
        """Turns `--num_epochs` into the step limit, which is what the run's record holds."""
        if (epochs := self.options.num_epochs) is None:
            return self
        steps = math.ceil(round(epochs * examples / self.global_batch(batch_size), 6))
        options = dataclasses.replace(self.options, max_number_of_steps=steps, num_epochs=None)
        return dataclasses.replace(self, options=options)

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """Build the model in here: on the run's devices, in its precision and from its seed."""
        keras.utils.set_random_seed(self.seed)
        with self.config.scope(), deployment.precision(self.options.precision):
            yield

    def create_step(
        self,
        model: keras.Model,
        loss_fn: Callable[[Any], Any],
        updates: Sequence[learning.Update],
        moving_average_decay: float | None,
    ) -> learning.TrainStep:
        if isinstance(self.options, Optimizer) and self.options.optimizer == "adamw":
            # Its decay takes the place of the L2 terms.
            for weight in model.weights:
                weight.regularizer = None
        return learning.create_train_step(
            model,
            loss_fn,
            updates,
            moving_average_decay=moving_average_decay,
            config=self.config,
            seed=self.seed,
            gradient_accumulation_steps=self.parts,
            sync_batch_norm=self.options.sync_batch_norm,
            jit_compile=self.options.jit_compile,
        )

    def check_same_run(self, record: RunFile, net_flag: str) -> None:
        """Refuses to resume with another net or other classes."""
        if not (previous := self.previous):
            return
        before, now = previous.flags.get(net_flag), record.flags[net_flag]
        names = zip(previous.class_names or (), record.class_names or (), strict=False)
        renamed = [(label, old, new) for label, (old, new) in enumerate(names) if old != new]
        if before != now:
            fault = f"of {before}, not of {now}"
        elif previous.num_classes != record.num_classes:
            fault = f"with {previous.num_classes} classes, and the data has {record.num_classes}"
        elif renamed:
            text = "with other classes: its label {} is {!r}, and the data's {!r}"
            fault = text.format(*renamed[0])
        else:
            return
        spelling = self.options.spelling
        raise UserError(
            f"{self.options.train_dir} holds a run {fault}. Train into a new "
            f"{spelling('train_dir')}. To start it from these weights, name this folder in "
            f"{spelling('checkpoint_path')}."
        )

    def agree_on(self, record: RunFile, data: Any) -> None:
        """Refuses a job whose workers have other flags, or other `data` (any fingerprint of it)."""
        flags = {f"--{k}": v for k, v in record.flags.items() if k not in _OF_THIS_WORKER}
        self.config.check_same(flags, "Start every worker with the same flags.")
        self.config.check_same({"the data": data}, "Give every worker the same --dataset_dir.")

    def train(
        self,
        step: learning.TrainStep,
        data: Callable[..., tf.data.Dataset],
        record: RunFile,
        *,
        batch_size: int,
        examples: int,
        init_fn: Callable[[], Any] | None,
        validation: Validation | None,
        hooks: Sequence[learning.Hook] = (),
        more_summaries: Callable[[], Any] | None = None,
    ) -> None:
        def summarize() -> None:
            learning.summarize_variables(step.model)
            if more_summaries:
                more_summaries()

        options, config = self.options, self.config
        if self.checkpoint:
            learning.check_resumable(self.checkpoint, step.model)
        global_batch = self.global_batch(batch_size)
        elsewhere = f", on each of {self.workers} workers" * (self.workers != config.num_workers)
        log.info(
            "Strategy: %s%s. Global batch: %d. Seed: %d.",
            config,
            elsewhere,
            global_batch,
            self.seed,
        )
        planning.state(options, step, examples / global_batch)
        if self.checkpoint and validation and validation.has_stopped(self.checkpoint, step):
            return
        if planning.is_dry(options):
            planning.rehearse(options, step, data, self.checkpoint, init_fn)
            return
        if config.is_chief:
            record.write(options.train_dir)
        batches = min(math.ceil(RECALIBRATION_EXAMPLES / batch_size), MOST_RECALIBRATION_BATCHES)
        learning.train(
            step,
            data,
            options.train_dir,
            number_of_steps=options.max_number_of_steps,
            init_fn=init_fn,
            log_every_n_steps=options.log_every_n_steps,
            summary_op=summarize,
            save_summaries_secs=options.save_summaries_secs,
            save_interval_secs=options.save_interval_secs,
            save_interval_steps=options.save_interval_steps,
            max_to_keep=options.max_to_keep or None,
            hooks=[*hooks, validation.hook()] if validation else hooks,
            recalibration_batches=batches if options.recalibrate_batch_norm else 0,
            steps_per_execution=options.steps_per_execution,
        )


@contextlib.contextmanager
def start(options: T, task: str) -> Iterator[Trainer[T]]:
    """Joins the cluster, locks `train_dir` and reads what an earlier run left there."""
    if not options.train_dir:
        flag = options.spelling("train_dir")
        raise UserError(f"{flag} is empty. Name the folder to write the run to.")
    options = dataclasses.replace(options, train_dir=files.normalize(options.train_dir))
    if options.num_epochs is not None and options.stated("max_number_of_steps") is not None:
        flag = options.spelling("max_number_of_steps")
        raise UserError(f"--num_epochs and {flag} both say when to stop. Drop one.")
    with contextlib.ExitStack() as stack:
        if planning.is_dry(options):
            stack.enter_context(planning.printed())
            config, workers = deployment.rehearsed(options)
        else:
            config = deployment.on_cluster(options)
            workers = config.num_workers
            stack.enter_context(config.explaining_lost_tasks())
            if config.is_chief:
                stack.enter_context(checkpoints.locked(options.train_dir))
        aggregated = deployment.replicas_to_aggregate(options, workers)
        checkpoint = checkpoints.latest_checkpoint(options.train_dir, resumable=True)
        previous = run_file.read(options.train_dir) if checkpoint else None
        if previous:
            options = _inherit(options, previous, task)
        if isinstance(options, Optimizer):
            options = options.with_optimizer_defaults()
        drawn = config.exchange(random.SystemRandom().getrandbits(31))[0]
        seed = drawn if options.seed is None else options.seed
        options = dataclasses.replace(options, seed=seed)
        yield Trainer(options, config, seed, checkpoint, previous, aggregated, workers)


def _inherit(options: T, previous: RunFile, task: str) -> T:
    if previous.task != task:
        raise UserError(f"{options.train_dir} holds a run of {previous.task}. Name another folder.")
    defaults = type(options)().values()
    if previous.flags.get("optimizer") == "adamw":
        defaults |= dict.fromkeys(ADAMW_DEFAULTS)
    # What is at its default stays unset, since some flags are detected when they are.
    inherited = {
        name: value
        for name, value in previous.flags.items()
        if name in defaults.keys() - _OF_THIS_START - options.given
        and value not in (None, defaults[name])
    }
    # The earlier optimizer decides whether its decay and its epsilon carry over.
    context = {k: v for k, v in previous.flags.items() if k == "optimizer" and k in options.given}
    options = options.falling_back_on(context | inherited, f"{options.train_dir}/{run_file.NAME}")
    if flags := [f"{options.spelling(k)}={v}" for k, v in inherited.items() if k in options.given]:
        log.info("From the run's %s: %s", run_file.NAME, " ".join(flags))
    return options
