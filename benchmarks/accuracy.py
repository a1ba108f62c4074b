"""Run the accuracy benchmarks, and print the results as Markdown tables."""

import argparse
import logging
import warnings

import automl
import boosting
import explanations
import gates
import intervals
import label_errors
import losses
import networks
import prediction_error
import probabilities
import quantiles
import segments
import structure
import thresholds
import tuning_bias
from tables import CACHE_DIRECTORY

# Each function takes the directory of the public tables.
BENCHMARKS = frozendict(
    {
        "breiman": prediction_error.benchmark_breiman_tables,
        "real_tables": prediction_error.benchmark_real_tables,
        "boosting": boosting.benchmark_public_tables,
        "automl": automl.benchmark_automl,
        "network_effects": networks.benchmark_effects,
        "large_tables": boosting.benchmark_large_tables,
        "text": boosting.benchmark_text_classification,
        "tuning_bias": tuning_bias.benchmark_tuning_bias,
        "losses": losses.benchmark_losses,
        "explanations": explanations.benchmark_explanations,
        "probabilities": probabilities.benchmark_probabilities,
        "thresholds": thresholds.benchmark_thresholds,
        "costs": thresholds.benchmark_costs,
        "segments": segments.benchmark_segment_gates,
        "balance": prediction_error.benchmark_class_balancing,
        "structure": structure.benchmark_error_estimates,
        "public_structure": structure.benchmark_public_tables,
        "sliding_window": structure.benchmark_sliding_window,
        "irrelevant_dates": structure.benchmark_irrelevant_dates,
        "intervals": intervals.benchmark_intervals,
        "quantiles": quantiles.benchmark_quantiles,
        "label_errors": label_errors.benchmark_label_errors,
        "drift": gates.benchmark_drift_detection,
        "nightly": gates.benchmark_nightly_job,
        "against": gates.benchmark_model_comparison,
        "short_training": gates.benchmark_short_training,
    }
)
NAMES_WITHOUT_DATA = ("breiman", "large_tables", "tuning_bias")  # these can run without --data


def run_benchmarks(argv=None):
    """Run the benchmarks named in `argv`. The default is all with --data, and otherwise breiman."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the directory of the public tables in docs/accuracy.md")
    parser.add_argument(
        "names",
        nargs="*",
        choices=BENCHMARKS,
        metavar="NAME",
        help="%(choices)s (default: all with --data, otherwise breiman on its generated tables)",
    )
    arguments = parser.parse_args(argv)
    selected_names = arguments.names or (BENCHMARKS if arguments.data else ["breiman"])
    for name in selected_names:
        if not arguments.data and name not in NAMES_WITHOUT_DATA:
            parser.error(f"the benchmark {name!r} requires --data")
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for name, run_benchmark in BENCHMARKS.items():
        if name in selected_names:
            run_benchmark(arguments.data)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    run_benchmarks()
