"""Compile the kernels: the modules that have a .pyi or a .pxd file beside them."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "initializedcheck": False,
    "cdivision": True,
    "infer_types": True,
    "auto_pickle": False,
}
# Fused multiply-adds round differently, and results must not depend on the processor.
# Without errno, loops with square roots vectorize.
COMPILER_FLAGS = [] if os.name == "nt" else ["-O3", "-g0", "-ffp-contract=off", "-fno-math-errno"]


class BuildKernels(build_ext):
    """The `build_ext` command, with a check for a C compiler and a parallel build."""

    def run(self):
        compiler = os.environ.get("CC") or sysconfig.get_config_var("CC")
        if compiler and not shutil.which(program := shlex.split(compiler)[0]):
            sys.exit(
                f'Error: bagging needs a C compiler to install, and "{program}" was not found. '
                "Install gcc or clang, or name yours in CC."
            )
        self.parallel = os.cpu_count()
        super().run()


extensions = [
    Extension(
        ".".join(path.with_suffix("").parts),
        [path.as_posix()],
        define_macros=[("Py_LIMITED_API", "0x030F0000")],
        py_limited_api=True,
        extra_compile_args=COMPILER_FLAGS,
    )
    for path in sorted(Path("bagging_cli").rglob("*.py"))
    if path.with_suffix(".pyi").exists() or path.with_suffix(".pxd").exists()
]

setup(
    ext_modules=cythonize(extensions, compiler_directives=DIRECTIVES, build_dir="build/cython"),
    cmdclass={"build_ext": BuildKernels},
    options={"bdist_wheel": {"py_limited_api": "cp315"}},
)
