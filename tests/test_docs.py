"""Run the examples in the documentation, and check its links and generated pages.

The `sh` and `python` blocks of a page run in order, in one directory. An `output` or `json` block
directly after one is its expected output. `shell` and `text` blocks are not run or verified.
"""

import doctest
import json
import os
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from api_reference import get_json_key, list_result_classes, render_api_reference
from helpers import NEW_PENGUINS, PENGUINS, PROJECT_ROOT
from reference import render_reference

import bagging_cli

DOCS_DIRECTORY = PROJECT_ROOT / "docs"
PAGES = [PROJECT_ROOT / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
UNATTENDED_PAGE = DOCS_DIRECTORY / "unattended.md"
LINK_PATTERN = re.compile(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)")
BLOCK_BODY = r"(?:(?!```).*\n)*"
EXAMPLE_PATTERN = re.compile(
    rf"^```(?P<language>sh|python)\n(?P<code>{BLOCK_BODY})```\n"
    rf"(?:\n```(?P<format>output|json)\n(?P<expected>{BLOCK_BODY})```)?",
    re.MULTILINE,
)


def find_code_blocks(page, *languages):
    """Return (language, code) for each fenced block of `page` in one of `languages`."""
    pattern = rf"^```({'|'.join(languages)})\n(.*?)^```"
    return re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)


def find_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def run_shell(script, exit_code=0):
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    arguments = ["bash", "-euo", "pipefail", "-c", script]
    environment = os.environ | {"PATH": search_path}
    process = subprocess.run(arguments, env=environment, capture_output=True, text=True)
    assert process.returncode == exit_code, process.stderr or process.stdout
    return process


def run_example(example):
    """Run a match of EXAMPLE_PATTERN, and return its standard output and error, interleaved."""
    script = example["code"]
    if example["language"] == "python":
        Path("example.py").write_text(script)
        script = "python -u example.py"
    return run_shell(f"exec 2>&1\n{script}").stdout


def abridge_json(actual, expected):
    """Return `actual` with the list lengths and the precision of `expected`, and with all its keys.

    The string "..." in `expected` stands for any value.
    """
    match actual, expected:
        case _, "...":
            return expected
        case dict(), dict():
            return {key: abridge_json(value, expected.get(key)) for key, value in actual.items()}
        case list(), [_, *_]:
            return list(map(abridge_json, actual, expected))
        case float(), float():
            return round(actual, 3)
    return actual


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if EXAMPLE_PATTERN.search(page.read_text())],
    ids=lambda page: page.name,
)
def test_examples_print_documented_output(page):
    Path("sample_data").symlink_to(PROJECT_ROOT / "sample_data")
    for example in EXAMPLE_PATTERN.finditer(page.read_text()):
        actual, expected = run_example(example), example["expected"]
        if example["format"] == "json":
            assert abridge_json(json.loads(actual), json.loads(expected)) == json.loads(expected)
        elif expected:
            is_match = doctest.OutputChecker().check_output(expected, actual, doctest.ELLIPSIS)
            assert is_match, f"{example['code']}\nprinted\n{actual}\nbut the page has\n{expected}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_output_block_follows_an_example(page):
    formats = [example["format"] for example in EXAMPLE_PATTERN.finditer(page.read_text())]
    blocks = find_code_blocks(page, "output", "json")
    assert [language for language, _ in blocks] == list(filter(None, formats))


def test_json_page_names_every_report_key():
    documented_keys = re.findall(r'[`"](\w+)[`"]', (DOCS_DIRECTORY / "json.md").read_text())
    report_fields = [field for item in list_result_classes() for field in fields(item)]
    # `CheckReport.failing` is the only attribute that its JSON omits.
    assert set(map(get_json_key, report_fields)).difference(documented_keys) <= {"failing"}


def test_ci_workflow_runs_in_documented_repository_layout():
    (_, layout), (_, workflow) = find_code_blocks(UNATTENDED_PAGE, "text", "yaml")
    symlinks = {
        "bagging/": PROJECT_ROOT,
        "data/training.csv": PENGUINS,
        "data/new.csv": NEW_PENGUINS,
    }
    assert re.findall(r"^[^.\s]\S*", layout, re.MULTILINE) == list(symlinks)
    Path("data").mkdir()
    for name, source_path in symlinks.items():
        Path(name).symlink_to(source_path)
    install_step, *run_steps = re.findall(r"run: (.*)", workflow)
    assert Path(install_step.removeprefix("pip install "), "pyproject.toml").exists()
    run_shell("\n".join(["GITHUB_STEP_SUMMARY=summary.md", *run_steps]))
    assert len(re.findall("^### Passed", Path("summary.md").read_text(), re.MULTILINE)) == 3


@pytest.mark.parametrize(
    ("page_name", "render_page"),
    [("reference.md", render_reference), ("api.md", render_api_reference)],
)
def test_generated_page_is_current(page_name, render_page):
    assert (DOCS_DIRECTORY / page_name).read_text() == render_page(), "run `make reference`"


def test_api_reference_has_every_public_name():
    page = (DOCS_DIRECTORY / "api.md").read_text()
    documented_names = re.findall(r"^(?:#+|class) ([\w.]+)", page, re.MULTILINE)
    method_names = [f"Model.{name}" for name in vars(bagging_cli.Model) if name[0] != "_"]
    assert {*bagging_cli.__all__, *method_names}.difference(documented_names) == {"Model.jobs"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for relative_path, anchor in LINK_PATTERN.findall(page.read_text()):
        linked_path = page.parent / (relative_path or page.name)
        assert linked_path.exists()
        assert not anchor or anchor in find_anchors(linked_path)
