"""Gives a DRA driver's devices to a pod in a sandbox: from slices, through claims, to CDI specs."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pluginwatcher.apiserver.status import Refused
from pluginwatcher.kube.kinds import PODS, RESOURCE_CLAIMS, SLICES
from pluginwatcher.kube.transport.errors import ApiError
from pluginwatcher.model.allocation import Allocation, PodRequest, with_edits
from pluginwatcher.model.device_classes import DeviceClass, classes_in
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.objects import Object, merged
from pluginwatcher.model.pools import Offer, offer
from pluginwatcher.model.prepared_claim import PreparedClaim
from pluginwatcher.model.text import quote
from pluginwatcher.runtime import cdi
from pluginwatcher.sandbox.hostpaths import host_path
from pluginwatcher.sandbox.sandbox import Sandbox


def offer_of(sandbox: Sandbox, driver: str, slices: Iterable[Object] | None = None) -> Offer:
    state = sandbox.kubelet.state
    slices = sandbox.api.slices if slices is None else slices
    return offer(slices, driver, state.name, state.labels, sandbox.kubelet.release)


def input_classes(sandbox: Sandbox) -> list[DeviceClass]:
    """The DeviceClasses that came with the sandbox's pods, in the order of their manifests."""
    return classes_in(each for pod in sandbox.pods for each in reversed([*pod.spec.objects()]))


def refused_slices(sandbox: Sandbox) -> list[Refused]:
    return [each for each in sandbox.api.refused if each.plural == SLICES.plural]


def resolve(sandbox: Sandbox, ids: Iterable[str]) -> cdi.Resolution:
    return cdi.resolve(ids, sandbox.cdi_dirs, lambda path: host_path(sandbox, path))


def granted(claim: PreparedClaim, names: Iterable[str], resolution: cdi.Resolution) -> Allocation:
    """What a container gets from a claim on these devices of one driver."""
    bare = Allocation(claim.drivers[0], tuple(names), cdi_devices=claim.cdi_ids())
    return with_edits(bare, resolution.edits)


async def prepare_pod(
    sandbox: Sandbox, pod: PodRequest, body: Mapping[str, Any]
) -> dict[str, list[PreparedClaim]]:
    """Reserve the pod's claims for it and prepare them. Return those that each container uses."""
    if pod.claims:
        ours = {"metadata": {"uid": pod.uid}, "spec": {"nodeName": sandbox.kubelet.state.name}}
        with suppress(ApiError):  # the Pod exists, or else a minimal one is made with the claim
            await sandbox.api.create(replace(PODS, namespace=pod.namespace), merged({**body}, ours))
    claims = [await _reserved(sandbox, pod, name) for name in dict.fromkeys(pod.claims)]
    prepared = {each.name: each for each in await sandbox.kubelet.claims.prepare(pod.uid, claims)}
    return {
        container.name: [prepared[name].for_request(request) for name, request in container.claims]
        for container in pod.containers
    }


async def unprepare_pod(sandbox: Sandbox, pod: PodRequest) -> None:
    await sandbox.kubelet.claims.unprepare(pod.uid)
    if pod.claims:
        await sandbox.api.delete(replace(PODS, namespace=pod.namespace), pod.name)


async def _reserved(sandbox: Sandbox, pod: PodRequest, name: str) -> Object:
    """The claim, reserved for this pod and for those that still use it."""
    kind = replace(RESOURCE_CLAIMS, namespace=pod.namespace)
    if not (claim := await sandbox.api.get(kind, name)):
        message = f"the namespace {quote(pod.namespace)} has no claim {quote(name)}"
        raise Refusal(message, rule="dra-prepare-failed")
    if not (status := claim.get("status") or {}).get("allocation"):
        return claim
    earlier = (each for each in status.get("reservedFor") or () if each["uid"] != pod.uid)
    users = [each for each in earlier if sandbox.kubelet.claims.of_pod(each["uid"])]
    users.append({"resource": "pods", "name": pod.name, "uid": pod.uid})
    return await sandbox.api.update(kind, claim | {"status": status | {"reservedFor": users}})
