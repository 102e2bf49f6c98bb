"""Read a table of students' answers as an ``AnswerLog``."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from skdigest._inputs import (
    TIME_FORMAT_KEY,
    Format,
    Table,
    as_level,
    encode_ids,
    read_times,
    read_vector,
)
from skdigest.sequence._input.answer_log import AnswerLog

OUTCOME_HINT = "An outcome is 1 or True if correct, 0 or False if not, or missing."


class LogColumns(NamedTuple):
    """The ``*_column`` parameters of ``KnowledgeTracer``, as labels or indices."""

    student: str | int
    skill: str | int
    outcome: str | int
    time: str | int | None

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, Any]) -> Self:
        return cls(*(parameters[f"{name}_column"] for name in cls._fields))

    def find_indices(self, table: Table) -> tuple[int, int, int, int | None]:
        """Return the indices of the student, skill, outcome and time columns."""
        student = table.find_column(self.student, "student_column")
        skill = table.find_column(self.skill, "skill_column")
        outcome = table.find_column(self.outcome, "outcome_column")
        time = None
        if self.time is not None:
            time = table.find_column(self.time, "time_column")
        if len({student, skill, outcome, time}) < 4:
            raise ValueError(
                "student_column, skill_column, outcome_column and time_column must "
                f"be different columns; got {tuple(self)}."
            )
        return student, skill, outcome, time


@dataclass(frozen=True)
class AnswerLogReader:
    """Reads tables with the ``formats`` and the sorted ``skills`` of training."""

    columns: LogColumns
    max_length: int
    formats: dict[int, Format]
    skills: np.ndarray

    @classmethod
    def fit(cls, table: Table, columns: LogColumns, max_length: int) -> Self:
        """Infer the column formats, and collect the skills that have an outcome."""
        _, skill_index, outcome_index, time_index = columns.find_indices(table)
        formats = {}
        if time_index is not None:
            _, formats[TIME_FORMAT_KEY] = read_times(table.get_column(time_index), None)
        formats |= table.infer_number_formats([outcome_index])
        outcomes = _read_outcomes(table, outcome_index, formats)
        values, codes = table.factorize_column(skill_index)
        names = {as_level(values[code]) for code in np.unique(codes[outcomes >= 0])}
        skills = sorted(name for name in names if name)
        return cls(columns, max_length, formats, np.array(skills, object))

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild the reader from a tracer's parameters and fitted attributes."""
        columns = LogColumns.from_parameters(state)
        formats = state["column_formats_"]
        return cls(columns, state["max_length"], formats, state["skills_"])

    def to_state(self) -> dict[str, Any]:
        return {"column_formats_": self.formats, "skills_": self.skills}

    def read_log(self, table: Table, y: Any = None) -> AnswerLog:
        """Return the sorted log; ``y``, if given, must equal the outcome column."""
        indices = self.columns.find_indices(table)
        student_index, skill_index, outcome_index, time_index = indices
        students = self._read_students(table, student_index)
        if time_index is None:
            times = np.arange(table.n_rows)
        else:
            time_format = self.formats.get(TIME_FORMAT_KEY)
            times, _ = read_times(table.get_column(time_index), time_format)
        outcomes = _read_outcomes(table, outcome_index, self.formats)
        if y is not None:
            _check_target_equals_outcomes(y, outcomes)
        skills = self._read_skills(table, skill_index)
        return AnswerLog.from_unsorted(students, times, skills, outcomes)

    def _read_students(self, table: Table, index: int) -> np.ndarray:
        name = f"student_column {self.columns.student!r}"
        students = encode_ids(table.factorize_column(index), name)
        max_rows = np.bincount(students).max()
        if max_rows > self.max_length:
            raise ValueError(
                f"A student has {max_rows:,} rows, and max_length is "
                f"{self.max_length:,}. Keep the latest rows, or increase max_length."
            )
        return students

    def _read_skills(self, table: Table, index: int) -> np.ndarray:
        """Return each row's skill id: 1 + its index in ``skills``, or 0 if unseen."""
        values, codes = table.factorize_column(index)
        ids = {name: skill_id for skill_id, name in enumerate(self.skills, start=1)}
        value_ids = np.array([ids.get(as_level(value), 0) for value in values])
        return np.asarray(value_ids[codes])


def _read_outcomes(table: Table, index: int, formats: dict[int, Format]) -> np.ndarray:
    """Return the outcomes as 0, 1, or -1 where missing."""
    outcomes = table.read_numbers([index], OUTCOME_HINT, formats)[:, 0]
    observed_mask = ~np.isnan(outcomes)
    invalid_values = np.setdiff1d(outcomes[observed_mask], [0, 1])
    if len(invalid_values):
        raise ValueError(
            f"Column {table.columns[index].name} contains {invalid_values[0]:g}. "
            f"{OUTCOME_HINT}"
        )
    return np.where(observed_mask, outcomes, -1).astype(int)


def _check_target_equals_outcomes(y: Any, outcomes: np.ndarray) -> None:
    target_table = Table(read_vector(y, len(outcomes))[:, None])
    targets = target_table.read_numbers([0], OUTCOME_HINT)[:, 0]
    observed_mask = outcomes >= 0
    if (targets[observed_mask] != outcomes[observed_mask]).any():
        raise ValueError(
            "y differs from the outcome_column of X. Pass that column, or y=None."
        )
