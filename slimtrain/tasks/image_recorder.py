"""Takes the fingerprints of a run's images while it trains, and writes them to its folder."""

import functools
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

from slimtrain import datasets, learning
from slimtrain.console import log
from slimtrain.datasets.splits.image_set import ImageSet
from slimtrain.tasks import run_images, splits
from slimtrain.tasks.run_images import RunImages
from slimtrain.tasks.task import Task


class ImageRecorder:
    """Reads on another thread, from the first request on.

    Args:
        task: What is trained.
        dataset: The run's data.
        source: The examples that it trains on.
        validation: Those that it validates on, if it does.
    """

    def __init__(
        self,
        task: Task[Any],
        dataset: datasets.Dataset,
        source: datasets.Source,
        validation: datasets.Source | None,
    ) -> None:
        self._task, self.dataset = task, dataset
        self.source, self.validation = source, validation
        self._thread = ThreadPoolExecutor(1)
        self._written: Future[None] | None = None
        more = task.run.unlabeled.num_examples if task.run.unlabeled else 0
        self.is_quick = source.num_examples + more <= splits.QUICK_TO_READ

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._thread.shutdown(wait=self.is_quick, cancel_futures=not self.is_quick)

    def images(self) -> RunImages:
        """Waits until they are known, and returns them."""
        if not (self.is_quick or self._images.done()):
            log.info("Waiting for the fingerprints of the images, which are taken only once.")
        return self._images.result()

    def record(self, directory: str) -> None:
        """Has them written to a folder once they are known."""
        images = self._images
        self._written = self._thread.submit(lambda: images.result().write(directory))

    def hook(self) -> learning.Hook:
        """Returns what keeps a run from ending before they are written."""
        has_no_steps = self._task.options.max_number_of_steps == 0
        return learning.Hook(self._wait, sys.maxsize, calibrated=False, at_start=has_no_steps)

    def _wait(self, run: learning.Run) -> None:
        if self._written:
            self.images()
            self._written.result()

    @functools.cached_property
    def _images(self) -> Future[RunImages]:
        return self._thread.submit(self._read)

    def _read(self) -> RunImages:
        source, weights = self.source, self._task.weights
        held = splits.held_back(self.dataset, self._task.options)
        trained, held_back = ImageSet.read(source.reader), ImageSet()
        if held:
            held_back = ImageSet.read(held.reader)
        # What a teacher has learned or labelled reaches the student too.
        if unlabeled := self._task.run.unlabeled:
            trained |= ImageSet.read(unlabeled.reader)
        teacher = self._task.run.teacher
        if theirs := teacher and teacher.weights and teacher.weights.images:
            trained |= theirs.trained
        if weights and (before := weights.images):
            trained = before.trained | trained
            held_back = before.held_back if weights.is_resumed else held_back
        examples = map(run_images.examples, (source, self.validation))
        return RunImages(trained, held_back, *examples)
