import numpy as np
from PIL import Image

from slimtrain.flags.draft import Command, Draft
from slimtrain.flags.segmentation import SegmentationTraining


def tiny_flags(dataset_dir, train_logdir):
    """A run of the smallest net, with all that has state."""
    return {
        "dataset_dir": dataset_dir,
        "train_logdir": train_logdir,
        "model_variant": "jitnet",
        "filter_depth_multiplier": 0.05,
        "train_crop_size": "33,33",
        "train_batch_size": 4,
        "training_number_of_steps": 6,
        "base_learning_rate": 0.05,
        "top_k_percent_pixels": 0.5,
        "hard_example_mining_step": 4,
        "moving_average_decay": 0.9,
        "log_steps": 1,
        "seed": 3,
    }


def training_options(flags):
    return Command(flags).begin(Draft(SegmentationTraining)).options


def pixels(path):
    return np.array(Image.open(path))
