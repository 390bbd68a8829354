"""From the segmenter's options to DeepLab's model, and to one clone's batch."""

import keras

from slimtrain import nets, quantization
from slimtrain.console import log
from slimtrain.errors import UserError
from slimtrain.flags import Draft
from slimtrain.flags.draft import Values
from slimtrain.flags.segmentation import SegmentationTraining
from slimtrain.flags.segmentation_model import Net
from slimtrain.tasks.option_sources import Setting

BATCH_NORM_FLAGS = ("fine_tune_batch_norm", "batch_norm_decay")


def build(options: SegmentationTraining, num_classes: int, is_training: bool) -> keras.Model:
    if (delay := options.quantize_delay_step) >= 0 and options.scales != (1.0,):
        raise UserError("a quantised model takes one scale. Drop --quantize_delay_step or them.")
    arguments = options.pick([*Net.declarations(), *BATCH_NORM_FLAGS])
    if is_training:
        arguments |= options.pick(["weight_decay", "drop_path_keep_prob"])
        arguments["total_training_steps"] = options.max_number_of_steps
    model = nets.build_segmentation(num_classes=num_classes, crop_size=None, **arguments)
    if delay >= 0 and is_training:
        log.info("Quantising to 8 bits from step %d on.", delay)
    return model if delay < 0 else quantization.quantize(model, delay * is_training)


def clone_batch(draft: Draft[SegmentationTraining], setting: Setting) -> Values:
    """Returns one clone's share of `--train_batch_size`."""
    options, clones = draft.options, setting.replicas.config.num_clones
    if options.train_batch_size % clones:
        raise UserError(
            f"--train_batch_size={options.train_batch_size} cannot be split evenly among {clones} "
            f"clones. Give a multiple of {clones}."
        )
    return {"batch_size": options.train_batch_size // clones}
