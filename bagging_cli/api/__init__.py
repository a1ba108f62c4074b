"""The Python API: the commands as functions on data frames, arrays and files."""

from bagging_cli.version import require_compiled_kernels

require_compiled_kernels()
