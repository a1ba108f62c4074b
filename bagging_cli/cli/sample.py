"""The `sample` command."""

from dataclasses import replace

import click

from bagging_cli.cli import options
from bagging_cli.cli.sections import SectionedCommand
from bagging_cli.options import ReadOptions, SamplingOptions
from bagging_cli.options.usage import validate_exclusive_options
lazy from bagging_cli.cli.console import open_console
lazy from bagging_cli.io.formats import Input, open_destination
lazy from bagging_cli.io.output_directory import replace_bags
lazy from bagging_cli.workflows.sample import SampleRequest, generate_seed, write_bags


@click.command("sample", SectionedCommand, short_help="Draw bootstrap samples of a table's rows.")
@options.input_paths
@options.add_path_option("-o", "--output", help="Write one file. [default: -, standard output]")
@options.add_path_option(
    "--out-dir", metavar="DIR", help="Write bag_01.csv, bag_02.csv, ... there instead."
)
@click.option("--oob", is_flag=True, help="Also write the rows that each bag left out.")
@click.option("-t", "--target", metavar="COL", help="Omit unlabeled rows, as train does.")
@options.add_option_group(
    "sampling",
    SamplingOptions,
    bags="The number of bags. [default: 1; 10 with --out-dir]",
    seed="The random seed. [default: a new one, which is printed]",
    weight="Draw rows in proportion to this column.",
)
@options.add_option_group("read_options", ReadOptions)
@options.jobs
@options.quiet
def run_sample(
    input_paths: tuple[str, ...],
    output: str | None,
    out_dir: str | None,
    oob: bool,
    target: str | None,
    sampling: SamplingOptions,
    read_options: ReadOptions,
    job_count: int | None,
    quiet: bool,
) -> None:
    """\b
    Example: bagging sample penguins.csv -k 10 --out-dir bags --oob

    Draw bootstrap samples of DATA. Rows are written in input order, with their cells unchanged. In
    a single output, the column "bag" numbers the samples, and with --oob the column "role" is "in"
    or "out". With the same seed and options, train fits on the same rows.
    """
    explicit_names = options.get_explicit_names()
    validate_exclusive_options(explicit_names, "output", ["out_dir"])
    if "bags" not in explicit_names and out_dir is None:
        sampling = replace(sampling, bags=1)
    if "seed" not in explicit_names:
        sampling = replace(sampling, seed=generate_seed())
    request = SampleRequest(sampling, target, oob, "seed" not in explicit_names)
    with open_console(quiet, job_count, out_dir or output or "-"):
        if out_dir is None:
            with open_destination(output or "-", input_paths) as destination:
                write_bags(Input(input_paths, read_options), request, destination)
        else:
            with replace_bags(out_dir, int(sampling.bags), input_paths) as bag_directory:
                write_bags(Input(input_paths, read_options), request, bag_directory)
