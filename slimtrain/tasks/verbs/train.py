"""Training any task."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf

from slimtrain import checkpoints, console, datasets, errors, learning
from slimtrain.console import log
from slimtrain.datasets.formats.arrays import Arrays
from slimtrain.errors import UserError
from slimtrain.flags import Draft
from slimtrain.flags.declaring import as_typed
from slimtrain.flags.draft import Command
from slimtrain.flags.train import Training
from slimtrain.layers.batch_norms import batch_norms
from slimtrain.learning.resume import check_resumable
from slimtrain.model_deploy import DeploymentConfig, InputContext, devices
from slimtrain.report import history
from slimtrain.storage import files
from slimtrain.tasks import finished_run, folds, memory, outputs, resolve, splits, warm_start
from slimtrain.tasks.image_recorder import ImageRecorder
from slimtrain.tasks.load_weights import advising
from slimtrain.tasks.registry import Kind
from slimtrain.tasks.replicas import Replicas
from slimtrain.tasks.run_file import RunFile
from slimtrain.tasks.task import Task, TrainingRun
from slimtrain.tasks.validation import Best, Validation
from slimtrain.tasks.verbs import plan

_PROFILED_STEPS = 10
# Workers may differ in these alone.
_PER_WORKER_FLAGS = {
    *("task", "job_name", "worker_hosts", "ps_hosts", "worker_replicas", "cluster_timeout_secs"),
    *("train_dir", "dataset_dir", "checkpoint_path", "num_readers", "num_preprocessing_threads"),
}

Data = Callable[[InputContext], tf.data.Dataset]


@dataclasses.dataclass(frozen=True)
class Trained:
    """What a run has left.

    Attributes:
        checkpoint: The path of its last checkpoint. None after a dry run of a new one.
        total_loss: That of the last step, or None if no step was taken.
        best: The folder of the checkpoint that validated best, if the run validates.
        best_scores: That checkpoint's step and figures.
        options: The flags as they were resolved. `options.origins` tells where each came from.
        dataset: The data.
        is_chief: Whether this process is the one that writes.
        cross_validation: Under `--folds`, what all of them scored. The rest is of the last one.
    """

    checkpoint: str | None
    total_loss: float | None
    best: str | None
    best_scores: dict[str, Any] | None
    options: Training = dataclasses.field(repr=False)
    dataset: datasets.Dataset = dataclasses.field(repr=False)
    is_chief: bool = dataclasses.field(repr=False)
    cross_validation: folds.CrossValidation | None = None

    @property
    def history(self) -> history.History:
        """For each name in `metrics.jsonl`, such as `total_loss`, rows of (step, value)."""
        return history.beside(self.checkpoint or "")


def train(kind: Kind, command: Command, arrays: Arrays | None = None) -> Trained:
    draft = command.begin(Draft(kind.flags))
    if "train_dir" not in draft and draft.options.train_dir and not draft.options.dry_run:
        outputs.make_private(draft.options.train_dir, draft.options.spelling("train_dir"))
    if draft.options.folds and not draft.options.fold:
        return _cross_validate(kind, command, draft.options, arrays)
    with claimed(draft.options) as replicas, contextlib.ExitStack() as caches:
        kind, options, setting = resolve.for_training(kind, draft, replicas, arrays)
        dataset, source, config = setting.dataset, setting.source(options), replicas.config
        read = splits.as_read(source, options)
        if _reads_again(options, replicas, source):
            read = splits.cached(read, options, caches)
        run = TrainingRun(replicas, read)
        task = kind(options, kind.target_kind.of(source), setting.weights, run=run)
        _check_same_run(task)
        _agree(task, source, config)
        splits.announce("Data", source)
        log.info("Model: %s.", task)
        examples = options.schedule_examples or options.num_examples or source.num_examples
        memory.check(task, options.batch_size, is_built=False)
        run.step = create_step(task, replicas, examples)
        memory.check(task, options.batch_size)
        validated = None
        if options.eval_every_n_steps:
            validated = splits.for_validation(dataset, options, task.targets)
            splits.announce("Validation", validated)
        with (
            memory.explaining_exhaustion(task, options.batch_size),
            read.explaining_errors(),
            ImageRecorder(task, dataset, source, validated) as recorder,
        ):
            total_loss = _fit(task, replicas, recorder, caches)
        if read.unreadable:
            log.warning("skipped %s.", errors.counted(len(read.unreadable), "unreadable image"))
        best = Best(options.train_dir)
        scores = best.scores() if options.eval_every_n_steps else None
        last = checkpoints.latest_checkpoint(options.train_dir, resumable=True)
    folder = best.directory if scores else None
    return Trained(last, total_loss, folder, scores, options, dataset, config.is_chief)


def _reads_again(options: Training, replicas: Replicas, source: datasets.Source) -> bool:
    """Whether this process reads an image twice. Asynchronous workers read for themselves."""
    steps = options.max_number_of_steps
    is_long = steps is None or steps * replicas.global_batch(options) > source.num_examples
    return is_long and not replicas.config.coordinator


def _cross_validate(
    kind: Kind, command: Command, options: Training, arrays: Arrays | None
) -> Trained:
    lasts = []
    for number, own in enumerate(folds.commands(command, options), start=1):
        log.info("Fold %d of %d.", number, options.folds)
        trained = train(kind, own, arrays)
        if options.dry_run:
            return trained
        lasts.append(trained.checkpoint or "")
    found = folds.summarize(options.train_dir, lasts)
    return dataclasses.replace(trained, cross_validation=found)


@contextlib.contextmanager
def claimed(options: Training) -> Iterator[Replicas]:
    """Joins the cluster and locks `train_dir`. A dry run does neither."""
    if not options.train_dir:
        flag = options.spelling("train_dir")
        raise UserError(f"{flag} is empty. Name the folder to write the run to.")
    with contextlib.ExitStack() as stack:
        if options.dry_run:
            stack.enter_context(plan.printed())
            yield Replicas.rehearse(options)
            return
        stack.enter_context(devices.tensor_float_32(options.tf32))
        replicas = Replicas.join(options)
        stack.enter_context(replicas.config.explaining_lost_tasks())
        if replicas.config.is_chief:
            stack.enter_context(checkpoints.locked(options.train_dir))
        yield replicas


def create_step(task: Task[Any], replicas: Replicas, epoch_size: int) -> learning.TrainStep:
    """Builds the task's model, on the run's devices and from its seed, and returns its step."""
    options = task.options
    keras.utils.set_random_seed(options.seed)
    with replicas.config.scope(), precision(options.precision):
        model = task.model
    if task.weights:
        task.check_weights(task.weights)
    if options.freeze_batch_norm:
        if not task.weights:
            raise UserError(
                "--freeze_batch_norm keeps a checkpoint's statistics, and random weights have "
                f"none. Add {options.spelling('checkpoint_path')}, or leave the flag out."
            )
        if not batch_norms(model):
            options.refuse(["freeze_batch_norm"], "on a model without batch norm")
        warm_start.freeze_batch_norm(model, task.fresh_scopes)
    if options.optimizer == "adamw":
        # Its decay takes the place of the L2 terms.
        for weight in model.weights:
            weight.regularizer = None
    # So that a scope that matches nothing is reported under its flag's name.
    warm_start.trained_variables(model, options.trainable_scopes)
    # A run without steps never uses the rates that these would log.
    with console.verbosity(
        min(options.verbosity, -1) if options.max_number_of_steps == 0 else None
    ):
        updates = task.updates(replicas.schedule_epoch(options, epoch_size))
        if (factors := (options.head_rate_multiplier, options.first_layers_rate)) != (1, 1):
            updates = warm_start.with_own_rates(updates, model, task.fresh_scopes, *factors)
    return learning.create_train_step(
        model,
        task.loss,
        updates,
        moving_average_decay=options.moving_average_decay,
        config=replicas.config,
        seed=options.seed,
        gradient_accumulation_steps=replicas.parts(options),
        sync_batch_norm=options.sync_batch_norm,
        jit_compile=options.jit_compile,
        deterministic=options.deterministic,
    )


@contextlib.contextmanager
def precision(name: str) -> Iterator[None]:
    """Layers that are made in here compute in this precision."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(name)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _fit(
    task: Task[Any], replicas: Replicas, recorder: ImageRecorder, caches: contextlib.ExitStack
) -> float | None:
    options, config, weights, source = task.options, replicas.config, task.weights, task.run.source
    resumed = weights.checkpoint if weights and weights.is_resumed else None
    if resumed:
        check_resumable(resumed, task.model)
    init_fn = None if resumed else _init_fn(task)
    data = task.training_input(
        source,
        batch_size=options.batch_size * replicas.parts(options),
        seed=options.seed,
        num_threads=options.num_preprocessing_threads,
    )
    before = weights.run if weights and resumed else None
    record = RunFile.describe(
        task.name, options, task.targets, task.fresh_scopes, before, recorder.dataset.spec
    )
    if resumed and _is_done(task, record, recorder):
        return None
    hooks = [recorder.hook()]
    if recorder.validation:
        validation = Validation(task, recorder.validation, record, recorder.images, caches)
        hooks.append(validation.hook())
        if recorder.is_quick:
            validation.scorer  # noqa: B018  (so that a split of copies is refused at the start)
    plan.state(task, replicas, source)
    if options.dry_run:
        plan.rehearse(task, data, init_fn)
        return None
    if config.is_chief:
        record.write(options.train_dir)
        recorder.record(options.train_dir)
        _write_hparams(options.train_dir, record)

    def begin() -> None:
        if init_fn:
            init_fn()
        # Only now, since the weights may have come from there.
        if config.is_chief:
            Best(options.train_dir).set_aside("is of an earlier run")

    with _profile(options, config) as profiling:
        return learning.train(
            task.run.step,
            data,
            options.train_dir,
            number_of_steps=options.max_number_of_steps,
            init_fn=begin,
            resume_from=resumed,
            log_every_n_steps=options.log_every_n_steps,
            summary_op=_summaries(task, data),
            save_summaries_secs=options.save_summaries_secs,
            save_interval_secs=options.save_interval_secs,
            save_interval_steps=options.save_interval_steps,
            max_to_keep=options.max_to_keep or None,
            hooks=[*profiling, *hooks],
            recalibration_batches=None if options.recalibrate_batch_norm else 0,
            recalibrate_at_start=not task.starts_trained,
            steps_per_execution=options.steps_per_execution,
        )


def _init_fn(task: Task[Any]) -> Callable[[], Any] | None:
    if not task.weights:
        return task.init_fn()
    if task.fresh_scopes:
        log.info("Starting afresh: %s.", ", ".join(task.fresh_scopes))
    with advising(task, task.weights.checkpoint):
        return task.init_fn()


def _is_done(task: Task[Any], record: RunFile, recorder: ImageRecorder) -> bool:
    """The chief decides, and its refusal is every worker's."""
    config, is_done, refusal = task.run.step.config, False, None
    try:
        is_done = config.is_chief and finished_run.is_done(task, record, recorder)
    except UserError as error:
        refusal = str(error)
    is_done, refusal = config.exchange([is_done, refusal])[0]
    if refusal:
        raise UserError(refusal)
    return is_done


def _write_hparams(directory: str, record: RunFile) -> None:
    """Gives TensorBoard's table of runs the flags that are not at their defaults."""
    from tensorboard.plugins.hparams import summary_v2

    flags = {k: x for k, x in record.flags.items() if k in (record.origins or ()) and x is not None}
    values = {k: x if isinstance(x, int | float) else as_typed(x) for k, x in flags.items()}
    with files.writing(directory):
        events = tf.summary.create_file_writer(directory)
        with events.as_default(0):
            summary_v2.hparams(values)
        events.close()


def _summaries(task: Task[Any], data: Data) -> Callable[[], None]:
    first_batch = functools.cache(lambda: next(iter(data(InputContext()))))

    def summarize() -> None:
        learning.summarize_variables(task.model)
        if task.has_summaries:
            task.summarize(first_batch())

    return summarize


@contextlib.contextmanager
def _profile(options: Training, config: DeploymentConfig) -> Iterator[list[learning.Hook]]:
    """Profiles the chief until the yielded hook is first called."""
    if not options.profile_logdir:
        yield []
        return
    with contextlib.ExitStack() as stack:
        if config.is_chief:
            files.make_directory(directory := files.normalize(options.profile_logdir))
            stack.callback(log.info, "The profile is in %s, for TensorBoard.", directory)
            stack.enter_context(tf.profiler.experimental.Profile(directory))
        yield [learning.Hook(lambda run: stack.close(), _PROFILED_STEPS, calibrated=False)]


def _check_same_run(task: Task[Any]) -> None:
    """Refuses to resume with another net or other classes."""
    if not (task.weights and task.weights.is_resumed and (run := task.weights.run)):
        return
    options = task.options
    now = options.by_field(options.values())
    changed = run.values_of(task.flags, task.model_flags).items()
    faults = [f"of {old}, not of {now[field]}" for field, old in changed if old != now[field]]
    if fault := next(iter(faults), None) or run.targets(task.target_kind).contrast(task.targets):
        raise UserError(
            f"{options.train_dir} holds a run {fault}. Train into a new "
            f"{options.spelling('train_dir')}. To start it from these weights, name this folder "
            f"in {options.spelling('checkpoint_path')}."
        )


def _agree(task: Task[Any], source: datasets.Source, config: DeploymentConfig) -> None:
    """Refuses a job whose workers have other flags or other data."""
    values = (task.options.values() | task.targets.flags).items()
    flags = {f"--{name}": value for name, value in values if name not in _PER_WORKER_FLAGS}
    config.check_same(flags, "Start every worker with the same flags.")
    config.check_same({"the data": source.fingerprint}, "Give every worker the same --dataset_dir.")
