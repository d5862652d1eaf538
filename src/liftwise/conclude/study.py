"""For analyses that rest on assumptions: what they are, and the checks that say how far to trust them."""

from collections.abc import Iterator

from liftwise.definitions.plan import Plan
from liftwise.results.evidence import BALANCED, Comparability, ModelEvidence
from liftwise.results.result import CheckResult, Study
from liftwise.results.wording import arm, figure, listing, p_equals
from liftwise.stats.causal import Sensitivity
from liftwise.stats.inference import plain_p_value

PLACEBO_ALARM = 0.01
STRONG_F = 10

_NO_INTERFERENCE = "One unit's treatment does not change another's outcome."
_UNCONFOUNDED = (
    "Nothing outside the covariates drives both the treatment and the outcome. The data cannot confirm this."
)


def describe_study(plan: Plan, models: ModelEvidence, names: tuple[str, ...]) -> Study | None:
    e = plan.experiment
    if plan.method in ("cuped", "difference"):
        return None
    if plan.method == "iv":
        compliers = models.on_compliers
        whom = "on the units whose treatment the instrument decides" if compliers else "per unit, taken as constant"
        question = (
            f"The effect of {e.treatment}, {whom}, from the variation that {listing(list(e.instruments))} causes."
        )
        assumptions = [
            "Given the covariates, the instruments are as good as random.",
            "They reach the outcome only through the treatment. The data cannot confirm this.",
            *["They push no unit away from the treatment."] * compliers,
        ]
    elif plan.method == "dml":
        question = f"The effect of one more unit of {e.treatment}, with the covariates held fixed."
        assumptions = [_UNCONFOUNDED, "Each further unit has the same effect; otherwise this is a weighted average."]
    else:
        over = {
            "ate": "all units (ATE)",
            "att": "the units that had it (ATT)",
            "overlap": "units that could have been in either arm",
        }
        control, *variants = (f"“{arm(name, e.variant)}”" for name in names)
        question = f"The average effect of {listing(variants)} rather than {control}, over {over[e.estimand]}."
        assumptions = [
            "The logged probabilities are those by which arms were drawn." if e.propensity else _UNCONFOUNDED,
            "Every kind of unit has some chance of each arm.",
            "The covariates were fixed before the treatment.",
        ]
    return Study(question, (*assumptions, _NO_INTERFERENCE), models.features, models.comparability)


def study_checks(plan: Plan, models: ModelEvidence) -> Iterator[CheckResult]:
    for each in models.comparability:
        about = f"{each.variant}: " if len(models.comparability) > 1 else ""
        yield CheckResult("overlap", each.overlap.status, about + each.overlap.message)
        yield _balance(each, about, logged=bool(plan.experiment.propensity))
        yield from _weights(each, about)
        if each.placebo:
            p = plain_p_value(each.placebo)
            seen = (
                f"{about}The effect on {models.placebo}, which must be zero, comes out as "
                f"{figure(each.placebo.effect, each.placebo.se)} ({p_equals(p)})."
            )
            advice = (
                " The covariates do not make the arms alike: expect bias, and look for what else drives the choice."
                if plan.experiment.placebo
                else " The estimate does adjust for it, but selection that the rest misses may run on more than this."
            )
            yield CheckResult(
                "placebo", "warn" if p < PLACEBO_ALARM else "pass", seen + advice * (p < PLACEBO_ALARM), p
            )
    if models.giveaway:
        found = models.giveaway
        message = (
            f"{found.covariate} alone explains {found.explained:.0%} of who is in {found.arm}. If it was "
            "measured after "
            "the arm was chosen, remove it; if it decided the arm, there are no comparable units."
        )
        yield CheckResult("revealing_covariate", "warn" if plan.experiment.propensity else "fail", message)
    elif models.comparability:
        yield CheckResult("revealing_covariate", "pass", "No covariate gives the arm away.")
    for variant, found_sensitivity in models.sensitivity.items():
        yield _sensitivity(found_sensitivity, f"{variant}: " * (len(models.sensitivity) > 1), plan.experiment.alpha)
    firsts = (fit for fit in models.fits if fit.instrumented and fit.segment is None)
    for fit in {fit.variant: fit for fit in reversed(list(firsts))}.values():
        f = fit.instrumented.first_stage_f if fit.instrumented else None
        seen = f"The instruments fix {fit.variant} exactly." if f is None else f"The first-stage F is {figure(f)}."
        advice = " The instrument is weak: ignore the estimate and its standard error, and read only the interval."
        weak = f is not None and f < STRONG_F
        yield CheckResult("instrument_strength", "warn" if weak else "pass", seen + advice * weak)


def _balance(each: Comparability, about: str, *, logged: bool) -> CheckResult:
    if not each.balance:
        message = "No covariate varies, so nothing was adjusted for. List the confounders in 'covariates'."
        return (
            CheckResult("balance", "pass", "There are no covariates to balance.")
            if logged
            else CheckResult("balance", "warn", about + message)
        )
    worst, before = (max(each.balance, key=lambda row: abs(row.after)), max(abs(row.before) for row in each.balance))
    seen = (
        f"{about}Weighting takes the largest gap between the arms from {before:.2f} to {abs(worst.after):.2f} standard "
        f"deviations ({worst.term})."
    )
    off = abs(worst.after) > BALANCED
    advice = f" Above {BALANCED} the estimate leans on the outcome model: trust IPW less, or try 'estimand: overlap'."
    return CheckResult("balance", "warn" if off else "pass", seen + advice * off)


def _weights(each: Comparability, about: str) -> Iterator[CheckResult]:
    both = each.overlap.control_weights, each.overlap.variant_weights
    thin = min(side.effective_size / side.units for side in both) < 0.1
    sizes = [f"{side.effective_size:,.0f} of {side.units:,}" for side in both]
    message = f"{about}Weighted, the control's units count as {sizes[0]}, and those of {each.variant} as {sizes[1]}."
    advice = " A small part of the data carries the estimate; 'estimand: overlap' spreads the weight."
    yield CheckResult("effective_sample_size", "warn" if thin else "pass", message + advice * thin)
    top = max(both, key=lambda side: side.top_percent_share - 1 / side.units)
    heavy = top.top_percent_share > 0.25 and top.units >= 20
    message = (
        f"{about}The heaviest 1% of an arm's units hold {top.top_percent_share:.0%} of its weight. None was "
        "clipped or trimmed."
    )
    yield CheckResult("weight_concentration", "warn" if heavy else "pass", message + advice * heavy)


def _sensitivity(found: Sensitivity, about: str, alpha: float) -> CheckResult:
    to_zero, to_doubt = found.robustness_value(), found.robustness_value(alpha)
    message = (
        f"{about}A hidden confounder would have to explain {to_zero:.1%} of what is left of both the treatment and the "
        f"outcome to erase the estimate" + (f", and {to_doubt:.1%} to put zero in its interval." if to_doubt else ".")
    )
    fragile = bool(found.benchmark and 0 < to_doubt < found.benchmark.strength)
    if found.benchmark:
        message += f" The strongest measured one, {found.benchmark.covariate}, explains {found.benchmark.strength:.1%}."
    return CheckResult(
        "sensitivity", "warn" if fragile else "pass", message + " One as strong could overturn the result." * fragile
    )
