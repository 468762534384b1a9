"""A finding that points into a manifest. Other findings have none of these fields."""

from dataclasses import dataclass

from pluginwatcher.model.rules import Finding


@dataclass(frozen=True)
class ManifestFinding(Finding):
    file: str
    line: int
    workloads: tuple[str, ...] = ()
    """The workloads that it concerns, each as NAMESPACE/KIND/NAME."""
    chain: tuple[str, ...] = ()
    """The lines of a drawing that follows a socket from a container to the node."""
    template: str = ""
    """The template that Helm rendered it from. `line` is in the rendered text, and not in this."""
    releases: tuple[str, ...] = ()
    """The releases on which it holds, of those that were asked for."""
    field: str = ""
    """The path of the field to edit, such as spec.template.spec.volumes[0].name."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {super().__str__()}"
