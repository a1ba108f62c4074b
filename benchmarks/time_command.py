"""Run the `bagging` command in the arguments, and print its wall-clock and CPU seconds as JSON.

The command first runs on a small table, so that the measured run has nothing left to import.
Usage: time_command.py SMALL_TABLE COMMAND TABLE [OPTION ...]
"""

import gc
import json
import os
import sys
import time

from bagging_cli.cli.main import LIBRARY_ENVIRONMENT, run_command


def time_command(small_path, command_name, table_path, *options):
    os.environ.update(LIBRARY_ENVIRONMENT)
    gc.set_threshold(200_000)  # as `main` does
    exit_code = run_command([command_name, small_path, *options])
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    exit_code = exit_code or run_command([command_name, table_path, *options])
    print(json.dumps([time.perf_counter() - start_time, time.process_time() - start_cpu_time]))
    return exit_code


if __name__ == "__main__":
    sys.exit(time_command(*sys.argv[1:]))
