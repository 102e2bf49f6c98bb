"""What the teacher adds to the paper's objective, from ten labels a class."""

from benchmarks.semi_supervised.accuracy import VARIANTS, make_suite

SUITE = make_suite(
    "semi_supervised_paper",
    10,
    (*(name for name in VARIANTS if name != "Images"), "Logistic"),
    ("moons", "mnist", "pendigits", "spambase", "telco_churn"),
    n_seeds=1,
)
