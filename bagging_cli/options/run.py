"""The options that say where a command runs, and in how much memory."""

import re
from dataclasses import dataclass
from typing import Annotated

from bagging_cli.constraints import Constraint
from bagging_cli.options.base import Option, OptionGroup

MEMORY_PATTERN = re.compile(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)
MIN_MEMORY_BYTES = 10**6


def parse_bytes(memory: object) -> int:
    """Return the bytes in `memory`, a number or a text such as "2GB", or 0 if it is neither."""
    if not (match := MEMORY_PATTERN.fullmatch(str(memory))):
        return 0
    exponent = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return int(float(match[1]) * (1024 if match[3] else 1000) ** exponent)


MEMORY = Constraint(
    "a size of at least 1MB, such as 500MB or 2GB",
    lambda memory: parse_bytes(memory) >= MIN_MEMORY_BYTES,
)
SCHEDULER_HELP = "The address of a Dask scheduler to run on."
MEMORY_HELP = "The memory budget of a process, such as 2GB. [default: half of its limit]"


@dataclass(frozen=True)
class RunOptions(OptionGroup):
    """The address of a Dask scheduler, and the memory budget of each process."""

    scheduler: Annotated[str | None, Option("ADDRESS", SCHEDULER_HELP)] = None
    memory: Annotated[str | int | None, Option("BYTES", MEMORY_HELP, MEMORY)] = None

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else parse_bytes(self.memory)
