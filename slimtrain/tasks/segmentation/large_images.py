"""`--largest_side`: a net knows things only at about the size at which it has seen them."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from slimtrain import datasets
from slimtrain.console import log
from slimtrain.datasets.readers import decoding
from slimtrain.datasets.readers.store import UnreadableError
from slimtrain.errors import UserError
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.evaluation.pixel_labeller import MOST_PIXELS
from slimtrain.flags import Draft, Layer
from slimtrain.flags.draft import Completed, Values
from slimtrain.flags.segmentation import SegmentationPrediction, SegmentationTraining
from slimtrain.preprocessing import deeplab
from slimtrain.tasks.option_sources import Setting
from slimtrain.tasks.weights import Weights

_SAMPLES = 128
# For weights that do not tell their images' size: DeepLab's usual crop, and how many crops long
# an image may be before it is surely larger than those. Cityscapes' are just within that.
_USUAL_SIDE, _MOST_CROPS = 513, 4


def sizes(source: datasets.Source) -> np.ndarray:
    """Returns the height and the width of images from all over a source."""
    assert isinstance(source, datasets.SegmentationSource)
    store, found = source.reader.store, []
    for index in np.unique(np.linspace(0, source.num_examples - 1, _SAMPLES, dtype=int)).tolist():
        with contextlib.suppress(UnreadableError):
            found.append(decoding.size_of(store.fetch_slowly(index), upright=store.upright))
    if not found:
        raise UserError(f"the images of {source.description} cannot be read. Run check_data.")
    return np.array(found)


def data_size(draft: Draft[SegmentationTraining], setting: Setting) -> Values:
    """Returns the size of a run's images, and unless it resizes them, their longest side."""
    options = draft.options
    is_limited = "largest_side" in draft or _resizes(options)
    if is_limited and "data_size" in draft:
        return {}
    size = sizes(setting.source(options)).max(0).tolist()
    side = {} if is_limited else {"largest_side": max(*size, *options.crop_size)}
    return {"data_size": size} | side


def resized(options: Any, size: np.ndarray) -> np.ndarray:
    """Returns the size at which the net sees an image of this height and width, unpadded."""
    if _resizes(options):
        limits = options.min_resize_value, options.max_resize_value, options.resize_factor
        return deeplab.size_in_range(size.astype(int), *limits).numpy()
    return (size * min((options.largest_side or np.inf) / size.max(), 1) + 0.5).astype(int)


def side_of_the_run(draft: Draft[Any], weights: Weights) -> Values:
    """An image that fits the crop stays as it is, as in DeepLab."""
    options, is_stated = draft.options, draft.options.is_users("crop_size")
    recorded = weights.run.values_of(SegmentationTraining, ["largest_side"]) if weights.run else {}
    side, is_loose = recorded.get("largest_side"), draft.program is SegmentationPrediction
    if side is None or _resizes(options) or (is_loose and is_stated):
        return {}
    return {"largest_side": max(side, *options.crop_size) if side and is_stated else side}


def side_for_loose_images(draft: Draft[Any], _: Weights) -> Values:
    """`predict` scales to `--image_size`, or else guesses the size of the training images."""
    options, crop = draft.options, max(draft.options.crop_size)
    if draft.program is not SegmentationPrediction:
        return {}
    if options.is_users("crop_size") and options.min_resize_value:
        raise UserError(
            f"--min_resize_value={options.min_resize_value} sets the size of this model's images. "
            "In place of --image_size, give --model_options=min_resize_value=N."
        )
    if options.is_users("crop_size"):
        return {"largest_side": crop}
    guess = max(crop, _USUAL_SIDE)
    is_settled = _resizes(options) or "largest_side" in draft
    return {} if is_settled else {"largest_side": guess, "spared_side": _MOST_CROPS * guess}


def crop_for_tflite(draft: Draft[Any], weights: Weights) -> Values:
    """A TFLite model has one size. Unless the user names it, it holds the run's images whole."""
    options, run = draft.options, weights.run
    if draft.get("format") != "tflite" or not run:
        return {}
    # Earlier releases recorded only the longer side, if that.
    recorded = draft.add(Layer.RUN, run.values_of(SegmentationTraining, ["data_size"]))
    size = np.array(recorded.get("data_size") or [options.largest_side or 0] * 2)
    if not size.any() or not (options.largest_side or _resizes(options)):
        return {}
    size = np.maximum(resized(options, size), options.crop_size)
    if not options.is_users("crop_size") and size.prod() <= MOST_PIXELS:
        return {"crop_size": Completed(tuple(size.tolist()))}
    if (size > options.crop_size).any():
        log.warning(
            "the run's images have to be scaled down to fit this export, which costs accuracy. "
            "--crop_size=%d,%d would hold them.",
            *size,
        )
    return {}


def _resizes(options: Any) -> bool:
    return bool(options.min_resize_value or options.max_resize_value)


def telling(
    labelled: Iterable[tuple[Arrays, np.ndarray]], options: SegmentationTraining
) -> Iterator[tuple[Arrays, np.ndarray]]:
    """Passes the examples on, and says so at the first that was scaled down."""
    side = options.largest_side or 0
    is_told = not side or options.is_users("largest_side")
    for example, labels in labelled:
        if not is_told and example["original_size"].max() > max(side, options.spared_side):
            is_told = True
            guess = ", which is a guess at the size of the training images"
            (log.warning if options.spared_side else log.info)(
                "Large images are scaled down to a longer side of %d%s. --largest_side sets that, "
                "and at 0 keeps their scale.",
                *(side, guess if options.spared_side else ""),
            )
        yield example, labels
