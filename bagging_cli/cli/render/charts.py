"""Draw the charts of the HTML report as SVG."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from bagging_cli.arrays import FloatArray
from bagging_cli.cli.render.number_format import format_metric_name
from bagging_cli.errors import escape_unprintable
from bagging_cli.evaluation.dependence import PartialDependence
from bagging_cli.evaluation.importance import compute_error_by_member_count
from bagging_cli.evaluation.metrics import compute_precision_curve, compute_totals
from bagging_cli.evaluation.outcomes import Outcomes, ScoredRows
from bagging_cli.sampling import draw_subset
from bagging_cli.statistics.estimation import Interval

DATA_COLOR, REFERENCE_COLOR = "#1f6fb2", "#8a94a0"
MAX_POINT_COUNT = 1500  # Bounds the points of a scatter plot, and so the size of the page.
MAX_LABEL_LENGTH = 24  # Longer labels are truncated, so that they do not shrink the axes.
CALIBRATION_STEP_COUNT = 10  # Probabilities are binned to the nearest multiple of 1 / this count.
HISTOGRAM_BIN_COUNT = 40
HISTOGRAM_RANGE = (0.0005, 0.9995)  # Quantiles, so that a few extreme replicates set no scale.
# Labels are stored as text elements, and dollar signs in them are not parsed as mathtext.
TEXT_STYLE = frozendict({"svg.fonttype": "none", "text.parse_math": False})
SVG_STYLE = frozendict({"svg.hashsalt": "bagging"})  # A fixed salt makes the output reproducible.
AXES_STYLE = frozendict({"axes.spines.top": False, "axes.spines.right": False})


@contextmanager
def _add_chart(
    svg_by_title: dict[str, str], title: str, x_label: str, y_label: str
) -> Iterator[Any]:
    """Yield new axes, and store their SVG markup in `svg_by_title[title]` on exit."""
    # The "default" style overrides the user's matplotlibrc. Missing-glyph warnings do not apply,
    # because the browser renders the text.
    style = {**TEXT_STYLE, **SVG_STYLE, **AXES_STYLE}
    with matplotlib.style.context(["default", style]), warnings.catch_warnings(action="ignore"):
        figure, buffer = Figure((4.6, 3.2), layout="constrained"), io.StringIO()
        yield figure.add_subplot(xlabel=x_label, ylabel=y_label)
        metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
        figure.savefig(buffer, format="svg", metadata=metadata)
    svg_by_title[title] = buffer.getvalue()[buffer.getvalue().index("<svg") :]


def draw_histograms(results: dict[str, tuple[Interval, FloatArray]]) -> dict[str, str]:
    """Return the SVG markup of a histogram for each interval and its replicates, keyed by title."""
    svg_by_title: dict[str, str] = {}
    for title, (interval, replicates) in results.items():
        replicates = replicates[np.isfinite(replicates)]
        low, high = np.quantile(replicates, HISTOGRAM_RANGE).tolist()
        edges = np.linspace(low, high, HISTOGRAM_BIN_COUNT + 1)
        with _add_chart(svg_by_title, title, "value, with its interval", "resamples") as axes:
            axes.stairs(*np.histogram(replicates, edges), fill=True, color=DATA_COLOR)
            axes.axvspan(interval.low, interval.high, color=REFERENCE_COLOR, alpha=0.25, zorder=0)
            axes.axvline(interval.value, color="black", linewidth=1)
            axes.locator_params("x", nbins=5)
    return svg_by_title


def draw_charts(
    scored_rows: ScoredRows, dependences: Sequence[PartialDependence]
) -> dict[str, str]:
    """Return the SVG markup of each chart for `scored_rows` and `dependences`, keyed by title."""
    svg_by_title: dict[str, str] = {}
    add_chart = partial(_add_chart, svg_by_title)
    outcomes = scored_rows.outcomes[scored_rows.scored_mask]
    target, positive_code = scored_rows.target, scored_rows.positive_code
    if not target.is_classification:
        with add_chart("Predicted against actual", "actual", "predicted") as axes:
            points = outcomes[draw_subset(0, len(outcomes), MAX_POINT_COUNT)]
            axes.plot(points["target"], points["prediction"], ".", color=DATA_COLOR, alpha=0.4)
            axes.axline((points["target"][0],) * 2, slope=1, color=REFERENCE_COLOR, linewidth=1)
    elif positive_code is not None and (outcomes["target"] == positive_code).any():
        with add_chart("Precision and recall", "recall", "precision") as axes:
            totals = compute_totals(outcomes, scored_rows)
            recall = totals["positives"].cumsum() / totals["positives"].sum()
            precision = compute_precision_curve(totals)
            axes.step(np.append(0, recall), np.append(precision[0], precision), color=DATA_COLOR)
            axes.axhline(precision[-1], color=REFERENCE_COLOR, linewidth=1, linestyle="--")
            axes.set(xlim=(0, 1.01), ylim=(0, 1.03))
        with add_chart("Calibration", "probability", "share that was positive") as axes:
            _plot_calibration(axes, outcomes, positive_code)
    metric_name = (
        "Brier score" if target.is_classification else format_metric_name(target.main_metric)
    )
    with add_chart("Error against the number of bags", "bags", metric_name) as axes:
        errors_by_size = compute_error_by_member_count(scored_rows)
        axes.plot(*zip(*errors_by_size.items(), strict=True), "o-", color=DATA_COLOR, markersize=4)
        axes.xaxis.get_major_locator().set_params(integer=True)
    response_label = "mean probability" if target.is_classification else "mean prediction"
    for dependence in dependences:
        axis_labels = (response_label, "") if dependence.column.levels else ("", response_label)
        with add_chart(f"How {dependence.column.name} moves the prediction", *axis_labels) as axes:
            _plot_dependence(axes, dependence, target.is_classification)
    return svg_by_title


def _plot_calibration(axes: Any, outcomes: Outcomes, positive_code: int) -> None:
    """Plot the reliability diagram of `outcomes`, with marker areas linear in the bin sizes."""
    probabilities, weights = outcomes["probability"], outcomes["weight"]
    bin_indices = np.unique(np.rint(probabilities * CALIBRATION_STEP_COUNT), return_inverse=True)[1]
    bin_sizes = np.bincount(bin_indices, weights)
    x = np.bincount(bin_indices, weights * probabilities) / bin_sizes
    y = np.bincount(bin_indices, weights * (outcomes["target"] == positive_code)) / bin_sizes
    axes.axline((0, 0), slope=1, color=REFERENCE_COLOR, linewidth=1, linestyle="--")
    axes.plot(x, y, color=DATA_COLOR, linewidth=1)
    axes.scatter(x, y, 8 + 150 * bin_sizes / bin_sizes.max(), color=DATA_COLOR, clip_on=False)
    axes.set(xlim=(0, 1.01), ylim=(0, 1.03))


def _plot_dependence(axes: Any, dependence: PartialDependence, has_legend: bool) -> None:
    """Plot `dependence` as a line plot (numeric column) or a dot plot (categorical column)."""
    ticks, levels, lines = np.arange(len(dependence.grid)), dependence.column.levels, []
    for curve in dependence.curves.values():
        lines += axes.plot(curve, ticks, "o") if levels else axes.plot(dependence.grid, curve)
    if levels:
        axes.set_yticks(ticks, [_format_label(levels[int(code)]) for code in dependence.grid])
        axes.set_ylim(len(ticks) - 0.5, -0.5)
        axes.grid(axis="y", color="#e3e7ec")
    else:
        axes.set_xlabel(_format_label(dependence.column.name))
    if has_legend:
        legend_labels = list(map(_format_label, dependence.curves))
        axes.figure.legend(lines, legend_labels, loc="outside upper right", ncols=3)


def _format_label(text: str) -> str:
    """Truncate `text` to MAX_LABEL_LENGTH and escape it. Return "(blank)" if `text` is empty."""
    suffix = "..." if len(text) > MAX_LABEL_LENGTH else ""
    return escape_unprintable(text[:MAX_LABEL_LENGTH]) + suffix or "(blank)"
