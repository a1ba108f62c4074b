"""Deduplicate the third-party warnings that are emitted once per ensemble member."""

import logging
import re
import threading
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager

log = logging.getLogger(__name__)


class _WarningHook:
    """Replaces `warnings.showwarning` while at least one thread is inside this context."""

    def __init__(self) -> None:
        self._lock, self._entry_count = threading.Lock(), 0
        self._logged_patterns: set[str] = set()
        self.thread_state = threading.local()

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._original_hook, self._logged_patterns = warnings.showwarning, set()
                warnings.showwarning = self._show_warning
            self._entry_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if not self._entry_count:
                warnings.showwarning = self._original_hook

    def _show_warning(
        self, message: Warning | str, category: type[Warning], *_: object, **__: object
    ) -> None:
        first_line = str(message).strip().partition("\n")[0]
        pattern = re.sub(r"[\d.]+", "", first_line)
        # A bundle verifies its members under another scikit-learn, which supersedes this warning.
        is_superseded = category.__name__ == "InconsistentVersionWarning"
        if (messages := getattr(self.thread_state, "messages", None)) is not None:
            messages.append(first_line)
        elif pattern not in self._logged_patterns and not is_superseded:
            self._logged_patterns.add(pattern)
            log.warning(first_line)


_hook = _WarningHook()


def deduplicate_warnings() -> AbstractContextManager[None]:
    """Return a context that logs each distinct warning once, ignoring numbers in the message."""
    return _hook


def capture_warnings[T](function: Callable[..., T], *arguments: object) -> tuple[T, list[str]]:
    """Call `function` in a worker process, and return its result and its warning messages."""
    messages: list[str] = []
    _hook.thread_state.messages = messages
    try:
        with _hook:
            return function(*arguments), messages
    finally:
        _hook.thread_state.messages = None


def replay_warnings[T](result: T, messages: list[str]) -> T:
    """Issue the `messages` from `capture_warnings` in this process, and return `result`."""
    for message in messages:
        warnings.warn(message, stacklevel=2)
    return result
