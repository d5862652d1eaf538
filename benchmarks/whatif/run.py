"""python -m benchmarks.whatif.run DATA [RUNS]: the tail probability, coverage, and a rule learnt on Hillstrom."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.tree import DecisionTreeRegressor

import liftwise
from benchmarks.whatif import logs

LOGS_WITH_POPULATION = 150


def tail(draws=1_000_000):
    z = np.random.default_rng(0).exponential(size=draws)
    given = np.ones(draws), norm.logpdf(10 + z) + z
    controlled = liftwise.importance_mean(*given, controls=np.log(z), control_means=-np.euler_gamma)
    for name, found in (("plain", liftwise.importance_mean(*given)), ("control variate", controlled)):
        print(f"{name}: {found.estimate:.3e} (exact {norm.sf(10):.3e}); a draw's spread {found.se * draws**0.5:.2e}")


def coverage(runs):
    """Observational logs get three times the runs, and only the first logs of a design get a population."""
    truths, rows = logs.truths(), []
    for design, keys in logs.DESIGNS.items():
        random = np.random.default_rng(1)
        for run in range(runs * (3 if design == "observational" else 1)):
            population, log = logs.units(random, 2000, shifted=True), logs.log(random, design)
            questions = {"policies": {"rule": logs.RULE}} | (
                {"population": population} if run < LOGS_WITH_POPULATION else {}
            )
            readout = liftwise.analyze(log, **logs.KEYS, **keys, **questions)
            for scenario in pd.concat([readout.policies, readout.population.assign(against="population")]).itertuples():
                truth = truths[scenario.against]
                figures = (
                    scenario.ci_low <= truth <= scenario.ci_high,
                    scenario.estimate - truth,
                    scenario.se,
                    np.isnan(scenario.estimate),
                )
                rows.append((design, scenario.against, scenario.method, *figures))
            for against, (estimate, se) in logs.oracle(log).items():
                error = estimate - truths[against]
                rows.append((design, against, "true models", abs(error) <= 1.96 * se, error, se, False))
    table = pd.DataFrame(rows, columns=["design", "question", "method", "covered", "bias", "se", "withheld"])
    groups = table.groupby(["design", "question", "method"])
    print(groups.mean().assign(spread=groups.bias.std()).round(3).to_string())


def hillstrom(folder):
    """A tree for each e-mail's effect on visits is learnt on one half, written as SQL, and valued on the other."""
    data = pd.read_csv(folder / "hillstrom.csv.gz").sample(frac=1, random_state=0)
    learning_half, held_out_half = data[: len(data) // 2], data[len(data) // 2 :]
    columns, arms = ["recency", "history", "mens", "womens", "newbie"], sorted(data.segment.unique())
    # The arms are equally likely, so a unit's inverse propensity weight is their number.
    rewards = np.column_stack(
        [
            len(arms) * (learning_half.segment == arm) * (learning_half.visit - learning_half.visit.mean())
            for arm in arms
        ]
    )
    fitted = DecisionTreeRegressor(max_depth=2, min_samples_leaf=1000, random_state=0)
    tree = fitted.fit(learning_half[columns], rewards - rewards.mean(axis=1, keepdims=True)).tree_

    def sql(node):
        if tree.feature[node] < 0:
            return f"'{arms[tree.value[node].argmax()]}'"
        left, right = sql(tree.children_left[node]), sql(tree.children_right[node])
        test = f"{columns[tree.feature[node]]} <= {tree.threshold[node]:g}"
        return left if left == right else f"case when {test} then {left} else {right} end"

    keys = {"variant": "segment", "control": "No E-Mail", "primary": ["visit"], "covariates": columns}
    found = liftwise.analyze(held_out_half, **keys, policies={"learnt": sql(0)}).policies
    agrees = held_out_half.segment == np.array(arms)[fitted.predict(held_out_half[columns]).argmax(axis=1)]
    print(sql(0), f"\nvisits among those who happened to get the rule's arm: {held_out_half.visit[agrees].mean():.4f}")
    print(
        found[["method", "against", "value", "value_low", "value_high", "estimate", "ci_low", "ci_high"]]
        .round(4)
        .to_string()
    )


if __name__ == "__main__":
    tail()
    hillstrom(Path(sys.argv[1]))
    coverage(int(sys.argv[2]) if len(sys.argv) > 2 else 250)
