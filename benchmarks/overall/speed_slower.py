"""The time of every public method of the sequence and transfer estimators."""

from dataclasses import replace

from benchmarks.overall import speed

SUITE = replace(speed.SUITE, name="speed_slower", methods=speed.SLOWER, n_processes=2)
