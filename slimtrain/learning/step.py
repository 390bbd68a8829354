"""The train step: one function, in replica context, for every task and every strategy."""

import functools
import random
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from slimtrain import internals, layers, variables
from slimtrain.acceleration import Compiler, Mode, program, traced
from slimtrain.errors import UserError
from slimtrain.layers.batch_norms import AnyNorm, batch_norms
from slimtrain.layers.fake_quant import quantization_ranges
from slimtrain.layers.seeds import seed_for
from slimtrain.learning import gradients, statistics
from slimtrain.learning.gradients import Batch, Losses, LossFn
from slimtrain.learning.loss_scale import LossScale
from slimtrain.learning.moving_averages import MovingAverages
from slimtrain.learning.packs import Packs
from slimtrain.learning.state import State, assign, assign_add, preserving
from slimtrain.learning.update import Gradients, Update, Updater
from slimtrain.model_deploy import DeploymentConfig
from slimtrain.variables import Variable

# The batches of one step: one for each of this worker's clones.
Group = Sequence[Batch]
# So that a worker's seed is not that of the next run in a sweep of seeds.
_SEEDS_APART = 1_000_003


class TrainStep:
    """`step(batch)` takes one step, and returns the named terms of the loss and `total_loss`.

    The losses are those before the update, averaged over the replicas. With several clones, the
    batch is split among them.

    Args:
        model: Any Keras model or a list of them, whose regularisers join the loss, or a dict from
            name to variable.
        loss_fn: From one clone's batch to a scalar, or to a dict of named scalars.
        updates: Optimizers and their variables. All gradients come from the same weights.
        moving_average_decay: Keeps a moving average of every model variable.
        config: The devices. Defaults to one.
        seed: With the step and the replica, it decides every dropout mask. None draws one.
        gradient_accumulation_steps: Takes each clone's batch in this many parts, to save memory.
        sync_batch_norm: Normalises with the statistics of all replicas' batches together.
        jit_compile: Compiles the whole step with XLA, once for each shape of batch. None does so on
            a GPU. A step that XLA cannot compile runs uncompiled, with a warning.
        deterministic: On a GPU, has the step give the same bits in each run. If an op cannot, the
            step runs without, with a warning.
        shares_state_with: Another step, whose global step and checkpoints become this one's too.
        increment_global_step: False for all but one of several steps that take turns.

    Attributes:
        variables: Everything that a checkpoint holds, by name: slots, shadows and step too.
        model_variables: The model's own.
        trained_variables: Those that an update trains.
        global_step: The number of steps taken.
        moving_averages: The shadows, or None.
        parts: `gradient_accumulation_steps`.
        increment: What a step adds to the global step.
        last_groups: The batches of the last call of `run`.
        compiler: Its `mode` tells how the step runs, which is settled by the first one.
    """

    def __init__(
        self,
        model: Any,
        loss_fn: LossFn,
        updates: Update | Sequence[Update],
        *,
        moving_average_decay: float | None = None,
        config: DeploymentConfig | None = None,
        seed: int | None = None,
        gradient_accumulation_steps: int = 1,
        sync_batch_norm: bool = False,
        jit_compile: bool | None = None,
        deterministic: bool = True,
        shares_state_with: "TrainStep | None" = None,
        increment_global_step: bool = True,
    ) -> None:
        self.model = model
        self.config = config or DeploymentConfig.current()
        self.seed = random.getrandbits(31) if seed is None else seed
        self.model_variables = variables.by_name(model)
        self.config.check_placement(self.model_variables)
        self.batch_norms = [norm for norm in batch_norms(model) if norm.moves_statistics]
        self._stepped_layers = layers.find_layers(model, layers.SteppedLayer)
        # The caller's function alone gets AutoGraph, so that it may branch on tensors.
        self._losses = functools.partial(
            gradients.losses_of, model, internals.with_autograph(loss_fn)
        )
        # A `tf.function` would keep the decay of batch norm that it was first traced with.
        untraced = internals.with_autograph(getattr(loss_fn, "python_function", loss_fn))
        self._untraced_losses = functools.partial(gradients.losses_of, model, untraced)
        self.parts = gradient_accumulation_steps
        self.last_groups: Sequence[Group] = ()
        self._sync_batch_norm = sync_batch_norm
        self.increment = int(increment_global_step)
        with self.config.scope():
            self._state: State = shares_state_with._state if shares_state_with else State()
            self._create_state(updates, moving_average_decay)
            # As a constant, it would have XLA compile anew for each seed.
            self._seed = tf.Variable(self.seed, dtype=tf.int64, trainable=False)
        self._pass = self._create_pass()
        self._create_functions(jit_compile, deterministic)

    def __call__(self, batch: Batch) -> Losses:
        return self.run([gradients.split(as_tensors(batch), self.config.num_clones, "the clones")])

    def run(self, groups: Sequence[Group], iterators: Any = None) -> Losses:
        """Takes a step for each group (one batch for each clone), and returns the last losses.

        Asynchronous workers that have `iterators` of their own read those in place of the groups.
        """
        if tf.executing_eagerly():
            self.last_groups = groups
        if coordinator := self.config.coordinator:
            if iterators:
                return coordinator.run(self._reading_step, [iterators] * len(groups))
            return coordinator.run(self._remote_step, groups)
        if len(groups) == 1:
            return self._one_step(groups[0])
        stacks, devices = [], self.config.clone_devices or ["CPU:0"]
        for device, batches in zip(devices, zip(*groups, strict=True), strict=True):
            with tf.device(device):
                stacks.append(tf.nest.map_structure(lambda *xs: tf.stack(xs), *batches))
        return self._many_steps(stacks)

    @property
    def steps_taken(self) -> int:
        """The value of `global_step`."""
        return int(self.global_step.numpy())

    @property
    def untrained_variables(self) -> list[Variable]:
        """What a forward pass may change, here or in a step that shares its state: moving
        statistics, quantiser ranges, and the seeds of Keras's layers."""
        return list(self._state.untrained.values())

    def learning_rates(self, step: int) -> list[float]:
        """Returns the rate of each update at a step."""
        return [updater.optimizer.rate_at(step) for updater in self._updaters]

    def gradients_on(self, batch: Batch) -> Gradients:
        """Returns the gradients on one clone's batch, before any multiplier. Nothing changes."""
        with preserving(self.untrained_variables):
            return self._look([as_tensors(batch)] * self.config.num_clones)[0][1]

    def forward(self, batch: Batch) -> Losses:
        """Returns the losses on a clone's batch, without gradients. Call it within a replica.

        Under gradient accumulation, only the batch's first part is used.
        """
        self._start(self.global_step.read_value())
        first, *_ = gradients.split(batch, self.parts, "gradient_accumulation_steps")
        return self._untraced_losses(first)

    def _create_state(self, updates: Update | Sequence[Update], decay: float | None) -> None:
        state = self._state
        state.include(self.model_variables)
        self.variables = state.variables
        ranges = quantization_ranges(self.model)
        for name, bound in ranges.items():
            state.adopt(name, bound)
        all_layers = layers.find_layers(self.model, keras.Layer)
        generators = (getattr(layer, "seed_generator", None) for layer in all_layers)
        self._keras_seeds = [generator.state for generator in generators if generator]
        found = [*self.model_variables.values(), *ranges.values(), *self._keras_seeds]
        state.untrained |= {id(variable): variable for variable in found if not variable.trainable}
        self.global_step = state.global_step
        trainable = {name: v for name, v in self.model_variables.items() if v.trainable}
        updates = updates if isinstance(updates, Sequence) else [updates]
        if not updates or not all(isinstance(update, Update) for update in updates):
            raise UserError("`updates` must be a list such as [learning.Update(optimizer)].")
        self._updaters = [Updater(update, trainable, state) for update in updates]
        self.trained_variables = _disjoint_union([u.variables for u in self._updaters])
        self.moving_averages = MovingAverages(decay, self.model_variables, state) if decay else None
        in_float16 = any(layer.compute_dtype == "float16" for layer in all_layers)
        self._loss_scale = LossScale(state) if in_float16 else None

    def _create_pass(self) -> gradients.Pass:
        if self.parts < 1:
            raise UserError(f"gradient_accumulation_steps is {self.parts}. Give at least 1.")
        if self._sync_batch_norm and self.parts > 1:
            raise UserError(
                "sync_batch_norm makes the replicas talk during the forward pass, which "
                "gradient_accumulation_steps does not allow. Leave one of them out."
            )
        for norm in self.batch_norms:
            norm.synchronized = self._sync_batch_norm
        scale = self._loss_scale.scale if self._loss_scale else None
        run = gradients.differentiated(self._losses, self.trained_variables, scale)
        return gradients.accumulated(run, self.parts) if self.parts > 1 else run

    def _create_functions(self, jit_compile: bool | None, deterministic: bool) -> None:
        config, packs = self.config, Packs()
        jit_compile = bool(config.gpus) if jit_compile is None else jit_compile
        state = self.variables.values()
        self.compiler = Compiler("the train step", config, jit_compile, deterministic, state)
        if config.coordinator:
            self.compiler.give_up_xla("XLA cannot reach the variables on parameter servers.")
        if self._sync_batch_norm and config.total_clones > 1:
            self.compiler.give_up_xla("sync_batch_norm has the replicas talk in the middle of it.")
        self._whole = program(lambda batch: self._update(*config.average(self._compute(batch))))
        self._first_half = program(lambda batch: packs.pack(self._compute(batch)))
        self._second_half = program(lambda packed: self._update(*packs.unpack(packed)))
        self._one_step = self.compiler.function(self._on_clones)
        self._many_steps = self.compiler.function(self._repeat)
        self._remote_step = traced(functools.partial(self._on_clones, Mode()))
        self._reading_step = traced(lambda iterator: self._remote_step([next(iterator)]))
        self._look = traced(functools.partial(config.on_clones, self._pass))

    def _on_clones(self, mode: Mode, group: Group) -> Losses:
        return self.config.on_clones(functools.partial(self._replica_step, mode), group)[0]

    def _repeat(self, mode: Mode, stacked: Group) -> Losses:
        @traced
        def step(i: tf.Tensor) -> Losses:
            # Each clone picks its own batch, which so stays on its device.
            def on_clone(stack: Batch) -> Losses:
                batch = tf.nest.map_structure(lambda x: tf.gather(x, i), stack)
                return self._replica_step(mode, batch)

            return self.config.on_clones(on_clone, stacked)[0]

        count = tf.shape(tf.nest.flatten(stacked)[0])[0]
        return tf.while_loop(
            lambda i, _: i < count,
            lambda i, _: (i + 1, step(i)),
            (1, step(tf.constant(0))),
            parallel_iterations=1,
        )[1]

    def _start(self, step: tf.Tensor, worker: Any = 0) -> None:
        seed = self._seed + worker * _SEEDS_APART
        for layer in self._stepped_layers:
            layer.start_step(seed, step)
        # Keras's own layers would draw alike on every replica, and start over when a run resumes.
        for number, state in enumerate(self._keras_seeds):
            assign(state, tf.cast(seed_for(f"keras/{number}", seed, step), state.dtype))

    def _replica_step(self, mode: Mode, batch: Batch) -> Losses:
        if not mode.xla or self.config.total_clones == 1:
            return self._whole(mode, batch)
        packed = self.config.average(self._first_half(mode, batch))
        # A Keras optimizer has the replicas exchange its gradients once more.
        has_keras = any(updater.is_keras for updater in self._updaters)
        return self._second_half(Mode() if has_keras else mode, packed)

    def _compute(self, batch: Batch) -> tuple[Losses, Gradients, list[tf.Tensor]]:
        """Returns what the replicas average: losses, gradients, and moves of the statistics."""
        config, step = self.config, self.global_step.read_value()
        if self.moving_averages and not config.sync_replicas:
            self.moving_averages.update(step)
        # Asynchronous workers are all replica 0, and several may read the same step.
        index = tf.distribute.coordinator.experimental_get_current_worker_index
        self._start(step, index() if config.coordinator else 0)
        norms = self._shared_norms
        with statistics.moved_by_every_worker(norms, config.num_clones, self.parts) as moves:
            results = self._pass(batch)
        return *results, moves

    def _update(self, losses: Losses, mean_gradients: Gradients, moves: list[tf.Tensor]) -> Losses:
        step = self.global_step.read_value()
        statistics.move(self._shared_norms, moves)

        def apply() -> None:
            for updater in self._updaters:
                updater.apply(mean_gradients, step)

        if self._loss_scale:
            self._loss_scale.apply_if_finite(mean_gradients, apply)
        else:
            apply()
        assign_add(self.global_step, tf.constant(self.increment, tf.int64))
        if self.moving_averages and self.config.sync_replicas:
            self.moving_averages.update(step + self.increment)
        return losses

    @property
    def _shared_norms(self) -> list[AnyNorm]:
        """Those whose statistics every worker moves."""
        config = self.config
        is_shared = config.sync_replicas and config.num_workers > 1 and not self._sync_batch_norm
        return self.batch_norms if is_shared else []


create_train_step = TrainStep


def as_tensors(batch: Batch) -> Batch:
    """Converts arrays and numbers, each new value of which would make the step trace again."""
    return tf.nest.map_structure(
        lambda x: x if x is None or tf.is_tensor(x) else tf.convert_to_tensor(x), batch
    )


def _disjoint_union(selections: Sequence[dict[str, Variable]]) -> dict[str, Variable]:
    union: dict[str, Variable] = {}
    for selection in selections:
        for name in sorted(selection.keys() & union.keys()):
            raise UserError(f"two updates both train {name}. Give them scopes that do not overlap.")
        union |= selection
    return union
