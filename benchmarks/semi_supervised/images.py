"""MNIST with 1,000 labels: the convolutional flow against flat learners."""

from benchmarks.semi_supervised.accuracy import make_suite

SUITE = make_suite(
    "semi_supervised_images",
    100,
    ("Images", "Teacher", "Logistic", "Extra trees"),
    ["mnist"],
    n_seeds=1,
)
