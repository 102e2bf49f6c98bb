"""Import what only some features need."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """Import a module, or say which of skdigest's extras provides it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module}. Install skdigest with its {extra!r} extra: "
            f'pip install ".[{extra}]" in a clone.'
        ) from error
