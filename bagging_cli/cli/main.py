"""The `bagging` entry point, which converts exceptions to error messages and exit codes."""

import errno
import gc
import os
import signal
import sys
from contextlib import suppress
from threading import Timer
from typing import NoReturn

import click

from bagging_cli.cli.bootstrap import run_bootstrap
from bagging_cli.cli.check import run_check
from bagging_cli.cli.evaluate import run_evaluate
from bagging_cli.cli.export import run_export
from bagging_cli.cli.flags import render_flags
from bagging_cli.cli.inspect import run_inspect
from bagging_cli.cli.predict import run_predict
from bagging_cli.cli.sample import run_sample
from bagging_cli.cli.sections import SectionedGroup
from bagging_cli.cli.train import run_train
from bagging_cli.errors import BaggingError, OptionError, escape_unprintable
from bagging_cli.version import __version__, require_compiled_kernels

LIBRARY_ENVIRONMENT = {
    # Members already run in parallel, and idle BLAS and OpenMP threads would spin on their cores.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    # Arrow's allocator would otherwise claim 1 GiB of a `ulimit` at its first use.
    "MIMALLOC_ARENA_RESERVE": "64MiB",
    # After os._exit, joblib's resource tracker frees the process pool, and would warn that it does.
    "PYTHONWARNINGS": "ignore:resource_tracker",
}
SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP")
TERMINATION_SIGNALS = [signal.Signals[name] for name in SIGNAL_NAMES if hasattr(signal, name)]
SIGNAL_RETRY_SECONDS = 0.1  # lets the code that discarded an interrupt return
BROKEN_PIPE_EXIT_CODE = 141  # 128 + SIGPIPE, as a shell reports it
OUT_OF_MEMORY_MESSAGES = (
    os.strerror(errno.ENOMEM),
    "can't start new thread",
    "Failed to launch worker thread",
    "failed to map segment",
)


@click.group(
    "bagging",
    cls=SectionedGroup,
    commands=[
        run_train,
        run_predict,
        run_evaluate,
        run_check,
        run_inspect,
        run_export,
        run_sample,
        run_bootstrap,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="bagging %(version)s")
def run_bagging() -> None:
    """\b
    Example: bagging train penguins.csv -t species -o penguins.joblib
             bagging predict new.csv -m penguins.joblib

    Bagging (bootstrap aggregation) on tables. DATA is a CSV, Parquet, JSON Lines or Excel file, a
    directory, or several files with the same columns. The default, -, is standard input. COLS is a
    comma-separated list of column names.

    Exit codes: 0 success; 1 invalid input, or a failed read or write; 2 invalid usage; 3 a gate or
    a check failed.
    """
    require_compiled_kernels()


class SignalInterrupt(BaseException):
    """Raised by the signal handler so that stack unwinding deletes incomplete output files."""

    signal_number: int | None = None

    def __del__(self) -> None:
        """Send the signal again. `main` keeps this exception, so other code has discarded it.

        Extension modules and finalizers discard exceptions, mostly during imports.
        """
        if self.signal_number is not None:
            signal.signal(self.signal_number, _handle_signal)
            Timer(SIGNAL_RETRY_SECONDS, os.kill, (os.getpid(), self.signal_number)).start()


def _handle_signal(signal_number: int, _frame: object) -> None:
    for other_signal in TERMINATION_SIGNALS:
        signal.signal(other_signal, signal.SIG_IGN)
    SignalInterrupt.signal_number = signal_number
    raise SignalInterrupt


def main() -> NoReturn:
    """Run the command in `sys.argv`, then terminate with its exit code or the received signal."""
    if "_BAGGING_COMPLETE" in os.environ:  # a shell requests completions
        run_bagging.main(prog_name="bagging")
    for name, value in LIBRARY_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    gc.set_threshold(200_000)  # imports allocate many objects and free none
    try:
        for signal_number in TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup ignores SIGHUP
                signal.signal(signal_number, _handle_signal)
        exit_code = run_command(sys.argv[1:])
    except BaseException:  # an import may have wrapped SignalInterrupt in another exception
        if SignalInterrupt.signal_number is None:
            raise
        # A shell only stops its loop if the program died of the signal, whatever its exit code.
        signal.signal(SignalInterrupt.signal_number, signal.SIG_DFL)
        signal.raise_signal(SignalInterrupt.signal_number)
        exit_code = 128 + SignalInterrupt.signal_number  # PID 1 of a container survives the signal
    with suppress(OSError, AttributeError):
        sys.stderr.flush()
    os._exit(exit_code)  # does not wait for threads that are still inside a kernel


def run_command(arguments: list[str]) -> int:
    """Run the command line `arguments`, print any error, and return the exit code."""
    try:
        try:
            with run_bagging.make_context("bagging", arguments) as context:
                run_bagging.invoke(context)
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except BrokenPipeError:
        return BROKEN_PIPE_EXIT_CODE
    except BaggingError as error:
        return _report_error(render_flags(str(error)), 2 if isinstance(error, OptionError) else 1)
    except Exception as error:
        if _is_out_of_memory(error):
            suggestion = "Try a smaller --memory or --size, or fewer --bags or --jobs."
            return _report_error(f"not enough memory. {suggestion}", 1)
        if isinstance(error, OSError):
            return _report_error(f"a read or write failed: {error.strerror or error}.", 1)
        raise
    return 0


def _is_out_of_memory(error: Exception) -> bool:
    """Return whether `error` reports a failed allocation of a buffer, a thread or a library."""
    has_memory_message = any(message in str(error) for message in OUT_OF_MEMORY_MESSAGES)
    return isinstance(error, MemoryError) or has_memory_message


def _report_error(message: str, exit_code: int) -> int:
    with suppress(OSError):
        click.echo(f"Error: {escape_unprintable(message)}", err=True)
    return exit_code
