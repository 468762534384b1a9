"""What the rules for one part of a pod need to know of the others."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from pluginwatcher.lint.validation.invalid import given
from pluginwatcher.manifest.fields import Field


@dataclass(frozen=True)
class Pod:
    source: Field
    """A Pod, or a template of one."""
    claims: tuple[str, ...] = ()
    """The volumes that a StatefulSet adds. Each replaces the template's volume of that name."""

    @cached_property
    def spec(self) -> Field:
        return self.source["spec"]

    @cached_property
    def annotations(self) -> Mapping[str, Field]:
        return given(self.source["metadata"]["annotations"])

    @cached_property
    def labels(self) -> Mapping[str, str]:
        return {key: each.text() for key, each in given(self.source["metadata"]["labels"]).items()}

    @cached_property
    def containers(self) -> list[Field]:
        """The ordinary ones, and then the init containers."""
        return [*self.spec["containers"].items(), *self.spec["initContainers"].items()]

    @cached_property
    def volume_types(self) -> Mapping[str, str]:
        """Each volume's type, by its name."""
        types = {each["name"].text(): _type_of(each) for each in self.spec["volumes"].items()}
        return types | dict.fromkeys(self.claims, "persistentVolumeClaim")

    @property
    def is_template(self) -> bool:
        return self.source.key == "template"

    @property
    def is_windows(self) -> bool:
        return self.spec["os"]["name"].text() == "windows"

    @property
    def has_user_namespace(self) -> bool:
        return is_false(self.spec["hostUsers"])


def _type_of(volume: Field) -> str:
    """`image` wins over any other source: without its gate, the server drops the whole volume."""
    if volume["image"]:
        return "image"
    return next((key for key in given(volume) if key != "name"), "emptyDir")


def is_false(field: Field) -> bool:
    """Whether it is written as false, which is not the same as being absent."""
    return bool(field) and not field.boolean()


def is_sidecar(init_container: Field) -> bool:
    return init_container["restartPolicy"].text() == "Always"
