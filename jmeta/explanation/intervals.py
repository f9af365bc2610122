"""Confidence intervals for an error, from a few held-out rows. Counts are effective ones, and may be fractional."""

__lazy_modules__ = ["scipy.special"]

import math

from scipy.special import betaincinv, chdtri

from jmeta.explanation.record import COVERAGE, Interval

TAIL_PROBABILITY = (1 - COVERAGE) / 2


def compute_rate_interval(min_rate: float, max_rate: float, sample_count: float) -> Interval:
    """Return the Clopper-Pearson interval for an observed rate that lies between `min_rate` and `max_rate`."""
    min_errors, max_errors = min_rate * sample_count, max_rate * sample_count
    low = betaincinv(min_errors, sample_count - min_errors + 1, TAIL_PROBABILITY) if min_rate > 0 else 0
    high = betaincinv(max_errors + 1, sample_count - max_errors, 1 - TAIL_PROBABILITY) if max_rate < 1 else 1
    return Interval(float(low), float(high))


def compute_rmse_interval(rmse: float, sample_count: float) -> Interval:
    """Return the chi-squared interval for the root mean square of Gaussian errors."""
    quantiles = chdtri(sample_count, [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY])
    return Interval(*(rmse * math.sqrt(sample_count / quantile) for quantile in quantiles.tolist()))
