"""Waiting for a condition instead of sleeping."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Seconds before something that should happen counts as never happening.
PATIENCE = float(os.environ.get("FAIRGATE_PATIENCE", 10))
GLANCE = 0.2  # seconds spent watching for something that should not happen


def wait_for(condition: Callable[[], T | None], what: str, timeout: float = PATIENCE) -> T:
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting for {what} after {timeout} s"
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return value
