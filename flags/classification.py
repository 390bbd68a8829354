"""The flags of the classifier's programs."""

import dataclasses
from typing import Any

from slimtrain import limits
from slimtrain.errors import UserError
from slimtrain.flags.data import Data, LargePhotos
from slimtrain.flags.declaring import Options, flag, redefault
from slimtrain.flags.distillation import WITHOUT_TEACHER, Distillation
from slimtrain.flags.effects import always, when, without
from slimtrain.flags.evaluate import Evaluation
from slimtrain.flags.export import Export
from slimtrain.flags.predict import Prediction
from slimtrain.flags.train import WITHOUT_WEIGHTS, TaskFlags

PRETRAINED = "Downloads the published checkpoint of --model_name, in place of --checkpoint_path."


@dataclasses.dataclass(frozen=True, kw_only=True)
class OwnNet(Options):
    """Your own slim code, or a saved graph"""

    net_fn: str | None = flag(
        None, "A net in TensorFlow 1 code, as in my_net.py:my_net.", from_files=False
    )
    slim_dir: str | None = flag(
        None, "A fork of slim, for its nets, preprocessing, datasets and flags.", from_files=False
    )
    fork_flags: dict[str, Any] | None = flag(
        None,
        "The flags that the fork has added, as in a=1,b=2. They may also be given as they are.",
        refused=without("slim_dir"),
    )
    graph: str | None = flag(
        None, "A graph to be the net. Unset, that of --checkpoint_path if need be.", is_path=True
    )
    input_node: str | None = flag(None, "The graph's tensor of images. Unset, the likely one.")
    output_node: str | None = flag(None, "The graph's result. Unset, the likely one.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model(OwnNet):
    """Model (a run's run.yaml gives those that are not set)"""

    model_name: str = flag(
        "inception_v3", "A net of the zoo, or hf://OWNER/NAME. If not given, a checkpoint tells it."
    )
    model_options: dict[str, Any] | None = flag(
        None, "Its options, as in depth_multiplier=0.5,dropout_keep_prob=0.9."
    )
    image_size: int | None = flag(
        None, "Unset, as in training, or the net's own.", at_least=1, at_most=limits.IMAGE_SIDE
    )
    image_width: int | None = flag(
        None,
        "For input that is not square. The image size is then its height.",
        at_least=1,
        at_most=limits.IMAGE_SIDE,
    )
    preprocessing_name: str | None = flag(
        None,
        "inception, vgg, densenet, cifarnet, lenet, raw, unit, or a net's name. Unset, its own.",
    )
    use_grayscale: bool = flag(False, "Turns the images grey.")
    labels_offset: int = flag(
        0,
        "Is subtracted from the labels: 1 for VGG and ResNet V1, which have no background class.",
        at_least=-limits.CLASSES,
        at_most=limits.CLASSES,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OthersWeights(Options):
    """Other people's checkpoints"""

    pretrained: bool = flag(False, PRETRAINED)
    checkpoint_scope: str | None = flag(
        None, "The net's root scope in the checkpoint, such as teacher/InceptionV3; / for none."
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Threshold(Options):
    """Two classes, or tags"""

    threshold: float | None = flag(
        None,
        "The probability from which the second class, or a tag, is the answer. Unset, the run's, "
        "or a half.",
        at_least=0,
        at_most=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rejection(Threshold):
    """Images of no class"""

    reject: float | None = flag(
        None,
        "Answers unknown for an image unlike the training data, as strictly as to lose this share "
        "of the validation images. 0.05 is usual.",
        at_least=0,
        at_most=1,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Augmentation(Options):
    """Augmentation"""

    augmentation: str = flag(
        "slim",
        "slim is that of --preprocessing_name. The others are gentler, and take its place.",
        choices=("slim", "crop_and_flip", "shift", "none"),
    )
    randaugment_magnitude: float = flag(
        0.0, "Above 0, adds RandAugment at this strength, up to 10.", at_least=0, at_most=10
    )
    randaugment_layers: int = flag(
        2,
        "Its changes to each image.",
        at_least=1,
        at_most=10,
        refused=without("randaugment_magnitude"),
    )
    mixup_alpha: float = flag(0.0, "Above 0, blends pairs of images. 0.2 is usual.", at_least=0)
    cutmix_alpha: float = flag(
        0.0, "Above 0, pastes a box of one image into another. 1 is usual.", at_least=0
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class OtherTargets(Options):
    """Tags and measurements"""

    targets: str | None = flag(
        None,
        "What the labels are: one class for each image, any number of tags, or measured values. "
        "Unset, as in the run, or classes.",
        choices=("classes", "tags", "values"),
    )
    value_mean: tuple[float, ...] | None = flag(
        None,
        "Is subtracted from each value for the net to learn. Unset, the training data's.",
    )
    value_std: tuple[float, ...] | None = flag(None, "What each is then divided by, likewise.")

    def check(self) -> None:
        super().check()
        if not all(x > 0 for x in self.value_std or ()):
            raise UserError("--value_std divides the values. Give numbers above 0.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SoftLabels(Distillation):
    """The teacher's answers"""

    teacher_temperature: float = flag(
        1.0, "Divides its logits. Above 1, they tell more.", at_least=0.01, refused=WITHOUT_TEACHER
    )
    teacher_views: int | None = flag(
        None,
        "It answers for so many crops of each image, which the epochs take in turn. Unset, as "
        "many as take it about as long as the training.",
        at_least=1,
        at_most=limits.REPEATS,
        refused=WITHOUT_TEACHER,
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierTraining(
    Model, OthersWeights, OtherTargets, Augmentation, SoftLabels, LargePhotos, TaskFlags
):
    """Trains or fine-tunes an image classifier. Run it again to resume."""

    example = (
        "--dataset_dir=photos --train_dir=runs/a --model_name=mobilenet_v1 --pretrained "
        "--preset=finetune"
    )

    preset: str | None = flag(
        None,
        "Chooses the flags that you leave out, from the data and the checkpoint, and prints them.",
        choices=("finetune",),
    )
    fit_head: bool = flag(
        False,
        "Before the first step, fits the last layer to the features that the rest gives.",
        refused=WITHOUT_WEIGHTS,
    )
    calibrate: bool = flag(
        False,
        "Validation fits a temperature, a threshold for two classes, and what --reject needs.",
        refused=without("eval_every_n_steps"),
    )
    label_smoothing: float = flag(0.0, "The share spread over all classes.", at_least=0, at_most=1)
    class_weights: str | None = flag(
        None,
        "Factors on the loss: balanced, a number for each class, or pairs as in cat=2,dog=0.5.",
        pairs="=",
    )
    num_readers: int | None = flag(
        4,
        "Images that are read at once. If it is not given, one for each core.",
        at_least=1,
        at_most=limits.THREADS,
        automatic=True,
    )
    adapt_input_channels: bool = flag(
        False,
        "Fits the first kernel of --checkpoint_path to other input channels.",
        refused=WITHOUT_WEIGHTS,
    )
    quantize_delay: int = flag(-1, "The step at which fake quantisation begins; -1 for never.")

    image_size: int | None = redefault(
        Model, "image_size", None, name="train_image_size", help="Unset, the net's own."
    )
    checkpoint_scope: str | None = redefault(
        OthersWeights, "checkpoint_scope", None, refused=WITHOUT_WEIGHTS
    )

    # What --class_weights comes to for the data.
    loss_weights: tuple[float, ...] | None = None
    # Only the other programs have flags for these.
    quantize: bool = False
    end_point: str | None = None
    is_video_model: bool = False
    threshold: float | None = None
    reject: float | None = None
    explain: bool = False
    num_frames: int | None = None

    @property
    def simulates_int8(self) -> bool:
        return self.quantize_delay >= 0

    def check(self) -> None:
        super().check()
        if self.teacher and self.augmentation == "slim" and self.is_users("augmentation"):
            raise UserError(
                "a teacher has its own preprocessing, and cannot see what --augmentation=slim "
                "gives. Leave that out, or give another."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierEvaluation(Model, OthersWeights, LargePhotos, Threshold, Evaluation):
    """Scores a classifier's checkpoint on each example of a split, once."""

    example = "--dataset_dir=photos --checkpoint_path=runs/a --eval_dir=runs/a"

    max_num_batches: int | None = flag(None, "Scores only the first so many.", at_least=0)
    quantize: bool = flag(False, "Scores with fake quantisation.")

    checkpoint: str | None = redefault(Evaluation, "checkpoint", "/tmp/tfmodel/")
    eval_dir: str | None = redefault(Evaluation, "eval_dir", "/tmp/tfmodel/")
    dataset_split_name: str | None = redefault(Evaluation, "dataset_split_name", "test")
    batch_size: int = redefault(Evaluation, "batch_size", 100)
    image_size: int | None = redefault(Model, "image_size", None, name="eval_image_size")

    @property
    def most_examples(self) -> int | None:
        limits = self.max_eval_examples, (self.max_num_batches or 0) * self.batch_size
        return min(filter(None, limits), default=None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierPrediction(Model, OthersWeights, LargePhotos, Rejection, Prediction):
    """Prints what any task's model answers for image files, and for all the images in folders."""

    example = "--checkpoint_path=runs/a rose.jpg photos/"

    end_point: str | None = flag(
        None, "Gives this end point in place of classes. `features` is the pooled last layer."
    )
    explain: bool = flag(
        False,
        "Draws where in each image the net found its answer, by Grad-CAM.",
        refused=without("output_dir"),
    )
    largest_side: int | None = flag(
        None,
        "A segmenter scales larger images down to this longer side; 0 for never. Unset, that of "
        "its training.",
        at_least=0,
        refused=always("on a model that is no segmenter"),
    )

    def check(self) -> None:
        super().check()
        if self.end_point:
            self.refuse(["threshold", "reject", "explain"], "with --end_point")


_UNREAD = when(
    lambda options: (options.checkpoint or options.pretrained) and not options.quantize,
    "with --checkpoint_path and without --quantize",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierExport(Model, OthersWeights, LargePhotos, Rejection, Export):
    """Exports any task's model with its weights, or a classifier without them for freeze_graph."""

    example = "--checkpoint_path=runs/a --format=tflite --output_file=model.tflite"
    may_lack_weights = True

    batch_size: int | None = flag(
        None,
        "Unset, the export takes batches of any size.",
        at_least=1,
        at_most=limits.BATCH_SIZE,
        idle=when(lambda o: o.format == "keras", "in a Keras export"),
    )
    quantize: bool = flag(False, "TFLite becomes int8. The other formats get fake quantisation.")
    mediapipe: bool = flag(
        False,
        "TFLite takes plain pixels and gives probabilities, as MediaPipe's ImageClassifier needs.",
        refused=when(lambda o: o.format != "tflite", "without --format=tflite"),
    )
    dataset_dir: str = flag(
        "",
        "The images that --quantize calibrates on. Without a checkpoint, it gives the classes.",
        idle=_UNREAD,
    )
    dataset_name: str | None = redefault(
        Data,
        "dataset_name",
        "imagenet",
        help="The kind of that data. Each of slim's five gives its classes by its name alone.",
        idle=_UNREAD,
    )
    dataset_split_name: str | None = flag(
        "train", "The split that --quantize calibrates on.", automatic=True, idle=_UNREAD
    )
    is_training: bool = flag(False, "Writes a GraphDef without weights in training mode.")
    is_video_model: bool = flag(False, "The input is clips: [batch, frames, height, width, depth].")
    num_frames: int | None = flag(
        None,
        "The frames of a clip.",
        at_least=1,
        at_most=limits.FRAMES,
        idle=without("is_video_model"),
    )

    @property
    def fixed_batch_size(self) -> int | None:
        return self.batch_size

    def check(self) -> None:
        super().check()
        if self.mediapipe:
            self.refuse(["threshold", "reject", "batch_size"], "with --mediapipe")
        if self.is_video_model and not self.num_frames:
            raise UserError("--is_video_model needs the length of a clip. Add --num_frames.")
        if self.checkpoint or self.pretrained:
            if self.is_training:
                raise UserError(
                    "--is_training writes no weights. Leave it or --checkpoint_path out."
                )
        elif self.format != "graphdef":
            raise UserError(f"--format={self.format} needs weights. Add --checkpoint_path.")
        elif self.moving_average_decay or self.checkpoint_scope:
            flag = "--checkpoint_scope" if self.checkpoint_scope else "--moving_average_decay"
            raise UserError(f"{flag} picks weights. Add --checkpoint_path.")
