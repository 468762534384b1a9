"""A workload as the rules see it. Each resolved value is paired with its field in the manifest."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.command_lines import SidecarContainer
from pluginwatcher.manifest.fields import Field, FieldError
from pluginwatcher.manifest.paths import paths_named_by, place_of
from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.manifest.pod import pod_spec
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.goflags import Flags
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.podspec import Container, Placement, PodSpec, VolumeMount
from pluginwatcher.model.rules import Finding, Severity, finding
from pluginwatcher.model.sidecars import Sidecar, is_upstream
from pluginwatcher.model.text import escaped, printable

PLACEMENT = Placement(
    service_env={"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": "443"}
)
"""The node and the UID that lint assumes for every pod."""

_REFERENCE = re.compile(r"\$\(([^()]{1,253})\)")
_WRAPPERS = {"sh", "bash", "ash", "dash", "chroot", "nsenter"}


@dataclass(frozen=True)
class Setting:
    """A flag's or a variable's value, and the field to edit in order to change it."""

    name: str
    value: str
    source: Field
    is_default: bool = False

    def change_to(self, value: str) -> str:
        return f"Add {self.name}={value}" if self.is_default else f"Set {self.name} to {value}"


@dataclass(frozen=True, eq=False)
class LintedContainer:
    """One container: its resolved values, and the field of the manifest that they come from."""

    spec: Container
    source: Field
    role: SidecarContainer | None
    """Set if it runs a registrar or livenessprobe."""

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def words(self) -> list[tuple[str, Field]]:
        fields = self.source["command"].items() + self.source["args"].items()
        return list(zip(self.spec.command + self.spec.args, fields, strict=True))

    @cached_property
    def mounts(self) -> list[tuple[VolumeMount, Field]]:
        return list(zip(self.spec.mounts, self.source["volumeMounts"].items(), strict=True))

    @property
    def sidecar(self) -> Sidecar | None:
        """The stock sidecar that it runs. None for a vendor's registrar, whose flags may differ."""
        return self.role.sidecar if self.role and self.role.is_stock else None

    @property
    def is_registrar(self) -> bool:
        return bool(self.role and self.role.is_registrar)

    @property
    def is_in_script(self) -> bool:
        """Whether a shell starts its sidecar, and so expands that program's arguments."""
        return bool(self.role and self.role.script)

    @cached_property
    def flags(self) -> Flags:
        return self.role.flags if self.role else Flags({})

    @property
    def is_upstream(self) -> bool:
        return is_upstream(self.spec.image)

    @property
    def is_wrapped(self) -> bool:
        """Whether it starts with a shell, chroot or nsenter, which may change what a path means."""
        return any(word.rpartition("/")[2] in _WRAPPERS for word, _ in self.words[:3])

    @cached_property
    def named_places(self) -> set[str]:
        return {place_of(self.spec, path) for path in paths_named_by(self.spec)}

    def argument(self, index: int) -> tuple[str, Field]:
        """One of its sidecar's arguments, and the field in which that is written."""
        assert self.role
        arguments, script = self.role.sidecar.arguments, self.role.script
        # A script, and the arguments of a program outside one, are the last words of the line.
        from_end = script.index - len(script.words) if script else index - len(arguments)
        return arguments[index], self.words[from_end][1]

    def flag(self, name: str) -> Setting:
        """One of a stock sidecar's flags."""
        if name not in self.flags.given:
            return Setting(f"--{name}", self.flags.text(name), self.source, is_default=True)
        field = self.argument(self.flags.given[name])[1]
        return self._setting(f"--{name}", self.flags.text(name), field)

    @cached_property
    def options(self) -> list[Setting]:
        """Whatever looks like a flag with a value, for a program whose flags we do not know."""
        found = []
        for index, (word, field) in enumerate(self.words):
            name, has_value, value = word.partition("=")
            if name.startswith("-") and not has_value and index + 1 < len(self.words):
                value, field = self.words[index + 1]
            if name.startswith("-") and value and not value.startswith("-"):
                found.append(Setting(name, value, field))
        return found

    def given(self, flags: str, *, variables: str) -> Setting | None:
        """The last flag whose name matches `flags`, or else a variable that matches `variables`.

        Each name is compared in lower case, and without its dashes and underscores.
        """

        def fits(pattern: str, name: str) -> bool:
            return bool(re.fullmatch(pattern, re.sub("[-_]", "", name).lower()))

        for option in reversed(self.options):
            if fits(flags, option.name):
                return self._setting(option.name, option.value, option.source)
        for name, value in self.spec.env.items():
            if fits(variables, name):
                return Setting(name, value, self._variables.get(name, self.source["envFrom"]))
        return None

    def is_unknown(self, text: str) -> bool:
        """Whether its value needs a running script, or an object that the input lacks."""
        if self.role and self.role.needs_shell(text):
            return True
        return bool(_REFERENCE.search(text)) and not self.undefined_in(text)

    def undefined_in(self, text: str) -> list[str]:
        absent = self.spec.absent
        return [name for name in _REFERENCE.findall(text) if not any(a.hides(name) for a in absent)]

    @cached_property
    def _variables(self) -> dict[str, Field]:
        entries = self.source["env"].items()
        return {each["name"].text(): each["value"] or each for each in entries}

    def _setting(self, name: str, value: str, field: Field) -> Setting:
        """If the flag's whole value is $(VAR), the field to edit is that variable's."""
        reference = _REFERENCE.fullmatch(field.text().rpartition("=")[2])
        if reference and not self.is_in_script and reference[1] in self._variables:
            return Setting(reference[1], value, self._variables[reference[1]])
        return Setting(name, value, field)


@dataclass(frozen=True, eq=False)
class LintedPod:
    workload: Workload
    manifests: Manifests
    kubelet_root: str | None
    """The root that the user named, if any."""

    @cached_property
    def spec(self) -> PodSpec:
        return pod_spec(self.workload, self.manifests, PLACEMENT)

    @cached_property
    def obstacle(self) -> FieldError | None:
        """Why the pod cannot be built, if it cannot. It then has no `spec`."""
        try:
            _ = self.spec
        except FieldError as error:
            return error
        return None

    @cached_property
    def roles(self) -> PluginPod:
        return PluginPod(self.spec)

    @cached_property
    def containers(self) -> list[LintedContainer]:
        pairs = zip(self.spec.containers, self.workload.containers, strict=True)
        return [
            LintedContainer(each, source, self.roles.sidecar_of(each)) for each, source in pairs
        ]

    @cached_property
    def running(self) -> list[LintedContainer]:
        return [each for each in self.containers if each.spec.role != "init"]

    @cached_property
    def registrars(self) -> list[LintedContainer]:
        return [each for each in self.running if each.is_registrar]

    @cached_property
    def possible_drivers(self) -> list[LintedContainer]:
        """The running containers that are not known sidecars. One of them is the plugin."""
        drivers = self.roles.possible_drivers
        return [each for each in self.running if any(each.spec is one for one in drivers)]

    def finding(
        self,
        rule: str,
        at: Field,
        message: str,
        fix: str = "",
        *,
        severity: Severity | None = None,
        chain: Sequence[str] = (),
        also: Iterable["LintedPod"] = (),
    ) -> ManifestFinding:
        """A finding at this field. A `fix` with the value to write replaces the catalogue's."""
        found = finding(rule, str(self.workload), message, severity)
        return replace(
            located(found, at, fix).for_type(self.roles.sure_type),
            workloads=tuple(dict.fromkeys(printable(each.workload.key) for each in (self, *also))),
            chain=tuple(map(printable, chain)),
        )


def located(found: Finding, at: Field, fix: str) -> ManifestFinding:
    return ManifestFinding(
        **asdict(replace(found, fix=printable(fix) or found.fix)),
        file=escaped(at.file),
        line=at.line,
        template=printable(at.document.helm_source),
        field=printable(at.path),
    )
