"""Small experiments whose estimates are known exactly."""

import numpy as np
import pandas as pd

from liftwise import analyze

START = pd.Timestamp("2026-03-02")
EVEN = {"a": 50, "b": 50}


def run(table, **keys):
    return analyze(table, **{"variant": "arm", "control": "a", "primary": ["y"]} | keys)


def timed(table, **keys):
    return run(table, **{"unit": "id", "time": "at", "start": "2026-03-02", "end": "2026-03-29"} | keys)


def users(size=4000, **lifts):
    """Both arms get the same noise, so each estimate is exactly its lift."""
    random, index = np.random.default_rng(0), np.arange(size)
    table = pd.DataFrame({"id": index, "arm": np.where(index % 2, "b", "a")})
    table["at"] = START + pd.to_timedelta(index // 2 * (56 / size), unit="D")
    for name, lift in ({"y": 0} | lifts).items():
        noise = random.normal(0, 2, size // 2)
        table[name] = 10 * (1 + lift * (index % 2)) + np.repeat(noise - noise.mean(), 2)
    return table
