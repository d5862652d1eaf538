"""The decision rules, in the order in which they apply."""

from dataclasses import dataclass

from liftwise.analysis.effects import guardrail_state
from liftwise.definitions.plan import Plan
from liftwise.definitions.values import label_value
from liftwise.results.result import Check, Effect, MetricInfo, Progress, Standing, Verdict
from liftwise.results.wording import change_text, lift_text, listing, mean_text, percent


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


@dataclass(frozen=True)
class Judge:
    plan: Plan
    headlines: list[Effect]
    checks: list[Check]
    metrics: dict[str, MetricInfo]
    progress: Progress | None
    uneven: dict[tuple[str, str], str]

    def verdict(self) -> Verdict:
        arms = self._arms()
        for check in self.checks:
            if check.invalidates:
                text = f"Do not use these results. {check.message}"
                return Verdict("invalid", None, text, f"The {check.name} check failed and is not waived.")
        if not self.plan.randomized:
            return self._observational(arms)
        if any(check.name == "sample_ratio" and check.status == "warn" and not check.waived for check in self.checks):
            text = f"The arms are uneven and no 'split' says that they should be. If so: {self._leading(arms)}"
            return Verdict("review", None, text, "The arms are uneven, and no split is declared.")
        if shipping := [arm for arm in arms if arm.ships]:
            best = max(shipping, key=lambda arm: self._gain(arm.primaries[0]))
            rule = "It wins a primary metric and loses none" + (
                ", and clears every guardrail." if best.guardrails else "."
            )
            rule += f" Of {len(shipping)} such arms it is best on the first primary." * (len(shipping) > 1)
            return Verdict(
                "ship", best.name, f"Ship {self._called(best)}: it {self._finding(best.primary('win')[0])}", rule
            )
        if all(arm.harms and not arm.primary("win") for arm in arms):
            text = "Do not ship: " + " ".join(f"{self._called(arm)} {self._finding(arm.harms[0])}" for arm in arms)
            return Verdict(
                "dont_ship", None, text, "Every arm loses a primary metric or breaches a guardrail, and wins none."
            )
        return self._undecided(arms)

    def _arms(self) -> list[_Arm]:
        outcomes = {outcome.name: outcome for outcome in self.plan.outcomes}
        arms = []
        for name in dict.fromkeys(effect.variant for effect in self.headlines):
            own = [effect for effect in self.headlines if effect.variant == name]
            states = [(effect, guardrail_state(outcomes[effect.metric], effect)) for effect in own]
            guardrails = [
                (effect, "not_ruled_out" if state == "cleared" and (effect.metric, name) in self.uneven else state)
                for effect, state in states
                if state
            ]
            arms.append(_Arm(name, [effect for effect in own if effect.role == "primary"], guardrails))
        return arms

    def _called(self, arm: _Arm) -> str:
        """An arm named 1 or true needs its column to be read in a sentence."""
        column = self.plan.experiment.variant
        return f"{column} = {arm.name}" if column and label_value(arm.name) is not None else arm.name

    def _gain(self, effect: Effect) -> float:
        return (effect.estimate or 0.0) * (1 if self.metrics[effect.metric].direction == "increase" else -1)

    def _finding(self, effect: Effect) -> str:
        """The rest of a sentence whose subject is the arm."""
        metric = self.metrics[effect.metric]
        if effect.ci_low is None:
            return f"has no interval on {metric.label}. {effect.reason}"
        if effect.lift_low is None:
            return f"changes {metric.label} by {change_text(effect, metric)}."
        before, after = (mean_text(mean, effect, metric) for mean in (effect.control_mean, effect.variant_mean))
        return f"changes {metric.label} by {lift_text(effect)}, from {before} to {after}."

    def _leading(self, arms: list[_Arm]) -> str:
        best = max(arms, key=lambda arm: self._gain(arm.primaries[0]))
        return f"{self._called(best)} {self._finding(best.primaries[0])}"

    def _observational(self, arms: list[_Arm]) -> Verdict:
        doubts = list(dict.fromkeys(check.name.replace("_", " ") for check in self.checks if check.status != "pass"))
        unless = "the instruments are valid" if self.plan.method == "iv" else "no confounder is missing"
        subject = "" if self.plan.has_arms else "one more unit of "
        text = f"Not randomised. If {unless}, {subject}{self._leading(arms)}"
        if doubts:
            text += f" Read it with care: see {listing(doubts)}."
        elif not any(arm.primary(None) for arm in arms):
            text += " The checks find nothing against it."
        return Verdict("review", None, text, "An observational design always goes to review.")

    def _undecided(self, arms: list[_Arm]) -> Verdict:
        mde, progress = self.plan.experiment.mde, self.progress
        primaries = [effect for arm in arms for effect in arm.primaries]
        small = mde is not None and all(
            effect.lift_low is not None
            and effect.lift_high is not None
            and -mde < effect.lift_low
            and effect.lift_high < mde
            and (effect.metric, effect.variant) not in self.uneven
            for effect in primaries
        )
        if progress and not progress.finished and (progress.finish or not small):
            until = f" until {progress.finish}" if progress.finish else ""
            text = f"Too early to tell: keep running{until}. So far {self._leading(arms)}{self._obstacles(arms)}"
            rule = "The planned end has not come, or windows are still open." if until else "No 'end' is planned."
            return Verdict("keep_running", None, text, rule)
        dates = self.plan.dates
        if progress is None and dates.end and dates.as_of < dates.end and not dates.decided:
            text = f"Too early to tell: keep running through {dates.last_day(dates.end)}. So far {self._leading(arms)}"
            return Verdict("keep_running", None, text + self._obstacles(arms), "The planned end has not come.")
        if small:
            size = percent(mde, signed=False)
            text = f"No effect that matters: a change of {size} either way is ruled out. {self._leading(arms)}"
            return Verdict("no_effect", None, text + self._obstacles(arms), "Every primary interval rules out the mde.")
        if obstacles := self._obstacles(arms):
            return Verdict(
                "review",
                None,
                f"Needs a judgement: {self._leading(arms)}{obstacles}",
                "The results are mixed or incomplete.",
            )
        if any(effect.ci_low is None for effect in primaries):
            return Verdict("review", None, f"No verdict: {self._leading(arms)}", "A primary metric has no interval.")
        why = (
            f"too wide to rule out {percent(mde, signed=False)}"
            if mde is not None
            else "not proof of no effect; set 'mde' to test that"
        )
        return Verdict(
            "review",
            None,
            f"Inconclusive: {self._leading(arms)} That is {why}.",
            "Nothing won, lost, or was ruled out.",
        )

    def _obstacles(self, arms: list[_Arm]) -> str:
        """What stands against an arm, beyond the leading finding."""
        leading = max(arms, key=lambda arm: self._gain(arm.primaries[0])).primaries[0]
        found = []
        for arm in arms:
            others = [*arm.primary("win"), *arm.harms, *arm.primary(None)]
            found += [f"{self._called(arm)} {self._finding(effect)}" for effect in others if effect is not leading]
            found += [self.uneven[key] for effect in arm.primaries if (key := (effect.metric, arm.name)) in self.uneven]
            for effect in arm.guardrail("not_ruled_out") if arm.primary("win") else ():
                metric = self.metrics[effect.metric]
                found.append(
                    f"{self._called(arm)} has not ruled out a loss of {percent(metric.margin, signed=False)} on "
                    f"{metric.label}."
                )
        return "".join(f" {'Also, ' * (index == 0)}{text}" for index, text in enumerate(found[:3]))
