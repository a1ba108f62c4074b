"""Ways in which an upstream job breaks a daily file, for the benchmark of `check -m`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class DatedTable:
    """The columns of a dated table that the breakages apply to."""

    target: str
    date: str
    measurements: tuple[str, ...]  # numbers that vary within a day
    temperature: str
    related_pair: tuple[str, str]  # two measurements of one kind, such as temperature and dew point
    category: str
    is_celsius: bool = True


def list_breakages(day, table, previous_day, rng):
    """Return a broken copy of the frame `day` for each kind of breakage, by name.

    A breakage of one measurement goes into a random one. `previous_day` is a week older.
    """
    name, other_name = rng.choice(table.measurements, 2, replace=False).tolist()
    first, second = table.related_pair
    values, temperatures = day[name], day[table.temperature]
    is_selected = rng.permutation(len(day)) < max(3, len(day) // 8)
    is_second_half = np.arange(len(day)) >= len(day) // 2
    converted = 1.8 * temperatures + 32 if table.is_celsius else (temperatures - 32) / 1.8
    shifted_names = list(table.measurements)

    def replace_column(column_name, new_values):
        return day.assign(**{column_name: new_values})

    return {
        "-999 in an eighth of the rows": replace_column(name, values.mask(is_selected, -999)),
        "99999 in one row": replace_column(name, values.mask(day.index == day.index[5], 99_999)),
        "Celsius and Fahrenheit exchanged": replace_column(table.temperature, converted.round(2)),
        "Kelvin": replace_column(table.temperature, temperatures + 273.15),
        "Multiplied by 100": replace_column(name, values * 100),
        "Multiplied by 100 from midday": replace_column(
            name, values.mask(is_second_half, values * 100)
        ),
        "Divided by 1,000": replace_column(name, (values / 1000).round(6)),
        "Sign reversed": replace_column(name, -values),
        "Stuck at 0": replace_column(name, 0),
        "Blank": replace_column(name, np.nan),
        "Text in place of numbers": replace_column(name, "error"),
        "Column absent": day.drop(columns=name),
        "Related columns swapped": day.assign(**{first: day[second], second: day[first]}),
        "Random columns swapped": day.assign(**{name: day[other_name], other_name: values}),
        "Header shifted by one": day.rename(
            columns=dict(zip(shifted_names, np.roll(shifted_names, 1), strict=True))
        ),
        "Levels recoded": replace_column(table.category, "code_" + day[table.category].astype(str)),
        "Dates reset to 1970": replace_column(table.date, pd.Timestamp(0)),
        "Every row twice": pd.concat([day, day]),
        "Last third sent again": pd.concat([day, day[-len(day) // 3 :]]),
        "Truncated": day[: len(day) // 4],
        "A week old": previous_day,
    }
