"""Metrics that are means over examples, with confidence intervals and paired tests."""

import dataclasses
import math

import numpy as np

_PERMUTATIONS = 9999


@dataclasses.dataclass(frozen=True, eq=False)
class Mean:
    """The weighted mean of a value that each example has.

    Attributes:
        values: One for each example, such as 1 for a right answer and 0 for a wrong one.
        weights: How much each counts. By default they all count alike.
    """

    values: np.ndarray
    weights: np.ndarray | None = None

    def __float__(self) -> float:
        return float(np.average(self.values, weights=self.weights))

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval: Wilson's for 0 and 1, and else Student's, cut at 0 and at 1 if the
        values keep to those.

        Unequal weights count as fewer examples, by Kish's formula.
        """
        from scipy import stats  # It takes a second to load.

        mean, count = float(self), 1 / np.sum(self._shares**2)
        if np.isin(self.values, (0, 1)).all():
            z = stats.norm.ppf(0.975)
            spread = z * math.sqrt(count * mean * (1 - mean) + z * z / 4)
            ends = (count * mean + z * z / 2 + np.array([-spread, spread])) / (count + z * z)
            return float(max(ends[0], 0)), float(min(ends[1], 1))
        freedom = max(count - 1, 1)
        variance = np.sum(self._shares * (self.values - mean) ** 2) / freedom
        spread = stats.t.ppf(0.975, freedom) * math.sqrt(variance)
        low, high = mean - float(spread), mean + float(spread)
        if self.values.min() < 0:
            return low, high
        return max(low, 0.0), min(high, 1.0) if self.values.max() <= 1 else high

    def chance_of_gap(self, other: "Mean") -> float:
        """Returns the p-value of the difference from another mean over the same examples.

        It is a paired permutation test, which for right and wrong answers is McNemar's.
        """
        from scipy import stats

        gaps = (self.values.astype(float) - other.values) * self._shares
        gaps = gaps[gaps != 0]
        if len(gaps) < 2:
            return 1.0
        if np.ptp(np.abs(gaps)) == 0:
            return float(stats.binomtest(int(np.sum(gaps > 0)), len(gaps)).pvalue)
        arguments = {"permutation_type": "samples", "n_resamples": _PERMUTATIONS, "batch": 100}
        return float(stats.permutation_test((gaps,), np.sum, random_state=0, **arguments).pvalue)

    def taken(self, places: np.ndarray) -> "Mean":
        """Returns the mean over these examples, in this order."""
        return Mean(self.values[places], None if self.weights is None else self.weights[places])

    @property
    def _shares(self) -> np.ndarray:
        weights = np.ones(len(self.values)) if self.weights is None else self.weights
        return weights / weights.sum()
