"""Parses timestamps in common spreadsheet formats, and rejects ambiguous ones."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, tzinfo

from dateutil import parser, tz

from app.errors import InvalidError
from app.importing.options import DateOrder


class AmbiguousTimeError(InvalidError):
    """A timestamp is ambiguous without `--timezone` or `--date-order`."""


_YEAR_LAST = re.compile(r"(?<![\d:./-])(\d\d?)[./-] ?(\d\d?)[./-] ?(\d{4}|\d\d)(?![\d:])")
# dateutil would guess other formats, and parse the dashes of 09-30-00 as an offset.
_PLAIN_DATE = re.compile(
    r"\d{4}[./-]\d\d?[./-]\d|\d{8}|jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec", re.I
)
_TIME_OF_DAY = re.compile(r"(?<![\d+-])\d\d?:\d\d|\dT\d{6}")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ](?!24)\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?")
_EPOCH = re.compile(r"(1\d{9})(?:[.,](\d+)|((?:\d{3}){1,3})(?:\.0+)?)?")
# The forms of EXIF and of recorders' file names, such as 2030:05:17 09:30:00 and 20300517_093000.
_YEAR_FIRST = re.compile(
    r"^(?P<year>\d{4})(?P<date_separator>[-:._/]?)(?P<month>\d\d)(?P=date_separator)(?P<day>\d\d)"
    r"[ T_-]*(?P<hour>\d\d)(?P<separator>[-:._]?)(?P<minute>\d\d)"
    r"(?:(?P=separator)(?P<second>\d\d)(?:[._,](?P<fraction>\d+)|(?P<milliseconds>\d{3}))?)?(?!\d)"
)
# Parsing with both defaults gives different results if the text omits a field.
_DEFAULT_DATES = datetime(2000, 1, 1), datetime(2004, 3, 2)  # noqa: DTZ001


def get_timezone(name: str | None) -> tzinfo | None:
    zone: tzinfo | None = tz.gettz(name) if name else None
    if name and zone is None:
        raise InvalidError(f"there is no time zone {name!r}; use one such as Europe/Paris or UTC")
    return zone


def _format_as_iso(match: re.Match[str]) -> str:
    seconds = f"{match['second'] or '00'}.{match['fraction'] or match['milliseconds'] or 0}"
    return match.expand(r"\g<year>-\g<month>-\g<day> \g<hour>:\g<minute>:") + seconds


def _require_offset(name: str | None, seconds: int | None) -> int | None:
    if name and seconds is None:
        raise ValueError(f"{name} may mean several zones")
    return seconds


@dataclass(frozen=True)
class TimestampParser:
    zone: tzinfo | None = None
    order: DateOrder | None = None

    def infer_date_order(self, texts: Iterable[str]) -> TimestampParser:
        """Return a parser with the date order implied by a day above 12 with a 4-digit year."""
        dates = (
            match for text in texts if (match := _YEAR_LAST.search(text)) and len(match[3]) == 4
        )
        days: dict[DateOrder, int] = {"dmy": 1, "mdy": 2}
        orders = {order for match in dates for order, day in days.items() if int(match[day]) > 12}
        if self.order or not orders:
            return self
        if len(orders) > 1:
            raise AmbiguousTimeError("some dates have the day first and others the month")
        return replace(self, order=orders.pop())

    def _normalize_date(self, text: str) -> str:
        if re.match(r"\d{4}", text) or not (match := _YEAR_LAST.search(text)):
            return _YEAR_FIRST.sub(_format_as_iso, text)
        first_field, second_field, last_field = match.groups()
        if self.order is None and (len(last_field) == 2 or int(first_field) != int(second_field)):
            raise AmbiguousTimeError(
                f"the date {text!r} is ambiguous; specify --date-order dmy or mdy"
            )
        parts = dict(zip(self.order or "dmy", map(int, match.groups()), strict=True))
        day = date(parts["y"] + 2000 * (parts["y"] < 100), parts["m"], parts["d"])
        return f"{text[: match.start()]}{day}{text[match.end() :]}"

    def _parse_text(self, text: str) -> datetime:
        if _ISO_TIME.fullmatch(text):  # The fast path.
            return datetime.fromisoformat(text)
        if epoch := _EPOCH.fullmatch(text):
            return datetime.fromtimestamp(float(f"{epoch[1]}.{epoch[2] or epoch[3] or 0}"), UTC)
        if re.fullmatch(r"\d{1,7}([.,]\d+)?([eE]\+?\d+)?", text):
            raise ValueError("a number is not a date; format the column as dates")
        # dateutil would take the offset of GMT+2 to be minus two hours.
        normalized_text = re.sub(r"(?:GMT|UTC)(?=[+-]\d)", "", self._normalize_date(text))
        if not (_PLAIN_DATE.search(normalized_text) and _TIME_OF_DAY.search(normalized_text)):
            raise ValueError(
                "it lacks a date or a time of day in a known form, such as 2030-05-17 09:30"
            )
        time, other_time = (
            parser.parse(normalized_text, default=default, tzinfos=_require_offset)
            for default in _DEFAULT_DATES
        )
        if time != other_time:
            raise ValueError("it lacks the year, the month or the day")
        return time  # type: ignore[no-any-return]

    def parse_timestamp(self, text: str) -> datetime:
        try:
            time = self._parse_text(text)
            time.utcoffset()  # It raises if the offset is over a day.
        except (ValueError, OverflowError) as error:
            raise InvalidError(f"the time {text!r} cannot be read ({error})") from None
        if time.tzinfo:
            return time
        if self.zone is None:
            raise AmbiguousTimeError(
                f"the time {text!r} has no offset; specify --timezone, such as Europe/Paris or UTC"
            )
        time = time.replace(tzinfo=self.zone)
        if tz.datetime_ambiguous(time) or not tz.datetime_exists(time):
            raise InvalidError(f"the clocks changed at {text!r}, so it needs its offset")
        return time
