"""FlowGMMClassifier against MLPClassifier, with every label."""

import math

from benchmarks.semi_supervised.accuracy import OURS, TABLES, make_suite

SUITE = make_suite(
    "semi_supervised_full",
    math.inf,
    (OURS, "MLP"),
    TABLES,
    stored={"MLP": "scikit-learn"},
)
