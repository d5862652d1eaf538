"""What the variant really does in a simulated company, and which final verdicts are wrong given that."""

from dataclasses import dataclass

MDE = 0.12
"""The smallest lift in revenue, the primary metric, that matters."""
MARGIN = 0.08
"""The largest tolerated fall in searches, the guardrail."""
FINAL = ("ship", "dont_ship", "no_effect")


@dataclass(frozen=True)
class Scenario:
    """How the variant changes the chance that a visit holds an order or a search."""

    name: str
    order_lift: float = 0.0
    search_lift: float = 0.0
    first_day: int = 0
    """The day of the test, counted from 0, on which the change in orders begins."""


SCENARIOS = (
    Scenario("no effect"),
    Scenario("a win", order_lift=0.16),
    Scenario("a loss", order_lift=-0.16),
    Scenario("a late harm", order_lift=-0.35, first_day=17),
    Scenario("a breached guardrail", search_lift=-0.2),
)


@dataclass(frozen=True)
class Truth:
    """The variant's expected lifts over the whole test, among the real users who were enrolled."""

    revenue_lift: float
    search_lift: float
    cost: float = 0.0
    """What the variant costs, as a share of the control's revenue."""

    def contradicts(self, status: str) -> bool:
        """Says whether a verdict is wrong. Only a final verdict can be.

        - `ship` is right only if revenue rises by more than the cost and the guardrail is not breached.
        - `dont_ship` is right only if revenue less the cost falls, or the guardrail is breached. It reports a harm,
          so it is wrong for a variant that changes nothing.
        - `no_effect` is right only if revenue moves by less than `MDE` and the guardrail is not breached.
        """
        breached = self.search_lift < -MARGIN
        net_gain = self.revenue_lift - self.cost
        if status == "ship":
            return breached or net_gain <= 0
        if status == "dont_ship":
            return not breached and net_gain >= 0
        if status == "no_effect":
            return breached or abs(self.revenue_lift) >= MDE
        return False
