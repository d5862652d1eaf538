"""Simulated logs and populations with known values."""

import numpy as np
import pandas as pd
from scipy.special import expit

RULE = "case when x > 0 then 'treated' else 'control' end"
KEYS = {"variant": "arm", "primary": ["y"], "covariates": ["x", "z", "plan"]}
DESIGNS = {"randomised": {}, "observational": {"design": "observational"}, "bandit": {"propensity": "chance"}}


def units(random, count, shifted=False):
    plan = random.choice(["free", "paid"], count, p=[0.4, 0.6] if shifted else [0.7, 0.3])
    return pd.DataFrame({"x": random.normal(0.6 * shifted, 1, count), "z": random.normal(size=count), "plan": plan})


def baseline(frame):
    return 5 + frame.x + frame.z**2


def effect(frame):
    return 0.3 + np.tanh(2 * frame.x) + 0.5 * (frame.plan == "paid")


def log(random, design, count=2000):
    frame = units(random, count)
    chance = np.full(count, 0.5) if design == "randomised" else 0.05 + 0.9 * expit(0.8 * frame.x - 0.5 * frame.z)
    treated = random.random(count) < chance
    return frame.assign(
        arm=np.where(treated, "treated", "control"),
        chance=np.where(treated, chance, 1 - chance),
        y=baseline(frame) + treated * effect(frame) + random.normal(0, 1.5, count),
    )


def oracle(frame):
    """The rule's gain on each arm for all, and its standard error, from scores that know the true models."""
    treated = frame.arm == "treated"
    scores = effect(frame) + (2 * treated - 1) * (frame.y - baseline(frame) - treated * effect(frame)) / frame.chance
    gains = {"control": scores * (frame.x > 0), "treated": -scores * (frame.x <= 0)}
    return {against: (gain.mean(), gain.sem()) for against, gain in gains.items()}


def truths(count=1_000_000):
    """The rule's gain on each arm for all, and the effect in the shifted population."""
    random = np.random.default_rng(0)
    logged_units = units(random, count)
    gain = (effect(logged_units) * (logged_units.x > 0)).mean()
    return {
        "control": gain,
        "treated": gain - effect(logged_units).mean(),
        "population": effect(units(random, count, True)).mean(),
    }
