"""Format metric values and other statistics for display."""

import math


def format_metric_name(metric_name: str) -> str:
    """Return `metric_name` for use in a sentence, in upper case if it is an abbreviation."""
    return metric_name.upper() if metric_name in ("rmse", "mae", "rmsle") else metric_name


def format_number(value: float | None) -> str:
    """Format `value` with three or four significant digits, or as "n/a" if it is None or NaN."""
    if value is None or math.isnan(value):
        return "n/a"
    if value == 0 or 0.1 <= abs(value) <= 1:
        return f"{value:.3f}"
    if abs(value) < 0.1:
        return f"{value:.3g}"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def format_score(value: float | None) -> str:
    """Format the dimensionless metric `value`, rounded to 6 decimals to remove round-off error."""
    return format_number(None if value is None else round(value, 6) + 0.0)
