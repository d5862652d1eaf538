"""The decision rules, in the order in which they apply, and the sentences that give their outcome."""

from dataclasses import dataclass

from liftwise.definitions.plan import Plan
from liftwise.results import wording
from liftwise.results.evidence import ModelEvidence
from liftwise.results.result import CheckResult, Effect, MetricInfo, Progress, Standing, Verdict, VerdictStatus

_INVALID = "Do not use these results."
_FINDINGS_TOLD = 2
"""Beyond these, a verdict points to the scorecard."""


@dataclass(frozen=True)
class _Arm:
    name: str
    primaries: list[Effect]
    guardrails: list[tuple[Effect, Standing]]

    def primary(self, standing: str | None) -> list[Effect]:
        return [effect for effect in self.primaries if effect.standing == standing]

    def guardrail(self, state: str) -> list[Effect]:
        return [effect for effect, own in self.guardrails if own == state]

    @property
    def harms(self) -> list[Effect]:
        return [*self.primary("loss"), *self.guardrail("breached")]

    @property
    def ships(self) -> bool:
        blocked = self.harms or self.primary(None) or self.guardrail("not_ruled_out")
        return bool(self.primary("win")) and not blocked


def _verdict(status: VerdictStatus, heading: str, finding: str, rule: str, variant: str | None = None) -> Verdict:
    return Verdict(status, variant, f"{heading}. {_opened(finding)}", rule, f"{heading}.")


def _opened(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def _first_few(sentences: list[str]) -> str:
    told = list(dict.fromkeys(map(_opened, sentences)))
    return " ".join(told[:_FINDINGS_TOLD] + ["The scorecard has the rest."] * (len(told) > _FINDINGS_TOLD))


@dataclass(frozen=True)
class Judge:
    plan: Plan
    headlines: list[Effect]
    checks: list[CheckResult]
    metrics: dict[str, MetricInfo]
    progress: Progress | None
    uneven: dict[tuple[str, str], str]
    models: ModelEvidence | None

    def verdict(self) -> Verdict:
        arms = self._arms()
        if failed := next((check for check in self.checks if check.invalidates), None):
            rule = f"The {failed.name} check failed and is not waived."
            return Verdict("invalid", None, f"{_INVALID} {failed.message}", rule, _INVALID)
        if not self.plan.randomized:
            return self._observational(arms)
        if any(check.name == "sample_ratio" and check.status == "warn" and not check.waived for check in self.checks):
            finding = f"The arms are uneven. If that was the plan, {self._finding(self._leading(arms))}"
            return _verdict("review", "Check the split first", finding, "Uneven arms need a declared 'split'.")
        if shipping := [arm for arm in arms if arm.ships]:
            return self._ship(shipping)
        if all(arm.harms and not arm.primary("win") for arm in arms):
            return self._dont_ship(arms)
        return self._too_early(arms) or self._undecided(arms)

    def _arms(self) -> list[_Arm]:
        """The best on the first primary metric comes first."""
        arms = []
        for name in dict.fromkeys(effect.variant for effect in self.headlines):
            own = [effect for effect in self.headlines if effect.variant == name]
            guardrails: list[tuple[Effect, Standing]] = [(each, each.guardrail) for each in own if each.guardrail]
            arms.append(_Arm(name, [effect for effect in own if effect.role == "primary"], guardrails))
        return sorted(arms, key=lambda arm: -wording.gain(arm.primaries[0], self.metrics[arm.primaries[0].metric]))

    def _observational(self, arms: list[_Arm]) -> Verdict:
        leading = self._leading(arms)
        assumed = "the instruments are valid" if self.plan.method == "iv" else "no confounder is missing"
        finding = self._finding(leading)
        if leading.ci_low is not None:
            finding = f"If {assumed}, {self._finding(leading)}"
        doubts = list(dict.fromkeys(wording.check_name(check.name) for check in self.checks if check.status != "pass"))
        if doubts:
            finding += f" Heed the warning{'s' * (len(doubts) > 1)} on {wording.listing(doubts)}."
        elif not any(arm.primary(None) for arm in arms):
            finding += " The checks pass, but none can prove that assumption."
        rule = "An observational design always goes to review."
        return _verdict("review", "Not randomised: read with care", finding, rule)

    def _ship(self, shipping: list[_Arm]) -> Verdict:
        best = shipping[0]
        win = best.primary("win")[0]
        rule = "It wins a primary metric and loses none" + (", and clears every guardrail." if best.guardrails else ".")
        if len(shipping) > 1:
            rule += (
                f" Of {len(shipping)} such arms it has the best estimate on the first primary; they were not tested "
                "against each other."
            )
        if not self.metrics[win.metric].final:
            rule += " The interval allows for an early call, but early winners tend to look larger than they are."
        if waived := [check.name for check in self.checks if check.status == "fail"]:
            rule += f" It failed {wording.listing(list(dict.fromkeys(waived)))}, which was waived."
        return _verdict("ship", f"Ship {self._called(best.name)}", self._finding(win, "It"), rule, best.name)

    def _dont_ship(self, arms: list[_Arm]) -> Verdict:
        losses = ["loses a primary metric"] * any(arm.primary("loss") for arm in arms)
        breaches = ["breaches a guardrail"] * any(arm.guardrail("breached") for arm in arms)
        harm = (" or " if arms[1:] else " and ").join(losses + breaches)
        rule = f"{'Every arm' if arms[1:] else 'It'} {harm}, and wins {'no primary metric' if breaches else 'none'}."
        return _verdict("dont_ship", "Do not ship", _first_few([self._finding(arm.harms[0]) for arm in arms]), rule)

    def _too_early(self, arms: list[_Arm]) -> Verdict | None:
        progress, dates = self.progress, self.plan.dates
        if progress and not progress.finished and progress.finish:
            until = f" until {wording.day(progress.finish)}"
            rule = "The planned end has not come, or windows are still open."
        elif progress and not progress.finished and not self._too_small_to_matter(arms):
            until, rule = "", "Nothing is settled yet, and no 'end' is planned."
        elif progress is None and dates.end and dates.as_of < dates.end and not dates.decided:
            until, rule = f" through {wording.day(dates.last_day(dates.end))}", "The planned end has not come."
        else:
            return None
        finding = f"So far, {self._finding(self._leading(arms))} {self._obstacles(arms)}"
        return _verdict("keep_running", f"Keep running{until}", finding.rstrip(), rule)

    def _undecided(self, arms: list[_Arm]) -> Verdict:
        mde, leading, obstacles = self.plan.experiment.mde, self._leading(arms), self._obstacles(arms)
        finding = f"{self._finding(leading)} {obstacles}".rstrip()
        if mde is not None and self._too_small_to_matter(arms):
            finding = f"A change of {wording.setting(mde)} either way is ruled out. {_opened(finding)}"
            rule = "Every primary interval rules out the smallest lift that matters ('mde')."
            return _verdict("no_effect", "No effect that matters", finding, rule)
        if obstacles or any(arm.harms for arm in arms):
            return _verdict("review", "Needs a judgement", finding, "The results are mixed or incomplete.")
        if leading.ci_low is None:
            return _verdict("review", "No verdict", finding, "A primary metric has no interval.")
        if mde is None:
            finding += " That is not proof of no effect: to test that, set 'mde' to the smallest lift that matters."
        elif leading.lift_low is None:
            finding += " The control's mean could be 0, so a lift cannot be set against 'mde'."
        else:
            finding += f" The intervals are too wide to rule out a change of {wording.setting(mde)}."
        return _verdict("review", "Inconclusive", finding, "Nothing won, lost, or was ruled out.")

    def _too_small_to_matter(self, arms: list[_Arm]) -> bool:
        mde = self.plan.experiment.mde
        return mde is not None and all(
            effect.lift_low is not None
            and effect.lift_high is not None
            and -mde < effect.lift_low
            and effect.lift_high < mde
            and (effect.metric, effect.variant) not in self.uneven
            for arm in arms
            for effect in arm.primaries
        )

    @staticmethod
    def _leading(arms: list[_Arm]) -> Effect:
        return arms[0].primaries[0]

    def _obstacles(self, arms: list[_Arm]) -> str:
        """What else bears on the decision, beyond the leading finding: the best arm's first, and harms before wins."""
        leading, found = self._leading(arms), []
        for arm in arms:
            found += [self._finding(effect) for effect in arm.harms if effect is not leading]
            keys = [(effect.metric, arm.name) for effect in arm.primaries]
            found += [f"the metric {self.uneven[key]}" for key in keys if key in self.uneven]
            found += map(self._doubt, arm.guardrail("not_ruled_out") if arm.primary("win") else ())
            found += [self._finding(each) for each in (*arm.primary("win"), *arm.primary(None)) if each is not leading]
        if found and leading.standing == "win" and not arms[0].ships:
            found[0] = f"but {found[0]}"
        return _first_few(found)

    def _doubt(self, guardrail: Effect) -> str:
        metric = self.metrics[guardrail.metric]
        harm = f"a {'fall' if metric.direction == 'increase' else 'rise'} of {wording.setting(metric.margin or 0)}"
        arm = self._called(guardrail.variant)
        return f"“{arm}” has not cleared a guardrail: {harm} in {metric.label} is not ruled out."

    def _called(self, arm: str) -> str:
        return wording.arm(arm, self.plan.experiment.variant)

    def _cause(self, effect: Effect) -> str:
        if self.plan.has_arms:
            return f"“{self._called(effect.variant)}”"
        if self.models and self.models.on_compliers:
            return f"“{effect.variant}”, where the instrument decides it,"
        return f"one more unit of “{effect.variant}”"

    def _finding(self, effect: Effect, subject: str = "") -> str:
        """One effect, as a sentence that is not yet capitalised. It names a direction only if the interval does."""
        metric = self.metrics[effect.metric]
        if effect.ci_low is None or effect.ci_high is None:
            return f"the effect of “{self._called(effect.variant)}” on {metric.label} has no interval. {effect.reason}"
        verb = "raises" if effect.ci_low > 0 else "lowers" if effect.ci_high < 0 else None
        breach = f", beyond the {wording.setting(metric.margin or 0)} that is tolerated"
        text = f"{subject or self._cause(effect)} {_movement(verb, effect, metric)}"
        return f"{text}{breach * (effect.standing == 'breached')}."


def _movement(verb: str | None, effect: Effect, metric: MetricInfo) -> str:
    """A baseline that the effect dwarfs is often itself a change, such as weight gained, and its lift means little."""
    is_relative = wording.lift_speaks(effect) and abs(effect.lift or 0) <= 1
    change = wording.lift_shown(effect) if is_relative else wording.estimate_shown(effect.absolute, metric)
    if effect.control_mean is None:
        return f"changes {metric.label} by {change}" if verb else f"has no clear effect on {metric.label}: {change}"
    before, after = (wording.mean_text(mean, effect, metric) for mean in (effect.control_mean, effect.variant_mean))
    size = f"a {'relative ' * (is_relative and metric.format == 'percent')}change of {change}"
    if verb is None:
        return f"has no clear effect on {metric.label}: {size}, from a baseline of {before}"
    return f"{verb} {metric.label} from {before} to {after}, {size}"
