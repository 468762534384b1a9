"""A pod's volumes, with the files that a kubelet would write into them."""

from dataclasses import dataclass, field

from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.references import References
from pluginwatcher.model.podspec import Absent, Volume

PROJECTED_KINDS = ("configMap", "secret", "downwardAPI", "projected")
"""The kinds of volume whose files a kubelet writes. It always mounts them read-only."""


def resolve_volume(source: Field, references: References) -> Volume:
    name = source["name"].text()
    kind = next((k for k, value in source.entries().items() if k != "name" and value), "emptyDir")
    body = source[kind]
    if kind == "hostPath":
        if not (path := body["path"].text()):
            raise body["path"].error("is missing")
        return Volume(name=name, kind=kind, host_path=path, host_path_type=body["type"].text())
    if kind not in PROJECTED_KINDS:
        absent = () if kind == "emptyDir" else (Absent(f"{kind} volume", name),)
        return Volume(name=name, kind=kind, absent=absent)
    projection = _Projection(references)
    if kind == "projected":
        for each in body["sources"].items():
            for inner_kind, inner in each.entries().items():
                projection.add(inner_kind, inner)
    else:
        projection.add(kind, body)
    return Volume(
        name=name,
        kind=kind,
        files=projection.files,
        mode=body["defaultMode"].integer(0o644),
        modes=projection.modes,
        absent=tuple(projection.absent),
    )


def _is_below(path: str) -> bool:
    return not (path.startswith(("/", "..")) or ".." in path.split("/") or "\0" in path)


@dataclass
class _Projection:
    references: References
    files: dict[str, bytes] = field(default_factory=dict)
    modes: dict[str, int] = field(default_factory=dict)
    absent: list[Absent] = field(default_factory=list)

    def add(self, kind: str, source: Field) -> None:
        if kind == "configMap":
            self._add_object("ConfigMap", source["name"].text(), source)
        elif kind == "secret":
            self._add_object("Secret", (source["secretName"] or source["name"]).text(), source)
        elif kind == "downwardAPI":
            for item in source["items"].items():
                if item["fieldRef"]:
                    self._write(item, self.references.field(item["fieldRef"]).encode())
                else:
                    self._write(item, self.references.resource(item["resourceFieldRef"]).encode())
        elif source:  # a token or a certificate, which only a cluster can issue
            self.absent.append(Absent(kind, source["path"].text()))

    def _add_object(self, kind: str, name: str, source: Field) -> None:
        data, optional = self.references.data(kind, name, binary=True), source["optional"].boolean()
        items = source["items"].items()
        if data is None:
            self.absent.append(Absent(kind, name, optional=optional))
            return
        if not items:
            if not all(key.strip(".") and _is_below(key) and "/" not in key for key in data):
                raise source.error(f"names a {kind} with a key that is no file name")
            self.files |= data
        for item in items:
            if (key := item["key"].text()) in data:
                self._write(item, data[key])
            else:
                refusal = "" if optional else f"{kind} {name} has no key {key}"
                self.absent.append(Absent(kind, name, key, optional, refusal=refusal))

    def _write(self, item: Field, data: bytes) -> None:
        path = item["path"].text()
        if not (path.strip("./") and _is_below(path)):
            raise item["path"].error("should be a relative path that stays inside the volume")
        self.files[path] = data
        if item["mode"]:
            self.modes[path] = item["mode"].integer()
