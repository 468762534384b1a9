"""The forms that the API server demands of names and other short strings."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from pluginwatcher.lint.validation.invalid import Invalid, Invalids, given, is_empty, required
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import printable, quote
from pluginwatcher.model.validation import is_dns_label, is_label_key, is_label_value, is_subdomain


@dataclass(frozen=True)
class Form:
    """A syntax, such as that of a DNS label. A call checks a present field, even an empty one."""

    noun: str
    rule: str
    """What follows "Use" in a sentence."""
    fits: Callable[[str], object]
    longest: int = 253
    mend: Callable[[str], str] | None = None
    """What was probably meant. By default, that has a dash for each character that does not fit."""

    def __call__(self, field: Field) -> Invalids:
        if text := field.text():
            yield from self.part(field, text, "is")
        elif field and not self.fits(""):
            yield Invalid(field, f"is empty, which is not {self.noun}", "Remove it, or fill it in.")

    def optional(self, field: Field) -> Invalids:
        """For a field in which "" is the same as nothing."""
        if not is_empty(field):
            yield from self(field)

    def required(self, field: Field) -> Invalids:
        return required(field) if is_empty(field) else self(field)

    def prefix(self, field: Field) -> Invalids:
        """For the start of a name, which may end in a dash."""
        if (text := field.text()) and not self.fits(re.sub(r"(?s).-\Z", "a", text)):
            yield from self(field)

    def items(self, field: Field) -> Invalids:
        for item in field.items():
            yield from self.part(item, item.text(), "is")

    def keys(self, field: Field) -> Invalids:
        for key, entry in given(field).items():
            yield from self.part(entry, key, "has the key")

    def part(self, field: Field, text: str, verb: str = "has") -> Invalids:
        """For text that is not the whole value of the field."""
        if not self.fits(text):
            mended = next(filter(self.fits, filter(None, self._guesses(text[:1000]))), None)
            fix = f"Write {quote(mended)}. Use {self.rule}." if mended else f"Use {self.rule}."
            yield Invalid(field, f"{verb} {quote(text)}, which is not {self.noun}", fix)

    def _guesses(self, text: str) -> list[str]:
        """Valid spellings may be among these. The closest come first."""
        if self.mend:
            return [self.mend(text)]
        dashed = [
            re.sub(f"[^{kept}]+", "-", cased).strip("-_./")[: self.longest].rstrip("-_./")
            for kept in ("A-Za-z0-9_./", "A-Za-z0-9_.", "A-Za-z0-9.", "A-Za-z0-9")
            for cased in (text, text.lower())
        ]
        return [text.strip(), *dashed]


def matching(pattern: str) -> Callable[[str], object]:
    return lambda text: re.fullmatch(pattern, text)


_ENDS = "with a letter or digit at each end"

DNS_LABEL = Form(
    "a DNS label", f'at most 63 lower-case letters, digits and "-", {_ENDS}', is_dns_label, 63
)
DNS_1035_LABEL = Form(
    "a DNS label that starts with a letter",
    'at most 63 lower-case letters, digits and "-", with a letter first and no "-" last',
    lambda text: is_dns_label(text) and text[0].isalpha(),
    63,
)
DNS_SUBDOMAIN = Form(
    "a DNS subdomain",
    f'at most 253 lower-case letters, digits, "-" and ".", {_ENDS} of each part',
    is_subdomain,
)
QUALIFIED_NAME = Form(
    "a qualified name",
    f'at most 63 letters, digits, "-", "_" and ".", {_ENDS}, after an optional DNS subdomain and /',
    is_label_key,
)
LABEL_VALUE = Form(
    "a label value", f'at most 63 letters, digits, "-", "_" and ".", {_ENDS}', is_label_value, 63
)
PATH_SEGMENT = Form(
    "a path segment",
    'a name without "/" and "%", other than "." and ".."',
    lambda text: text not in (".", "..") and "/" not in text and "%" not in text,
)
CONFIG_KEY = Form(
    "a key of a ConfigMap or Secret",
    'at most 253 letters, digits, "-", "_" and ".", but not "." alone or ".." first',
    matching(r"(?!\.$|\.\.)[-._a-zA-Z0-9]{1,253}"),
)
PORT_NAME = Form(
    "a port name",
    'at most 15 lower-case letters, digits and single inner "-", with at least one letter',
    matching(r"(?=.{1,15}$)(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*"),
    15,
)
CSI_DRIVER_NAME = Form(
    "the name of a CSI driver",
    f'at most 63 letters, digits, "-" and ".", {_ENDS} of each part',
    lambda text: len(text) <= 63 and is_subdomain(text.lower()),
    63,
)


def named_port(port: Field) -> Invalids:
    """For a field that takes a port's number too."""
    if (text := port.text()).isdecimal():
        problem = f"is the string {quote(text)}, which is taken for a port's name"
        yield Invalid(port, problem, f"Write {printable(text, 20)} without quotes.")
    else:
        yield from PORT_NAME(port)
