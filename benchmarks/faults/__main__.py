"""Injects faults into simulated companies with known truth, and prints how often the final verdict is wrong.

A final verdict is ship, dont_ship or no_effect, and truths.py says when each is wrong. A verdict is withheld when a
check that is not waived fails or has a consequence, or when liftwise refuses the data with an error.
Refusals are also shown apart. Shares are of all runs.
"""

import argparse
from functools import partial

from benchmarks.faults.outcomes import exit_if_crashed, print_table, run_all, share
from benchmarks.faults.trials import FAULTS, SIZES, run_company, worse_than_clean

ALPHA = 0.05
"""A kind is flagged below this p-value. It is not corrected for the number of kinds, which would excuse more."""
HEADER = (
    *("fault", "sizes", "leaves a trace", "runs", "withheld", "refused", "final"),
    *(f"wrong, {size}" for size in SIZES),
    *("wrong, all", "wrong when clean", "worse than clean"),
)


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=__doc__)
    parser.add_argument("--runs", type=int, default=210, help="runs a kind, shared among its three sizes")
    parser.add_argument("--kinds", nargs="+", choices=FAULTS, default=list(FAULTS), metavar="KIND", help="%(choices)s")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--explain", action="store_true", help="print the heading and checks of each wrong verdict")
    return parser.parse_args()


def counts(trials):
    withheld, final = share(each.outcome.withheld for each in trials), share(each.outcome.final for each in trials)
    refused = share(each.outcome.status == "refused" for each in trials)
    return [str(len(trials)), withheld, refused, final]


def fault_row(fault, trials, clean):
    p_value = worse_than_clean(trials, clean)
    return [
        *(f"`{fault.name}`", fault.sizes_text, "yes" if fault.leaves_trace else "no", *counts(trials)),
        *(share(each.wrong for each in trials if each.size == size) for size in SIZES),
        share(each.wrong for each in trials),
        share(each.wrong for each in clean),
        f"**yes** (p = {p_value:.1g})" if p_value < ALPHA else "no",
    ]


def report(by_kind):
    clean = by_kind["clean"]
    faults = [FAULTS[kind] for kind in by_kind if kind != "clean"]
    clean_row = ["none", "", "", *counts(clean), "", "", "", share(each.wrong for each in clean), "", ""]
    print_table(HEADER, [clean_row, *(fault_row(fault, by_kind[fault.name], clean) for fault in faults)])
    traceable = [fault.name for fault in faults if fault.leaves_trace]
    worse = [kind for kind in traceable if worse_than_clean(by_kind[kind], clean) < ALPHA]
    print(f"\nOf {len(traceable)} kinds that leave a trace, {len(worse)} are worse than clean.")


def explain(by_kind):
    print("\nWrong verdicts:\n")
    for kind, trials in by_kind.items():
        for trial in trials:
            if trial.wrong:
                label = kind if kind == "clean" else f"{kind} ({trial.size})"
                print(f"- {label}, run {trial.run}, truly {trial.scenario}: {trial.outcome.describe()}")


def main():
    options = parse_options()
    companies = run_all(partial(run_company, options.kinds, options.seed), options.runs, options.jobs)
    by_kind = {kind: [trials[kind] for trials in companies] for kind in ("clean", *options.kinds)}
    report(by_kind)
    if options.explain:
        explain(by_kind)
    exit_if_crashed(trial.outcome for trials in by_kind.values() for trial in trials)


if __name__ == "__main__":
    main()
