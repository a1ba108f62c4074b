"""Generate small tables, expressions and options of `bootstrap` at random, for the fuzzer."""

from corruption import corrupt_cells
from helpers import to_csv, write_file

from bagging_cli.statistics.aggregates import AGGREGATES

COLUMN_NAMES = ("x", "count", "unit price", "class", "arm", "user", "day")
OPERANDS = (*COLUMN_NAMES[:4], "x", "`count`", "arm == 'a'", "arm != user", "x in (0, 1)", "2")
CONSTANTS = ("0", "1", "0.5", "0.1", "0.25", "0.99", "1e-320", "1e308")
OPERATORS = ("+", "-", "*", "/", "**", "<", "==", ">=", "and", "or")
FRAGMENTS = (
    *"()[]{}`'\"\\,.=*#:@%\n\0é",
    *("not ", " in ", " if ", "lambda", "f'{x}'", "None", "1j", "\udcff", "9" * 5000, "(" * 300),
)
OPTION_VALUES = frozendict(
    group=("user", "arm", "x"),
    time=("day", "count", "x"),
    weight=("count", "class", "unit price"),
    stratify=("arm", "class"),
    level=(0.01, 0.5),
    method=("percentile",),
    require=("s>0", "s.low>0", "s.difference.high<1", "s.ratio>5%"),
)


def write_statistics_table(rng):
    """Write a table with COLUMN_NAMES, and in half of the cases corrupt a column."""
    rows = [COLUMN_NAMES]
    for i in range(rng.choice([1, 3, 12, 40, 40, 150, 600])):
        numbers = rng.gauss(0, 1) + i % 20, rng.randrange(4), f"${i}.50", int(rng.random() < 0.05)
        rows.append([*numbers, rng.choice("aab"), f"u{i % 20}", f"2024-01-{1 + i // 5 % 28:02}"])
    return write_file(to_csv(corrupt_cells(rows, rng) if rng.random() < 0.5 else rows))


def generate_expression(rng, generate_operand):
    """Return an expression that combines the results of `generate_operand(rng)`."""
    if rng.random() < 0.7:
        return generate_operand(rng)
    left, right = (generate_expression(rng, generate_operand) for _ in range(2))
    operation = f"({left} {rng.choice(OPERATORS)} {rng.choice([right, rng.choice(CONSTANTS)])})"
    return rng.choice(["", "", "-", "abs"]) + operation


def generate_call(rng):
    name = rng.choice(list(AGGREGATES))
    arguments = [
        generate_expression(rng, lambda rng: rng.choice(OPERANDS))
        if parameter in ("x", "y")
        else rng.choice(CONSTANTS)
        for parameter in AGGREGATES[name].signature.split(", ")
    ]
    return f"{name}({', '.join(arguments)})"


def generate_bootstrap_options(rng):
    """Return flags of `bootstrap`. A fifth of the expressions contain one of FRAGMENTS."""
    expression = generate_expression(rng, generate_call)
    if rng.random() < 0.2:
        offset = rng.randrange(len(expression))
        expression = expression[:offset] + rng.choice(FRAGMENTS) + expression[offset + 1 :]
    flags = [f"--stat=s={expression}", "--bags=99", *rng.choice([[], ["--json"], ["--markdown"]])]
    flags += rng.choice([[], ["--by=arm", "--baseline=a"], ["--by=class", "--baseline=0"]])
    for name, values in OPTION_VALUES.items():
        flags += [f"--{name}={rng.choice(values)}"] if rng.random() < 0.15 else []
    return flags
