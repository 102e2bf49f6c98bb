"""Progress bars that stay out of logs and short runs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

DELAY_SECONDS = 2.0


class _Bar(tqdm):
    monitor_interval = 0  # tqdm's monitor thread would outlive the fit


@contextmanager
def track_progress(
    verbose: Any, title: str, total: int | None, unit: str
) -> Iterator[Callable[[], object]]:
    """Yield a function to call after each unit of work.

    ``verbose="auto"`` shows a bar after ``DELAY_SECONDS``, in a terminal or a notebook
    only. A true value shows it immediately and anywhere, a false one never.
    """
    is_automatic = verbose == "auto"
    is_enabled = _is_interactive() if is_automatic else verbose
    if not is_enabled:
        yield lambda: None
        return
    delay = DELAY_SECONDS if is_automatic else 0
    with _Bar(desc=title, total=total, unit=unit, delay=delay, leave=False) as bar:
        yield bar.update


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
