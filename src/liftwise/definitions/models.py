"""The keys of liftwise's YAML. Each key's docstring is its reference entry and its help in an editor."""

import re
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator
from pydantic.json_schema import WithJsonSchema

from liftwise.definitions.aggregations import AGGREGATIONS, DEFAULT_FOR_UNITS, Aggregation
from liftwise.definitions.values import (
    Duration,
    Encoding,
    Ids,
    Label,
    Moment,
    Names,
    OrPercent,
    Probability,
    Share,
    Split,
    SwitchOrNames,
    Window,
    Zone,
)
from liftwise.errors import WrongKey

if TYPE_CHECKING:
    AggregationName = str
else:
    AggregationName = Literal[tuple(AGGREGATIONS)]
Method = Literal["cuped", "difference", "aipw", "ipw", "dml", "iv"]
Correction = Literal["bonferroni", "holm", "bh", "none"]
TIMEOUT = timedelta(hours=1)
_FILE_KEYS = ("format", "delimiter", "encoding", "decimal", "skip", "sheet", "missing")


class Keys(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, given: Any) -> Any:
        """Drops the keys that are set to null, so that they take their defaults."""
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value is not None or key not in cls.model_fields}


class Source(Keys):
    """A table of events (it has a `time`) or of units (one row each)."""

    table: str | None = None
    """A table or view, with its schema where needed."""
    sql: str | None = None
    """A query."""
    file: str | None = None
    """A file or a glob, relative to the project's root."""
    unit: Ids | None = None
    """The column of ids; or several by kind, as `{user: user_id, account: account_id}`."""
    time: Label | None = None
    """The column that says when: an instant or a date."""
    time_format: str | None = None
    """How `time`, and a file's other dates, are spelt when not ISO, in `strptime` codes, as `"%d/%m/%Y"`."""
    lag: Duration = timedelta(0)
    """How long rows take to arrive. Nothing later than `as_of` less this is read."""
    key: Names = ()
    """The column, or columns, that identify an event. Of rows with one key, only the earliest counts. Rows with an
    empty key all count."""
    where: str | None = None
    """SQL: the rows to keep."""
    columns: dict[Label, Label] = {}
    """SQL: derived columns, by name. Each may use those before it."""
    categorical: Names = ()
    """Numeric columns that are really labels."""
    format: Literal["csv", "parquet", "jsonl", "excel"] | None = None
    """Of a file. The default follows its name."""
    delimiter: Annotated[str, Field(min_length=1, max_length=4)] | None = None
    """Between the cells of a CSV file. The default is DuckDB's choice among `,`, `;`, `|` and tab."""
    encoding: Encoding = "utf-8"
    """Of a CSV file: any that Python knows, such as `cp1252`, `utf-16` or `shift_jis`."""
    decimal: Literal[".", ","] | None = None
    """A file's decimal mark. Needed only where its numbers, like 1,234, can be read both ways."""
    skip: Annotated[int, Field(ge=0, le=100_000)] | None = None
    """How many rows lie above a file's header. By default a title is passed over."""
    sheet: Label | None = None
    """Of a workbook. Needed where several sheets hold data."""
    missing: Names | None = None
    """What stands for an empty cell in a file. The default is `NA`, `null` and the like, except among words."""

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if sum(origin is not None for origin in (self.table, self.sql, self.file)) != 1:
            raise WrongKey("a source needs exactly one of 'table', 'sql' and 'file'.")
        for key in _FILE_KEYS:
            if self.file is None and getattr(self, key) != type(self).model_fields[key].default:
                raise WrongKey("this says how to read a 'file'. Remove it.", key)
        if self.time is None and (self.lag or (self.time_format and not self.file)):
            raise WrongKey("this needs 'time'. Name the column.", "lag" if self.lag else "time_format")
        if self.time is None and self.key:
            raise WrongKey("this identifies an event, so it needs 'time'. Name the column.", "key")
        return self


class Metric(Keys):
    """One number for each unit, a ratio of two such metrics, or a quantile over events."""

    source: Label | None = None
    """Where its rows are. Without one, the assignment's own row."""
    agg: AggregationName | None = None
    """How a unit's rows become one number. In a table of units the default is `mean`."""
    expr: Label | None = None
    """SQL: each row's value."""
    where: str | None = None
    """SQL: the rows that count."""
    window: Window | None = None
    """The time after entry that counts: `7d`, `[7d, 14d]`, or `[-1h, 7d]` to start before entry. A unit counts once
    its window has closed."""
    after: Label | None = None
    """A funnel step: only events after the first event of that metric count."""
    cap: Probability | None = None
    """Caps each unit at this quantile of the non-zero unit totals, pooled over arms."""
    q: Probability | None = None
    """Which quantile, for `agg: quantile`."""
    numerator: Label | None = None
    """With `denominator`, a ratio of two metrics' totals."""
    denominator: Label | None = None
    """See `numerator`."""
    direction: Literal["increase", "decrease"] = "increase"
    """Which way is good."""
    label: Label | None = None
    """Its name on the page."""
    description: Label | None = None
    """Shown with the definitions on the page."""
    format: Literal["number", "percent", "currency"] | None = None
    """How values are shown. The default is `percent` for yes-or-no outcomes."""

    @property
    def aggregation(self) -> Aggregation:
        """The entry that `agg` names, or the default of a table of units."""
        return AGGREGATIONS[self.agg] if self.agg else DEFAULT_FOR_UNITS

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        if self.numerator or self.denominator:
            if not (self.numerator and self.denominator):
                raise WrongKey("a ratio needs both 'numerator' and 'denominator'.")
            for key in ("source", "agg", "expr", "where", "after", "q"):
                if getattr(self, key) is not None:
                    raise WrongKey("a ratio has none of its own. Set it on the two metrics.", key)
        if self.aggregation.is_quantile != (self.q is not None):
            raise WrongKey("'agg: quantile' and 'q' go together, as in q: 0.9.")
        if whole := re.fullmatch(r"(sum|count|avg|min|max)\s*\(([^(),]*)\)", self.expr or "", re.IGNORECASE):
            raise WrongKey(f"this is one row's value, and 'agg' combines the rows. Remove {whole[1]}().", "expr")
        if self.cap and not self.aggregation.can_be_capped:
            raise WrongKey(f"a cap has no meaning for 'agg: {self.agg}'. Remove it.", "cap")
        return self


class Shared(Keys):
    """A file in `warehouse/`."""

    sources: dict[Label, Source] = {}
    """Sources by name."""
    metrics: dict[Label, Metric] = {}
    """Metrics by name."""


class Trigger(Keys):
    """The event at which a unit could first have seen a difference."""

    source: Label
    """A source of events."""
    where: str | None = None
    """SQL: the rows that count."""


class Adoption(Trigger):
    """The event by which a unit opts in."""

    within: Duration
    """How soon after entry it must come. Outcomes start when this time is up, for all units."""


class Decision(Keys):
    """What the team did."""

    outcome: Label
    """Such as `shipped` or `rolled_back`."""
    date: Moment
    """Nothing from the start of this day on is read."""
    variant: Label | None = None
    """The arm that was kept."""
    note: Label | None = None
    """Why."""


def _as_learner(value: Any) -> Any:
    """Accepts `auto`, `linear`, or one or two scikit-learn estimators."""
    estimators = value if isinstance(value, list | tuple) else [value]
    if 0 < len(estimators) <= 2 and all(hasattr(estimator, "fit") for estimator in estimators):
        return value
    if value in ("auto", "linear"):
        return str(value)
    raise ValueError(f"'{value}' is not a learner. Use auto or linear, or scikit-learn estimators in Python.")


def _without_empty(given: Any) -> Any:
    """Drops the entries set to null, which is how an experiment removes one that the defaults give it."""
    return {key: rule for key, rule in given.items() if rule is not None} if isinstance(given, dict) else given


LearnerChoice = Annotated[Any, PlainValidator(_as_learner), WithJsonSchema({"enum": ["auto", "linear"]})]
TextByName = Annotated[dict[Label, Label], BeforeValidator(_without_empty)]


class Experiment(Shared):
    """A file in `experiments/`. Its stem is the experiment's name."""

    title: Label | None = None
    """The page's heading."""
    owner: Label | None = None
    """The team that decides."""
    hypothesis: Label | None = None
    """What is expected, and why."""
    tags: Names = ()
    """For picking experiments in `run --tag` and in reports."""
    notes: Label | None = None
    """Free text, printed on the page."""

    assignment: Label
    """The source that says who is in the experiment: a name, or a source written in place."""
    where: str | None = None
    """SQL: picks the assignment's rows."""
    unit: Label | None = None
    """Which kind of id is the unit, where the assignment carries several."""
    mapping: Label | None = None
    """A source that carries two kinds of id. Events by the other kind go to the unit exposed first."""
    exclude: TextByName = {}
    """SQL by name: drops the units for which it is true. Merges with the defaults."""
    trigger: Trigger | None = None
    """A unit enters at its first such event after assignment."""
    adoption: Adoption | None = None
    """An opt-in cohort, with the arms `adopted` and `not_adopted`."""
    cluster: Label | None = None
    """The column by which arms were assigned, or errors are correlated."""

    design: Literal["randomized", "observational"] | None = None
    """`randomized` where there is a `variant`, else `observational`."""
    variant: Label | None = None
    """The column that holds the arm."""
    control: Label | None = None
    """The arm that others are compared with. Found by itself if it is `control`, or the 0 of 0 and 1."""
    split: Split | None = None
    """The planned share of each arm. The default is equal shares."""
    ramps: dict[Moment, Split] = {}
    """By date: the split for units that enter from then on."""
    pool: dict[Label, Names] = {}
    """Arms to read as one, by the new name."""
    treatment: Label | None = None
    """The column of the dose or action taken."""
    instruments: Names = ()
    """Columns that move the treatment and reach the outcome in no other way."""
    propensity: Label | None = None
    """A column of known probabilities of the arm received."""

    start: Moment | None = None
    """The first day."""
    end: Moment | None = None
    """The planned last day, included whole."""
    timezone: Zone = "UTC"
    """Of dates. Time stamps with no zone are UTC."""
    pre_period: Duration = timedelta(days=56)
    """How much history adjusts each metric."""
    pre_period_end: Literal["first_exposure", "start"] = "first_exposure"
    """Where that history ends: at each unit's first exposure, or at the start for all units."""
    count_before_entry: Duration = timedelta(0)
    """For exposures that are logged late: metrics that count from entry start this much earlier, and the pre-period
    ends there."""
    decision: Decision | None = None
    """What the team did. Its date cuts the data off."""

    primary: Annotated[Names, Field(min_length=1)]
    """The metrics that decide: defined ones, or columns of the assignment, whose means are compared."""
    guardrails: Annotated[dict[Label, Share], BeforeValidator(_without_empty)] = {}
    """By metric: the largest relative loss tolerated."""
    secondary: Names = ()
    """Metrics to explore."""
    segments: Names = ()
    """Columns to split the effect by: the assignment's, or `source.column`."""
    covariates: Names = ()
    """Columns known before entry. A metric's name means its pre-period value."""
    cate: SwitchOrNames = False
    """Whether to model who responds; or the features that the effect may vary by."""
    cost: Annotated[float, Field(allow_inf_nan=False)] = 0.0
    """The cost of treating one unit, in the first primary metric's units. A variant ships only if its gain
    covers it, and the whom-to-treat rule and `policies` allow for it."""
    population: Label | None = None
    """A source of units to carry the effect over to, matched on the features that it has too: a name, or a
    source written in place."""
    policies: TextByName = {}
    """SQL by name: rules to value offline. Each gives a unit's arm from what is known at entry."""
    predictions: Names = ()
    """Columns in which models predict the first primary metric. Each is scored as if arms had been randomised."""

    method: Method | None = None
    """Randomised: `cuped` or `difference`. Observational: `aipw` or `ipw`. A dose: `dml`. Instruments: `iv`."""
    estimand: Literal["ate", "att", "overlap"] = "ate"
    """For a cohort, whose effect: all units', the treated units', or those that could be in either arm."""
    learner: LearnerChoice = "auto"
    """The models for cohorts and CATE. `linear` is unpenalised OLS and logit, fitted on all rows."""
    placebo: Label | None = None
    """For a cohort: a column measured before entry, on which the effect must be zero. The default is the
    first primary metric's pre-period value."""
    model_units: Annotated[int, Field(ge=100)] = 2_000_000
    """Past this many units, models are fitted on a deterministic sample of about this size."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Of the folds and the models."""
    alpha: Annotated[float, Field(ge=1e-6, le=0.5), OrPercent] = 0.05
    """The false-positive rate."""
    peeking: Literal["anytime", "none"] = "anytime"
    """`anytime` holds however often the readout is read; `none` holds for one look."""
    correction: Correction = "bonferroni"
    """Over primary metrics and arms. `none` also turns off false discovery control elsewhere."""
    mde: Share | None = None
    """The smallest lift that matters."""
    waive: TextByName = {}
    """By check: why its finding should not stand in the way of a verdict. Printed on the page."""
    currency: Label = "$"
    """The symbol for metrics with `format: currency`."""


def _as_timeout(span: timedelta) -> timedelta:
    if not timedelta(seconds=1) <= span <= timedelta(days=7):
        raise ValueError("expected a time between 1s and 7d.")
    return span


class Settings(Keys):
    """`liftwise.yaml`. `warehouse` and `store` may hold `${NAME}` and `${NAME:-default}`."""

    warehouse: str | None = None
    """A SQLAlchemy URL. Without one, files are read by an in-memory DuckDB."""
    timeout: Annotated[Duration, AfterValidator(_as_timeout)] = TIMEOUT
    """How long one statement may run on the warehouse."""
    store: str = "sqlite:///.liftwise/runs.db"
    """A SQLAlchemy URL for stored runs."""
    timezone: Zone = "UTC"
    """Of dates. Time stamps with no zone are UTC."""
    defaults: dict[str, Any] = {}
    """Any experiment key."""
