"""The forms of a CronJob's schedule and time zone."""

import re

from pluginwatcher.lint.validation.names import Form, matching

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat")
_COLUMNS = ((0, 59, ()), (0, 23, ()), (1, 31, ()), (1, 12, _MONTHS), (0, 6, _DAYS))
_NUMBER = r"\+?[0-9]{1,18}"
_DESCRIPTOR = (
    r"@(yearly|annually|monthly|weekly|daily|midnight|hourly)"
    r"|@every [-+]?(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)([nuµμm]?s|m|h))+)"
)
_ZONE = (
    r"(Africa|America|Antarctica|Arctic|Asia|Atlantic|Australia|Brazil|Canada|Chile|Etc|Europe"
    r"|Indian|Mexico|Pacific|US|posix|right)(/[A-Z][-+_A-Za-z0-9]{0,13})+"
    r"|[A-Z]{2}[-+A-Z0-9]{0,12}|Cuba|Egypt|Eire|Factory|GB-Eire|Greenwich|Hongkong|Iceland|Iran"
    r"|Israel|Jamaica|Japan|Kwajalein|Libya|Navajo|Poland|Portugal|Singapore|Turkey|Universal|Zulu"
)


def _is_schedule(text: str) -> bool:
    if text.startswith("@"):
        return bool(re.fullmatch(_DESCRIPTOR, text))
    columns = text.lower().split()
    return len(columns) == len(_COLUMNS) and all(
        _is_range(part, *bounds)
        for column, bounds in zip(columns, _COLUMNS, strict=True)
        for part in filter(None, column.split(","))
    )


def _is_range(text: str, low: int, high: int, names: tuple[str, ...]) -> bool:
    span, slash, step = text.partition("/")
    if slash and not (re.fullmatch(_NUMBER, step) and int(step)):
        return False
    ends = span.split("-")
    if ends[0] in ("*", "?"):
        return True
    if len(ends) > 2 or not all(end in names or re.fullmatch(_NUMBER, end) for end in ends):
        return False
    numbers = [names.index(end) + low if end in names else int(end) for end in ends]
    return low <= numbers[0] <= numbers[-1] <= high


SCHEDULE = Form(
    "a cron schedule",
    'five columns, as in "30 2 * * 1-5", or a word such as @daily; Sunday is 0, and a zone goes in'
    " timeZone",
    _is_schedule,
)
# Only the form and the region are checked, since each server has its own list of zones.
TIME_ZONE = Form("a time zone", "a name such as Etc/UTC or Europe/Berlin", matching(_ZONE))
