"""The `bootstrap` workflow: confidence intervals for statistics of a table."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from bagging_cli.allocator import release_unused_memory
from bagging_cli.arrays import AnyArray
from bagging_cli.dataset.design import read_design
from bagging_cli.errors import BaggingError, OptionError, quote_text
from bagging_cli.evaluation.statistic_gates import StatisticGate, StatisticGateResult
from bagging_cli.io.formats import Input
from bagging_cli.io.table import Table
from bagging_cli.options.bootstrap import BootstrapOptions, Method
from bagging_cli.records import Key, to_builtins
from bagging_cli.statistics import expressions
from bagging_cli.statistics.cells import CellReader
from bagging_cli.statistics.designs import Design, DesignSummary, build_group_design
from bagging_cli.statistics.detection import StructureDetector
from bagging_cli.statistics.labels import Segments, read_group_ids, read_strata
from bagging_cli.statistics.parser import parse_expression, split_name
from bagging_cli.statistics.reading import ColumnSource
from bagging_cli.statistics.report import Bootstrap, Results, StatisticEstimate
from bagging_cli.statistics.statistic import ExpressionStatistic, Statistic
lazy from bagging_cli.statistics.functions import FunctionStatistic, build_frame

log = logging.getLogger(__name__)

COLUMN_OPTIONS = ("by", "stratify", "weight", "group", "time")

type Definition = str | Callable[[Any], Any]


@dataclass(frozen=True)
class BootstrapReport:
    """The result of `bootstrap`. Its attributes are the keys of the JSON report."""

    rows: Annotated[int, Key("rows")]
    level: Annotated[float, Key("level")]
    method: Annotated[Method, Key("method")]
    resamples: Annotated[int, Key("resamples")]
    seed: Annotated[int, Key("seed")]
    by: Annotated[str | None, Key("by")]
    baseline: Annotated[str | None, Key("baseline")]
    stratify: Annotated[str | None, Key("stratify")]
    weight: Annotated[str | None, Key("weight")]
    resampling: Annotated[list[DesignSummary], Key("resampling")]
    # The category whose rows are correlated, if they were nevertheless drawn one by one.
    possible_group: Annotated[str | None, Key("possible_group")]
    statistics: Annotated[list[StatisticEstimate], Key("statistics")]
    gates: Annotated[list[StatisticGateResult], Key("gates")]

    @property
    def passed(self) -> bool:
        """True if every gate passed or if there are no gates."""
        return all(gate.passed for gate in self.gates)

    def describe(self) -> dict[str, Any]:
        """Return the report as a JSON-serializable dict."""
        return to_builtins(self)


class BootstrapResult(NamedTuple):
    source_name: str
    report: BootstrapReport
    results: Results


def name_definitions(pairs: Iterable[tuple[str, Definition]]) -> dict[str, Definition]:
    """Return the definitions by name. Raise OptionError unless the names are unique."""
    definitions: dict[str, Definition] = {}
    for name, definition in pairs:
        if definitions.setdefault(name, definition) != definition:
            raise OptionError(f"`stat` has two statistics with the name {quote_text(name)}.")
    if not definitions:
        raise OptionError("give at least one `stat`, such as 'mean(price)'.")
    return definitions


def bootstrap_table(
    table_input: Input,
    options: BootstrapOptions,
    definitions: Mapping[str, Definition] | None = None,
) -> BootstrapResult:
    """Estimate the statistics in `definitions`, or by default those in `options.stat`."""
    definitions = definitions or name_definitions(map(split_name, options.stat))
    if options.weight is not None and any(map(callable, definitions.values())):
        raise OptionError("`weight` cannot be used with a function, which must apply its own.")
    has_baseline = options.baseline is not None
    gates = [StatisticGate.from_rule(rule, definitions, has_baseline) for rule in options.require]
    with table_input.open(is_rereadable=True) as table:
        indices = {
            option: table.header.require_column(name, f"`{option}`")
            for option in COLUMN_OPTIONS
            if (name := getattr(options, option)) is not None
        }
        source, statistics = _read_statistics(table, definitions, indices, table_input.frame)
        bootstrap = _build_bootstrap(source, statistics, indices, options)
        designs, category_name = _select_designs(source, bootstrap, indices)
    release_unused_memory()
    results = bootstrap.compute_results(designs)
    estimates, (labels, _, baseline_index) = bootstrap.build_estimates(results), bootstrap.segments
    names = {option: table.header.names[index] for option, index in indices.items()}
    report = BootstrapReport(
        rows=source.row_count,
        level=options.level,
        method=options.method,
        resamples=options.bags,
        seed=options.seed,
        by=names.get("by"),
        baseline=None if baseline_index is None else labels[baseline_index],
        stratify=names.get("stratify"),
        weight=names.get("weight"),
        resampling=[design.summary for design in designs],
        possible_group=category_name,
        statistics=estimates,
        gates=[result for gate in gates for result in gate.check_estimates(estimates)],
    )
    return BootstrapResult(table.name, report, results)


def _read_statistics(
    table: Table, definitions: Mapping[str, Definition], indices: dict[str, int], source_frame: Any
) -> tuple[ColumnSource, dict[str, Statistic]]:
    """Read the columns of `definitions`, and those at `indices`, which is keyed by option."""
    texts = {name: text for name, text in definitions.items() if isinstance(text, str)}
    roots = {name: parse_expression(text, table.header) for name, text in texts.items()}
    text_indices = {indices[option] for option in ("by", "stratify") if option in indices}
    text_indices = text_indices.union(*map(expressions.find_text_indices, roots.values()))
    column_indices = {index for option, index in indices.items() if option != "time"}
    column_indices = column_indices.union(*map(expressions.find_column_indices, roots.values()))
    if has_function := len(roots) < len(definitions):
        column_indices |= set(range(len(table.header))) - table.opaque_indices
    source = ColumnSource(table, column_indices, text_indices)
    reader = CellReader(source.raw_table)
    frame = build_frame(source.raw_table, reader, source_frame) if has_function else None
    return source, {
        name: FunctionStatistic(definition, frame, table.header)
        if callable(definition)
        else ExpressionStatistic(roots[name], reader)
        for name, definition in definitions.items()
    }


def _build_bootstrap(
    source: ColumnSource,
    statistics: dict[str, Statistic],
    indices: dict[str, int],
    options: BootstrapOptions,
) -> Bootstrap:
    columns = {option: source.raw_table.columns.get(index) for option, index in indices.items()}
    segments, weights = Segments.from_row_count(source.row_count), None
    if column := columns.get("by"):
        segments = Segments.from_column(column, options.baseline)
    strata = read_strata(column) if (column := columns.get("stratify")) else None
    if "weight" in indices:
        weights = read_design(source.raw_table, {"weight": indices["weight"]}).weights
        if weights is not None and not weights.any():
            raise BaggingError("`weight` requires at least one positive value, but all are 0.")
    return Bootstrap(statistics, segments, strata, weights, options)


def _select_designs(
    source: ColumnSource, bootstrap: Bootstrap, indices: dict[str, int]
) -> tuple[list[Design], str | None]:
    """Return the designs that options request or tests find, and the name of any doubtful group."""
    statistics, segments, strata, _, options = bootstrap
    used_indices = set(indices.values()).union(*(s.column_indices for s in statistics.values()))
    detector = StructureDetector(source, [*statistics.values()], segments, strata, used_indices)
    group_design = block_design = category_name = None
    if "group" in indices:
        column = source.raw_table.columns[indices["group"]]
        group_design = build_group_design(read_group_ids(column), column.name, is_detected=False)
    elif not options.independent:
        group_design, category_name = detector.detect_groups()
    release_unused_memory()  # the hash table of the groups
    if "time" in indices:
        block_design = detector.build_blocks(indices["time"])
    elif not options.independent:
        block_design = detector.detect_blocks()
    designs = [design for design in (group_design, block_design) if design]
    for design in designs:
        _validate_design(design, strata, options)
    if not designs:
        return [Design(DesignSummary("row", source.row_count))], category_name
    return designs, None


def _validate_design(design: Design, strata: AnyArray | None, options: BootstrapOptions) -> None:
    if design.has_trend:
        cause = "the rows are correlated over most of their time span, as with a trend"
        log.warning(f"{cause}. The intervals do not hold for other periods.")
    if strata is None or design.is_nested(strata):
        return
    unit, name = design.summary.unit, quote_text(options.stratify or "")
    if unit == "group" and options.group is not None:
        requirement = f"a column that is constant within each group, but {name} is not"
        raise BaggingError(f"with `group`, `stratify` requires {requirement}. Omit one of them.")
    log.warning(f"`stratify` does not apply to the {unit}s, since {name} varies within them.")
