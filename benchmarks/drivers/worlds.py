"""Simulated tables and series whose drivers are known."""

import numpy as np
import pandas as pd

SERIES_BURN_IN, PANEL_BURN_IN = 50, 20
"""This many first steps are simulated and dropped, so that a series forgets where it started."""


def _standardised(values):
    return (values - values.mean()) / values.std()


def graph(random, rows=2000, width=20, bent=False, noise="normal"):
    """A random graph among the features, five of which are the outcome's parents: two linear, one U-shaped,
    and two that only interact. The terms hold 4% to 12% of the variance each. With `bent`, features are
    curved functions and products of each other."""
    links = [lambda v: v, np.tanh, np.abs, lambda v: np.sin(2 * v)] if bent else [lambda v: v]
    x = random.normal(size=(rows, width))
    for feature in range(1, width):
        causes = random.choice(feature, min(feature, 2), replace=False)
        pull = sum(
            random.choice([-1, 1]) * _standardised(links[random.integers(len(links))](x[:, cause])) for cause in causes
        )
        if bent and random.random() < 0.3:
            pull = x[:, causes].prod(axis=1)
        x[:, feature] = _standardised(x[:, feature] + random.uniform(0.5, 1.2) * pull / (pull.std() or 1))
    rising, falling, u_shaped, first_factor, second_factor = parents = random.choice(width, 5, replace=False)
    variance_shares = random.uniform(0.04, 0.12, 4)
    terms = [x[:, rising], -x[:, falling], x[:, u_shaped] ** 2, x[:, first_factor] * x[:, second_factor]]
    errors = random.normal(size=rows) if noise == "normal" else random.lognormal(size=rows)
    y = sum(np.sqrt(share) * _standardised(term) for share, term in zip(variance_shares, terms, strict=True))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y + np.sqrt(1 - variance_shares.sum()) * _standardised(errors))
    return frame, {f"x{feature}" for feature in parents}


def series(random, steps=500, width=8, memory=0.8, driven=False, calendar=False, count=1):
    """Autocorrelated series. If `driven`, three drive the outcome: through a square at lag 1, a sine at
    lag 2, and a saturating curve at lag 3. With `calendar`, all share a trend and a weekly rhythm, and
    each has its own level."""
    frames = []
    for name in range(count):
        x, y = random.normal(size=(steps + SERIES_BURN_IN, width)), random.normal(size=steps + SERIES_BURN_IN)
        for t in range(3, steps + SERIES_BURN_IN):
            x[t] = memory * x[t - 1] + np.sqrt(max(1 - memory**2, 0.05)) * x[t]
            pull = 0.4 * x[t - 1, 0] ** 2 + 0.7 * np.sin(2.5 * x[t - 2, 1]) + 0.7 * np.tanh(x[t - 3, 2])
            y[t] += 0.5 * y[t - 1] + pull if driven else memory * y[t - 1]
        frame = pd.DataFrame(x[SERIES_BURN_IN:]).add_prefix("x").assign(y=y[SERIES_BURN_IN:])
        if calendar:
            days = np.arange(steps)
            shared = 4 * days / steps + np.array([0, -1, -1, 0, 1, 2, 2])[days % 7] + 3 * random.normal()
            frame += np.outer(shared, random.uniform(0.5, 1.5, width + 1) if count == 1 else np.ones(width + 1))
        frames.append(frame.assign(day=pd.date_range("2025-01-06", periods=steps), store=name))
    return pd.concat(frames, ignore_index=True), {"x0", "x1", "x2"} if driven else set()


def network(random, count=40, steps=20, width=50, levels=0.0, upset=0.0, blur=0.0, shared=0.0, memory=0.5):
    """Many short runs of one system, in which each variable is pulled by two others, half of them along a
    saturating curve, so that the outcome feeds back. `levels` is the spread of each run's own resting point, which
    all its variables share in part; `upset`, of its distance from there at the start; `blur`, of measurement error;
    `shared`, of a shock to all its variables at once. Returns the frame and each variable's drivers."""
    causes = np.array(
        [random.choice(np.delete(np.arange(width), variable), 2, replace=False) for variable in range(width)]
    )
    slopes = (1 - memory) * random.uniform(0.2, 0.6, (width, 2)) * random.choice([-1, 1], (width, 2))
    is_bent, memory = random.random((width, 2)) < 0.5, memory + (1 - memory) * random.uniform(-0.4, 0.4, width)
    x = random.normal(size=(steps + PANEL_BURN_IN, count, width)) + shared * random.normal(
        size=(steps + PANEL_BURN_IN, count, 1)
    )
    for t in range(1, steps + PANEL_BURN_IN):
        past = x[t - 1][:, causes]
        x[t] += memory * x[t - 1] + (slopes * np.where(is_bent, 1.5 * np.tanh(past), past)).sum(axis=2)
        shock = upset * random.normal(size=(count, width))
        if t == PANEL_BURN_IN:
            x[t] += shock
    resting_points = levels * (random.normal(size=(count, 1)) + random.normal(size=(count, width))) / np.sqrt(2)
    measured = x[PANEL_BURN_IN:] + resting_points + blur * random.normal(size=(steps, count, width))
    frame = pd.DataFrame(measured.reshape(-1, width)).add_prefix("x")
    return _with_day_and_store(frame, count, steps), {
        f"x{variable}": {f"x{cause}" for cause in causes[variable]} for variable in range(width)
    }


def responses(random, rows=1000):
    """A table whose outcome is a known function of correlated features, with uneven noise; and that function."""

    def mean(table):
        return (
            0.4 * table.line
            + np.tanh(table.curve)
            + 0.8 * (table.step > 0.3)
            + table.pair * (0.5 + 0.4 * table.line)
            + (table.plan == "c") / 2
        )

    x = random.normal(size=(rows, 5)) + 0.7 * random.normal(size=(rows, 1))
    frame = pd.DataFrame(x, columns=["line", "curve", "step", "pair", "idle"]).assign(
        plan=random.choice([*"abc"], rows)
    )
    return frame.assign(y=mean(frame) + random.normal(size=rows) * (0.5 + np.abs(frame.line) / 2)), mean


def followers(random, count=300, steps=8):
    """Short series with levels of their own. `ads` adds 0.3 to the next step's outcome; `follower` only follows the
    outcome, and `twin` only shares its shocks."""
    ads, follower, twin, y = random.normal(size=(4, steps + PANEL_BURN_IN, count))
    twin += y
    for t in range(1, steps + PANEL_BURN_IN):
        ads[t] += 0.5 * ads[t - 1]
        follower[t] += 0.5 * follower[t - 1] + y[t - 1]
        twin[t] += 0.8 * twin[t - 1]
        y[t] += 0.5 * y[t - 1] + 0.3 * ads[t - 1]
    level, columns = 2 * random.normal(size=count), {"ads": ads, "follower": follower, "twin": twin, "y": y}
    frame = pd.DataFrame({name: (values[PANEL_BURN_IN:] + level).ravel() for name, values in columns.items()})
    return _with_day_and_store(frame, count, steps), {"ads"}


def _with_day_and_store(frame, count, steps):
    return frame.assign(day=np.repeat(np.arange(steps), count), store=np.tile(np.arange(count), steps))
