"""The warning category of the transfer estimators."""


class TaskWarning(UserWarning):
    """The tasks or the source are unusable, or the model has not been adapted."""
