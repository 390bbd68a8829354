"""What defines a classifier and its input, apart from the weights."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import keras
import tensorflow as tf

from slimtrain import datasets, nets, preprocessing
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags.classification import ClassifierTraining, Data, Model
from slimtrain.tasks.run_file import RunFile

TASK = "classification"

# The options by which the nets leave out their auxiliary heads, which only training uses.
_AUXILIARY_HEADS = ("create_aux_logits", "use_aux_head")


@dataclasses.dataclass(frozen=True)
class Classifier:
    """A net, its classes, and how an image is prepared for it."""

    model_name: str
    num_classes: int
    image_size: int
    preprocessing_name: str
    channels: int = 3
    class_names: list[str] | None = None
    model_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # The root of the variables' names, where it is not the net's own.
    scope: str | None = None
    # The length of a clip, for a net that takes video.
    frames: int | None = None

    @classmethod
    def of(
        cls,
        options: Model,
        image_size: int | None,
        num_classes: int | None,
        class_names: list[str] | None,
        channels: int,
    ) -> Self:
        """Fills what the flags leave open with the net's own values."""
        spec = nets.spec(options.model_name)
        if spec.frames:
            raise UserError(f"{spec.name} takes video, not images. Train it with the library.")
        if num_classes is None:
            raise UserError("the data has no labels. Give a folder for each class, or records.")
        name = options.preprocessing_name or spec.preprocessing
        preprocessing.family(name)
        return cls(
            options.model_name,
            num_classes,
            image_size or spec.image_size,
            name,
            1 if options.use_grayscale else channels,
            class_names,
            options.model_options or {},
        )

    def __str__(self) -> str:
        head = f"{self.num_classes} classes" if self.num_classes else "no head"
        return (
            f"{self.model_name}, {head}, {self.image_size} pixels, "
            f"{preprocessing.family(self.preprocessing_name)} preprocessing"
        )

    def name_of(self, label: int) -> str:
        return self.class_names[label] if self.class_names else str(label)

    def build(self, weight_decay: float = 0.0, **options: Any) -> keras.Model:
        clip = (self.frames,) if self.frames else ()
        return nets.build(
            self.model_name,
            self.num_classes,
            input_shape=(*clip, self.image_size, self.image_size, self.channels),
            scope=self.scope,
            weight_decay=weight_decay,
            **{**self.model_options, **options},
        )

    def build_for_inference(self, **options: Any) -> keras.Model:
        """Leaves out an auxiliary head, whose shape follows the size of the training images."""
        known = nets.spec(self.model_name).options
        return self.build(**{name: False for name in _AUXILIARY_HEADS if name in known} | options)

    def transform(self, is_training: bool, **arguments: Any) -> datasets.Transform:
        """The arguments go to the family's `preprocess_image`."""
        prepare = preprocessing.get_preprocessing(
            self.preprocessing_name, is_training, use_grayscale=self.channels == 1
        )

        def transform(example: datasets.Example, seed: tf.Tensor) -> datasets.Example:
            image = example["image"]
            if image.shape[-1] == 1 and self.channels == 3:
                image = tf.image.grayscale_to_rgb(image)
            size = self.image_size
            return example | {"image": prepare(image, size, size, seed=seed, **arguments)}

        return transform

    def warn_if_prepared_otherwise(self, origin: RunFile | nets.Published | None) -> None:
        """Weights that learned from one preprocessing score poorly on another, with no error."""
        if isinstance(origin, nets.Published):
            theirs: str | None = origin.preprocessing
        else:
            theirs = origin.flags.get("preprocessing_name") if origin else None
        if theirs and preprocessing.family(theirs) != preprocessing.family(self.preprocessing_name):
            log.warning(
                "these weights were trained with --preprocessing_name=%s, and now get %s. Expect "
                "poor accuracy, or leave the flag out.",
                *(theirs, self.preprocessing_name),
            )


def open_data(options: Data, split: str | None, **arguments: Any) -> datasets.Source:
    """Opens a split. What the user did not state of the data is detected."""
    name = options.stated("dataset_name")
    return datasets.open_split(options.dataset_dir, split, dataset_name=name, **arguments)


def shrunk_and_kept(options: ClassifierTraining, source: datasets.Source) -> datasets.Source:
    """For data that a run reads again and again."""
    cache_bytes = options.image_cache_mib * 2**20
    return datasets.shrunk(source, options.shrink_images_to, cache_bytes=cache_bytes)
