"""What the tasks of the classifier's programs share: any backbone under one linear head."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf

from slimtrain import checkpoints, datasets, errors, export, nets, quantization
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags import Draft, Layer
from slimtrain.flags import classification as programs
from slimtrain.flags.classification import ClassifierTraining
from slimtrain.flags.draft import Values as FlagValues
from slimtrain.flags.export import Export
from slimtrain.learning.gradients import WATCHED
from slimtrain.model_deploy import InputContext
from slimtrain.nets.registry import brought_weights, is_hub_model
from slimtrain.tasks import old_code, presets
from slimtrain.tasks.answers import Values
from slimtrain.tasks.classification import (
    added_classes,
    augmentation,
    mediapipe,
    net_source,
    preset,
    recognition,
    stored_graph,
    stored_model,
)
from slimtrain.tasks.classification.features import Features, Rows
from slimtrain.tasks.classification.head import Head, Loss
from slimtrain.tasks.option_sources import OptionSources, Setting
from slimtrain.tasks.task import Task, Tensors
from slimtrain.tasks.weights import Misfit, Weights

AUXILIARY_WEIGHT = 0.4
# Stands for the last layer before the logits, which each family calls otherwise.
FEATURES = "features"


def loss_terms(
    name: str, loss: Loss, batch: datasets.Example, logits: tf.Tensor, end_points: Tensors
) -> Tensors:
    """Returns the loss of the logits, and 0.4 of the same for auxiliary logits."""
    terms = {name: loss(batch["label"], logits)}
    if "AuxLogits" in end_points:
        terms["aux_loss"] = AUXILIARY_WEIGHT * loss(batch["label"], end_points["AuxLogits"])
    return terms


class BackboneTask(Task[ClassifierTraining]):
    """The net, its preprocessing and its starting weights. A subclass says what the logits mean.

    Attributes:
        loss_name: What the log calls `loss_of`.
        unfit_flags: The flags that mean nothing for its targets.
    """

    flags = ClassifierTraining
    evaluation_flags = programs.ClassifierEvaluation
    prediction_flags = programs.ClassifierPrediction
    export_flags = programs.ClassifierExport
    model_flags = ("model_name",)
    loss_name: ClassVar[str]
    unfit_flags: ClassVar[Sequence[str]] = ()

    def __init__(self, options: ClassifierTraining, *arguments: Any, **keywords: Any) -> None:
        super().__init__(options, *arguments, **keywords)
        self.net = net_source.Net(options)
        self.backbone, self.sides, self.family = self.net.backbone, self.net.sides, self.net.family
        if options.end_point:
            self.answer_kind = Values

    def __str__(self) -> str:
        told = self.targets
        head = errors.counted(told.count, told.singular, told.plural) if told.count else "no head"
        size = " x ".join(map(str, dict.fromkeys(self.sides)))
        family = "its own" if is_hub_model(self.family) else self.family
        return f"{self.backbone.name}, {head}, {size} pixels, {family} preprocessing"

    @classmethod
    def inherited_flags(cls) -> Collection[str]:
        return [*programs.Model.declarations(), "shrink_images_to"]

    @classmethod
    def option_sources(cls) -> OptionSources:
        choices = functools.partial(preset.choose, kind=cls, unfit_flags=cls.unfit_flags)
        return OptionSources(
            before_weights=((Layer.PRESET, presets.choose_net), (Layer.CHECKPOINT, _own_weights)),
            new_run=(
                (Layer.FORK, old_code.fork_defaults),
                (Layer.CHECKPOINT, stored_model.starting_flags),
                (Layer.CHECKPOINT, net_source.jpeg_decoding),
            ),
            with_data=(
                (Layer.FORK, _fork_defaults_for_slims_run),
                (Layer.DERIVED, net_source.recorded_name),
                (Layer.DATA, _channels),
                (Layer.PRESET, choices),
                (Layer.DATA, _nominal_examples),
            ),
            trained=(
                (Layer.CHECKPOINT, stored_model.published_flags),
                (Layer.RUN, stored_graph.export_as_net),
                (Layer.RUN, stored_model.run_flags),
                (Layer.RUN, stored_model.left_to_export),
                (Layer.FORK, old_code.fork_defaults),
                (Layer.CHECKPOINT, stored_model.trained_flags),
                (Layer.CHECKPOINT, net_source.jpeg_decoding),
            ),
        )

    @classmethod
    def defaults(cls, options: ClassifierTraining) -> dict[str, Any]:
        options.refuse(cls.unfit_flags, f"on {cls.target_kind.plural}")
        backbone = net_source.backbone(options)
        if not (options.image_size or backbone.image_size):
            raise UserError(
                f"{backbone.name} does not say how large its images are. Give --train_image_size, "
                "--eval_image_size or --image_size, whichever this program has."
            )
        if backbone.frames and not options.is_video_model:
            raise UserError(
                f"{backbone.name} takes video, not images. Train it with the library. To export "
                "it: Add --is_video_model and --num_frames."
            )
        if options.is_video_model and not backbone.frames:
            raise UserError(f"{backbone.name} takes images. Leave out --is_video_model.")
        return super().defaults(options) | {
            "image_size": backbone.image_size or options.image_size,
            "preprocessing_name": net_source.family(options),
            "channels": 1 if options.use_grayscale else 3,
        }

    def build(self) -> keras.Model:
        options = self.options
        if not self.is_training:
            return quantization.quantize(self._plain) if options.quantize else self._plain
        model = self.net.build(self.targets.count, weight_decay=options.weight_decay)
        if options.quantize_delay < 0:
            return model
        log.info("Quantising to 8 bits from step %d on.", options.quantize_delay)
        return quantization.quantize(model, options.quantize_delay)

    @tf.autograph.experimental.do_not_convert
    def prepare(
        self, image: tf.Tensor, is_training: bool, seed: tf.Tensor, **arguments: Any
    ) -> tf.Tensor:
        return self.net.prepare(image, is_training, seed, **arguments)

    def transform(self, is_training: bool) -> datasets.Transform:
        if not is_training:
            return super().transform(is_training)
        return augmentation.example_transform(self.net, self.prepare)

    def check_weights(self, weights: Weights) -> None:
        """Weights that learned from one preprocessing score poorly on another, with no error."""
        theirs = stored_model.preprocessing_of(weights, self.backbone)
        if theirs and not net_source.is_same_family(theirs, self.family):
            log.warning(
                "these weights were trained with --preprocessing_name=%s, and now get %s. Expect "
                "poor accuracy, or leave the flag out.",
                *(theirs, self.family),
            )

    def advice(self, misfit: Misfit, checkpoint: checkpoints.Checkpoint) -> str | None:
        if self.is_training and self.options.model_name not in nets.names():
            return None
        if self.is_training:
            return recognition.advice_for_other_net(self.options, checkpoint)
        return recognition.advice_for_misfit(misfit)

    def loss(self, batch: datasets.Example) -> Tensors:
        batch = augmentation.on_device(self.net, batch, self.targets.count)
        if self._head and "features" in batch:
            logits, end_points = self._head.top(batch["features"], training=True), {}
        else:
            logits, end_points = self.model(batch["image"], training=True)
        terms = loss_terms(self.loss_name, self.loss_of, batch, logits, end_points)
        return terms | {WATCHED + k: x for k, x in self.watched(batch["label"], logits).items()}

    @abc.abstractmethod
    def loss_of(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        """Returns the mean loss of some logits."""

    def watched(self, labels: tf.Tensor, logits: tf.Tensor) -> Tensors:
        """Returns what is logged of a training batch besides its loss."""
        return {}

    def training_input(
        self, source: datasets.Source, **arguments: Any
    ) -> Callable[[InputContext], tf.data.Dataset]:
        if self._head and self._features.replace_images:
            return self._features.training_input(**arguments)
        mix = augmentation.batch_transform(
            self.options, self.targets.count, arguments["batch_size"]
        )
        arguments |= {"num_readers": self.options.num_readers, "batch_transform": mix}
        is_accelerated = self.run.replicas.config.has_accelerator
        # The parts of an accumulated batch would each be mixed by themselves.
        is_wanted = (is_accelerated or self.options.jit_compile) and not (
            mix and self.run.step.parts > 1
        )
        if is_wanted and (on_host := augmentation.on_host(self.net, rounds=is_accelerated)):
            arguments["transform"] = on_host
        return super().training_input(self.as_learned(source), **arguments)

    def as_learned(self, source: datasets.Source) -> datasets.Source:
        """Returns the examples with the labels that `loss_of` takes."""
        return source

    @property
    def head_scopes(self) -> Sequence[str]:
        """Slim's commands name the head to renew, and so may ours, unless slim had none such."""
        is_ours = self.options.pretrained or self.options.graph or added_classes.known(self)
        return self.heads() if is_ours else ()

    def heads(self) -> Sequence[str]:
        """Returns the scopes of the logits, auxiliary ones too."""
        return self.net.heads(self.model)

    def init_fn(self) -> Callable[[], Any] | None:
        theirs = self.options.checkpoint_scope
        restore = self.warm_start(
            checkpoints.get_model_variables(self.model),
            self.fresh_scopes,
            renaming=(self.backbone.scope, theirs.strip("/")) if theirs else None,
            adapt_input_channels=self.options.adapt_input_channels,
        )
        if self.options.fit_head and not self._head:
            raise UserError(f"{self.backbone.name} ends in no plain layer. Leave --fit_head out.")

        def start() -> None:
            assert restore
            restore()
            kept = added_classes.keep_rows(self, self.heads())
            if self._head and self.options.fit_head and not self.options.dry_run:
                self.fit_head(self._head, self._features.all(), kept)

        return restore and start

    def fit_head(self, head: Head, rows: Rows, kept: int) -> None:
        """Fits the last layer to features. The first `kept` logits have their weights already."""
        head.fit(rows.features, rows.labels, self.loss_of, kept)

    @property
    def starts_trained(self) -> bool:
        return self.options.fit_head

    def outputs(self, images: tf.Tensor) -> Tensors:
        values, end_points = self.model(images, training=False)
        values = tf.cast(values, tf.float32)
        if not self.options.end_point:
            if np.prod(values.shape[1:]) != self.targets.count:
                raise UserError(
                    "the net gives a map of logits. Use the image size of its training."
                )
            return self.outputs_of(values, end_points)
        if self.options.end_point == FEATURES:
            values = tf.reduce_mean(values, list(range(1, values.shape.rank - 1)))
        return {FEATURES: tf.reshape(values, [-1, np.prod(values.shape[1:])])}

    @abc.abstractmethod
    def outputs_of(self, logits: tf.Tensor, end_points: Tensors) -> Tensors:
        """Returns the `outputs` for what the model has given."""

    def exportable(self, options: Export) -> export.Exportable:
        assert isinstance(options, programs.ClassifierExport)
        name = "hub" if is_hub_model(self.family) else self.family
        settings = {"quantize": options.quantize} | self.settings
        if options.format not in ("tflite", "onnx"):
            settings |= self.options.pick(["checkpoint_scope"])
        metadata = {"preprocessing": {"name": name}, "settings": settings}
        exportable = dataclasses.replace(super().exportable(options), metadata=metadata)
        return mediapipe.adapted(exportable, self) if options.mediapipe else exportable

    @property
    def settings(self) -> dict[str, Any]:
        """The further flags that an export keeps, and that then hold for whoever runs it."""
        return {}

    def around(self, exported: Callable[[tf.Tensor], Tensors]) -> Self:
        metadata = self.weights.export.metadata if self.weights and self.weights.export else {}
        if "mediapipe" not in metadata:
            return super().around(exported)

        def outputs(images: tf.Tensor) -> Tensors:
            given = mediapipe.on_prepared(exported, metadata, images)
            return self.outputs_of(given["logits"], {}) | given

        return super().around(outputs)

    @property
    def _root(self) -> str | None:
        """Outside training, the model takes the root scope that its checkpoint has."""
        theirs = self.options.checkpoint_scope
        return theirs.strip("/") if theirs and not self.is_training else None

    @functools.cached_property
    def _plain(self) -> keras.Model:
        """The net, without what calibration or quantisation add to it for inference."""
        return self.model if self.is_training else self._build_for_inference()

    @functools.cached_property
    def _head(self) -> Head | None:
        return Head.find(self._plain, self.backbone) if self.options.quantize_delay < 0 else None

    @functools.cached_property
    def _features(self) -> Features:
        assert self._head
        return Features(self, self._head, self.as_learned)

    def _build_for_inference(self) -> keras.Model:
        """Leaves out an auxiliary head, whose shape follows the size of the training images."""
        end_point, known = self.options.end_point, self.backbone.options
        lean = {name: False for name in stored_graph.AUXILIARY_HEADS if name in known}
        if end_point in (None, FEATURES):
            return self.net.build(0 if end_point else self.targets.count, self._root, **lean)
        try:
            # Some end points before the logits exist only in a net that has a head.
            more = {} if end_point == "AuxLogits" else lean
            return self.net.build(
                self.targets.count or 1, self._root, final_endpoint=end_point, **more
            )
        except UserError as error:
            raise UserError(str(error).replace("final_endpoint", "end_point")) from error


def _own_weights(draft: Draft[ClassifierTraining], _: None) -> FlagValues:
    """A run that needs weights takes those that its net brings along, as a Keras model does."""
    options = draft.options
    needs_weights = options.preset or options.freeze_batch_norm
    if not needs_weights or options.checkpoint_path or options.model_name not in nets.names():
        return {}
    net = nets.spec(options.model_name)
    is_brought = "pretrained" not in draft and brought_weights(net, net.sides(net.image_size))
    return {"pretrained": True} if is_brought else {}


def _fork_defaults_for_slims_run(draft: Draft[ClassifierTraining], setting: Setting) -> FlagValues:
    """A folder that the fork's own trainer wrote has no `run.yaml` to resume by."""
    is_slims = setting.weights and setting.weights.is_resumed and not setting.weights.run
    return old_code.fork_defaults(draft) if is_slims else {}


def _channels(draft: Draft[ClassifierTraining], setting: Setting) -> FlagValues:
    source = setting.source(options := draft.options)
    old_code.check_classes(options, source.num_classes or 0)
    return {"channels": 1 if options.use_grayscale else source.channels}


def _nominal_examples(draft: Draft[ClassifierTraining], setting: Setting) -> FlagValues:
    """Returns slim's constant for the size of an epoch, where its schedules used one."""
    source = setting.source(options := draft.options)
    if options.num_examples or options.learning_rate_decay_type == "cosine":
        return {}
    if source.nominal_examples not in (None, source.num_examples):
        log.warning(
            "the schedule takes an epoch to be slim's %d examples, and the files hold %d. To "
            "follow the files, add --num_examples=%d.",
            *(source.nominal_examples, source.num_examples, source.num_examples),
        )
    return {"schedule_examples": source.nominal_examples}
