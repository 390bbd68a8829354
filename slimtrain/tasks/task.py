"""`Task`: what is particular to one kind of model. The verbs do all the rest."""

import abc
import copy
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar

import keras
import numpy as np
import tensorflow as tf

from slimtrain import checkpoints, datasets, evaluation, export, learning
from slimtrain.errors import UserError
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.flags import TaskFlags
from slimtrain.flags.evaluate import Evaluation
from slimtrain.flags.export import Export
from slimtrain.flags.optimizer import ADAMW_DEFAULTS, Schedule
from slimtrain.flags.predict import Prediction
from slimtrain.flags.train import Training
from slimtrain.model_deploy import DeploymentConfig, InputContext
from slimtrain.tasks import signatures, updates, warm_start
from slimtrain.tasks.answers import Answer, Values
from slimtrain.tasks.option_sources import OptionSources
from slimtrain.tasks.replicas import Replicas
from slimtrain.tasks.scores import Metric, Scores
from slimtrain.tasks.weights import Misfit, Weights
from slimtrain.variables import Variable

F = TypeVar("F", bound=Training)
T = TypeVar("T", bound="Task[Any]")
Tensors = dict[str, tf.Tensor]
Scorer = Callable[[], Mapping[str, float]]


@dataclasses.dataclass
class TrainingRun:
    """What a task may ask of the run that trains it.

    Attributes:
        replicas: The clones and the workers that take each step.
        source: The examples that it trains on.
        step: The train step. It is there once the model is built.
    """

    replicas: Replicas
    source: datasets.Source
    step: learning.TrainStep = dataclasses.field(init=False)


class _NoModel(keras.Model):
    """Stands where a task that runs an export has no model."""

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise UserError("this needs the whole net, which this export is not. Name a checkpoint.")


class Task(abc.ABC, Generic[F]):
    """One kind of model: its net, its input, its loss, its scores and its answers.

    A task writes `build`, `prepare`, `loss`, `outputs` and `measure`. The rest has defaults. It
    opens and saves nothing.

    Args:
        options: Its frozen flags. Outside training, only `inherited_flags` are those of the run.
        targets: The classes, or whatever else it tells.
        weights: What the model is to start from, resume from or be restored from.
        is_training: Whether it is made for training.
        run: The run that trains it, if any.

    Attributes:
        name: What `run.yaml` calls it.
        flags: The class of its options, which are the flags of its trainer.
        model_flags: The flags that a resumed run may not change.
        target_kind: What it takes from the data besides the images.
        metric: The score that chooses the best checkpoint.
        other_metrics: Those that `--best_metric` may name in its place.
        answer_kind: How `predict` shows and writes the outputs for an image.
    """

    name: ClassVar[str]
    flags: ClassVar[type[Training]] = TaskFlags
    evaluation_flags: ClassVar[type[Evaluation]] = Evaluation
    prediction_flags: ClassVar[type[Prediction]] = Prediction
    export_flags: ClassVar[type[Export]] = Export
    model_flags: ClassVar[Sequence[str]] = ()
    target_kind: ClassVar[type[datasets.Targets]] = datasets.Targets
    metric: ClassVar[Metric]
    other_metrics: ClassVar[Sequence[Metric]] = ()
    answer_kind: type[Answer] = Values

    def __init__(
        self,
        options: F,
        targets: datasets.Targets,
        weights: Weights | None = None,
        *,
        is_training: bool = True,
        run: TrainingRun | None = None,
    ) -> None:
        self.options, self.targets, self.weights = options, targets, weights
        self.is_training, self._run = is_training, run

    def __str__(self) -> str:
        return self.name + (f", {self.targets.count} classes" if self.targets.count else "")

    @property
    def run(self) -> TrainingRun:
        """The run that trains it."""
        if self._run is None:
            raise UserError(f"no run trains this {self.name}. Use tasks.train.")
        return self._run

    # Before the options freeze.

    @classmethod
    def recognizes(cls, checkpoint: checkpoints.Checkpoint) -> bool:
        """Returns whether a checkpoint that has no `run.yaml` is of this task."""
        return False

    @classmethod
    def inherited_flags(cls) -> Collection[str]:
        """Returns the flags that the other verbs take from the run: by default, the task's own."""
        return cls.flags.declarations().keys() - TaskFlags.declarations().keys()

    @classmethod
    def flags_of(cls, checkpoint: checkpoints.Checkpoint) -> dict[str, Any]:
        """Returns the flags that a checkpoint shows by its variables. The user's own win."""
        return {}

    @classmethod
    def option_sources(cls) -> OptionSources:
        """Returns the functions that give its options from the weights, the data or a preset."""
        return OptionSources()

    @classmethod
    def defaults(cls, options: F) -> dict[str, Any]:
        """Returns the defaults that depend on other flags."""
        return dict(ADAMW_DEFAULTS) if options.optimizer == "adamw" else {}

    # The model and its input.

    @functools.cached_property
    def model(self) -> keras.Model:
        """What `build` returned."""
        return self.build()

    @abc.abstractmethod
    def build(self) -> keras.Model:
        """Returns the model, which holds every variable that is to be saved."""

    @abc.abstractmethod
    def prepare(self, image: tf.Tensor, is_training: bool, seed: tf.Tensor) -> tf.Tensor:
        """Turns a uint8 image of any size into the model's input. `seed` is a stateless seed."""

    def transform(self, is_training: bool) -> datasets.Transform:
        """Returns what makes an example ready for `loss` or `measure`: by default, `prepare`."""
        return functools.partial(self.with_image_prepared, is_training=is_training)

    def with_image_prepared(
        self, example: datasets.Example, seed: tf.Tensor, is_training: bool = False
    ) -> datasets.Example:
        """Returns an example whose image has been through `prepare`."""
        image = example["image"]
        if image.shape[-1] == 1 and self.options.channels == 3:
            image = tf.image.grayscale_to_rgb(image)
        return example | {"image": self.prepare(image, is_training, seed)}

    def check_weights(self, weights: Weights) -> None:
        """Refuses, or warns of, weights that may fit the model and yet do not suit it."""

    def advice(self, misfit: Misfit, checkpoint: checkpoints.Checkpoint) -> str | None:
        """Returns what to do about a checkpoint that does not fit, or None for the usual advice."""
        if self.is_training:
            return None
        return f"Name a checkpoint of {self.name}, and give the model the flags that trained it."

    # Training.

    @abc.abstractmethod
    def loss(self, batch: datasets.Example) -> Tensors:
        """Returns the named terms of one clone's loss. The model's regularisers are added."""

    def training_input(
        self, source: datasets.Source, **arguments: Any
    ) -> Callable[[InputContext], tf.data.Dataset]:
        """Returns the endless batches. The arguments are those of `datasets.training_input`."""
        transform = arguments.pop("transform", None) or self.transform(is_training=True)
        return datasets.training_input(
            source, lambda example, seed: _with_wide_label(transform(example, seed)), **arguments
        )

    def updates(self, steps_per_epoch: float) -> list[learning.Update]:
        """Returns the optimizers with their variables: by default one, from the flags."""
        options = self.options
        assert isinstance(options, Schedule)
        optimizer = updates.optimizer(options, updates.schedule(options, steps_per_epoch))
        clip = options.clip_gradient_norm
        return [learning.Update(optimizer, options.trainable_scopes, clip_gradient_norm=clip)]

    @property
    def trained_variables(self) -> dict[str, Variable]:
        """What `--trainable_scopes` selects, by name."""
        return warm_start.trained_variables(self.model, self.options.trainable_scopes)

    @property
    def head_scopes(self) -> Sequence[str]:
        """The scopes that start afresh if the starting weights have nothing that fits them."""
        return ()

    @functools.cached_property
    def fresh_scopes(self) -> tuple[str, ...]:
        """The scopes that are not restored, whose batch norm is never frozen, and that learn at
        `--head_rate_multiplier` times the rate."""
        fresh, weights = self.options.checkpoint_exclude_scopes or (), self.weights
        if weights and not weights.is_resumed:
            fresh += warm_start.unfitting(self.head_scopes, self.model, weights.checkpoint.shapes)
        elif weights and weights.run:
            fresh += tuple(weights.run.fresh_scopes or ())
        return tuple(dict.fromkeys(fresh))

    def init_fn(self) -> Callable[[], Any] | None:
        """Returns the function that gives a new run its weights."""
        return self.warm_start(checkpoints.get_model_variables(self.model), self.fresh_scopes)

    def warm_start(
        self, variables: Mapping[str, Variable], exclude: Sequence[str] = (), **more: Any
    ) -> Callable[[], None] | None:
        """Checks that the starting weights fit, and returns the function that restores them.

        Args:
            variables: From the name in the checkpoint to the variable that gets its value.
            exclude: Prefixes of the names to leave out.
            **more: `renaming`, the model's root scope and the checkpoint's, and
                `adapt_input_channels`.
        """
        if not self.weights:
            return None
        ignore_missing = self.options.ignore_missing_vars
        return warm_start.init_fn(
            self.weights.checkpoint, variables, exclude, ignore_missing, **more
        )

    def summarize(self, batch: datasets.Example) -> None:
        """Calls `tf.summary`, every `--save_summaries_secs` and always on the same batch."""

    @property
    def has_summaries(self) -> bool:
        """Whether `summarize` does anything, so that a batch is worth reading for it."""
        return type(self).summarize is not Task.summarize

    # Scoring, prediction and export.

    @abc.abstractmethod
    def outputs(self, images: tf.Tensor) -> Tensors:
        """Returns the model's answers for a batch of prepared images, the main one first."""

    @abc.abstractmethod
    def measure(self, batch: datasets.Example) -> Tensors:
        """Returns what `scores` needs of a batch, with a row for each example."""

    def scores(self, measured: Arrays, source: datasets.Source) -> Scores:
        """Reduces what `measure` gave for a whole split: by default, to the mean of each."""
        rows = {name: values for name, values in measured.items() if name != "index"}
        if faulty := [name for name, values in rows.items() if not np.isfinite(values).all()]:
            raise UserError(f"the model's {faulty[0]} is not finite. Score an earlier checkpoint.")
        means = {
            name: evaluation.Mean(x.reshape(len(x), -1).mean(1, float)) for name, x in rows.items()
        }
        return Scores.of_means(means, measured["index"])

    @classmethod
    def metric_named(cls, name: str | None, flag: str = "--best_metric") -> Metric:
        """Returns the metric of that name, in any case, or for None the task's `metric`."""
        known = {metric.name.lower(): metric for metric in (cls.metric, *cls.other_metrics)}
        if name and name.lower() not in known:
            raise UserError(f"{flag} is {name!r}. Give one of {', '.join(known)}.")
        return known[name.lower()] if name else cls.metric

    @property
    def starts_trained(self) -> bool:
        """Whether `init_fn` gives a model that is worth validating before the first step."""
        return False

    def scorer(self, source: datasets.Source, config: DeploymentConfig | None) -> Scorer:
        """Returns a function that gives the figures of the weights that the model has then.

        Every worker of `config` calls it, so that they may share the examples.
        """
        run = self._pass(self.measure, source, self.transform(is_training=False), config)
        return lambda: self.scores(run.gathered(), source)

    def predictions(
        self, source: datasets.Source, config: DeploymentConfig | None
    ) -> Iterator[tuple[int, Arrays]]:
        """Yields the number of each readable image, and the `outputs` for it."""

        def outputs(batch: datasets.Example) -> Tensors:
            return self.outputs(batch["image"])

        prepare = self.with_image_prepared
        for batch in source.reused(lambda: self._pass(outputs, source, prepare, config)):
            for row, index in enumerate(batch["index"].tolist()):
                yield index, {name: x[row] for name, x in batch.items() if name != "index"}

    def predict(self, images: Any) -> Any:
        """Returns the `Answer` for one image, and a list for a list, a batch or a folder. It takes
        what `tasks.predict` does, and works in the task that `tasks.load` returns."""
        raise UserError(f"this {self.name} has no loaded weights. Use tasks.load.")

    def exportable(self, options: Export) -> export.Exportable:
        """Returns how an export is called: on prepared images, and in a SavedModel on files too."""
        return signatures.usual(self, options)

    def with_model(self, model: keras.Model) -> Self:
        """Returns the task around another model, such as one that was loaded from an export."""
        other = copy.copy(self)
        other.model = model
        vars(other).pop("outputs", None)
        vars(other).pop("predict", None)
        return other

    def around(self, exported: Callable[[tf.Tensor], Tensors]) -> Self:
        """Returns the task whose `outputs` are those of an export, which is called on what the
        main signature of `exportable` takes."""
        return with_methods(self.with_model(_NoModel()), outputs=exported)

    def _pass(
        self,
        function: Callable[[datasets.Example], Tensors],
        source: datasets.Source,
        transform: datasets.Transform,
        config: DeploymentConfig | None,
    ) -> evaluation.Pass:
        size, threads = self.options.batch_size, self.options.num_preprocessing_threads
        return evaluation.Pass(
            function,
            source,
            transform,
            batch_size=size,
            num_threads=threads,
            config=config,
            together=True,
            jit_compile=self.options.jit_compile,
        )


def with_methods(task: T, **methods: Callable[..., Any]) -> T:
    """Returns a copy of a task in which some methods are replaced, for its own calls too."""
    other = copy.copy(task)
    vars(other).update(methods)
    return other


def _with_wide_label(example: datasets.Example) -> datasets.Example:
    """TensorFlow keeps int32 on the host, where a GPU would have to wait for it."""
    is_narrow = "label" in example and example["label"].dtype == tf.int32
    return example | {"label": tf.cast(example["label"], tf.int64)} if is_narrow else example
