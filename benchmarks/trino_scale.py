"""The client's peak memory and CPU time for one randomised readout on Trino, as the units grow.

    eval "$(.ci/servers start trino)"
    python -m benchmarks.trino_scale 50000 5000000

Each unit has one exposure and, on average, two orders. The difference in means is checked against NumPy.
"""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from tests.warehouses import Shop

# A child's peak memory starts from its parent's unless it reports its own.
_RUN = """
import atexit, re, sys, time
from liftwise.cli import main
peak = lambda: re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
atexit.register(lambda: print(peak(), time.process_time(), file=sys.stderr))
main()
"""


def load(shop: Shop, units: int) -> float:
    """Returns the true difference in mean revenue."""
    random, start = np.random.default_rng(0), np.datetime64("2026-01-01", "us")
    arm, entry = random.integers(0, 2, units), start + random.integers(0, 7 * 86400, units).astype("timedelta64[s]")
    buyer, amount = random.integers(0, units, 2 * units), random.lognormal(3, 1, 2 * units).round(2)
    when = start + random.integers(-14 * 86400, 14 * 86400, 2 * units).astype("timedelta64[s]")
    seen = {"user_id": np.arange(units), "exposed_at": entry, "variant": pa.array(["a", "b"]).take(arm)}
    shop.load(exposures=pa.table(seen), orders=pa.table({"user_id": buyer, "ordered_at": when, "amount": amount}))
    revenue = np.bincount(buyer, amount * (when >= entry[buyer]), units)
    return revenue[arm == 1].mean() - revenue[arm == 0].mean()


def main() -> None:
    for units in map(int, sys.argv[1:]):
        with TemporaryDirectory() as folder:
            shop = Shop(Path(folder), "trino")
            truth = load(shop, units)
            shop.define(end="2026-01-14")
            command = [sys.executable, "-c", _RUN, "run", "--json", "--project", folder]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(done.stderr)
        found = next(each for each in json.loads(done.stdout)["effects"] if each["method"] == "difference")
        peak, cpu = map(float, done.stderr.split()[-2:])
        error = abs(found["estimate"] - truth)
        print(f"{units:,} units: {peak / 1024:.0f} MB, {cpu:.1f} s of CPU, {error:.0e} from NumPy", flush=True)


if __name__ == "__main__":
    main()
