"""What simulated students learn under each order of practice."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.harness import Metrics, Suite, format_table, pivot_metric
from skdigest import KnowledgeTracer

N_SKILLS = 6
N_STEPS = 24
# The probability of learning each skill from one question.
LEARNING_PROBABILITIES = np.array([0.3, 0.15, 0.35, 0.2, 0.3, 0.25])

Policy = Callable[[np.ndarray, int], np.ndarray]


def simulate_practice(
    policy: Policy, n_students: int, seed: int
) -> tuple[np.ndarray, float]:
    """Return the students' log, and the final fraction of mastered skills."""
    rng = np.random.default_rng(seed)
    students = np.arange(n_students)
    is_mastered = rng.random((n_students, N_SKILLS)) < 0.3
    log = np.c_[students, 0 * students, np.full(n_students, np.nan)]
    for step in range(N_STEPS):
        skills = np.broadcast_to(policy(log, step), n_students)
        is_correct = rng.random(n_students) < np.where(
            is_mastered[students, skills], 0.9, 0.2
        )
        is_mastered[students, skills] |= (
            rng.random(n_students) < LEARNING_PROBABILITIES[skills]
        )
        log = np.r_[log, np.c_[students, skills, is_correct]]
    return log, float(is_mastered.mean())


def run_trial(method: str, dataset: str, seed: int) -> Metrics:
    """Teach 500 students; the tracer has learned from 2,000 who practised at random."""
    rng = np.random.default_rng(seed)
    policies: dict[str, Policy] = {
        "blocked": lambda _, step: np.array(step * N_SKILLS // N_STEPS),
        "mixed": lambda _, step: np.array(step % N_SKILLS),
    }
    if method == "next_skill":
        log = simulate_practice(
            lambda *_: rng.integers(N_SKILLS, size=2000), 2000, seed
        )[0]
        tracer = KnowledgeTracer(0, 1, 2, random_state=seed).fit(log)
        policies[method] = lambda log, _: tracer.next_skill(log)[:500].astype(int)
    return {"known": 100 * simulate_practice(policies[method], 500, seed + 100)[1]}


def format_report(results: pd.DataFrame) -> str:
    """Tabulate each policy."""
    return format_table(
        pivot_metric(results, "known").round(1), "Skills known in the end, %"
    )


SUITE = Suite(
    "sequence_practice",
    ("next_skill", "blocked", "mixed"),
    ("simulated",),
    run_trial,
    format_report,
    n_seeds=1,
)
