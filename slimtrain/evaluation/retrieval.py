"""Retrieval and re-identification metrics: CMC and mAP."""

import dataclasses

import numpy as np

from slimtrain import errors
from slimtrain.console import log
from slimtrain.errors import UserError

# Queries whose similarities are in memory at once.
_CHUNK = 256


@dataclasses.dataclass(frozen=True)
class RetrievalScores:
    """For each query that has a match: the rank of its first, from 1, and its average precision."""

    first_matches: np.ndarray
    average_precisions: np.ndarray

    def cmc(self, rank: int) -> float:
        """Returns the share of the queries that have a match among their first so many."""
        return float(np.mean(self.first_matches <= rank))

    @property
    def metrics(self) -> dict[str, float]:
        curve = {f"CMC_{rank}": self.cmc(rank) for rank in (1, 5, 10)}
        return {"mAP": float(self.average_precisions.mean()), **curve}


def score_retrieval(
    features: np.ndarray,
    labels: np.ndarray,
    cameras: np.ndarray | None = None,
    is_query: np.ndarray | None = None,
) -> RetrievalScores:
    """Ranks the gallery for each query by cosine similarity. In a tie, the wrong one leads.

    Args:
        features: A row for each example.
        labels: The identity of each.
        cameras: A match from the query's own camera is passed over, as in Market-1501.
        is_query: The rest are the gallery. Without it, each example is sought among all others.
    """
    if not np.isfinite(features).all():
        raise UserError("the model's features are not finite. Score an earlier checkpoint.")
    units = features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)
    everyone = np.arange(len(labels))
    cameras = everyone if cameras is None else cameras
    queries, gallery = (everyone,) * 2 if is_query is None else (everyone[is_query], ~is_query)
    their_units, their_labels, their_cameras = units[gallery], labels[gallery], cameras[gallery]
    found = []
    for start in range(0, len(queries), _CHUNK):
        chunk = queries[start : start + _CHUNK]
        for query, similarities in zip(chunk, units[chunk] @ their_units.T, strict=True):
            same = their_labels == labels[query]
            matches = same & (their_cameras != cameras[query])
            if matches.any():
                found.append(_first_and_precision(similarities[matches], similarities[~same]))
    if not found:
        raise UserError(
            "no query has a match to find. Give two or more images of an identity, from different "
            "cameras if the data has them."
        )
    if lonely := len(queries) - len(found):
        log.warning("leaving out %s with no match.", errors.counted(lonely, "query", "queries"))
    return RetrievalScores(*map(np.array, zip(*found, strict=True)))


def _first_and_precision(right: np.ndarray, wrong: np.ndarray) -> tuple[int, float]:
    hits = np.arange(1, len(right) + 1)
    ranks = hits + np.searchsorted(np.sort(-wrong), np.sort(-right), side="right")
    return int(ranks[0]), float(np.mean(hits / ranks))
