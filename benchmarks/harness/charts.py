"""Draw each page's chart from the tables on that page, so that the two agree."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from benchmarks.harness.report import read_table


@dataclass(frozen=True)
class Bars:
    """One row or column of a table, which is known by its suite and its first cell.

    Bars whose names match ``ours`` are coloured, and only those that match ``shown``
    are drawn. In a table of ratios, ``unit`` names the method whose value is 1.
    """

    suite: str
    table: str
    line: str
    label: str
    ours: str
    shown: str = ""
    unit: str | None = None

    def read_values(self) -> pd.Series:
        """Return each bar's length by its name."""
        table = read_table(self.suite, self.table)
        line = table[self.line] if self.line in table else table.loc[self.line]
        line = line[line.index.str.contains(self.shown)].dropna()
        return pd.concat([pd.Series({self.unit: 1.0}), line]) if self.unit else line


MEAN = "Mean over all runs"
RESERVED = "Geometric mean, reserved tables"
BOOSTERS = {"ours": "GA2M", "shown": "Boost|GBM|Linear", "unit": "GA2M"}
SINGLE_WORD = "^[A-Za-z]+$"
CHARTS = {
    "ga2m": [
        Bars(
            "additive_boosting",
            "Loss / GA2M's",
            RESERVED,
            "test loss over GA2M's",
            **BOOSTERS,
        ),
        Bars(
            "additive_speed",
            "Fit time / GA2M's",
            RESERVED,
            "fit time over GA2M's",
            **BOOSTERS,
        ),
    ],
    "forecasts": [
        Bars(
            "forecast",
            "MAE / LightGBM's",
            tables,
            f"MAE ratio, {tables.lower()} tables",
            "^GA2M$|link|Neural",
            unit="LightGBM",
        )
        for tables in ("Design", "Reserved")
    ],
    "survival": [
        Bars("survival", "Concordance", "Mean, all tables", "concordance", "GA2M"),
        Bars(
            "survival",
            "Fit time / GA2MSurvival's",
            "Geometric mean",
            "fit time over GA2MSurvival's",
            "GA2M",
            unit="GA2MSurvival",
        ),
    ],
    "detectors": [
        Bars(
            "outlier",
            MEAN,
            "Reserved sets",
            "AUROC, %, after clean rows",
            "Geo|Maha",
            SINGLE_WORD,
        ),
        Bars(
            "outlier_dirty",
            MEAN,
            "Reserved sets",
            "AUROC, %, after dirty rows",
            "Geo|Maha",
            SINGLE_WORD,
        ),
    ],
    "imputation": [
        Bars(
            "impute",
            "Standardised MAE",
            "Geometric mean",
            "standardised error",
            "GRUI",
            SINGLE_WORD,
        )
    ],
    "few_labels": [
        Bars(
            "semi_supervised",
            "AUROC, %",
            f"{part} tables",
            f"AUROC, %, {part.lower()} tables",
            "Flow",
        )
        for part in ("Design", "Reserved")
    ],
    "dimension": [
        Bars(
            "decomposition_planted",
            "True rank found, %",
            "reserved",
            "true rank found, %",
            "PIP",
        )
    ],
    "text": [
        Bars("embedding", MEAN, "AUC, network", "AUC of telling rare words", "FRAGE"),
        Bars(
            "topics",
            "Total variation",
            "10 topics",
            "error of ten planted topics",
            "Moment",
        ),
    ],
    "networks": [
        Bars("neural", "", line, line, "reserved", "tables|Median")
        for line in ("Loss over CatBoost's", "CPU over CatBoost's")
    ],
    "images": [
        Bars(
            "image_maps",
            "",
            "coastlines",
            "flat coastlines, %",
            "text",
            "^(?:Found|Answered|Precision)",
        )
    ],
    "synthetic": [
        Bars(
            "generative",
            "",
            "Accuracy, %: adult",
            "accuracy of a model of the rows, %",
            "DRAGAN",
        ),
        Bars(
            "generative",
            "",
            "Told from real rows, AUC %: adult",
            "told from real rows, AUC %",
            "DRAGAN",
        ),
    ],
    "linear_models": [
        Bars(
            "linear_model",
            "Fit, CPU s",
            "logistic, 500,000 x 300",
            "logistic fit, CPU seconds",
            "NewSamp",
        )
    ],
    "audits": [
        Bars(
            "inspection", MEAN, "Average precision, %", "average precision, %", "Depth"
        )
    ],
    "sequences": [
        Bars(
            "sequence",
            "",
            "Accuracy, %: ag_news_test",
            "accuracy on news, %",
            "^(?!TF)",
        ),
        Bars(
            "sequence_tracing",
            MEAN,
            "AUC",
            "AUC of the next answer",
            "Tracer",
            "^(?:KnowledgeTracer|Logistic|pyBKT)$",
        ),
    ],
    "transfer": [
        Bars(
            "transfer",
            "Squared error",
            "california_housing",
            "squared error in new districts",
            "MAML",
        )
    ],
    "distributed": [
        Bars(
            "distributed_outlier",
            metric,
            "payments, 1,000,000",
            f"{metric}, on a million rows",
            "Partitions",
            "memory|Partitions",
        )
        for metric in ("AUROC, %", "False alarms, %")
    ],
    "speed": [
        Bars(
            "speed",
            "CPU ms, by rows",
            "20,000",
            "CPU milliseconds to fit 20,000 rows",
            "",
            r"^(?:GA2MC|Maha|Geo|GRUI|Flow|PIP).*\.fit",
        )
    ],
}


def draw_chart(page: Path) -> None:
    """Save a page's chart beside it, if it has one."""
    if not (panels := CHARTS.get(page.stem)):
        return
    lines = [bars.read_values() for bars in panels]
    figure = Figure((8.5, 0.8 + 0.32 * max(map(len, lines))), layout="constrained")
    axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for ax, bars, line in zip(axes, panels, lines, strict=True):
        colors = [
            "C0" if is_ours else "0.7" for is_ours in line.index.str.contains(bars.ours)
        ]
        ax.bar_label(ax.barh(line.index, line, color=colors), fmt="{:,g}", padding=3)
        ax.set_xlabel(bars.label)
        ax.margins(x=0.15)
        ax.invert_yaxis()
        ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(page.with_suffix(".png"), dpi=90)
