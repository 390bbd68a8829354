"""The segmenter: DeepLab's nets, input, loss and updates."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from slimtrain import checkpoints, datasets, errors, export, learning, losses, nets
from slimtrain.checkpoints.selection import SHADOW_SUFFIX
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.evaluation import colormaps
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.evaluation.pixel_labeller import PixelLabeller
from slimtrain.flags import Draft, Layer
from slimtrain.flags import segmentation as programs
from slimtrain.flags.draft import Values
from slimtrain.flags.export import Export
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.flags.segmentation_model import Model, Resizing
from slimtrain.model_deploy import DeploymentConfig, InputContext
from slimtrain.nets.segmentation.model import MERGED, last_layer_scopes
from slimtrain.preprocessing import deeplab
from slimtrain.tasks import class_weights, presets
from slimtrain.tasks.option_sources import OptionSources, Setting
from slimtrain.tasks.scores import Metric
from slimtrain.tasks.segmentation import (
    detection,
    features,
    large_images,
    mask_scores,
    masks,
    policy,
    preset,
    signature,
    stored_model,
)
from slimtrain.tasks.segmentation import model as deeplab_model
from slimtrain.tasks.signatures import ENCODED_SIGNATURE
from slimtrain.tasks.task import Scorer, Task, Tensors
from slimtrain.tasks.weights import Misfit, Weights

_SAMPLES = 3


class Segmenter(Task[SegmentationTraining]):
    name = stored_model.TASK
    flags = SegmentationTraining
    evaluation_flags = programs.SegmentationEvaluation
    prediction_flags = programs.SegmentationPrediction
    export_flags = programs.SegmentationExport
    model_flags = ("model_variant",)
    target_kind = datasets.Masks
    metric = Metric("miou")
    other_metrics = tuple(map(Metric, ("pixel_accuracy", "mean_recall", "macro_f1")))
    answer_kind = masks.Mask
    targets: datasets.Masks

    def __str__(self) -> str:
        options = self.options
        row = self.variant
        stride = f"output stride {row.stride or options.output_stride}, " if row.backbone else ""
        crop = "crop {}x{}".format(*options.crop_size)
        return f"{options.model_variant}, {self.targets.count} classes, {stride}{crop}"

    @property
    def variant(self) -> nets.segmentation.Variant:
        return nets.segmentation.variant(self.options.model_variant)

    @classmethod
    def recognizes(cls, checkpoint: checkpoints.Checkpoint) -> bool:
        return bool(detection.detect(checkpoint.shapes))

    @classmethod
    def inherited_flags(cls) -> Collection[str]:
        sizes = "largest_side", "data_size"
        return [*stored_model.MODEL_FLAGS, *deeplab_model.BATCH_NORM_FLAGS, *sizes]

    @classmethod
    def option_sources(cls) -> OptionSources:
        return OptionSources(
            before_weights=(
                (Layer.PRESET, functools.partial(presets.choose_net, field="model_variant")),
            ),
            new_run=((Layer.CHECKPOINT, stored_model.starting_flags),),
            with_data=(
                (Layer.PRESET, functools.partial(preset.choose, defaults=cls.defaults)),
                (Layer.DERIVED, deeplab_model.clone_batch),
                (Layer.DATA, _loss_weights),
                (Layer.DATA, large_images.data_size),
            ),
            trained=(
                (Layer.COMMAND, stored_model.model_options),
                (Layer.RUN, stored_model.run_flags),
                (Layer.CHECKPOINT, stored_model.trained_flags),
                (Layer.RUN, large_images.side_of_the_run),
                (Layer.DERIVED, large_images.side_for_loose_images),
                (Layer.DERIVED, large_images.crop_for_tflite),
            ),
        )

    def build(self) -> keras.Model:
        model = deeplab_model.build(self.options, self.targets.count, self.is_training)
        if self.is_training and self.options.cache_features:
            features.freeze_backbone(model)
        return model

    def prepare(self, image: tf.Tensor, is_training: bool, seed: tf.Tensor) -> tf.Tensor:
        """Gives the crop's size, which only calibration needs. All else takes any size."""
        padded = self.transform(is_training)({"image": image}, seed)["image"]
        return tf.image.resize_with_crop_or_pad(padded, *self.options.crop_size)

    def transform(self, is_training: bool, ignore_label: int | None = None) -> datasets.Transform:
        transform: datasets.Transform = functools.partial(
            deeplab.preprocess,
            is_training=is_training,
            pad_value=self.variant.pad_value,
            ignore_label=self._ignore_label if ignore_label is None else ignore_label,
            largest_side=self.options.largest_side,
            spared_side=self.options.spared_side,
            **self.options.pick([*programs.Augmentation.declarations(), *Resizing.declarations()]),
        )
        if is_training:
            # Inside a pipeline, the error for wrong scales would be buried in a traceback.
            transform({"image": tf.zeros([1, 1, 3], tf.uint8)}, tf.zeros(2, tf.int64))
        return tf.autograph.experimental.do_not_convert(transform)

    def check_weights(self, weights: Weights) -> None:
        if weights.is_resumed:
            _warn_of_changes(self.options, weights)
        elif self.is_training:
            stored_model.check_backbone(self.options.model_variant, weights.checkpoint)
        else:
            stored_model.refuse_spare_weights(self.model, weights.checkpoint)

    def advice(self, misfit: Misfit, checkpoint: checkpoints.Checkpoint) -> str | None:
        if self.is_training:
            return stored_model.advice_for_start(self.options.model_variant, checkpoint, misfit)
        return stored_model.advice(checkpoint)

    @tf.autograph.experimental.do_not_convert
    def loss(self, batch: datasets.Example) -> Tensors:
        """Returns the terms of the merged logits, and those of each scale of a pyramid."""
        options, share = self.options, None
        if (final := options.top_k_percent_pixels) < 1:
            ramp = options.hard_example_mining_step
            share = losses.mining_share(final, ramp, self.run.step.global_step)
        if options.cache_features:
            by_scale = {MERGED: self._features.logits(batch)}
        else:
            by_scale = nets.segmentation.logits_by_scale(*self.model(batch["image"], training=True))
        counting: dict[str, Any] = {
            "ignore_label": self._ignore_label,
            "upsample_logits": options.upsample_logits,
            "label_weights": options.loss_weights or options.label_weights,
            "pixel_weights": batch.get("weight"),
        }
        labels, gamma, terms = batch["label"], options.focal_gamma, {}
        for name, logits in by_scale.items():
            named = functools.partial(name.replace(MERGED, "logits").replace, "logits")
            terms[named("focal" if gamma else "cross_entropy")] = losses.pixel_cross_entropy(
                labels, logits, hardest_share=share, focal_gamma=gamma, **counting
            )
            if options.dice_weight:
                dice = losses.pixel_dice(labels, logits, **counting)
                terms[named("dice")] = options.dice_weight * dice
        return terms

    def training_input(
        self, source: datasets.Source, **arguments: Any
    ) -> Callable[[InputContext], tf.data.Dataset]:
        if self.options.cache_features and not self.options.dry_run:
            return self._features.training_input(source, self.transform(False), **arguments)
        return super().training_input(source, **arguments)

    def updates(self, steps_per_epoch: float) -> list[learning.Update]:
        options = self.options
        optimizer = policy.optimizer(options)
        factors = policy.gradient_multipliers(options, self.trained_variables)
        scopes, clip = options.trainable_scopes, options.clip_gradient_norm
        return [learning.Update(optimizer, scopes, factors, clip)]

    @property
    def head_scopes(self) -> Sequence[str]:
        """Published weights are a classifier's."""
        return last_layer_scopes(logits_only=False) if self.options.pretrained else ()

    @functools.cached_property
    def fresh_scopes(self) -> tuple[str, ...]:
        if self.options.initialize_last_layer or not self.weights:
            return super().fresh_scopes
        names = checkpoints.get_model_variables(self.model)
        scopes = policy.last_layers(self.options)
        if not (found := [s for s in scopes if any(name.startswith(s) for name in names)]):
            raise UserError(
                "with --decoder_output_is_logits there is no layer of logits to start afresh. "
                "Leave out --last_layers_contain_logits_only."
            )
        return tuple(dict.fromkeys([*super().fresh_scopes, *found]))

    def init_fn(self) -> Callable[[], Any] | None:
        """As in DeepLab, the optimizer's slots come with their variables, and the step does not."""
        stored = self.weights.checkpoint.shapes if self.weights else {}
        state = {
            name: variable
            for name, variable in self.run.step.variables.items()
            if name in stored and name != "global_step" and not name.endswith(SHADOW_SUFFIX)
        }
        wanted = checkpoints.get_model_variables(self.model) | state
        return self.warm_start(wanted, self.fresh_scopes)

    @property
    def starts_trained(self) -> bool:
        """The preset's `best/` is no worse than a segmenter that it keeps whole."""
        return bool(self.options.preset and not self.fresh_scopes)

    @property
    def has_summaries(self) -> bool:
        return self.options.save_summaries_images

    def summarize(self, batch: datasets.Example) -> None:
        images, labels = batch["image"][:_SAMPLES], batch["label"][:_SAMPLES].numpy()
        colours = colormaps.colormap_or_pascal(self.targets.colormap_type, self.targets.count)
        samples = {
            "image": np.rint(images).astype(np.uint8),
            "label": colormaps.colorize(labels, colours, self._ignore_label),
            "semantic": colormaps.colorize(self._watcher(images), colours),
        }
        for name, pixels in samples.items():
            tf.summary.image(f"samples/{name}", pixels, max_outputs=_SAMPLES)

    def outputs(self, images: tf.Tensor) -> Tensors:
        scales, flip = self.options.scales, self.options.add_flipped_images
        labels, chances = nets.segmentation.predict(self.model, images, scales=scales, flip=flip)
        return {"labels": labels, "probabilities": chances}

    def measure(self, batch: datasets.Example) -> Tensors:
        outputs = self.outputs(batch["image"])
        total = tf.reduce_sum(outputs["probabilities"], (1, 2, 3))
        return {"labels": outputs["labels"], "is_finite": tf.math.is_finite(total)}

    def scorer(self, source: datasets.Source, config: DeploymentConfig | None) -> Scorer:
        """Masks come in any size and are large, so each is counted as it comes."""
        assert isinstance(source, datasets.SegmentationSource)
        transform = self.transform(False, source.ignore_label)
        labelled, options = self._labeller(config).over(source, transform), self.options
        return lambda: mask_scores.MaskScores(
            large_images.telling(labelled(), options),
            source,
            self.targets,
            options,
            config,
        )

    def predictions(
        self, source: datasets.Source, config: DeploymentConfig | None
    ) -> Iterator[tuple[int, Arrays]]:
        """Gives the `labels` at the image's own size, the `image`, and any true `label`."""
        prepare = self.transform(is_training=False)

        def transform(example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
            image = example["image"]
            return example | prepare({"image": image}, seed) | {"original": image}

        labelled = source.reused(lambda: self._labeller(config).over(source, transform))
        for example, labels in large_images.telling(labelled(), self.options):
            # As floats, a large photo should not stay until the next has been prepared.
            del example["image"]
            whole = labels[tuple(map(slice, example["size"]))]
            if whole.shape != tuple(example["original_size"]):
                whole = masks.to_original_size(labels[None], example)[0].numpy()
            truth = {"label": example["label"]} if "label" in example else {}
            yield int(example["index"]), {"labels": whole, "image": example["original"], **truth}

    def exportable(self, options: Export) -> export.Exportable:
        settings = self.options.pick(["scales", "add_flipped_images", "quantize_delay_step"])
        return export.Exportable(
            self.model,
            signature.main(self, options.format),
            more_signatures={ENCODED_SIGNATURE: signature.from_files(self)},
            metadata=signature.described(self, options.format) | {"settings": settings},
        )

    def around(self, exported: Callable[[tf.Tensor], Tensors]) -> Self:
        if self.weights and self.weights.checkpoint.format == "onnx":
            return super().around(functools.partial(signature.at_own_size, exported))
        log.info(
            "Images larger than the export's %dx%d are scaled to fit.", *self.options.crop_size
        )
        return super().around(functools.partial(signature.at_any_size, self, exported))

    @property
    def _ignore_label(self) -> int:
        return 255 if self.targets.ignore_label is None else self.targets.ignore_label

    @functools.cached_property
    def _features(self) -> features.Features:
        return features.Features(self.model, self.options)

    @functools.cached_property
    def _watcher(self) -> PixelLabeller:
        return self._labeller(None)

    def _labeller(self, config: DeploymentConfig | None) -> PixelLabeller:
        size = 1 if self.is_training else self.options.batch_size
        return PixelLabeller(
            lambda x: self.measure({"image": x}),
            self.options.crop_size,
            batch_size=size,
            config=config,
            jit_compile=bool(self.options.jit_compile),
        )


def _loss_weights(draft: Draft[SegmentationTraining], setting: Setting) -> Values:
    _check_flags(options := draft.options, setting)
    source = setting.source(options)
    return {
        "loss_weights": options.label_weights
        or class_weights.resolve(options.class_weights, source)
    }


def _check_flags(options: SegmentationTraining, setting: Setting) -> None:
    count, weights = setting.source(options).num_classes, options.label_weights
    if weights and len(weights) != count:
        raise UserError(
            f"--label_weights has {len(weights)} values, and the data has {count} classes. Give "
            "one for each class."
        )
    is_changed = options.batch_norm_decay != SegmentationTraining.batch_norm_decay
    if is_changed and not options.preset:
        log.warning("DeepLab ignored --batch_norm_decay. Here it caps the decay of every layer.")
    learns = options.fine_tune_batch_norm and options.use_batch_norm
    seen = setting.replicas.normalized_together(options)
    if learns and not options.freeze_batch_norm and seen < preset.SMALLEST_SOUND_BATCH:
        log.warning(
            "batch norm sees %s at a time, too few for sound statistics. Raise --train_batch_size "
            "(12 or more for each clone is best), or start from a checkpoint with "
            "--fine_tune_batch_norm=false.",
            errors.counted(seen, "image"),
        )


def _warn_of_changes(options: SegmentationTraining, weights: Weights) -> None:
    before: Mapping[str, Any] = weights.run.flags if weights.run else {}
    now = options.values()
    for name in (name for name in Model.declarations() if before.get(name, now[name]) != now[name]):
        log.warning("--%s was %s so far in this run, and is now %s.", name, before[name], now[name])
