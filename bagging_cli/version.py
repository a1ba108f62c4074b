"""The package version, and a check that the Cython extension modules are compiled."""

from importlib.machinery import ExtensionFileLoader
from importlib.util import find_spec

from bagging_cli.errors import BaggingError

__version__ = "0.2.0"


def require_compiled_kernels() -> None:
    """Raise BaggingError if the kernels would be imported as plain Python source."""
    module_spec = find_spec("bagging_cli.learners.tree.predictor")
    if module_spec is None or not isinstance(module_spec.loader, ExtensionFileLoader):
        raise BaggingError(
            "this copy of bagging is not compiled. Install it with `pip install .` and run it "
            "from another directory, or run `make install`."
        )
