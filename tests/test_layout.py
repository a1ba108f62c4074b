"""Check the import rules that docs/code.md describes."""

import ast
import re
from graphlib import TopologicalSorter

from helpers import PROJECT_ROOT

PACKAGE_DIRECTORY = PROJECT_ROOT / "bagging_cli"
# A module may import from its own layer and from the layers after it.
LAYERS = (
    "__main__ cli __init__ estimators api workflows checks export evaluation statistics bundle "
    "training validation ensemble learners sampling dataset io tasks significance arrays "
    "allocator execution progress warning_filter version options constraints literals records "
    "errors"
).split()
SOURCE_PATHS = [
    path for path in PACKAGE_DIRECTORY.rglob("*") if path.suffix in (".py", ".pyi", ".pxd")
]


def get_module_name(path):
    name = ".".join(path.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts)
    return name.removesuffix(".__init__")


def get_layer(module_name):
    return module_name.partition(".")[0]


MODULE_NAMES = set(map(get_module_name, SOURCE_PATHS))


def find_imports(path):
    """Yield the package's modules that `path` imports, including lazy and type-only imports."""
    source_code = path.read_text().replace("cython.cimports.", "")
    if path.suffix == ".pxd":
        import_lines = re.findall("^from .*", source_code, re.MULTILINE)
        source_code = "\n".join(import_lines).replace("cimport", "import")
    for node in ast.walk(ast.parse(source_code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package_name, _, name = (prefix + alias.name).partition(".")
                if package_name == PACKAGE_DIRECTORY.name:
                    yield name if name in MODULE_NAMES else name.rpartition(".")[0] or "__init__"


IMPORT_EDGES = {
    (get_module_name(path), dependency)
    for path in SOURCE_PATHS
    for dependency in find_imports(path)
}


def test_modules_do_not_import_higher_layers():
    violations = {
        (importer, dependency)
        for importer, dependency in IMPORT_EDGES
        if LAYERS.index(get_layer(importer)) > LAYERS.index(get_layer(dependency))
    }
    assert violations == set()


def test_import_graph_is_acyclic():
    sorter = TopologicalSorter()
    for importer, dependency in IMPORT_EDGES:
        sorter.add(importer, dependency)
    assert len(list(sorter.static_order())) > 50


def test_only_io_imports_csv_package():
    importing_layers = {
        get_layer(importer)
        for importer, dependency in IMPORT_EDGES
        if dependency.startswith("io.csv")
    }
    assert importing_layers == {"io"}


def test_only_cli_contains_flag_names():
    library_paths = [path for path in SOURCE_PATHS if get_layer(get_module_name(path)) != "cli"]
    assert [path.name for path in library_paths if re.search(r"--[a-z]", path.read_text())] == []
