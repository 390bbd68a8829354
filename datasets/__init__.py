"""Datasets, their splits, and the one `tf.data` pipeline that feeds training and evaluation."""

from slimtrain.datasets import dataset_factory  # noqa: F401
from slimtrain.datasets.dataset import Dataset, Request
from slimtrain.datasets.open_data import (
    has_held_out_split,
    open_dataset,
    open_segmentation,
    open_split,
    open_splits,
)
from slimtrain.datasets.pipeline import Transform, evaluation_input, training_input
from slimtrain.datasets.reader import Reader
from slimtrain.datasets.readers.image_files import ImageFiles, open_files
from slimtrain.datasets.readers.store import Example, UnreadableError
from slimtrain.datasets.registry import register
from slimtrain.datasets.segmentation.masked_images import SegmentationSource
from slimtrain.datasets.source import CameraSource, Source
from slimtrain.datasets.spec import DataSpec, SplitSpec
from slimtrain.datasets.targets import Classes, Identities, Masks, Tags, Targets, Values
from slimtrain.datasets.vector_sources import TagSource, ValueSource

__all__ = [
    "CameraSource",
    "Classes",
    "DataSpec",
    "Dataset",
    "Example",
    "Identities",
    "ImageFiles",
    "Masks",
    "Reader",
    "Request",
    "SegmentationSource",
    "Source",
    "SplitSpec",
    "TagSource",
    "Tags",
    "Targets",
    "Transform",
    "UnreadableError",
    "ValueSource",
    "Values",
    "evaluation_input",
    "has_held_out_split",
    "open_dataset",
    "open_files",
    "open_segmentation",
    "open_split",
    "open_splits",
    "register",
    "training_input",
]
