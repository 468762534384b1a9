"""A value of a manifest, which knows where it was written and checks its type when it is read."""

import json
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from pluginwatcher.manifest.scalars import resolve
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.quantity import parse_quantity
from pluginwatcher.model.text import quote

ValueType = Literal["null", "a string", "a number", "true or false", "a list", "a mapping"]

_TYPES: dict[type, ValueType] = {
    type(None): "null",
    str: "a string",
    bool: "true or false",
    int: "a number",
    float: "a number",
}


@dataclass(slots=True, eq=False)
class Value:
    """A node of a parsed document. An alias is the same object as its anchor."""

    content: "str | list[Value] | dict[str, Value]"
    line: int
    type: ValueType = "a string"
    is_plain: bool = False
    """It is a scalar without quotes, so its spelling has decided its type."""
    key_lines: dict[str, int] | None = None
    """For a mapping, the line of each key whose value starts on another line."""

    @classmethod
    def null(cls, line: int) -> "Value":
        return cls("", line, "null")

    @classmethod
    def plain(cls, spelling: str, line: int) -> "Value":
        return cls(spelling, line, _TYPES[type(resolve(spelling))], True)

    @classmethod
    def of(cls, data: object) -> "Value":
        """Decoded JSON, as from an API server. It was written nowhere, so its line is 0."""
        if isinstance(data, dict):
            return cls({key: cls.of(each) for key, each in data.items()}, 0, "a mapping")
        if isinstance(data, list):
            return cls([cls.of(each) for each in data], 0, "a list")
        return cls(data, 0) if isinstance(data, str) else cls.plain(json.dumps(data), 0)


class FieldError(SetupError):
    """A field has a value that cannot be used."""

    def __init__(self, at: "Field", problem: str) -> None:
        self.at, self.reason = at, f"{at.path or 'the document'} {problem}"
        super().__init__(f"{at.file}{f':{at.line}' if at.line else ''}: {self.reason}")


@dataclass(slots=True, eq=False)
class Field:
    """A value with its file and path. An absent or null field is false, and reads as a default.

    The class is not frozen, because each lookup makes an instance and a frozen one is much slower.
    """

    value: Value
    file: str
    parent: "Field | None" = None
    key: str | int = ""
    helm_source: str = ""
    """For a whole document, the template from which Helm says that it was rendered."""

    @property
    def path(self) -> str:
        if self.parent is None:
            return ""
        step = f"[{self.key}]" if isinstance(self.key, int) else f".{self.key}"
        return f"{self.parent.path}{step}".removeprefix(".")

    @property
    def document(self) -> "Field":
        return self.parent.document if self.parent is not None else self

    @property
    def line(self) -> int:
        """An absent field has the line of its parent."""
        return self.value.line

    @property
    def start(self) -> int:
        """The line of its key, if it has one. A list or a mapping often starts below that."""
        lines = self.parent.value.key_lines if self.parent is not None else None
        return (lines or {}).get(str(self.key), self.line)

    @property
    def where(self) -> str:
        """Its line, or its path if it comes from no file."""
        return f"line {self.line}" if self.line else self.path.removeprefix("spec.template.spec.")

    @property
    def type(self) -> ValueType:
        return self.value.type

    @property
    def described(self) -> str:
        """Its type, and its value if that is a scalar that may be shown."""
        if isinstance(self.value.content, str) and not self.is_in_secret:
            text = self.value.content
            return f"{self.type} ({quote(text) if self.type == 'a string' else text[:80]})"
        return self.type

    @property
    def is_in_secret(self) -> bool:
        """Whether it is a Secret, or a field of one."""
        if self.parent is not None:
            return self.parent.is_in_secret
        kind = self.value.content.get("kind") if isinstance(self.value.content, dict) else None
        return kind is not None and kind.content in ("Secret", "secret", "Secrets", "secrets")

    def __bool__(self) -> bool:
        return self.value.type != "null"

    def __getitem__(self, key: str) -> "Field":
        content = self.value.content
        if isinstance(content, dict):
            value = content.get(key) or Value("", self.value.line, "null")
        else:
            value = self.value
            if value.type != "null":
                self._expect("a mapping")
        return Field(value, self.file, self, key)

    def entries(self) -> dict[str, "Field"]:
        return {key: self[key] for key in self._mapping()}

    def items(self) -> list["Field"]:
        if isinstance(values := self.value.content, list):
            return [Field(each, self.file, self, n) for n, each in enumerate(values)]
        self._expect("a list")
        return []

    def text(self, default: str = "") -> str:
        if self.value.type == "a string":
            return str(self.value.content) or default
        self._expect("a string")
        return default

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items())

    def text_entries(self) -> dict[str, str]:
        return {key: value.text() for key, value in self.entries().items()}

    def scalar(self) -> str:
        """The value as it was written, whether it is a string, a number or a boolean."""
        if not isinstance(self.value.content, str):
            raise self.error(f"should be a single value, not {self.type}")
        return self.value.content if self else ""

    def integer(self, default: int = 0) -> int:
        self._expect("a number")
        number = resolve(self.scalar()) if self else default
        if isinstance(number, int) and -(2**63) <= number < 2**63:
            return number
        raise self.error(f"should be a whole number, not {quote(self.scalar())}")

    def quantity(self) -> Fraction:
        """An amount such as 100m or 64Mi, written as a string or a number. An absent one is 0."""
        text = str(resolve(self.scalar())) if self.type == "a number" else self.scalar()
        amount = parse_quantity(text) if self and self.type != "true or false" else None
        if self and amount is None:
            raise self.error(f"should be a quantity such as 100m or 64Mi, not {quote(text)}")
        return amount or Fraction()

    def boolean(self) -> bool:
        self._expect("true or false")
        return resolve(self.scalar()) is True

    def error(self, problem: str) -> FieldError:
        return FieldError(self, problem)

    def past_limit(self, problem: str) -> SetupError:
        """The error for a value that may be right, but is more than we read."""
        return SetupError(str(self.error(problem)))

    def _mapping(self) -> dict[str, Value]:
        if isinstance(self.value.content, dict):
            return self.value.content
        self._expect("a mapping")
        return {}

    def _expect(self, wanted: ValueType) -> None:
        if self.value.type not in (wanted, "null"):
            hint = ": put it in quotes" if wanted == "a string" else ""
            raise self.error(f"should be {wanted}, not {self.described}{hint}")
