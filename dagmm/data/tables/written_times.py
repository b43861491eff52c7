"""The ways in which text can be read as times."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from string import ascii_lowercase

import numpy as np

Readings = dict[str, tuple[np.ndarray, bool]]
"""For each form that fits every text: the times, and whether their differences mean anything."""

_MONTH = r"jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
DATE_LIKE = re.compile(
    rf"\d{{4}}[-/q]\d|\d[-/.]\d\d?[-/.]\d|\b({_MONTH})[a-z]*\W+\d|\d/\d{{4}}"
    r"|^\d\d\.(19|20)\d\d$",
    re.IGNORECASE,
)
"""Found in every usual way of writing a date, and in little else."""

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_MONTH_DOT_YEAR = re.compile(r"(0\d|1[012])\.(19|20)\d\d")
_CLOCK = re.compile(
    r"(?:^|(?<=\d)t|[ ,]+)(\d+)(?=:| ?[ap]m)(?::([0-5]\d)(?::([0-5]\d|60)(?:[.,](\d{1,6})0*)?)?)?"
    r" ?([ap]m)? ?(z|utc|gmt)?(?:([-+])(\d\d):?(\d\d)?)?$"
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\W+")
_MONTH_NAME = re.compile(rf"\.?\W*({_MONTH})[a-z]*\.?")
_QUARTER = re.compile(r"(\d{4})? ?q([1-4]) ?(\d{4})?")
# Dates with points have the day first wherever they are written.
_DAYS = (
    *("%Y %m %d", "%Y.%m.%d", "%Y%m%d", "%Y %m", "%Y %b %d", "%Y %b"),
    *("%d %m %Y", "%m %d %Y", "%d.%m.%Y", "%d %b %Y", "%b %d %Y", "%m %Y", "%m.%Y", "%b %Y"),
    *("%d %m %y", "%m %d %y", "%y %m %d", "%d.%m.%y", "%d %b %y", "%b %d %y"),
)
_FIELDS = str.maketrans({"%": "", "Y": "00", "y": "0", "m": "0", "d": "0"})
_SHAPES = {form: form.translate(_FIELDS) for form in _DAYS}
_HALF_A_CENTURY = np.timedelta64(50 * 365, "D")
_NUMBERED = re.compile(r"(?!.* -#)[^#.]*#([^#.]+#)*(\.[a-z]+)?", re.IGNORECASE)


class Unreadable(Exception):
    """No form fits every text. `place` is that of the first which the best form cannot read."""

    def __init__(self, place: int) -> None:
        self.place = place


def readings(texts: Sequence[str]) -> Readings:
    """Return every way to read all the texts alike, or raise `Unreadable`."""
    furthest = 0
    for read in _numbers, _iso_dates, _dates, _numbered:
        try:
            return read(texts)
        except Unreadable as error:
            furthest = max(furthest, error.place)
    raise Unreadable(furthest)


def _numbers(texts: Sequence[str]) -> Readings:
    """Read texts as numbers, or as ranks where floats would make two of them equal."""
    if all(map(_MONTH_DOT_YEAR.fullmatch, texts)):
        raise Unreadable(0)
    for place, text in enumerate(texts):
        if not _NUMBER.fullmatch(text):
            raise Unreadable(place)
    with suppress(ValueError, OverflowError):  # Floats would round nanoseconds together.
        return {"number": (np.array([*map(int, texts)], np.int64), True)}
    values = np.array(texts, float)
    if len(np.unique(values)) < len(values):
        exact = np.unique_inverse(np.array([*map(Decimal, texts)]))[1]
        if exact.max() >= len(np.unique(values)):
            return {"number": (exact, False)}
    return {"number": (values, True)}


def _iso_dates(texts: Sequence[str]) -> Readings:
    """Read the commonest form quickly. Arrow wants a zone on all of them, or on none."""
    import pyarrow as pa

    for zone in None, "UTC":
        with suppress(pa.ArrowInvalid, UnicodeError):
            moments = pa.array(texts).cast(pa.timestamp("ns", zone))
            return {_DAYS[0]: (moments.to_numpy(), True)}
    raise Unreadable(0)


def _dates(texts: Sequence[str]) -> Readings:
    """Read dates, times of day, or both. Each distinct day is parsed once."""
    days: dict[str, int] = {}
    codes, clocks, zoned = [], [], None
    for place, text in enumerate(map(str.lower, texts)):
        clock = _CLOCK.search(text) if len(text) < 80 else None  # No date is longer.
        has_zone = bool(clock and (clock[6] or clock[7]))
        if zoned not in (None, has_zone):
            raise Unreadable(place)
        zoned = has_zone
        codes.append(days.setdefault(text[: clock.start()] if clock else text[:80], len(days)))
        clocks.append(_microseconds(clock) if clock else 0)
    if max(clocks) >= 2**62:
        raise Unreadable(clocks.index(max(clocks)))
    since_midnight = np.array(clocks, "m8[us]")
    if list(days) == [""]:
        return {"clock": (since_midnight, True)}
    found: Readings = {}
    plain, furthest = [*map(_plain_day, days)], 0
    shape = _shape(plain[0])
    for form in (form for form in _DAYS if _SHAPES[form] == shape):
        parsed = []
        with suppress(ValueError):
            for day in plain:
                parsed.append(datetime.strptime(day, form))
        if len(parsed) < len(plain) or (form == "%Y%m%d" and set(map(len, plain)) != {8}):
            furthest = max(furthest, len(parsed) % len(plain))
            continue
        midnights = np.array(parsed, "M8[us]")
        found[form] = midnights[codes] + since_midnight, True
        if "%y" in form and np.ptp(midnights) > _HALF_A_CENTURY:  # 68 is taken for 2068, 69 not
            earlier = [day.replace(year=day.year - 400 * (day.year >= 2050)) for day in parsed]
            found[f"{form}, earlier"] = np.array(earlier, "M8[us]")[codes] + since_midnight, False
    if not found:
        raise Unreadable(codes.index(furthest))
    return found


def _shape(day: str) -> str:
    """Return what a date shares with every other of its form, to spare trying the rest."""
    return re.sub(r"\d\d?", "0", re.sub("[a-z]+", "b", day))


def _microseconds(clock: re.Match[str]) -> int:
    hour, minute, second, fraction, half, _, sign, zone_hour, zone_minute = clock.groups("")
    hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
    offset = int(f"{sign}1") * (60 * int(zone_hour or 0) + int(zone_minute or 0))
    seconds = 60 * (60 * hours + int(minute or 0) - offset) + int(second or 0)
    return 10**6 * seconds + int(fraction.ljust(6, "0"))


def _plain_day(day: str) -> str:
    """Return a date's fields with spaces between them, as `_DAYS` has them."""
    day = re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", _WEEKDAY.sub("", day))
    day = re.sub(r"[-/,\s]+", " ", _MONTH_NAME.sub(r" \1 ", day)).strip()
    if quarter := _QUARTER.fullmatch(day):
        return f"{quarter[1] or ''}{quarter[3] or ''} {3 * int(quarter[2]) - 2}"
    return day


def _numbered(texts: Sequence[str]) -> Readings:
    """Read steps that are counted: `visit 9`, `2024-W05` with its year first, or a, b, c."""
    if set(map(str.lower, texts)) == set(ascii_lowercase[: len(texts)]):
        return {"letter": (np.array([ord(text.lower()) for text in texts]), False)}
    shape, counts = re.sub(r"\d+", "#", texts[0]), []
    for place, text in enumerate(texts):
        numbers = re.findall(r"\d{1,18}", text)
        alike = re.sub(r"\d{1,18}", "#", text) == shape and len(numbers) == shape.count("#")
        if not (alike and _NUMBERED.fullmatch(shape)):
            raise Unreadable(place)
        if len(numbers) > 1 and not re.match(r"(19|20)\d\d", numbers[0]):
            raise Unreadable(place)
        counts.append([*map(int, numbers)])
    return {shape: (np.unique(counts, axis=0, return_inverse=True)[1].ravel(), False)}
