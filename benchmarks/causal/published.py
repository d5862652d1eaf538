"""Estimates on NHEFS, Card, the 401(k) data and LaLonde, beside the published ones."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from liftwise.stats import causal
from liftwise.stats.contrast import Contrast


def show(name: str, found: Contrast, published: str, digits: int = 0) -> None:
    print(f"{name:34} {found.effect:,.{digits}f} ({found.se:,.{digits}f})   published {published}", flush=True)


def propensity_model(
    features: pd.DataFrame, arms: pd.Series, learner: str = "auto", seed: int = 0
) -> causal.PropensityModel:
    return causal.PropensityModel(
        causal.Sample(features, learner=learner, seed=seed), arms.to_numpy(np.int64), ["0", "1"]
    )


def values(column: pd.Series) -> np.ndarray:
    return column.to_numpy(float)


def nhefs(data: pd.DataFrame) -> None:
    numbers = data[["age", "smokeintensity", "smokeyrs", "wt71"]].astype(float)
    levels = data[["sex", "race", "education", "exercise", "active"]].astype("category")
    features, y = pd.concat([numbers, numbers.pow(2).add_suffix("2"), levels], axis=1), values(data.wt82_71)
    show("NHEFS, crude", propensity_model(data[[]], data.qsmk).ipw(y).contrast(), "2.54", 3)
    show("NHEFS, IPW, linear", propensity_model(features, data.qsmk, "linear").ipw(y).contrast(), "3.44", 3)
    show("NHEFS, AIPW, auto", propensity_model(numbers.join(levels), data.qsmk).aipw(y).contrast(), "-", 3)
    price = np.where(data.price82.isna(), np.nan, data.price82 >= 1.5)
    found = causal.instrumented(causal.Sample(data[[]]), y, values(data.qsmk), price)
    show("NHEFS, price as instrument", found.contrast, "2.396, F 0.82", 3)
    print(f"  classical F {found.classical_f:.2f}, Anderson–Rubin {found.confidence_set(0.05)}")


def card(data: pd.DataFrame) -> None:
    names = ["exper", "expersq", "black", "south", "smsa", "smsa66", *(f"reg66{i}" for i in range(2, 10))]
    sample, log_wage, schooling = causal.Sample(data[names], learner="linear"), values(data.lwage), values(data.educ)
    show("Card, OLS", causal.dose(sample, log_wage, schooling).contrast, "0.07469", 5)
    found = causal.instrumented(sample, log_wage, schooling, values(data.nearc4))
    show("Card, IV", found.contrast, "0.1315038 (0.0541)", 7)
    print(f"  robust Anderson–Rubin {np.round(found.confidence_set(0.05), 3)}")


def pension(data: pd.DataFrame, seed: int) -> None:
    names = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
    cohort, y = propensity_model(data[names], data.e401, seed=seed), values(data.net_tfa)
    show(
        f"401(k), seed {seed}, partially linear",
        causal.dose(cohort.sample, y, values(data.e401)).contrast,
        "8,187–9,247",
    )
    show(f"401(k), seed {seed}, AIPW", cohort.aipw(y).contrast(), "7,170–8,105")
    show(f"401(k), seed {seed}, compliers", causal.compliers(cohort, y, values(data.p401)).contrast, "11,764")


def lalonde(data: pd.DataFrame, seed: int) -> None:
    data = data[((data["sample"] == "nsw_dw") & (data.treat == 1)) | (data["sample"] == "cps_controls")]
    cohort = propensity_model(data.drop(columns=["treat", "re78", "sample"]), data.treat, seed=seed)
    show(f"LaLonde, seed {seed}, CPS, ATT", cohort.aipw(values(data.re78), "att").contrast(), "1,794 (671)")
    print("  overlap", {estimand: causal.overlap(cohort, estimand).status for estimand in ("att", "ate")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    nhefs(pd.read_csv(folder / "nhefs.csv.gz"))
    card(pd.read_csv(folder / "card.csv.gz"))
    for seed in range(3):
        pension(pd.read_csv(folder / "sipp1991.csv.gz"), seed)
        lalonde(pd.read_csv(folder / "lalonde.csv.gz"), seed)


if __name__ == "__main__":
    main()
