"""A log of students' answers in time order, and the detection of repeated answers."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binom

from skdigest._inputs import Ragged

# One skill repeats another's answers if adjacent outcomes agree at least this often,
# and significantly above chance. Looser values would merge distinct answers.
MIN_AGREEMENT = 0.9
MAX_P_VALUE = 1e-5
# Knowledge changes slowly, so distinct answers agree almost as often at lag 2 as at
# lag 1. A larger difference of the agreement rates indicates repeated rows.
MAX_EXCESS_AGREEMENT = 0.06


@dataclass(frozen=True)
class AnswerLog:
    """The rows of a table, sorted by student and time; each field has shape (n_rows,).

    ``rows`` are their indices in the table. Skill 0 is unseen or missing, and outcome
    -1 is missing. ``tie_mask`` marks rows with the previous row's student and time.
    ``skill_pairs`` arguments are results of ``find_repeated_skills``.
    """

    rows: np.ndarray
    students: np.ndarray
    skills: np.ndarray
    outcomes: np.ndarray
    tie_mask: np.ndarray

    @classmethod
    def from_unsorted(
        cls,
        students: np.ndarray,
        times: np.ndarray,
        skills: np.ndarray,
        outcomes: np.ndarray,
    ) -> "AnswerLog":
        """Sort the rows; ties are ordered by content, so input order has no effect."""
        rows = np.lexsort((outcomes, skills, times, students))
        is_tied = (np.diff(students[rows]) == 0) & (np.diff(times[rows]) == 0)
        tie_mask = np.append(False, is_tied)
        return cls(rows, students[rows], skills[rows], outcomes[rows], tie_mask)

    @property
    def observed_mask(self) -> np.ndarray:
        """True for the rows that have an outcome."""
        return self.outcomes >= 0

    def find_repeated_skills(self) -> np.ndarray:
        """Return the skill pairs whose second repeats the first's answer; (n, 2)."""
        both_observed = self.observed_mask[1:] & self.observed_mask[:-1]
        indices = np.flatnonzero(both_observed & (np.diff(self.students) == 0)) + 1
        agrees = self.outcomes[indices] == self.outcomes[indices - 1]
        n_ids = self.skills.max() + 1
        pair_codes, pair_indices = np.unique(
            self.skills[indices - 1] * n_ids + self.skills[indices], return_inverse=True
        )
        first, second = np.divmod(pair_codes, n_ids)
        n_occurrences = np.bincount(pair_indices)
        n_agreements = np.bincount(pair_indices, weights=agrees)

        # Distinct answers also agree, mostly within one skill or between easy skills.
        same_skill_mask = (first == second)[pair_indices]
        same_skill_rate = np.append(agrees[same_skill_mask], [0, 1]).mean()
        n_correct = np.bincount(self.skills, weights=self.outcomes == 1)
        n_observed = np.bincount(self.skills, weights=self.observed_mask)
        success_rates = (n_correct + 1) / (n_observed + 2)
        both_correct = success_rates[first] * success_rates[second]
        both_incorrect = (1 - success_rates[first]) * (1 - success_rates[second])
        null_rates = np.maximum(same_skill_rate, both_correct + both_incorrect)

        p_values = binom.sf(n_agreements - 1, n_occurrences, null_rates)
        is_frequent = n_agreements >= MIN_AGREEMENT * n_occurrences
        is_repeat = is_frequent & (p_values < MAX_P_VALUE) & (first != second)
        return np.column_stack([first, second])[is_repeat]

    def find_simultaneous_rows(self, skill_pairs: np.ndarray) -> np.ndarray:
        """Mark the rows that are tied with, or repeat, the previous row."""
        n_ids = max(self.skills.max(), skill_pairs.max(initial=0)) + 1
        adjacent_codes = self.skills[:-1] * n_ids + self.skills[1:]
        is_repeat = np.isin(adjacent_codes, skill_pairs @ [n_ids, 1])
        is_same_student = np.diff(self.students) == 0
        return self.tie_mask | np.append(False, is_repeat & is_same_student)

    def has_undetected_repeats(self, skill_pairs: np.ndarray) -> bool:
        """Return whether outcomes still agree much more often at lag 1 than at lag 2.

        Two strata of row triples are tested: the first row's skill is that of both
        others, or of neither. Within one skill, learning makes an incorrect answer
        differ from later ones, so only triples that start with a correct one count.
        """
        keep_mask = ~self.find_simultaneous_rows(skill_pairs) & self.observed_mask
        students = self.students[keep_mask]
        skills = self.skills[keep_mask]
        outcomes = self.outcomes[keep_mask]
        starts = np.flatnonzero(students[2:] == students[:-2])
        agrees_at_lag_1 = outcomes[starts] == outcomes[starts + 1]
        agrees_at_lag_2 = outcomes[starts] == outcomes[starts + 2]
        n_same_skill = np.sum(
            [skills[starts] == skills[starts + lag] for lag in (1, 2)], axis=0
        )
        other_skills_mask = n_same_skill == 0
        one_skill_mask = (n_same_skill == 2) & (outcomes[starts] == 1)
        for stratum in (other_skills_mask, one_skill_mask):
            excess = agrees_at_lag_1[stratum].sum() - agrees_at_lag_2[stratum].sum()
            n_discordant = np.sum(agrees_at_lag_1[stratum] != agrees_at_lag_2[stratum])
            noise_bound = 4 * np.sqrt(n_discordant)
            if excess > max(MAX_EXCESS_AGREEMENT * stratum.sum(), noise_bound):
                return True
        return False

    def build_histories(self) -> Ragged:
        """Return each student's observed answers as steps of (skill, outcome)."""
        lengths = np.bincount(self.students, weights=self.observed_mask).astype(int)
        answers = np.column_stack([self.skills, self.outcomes])
        return Ragged.from_lengths(answers[self.observed_mask], lengths)

    def count_answers(self) -> np.ndarray:
        """Return the student's number of observed answers up to each row, inclusive."""
        totals: np.ndarray = np.cumsum(np.append(0, self.observed_mask))
        first_rows = self.students.searchsorted(self.students)
        return np.asarray(totals[1:] - totals[first_rows])

    def build_questions(self, skill_pairs: np.ndarray) -> Ragged:
        """Return each student's rows as steps of (skill, earlier answers, outcome)."""
        indices = np.arange(len(self.rows))
        simultaneous_mask = self.find_simultaneous_rows(skill_pairs)
        # Simultaneous rows all use the count at the first row of their run.
        run_starts = np.maximum.accumulate(np.where(simultaneous_mask, 0, indices))
        n_earlier = (self.count_answers() - self.observed_mask)[run_starts]
        values = np.column_stack([self.skills, n_earlier, self.outcomes])
        return Ragged.from_lengths(values, np.bincount(self.students))
