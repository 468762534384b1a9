"""What a pod's variables and volumes refer to: fields and resources, ConfigMaps and Secrets."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.namespaces import namespace_of
from pluginwatcher.manifest.scalars import from_base64
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.podspec import Placement
from pluginwatcher.model.quantity import parse_quantity
from pluginwatcher.model.text import quote

_TOPOLOGY = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


@dataclass(frozen=True)
class References:
    workload: Workload
    manifests: Manifests
    placement: Placement

    @property
    def pod_name(self) -> str:
        suffixes = {"Pod": "", "StatefulSet": "-0"}
        suffix = suffixes.get(self.workload.kind, f"-{self.placement.uid[:5]}")
        return self.placement.pod_name or self.workload.name + suffix

    @cached_property
    def namespace(self) -> str:
        return namespace_of(self.workload, self.manifests)

    def field(self, reference: Field) -> str:
        """The value of a fieldRef."""
        path = reference["fieldPath"].text()
        if entry := re.fullmatch(r"(metadata\.(?:labels|annotations))\['(.*)'\]", path):
            return self._maps[entry[1]].get(entry[2], "")
        if path in self._maps:
            entries = sorted(self._maps[path].items())
            return "\n".join(f'{key}="{_escaped(value)}"' for key, value in entries)
        pod, placement = self.workload.pod, self.placement
        pod_ip = placement.host_ip if pod["hostNetwork"].boolean() else placement.pod_ip
        fields = {
            "metadata.name": self.pod_name,
            "metadata.namespace": self.namespace,
            "metadata.uid": placement.uid,
            "spec.serviceAccountName": self.workload.service_account,
            **dict.fromkeys(("spec.nodeName", "spec.host"), placement.node_name),
            **dict.fromkeys(("status.hostIP", "status.hostIPs"), placement.host_ip),
            **dict.fromkeys(("status.podIP", "status.podIPs"), pod_ip),
        }
        if path not in fields:
            raise reference["fieldPath"].error(f"is {quote(path)}, which no pod can refer to")
        return fields[path]

    def resource(self, reference: Field, container: Field | None = None) -> str:
        """The value of a resourceFieldRef, rounded up to a whole number of its divisor."""
        if name := reference["containerName"].text():
            named = (each for each in self.workload.containers if each["name"].text() == name)
            container = next(named, None)
        if container is None:
            raise reference["containerName"].error("should name a container of the pod")
        bound, _, resource = reference["resource"].text().partition(".")
        if bound not in ("limits", "requests"):
            raise reference["resource"].error("should start with limits. or requests.")
        limit = container["resources"]["limits"][resource]
        if bound == "requests":
            amount = (container["resources"]["requests"][resource] or limit).quantity()
        else:
            amount = (
                limit.quantity()
                or self.workload.pod["resources"]["limits"][resource].quantity()
                or parse_quantity(self.placement.allocatable.get(resource, "0"))
                or Fraction()
            )
        return str(math.ceil(amount / (reference["divisor"].quantity() or 1)))

    def data(self, kind: str, name: str, *, binary: bool) -> dict[str, bytes] | None:
        """What a ConfigMap or Secret of the input holds. Only volumes get binaryData."""
        source = self.manifests.find(kind, name, self.workload)
        if source is None:
            return None
        self.manifests.require_types(source)
        return data_of(source, binary=binary)

    @cached_property
    def _maps(self) -> dict[str, dict[str, str]]:
        metadata, node = self.workload.template["metadata"], self.placement.node_labels
        # From 1.35, the API server copies these labels from the Node when it binds a pod.
        topology = {key: node[key] for key in _TOPOLOGY if key in node}
        return {
            "metadata.labels": metadata["labels"].text_entries() | topology,
            "metadata.annotations": metadata["annotations"].text_entries(),
        }


def data_of(source: Field, *, binary: bool = False) -> dict[str, bytes]:
    is_secret = source["kind"].text() == "Secret"
    plain, encoded = ("stringData", "data") if is_secret else ("data", "binaryData")
    entries = source[encoded].entries() if binary or is_secret else {}
    return {key: from_base64(value.text()) or b"" for key, value in entries.items()} | {
        key: value.encode() for key, value in source[plain].text_entries().items()
    }


def _escaped(text: str) -> str:
    """The text with the escapes that Go's %q verb would write."""
    named = dict(zip('"\\\a\b\f\n\r\t\v', '"\\abfnrtv', strict=True))

    def escape(c: str) -> str:
        if c in named:
            return f"\\{named[c]}"
        if c.isprintable():
            return c
        return f"\\u{ord(c):04x}" if "\x80" <= c <= "\xff" else ascii(c)[1:-1]

    return "".join(map(escape, text))
