"""The options of `check` that apply only to new rows."""

import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated

from bagging_cli.constraints import Constraint, accept_integers
from bagging_cli.options.base import Option, OptionGroup

UNIT_SECONDS = frozendict(s=1, m=60, h=3600, d=86_400, w=604_800)
AGE_PATTERN = re.compile(rf"([0-9]{{1,9}}(?:\.[0-9]+)?) ?([{''.join(UNIT_SECONDS)}])")


def parse_age(age: object) -> float:
    """Return the seconds in `age`, a timedelta or a text such as "2d", or 0 if it is neither."""
    if isinstance(age, timedelta):
        return age.total_seconds()
    match = AGE_PATTERN.fullmatch(str(age))
    return float(match[1]) * UNIT_SECONDS[match[2]] if match else 0


AGE = Constraint("a duration in s, m, h, d or w, such as 2d", lambda age: parse_age(age) > 0)
MIN_ROWS_HELP = "With `model`, fail if there are fewer rows."
MAX_AGE_HELP = "With `model`, fail if the latest row or the file is older, such as 2d or 36h."


@dataclass(frozen=True)
class NewDataOptions(OptionGroup):
    """Requirements on the size and the age of new rows."""

    min_rows: Annotated[int | None, Option("N", MIN_ROWS_HELP, accept_integers(1))] = None
    max_age: Annotated[str | timedelta | None, Option("AGE", MAX_AGE_HELP, AGE)] = None
