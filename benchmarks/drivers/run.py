"""python -m benchmarks.drivers.run DATA [graphs|series|dream|speed ...]: driver analysis beside the usual methods."""

import sys
from pathlib import Path
from time import process_time

import numpy as np
import pandas as pd
import statsmodels.api as sm
from lightgbm import LGBMRegressor
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LassoCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from statsmodels.stats.multitest import multipletests

import liftwise
from benchmarks.drivers import worlds


def ours(frame, **options):
    found = liftwise.drivers(frame, "y", **options)
    return set(found.feature[found.selected])


def lasso(frame):
    x = frame.drop(columns="y")
    return set(x.columns[LassoCV(cv=5).fit(x, frame.y).coef_ != 0])


def permutation(frame):
    """Default LightGBM; selected where the held-out loss rises by more than twice its spread over shuffles."""
    x, cut = frame.drop(columns="y"), int(0.7 * len(frame))
    model = LGBMRegressor(verbose=-1, n_jobs=1).fit(x[:cut], frame.y[:cut])
    found = permutation_importance(model, x[cut:], frame.y[cut:], n_repeats=5, random_state=0)
    return set(x.columns[found.importances_mean > 2 * found.importances_std])


def granger(frame, lags):
    """F-tests of each series' lags in one linear model, under Benjamini and Hochberg's control."""
    names = [name for name in frame if name.startswith("x")]
    past = pd.concat({name: frame[name].shift(list(range(1, lags + 1))) for name in [*names, "y"]}, axis=1)[lags:]
    whole = sm.OLS(frame.y[lags:], sm.add_constant(past.to_numpy())).fit()
    without = (sm.OLS(frame.y[lags:], sm.add_constant(past.drop(columns=name).to_numpy())).fit() for name in names)
    return set(np.array(names)[multipletests([whole.compare_f_test(each)[1] for each in without], method="fdr_bh")[0]])


def compare(title, world, methods, runs):
    random, rows = np.random.default_rng(2), []
    for _ in range(runs):
        frame, truth = world(random)
        for name, method in methods.items():
            hits = len((found := method(frame)) & truth)
            f1 = 2 * hits / (len(found) + len(truth)) if truth else np.nan
            rows.append((name, (len(found) - hits) / max(len(found), 1), hits / len(truth) if truth else np.nan, f1))
    table = pd.DataFrame(rows, columns=["method", "false discovery rate", "recall", "F1"]).groupby("method").mean()
    print(f"{title}, {runs} runs\n{table.dropna(axis=1).round(3).to_string()}", flush=True)


def graphs(_):
    methods = {"liftwise": ours, "lasso": lasso, "permutation": permutation}
    for options in ({}, {"bent": True}, {"noise": "lognormal"}):
        compare(f"graph {options}", lambda random, options=options: worlds.graph(random, **options), methods, 50)


def series(_):
    for options, lags, runs in (
        ({"memory": 0.9}, 2, 200),
        ({"memory": 1.0}, 1, 200),
        ({"calendar": True}, 2, 200),
        ({"calendar": True, "count": 20, "steps": 40}, 2, 100),
        ({"driven": True}, 3, 50),
    ):
        methods = {"liftwise": lambda frame, lags=lags: ours(frame, time="day", series="store", lags=lags)}
        methods |= {} if "count" in options else {"granger": lambda frame, lags=lags: granger(frame, lags)}
        compare(f"series {options}", lambda random, options=options: worlds.series(random, **options), methods, runs)


def dream(folder):
    data, edges = pd.read_parquet(folder / "dream3_ecoli1.parquet"), pd.read_csv(folder / "dream3_ecoli1_edges.csv")
    genes, true, rows = list(data.columns[2:]), set(zip(edges.source, edges.target, strict=True)), []
    past = data.groupby("trajectory")[genes].shift().dropna()
    for target in genes:
        linear = sm.OLS(data[target][past.index], sm.add_constant(past)).fit().tvalues.abs()
        for each in liftwise.drivers(data, target, "Time", "trajectory").itertuples():
            rows.append(((each.feature, target) in true, -each.p_value, each.chi, linear[each.feature], each.selected))
        table = pd.DataFrame(rows, columns=["true", "p_value", "chi", "linear VAR(1)", "selected"])
        areas = {name: round(roc_auc_score(table.true, table[name]), 3) for name in table.columns[1:4]}
        counts = f"{table.true.sum()} true, {table.selected.sum()} selected, {(table.selected & table.true).sum()} both"
        print(f"Edges into G1 to {target}: {counts}; AUROC {areas}", flush=True)


def speed(_, timed=3):
    """CPU time. Every refit costs the same, so only some features' are run, and the time is scaled up."""
    frame, truth = worlds.graph(np.random.default_rng(3), 100_000, 50)
    start = process_time()
    is_right, middle = ours(frame) == truth, process_time()
    for name in frame.columns[:timed]:
        cross_val_predict(LGBMRegressor(verbose=-1, n_jobs=1), frame.drop(columns=[name, "y"]), frame.y, cv=5)
    own, refits = middle - start, (process_time() - middle) * 50 / timed
    print(f"liftwise {own:.1f} s (right: {is_right}); 50 × 5 refits {refits:.0f} s; ratio {own / refits:.3f}")


if __name__ == "__main__":
    for part in sys.argv[2:] or ["graphs", "series", "dream", "speed"]:
        {"graphs": graphs, "series": series, "dream": dream, "speed": speed}[part](Path(sys.argv[1]))
