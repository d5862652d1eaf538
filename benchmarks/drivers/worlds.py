"""Simulated tables and series whose drivers are known."""

import numpy as np
import pandas as pd


def _standard(values):
    return (values - values.mean()) / values.std()


def graph(random, rows=2000, width=20, bent=False, noise="normal"):
    """A random graph among the features, five of which are the outcome's parents: two linear, one U-shaped,
    and two that only interact. The terms hold 4% to 12% of the variance each. With `bent`, features are
    curved functions and products of each other."""
    links = [lambda v: v, np.tanh, np.abs, lambda v: np.sin(2 * v)] if bent else [lambda v: v]
    x = random.normal(size=(rows, width))
    for j in range(1, width):
        causes = random.choice(j, min(j, 2), replace=False)
        pull = sum(random.choice([-1, 1]) * _standard(links[random.integers(len(links))](x[:, k])) for k in causes)
        if bent and random.random() < 0.3:
            pull = x[:, causes].prod(axis=1)
        x[:, j] = _standard(x[:, j] + random.uniform(0.5, 1.2) * pull / (pull.std() or 1))
    a, b, c, d, e = parents = random.choice(width, 5, replace=False)
    shares = random.uniform(0.04, 0.12, 4)
    terms = [x[:, a], -x[:, b], x[:, c] ** 2, x[:, d] * x[:, e]]
    errors = random.normal(size=rows) if noise == "normal" else random.lognormal(size=rows)
    y = sum(np.sqrt(share) * _standard(term) for share, term in zip(shares, terms, strict=True))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y + np.sqrt(1 - shares.sum()) * _standard(errors))
    return frame, {f"x{j}" for j in parents}


def series(random, steps=500, width=8, memory=0.8, driven=False, calendar=False, count=1):
    """Autocorrelated series. If `driven`, three drive the outcome: through a square at lag 1, a sine at
    lag 2, and a saturating curve at lag 3. With `calendar`, all share a trend and a weekly rhythm, and
    each has its own level."""
    frames = []
    for name in range(count):
        x, y = random.normal(size=(steps + 50, width)), random.normal(size=steps + 50)
        for t in range(3, steps + 50):
            x[t] = memory * x[t - 1] + np.sqrt(max(1 - memory**2, 0.05)) * x[t]
            pull = 0.4 * x[t - 1, 0] ** 2 + 0.7 * np.sin(2.5 * x[t - 2, 1]) + 0.7 * np.tanh(x[t - 3, 2])
            y[t] += 0.5 * y[t - 1] + pull if driven else memory * y[t - 1]
        frame = pd.DataFrame(x[50:]).add_prefix("x").assign(y=y[50:])
        if calendar:
            days = np.arange(steps)
            shared = 4 * days / steps + np.array([0, -1, -1, 0, 1, 2, 2])[days % 7] + 3 * random.normal()
            frame += np.outer(shared, random.uniform(0.5, 1.5, width + 1) if count == 1 else np.ones(width + 1))
        frames.append(frame.assign(day=pd.date_range("2025-01-06", periods=steps), store=name))
    return pd.concat(frames, ignore_index=True), {"x0", "x1", "x2"} if driven else set()
