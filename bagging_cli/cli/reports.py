"""Write the report of `evaluate` or `bootstrap`, and exit with the status of its gates."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import click

from bagging_cli.cli.options import GATE_FAILED_EXIT_CODE
lazy from bagging_cli.cli.render.html import require_report_extra
lazy from bagging_cli.cli.render.text import to_json
lazy from bagging_cli.io.atomic import STDOUT_PATHS, open_output

type Renderer = Callable[[Any, str], str]


@dataclass(frozen=True)
class ReportOutput:
    """The values of the flags that select the formats of a report."""

    html: str | None
    json: bool
    markdown: bool
    quiet: bool

    @contextmanager
    def open_page(self, input_paths: Iterable[str]) -> Iterator[Any]:
        """Yield the file for the HTML page, or None. It must not be one of `input_paths`."""
        if self.html is None:
            yield None
            return
        require_report_extra()
        with open_output(self.html, input_paths) as file:
            yield file

    def print_report(
        self, report: Any, source_name: str, render_text: Renderer, render_markdown: Renderer
    ) -> None:
        """Print `report` on the table `source_name`, and exit if one of its gates failed."""
        is_stdout_in_use = self.html in STDOUT_PATHS
        if self.json:
            click.echo(to_json(report.describe()), err=is_stdout_in_use)
        elif self.markdown:
            click.echo(render_markdown(report, source_name), err=is_stdout_in_use)
        elif not (self.quiet and report.gates and report.passed):
            click.echo(render_text(report, source_name), err=is_stdout_in_use)
        if not report.passed:
            raise click.exceptions.Exit(GATE_FAILED_EXIT_CODE)
