"""Generated translation data: dates such as `1984-03-21` spelled out in words, which requires reordering."""

import datetime
import random
from pathlib import Path

SPLIT_SIZES = {"train": 12000, "validation": 250, "test": 500}
MIN_DATE = datetime.date(1900, 1, 1)
MAX_DATE = datetime.date(2099, 12, 31)
MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
NUMBERS_BELOW_20 = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten "
    "eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen"
).split()
TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905
ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth", "nine": "ninth",
            "twelve": "twelfth", "twenty": "twentieth", "thirty": "thirtieth"}  # fmt: skip


def spell_date(date: datetime.date) -> str:
    *tens, last = _spell_cardinal(date.day)
    century, year = divmod(date.year, 100)
    if year >= 10:
        year_words = _spell_cardinal(year)
    elif year:
        year_words = ["oh", NUMBERS_BELOW_20[year]]
    else:
        year_words = ["hundred"]
    day = [*tens, ORDINALS.get(last, f"{last}th")]
    return " ".join(["the", *day, "of", f"{MONTHS[date.month - 1]},", *_spell_cardinal(century), *year_words])


def write_dates(directory: Path) -> None:
    """Write the dates as aligned text files. No date occurs in two splits."""
    days = iter(
        random.Random(0).sample(range(MIN_DATE.toordinal(), MAX_DATE.toordinal() + 1), sum(SPLIT_SIZES.values()))
    )
    for split, count in SPLIT_SIZES.items():
        dates = [datetime.date.fromordinal(next(days)) for _ in range(count)]
        (directory / f"{split}.source").write_text("".join(f"{date}\n" for date in dates))
        (directory / f"{split}.target").write_text("".join(f"{spell_date(date)}\n" for date in dates))


def _spell_cardinal(number: int) -> list[str]:
    if number < 20:
        return [NUMBERS_BELOW_20[number]]
    tens, units = divmod(number, 10)
    return [TENS[tens - 2], NUMBERS_BELOW_20[units]] if units else [TENS[tens - 2]]
