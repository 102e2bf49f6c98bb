"""Plots of attention and of mastery. They need the ``plot`` extra."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from skdigest._base.extras import import_extra
from skdigest._base.plotting import (
    Display,
    check_displayable,
    escape_label,
    get_class_colors,
)
from skdigest._inputs import Table, as_level
from skdigest.sequence._input.log_reader import AnswerLogReader
from skdigest.sequence.reader import AttentiveReader
from skdigest.sequence.tracer import KnowledgeTracer

LINE_LENGTH = 72
MAX_TOKENS = 2000
N_DEFAULT_SKILLS = 6


class AttentionDisplay(Display):
    """A document whose words are shaded by their attention weights.

    Make one with ``from_estimator``.

    Parameters
    ----------
    tokens : list of str
        The document's words.
    weights : ndarray of shape (n_tokens,)
        The attention weight of each.
    question, answer : str
        The question and the reader's answer, for the title.

    Attributes
    ----------
    tokens_, weights_, question_, answer_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(
        self, tokens: list[str], weights: np.ndarray, question: str, answer: str
    ) -> None:
        self.tokens_ = tokens
        self.weights_ = weights
        self.question_ = question
        self.answer_ = answer

    @classmethod
    def from_estimator(
        cls, estimator: AttentiveReader, document: Any, question: Any, *, ax: Any = None
    ) -> Self:
        """Show how a reader answers a question on a document of up to 2,000 tokens.

        Parameters
        ----------
        estimator : fitted AttentiveReader
            The reader.
        document : str or list of str
            The text to read.
        question : str or list of str
            What is asked about it.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        AttentionDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, AttentiveReader, "an AttentiveReader")
        pairs = [(document, question)]
        (document_tokens,), _ = estimator._encode_pairs(pairs)
        if len(document_tokens) > MAX_TOKENS:
            raise ValueError(
                f"document must have at most {MAX_TOKENS:,} tokens; got "
                f"{len(document_tokens):,}."
            )
        (weighted_tokens,) = estimator.attention_weights(pairs)
        if not isinstance(question, str):
            question = " ".join(map(str, question))
        answer = str(estimator.predict(pairs)[0])
        tokens = [token for token, _ in weighted_tokens]
        weights = np.array([weight for _, weight in weighted_tokens])
        return cls(tokens, weights, question, answer).plot(ax)

    def _compute_layout(self) -> tuple[list[tuple[int, int]], int]:
        """Return each token's column and line, and the number of lines."""
        positions = []
        line = 0
        column = 0
        for token in self.tokens_:
            width = len(escape_label(token)) + 1
            if column + width > LINE_LENGTH:
                line += 1
                column = 0
            positions.append((column, line))
            column += width
        return positions, line + 1

    def _get_figure_size(self) -> tuple[float, float]:
        _, n_lines = self._compute_layout()
        return 7, 0.8 + 0.28 * n_lines

    def _draw_axes(self, ax: Any) -> None:
        positions, n_lines = self._compute_layout()
        colormap = import_extra("matplotlib", "plot").colormaps["Oranges"]
        weights = self.weights_ / self.weights_.max(initial=1e-12)
        for token, (x, y), weight in zip(self.tokens_, positions, weights, strict=True):
            box = {"color": colormap(0.65 * weight), "pad": 1.5}
            ax.text(x, y, escape_label(token), family="monospace", bbox=box)
        title = f"{escape_label(self.question_, 50)}  →  {escape_label(self.answer_)}"
        ax.set_title(title, loc="left")
        ax.set(xlim=(0, LINE_LENGTH), ylim=(n_lines - 0.4, -0.6))
        ax.set_axis_off()


class MasteryDisplay(Display):
    """One student's probability of a correct answer in each skill, over time.

    A filled marker is a correct answer in that skill, and a hollow one is incorrect.
    Make one with ``from_estimator``.

    Parameters
    ----------
    skills : list of str
        The skills that are shown.
    mastery : ndarray of shape (n_answers, n_skills)
        The probabilities, in the order of time.
    outcomes : ndarray of shape (n_answers, n_skills)
        1 for a correct answer in that skill, 0 for an incorrect one, otherwise NaN.

    Attributes
    ----------
    skills_, mastery_, outcomes_
        The data, as above.
    ax_ : matplotlib Axes
        The axes that were last drawn on.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(
        self, skills: list[str], mastery: np.ndarray, outcomes: np.ndarray
    ) -> None:
        self.skills_ = skills
        self.mastery_ = mastery
        self.outcomes_ = outcomes

    @classmethod
    def from_estimator(
        cls,
        estimator: KnowledgeTracer,
        X: Any,
        *,
        skills: Sequence[Any] | None = None,
        ax: Any = None,
    ) -> Self:
        """Plot the rows of one student.

        Parameters
        ----------
        estimator : fitted KnowledgeTracer
            The tracer.
        X : table
            The student's answers, with the same columns as in ``fit``.
        skills : list, default=None
            The skills to show; by default the six most practised.
        ax : matplotlib Axes, default=None
            Where to draw; by default in a new figure.

        Returns
        -------
        MasteryDisplay
            The drawn display, which keeps its data.
        """
        check_displayable(estimator, KnowledgeTracer, "a KnowledgeTracer")
        mastery = estimator.mastery(X)
        log = AnswerLogReader.from_state(vars(estimator)).read_log(Table(X))
        n_students = log.students.max() + 1
        if n_students > 1:
            raise ValueError(f"X has {n_students} students. Select the rows of one.")

        all_names = estimator.skills_.tolist()
        if skills is None:
            counts = np.bincount(log.skills, minlength=len(all_names) + 1)[1:]
            most_frequent = np.argsort(-counts, kind="stable")[:N_DEFAULT_SKILLS]
            names = [all_names[index] for index in most_frequent if counts[index]]
        else:
            names = [str(as_level(skill)) for skill in skills]
        unseen = set(names) - set(all_names)
        if unseen:
            raise ValueError(f"The skills {sorted(unseen)} were not seen in training.")

        columns = [all_names.index(name) for name in names]
        skill_mask = log.skills[:, None] == np.add(columns, 1)
        answer_mask = skill_mask & log.observed_mask[:, None]
        outcomes = np.where(answer_mask, log.outcomes[:, None], np.nan)
        return cls(names, mastery[log.rows][:, columns], outcomes).plot(ax)

    def _draw_axes(self, ax: Any) -> None:
        steps = np.arange(1, len(self.mastery_) + 1)
        lines = []
        for curve, outcomes, color in zip(
            self.mastery_.T,
            self.outcomes_.T,
            get_class_colors(len(self.skills_)),
            strict=True,
        ):
            lines += ax.plot(steps, curve, color=color)
            for outcome, face_color in enumerate(("white", color)):
                mask = outcomes == outcome
                ax.plot(steps[mask], curve[mask], "o", color=color, mfc=face_color)
        ax.set(xlabel="Answer", ylabel="Chance of a right answer", ylim=(0, 1))
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.legend(
            lines,
            map(escape_label, self.skills_),
            frameon=False,
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
