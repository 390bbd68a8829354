"""The loop: plain Python around the compiled step, which logs, saves and calls hooks."""

import contextlib
import dataclasses
import math
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from slimtrain import checkpoints, variables
from slimtrain.checkpoints import input_file
from slimtrain.checkpoints.path_kinds import open_to_resume
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.learning import feed, pending_hooks, resume
from slimtrain.learning.divergence import DivergedError, Divergence
from slimtrain.learning.gradients import TOTAL_LOSS
from slimtrain.learning.hooks import Hook, Period
from slimtrain.learning.probe import Probe
from slimtrain.learning.recalibration import PENDING, Recalibration
from slimtrain.learning.reporter import FETCHING, READING_LOSSES, STEPPING, Reporter
from slimtrain.learning.run import Run
from slimtrain.learning.saver import Saver, Snapshot
from slimtrain.learning.step import TrainStep
from slimtrain.learning.stepper import Stepper, TrainStepFn, stepper_for
from slimtrain.process import interrupts
from slimtrain.storage import files, locks

# Reasons to pause or stop. Workers agree on the greatest; a signal is `_SIGNALS` plus its number.
_TIME_TO_SAVE, _ASKED, _OUT_OF_DATA, _BAD_INPUT, _SIGNALS = 1, 2, 3, 4, 10
# Reading a loss makes the host wait for the device, so it goes on for up to so many turns without.
_MOST_UNREAD = 10


def train(
    step: TrainStep,
    data: feed.Data | None,
    logdir: files.Path | None,
    *,
    number_of_steps: int | None = None,
    init_fn: Callable[[], Any] | None = None,
    resume_from: checkpoints.Checkpoint | None = None,
    train_step_fn: TrainStepFn | None = None,
    log_every_n_steps: int = 1,
    summary_op: Callable[[], Any] | None = None,
    save_summaries_secs: float = 600,
    save_interval_secs: float = 600,
    save_interval_steps: int | None = None,
    max_to_keep: int | None = 5,
    keep_checkpoint_every_n_hours: float | None = None,
    extra_state: variables.Variables = (),
    hooks: Sequence[Hook] = (),
    recalibration_batches: int | None = None,
    recalibrate_at_start: bool = True,
    steps_per_execution: int = 1,
) -> float | None:
    """Trains, leaves `<logdir>/model.ckpt-<step>`, and returns the last total loss.

    A signal or an exception saves first. A run that blows up raises `DivergedError`, and leaves
    the earlier checkpoints as they are. The result is None if no step was left to take.

    Args:
        step: From `create_train_step`.
        data: One clone's batches: a dataset, an iterable, or a function that makes either for this
            worker from a `model_deploy.InputContext`. Only a function knows where a run resumes.
        logdir: Where to resume from and write to. None writes nothing.
        number_of_steps: The global step at which to stop. None goes on until the data ends.
        init_fn: Sets the first weights, if there is no checkpoint to resume from.
        resume_from: The last checkpoint of `logdir`, if the caller has opened it already.
        train_step_fn: `(step, batches, global_step) -> (losses, should_stop)`, in place of
            `step(next(batches))`. It may take any number of steps.
        log_every_n_steps: How often to report to the console, `metrics.jsonl` and TensorBoard.
        summary_op: Calls `tf.summary` functions, every `save_summaries_secs` and at the end.
        save_summaries_secs: 0 never calls it.
        save_interval_secs: The time between checkpoints. 0 turns that off.
        save_interval_steps: Also saves at each multiple of this.
        max_to_keep: The number of recent checkpoints that stay.
        keep_checkpoint_every_n_hours: One for each such span stays too.
        extra_state: Further variables to save and to resume.
        hooks: Work to do between steps, such as validation.
        recalibration_batches: While batch norm's statistics lag, each checkpoint and the trained
            model get them estimated anew from this many batches. None takes 640 examples, in at
            most 40 batches. 0 leaves them as slim did.
        recalibrate_at_start: False keeps the statistics that `init_fn` gives until the first step,
            as a head that was fitted under them needs.
        steps_per_execution: How many steps go into one call of compiled code.
    """
    if number_of_steps is not None and number_of_steps < 0:
        raise UserError(f"number_of_steps is {number_of_steps}. Give a count, or None for no end.")
    if recalibration_batches is not None and recalibration_batches < 0:
        raise UserError(f"recalibration_batches is {recalibration_batches}. Give a count, or 0.")
    config, limit = step.config, math.inf if number_of_steps is None else number_of_steps
    logdir = files.normalize(logdir) if logdir else None
    own_dir = logdir if config.is_chief else None
    extra = variables.by_name(extra_state)
    state = step.variables | extra
    batches = () if data is None else data

    def groups(first_step: int) -> Iterator[feed.Group]:
        return feed.groups(batches, config.input_context(first_step))

    with contextlib.ExitStack() as stack:
        stack.enter_context(config.explaining_lost_tasks())
        if own_dir:
            stack.enter_context(checkpoints.locked(own_dir))
        latest = resume_from or (open_to_resume(logdir) if logdir else None)
        owes_hooks = config.exchange(bool(latest and pending_hooks.are_pending(latest)))[0]
        is_at_limit = latest and (latest.global_step or 0) >= limit
        is_complete = bool(latest and is_at_limit and PENDING not in latest and not owes_hooks)
        resume.start(step, state, latest, init_fn, goes_on=not is_complete)
        first_step = step.steps_taken
        config.check_same(
            {"the step to start from": first_step}, "All workers must see the same --train_dir."
        )
        if number_of_steps is None:
            log.info("There is no step limit: training goes on until it is stopped.")
        elif is_complete:
            log.info("Nothing to do: the step limit is %d. Raise it to go on.", number_of_steps)
            return None

        writer = None
        if own_dir:
            writer = checkpoints.CheckpointWriter(
                own_dir,
                max_to_keep=max_to_keep,
                keep_checkpoint_every_n_hours=keep_checkpoint_every_n_hours,
            )
            stack.enter_context(writer)
            input_file.write(own_dir, variables.models_in(step.model))
        probe = Probe(step, extra.values())
        # A `train_step_fn` may hand the step something other than the data's batches.
        recalibration = Recalibration(
            step,
            probe,
            recalibration_batches,
            (lambda now: iter(())) if train_step_fn else groups,
            is_repeatable=feed.takes_context(data) and not train_step_fn,
            at_start=recalibrate_at_start,
        )
        timed = [(Period(first_step, hook.every_n_steps), hook) for hook in hooks]
        if summary_op and save_summaries_secs and own_dir:
            hook = Hook(_ignoring_result(summary_op), 1, calibrated=False)
            timed.append((Period(first_step, seconds=save_summaries_secs), hook))
        # Building an input pipeline takes half a second, which a run with no step left is spared.
        to_train_on = batches if first_step < limit else ()
        return _Loop(
            step=step,
            stepper=stepper_for(step, to_train_on, steps_per_execution, train_step_fn),
            reporter=stack.enter_context(Reporter(own_dir, first_step, number_of_steps)),
            saver=Saver(state, recalibration, writer),
            recalibration=recalibration,
            divergence=Divergence(step, probe),
            signals=stack.enter_context(interrupts.Interrupts()),
            limit=limit,
            logging=Period(first_step, log_every_n_steps),
            saving=Period(first_step, save_interval_steps),
            seconds_between_saves=save_interval_secs or math.inf,
            hooks=timed,
        ).complete(owes_hooks)


def _ignoring_result(summary_op: Callable[[], Any]) -> Callable[[Run], None]:
    def hook(run: Run) -> None:
        summary_op()

    return hook


@dataclasses.dataclass
class _Loop:
    step: TrainStep
    stepper: Stepper
    reporter: Reporter
    saver: Saver
    recalibration: Recalibration
    divergence: Divergence
    signals: interrupts.Interrupts
    limit: float
    logging: Period
    saving: Period
    seconds_between_saves: float
    hooks: list[tuple[Period, Hook]]

    _asked_to_stop: bool = False
    _unreported: bool = False
    _is_mid_step: bool = False

    def __post_init__(self) -> None:
        self.run = Run(self.step, self.reporter, self.saver, self.recalibration, self.divergence)
        self._first_step = self.run.global_step
        self._unread: list[tuple[int, Any]] = []
        # Those that are still to be called, should the run end at this step.
        self._uncalled: list[Hook] = []

    def complete(self, owes_hooks: bool) -> float | None:
        """`owes_hooks` tells that an earlier start was cut off amid the hooks of this step."""
        try:
            self._begin(owes_hooks)
            reason = self._take_steps()
            if reason != _BAD_INPUT:
                self._finish(reason)
        except (DivergedError, KeyboardInterrupt):
            raise
        except BaseException:
            self._rescue()
            raise
        if reason == _BAD_INPUT:
            self._rescue()
        # A worker that left while the chief still writes would look like a lost one.
        last_signal = max(self.step.config.exchange(self.signals.received))
        if reason == _BAD_INPUT:
            other = UserError("the input of another worker failed. See its log.")
            raise self.stepper.failure or other
        if last_signal:
            interrupts.leave(last_signal)
        return self.run.losses.get(TOTAL_LOSS)

    def _begin(self, owes_hooks: bool) -> None:
        now, hooks = self.run.global_step, [hook for _, hook in self.hooks]
        self.saver.has_marked = owes_hooks
        self._uncalled = hooks if owes_hooks and now else []
        due = [hook for hook in hooks if hook.is_due_at(now)]
        if (due and not now) or (owes_hooks and 0 < now < self.limit):
            self.saver.awaits_hooks = True
            self._pause(due, save=False)

    def _take_steps(self) -> int:
        """Returns the reason why the run ends."""
        reason = 0
        while self.run.global_step < self.limit and (reason := self._prepare()) <= _TIME_TO_SAVE:
            if reason == _TIME_TO_SAVE:
                self._pause([], save=True)
            self._step()
            self._uncalled = [hook for _, hook in self.hooks]
            if self.run.global_step < self.limit:
                self._between_steps()
            else:
                self.saver.awaits_hooks = bool(self._uncalled)
        self._report()
        return reason

    def _prepare(self) -> int:
        """Fetches the next batches. Returns the workers' common reason not to step now, or 0."""
        now, reason = self.run.global_step, 0
        self.saver.check()
        if self._asked_to_stop:
            reason = _ASKED
        elif not self.signals.received:
            periods = [self.saving, *(period for period, _ in self.hooks)]
            most = min(self.limit - now, *(p.steps_left(now) or math.inf for p in periods))
            with self.reporter.timing(FETCHING):
                if not self.stepper.fetch(most):
                    reason = _BAD_INPUT if self.stepper.failure else _OUT_OF_DATA
                elif (self.run.losses or self._unread) and self.saver.is_older_than(
                    self.seconds_between_saves
                ):
                    reason = _TIME_TO_SAVE
        if self.signals.received:
            reason = _SIGNALS + self.signals.received
        return max(self.step.config.exchange(reason))

    def _step(self) -> None:
        run, before = self.run, self.run.global_step
        self._is_mid_step = True
        with self.reporter.timing(STEPPING):
            # With no step under way it costs nothing to ask, and a hook may have taken steps.
            start = before if self._unread else self.step.steps_taken
            losses, examples, steps, self._asked_to_stop = self.stepper.advance()
            run.global_step = self.step.steps_taken if steps is None else start + steps
        self._is_mid_step = False
        self.reporter.advance(run.global_step - before, examples)
        if losses is None:
            return
        self.recalibration.remember(run.global_step)
        self._unread.append((run.global_step, losses))
        if steps is None or len(self._unread) == _MOST_UNREAD:
            self._read_losses()

    def _read_losses(self) -> None:
        """Waits for the steps under way, and raises if the loss of any is not finite."""
        unread, self._unread = self._unread, []
        for step, losses in unread:
            named = losses if isinstance(losses, Mapping) else {TOTAL_LOSS: losses}
            with self.reporter.timing(READING_LOSSES):
                self.run.losses = {name: float(value) for name, value in named.items()}
            if not math.isfinite(total := self.run.losses[TOTAL_LOSS]):
                what = f"the loss is {'NaN' if math.isnan(total) else total}"
                raise self.saver.diverged(step, what)
            if self.divergence.first_loss is None:
                self.divergence.first_loss = total
            self._unreported = True

    def _between_steps(self) -> None:
        now = self.run.global_step
        hooks = [hook for period, hook in self.hooks if period.is_due(now)]
        self.saver.awaits_hooks = bool(hooks)
        if self.logging.is_due(now):
            self._report()
        save = self.saving.is_due(now)
        if save or any(hook.calibrated for hook in hooks):
            self._pause(hooks, save)
        else:
            self._call(hooks)
            self._settle_hooks()

    def _pause(self, hooks: Sequence[Hook], save: bool) -> None:
        """Calls hooks and saves, with the same statistics for both."""
        self._check_divergence()
        with contextlib.ExitStack() as until_saving:
            until_saving.enter_context(self._saving_on_a_signal())
            with self.recalibration.applied():
                self._call(hooks)
                until_saving.close()
                self._settle_hooks()
                if save:
                    self.saver.save(self.run.global_step)
                    # A run that resumes from here does not log these steps again.
                    self.reporter.logs.send()

    def _finish(self, reason: int) -> None:
        run, now = self.run, self.run.global_step
        if reason > _SIGNALS:
            log.info("Stopping on %s at step %d.", signal.Signals(reason - _SIGNALS).name, now)
            if not run.losses:
                return
        elif reason == _OUT_OF_DATA:
            if not run.losses:
                raise UserError(
                    "the data gave no batch for some clone. Check that it is not empty."
                )
            report = log.warning if self.limit < math.inf else log.info
            report("The data ended at step %d. Repeat it to train for longer.", now)
        last_hooks = self._uncalled if reason < _SIGNALS else []
        # Even with no hook left, a last save that is cut off is to be repeated.
        self.saver.awaits_hooks = reason < _SIGNALS
        self._check_divergence()
        with contextlib.ExitStack() as until_saving:
            if run.lags:
                if reason > _SIGNALS:
                    self._save_in_haste(self.saver.hasty_snapshot(now))
                else:
                    until_saving.enter_context(self._saving_on_a_signal())
                log.info(
                    "Recalibrating batch norm: after %d steps its moving statistics still lag "
                    "behind the weights.",
                    now,
                )
            with self.recalibration.applied(for_good=True):
                until_saving.close()
                self.saver.save_last(now)
                self._call(last_hooks)
                self._settle_hooks()

    def _rescue(self) -> None:
        """Saves a checkpoint after an error, without relying on the other workers."""
        config, run = self.step.config, self.run
        is_alone = config.num_workers == 1
        # The others may have got further through the step, or the variables be out of reach.
        if self._is_mid_step and (config.coordinator or not is_alone):
            return
        try:
            now = run.global_step = self.step.steps_taken
            if now == self._first_step or self.saver.holds(now):
                return
            self._check_divergence(try_out=False)
            with contextlib.suppress(locks.LostLockError):
                self.saver.save_last(now, self.saver.hasty_snapshot(now))
        except Exception as error:
            log.error("the steps since the last checkpoint are lost: %s", error)
            return
        if is_alone and run.lags:
            # Whatever failed may fail again, and is about to be raised.
            with contextlib.suppress(Exception), self.recalibration.applied(for_good=True):
                self.saver.save_last(now)

    def _saving_on_a_signal(self) -> contextlib.AbstractContextManager[None]:
        """Wraps slow work, so that a signal during it saves a checkpoint at once."""
        snapshot = self.saver.hasty_snapshot(self.run.global_step)
        return self.signals.answered_by(lambda: self._save_in_haste(snapshot))

    def _save_in_haste(self, snapshot: Snapshot) -> None:
        # The save that follows it reports a failure.
        with contextlib.suppress(UserError):
            if not self.saver.holds(self.run.global_step):
                self.saver.save_last(self.run.global_step, snapshot)

    def _check_divergence(self, try_out: bool = True) -> None:
        self._read_losses()
        if fault := self.divergence.find(self.run.losses.get(TOTAL_LOSS), try_out):
            raise self.saver.diverged(self.run.global_step, fault)

    def _call(self, hooks: Sequence[Hook]) -> None:
        for hook in hooks:
            self._read_losses()
            with self.reporter.logs.summaries(self.run.global_step):
                result = hook.function(self.run)
            self._asked_to_stop |= result is not None and bool(tf.convert_to_tensor(result))
        self._uncalled = [hook for hook in self._uncalled if hook not in hooks]

    def _settle_hooks(self) -> None:
        """Notes that this step's hooks have ended, once what they logged is in the folder."""
        self.saver.awaits_hooks = False
        if self.saver.has_marked:
            self.reporter.logs.send()
            self.saver.clear_mark()

    def _report(self) -> None:
        self._read_losses()
        if not self._unreported:
            return
        self._unreported = False
        run = self.run
        values = {TOTAL_LOSS: run.losses[TOTAL_LOSS]} | run.losses
        for i, rate in enumerate(self.step.learning_rates(max(run.global_step - 1, 0))):
            values[f"learning_rate_{i}" if i else "learning_rate"] = rate
        self.reporter.report_step(run.global_step, values)
