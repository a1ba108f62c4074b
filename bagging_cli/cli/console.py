"""Log messages and a progress bar on standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow
lazy from rich.console import Console
lazy from rich.progress import Progress

from bagging_cli import progress
from bagging_cli.allocator import reuse_freed_blocks
from bagging_cli.cli.flags import render_flags
from bagging_cli.errors import escape_unprintable
from bagging_cli.execution import set_job_count
from bagging_cli.warning_filter import deduplicate_warnings

PROGRESS_DELAY_SECONDS = 1.0


class ConsoleHandler(logging.Handler):
    """A logging handler that writes to standard error.

    It also displays a progress bar once PROGRESS_DELAY_SECONDS have elapsed.
    """

    def __init__(self, quiet: bool) -> None:
        super().__init__(logging.WARNING if quiet else logging.INFO)
        self._start_time = time.monotonic()
        self._progress_bar: Any = None

    def emit(self, record: logging.LogRecord) -> None:
        self.hide_progress()
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        if sys.stderr:
            print(prefix + escape_unprintable(render_flags(record.getMessage())), file=sys.stderr)

    def show_progress(self, activity: str, fraction: float | None) -> None:
        if time.monotonic() - self._start_time < PROGRESS_DELAY_SECONDS:
            return
        if self._progress_bar is None:
            console = Console(stderr=True)
            self._progress_bar = Progress(console=console, transient=True, redirect_stdout=False)
            self._task = self._progress_bar.add_task(activity, total=None)
            self._progress_bar.start()
        total = None if fraction is None else 1
        self._progress_bar.update(self._task, description=activity, completed=fraction, total=total)

    def hide_progress(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.stop()
            self._progress_bar = None


@contextmanager
def open_console(
    quiet: bool, job_count: int | None, output_path: str | None = None
) -> Iterator[None]:
    """Configure logging, progress reporting and `job_count` threads within the context.

    Log messages and the progress bar are written to standard error. `quiet` suppresses both, except
    for warnings. The progress bar is also suppressed if `output_path` is "-" and standard output is
    a terminal.
    """
    pyarrow.enable_signal_handlers(False)  # main.py installs the program's signal handlers
    reuse_freed_blocks()
    handler = ConsoleHandler(quiet)
    log = logging.getLogger("bagging_cli")
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    is_terminal_in_use = output_path == "-" and sys.stdout and sys.stdout.isatty()
    if not quiet and sys.stderr and sys.stderr.isatty() and not is_terminal_in_use:
        progress.listeners.append(handler.show_progress)
    try:
        with deduplicate_warnings(), set_job_count(job_count):
            yield
    finally:
        handler.hide_progress()
        progress.listeners.clear()
        log.removeHandler(handler)
