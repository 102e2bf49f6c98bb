"""What every suite uses to run, measure and report."""

from benchmarks.harness.measure import (
    Metrics,
    get_peak_megabytes,
    measure_cpu_time,
    measure_milliseconds,
)
from benchmarks.harness.report import (
    compute_ratios,
    format_mean_and_std,
    format_summary,
    format_table,
    pivot_metric,
    write_to_docs,
)
from benchmarks.harness.suite import N_SEEDS, Suite

__all__ = [
    "N_SEEDS",
    "Metrics",
    "Suite",
    "compute_ratios",
    "format_mean_and_std",
    "format_summary",
    "format_table",
    "get_peak_megabytes",
    "measure_cpu_time",
    "measure_milliseconds",
    "pivot_metric",
    "write_to_docs",
]
