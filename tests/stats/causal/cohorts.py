"""Small simulated cohorts for the causal tests."""

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit

from liftwise.stats.causal import PropensityModel, Sample

LABELS = ["control", "treated"]


def frame(x):
    return pd.DataFrame(x).add_prefix("x")


def confounded(n, seed=0, width=3, strength=1.0):
    """t ~ logistic(x0); y = 2t + 3·x0 + noise."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, width))
    arms = (rng.random(n) < expit(strength * x[:, 0])).astype(np.int64)
    return frame(x), arms, 2 * arms + 3 * x[:, 0] + rng.normal(size=n)


def design(features, arms, learner="auto", clusters=None, known=None, labels=LABELS):
    return PropensityModel(Sample(features, clusters, learner), arms, labels, known)


def near(contrast, truth, *, most_se):
    """The estimate is within its error of the truth, and that error is no larger than this data should give."""
    return contrast.se < most_se and not far(contrast, truth)


def far(contrast, truth):
    return abs(contrast.effect - truth) >= 3.3 * contrast.se


def covers(contrast, truth):
    return abs(contrast.effect - truth) < stdtrit(contrast.df, 0.975) * contrast.se
