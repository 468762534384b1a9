"""A container's environment, and the expansion of $(VAR), in the kubelet's order."""

import re
from collections.abc import Mapping

from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.outline import VARIABLE
from pluginwatcher.manifest.references import References
from pluginwatcher.model.podspec import Absent

MAX_EXPANDED = 2 * 2**20
"""The characters that $(VAR) may add to one container: about what Linux lets a program have."""

SUB_PATH_VARIABLE = "subPathExpr variable"
"""The `Absent.kind` of a variable that a subPathExpr needs, and that has no value."""

_SOURCES = {"configMap": "ConfigMap", "secret": "Secret"}


class Environment:
    def __init__(self, container: Field, references: References) -> None:
        self.variables: dict[str, str] = {}
        self.absent: list[Absent] = []
        self._container = container
        self._references = references
        self._room = MAX_EXPANDED
        for source in container["envFrom"].items():
            self._add_all(source)
        for entry in container["env"].items():
            name = entry["name"].text()
            if not name or "=" in name:
                raise entry["name"].error("should be the name of a variable")
            if (value := self._value(name, entry)) is not None:
                self.variables[name] = value
        self.variables = dict(references.placement.service_env) | self.variables

    def expand(self, field: Field, variables: Mapping[str, str] | None = None) -> str:
        """Replace each $(NAME) once. An unknown name stays as it was written, and $$ gives $."""
        known = self.variables if variables is None else variables
        services = self._references.placement.service_env if variables is None else {}

        def replace(match: re.Match[str]) -> str:
            name = match[1]
            value = "$" if name is None else known.get(name, services.get(name, match[0]))
            self._room -= len(value)
            if self._room < 0:
                raise field.past_limit(
                    f"makes the variables expand to over {MAX_EXPANDED // 2**20} MiB"
                )
            return value

        return VARIABLE.sub(replace, field.text())

    def expand_sub_path(self, field: Field) -> str:
        """A kubelet creates no container whose subPathExpr has an unknown or empty variable."""
        for name in filter(None, VARIABLE.findall(field.text())):
            if not self.variables.get(name):
                refusal = "" if self._may_have_value(name) else f"missing value for {name}"
                self.absent.append(Absent(SUB_PATH_VARIABLE, name, refusal=refusal))
        return self.expand(field)

    def _may_have_value(self, name: str) -> bool:
        """Whether a real cluster might give the variable a value that the input does not show.

        A cluster has more objects than the input, and adds labels and annotations to a pod.
        """
        entries = (each for each in self._container["env"].items() if each["name"].text() == name)
        return any(each["valueFrom"]["fieldRef"] for each in entries) or any(
            each.hides(name) for each in self.absent
        )

    def expand_for_probe(self, field: Field) -> str:
        """Expand a word of an exec probe, for which a kubelet uses only each literal `value`."""
        entries = self._container["env"].items()
        return self.expand(field, {each["name"].text(): each["value"].text() for each in entries})

    def _add_all(self, source: Field) -> None:
        prefix = source["prefix"].text()
        for key, kind in _SOURCES.items():
            if reference := source[f"{key}Ref"]:
                name, optional = reference["name"].text(), reference["optional"].boolean()
                data = self._references.data(kind, name, binary=False)
                if data is None:
                    self.absent.append(Absent(kind, name, optional=optional, variable=f"{prefix}*"))
                self.variables |= {prefix + k: _text(v) for k, v in (data or {}).items()}

    def _value(self, variable: str, entry: Field) -> str | None:
        source = entry["valueFrom"]
        if entry["value"].text() or not source:
            return self.expand(entry["value"])
        if source["fieldRef"]:
            return self._references.field(source["fieldRef"])
        if source["resourceFieldRef"]:
            return self._references.resource(source["resourceFieldRef"], self._container)
        for prefix, kind in (_SOURCES | {"file": "file"}).items():
            if reference := source[f"{prefix}KeyRef"]:
                name = reference["path" if kind == "file" else "name"].text()
                key, optional = reference["key"].text(), reference["optional"].boolean()
                data = self._references.data(kind, name, binary=False)
                if data and key in data:
                    return _text(data[key])
                is_refused = data is not None and not optional
                refusal = f"couldn't find key {key} in {kind} {name}" if is_refused else ""
                self.absent.append(Absent(kind, name, key, optional, variable, refusal))
                return None
        raise source.error(
            "should have a fieldRef, resourceFieldRef, configMapKeyRef or secretKeyRef"
        )


def _text(data: bytes) -> str:
    return data.decode(errors="surrogateescape")
