"""The flags of the segmentation programs."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from slimtrain import limits
from slimtrain.errors import UserError
from slimtrain.flags.data import MASK_DATASETS, Data, MaskLabels
from slimtrain.flags.declaring import Options, flag, redefault
from slimtrain.flags.effects import always, only_under, when, without
from slimtrain.flags.evaluate import Evaluation
from slimtrain.flags.export import Export
from slimtrain.flags.predict import Prediction
from slimtrain.flags.segmentation_model import Common, LargeImages, Model
from slimtrain.flags.train import WITHOUT_WEIGHTS, Training

_DATA = "DeepLab's records, images/ beside masks/, or the folder of VOC, Cityscapes or COCO."
_PADDING = "Pads smaller images to this height and width. If it is not given, as in training."
_SCALES = "Averages the predictions at these scales."
_FLIPS = "Averages with the prediction for the mirror image."
_IN_CACHE = when(lambda o: o.cache_features, "with --cache_features")
_IN_KERAS = when(lambda o: o.format == "keras", "on a Keras file, which holds the net alone")


def _crop(help: str, name: str | None = None, **rules: Any) -> Any:
    return flag(
        (513, 513), help, at_least=1, at_most=limits.IMAGE_SIDE, repeated=True, name=name, **rules
    )


def _under(policy: str, least: int = 0) -> dict[str, Any]:
    return {"at_least": least, "idle": only_under("learning_policy", policy)}


def _unless_adam_keeps_its_rate(options: Any) -> str | None:
    if options.adam_follows_policy:
        return "with --adam_follows_policy"
    return only_under("optimizer", "adam")(options)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Policy(Options):
    """Learning rate"""

    learning_rate: float = flag(0.0001, "The rate to start from.", at_least=0)
    learning_policy: str = flag("poly", "How it falls.", choices=("poly", "step", "cosine"))
    learning_power: float = flag(0.9, "The power of `poly`.", **_under("poly"))
    decay_steps: float = flag(
        0.0, "The length of `poly`; 0 for the rest of the run.", **_under("poly")
    )
    end_learning_rate: float = flag(0.0, "Where `poly` ends.", **_under("poly"))
    learning_rate_decay_step: int = flag(
        2000, "Steps between the falls of `step`.", **_under("step", least=1)
    )
    learning_rate_decay_factor: float = flag(0.1, "The factor of each fall.", **_under("step"))
    slow_start_step: int = flag(0, "Steps at a low rate, before the policy begins.", at_least=0)
    slow_start_learning_rate: float = flag(
        0.0001, "That low rate.", at_least=0, idle=without("slow_start_step")
    )
    slow_start_burnin_type: str = flag(
        "none", "Whether it rises.", choices=("none", "linear"), idle=without("slow_start_step")
    )
    last_layer_gradient_multiplier: float = flag(
        1.0,
        "A factor on the gradients of the last layers. Biases get twice the rest.",
        at_least=0,
        idle=when(
            lambda o: o.optimizer == "adamw", "under AdamW, which is blind to a gradient's scale"
        ),
    )
    adam_learning_rate: float = flag(
        0.001, "Adam's rate, which is fixed.", at_least=0, idle=_unless_adam_keeps_its_rate
    )
    adam_follows_policy: bool = flag(
        False,
        "Adam takes the others' rate and policy instead.",
        idle=only_under("optimizer", "adam"),
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Loss(Options):
    """Loss"""

    upsample_logits: bool = flag(True, "Resizes the logits to the labels, and not the reverse.")
    top_k_percent_pixels: float = flag(
        1.0, "Counts only this share of the pixels, the hardest.", at_least=0, at_most=1
    )
    hard_example_mining_step: int = flag(
        0,
        "Steps over which the share falls from 1.",
        at_least=0,
        idle=when(lambda o: o.top_k_percent_pixels == 1, "without --top_k_percent_pixels"),
    )
    class_weights: str | None = flag(
        None,
        "Factors on the loss: balanced, a number for each class, or pairs as in car=2,sky=0.5.",
        pairs="=",
    )
    focal_gamma: float = flag(
        0.0, "The focal loss: a pixel counts (1 - p) to this power, such as 2.", at_least=0
    )
    dice_weight: float = flag(
        0.0, "Adds so many times the Dice loss, in which small classes count fully.", at_least=0
    )

    def check(self) -> None:
        super().check()
        if not self.top_k_percent_pixels:
            raise UserError("--top_k_percent_pixels=0 leaves no pixel. Give a share, such as 0.25.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation(Options):
    """Augmentation (images are also flipped)"""

    crop_size: tuple[int, int] = _crop(
        "The height and width of the random crop.", "train_crop_size"
    )
    min_scale_factor: float = flag(
        0.5, "The least random scale.", at_least=0, at_most=limits.SCALE, refused=_IN_CACHE
    )
    max_scale_factor: float = flag(
        2.0, "The greatest.", at_least=0, at_most=limits.SCALE, refused=_IN_CACHE
    )
    scale_factor_step_size: float = flag(
        0.25, "The step between scales; 0 for any.", at_least=0, refused=_IN_CACHE
    )
    color_jitter: float = flag(
        0.0,
        "How far brightness, contrast, saturation and hue vary.",
        at_least=0,
        at_most=1,
        refused=_IN_CACHE,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentationTraining(MaskLabels, Common, Augmentation, Loss, Policy, Training):
    """Trains or fine-tunes a segmentation model. Run it again to resume."""

    example = "--dataset_dir=streets --train_logdir=runs/a --pretrained --preset=finetune"

    spellings: ClassVar[Mapping[str, str]] = {
        "train_dir": "train_logdir",
        "max_number_of_steps": "training_number_of_steps",
        "checkpoint_path": "tf_initial_checkpoint",
        "learning_rate": "base_learning_rate",
        "log_every_n_steps": "log_steps",
        "worker_replicas": "num_replicas",
    }

    preset: str | None = flag(
        None,
        "Chooses the flags that you leave out, from the data and the checkpoint, and prints them.",
        choices=("finetune",),
    )
    pretrained: bool = flag(
        False, "Downloads the published weights of --model_variant, and starts the rest afresh."
    )
    cache_features: bool = flag(
        False,
        "Freezes the backbone, computes its features once, and trains the rest on crops of them.",
        refused=WITHOUT_WEIGHTS,
    )
    train_batch_size: int = flag(
        8, "The images in a step, split among the clones.", at_least=1, at_most=limits.BATCH_SIZE
    )
    fine_tune_batch_norm: bool = flag(True, "Without it, batch norm keeps its statistics.")
    initialize_last_layer: bool = flag(
        True, "Takes the last layers from the checkpoint too.", idle=WITHOUT_WEIGHTS
    )
    last_layers_contain_logits_only: bool = flag(
        False, "The last layers are the logits, and not all that follows the backbone."
    )
    data_size: tuple[int, int] | None = flag(
        None,
        "The height and width that hold the images, for a TFLite export. Unset, they are measured.",
        at_least=1,
    )
    drop_path_keep_prob: float = flag(1.0, "Drop-path in a NAS backbone.", at_least=0, at_most=1)
    adam_epsilon: float = flag(
        1e-8,
        "Adam's epsilon, unless --opt_epsilon is given.",
        at_least=0,
        idle=only_under("optimizer", "adam"),
    )
    save_summaries_images: bool = flag(
        False,
        "Adds images, labels and predictions to summaries.",
        idle=when(lambda o: not o.save_summaries_secs, "with --save_summaries_secs=0"),
    )
    startup_delay_steps: int = flag(
        15,
        "Has no effect: workers start at once.",
        at_least=0,
        idle=always("here: workers start at once"),
    )

    dataset_dir: str | None = redefault(Data, "dataset_dir", None, help=_DATA)
    dataset_name: str | None = redefault(
        Data, "dataset_name", "pascal_voc_seg", name="dataset", help=MASK_DATASETS
    )
    dataset_split_name: str | None = redefault(
        Data, "dataset_split_name", "train", name="train_split"
    )
    validation_split_name: str | None = redefault(
        Training, "validation_split_name", None, name="validation_split"
    )
    train_dir: str = redefault(Training, "train_dir", "")
    max_number_of_steps: int = redefault(Training, "max_number_of_steps", 30000)
    num_examples: int | None = redefault(
        Training,
        "num_examples",
        None,
        help="The size of an epoch, for --num_epochs.",
        idle=without("num_epochs"),
    )
    save_interval_secs: int = redefault(Training, "save_interval_secs", 1200)
    ignore_missing_vars: bool = redefault(Training, "ignore_missing_vars", True)
    optimizer: str = redefault(Training, "optimizer", "momentum")
    opt_epsilon: float | None = redefault(  # type: ignore[assignment]
        Training, "opt_epsilon", 1.0, automatic=True
    )
    label_weights: tuple[float, ...] | None = redefault(Common, "label_weights", None, idle=None)
    batch_norm_decay: float = redefault(Common, "batch_norm_decay", 0.9997, idle=None)

    # One clone's share of --train_batch_size.
    batch_size: int = 1
    # What --class_weights or --label_weights comes to for the data.
    loss_weights: tuple[float, ...] | None = None
    # The longer side up to which an image is spared --largest_side, if that is only a guess.
    spared_side: int = 0
    # Only the other programs have flags for these.
    scales: tuple[float, ...] = (1.0,)
    add_flipped_images: bool = False

    @property
    def simulates_int8(self) -> bool:
        return self.quantize_delay_step >= 0

    def check(self) -> None:
        super().check()
        if self.class_weights and self.label_weights:
            raise UserError("--class_weights and --label_weights both weigh the classes. Drop one.")
        if self.cache_features:
            self.refuse(["image_pyramid", "quantize_delay_step"], "with --cache_features")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentationEvaluation(MaskLabels, Common, Evaluation):
    """Scores a run's newest checkpoint, and later ones for as long as its job runs."""

    example = "--dataset_dir=streets --checkpoint_dir=runs/a --eval_logdir=runs/a"

    spellings: ClassVar[Mapping[str, str]] = {
        "checkpoint": "checkpoint_dir",
        "dataset_name": "dataset",
        "eval_dir": "eval_logdir",
        "dataset_split_name": "eval_split",
        "batch_size": "eval_batch_size",
        "crop_size": "eval_crop_size",
    }

    crop_size: tuple[int, int] = _crop(_PADDING)
    scales: tuple[float, ...] = flag(
        (1.0,), _SCALES, at_most=limits.SCALE, repeated=True, name="eval_scales"
    )
    add_flipped_images: bool = flag(False, _FLIPS)

    dataset_dir: str | None = redefault(Data, "dataset_dir", None, help=_DATA)
    dataset_name: str | None = redefault(Data, "dataset_name", "pascal_voc_seg", help=MASK_DATASETS)
    dataset_split_name: str | None = redefault(Evaluation, "dataset_split_name", "val")
    batch_size: int = redefault(
        Evaluation, "batch_size", 1, help="The most images of one size in a clone's batch."
    )
    eval_interval_secs: int | None = redefault(Evaluation, "eval_interval_secs", 300)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentationVisualization(SegmentationEvaluation):
    """Draws what a run's newest checkpoint predicts, and again for as long as its job runs."""

    example = ""

    spellings: ClassVar[Mapping[str, str]] = {
        **SegmentationEvaluation.spellings,
        "eval_dir": "vis_logdir",
        "dataset_split_name": "vis_split",
        "batch_size": "vis_batch_size",
        "crop_size": "vis_crop_size",
        "max_number_of_evaluations": "max_number_of_iterations",
    }

    colormap_type: str | None = flag(
        "pascal",
        "The colours. If it is not given, the dataset's.",
        choices=("pascal", "cityscapes", "ade20k"),
        automatic=True,
    )
    also_save_raw_predictions: bool = flag(False, "Also writes each pixel's class as a grey PNG.")

    dataset_split_name: str | None = redefault(
        Evaluation, "dataset_split_name", "val", help="The split to draw. It needs no labels."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentationPrediction(LargeImages, Model, Prediction):
    """Prints the classes that cover most of each image, and writes its mask and an overlay."""

    spellings: ClassVar[Mapping[str, str]] = {
        "model_variant": "model_name",
        "crop_size": "image_size",
    }

    model_options: dict[str, Any] | None = flag(None, "The model's flags, as name=value pairs.")
    crop_size: tuple[int, int] = _crop(
        "Scales larger images down to its longer side, and pads to it. If it is not given, images "
        "are taken as in training."
    )

    # A batch that suits a classifier would take gigabytes here.
    batch_size: int = redefault(Prediction, "batch_size", 1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SegmentationExport(Common, Export):
    """Exports a segmentation model, from uint8 images to a class for each pixel."""

    spellings: ClassVar[Mapping[str, str]] = {"output_file": "export_path"}

    num_classes: int | None = flag(
        21,
        "If it is not given, the checkpoint tells it.",
        at_least=1,
        at_most=limits.CLASSES,
        automatic=True,
    )
    crop_size: tuple[int, int] = _crop(
        f"{_PADDING} TFLite takes only this size: unset, that of the run's images.", idle=_IN_KERAS
    )
    scales: tuple[float, ...] = flag(
        (1.0,),
        _SCALES,
        at_most=limits.SCALE,
        repeated=True,
        name="inference_scales",
        idle=_IN_KERAS,
    )
    add_flipped_images: bool = flag(False, _FLIPS, idle=_IN_KERAS)
    dataset_dir: str | None = flag(
        None,
        "The images that quantisation calibrates on, if it must.",
        idle=when(lambda o: o.quantize_delay_step < 0, "without --quantize_delay_step"),
    )

    output_stride: int = redefault(Common, "output_stride", 8)
