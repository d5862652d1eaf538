"""Which arms are compared with which, once pools are formed."""

from dataclasses import dataclass

import numpy as np

from liftwise.definitions.arms import match_label, pools_by_arm
from liftwise.definitions.plan import Plan
from liftwise.definitions.suggestions import suggest
from liftwise.errors import DefinitionError
from liftwise.results.enrolment import Enrolment
from liftwise.stats.contrast import Floats


@dataclass(frozen=True)
class Comparison:
    """The control and the variants, each of which is one arm of the data or a pool of several."""

    names: tuple[str, ...]
    """The control, then the variants."""
    membership: Floats
    """Names × the enrolment's arms. An arm that is planned at zero and empty belongs to none."""

    @classmethod
    def of(cls, plan: Plan, enrolment: Enrolment) -> "Comparison":
        """Applies the keys `control` and `pool` to the arms that were found."""
        experiment, arms = plan.experiment, enrolment.arms
        pooled = pools_by_arm(experiment, arms)
        control = match_label(experiment.control or enrolment.control, (*arms, *experiment.pool))
        if control is None or None in pooled:
            unknown = str(experiment.control) if control is None else " or ".join(experiment.pool[pooled[None]])
            raise DefinitionError(f"There is no arm '{unknown}'. {suggest(unknown, arms)}")
        for pool in experiment.pool:
            if pool in arms and pool not in pooled:
                advice = "Rename it, or list that arm in it."
                raise DefinitionError(f"The pool '{pool}' has the name of another arm. {advice}")
        in_use = (enrolment.entered.units.sum(axis=(0, 1)) > 0) | planned_shares(plan, enrolment).any(axis=0)
        owners = [pooled.get(arm, arm) if is_used else None for arm, is_used in zip(arms, in_use, strict=True)]
        names = tuple(dict.fromkeys([pooled.get(control, control), *filter(None, owners)]))
        if len(names) < 2 and plan.has_arms:
            raise DefinitionError(f"Only '{names[0]}' is left to compare. Check 'pool' and 'split'.")
        return cls(names, np.array([[owner == name for owner in owners] for name in names], dtype=float))

    @property
    def variants(self) -> list[tuple[int, str]]:
        """The index and name of each variant."""
        return list(enumerate(self.names))[1:]

    @property
    def codes(self) -> list[int]:
        """For each of the enrolment's arms, its index among the names."""
        return [int(code) for code in self.membership.argmax(axis=0)]

    def pooled(self, counts: Floats) -> Floats:
        """Adds up counts, whose last axis is the enrolment's arm, into the control and the variants."""
        return counts @ self.membership.T


def planned_shares(plan: Plan, enrolment: Enrolment) -> Floats:
    """The planned share of each (phase, arm). Shares are equal where no split is declared."""
    weights = np.array([[split.get(arm, 0) if split else 1 for arm in enrolment.arms] for split in plan.splits], float)
    return np.asarray(weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300))
