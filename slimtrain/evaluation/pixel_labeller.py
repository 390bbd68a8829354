"""Segments images of any size, in tiles if they are too large for memory."""

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from slimtrain import datasets
from slimtrain.console import progress_bar
from slimtrain.errors import UserError
from slimtrain.evaluation.inference import Inference
from slimtrain.evaluation.one_pass import Arrays
from slimtrain.model_deploy import DeploymentConfig

# Those of Cityscapes' images as DeepLab pads them, which it scored in one piece.
MOST_PIXELS = 1025 * 2049
LEAST_TILE = 513
# Neighbours share at least this much of a side, and each keeps the half that is nearer its middle.
_OVERLAP = 1 / 4

Labelled = Iterator[tuple[Arrays, np.ndarray]]


class _Span(NamedTuple):
    """A tile along one axis: what it reads, what it fills, and which part of itself that is."""

    read: slice
    filled: slice
    own: slice


class PixelLabeller:
    """Runs `label(images)`, which gives `labels` and `is_finite`, on images of any size.

    Neighbours of one size share a batch. None is padded to fit another, which would change the
    features of the whole image. One with more than `MOST_PIXELS`, and more than `crop_size` holds,
    goes in tiles of that size.
    """

    def __init__(
        self,
        label: Callable[[tf.Tensor], dict[str, tf.Tensor]],
        crop_size: tuple[int, int],
        *,
        batch_size: int = 1,
        config: DeploymentConfig | None = None,
        jit_compile: bool = False,
        deterministic: bool = True,
    ) -> None:
        self._inference = Inference(
            label, config, any_size=True, jit_compile=jit_compile, deterministic=deterministic
        )
        self._crop_size, self._batch_size = crop_size, batch_size
        self._shard = (config.worker_index, config.num_workers) if config else (0, 1)

    def __call__(self, images: tf.Tensor) -> np.ndarray:
        """Returns the labels of one batch."""
        return next(self._inference([images]))["labels"]

    def over(
        self, source: datasets.Source, transform: datasets.Transform
    ) -> Callable[[], Labelled]:
        """Returns a function that makes one pass over this worker's share of the source.

        It yields each readable example, and the labels for its "image". All passes share one
        pipeline, since TensorFlow keeps a part of each that it has traced.
        """
        share = datasets.evaluation_input(
            source, lambda example, _: example, batch_size=1, shard=self._shard
        ).unbatch()
        # The pipeline holds several images ahead, so they become floats only as they leave it.
        prepare = tf.function(
            lambda example: transform(example, tf.zeros(2, tf.int64)),
            input_signature=[share.element_spec],
            autograph=False,
        )

        def examples() -> Iterator[Arrays]:
            for example in share:
                # Not `numpy()`, which copies.
                yield {name: np.asarray(memoryview(x)) for name, x in prepare(example).items()}

        return lambda: self._labelled(source, examples())

    def _labelled(self, source: datasets.Source, examples: Iterable[Arrays]) -> Labelled:
        begun: collections.deque[list[Arrays]] = collections.deque()

        def pieces() -> Iterator[tf.Tensor]:
            for batch in self._batches(examples):
                begun.append(batch)
                for rows, columns in self._tiles(batch):
                    yield tf.constant(
                        np.stack([e["image"][rows.read, columns.read] for e in batch])
                    )

        with (
            source.explaining_errors(),
            progress_bar("Images", source.num_examples, "image") as bar,
        ):
            for first in (results := self._inference(pieces())):
                batch = begun.popleft()
                labels = self._joined(batch, itertools.chain([first], results))
                yield from zip(batch, labels, strict=True)
                bar.update(len(batch))

    def _batches(self, examples: Iterable[Arrays]) -> Iterator[list[Arrays]]:
        for _, alike in itertools.groupby(examples, lambda example: example["image"].shape):
            while batch := list(itertools.islice(alike, self._batch_size)):
                yield batch

    def _tiles(self, batch: list[Arrays]) -> list[tuple[_Span, ...]]:
        size = batch[0]["image"].shape[:2]
        is_whole = math.prod(size) <= max(MOST_PIXELS, math.prod(self._crop_size))
        tile = size if is_whole else [max(side, LEAST_TILE) for side in self._crop_size]
        return list(itertools.product(*map(_spans, size, tile)))

    def _joined(self, batch: list[Arrays], results: Iterator[Arrays]) -> np.ndarray:
        labels = np.empty((len(batch), *batch[0]["image"].shape[:2]), np.int32)
        for rows, columns in self._tiles(batch):
            if not (result := next(results))["is_finite"].all():
                raise UserError("the model's logits are not finite. Use an earlier checkpoint.")
            labels[:, rows.filled, columns.filled] = result["labels"][:, rows.own, columns.own]
        return labels


def _spans(length: int, tile: int) -> list[_Span]:
    spare = max(length - tile, 0)
    count = 1 + math.ceil(spare / (tile * (1 - _OVERLAP)))
    starts = np.linspace(0, spare, count).round().astype(int).tolist()
    seams = [0, *((a + tile + b) // 2 for a, b in itertools.pairwise(starts)), length]
    return [
        _Span(slice(start, start + tile), slice(first, end), slice(first - start, end - start))
        for start, (first, end) in zip(starts, itertools.pairwise(seams), strict=True)
    ]
