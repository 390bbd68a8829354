"""Divides data that has no split for validation: into a share that is held back, or into folds.

Each example has a hash between 0 and 1 that depends on nothing but itself. A group, such as some
near-duplicates or one patient's images, goes by the hash of one member, and is held back if that is
below the share. So adding or removing other groups does not move it. The one exception is that
every class gets at least one group for training and one for validation.
"""

import hashlib
import os
import re
import unicodedata

import numpy as np

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets.reader import Reader
from slimtrain.datasets.source import CameraSource, Source
from slimtrain.datasets.splits import duplicates
from slimtrain.datasets.splits.image_set import ImageSet
from slimtrain.datasets.vector_sources import TagSource
from slimtrain.errors import UserError

_LAST_NUMBER = re.compile(r"(.*\D|)(\d{1,18})(\D*)", re.DOTALL)
# The multiples of the golden ratio fill the unit interval more evenly than any others.
_GOLDEN = 0x9E3779B97F4A7C15
_WHOLE = 1 << 64


def share(source: Source, groups: np.ndarray, fraction: float, root: str) -> np.ndarray:
    """Returns for each example whether it is in the share of its class that is held back.

    Args:
        source: The examples.
        groups: A number for each. Those with the same one stay together.
        fraction: The share.
        root: The folder from which the files are named for their hashes.
    """
    hashes, strata = _group_hashes(source, groups, root), source.strata
    if isinstance(source, TagSource):
        # With an image of each rare tag, far more than the share would be held back.
        strata = np.where(_counts(strata) * fraction < 1, -1, strata)
    # A group that is more than the whole share is held back only for want of a smaller one.
    hashes = np.where(_counts(groups) > max(fraction * len(groups), 1), hashes + 1, hashes)
    # Training cannot do without a group that is most of a class.
    is_needed = duplicates.shares(groups, strata) > max(0.5, fraction)
    order = np.lexsort((hashes + 2 * is_needed, strata))
    starts = np.unique(strata[order], return_index=True)[1]
    firsts, lasts = order[starts], order[np.append(starts[1:], len(order)) - 1]
    is_held = ((hashes < fraction) | np.isin(groups, groups[firsts])) & ~is_needed
    is_held &= ~np.isin(groups, groups[lasts[np.logical_and.reduceat(is_held[order], starts)]])
    if not is_held.any():
        raise UserError(
            f"no class in {source.description} has two images that are not near-duplicates or of "
            "one group, so none can be held back. Add images, or leave --validation_fraction out."
        )
    if is_held.mean() > 1.5 * fraction:
        log.info("Holding back %.0f%%, so that each class has a part in it.", 100 * is_held.mean())
    return is_held


def folds(source: Source, groups: np.ndarray, count: int, root: str) -> np.ndarray:
    """Returns each example's fold, from 0 to `count` less 1. The other arguments are `share`'s.

    The largest groups come first, and each goes to the fold that has the least of its classes.
    """
    _, firsts, groups, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    if len(sizes) < count:
        raise UserError(
            f"{source.description} cannot make {count} folds: its images are of "
            f"{errors.counted(len(sizes), 'group')}. Ask for fewer."
        )
    hashes = _group_hashes(source, groups, root)[firsts]
    _, strata, totals = np.unique(source.strata, return_inverse=True, return_counts=True)
    members = np.split(strata[np.argsort(groups, kind="stable")], np.cumsum(sizes)[:-1])
    loads, lengths = np.zeros((len(totals), count)), np.zeros(count, int)
    fold_of = np.empty(len(sizes), int)
    for group in np.lexsort((hashes, strata[firsts], -sizes)):
        own = members[group]
        fold_of[group] = fold = np.lexsort((lengths, (1 / totals[own] ** 2) @ loads[own]))[0]
        np.add.at(loads[:, fold], own, 1)
        lengths[fold] += len(own)
    return fold_of[groups]


def as_before(
    source: Source, groups: np.ndarray, is_held: np.ndarray, held: ImageSet, trained: ImageSet
) -> tuple[np.ndarray, np.ndarray]:
    """Returns which examples a resumed run trains on, and which it holds back.

    If the choice now falls on other images than it `held`, as after renaming, those are held back
    again. What has since joined their groups is in neither part.
    """
    was_held = held.copies_in(source.reader)
    if _are_the_same(source, is_held, was_held):
        return ~is_held, is_held
    if not was_held.any():
        raise UserError(
            f"{source.description} has none of the images that the run held back. Give it its own "
            "data, or train into a new folder."
        )
    log.info("Holding back the same images as before: %d are there.", was_held.sum())
    is_left = ~was_held & (trained.copies_in(source.reader) | ~np.isin(groups, groups[was_held]))
    if count := (~is_left & ~was_held).sum():
        log.info("Left out: %s of their groups.", errors.counted(count, "further image"))
    return is_left, was_held


def same_fold(source: Source, is_held: np.ndarray, held: ImageSet, trained: ImageSet) -> np.ndarray:
    """Returns which examples the resumed run of a fold validates on. It cannot follow a change."""
    if not held:
        # Release 0.2.0 recorded only those that a fold trained on.
        untrained = ~trained.copies_in(source.reader)
        return untrained if untrained.any() else is_held
    if not _are_the_same(source, is_held, held.copies_in(source.reader)):
        raise UserError(
            f"some of {source.description} were added, removed, renamed or relabelled since the "
            "folds were drawn, and all the folds must divide the same images. To cross-validate on "
            "the data as it is now, give the same command a new folder to train into."
        )
    return is_held


def parts(source: Source, is_left: np.ndarray, is_held: np.ndarray) -> tuple[Source, Source]:
    """Returns what is left for training, and what is held back."""

    def part(is_in: np.ndarray, split: str, words: str) -> Source:
        description = f"the part of {source.description} that is {words}"
        return source.subset(np.flatnonzero(is_in), description=description, split=split)

    return (
        part(is_left, source.split or "train", "left for training"),
        part(is_held, "validation", "held back"),
    )


def _are_the_same(source: Source, ones: np.ndarray, others: np.ndarray) -> bool:
    """Whether two choices of examples have the same readable images."""
    digests = source.reader.fingerprints()["digest"]
    return not np.setxor1d(digests[ones], digests[others]).any()


def _counts(kinds: np.ndarray) -> np.ndarray:
    """Returns for each example how many are of its kind."""
    _, places, counts = np.unique(kinds, return_inverse=True, return_counts=True)
    return counts[places]


def _group_hashes(source: Source, groups: np.ndarray, root: str) -> np.ndarray:
    """Returns the hash of each example's group."""
    if isinstance(source, CameraSource):
        raise UserError(
            f"{source.description} cannot be divided by class, to hold some back or into folds. "
            "Leave --validation_fraction, or the flag that needs folds, out."
        )
    hashes = _hashes(source.reader, root)
    # The later digits choose the member. By the least hash, large groups would all be held back.
    order = np.lexsort((hashes, hashes * (1 << 16) % 1, groups))
    return hashes[order[np.searchsorted(groups[order], groups)]]


def _hashes(reader: Reader, root: str) -> np.ndarray:
    if (checksums := reader.checksums()) is not None:
        # A record has no name, and its place changes when the data is converted again.
        return checksums / (1 << 32)
    given, absolute = os.path.join(root, ""), os.path.join(os.path.abspath(root), "")
    names = (reader.name_of(index) for index in range(len(reader)))
    hashes = (_name_hash(name.removeprefix(given).removeprefix(absolute)) for name in names)
    return np.fromiter(hashes, float, len(reader))


def _name_hash(name: str) -> float:
    """As good as random, except that names which count up get evenly spread hashes."""
    name, number = unicodedata.normalize("NFC", name).removeprefix("./"), 0
    if match := _LAST_NUMBER.fullmatch(name):
        name, number = f"{match[1]}#{match[3]}", int(match[2])
    digest = hashlib.blake2b(name.encode(errors="surrogateescape"), digest_size=8).digest()
    return (int.from_bytes(digest) + number * _GOLDEN) % _WHOLE / _WHOLE
