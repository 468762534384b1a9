"""Reads CSI volumes from an input: inline ones, PersistentVolumes, and those of StorageClasses."""

import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from string import Template

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field, Value
from pluginwatcher.manifest.kinds import title_of
from pluginwatcher.manifest.references import data_of
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model.text import printable
from pluginwatcher.model.volumes import (
    PREFIX,
    Consumer,
    CsiVolume,
    DriverSettings,
    Provisioning,
    Secrets,
)

_USES = ("provisioner", "controller-publish", "node-stage", "node-publish")
"""The uses for which a StorageClass names a Secret."""
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
_NO_CLAIM = Field(Value.null(0), "")


@dataclass(frozen=True)
class VolumeSource:
    """A volume of the input, and the kind of pod that would use it."""

    title: str
    volume: CsiVolume
    pod: Consumer
    obstacle: str = ""
    """Why it cannot be mounted here."""
    is_made_up: bool = False
    """No object describes it, so the driver may need attributes that it lacks."""
    claim: str = ""
    """The namespace and name of the PersistentVolumeClaim through which the pod has it."""


class _Template(Template):
    idpattern = r"[a-z.]+"


class VolumeReader:
    def __init__(self, manifests: Manifests, namespace: str = "default") -> None:
        """`namespace` is that of the objects that name none."""
        self._manifests, self._namespace = manifests, namespace
        self._lacking: list[str] = []

    def settings_of(self, driver: str) -> DriverSettings:
        if not (source := self._manifests.csi_drivers.get(driver)):
            return DriverSettings()
        spec = source["spec"]
        return DriverSettings(
            is_given=True,
            attach_required=not spec["attachRequired"] or spec["attachRequired"].boolean(),
            pod_info_on_mount=spec["podInfoOnMount"].boolean(),
            lifecycle_modes=lifecycle_modes_of(source),
            token_audiences=tuple(e["audience"].text() for e in spec["tokenRequests"].items()),
            tokens_in_secrets=spec["serviceAccountTokenInSecrets"].boolean(),
        )

    def sources(self) -> list[VolumeSource]:
        """Each volume once. Those that a pod uses come first, as the input says most about them."""
        manifests, pod = self._manifests, Consumer(name="", namespace=self._namespace)
        found = [each for user in manifests.workloads for each in self.of_pod(user).values()]
        found += [self.of_object(each, pod) for each in manifests.of_kind("PersistentVolume")]
        classes = sorted(manifests.of_kind("StorageClass"), key=lambda e: not _is_default(e))
        found += [self.of_object(each, pod) for each in classes]
        firsts = {each.title: each for each in reversed(found) if each}
        return [each for each in found if each and firsts[each.title] is each]

    def sources_of(self, driver: str) -> list[VolumeSource]:
        """If the driver takes inline volumes and the input has none, one is made up."""
        pod = Consumer(name="", namespace=self._namespace)
        sources = [each for each in self.sources() if each.volume.driver == driver]
        has_inline = any(each.volume.is_inline for each in sources)
        if "Ephemeral" in (settings := self.settings_of(driver)).lifecycle_modes and not has_inline:
            volume = CsiVolume(driver=driver, name="volume", settings=settings)
            sources.append(VolumeSource("an inline volume", volume, pod, is_made_up=True))
        return sources

    def of_pod(self, user: Workload) -> dict[str, VolumeSource | None]:
        """By name, its inline CSI volumes and its claims. None is a claim that nothing binds."""
        namespace = user.namespace or self._namespace
        pod = Consumer(name=user.name, namespace=namespace, service_account=user.service_account)
        found: dict[str, VolumeSource | None] = {}
        for name, volume in user.volumes.items():
            use = volume["persistentVolumeClaim"]
            template = volume["ephemeral"]["volumeClaimTemplate"]
            if volume["csi"]:
                title = f"the volume {printable(name)} of {printable(str(user))}"
                found[name] = replace(self.inline(name, volume["csi"], pod), title=title)
            elif use or template:
                claim_name = use["claimName"].text()
                claim = template or self._find("PersistentVolumeClaim", claim_name, namespace)
                if not (claim and (bound := next(self._candidates(claim, namespace), None))):
                    found[name] = None
                elif source := self.of_object(bound, pod, claim):
                    its = replace(source.volume, read_only=use["readOnly"].boolean())
                    key = f"{namespace}/{claim_name}" if claim_name else ""
                    found[name] = replace(source, volume=its, claim=key)
        return found

    def inline(self, name: str, csi: Field, pod: Consumer) -> VolumeSource:
        volume = replace(
            self._common(name, csi),
            read_only=csi["readOnly"].boolean(),
            publish_secrets=self._secret(csi["nodePublishSecretRef"]["name"].text(), pod.namespace),
        )
        return self._source(f"the inline volume {printable(name)}", volume, pod, csi)

    def of_object(
        self, source: Field, pod: Consumer, claim: Field = _NO_CLAIM
    ) -> VolumeSource | None:
        """A PersistentVolume or a StorageClass. None if it is no CSI driver's."""
        if source["kind"].text() == "StorageClass":
            is_built_in = source["provisioner"].text().startswith("kubernetes.io/")
            return None if is_built_in else self._of_class(source, claim, pod)
        spec = source["spec"]
        if not (csi := spec["csi"]):
            return None

        def secret(use: str) -> Secrets:
            reference = csi[f"{use}SecretRef"]
            return self._secret(reference["name"].text(), reference["namespace"].text())

        volume = replace(
            self._common(source["metadata"]["name"].text(), csi),
            handle=csi["volumeHandle"].text(),
            access_mode=_access_mode(spec),
            mount_options=spec["mountOptions"].texts(),
            attach_secrets=secret("controllerPublish"),
            stage_secrets=secret("nodeStage"),
            publish_secrets=secret("nodePublish"),
        )
        return self._source(printable(title_of(source)), volume, pod, spec)

    def _candidates(self, claim: Field, namespace: str) -> Iterator[Field]:
        """What the claim could be bound to, the likeliest first."""
        manifests, spec = self._manifests, claim["spec"]
        volumes, class_name = manifests.of_kind("PersistentVolume"), spec["storageClassName"].text()
        if name := spec["volumeName"].text():
            yield from reversed(manifests.named("PersistentVolume", name))
            return
        for each in volumes:
            reference = each["spec"]["claimRef"]
            bound_to = reference["namespace"].text(namespace), reference["name"].text()
            if reference and bound_to == (namespace, claim["metadata"]["name"].text()):
                yield each
        if not spec["storageClassName"]:
            yield from filter(_is_default, manifests.of_kind("StorageClass"))
        for each in (each for each in volumes if not each["spec"]["claimRef"]):
            if each["spec"]["storageClassName"].text() == class_name:
                yield each
        yield from reversed(manifests.named("StorageClass", class_name))

    def _of_class(self, source: Field, claim: Field, pod: Consumer) -> VolumeSource:
        """This follows external-provisioner."""
        name, given = f"pvc-{uuid.uuid4()}", source["parameters"].text_entries()
        names = {
            "pv.name": name,
            "pvc.name": claim["metadata"]["name"].text("claim"),
            "pvc.namespace": pod.namespace,
        }

        def secret(use: str) -> Secrets:
            keys = (f"{PREFIX}{use}-secret-{part}" for part in ("name", "namespace"))
            return self._secret(*(_Template(given.get(k, "")).safe_substitute(names) for k in keys))

        provisioner, attach, stage, publish = map(secret, _USES)
        parameters = {key: value for key, value in given.items() if not key.startswith(PREFIX)}
        if any("-extra-create-metadata" in word for word in self._arguments()):
            parameters |= {PREFIX + key.replace(".", "/"): value for key, value in names.items()}
        size = claim["spec"]["resources"]["requests"]["storage"].quantity() or Provisioning.size
        driver = source["provisioner"].text()
        volume = CsiVolume(
            driver=driver,
            name=name,
            settings=self.settings_of(driver),
            provisioning=Provisioning(
                parameters=parameters, size=min(int(size), 2**63 - 1), secrets=provisioner
            ),
            access_mode=_access_mode(claim["spec"]),
            fs_type=given.get(f"{PREFIX}fstype", ""),
            mount_options=source["mountOptions"].texts(),
            attach_secrets=attach,
            stage_secrets=stage,
            publish_secrets=publish,
        )
        return self._source(printable(title_of(source)), volume, pod, claim["spec"])

    def _arguments(self) -> Iterator[str]:
        for workload in self._manifests.workloads:
            for container in workload.containers:
                yield from (*container["command"].texts(), *container["args"].texts())

    def _common(self, name: str, csi: Field) -> CsiVolume:
        return CsiVolume(
            driver=(driver := csi["driver"].text()),
            name=name,
            settings=self.settings_of(driver),
            fs_type=csi["fsType"].text(),
            attributes=csi["volumeAttributes"].text_entries(),
        )

    def _source(self, title: str, volume: CsiVolume, pod: Consumer, spec: Field) -> VolumeSource:
        lacking, self._lacking = self._lacking, []
        obstacle = f"it needs the Secret {lacking[0]}, which the input lacks" if lacking else ""
        if spec["volumeMode"].text() == "Block":
            obstacle = "it is a block volume, which needs a loop device"
        return VolumeSource(title, volume, pod, printable(obstacle))

    def _secret(self, name: str, namespace: str) -> Mapping[str, str]:
        if not name:
            return {}
        if not (source := self._find("Secret", name, namespace or self._namespace)):
            self._lacking.append(f"{namespace or self._namespace}/{name}")
            return {}
        return {key: value.decode(errors="replace") for key, value in data_of(source).items()}

    def _find(self, kind: str, name: str, namespace: str) -> Field | None:
        """An object that names no namespace may be installed in any."""
        named = reversed(self._manifests.named(kind, name))
        fits = (e for e in named if e["metadata"]["namespace"].text(namespace) == namespace)
        return next(fits, None)


def lifecycle_modes_of(csi_driver: Field) -> tuple[str, ...]:
    return csi_driver["spec"]["volumeLifecycleModes"].texts() or DriverSettings.lifecycle_modes


def _access_mode(spec: Field) -> str:
    return next(iter(spec["accessModes"].texts()), "ReadWriteOnce")


def _is_default(storage_class: Field) -> bool:
    return storage_class["metadata"]["annotations"][_DEFAULT_CLASS].text() == "true"
