"""The report of a multi-label or a regression model."""

import itertools
from collections.abc import Iterable
from typing import Any

from slimtrain.report import class_page, page, thumbnails


def write(
    directory: str, subject: page.Subject, misses: Iterable[tuple[int, str, str]], **values: Any
) -> str:
    """Writes the page, and returns its path.

    Args:
        misses: Each wrong example's index, label and prediction, the worst first.
        **values: The rest of what the template shows.
    """
    source = subject.source
    cards = [
        (source.name_of(i), thumbnails.from_example(source, i), truth, answer)
        for i, truth, answer in itertools.islice(misses, class_page.MOST_MISTAKES)
    ]
    return page.write(directory, "columns.html", subject, misses=cards, **values)
