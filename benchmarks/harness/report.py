"""Tabulate results, and write the tables into the docs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

PAGES = Path(__file__).parents[2] / "docs" / "benchmarks"
# Times vary by about a tenth from run to run, so they get two digits and not three.
TIME = re.compile(r"CPU|[Ss]econds|time|faster|\bms\b")


def pivot_metric(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return a metric's mean over seeds: data sets down, methods across."""
    return results.pivot_table(metric, "dataset", "method", sort=False)


def compute_ratios(results: pd.DataFrame, metric: str, ours: str) -> pd.DataFrame:
    """Return each peer's metric over ours, on the seeds that both have run."""
    by_seed = results.pivot_table(metric, ["dataset", "seed"], "method", sort=False)
    logs = np.log(by_seed.drop(columns=ours).div(by_seed[ours], axis=0))
    logs = logs.groupby("dataset", sort=False).mean()
    logs.loc["Geometric mean"] = logs.mean()
    return np.exp(logs)


def format_value(value: float, names: str) -> str:
    """Write a metric with the digits that mean something, given what it is called."""
    if np.isnan(value):
        return "n/a"
    digits = 2 if TIME.search(names) else 3
    return np.format_float_positional(value, digits, fractional=False, trim="-")


def format_table(table: pd.DataFrame, title: str) -> str:
    """Render a table of rounded metrics."""
    cells = [
        [
            format_value(value, f"{title} {row} {column}")
            for column, value in line.items()
        ]
        for row, line in table.iterrows()
    ]
    text = pd.DataFrame(cells, table.index, table.columns)
    return (
        text.rename_axis(index=title, columns=None).to_markdown(disable_numparse=True)
        + "\n"
    )


def format_summary(results: pd.DataFrame, titles: Mapping[str, str]) -> str:
    """Render each method's mean metrics and its largest memory peak."""
    by_method = results.groupby("method", sort=False)
    table = by_method[list(titles)].mean().rename(columns=titles)
    table["Peak MB"] = by_method["peak_mb"].max().round()
    return format_table(table, "Mean over all runs")


def format_mean_and_std(results: pd.DataFrame, metrics: Sequence[str]) -> str:
    """Render metrics as their mean ± their standard deviation over the seeds."""

    def format_cell(values: pd.Series) -> str:
        if values.isna().all():
            return "n/a"
        digits = max(3 - int(np.log10(abs(values.mean()) + 1e-3) + 1), 0)
        return f"{values.mean():,.{digits}f} ± {values.std():,.{digits}f}"

    cells = results.groupby(["dataset", "method"], sort=False)[list(metrics)].agg(
        format_cell
    )
    parts = {name: cells[name].unstack(sort=False) for name in metrics}
    table = pd.concat(parts) if len(parts) > 1 else parts[metrics[0]]
    table.index = [": ".join(row) if len(parts) > 1 else row for row in table.index]
    title = metrics[0] if len(parts) == 1 else ""
    return (
        table.fillna("n/a").rename_axis(index=title, columns=None).to_markdown() + "\n"
    )


def _find_block(name: str) -> tuple[Path, re.Match[str]]:
    """Return the page that has a suite's markers, and what stands between them."""
    for page in PAGES.glob("*.md"):
        pattern = f"<!-- {name} -->\n(.*)<!-- /{name} -->"
        if match := re.search(pattern, page.read_text(encoding="utf-8"), re.DOTALL):
            return page, match
    raise ValueError(f"No page in {PAGES} has markers for {name!r}.")


def write_to_docs(name: str, text: str) -> Path:
    """Replace what stands between a suite's markers, and return that page."""
    page, match = _find_block(name)
    before = match.string[: match.start(1)]
    after = match.string[match.end(1) :]
    page.write_text(f"{before}\n{text}\n{after}", encoding="utf-8")
    return page


def read_table(name: str, title: str) -> pd.DataFrame:
    """Return a suite's first table with that title from the docs, without spreads."""
    for text in re.findall(r"(?:^\|.*\n)+", _find_block(name)[1][1], re.MULTILINE):
        head, _, *rows = (
            [cell.strip() for cell in line.split("|")[1:-1]]
            for line in text.splitlines()
        )
        if head[0] == title:
            cells = pd.DataFrame(rows, columns=head).set_index(title)
            numbers = cells.replace(r",| ±.*", "", regex=True)
            return numbers.apply(pd.to_numeric, errors="coerce")
    raise ValueError(f"The suite {name!r} has no table {title!r}.")
