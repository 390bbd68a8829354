"""Finds copies and near-duplicates by their fingerprints, in time that grows as their number does.

Near-duplicates, such as resized, recompressed or mirrored images and neighbouring frames, have
nearly the same pattern. A chain of them, such as a clip, is one group. The distance of two patterns
is 1 less their correlation. What counts as near depends on the other images: among photos a
distance of 0.2 is rare, and among digits or X-rays it is usual.
"""

import hashlib
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from slimtrain import errors
from slimtrain.console import log
from slimtrain.datasets import scans
from slimtrain.datasets.splits.fingerprints import LENGTH

# Within the first distance two images are near-duplicates, whatever the others are like. Chains
# are tried with links of up to each of the further ones.
_DISTANCES = (0.01, 0.025, 0.05, 0.1, 0.2)
# A chain's links may be this long, times the squared distance of the fifth nearest other chain.
# So its own length has no say.
_REACH, _NEIGHBOUR = 0.6, 5
# To keep unrelated images together does little harm, and to refuse a score for them does more. So
# scoring goes by tight groups, within this share of the distances.
_TIGHT = 0.5
# Images are compared within buckets of alike ones, which are drawn so many times.
_BUCKET, _DRAWS = 1024, 8
_COMPARED_WHOLE = 4 * _BUCKET
# A group with this share of a class is what the class looks like.
_WHOLE_CLASS = 0.95
# In scoring, where there are fewer labels to go by, this share is most of a class or of a group.
_MOST = 0.8
_FEWEST_IN_A_SCENE = 5
# With a channel so many levels off, an image shows the same shape in another colour.
_OTHER_COLOUR = 48
_CACHE_VERSION = 1


def copies(fingerprints: np.ndarray) -> np.ndarray:
    """Returns a number for each image, which those with the same pixels share."""
    digests = fingerprints["digest"]
    # An image that cannot be read is a copy of none.
    keys = np.where(digests, digests, np.arange(len(digests), dtype=np.uint64))
    return np.unique(keys, return_inverse=True)[1]


def groups(fingerprints: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Returns a number for each image, which its copies and its near-duplicates share.

    Under a fixed camera every image is a near-duplicate of the others, and so is every new one.
    So if most of the data is in groups that are a whole class, only their copies stay together.
    """
    same = copies(fingerprints)
    near, _ = _near(fingerprints, same)
    fills = shares(near, strata) > _WHOLE_CLASS
    if 2 * fills.sum() <= len(near) or len(set(near[fills])) == len(set(same[fills])):
        return near
    log.warning(
        "nearly all the images of a class look alike, so they are not taken for near-duplicates. "
        "If they are frames of one clip, a score on some of them says little: add other clips."
    )
    return np.where(fills, near.max() + 1 + same, near)


def seen(
    trained: np.ndarray, scored: np.ndarray, strata: np.ndarray, warns: bool = True
) -> np.ndarray:
    """Returns for each `scored` image whether it is a copy or a near-duplicate of a `trained` one.

    A group does not count if it shows only what the data looks like, as under a fixed camera: if
    it is most of a class on both sides, or has several labels. `strata` are the scored images'.
    """
    both, count = np.concatenate([trained, scored]), len(trained)
    same = copies(both)
    loose, tight = _near(both, same)
    is_copy = np.isin(same[count:], same[:count])
    # The range of each group's trained colours, which is empty if it has no trained image.
    low, high = (np.full((tight.max() + 1, 3), x) for x in (np.inf, -np.inf))
    np.minimum.at(low, tight[:count], trained["colour"])
    np.maximum.at(high, tight[:count], trained["colour"])
    gaps = np.maximum(low[tight[count:]] - scored["colour"], scored["colour"] - high[tight[count:]])
    is_near = gaps.max(1) < _OTHER_COLOUR
    theirs, ours = loose[:count], loose[count:]
    sizes, trained_sizes = np.bincount(ours), np.bincount(theirs, minlength=ours.max() + 1)
    group, members, in_class = _cells(ours, strata)
    # The trained images have no labels here. The classes should have roughly the same shares there.
    is_class = members > _MOST * in_class
    is_class &= 2 * trained_sizes[group] / count > in_class / len(ours)
    is_pure = (members >= _MOST * sizes[group]) | (sizes[group] < _FEWEST_IN_A_SCENE)
    is_usual = np.isin(ours, group[is_class]) | ~np.isin(ours, group[is_pure])
    if warns and (alike := (is_near & is_usual & ~is_copy).sum()):
        log.warning(
            "the training data has look-alikes of %s, as it would under a fixed camera, so they "
            "count as unseen. If they are frames of clips that were trained on, the score is too "
            "high: score other clips.",
            errors.counted(alike, "scored image"),
        )
    return is_copy | (is_near & ~is_usual)


def shares(groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Returns for each example the largest share that its group has of any stratum."""
    group, members, in_class = _cells(groups, strata)
    largest = np.zeros(groups.max() + 1)
    np.maximum.at(largest, group, members / in_class)
    return largest[groups]


def joined(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the groups in which examples are together that are so in either of two groupings."""
    start = ones.max() + 1
    return _components(ones, start + others, start + others.max() + 1)[ones]


def _cells(groups: np.ndarray, strata: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each group and stratum that meet: the group, their examples, and all of the stratum's."""
    _, strata, sizes = np.unique(strata, return_inverse=True, return_counts=True)
    cells, counts = np.unique(groups * len(sizes) + strata, return_counts=True)
    return cells // len(sizes), counts, sizes[cells % len(sizes)]


def _near(fingerprints: np.ndarray, same: np.ndarray) -> np.ndarray:
    """Returns a row of groups and one of tight ones. The images' order and copies have no say."""
    patterns = fingerprints["pattern"][np.unique(same, return_index=True)[1]]
    found = np.tile(np.arange(len(patterns)) + len(patterns), (2, 1))
    patterns = patterns[has_pattern := patterns.any((1, 2))]
    if len(patterns) > _COMPARED_WHOLE:
        key = _CACHE_VERSION, hashlib.sha256(patterns.data).hexdigest()
        found[:, has_pattern] = scans.cached("duplicates", key, lambda: _chains(patterns))
    elif len(patterns):
        found[:, has_pattern] = _chains(patterns)
    return found[:, same]


def _chains(patterns: np.ndarray) -> np.ndarray:
    """Joins the patterns of each chain that stands apart from the others."""
    surely, *further = _DISTANCES
    ones, others, lengths = _links(patterns, further[-1])
    kept = np.tile(lengths < surely, (2, 1))
    for distance in further:
        is_short = lengths < distance
        chains = _components(ones[is_short], others[is_short], len(patterns))
        longest = np.zeros(chains.max() + 1)
        np.maximum.at(longest, chains[ones[is_short]], lengths[is_short])
        gaps = _gaps(patterns[np.unique(chains, return_index=True)[1]], longest >= surely)
        reach = np.minimum(_REACH * gaps**2, further[-1])
        kept |= is_short & (longest < np.outer((1, _TIGHT), reach))[:, chains[ones]]
    return np.stack([_components(ones[x], others[x], len(patterns)) for x in kept])


def _links(patterns: np.ndarray, distance: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns both ends and the length of the shortest links that join all within the distance."""
    found = []
    for bucket in _buckets(patterns, _DRAWS):
        distances = _distances(patterns[bucket], patterns[bucket])
        ones, others = np.divmod(np.flatnonzero(distances < distance), len(bucket))
        ones, others = ones[ones < others], others[ones < others]
        # A clip has too many near pairs to keep. A sparse matrix has no room for a length of 0.
        lengths = distances[ones, others].clip(1e-6)
        graph = sparse.coo_matrix((lengths, (ones, others)), distances.shape)
        tree = sparse.csgraph.minimum_spanning_tree(graph).tocoo()
        found.append((bucket[tree.row], bucket[tree.col], tree.data))
    ones, others, lengths = map(np.concatenate, zip(*found, strict=True))
    return ones, others, lengths


def _gaps(patterns: np.ndarray, is_wanted: np.ndarray) -> np.ndarray:
    """Returns how far some patterns are from their `_NEIGHBOUR`th nearest, or 1 with no other."""
    gaps = np.ones(len(patterns))
    for bucket in _buckets(patterns, 1) if is_wanted.any() and len(patterns) > 1 else ():
        wanted, rank = bucket[is_wanted[bucket]], min(_NEIGHBOUR, len(bucket) // 2)
        distances = _distances(patterns[wanted], patterns[bucket])
        gaps[wanted] = np.partition(distances, rank, axis=1)[:, rank]
    return gaps


def _buckets(patterns: np.ndarray, draws: int) -> Iterator[np.ndarray]:
    """Yields sets of alike patterns: the leaves of so many random projection trees."""
    if len(patterns) <= _COMPARED_WHOLE:
        yield np.arange(len(patterns))
        return
    # A pattern and its mirror image must fall together.
    points = np.hstack([_half(patterns, 0), np.abs(_half(patterns, 1))])
    random, stack = np.random.default_rng(0), [np.arange(len(points))] * draws
    while stack:
        if len(bucket := stack.pop()) <= _BUCKET:
            yield bucket
        else:
            one, other = points[random.choice(bucket, 2, replace=False)]
            order = np.argsort(points[bucket] @ (one - other), kind="stable")
            stack += np.array_split(bucket[order], 2)


def _distances(ones: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns the distance of each pair, with one of the two mirrored if that is less."""
    # A mirror changes the sign of every other column.
    products = np.abs(_half(ones, 1) @ _half(others, 1).T)
    products += _half(ones, 0) @ _half(others, 0).T
    products -= np.square(ones, dtype=np.float32).sum((1, 2))[:, None] / 2
    products -= np.square(others, dtype=np.float32).sum((1, 2)) / 2
    products /= -(LENGTH**2)
    return products


def _half(patterns: np.ndarray, first: int) -> np.ndarray:
    """Returns every other column of each pattern, as one row."""
    return patterns[:, :, first::2].reshape(-1, 32).astype(np.float32)


def _components(ones: np.ndarray, others: np.ndarray, count: int) -> np.ndarray:
    links = sparse.coo_array((np.ones(len(ones), bool), (ones, others)), (count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1].astype(np.int64)
