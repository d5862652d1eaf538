"""Results for the terminal."""

from collections.abc import Iterator
from io import StringIO

from rich.console import Console, Group, RenderableType

from liftwise.reports.tables import plain, plain_table
from liftwise.results import wording
from liftwise.results.drivers import Drivers
from liftwise.results.planning import Replay, Sizing
from liftwise.results.result import Result

_COLOURS = {"ship": "green", "win": "green", "cleared": "green", "warn": "yellow"}
_COLOURS |= dict.fromkeys(["invalid", "dont_ship", "loss", "breached", "fail"], "red")


def as_text(view: RenderableType) -> str:
    text = StringIO()
    Console(file=text, width=120, force_jupyter=False, color_system=None).print(view)
    return text.getvalue()


def readout_view(result: Result) -> RenderableType:
    verdict, rows = result.verdict, []
    for effect in result.headlines:
        metric = result.metrics[effect.metric]
        means = [wording.mean_text(mean, effect, metric) for mean in (effect.control_mean, effect.variant_mean)]
        change = wording.effect_text(effect, metric)
        standing = plain(wording.standing_text(effect, result), _COLOURS.get(wording.tone(effect, result), ""))
        rows.append(
            [metric.label, effect.role, effect.variant, *means, change, wording.p_value(effect.p_value), standing]
        )
    units = ", ".join(f"{arm} {count:,}" for arm, count in result.units.items())
    columns = [
        "metric",
        "role",
        "variant",
        "control",
        "variant mean",
        f"change ({wording.confidence(result)})",
        "p",
        "",
    ]
    reasons = dict.fromkeys(f"{each.metric}: {each.reason}" for each in result.headlines if each.ci_low is None)
    return Group(
        plain(f"{result.title} ({result.method}; {units})", "bold"),
        plain(f"{verdict.status.upper()}  {verdict.text}", _COLOURS.get(verdict.status, "")),
        plain_table(columns, rows),
        *(plain(reason) for reason in reasons),
        *map(plain, _what_if_lines(result)),
        *(
            plain(f"{check.status} {check.name}: {check.message}", _COLOURS[check.status])
            for check in result.checks
            if check.status != "pass" and check.message not in verdict.text
        ),
        "",
    )


def _what_if_lines(result: Result) -> Iterator[str]:
    for kind, answers in (("population", result.population), ("policy", result.policies)):
        for each in answers:
            if each.method == "aipw" and each.gain:
                gain = wording.estimate_text(each.gain, result.metrics[each.metric])
                yield f"what if, {kind}: {each.name} against {each.against} for all, {each.metric} {gain}"
    for score in result.accuracy:
        if score.variant is None and score.measure == "mse":
            weighted, logged = wording.figure(score.weighted), wording.figure(score.unweighted)
            yield f"what if, randomised: {score.model} has a squared error of {weighted} ({logged} as logged)"


def drivers_view(found: Drivers) -> RenderableType:
    rows = [
        [
            each.feature,
            plain(each.standing, "green" * each.selected),
            wording.figure(each.chi),
            f"{max(each.share, 0):.1%}",
            wording.p_value(each.p_value),
            "" if each.effect is None else f"{wording.figure(each.effect, signed=True)} {each.move}",
            each.direction or "",
        ]
        for each in found.drivers
    ]
    return Group(
        plain(f"What drives {found.outcome} ({found.rows:,} rows; false discovery rate {found.alpha:.3g})", "bold"),
        plain_table(["candidate", "", "chi", "own share", "p", "direct effect", ""], rows),
        *map(plain, found.notes),
    )


def _split(shares: dict[str, float]) -> str:
    return "/".join(f"{100 * share:.3g}" for share in shares.values())


def sizing_view(sizing: Sizing) -> RenderableType:
    if sizing.planned is None:
        return plain(f"{sizing.metric}: cannot be sized.")
    size, planned = wording.percent(sizing.mde, signed=False), sizing.planned
    text = (
        f"{sizing.metric}: {sizing.units:,} units at {_split(sizing.split)} give {sizing.power:.0%} power for a "
        f"lift of {size}"
    )
    if planned.days:
        reach = f"about {sizing.days} days" if sizing.days else "longer than is useful"
        text += f" in a test of {planned.days} days. At the traffic seen, that power takes {reach}"
    rows = [
        [
            each.days or "",
            f"{each.units:,}",
            wording.figure(each.mean),
            f"{each.variance_removed:.0%}",
            f"{each.detectable_lift:.1%}",
            f"{each.power:.0%}",
        ]
        for each in sizing.spans
    ]
    columns = ["days", "units", "mean", "variance removed", "detectable lift", f"power for {size}"]
    return Group(plain(text + ".", "bold"), plain_table(columns, rows), "")


def replay_view(replay: Replay) -> RenderableType:
    days = f" from {replay.days[0]} to {replay.days[1]}" if replay.days else ""
    heading = (
        f"{replay.experiment}: a primary metric won or lost in {replay.false_positive_rate:.1%} of "
        f"{replay.runs:,} random "
        f"{_split(replay.split)} splits of {replay.units:,} units{days}. The true rate should be at most "
        f"{replay.alpha:.1%}; brackets allow for chance."
    )
    rows = [
        [
            each.metric,
            wording.NOTHING
            if each.low is None
            else f"{each.false_positive_rate:.1%} ({each.low:.1%} to {each.high:.1%})",
            f"{each.withheld:.0%}",
        ]
        for each in replay.metrics
    ]
    skipped = (plain(f"{metric} was skipped: {reason}") for metric, reason in replay.skipped.items())
    return Group(
        plain(heading, "bold"), plain_table(["metric", "false positives", "interval withheld"], rows), *skipped
    )
