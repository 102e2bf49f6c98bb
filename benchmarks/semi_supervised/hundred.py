"""The same learners, from a hundred labels a class."""

from benchmarks.semi_supervised.accuracy import METHODS, TABLES, make_suite

SUITE = make_suite("semi_supervised_hundred", 100, METHODS, TABLES)
