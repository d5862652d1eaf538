"""Double robustness with each model wrong in turn, the heterogeneity test's size, and doses and instruments."""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit, stdtrit

from benchmarks.causal.families import draw
from liftwise.stats import causal

LABELS = ["control", "treated"]


def double_robustness(runs: int, n: int = 2_000) -> None:
    """The confounder is x². A wrong model is linear in x; a right one is also given x²."""
    rows = []
    for run in range(runs):
        rng = np.random.default_rng([7, run])
        x = rng.uniform(-2, 2, n)
        arms = (rng.random(n) < expit(0.6 * x**2 + 0.3 * x - 1)).astype(np.int64)
        y = arms + x**2 + x + rng.normal(size=n)
        frames = {"right": pd.DataFrame({"x": x, "square": x**2}), "wrong": pd.DataFrame({"x": x})}
        samples = {name: causal.Sample(frame, learner="linear") for name, frame in frames.items()}
        for propensity, propensity_sample in samples.items():
            propensity_model = causal.PropensityModel(propensity_sample, arms, LABELS)
            for outcome, outcome_sample in samples.items():
                contrast = propensity_model.aipw(
                    y, predictions=causal.regress(outcome_sample, y, arms).held_out
                ).contrast()
                covered = abs(contrast.effect - 1) < stdtrit(contrast.df, 0.975) * contrast.se
                rows.append((propensity, outcome, contrast.effect - 1, covered))
    table = pd.DataFrame(rows, columns=["propensity", "outcome", "bias", "covered"])
    print(table.groupby(["propensity", "outcome"]).mean().round(3).to_string(), flush=True)


def heterogeneity(runs: int, n: int) -> None:
    """Families take turns; every other round is randomised, with the propensity known."""
    families = ["linear", "smooth", "steps", "interactions", "categories", "revenue"]
    rows = []
    for run in range(runs):
        cohort = draw(families[run % len(families)], n, run, constant=True)
        arms, y, known = cohort.arms, cohort.outcome, None
        if run // len(families) % 2:
            arms, known = np.random.default_rng(run).integers(0, 2, n), np.full((n, 2), 0.5)
            y = y + cohort.average * (arms - cohort.arms)
        summary, _ = causal.cate(causal.PropensityModel(causal.Sample(cohort.features), arms, LABELS, known).aipw(y))
        groups = [group.contrast for group in summary.groups]
        half_widths = [causal.joint_critical_value(0.05, len(groups), group.df) * group.se for group in groups]
        covered = all(
            abs(group.effect - cohort.average) < half_width
            for group, half_width in zip(groups, half_widths, strict=True)
        )
        rate = summary.targeting.rate
        design = "observational" if known is None else "randomised"
        rows.append((design, summary.p_value < 0.05, covered, abs(rate.effect) <= 1.96 * rate.se))
    table = pd.DataFrame(rows, columns=["design", "rejected", "band covered", "RATE covered"])
    print(table.groupby("design").mean().round(3).to_string())


def doses(runs: int, n: int = 4_000) -> None:
    """The default learner, where dose, instrument and outcome share curved confounders and one is hidden."""
    rows = []
    for run in range(runs):
        rng = np.random.default_rng([9, run])
        x, (hidden, *noise) = rng.normal(size=(n, 8)), rng.normal(size=(4, n))
        parts = np.column_stack([np.sin(1.5 * x[:, 0]), x[:, 1] * x[:, 2], x[:, 3] > 0.4, np.abs(x[:, 4])])
        instrument_confounding, treatment_confounding, outcome_confounding = rng.uniform(0.3, 1, (3, 4)) @ parts.T
        instrument = instrument_confounding + noise[0]
        treatment = treatment_confounding + 0.4 * instrument + hidden + noise[1]
        y, sample = treatment + 2 * outcome_confounding + noise[2], causal.Sample(pd.DataFrame(x).add_prefix("x"))
        contrast = causal.dose(sample, y, treatment).contrast
        rows.append(("dose", contrast.effect - 1, abs(contrast.effect - 1) < stdtrit(contrast.df, 0.975) * contrast.se))
        fit = causal.instrumented(sample, y + hidden, treatment, instrument)
        rows.append(("instrument", fit.contrast.effect - 1, fit.p_value(1) > 0.05))
    print(pd.DataFrame(rows, columns=["method", "bias", "covered"]).groupby("method").mean().round(3).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=240)
    parser.add_argument("--rows", type=int, default=2_000)
    options = parser.parse_args()
    double_robustness(options.runs)
    heterogeneity(options.runs, options.rows)
    doses(options.runs)


if __name__ == "__main__":
    main()
