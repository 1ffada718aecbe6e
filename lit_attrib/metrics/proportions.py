"""The uncertainty of a share."""

import math
from statistics import NormalDist

Z_95 = NormalDist().inv_cdf(0.975)  # standard errors to either end of a 95% interval


def wilson_interval(count: int, total: int) -> tuple[float, float]:
    """The 95% Wilson interval of count / total; NaN if total is 0.

    In closed form, because importing `scipy.stats` takes longer than running a suite of text cases.

    >>> [round(end, 4) for end in wilson_interval(0, 10)]
    [0.0, 0.2775]
    """
    if not total:
        return math.nan, math.nan
    centre = (count + Z_95**2 / 2) / (total + Z_95**2)
    half = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4) / (total + Z_95**2)
    return 0.0 if count == 0 else centre - half, 1.0 if count == total else centre + half
