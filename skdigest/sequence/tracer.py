"""Predict whether a student's next answer will be correct."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from skdigest._base.estimator import atomic_fit
from skdigest._base.parameters import BOOLEAN, COLUMN, NONE
from skdigest._base.splits import make_validation_mask
from skdigest._estimators.classifiers import ProbabilisticClassifierMixin
from skdigest._inputs import Ragged, Table, read_weights
from skdigest._training.batches import Batch
from skdigest._training.tensors import as_tensor
from skdigest.nn.sequences import gather_steps
from skdigest.sequence._base import BaseSequenceEstimator
from skdigest.sequence._batching import (
    PaddedSequences,
    apply_in_batches,
    iterate_padded_batches,
    pad_sequences,
    prepare_sequence_inference,
)
from skdigest.sequence._input.answer_log import AnswerLog
from skdigest.sequence._input.log_reader import (
    OUTCOME_HINT,
    AnswerLogReader,
    LogColumns,
)
from skdigest.sequence._networks.tracer import TracerNetwork
from skdigest.sequence._trainer import RowSplit, sum_weighted_losses

# A memory bound: the matrix takes up to 200 MB.
MAX_INFLUENCE_SKILLS = 5000


class KnowledgeTracer(ProbabilisticClassifierMixin, BaseSequenceEstimator):
    """Estimate each student's knowledge from a long table of answers.

    X has a row for each answer, with the student, the skill and the outcome; other
    columns have no effect. A row's prediction uses only that student's earlier rows in
    the same X. To ask about a future question, add a row whose outcome is missing.

    Parameters
    ----------
    student_column : str or int, default="student"
        The column that identifies the student, by name or position.
    skill_column : str or int, default="skill"
        The column that identifies the skill of the question.
    outcome_column : str or int, default="outcome"
        The column with 1 for a correct answer and 0 for an incorrect one.
    time_column : str, int or None, default=None
        Numbers or dates. Without it, each student's rows are in the order of time.
        Rows of one time do not see each other's outcomes.
    detect_repeats : bool, default=True
        Logs often repeat one answer for each of its skills. Find the skills whose
        adjacent rows nearly always agree, and treat those rows as simultaneous. If
        signs of repeats remain, ``fit`` rejects the log. A few can pass both tests;
        only a shared time prevents leakage reliably.
    hidden_size : int, default=64
        The size of the recurrent state.
    dropout : float, default=0.4
        The fraction of hidden units that is zeroed in training.
    max_length : int, default=10000
        A student with more rows raises a ``ValueError``.
    learning_rate : float, default=0.003
        The optimiser's largest step size.
    batch_size : "auto" or int, default="auto"
        The students in a batch, on average.
    max_iter : int, default=100
        The maximum number of passes over the students.
    validation_fraction : float, default=0.1
        Early stopping holds out entire students.
    n_iter_no_change : int, default=4
        Stop after this many epochs without a decrease of the validation loss.
    callbacks : list of skorch callbacks, default=None
        They are copied for each fit, and what they record appears in ``history_``.
    device : str, default="auto"
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for a GPU if the fit is large enough.
    random_state : int, numpy generator or None, default=None
        An int makes the result repeatable; None draws fresh entropy.
    verbose : "auto" or bool, default="auto"
        Whether to show progress; by default for long fits in a terminal or notebook.

    Attributes
    ----------
    skills_ : ndarray of str
        An unseen or missing skill is treated as a typical one.
    repeated_skills_ : list of list of str
        The pairs of skills that ``detect_repeats`` found.
    classes_ : ndarray
        0 and 1.
    weights_ : dict of ndarray
        The network's weights, by name.
    history_ : list of dict
        The losses of each epoch.
    n_iter_ : int
        The number of epochs run.

    References
    ----------
    Piech et al., "Deep Knowledge Tracing", NeurIPS 2015. Xiong, Zhao, Van Inwegen and
    Beck, "Going Deeper with Deep Knowledge Tracing", EDM 2016.

    Examples
    --------
    >>> from skdigest import KnowledgeTracer
    >>> X = [[student, "sums", student % 2] for student in range(80) for _ in range(5)]
    >>> tracer = KnowledgeTracer(0, 1, 2, max_iter=10, random_state=0).fit(X)
    >>> tracer.predict([["new", "sums", 1], ["new", "sums", None]])[-1].item()
    1
    """

    skills_: np.ndarray

    _network_class = TracerNetwork
    _constraints = {
        "student_column": COLUMN,
        "skill_column": COLUMN,
        "outcome_column": COLUMN,
        "time_column": COLUMN | NONE,
        "detect_repeats": BOOLEAN,
    }

    _has_dependent_rows = True

    def __init__(
        self,
        student_column: str | int = "student",
        skill_column: str | int = "skill",
        outcome_column: str | int = "outcome",
        time_column: str | int | None = None,
        *,
        detect_repeats: bool = True,
        hidden_size: int = 64,
        dropout: float = 0.4,
        max_length: int = 10_000,
        learning_rate: float = 3e-3,
        batch_size: int | str = "auto",
        max_iter: int = 100,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 4,
        callbacks: Any = None,
        device: str = "auto",
        random_state: Any = None,
        verbose: Any = "auto",
    ) -> None:
        self.student_column = student_column
        self.skill_column = skill_column
        self.outcome_column = outcome_column
        self.time_column = time_column
        self.detect_repeats = detect_repeats
        self.hidden_size = hidden_size
        self.dropout = dropout
        self.max_length = max_length
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.max_iter = max_iter
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.callbacks = callbacks
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @atomic_fit
    def fit(self, X: Any, y: Any = None) -> Self:
        """Train the network.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            A row for each answer, with the student, the skill and the outcome.
        y : array-like of shape (n_rows,), default=None
            The outcomes again, which only scorers need.

        Returns
        -------
        self
            The fitted estimator.
        """
        table = self._record_columns(Table(X))
        columns = LogColumns.from_parameters(self.get_params(deep=False))
        reader = AnswerLogReader.fit(table, columns, self.max_length)
        log = reader.read_log(table, y)
        if not np.isin([0, 1], log.outcomes).all():
            raise ValueError(f"outcome_column must have both classes. {OUTCOME_HINT}")
        if not len(reader.skills):
            raise ValueError("skill_column is missing in every row with an outcome.")
        skill_pairs = np.zeros((0, 2), int)
        if self.detect_repeats:
            skill_pairs = _detect_repeated_skills(log)
        histories = log.build_histories()
        questions = log.build_questions(skill_pairs)

        trainer = self._make_trainer()
        network = self._initialize_network(
            trainer,
            questions.lengths,
            hidden_size=self.hidden_size,
            n_skills=len(reader.skills) + 1,
            dropout=self.dropout,
        )

        def make_batch(students: np.ndarray) -> Batch:
            history = pad_sequences(histories, students, network)
            question = pad_sequences(questions, students, network)
            outcomes = question.values[..., 2]
            return (history, question), outcomes, question.mask & (outcomes >= 0)

        students = np.flatnonzero(histories.lengths)
        validation_mask = make_validation_mask(
            len(students), self.validation_fraction, trainer.rng
        )
        trainer.train_with_early_stopping(
            network,
            _compute_log_loss,
            make_batch,
            questions.lengths,
            RowSplit(students[~validation_mask], students[validation_mask]),
            max_epochs=self.max_iter,
            patience=self.n_iter_no_change,
            weight_decay=0.1,
            per_step=True,
        )

        self.classes_ = np.arange(2)
        self.repeated_skills_ = reader.skills[skill_pairs - 1].tolist()
        self._store_state(reader.to_state() | trainer.to_state(network))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each row's probability of an incorrect and of a correct answer.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            The answers, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            Each comes from the student's earlier rows alone.
        """
        probabilities = self._compute_probabilities(self._read_log(X))
        return np.column_stack([1 - probabilities, probabilities])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return the area under the ROC curve, over all rows with an outcome.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            The answers, with the same columns as in ``fit``.
        y : array-like of shape (n_rows,), default=None
            The outcomes again, which only scorers need.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row; by default all are equal.

        Returns
        -------
        float
            From 0 to 1, where 0.5 is chance.
        """
        log = self._read_log(X, y)
        rows = log.rows[log.observed_mask]
        outcomes = log.outcomes[log.observed_mask]
        weights = read_weights(sample_weight, len(log.rows))[rows]
        probabilities = self._compute_probabilities(log)[rows]
        return float(roc_auc_score(outcomes, probabilities, sample_weight=weights))

    def mastery(self, X: Any) -> np.ndarray:
        """Return the probability of a correct answer in every skill, after each row.

        Unlike a prediction, this has seen the row's own outcome, so do not use it as a
        feature to predict that outcome.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            The answers, with the same columns as in ``fit``.

        Returns
        -------
        ndarray of shape (n_rows, n_skills)
            The columns follow ``skills_``.
        """
        log = self._read_log(X)
        network = self._network
        n_answers = Ragged.from_lengths(log.count_answers(), np.bincount(log.students))
        mastery = np.empty((len(log.rows), len(self.skills_)))
        batches = _iterate_student_batches(network, log, n_answers)
        with prepare_sequence_inference(network, len(log.rows)):
            for rows, history, counts in batches:
                states = gather_steps(network.compute_states(history), counts.values)
                probabilities = network.compute_mastery(states[counts.mask])
                mastery[rows] = probabilities.cpu().numpy()
        return mastery

    def next_skill(self, X: Any) -> np.ndarray:
        """Return the skill that each student should practise next.

        It is the one whose next answer is expected to raise the mean ``mastery`` most.
        The log shows only what follows practice, so this is no proof of a cause.

        Parameters
        ----------
        X : table
            The answers so far. A new student needs a row with a missing outcome.

        Returns
        -------
        skills : ndarray of shape (n_rows,)
            For each row, the recommendation after all of its student's rows. It is one
            of ``skills_``, which are strings even if the log has numbers.
        """
        log = self._read_log(X)
        network = self._network
        histories = log.build_histories()
        best_indices = []
        with prepare_sequence_inference(network, len(log.rows)):
            for history in np.split(histories.values, histories.starts[1:-1]):
                gains = network.compute_expected_gains(as_tensor(history, self._device))
                best_indices.append(int(gains.argmax()))
        skills = np.empty(len(log.rows), object)
        skills[log.rows] = self.skills_[best_indices][log.students]
        return skills

    def skill_influence(self) -> np.ndarray:
        """Return how a first answer in one skill moves the mastery of each other.

        It shows association, not that one skill is needed for the other.

        Returns
        -------
        ndarray of shape (n_skills, n_skills)
            The probability in the column's skill after a correct answer in the row's
            skill, minus that after an incorrect one. Both axes follow ``skills_``.
        """
        check_is_fitted(self)
        n_skills = len(self.skills_)
        if n_skills > MAX_INFLUENCE_SKILLS:
            raise ValueError(
                f"skill_influence supports up to {MAX_INFLUENCE_SKILLS:,} skills; "
                f"got {n_skills:,}."
            )
        # A history of one answer for each skill and outcome.
        answers = np.column_stack(np.divmod(np.arange(2, 2 * n_skills + 2), 2))
        histories = Ragged(answers, np.arange(len(answers) + 1))
        network = self._network

        def compute_mastery(history: PaddedSequences) -> Tensor:
            return network.compute_mastery(network.compute_states(history)[:, 1])

        mastery = np.array(apply_in_batches(compute_mastery, network, [histories]))
        return np.asarray(mastery[1::2] - mastery[::2])

    def _read_log(self, X: Any, y: Any = None) -> AnswerLog:
        check_is_fitted(self)
        table = self._check_columns(Table(X))
        return AnswerLogReader.from_state(vars(self)).read_log(table, y)

    def _compute_probabilities(self, log: AnswerLog) -> np.ndarray:
        """Return the probability of a correct answer, in the table's row order."""
        skill_names = np.array(self.repeated_skills_, object).reshape(-1, 2)
        questions = log.build_questions(self.skills_.searchsorted(skill_names) + 1)
        network = self._network
        logits = np.empty(len(log.rows))
        batches = _iterate_student_batches(network, log, questions)
        with prepare_sequence_inference(network, len(log.rows)):
            for rows, history, question in batches:
                logits[rows] = network((history, question))[question.mask].cpu().numpy()
        return np.asarray(expit(logits))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        # X is a log, whose rows are not independent.
        tags.input_tags.two_d_array = False
        tags.input_tags.allow_nan = True
        tags.target_tags.required = False
        tags.classifier_tags.multi_class = False
        return tags


def _detect_repeated_skills(log: AnswerLog) -> np.ndarray:
    """Return the id pairs of repeated skills; raise if other repeats remain."""
    skill_pairs = log.find_repeated_skills()
    skill_pairs = skill_pairs[skill_pairs.all(axis=1)]  # id 0 is a missing skill
    if log.has_undetected_repeats(skill_pairs):
        raise ValueError(
            "Adjacent rows of X agree much more often than rows two apart, so some "
            "seem to repeat one answer, which would leak its outcome. Drop them, or "
            "give them one time in time_column. If they are different answers, set "
            "detect_repeats=False."
        )
    return skill_pairs


def _iterate_student_batches(
    network: TracerNetwork, log: AnswerLog, steps: Ragged
) -> Iterator[tuple[np.ndarray, PaddedSequences, PaddedSequences]]:
    """Yield the table's row indices, the histories and the ``steps`` of each batch.

    ``steps`` has one sequence per student, with one step per row of ``log``.
    """
    row_numbers = Ragged(log.rows + 1, steps.starts)  # from 1, as 0 is the padding
    inputs = [log.build_histories(), steps]
    for students, (history, padded_steps) in iterate_padded_batches(network, inputs):
        padded_numbers = row_numbers.pad_rows(students)
        yield padded_numbers[padded_numbers > 0] - 1, history, padded_steps


def _compute_log_loss(
    logits: Tensor, outcomes: Tensor, mask: Tensor, mean_size: float
) -> Tensor:
    losses = torch.nn.functional.softplus(logits * (1 - 2 * outcomes))
    return sum_weighted_losses(losses, mask, mean_size)
