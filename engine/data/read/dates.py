"""Dates and times as people write them."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from reverie.engine.arrays import Array

DAY_FIRST, MONTH_FIRST = "day-first", "month-first"
CLOCK = "clock"
"""The style of a column that holds only times of day."""
NAMED_AS_DATE = re.compile(r"(?i)date|datum|fecha|month|period|\bday\b|yyyy")

_CLOCK = (
    r"(?<h>\d{1,2})[:.](?<m>\d\d)(?:[:.](?<s>\d\d(?:\.\d+)?))?\s*(?<half>[ap])?\.?m?\.?"
    r"\s*(?:z|utc|gmt)?\s*(?:(?<sign>[+-])(?<zh>\d\d):?(?<zm>\d\d)?)?"
)
_STAMP = rf"^(?<day>.{{6,}}?)(?:(?:t|,?\s+|_){_CLOCK})?$"
_COMPACT = r"^(\d{8})t?(\d\d)(\d\d)?(\d\d)?(z?)$"
_UNIFORM = re.compile(
    r"(\d{4}(?P<dash>[-/])\d\d?(?P=dash)\d\d?|\d\d?(?P<slash>[-/.])\d\d?(?P=slash)\d{4})"
    r"((?P<joiner>[T ])\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?(?P<zone>Z)?)?"
)
_LONG, _SHORT = r"^\d\d?-\d\d?-\d{4}$", r"^\d\d?-\d\d?-\d\d$"
# Each format comes with the shape that it must have, since %Y would also take two digits.
_PLAIN = (
    (r"^\d{4}-\d\d?-\d\d?$", "%Y-%m-%d"),
    (r"^\d{4}-\d\d$", "%Y-%m"),
    (r"^\d{4}-w\d\d?-\d$", "%G-w%V-%u"),
    (r"^\d\d?-(19|20)\d\d$", "%m-%Y"),
    (r"^\d\d?-[a-z]{3}-\d{4}$", "%d-%b-%Y"),
    (r"^\d\d?-[a-z]{3}-\d\d$", "%d-%b-%y"),
    (r"^[a-z]{3}-\d\d?-\d{4}$", "%b-%d-%Y"),
    (r"^\d{4}-[a-z]{3}-\d\d?$", "%Y-%b-%d"),
    (r"^[a-z]{3}-\d{4}$", "%b-%Y"),
    (r"^\d{4}-[a-z]{3}$", "%Y-%b"),
    (r"^[a-z]{3}-\d\d$", "%b-%y"),
    (r"^(1[6-9]|2[01])\d{6}$", "%Y%m%d"),
)
_ORDERED = {
    DAY_FIRST: ((_LONG, "%d-%m-%Y"), (_SHORT, "%d-%m-%y"), (r"^\d{4}(19|20)\d\d$", "%d%m%Y")),
    MONTH_FIRST: ((_LONG, "%m-%d-%Y"), (_SHORT, "%m-%d-%y"), (r"^\d{4}(19|20)\d\d$", "%m%d%Y")),
}
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_WEEKDAYS = "mon|tue|wed|thu|fri|sat|sun"
DATE_LIKE = re.compile(rf"(?im)^(\W?\d|({_MONTHS}|{_WEEKDAYS}|q\d).*\d)")
"""A line that might be a date."""
_RESPELLINGS = (
    (rf"^({_WEEKDAYS})[a-z]*[.,]*\s+", ""),
    (r"(\d)(st|nd|rd|th)\b", "${1}"),
    (rf"({_MONTHS})[a-z]*", "-${1}-"),
    (r"^(\d{4})m(\d\d)$", "${1}-${2}"),
    (r"^(\d{4})\W?w(\d\d?)$", "${1}-w${2}-1"),
    *((rf"^(\d{{4}})\W?q{q}$|^q{q}\W?(\d{{4}})$", f"${{1}}${{2}}-{3 * q - 2:02}") for q in (1, 2, 3, 4)),
)
_FEWEST_TO_OVERRULE = 3
_MS = {"hour": 3_600_000, "minute": 60_000, "second": 1000}


@dataclass(frozen=True)
class Dates:
    values: Array
    """datetime64[ms], in UTC where an offset was written, with NaT for what is missing or unreadable."""
    order: str = ""
    """Day-first or month-first, if the dates show or were given one."""
    ambiguous: int | None = None
    """The first row, such as 01/02/2024, that could be read either way."""
    offsets: Array | None = None
    """Each row's offset from UTC in milliseconds, if any was written."""

    def local(self) -> Array:
        """The times on the file's own clock, which daylight saving may move by an hour."""
        if self.offsets is None:
            return self.values
        usual = np.quantile(self.offsets[~np.isnat(self.values)], 0.5, method="lower")
        offsets = np.where(np.abs(self.offsets - usual) <= _MS["hour"], self.offsets, usual)
        local: Array = self.values + offsets.astype("m8[ms]")
        return local


def parse_dates(text: pl.Series, order: str = "") -> Dates:
    """Stripped text as dates. `order` settles day against month, unless several of the dates rule it out."""
    if found := uniform_dates(text, order):
        return found
    text = text.str.to_lowercase()
    if text.str.contains(_COMPACT).any():
        text = text.str.replace(r"^(\d{10})$", "${1}00").str.replace(r"^(\d{8}t?\d{4})$", "${1}00")
        text = text.str.replace(_COMPACT, "${1} ${2}:${3}:${4}")
    stamps = text.str.extract_groups(_STAMP).struct.unnest()
    days = stamps["day"]
    distinct = days.drop_nulls().unique()
    if not len(distinct):
        return Dates(np.full(len(text), "NaT", "datetime64[ms]"))
    tidy = _normalize(distinct)
    readings = {name: _read_days(tidy, (*_PLAIN, *formats)) for name, formats in _ORDERED.items()}
    day_first, month_first = readings.values()
    ambiguous = None
    either = day_first.fill_null(month_first)
    fewer, more = sorted(either.count() - each.count() for each in (day_first, month_first))
    if order and either.count() - readings[order].count() < _FEWEST_TO_OVERRULE:
        readings[order] = readings[order].fill_null(either)
    elif more > 5 * fewer:
        order = DAY_FIRST if day_first.count() > month_first.count() else MONTH_FIRST
    elif fewer:  # Both orders are in use, so neither says how to read the dates that fit both.
        readings = {name: each.fill_null(either) for name, each in readings.items()}
    if not order and (doubtful := distinct.filter(day_first != month_first)).len():
        if doubtful.str.contains(".", literal=True).all():
            order = DAY_FIRST  # Nobody writes the month first with dots.
        else:
            ambiguous = days.is_in(doubtful.implode()).arg_true()[0]
    start = days.replace_strict(distinct, readings[order or DAY_FIRST].dt.epoch("ms"), default=None)
    values = _as_dates(start.cast(pl.Float64).to_numpy() + _since_midnight(stamps, 0))
    offsets = _offsets(stamps)
    return Dates(values, order, ambiguous, offsets if offsets[~np.isnat(values)].any() else None)


def _normalize(days: pl.Series) -> pl.Series:
    """Dates with dashes between their parts, short month names, and no weekday."""
    for pattern, replacement in _RESPELLINGS:
        days = days.str.replace(pattern, replacement)
    days = days.str.replace_all(r"[\s/.,-]+", "-").str.strip_chars("-")
    days = days.str.replace(r"^(\d{3}(19|20)\d\d)$", "0${1}")  # A spreadsheet drops the leading zero.
    return days.str.replace(r"^(\d\d?-\d\d?|(?:\d\d?-)?[a-z]{3})-([4-9]\d)$", "${1}-19${2}")  # 55 is not 2055.


def uniform_dates(text: pl.Series, order: str = "") -> Dates | None:
    """A quick path for dates in digits that are all written as the first is, as a program writes them."""
    shape = _UNIFORM.fullmatch(next(filter(None, text.head(100)), ""))
    if not shape:
        return None
    clock = "".join(
        form for part, form in (("joiner", "%H:%M"), ("seconds", ":%S"), ("fraction", "%.f")) if shape[part]
    )
    clock = f"{shape['joiner']}{clock}{shape['zone'] or ''}" if clock else ""
    fields = {order: "Ymd"} if shape["dash"] else {DAY_FIRST: "dmY", MONTH_FIRST: "mdY"}

    def read(cells: pl.Series, letters: str) -> Array | None:
        form = (shape["dash"] or shape["slash"]).join(f"%{letter}" for letter in letters) + clock
        found = cells.str.to_datetime(form, time_unit="ms", strict=False, cache=False)
        values = found.to_numpy()
        # %Y would take 24 for a year.
        return None if found.null_count() > cells.null_count() or (values < np.datetime64("1000")).any() else values

    if not order and len(fields) > 1:
        for cells in (text.head(100), text):
            fitting = [name for name, letters in fields.items() if read(cells, letters) is not None]
            if len(fitting) < 2:
                order = next(iter(fitting), "")
                break
    values = read(text, fields[order]) if order in fields else None
    return None if values is None else Dates(values, order)


def lack_years(text: pl.Series) -> bool:
    """Whether cells such as Jan-15 are days of no stated year, and not months: many numbers go with few months."""
    parts = text.str.extract_groups(r"^(?<month>[A-Za-z]+)\W+(?<number>\d\d?)$").struct.unnest().drop_nulls()
    numbers = parts["number"].cast(pl.Int64)
    return bool(numbers.is_between(1, 31).all() and numbers.n_unique() > 2 * parts["month"].n_unique())


def parse_clock(text: pl.Series, local: bool = False) -> Array:
    """Times of day, as dates on the first day of 1970. They are in UTC where an offset was written, unless `local`."""
    parts = text.str.to_lowercase().str.extract_groups(f"^{_CLOCK}$").struct.unnest()
    return _as_dates(_since_midnight(parts, np.nan) + (_offsets(parts) if local else 0))


def from_numbers(values: Array) -> Array:
    """Numbers known to be dates: years, YYYYMM, spreadsheet day numbers, or Unix seconds or milliseconds."""
    if np.isnan(values).all():
        return _as_dates(values)
    low, high = np.nanmin(values), np.nanmax(values)
    months = values % 100
    if high < 3000:
        months = np.rint((values - 1970) * 12)
    elif low >= 100_001 and high <= 300_012 and not ((months < 1) | (months > 12)).any():
        months = (values // 100 - 1970) * 12 + months - 1
    elif high < 1e6:
        return _as_dates(np.rint((values - 25_569) * 86_400) * 1000)  # A spreadsheet's day 25,569 began 1970.
    else:
        return _as_dates(values * (1000 if high < 1e11 else 1))
    with np.errstate(invalid="ignore"):
        dates: Array = months.astype("datetime64[M]").astype("datetime64[ms]")
    return dates


def _read_days(text: pl.Series, formats: tuple[tuple[str, str], ...]) -> pl.Series:
    days = pl.Series([None], dtype=pl.Date).new_from_index(0, len(text))
    for shape, form in formats:
        fits = text.str.contains(shape)
        if fits.any():
            cells = text.set(~fits, None)
            if "%d" not in form and "%u" not in form:  # Polars cannot read every month without a day.
                cells, form = cells + "-1", f"{form}-%d"
            days = days.zip_with(days.is_not_null(), cells.str.to_date(form, strict=False))
    return days


def _since_midnight(parts: pl.DataFrame, absent: float) -> Array:
    hour, minute, second = (_number(parts[name]) for name in ("h", "m", "s"))
    half = parts["half"].fill_null("").to_numpy()
    hour = np.select([half == "a", half == "p"], [hour % 12, hour % 12 + 12], hour)
    elapsed = hour * _MS["hour"] + minute * _MS["minute"] + second * _MS["second"] - _offsets(parts)
    elapsed[(hour > 24) | (minute > 59) | (second >= 61)] = np.nan
    return np.where(parts["h"].is_null().to_numpy(), absent, elapsed)


def _offsets(parts: pl.DataFrame) -> Array:
    size = _number(parts["zh"]) * _MS["hour"] + _number(parts["zm"]) * _MS["minute"]
    offsets: Array = np.where(parts["sign"].eq_missing("-").to_numpy(), -size, size)
    return offsets


def _number(digits: pl.Series) -> Array:
    return digits.cast(pl.Float64, strict=False).fill_null(0).to_numpy()


def _as_dates(milliseconds: Array) -> Array:
    with np.errstate(invalid="ignore"):
        dates: Array = np.rint(milliseconds).astype("datetime64[ms]")
    return dates
