"""The rules for a CSI pod with a registrar: its registration socket and its driver's socket."""

import posixpath

from pluginwatcher.lint.chain import (
    DrawingRow,
    MountChain,
    draw,
    read_only,
    undefined_in,
    undefined_variables,
    undialable_findings,
)
from pluginwatcher.lint.driver import (
    csi_address,
    driver_endpoint,
    driver_name,
    is_named_by_a_driver,
)
from pluginwatcher.lint.pod import LintedContainer, LintedPod, Setting
from pluginwatcher.lint.probes import probed_ports
from pluginwatcher.lint.roots import (
    is_same_on_node,
    likely_root,
    registry_findings,
    registry_root,
)
from pluginwatcher.lint.rule import Findings, rule
from pluginwatcher.lint.sidecars import flags_are_known, served_port
from pluginwatcher.manifest.command_lines import REGISTRATION_PATH
from pluginwatcher.manifest.paths import clean_path, is_within, path_to
from pluginwatcher.model.manifest_finding import ManifestFinding
from pluginwatcher.model.sidecar_flags import LIVENESS_PROBE
from pluginwatcher.model.sidecars import socket_path


def registration_directory(pod: LintedPod, registrar: LintedContainer) -> MountChain:
    setting = registrar.flag("plugin-registration-path")
    # Before v2.0 there was no such flag, and the directory was always this one.
    fixed = Setting("its directory", "/registration", registrar.source, is_default=True)
    return MountChain(pod, registrar, setting if setting.value else fixed)


@rule(
    "socket-ignored wrong-root socket-read-only "
    "variable-undefined socket-path-misread socket-path-too-long"
)
def registration_socket(pod: LintedPod) -> Findings:
    for registrar in filter(flags_are_known, pod.registrars):
        chain = registration_directory(pod, registrar)
        yield from undefined_variables(chain)
        if not chain.is_known:
            continue
        yield from registry_findings(chain)
        if chain.is_read_only:
            yield read_only(chain)
        name = driver_name(pod)
        socket = f"{chain.place}/{name.value if name else 'x'}-reg.sock"
        if chain.is_on_node:
            yield from undialable_findings(
                pod, socket, name.source if name else chain.volume_source
            )


@rule(
    "endpoint-missing endpoint-not-a-path not-a-registration-socket "
    "variable-undefined socket-path-misread socket-path-too-long"
)
def advertised_path(pod: LintedPod) -> Findings:
    for registrar in filter(flags_are_known, pod.registrars):
        given, address = registrar.flag(REGISTRATION_PATH), csi_address(pod, registrar)
        yield from undefined_in(pod, registrar, given.name, given.value, given.source)
        if not given.value or "$" in given.value:
            continue
        if not given.value.startswith("/"):
            is_placed = address.is_known and address.is_on_node
            right = address.place if is_placed else clean_path(socket_path(given.value))
            message = f"the registrar advertises {given.value}, which is not an absolute path"
            id_ = "endpoint-not-a-path" if ":" in given.value else "endpoint-missing"
            yield pod.finding(id_, given.source, message, f"{given.change_to(right)}.")
            continue
        yield from undialable_findings(pod, given.value, given.source)
        root = registry_root(given.value)
        if root is not None and is_advertised_as(address, given.value):
            message = f"the driver's own socket, {given.value}, is inside the registry"
            right = posixpath.dirname(address.place).replace("/plugins_registry", "/plugins", 1)
            right += "/NAME" if right == f"{root}/plugins" else ""
            fix = f"Move it to {right}, in both the hostPath and {given.name}."
            yield pod.finding("not-a-registration-socket", given.source, message, fix)


@rule("csi-socket-mismatch endpoint-missing socket-read-only variable-undefined")
def driver_socket(pod: LintedPod) -> Findings:
    """The driver, the registrar and the kubelet must all mean one file on the node."""
    for registrar in filter(flags_are_known, pod.registrars):
        address, driver = csi_address(pod, registrar), driver_endpoint(pod, registrar)
        yield from undefined_variables(address)
        if not address.setting.value:
            message = "the registrar's --csi-address is empty, so it never reaches the driver"
            yield pod.finding("csi-socket-mismatch", address.setting.source, message)
        if driver:
            yield from undefined_variables(driver)
        driver = driver if driver and driver.is_known else None
        if driver and driver.is_read_only:
            yield read_only(driver)
        if not address.is_known:
            continue
        given = registrar.flag(REGISTRATION_PATH)
        is_advertised = given.value.startswith("/") and "$" not in given.value
        is_served_as_advertised = is_named_by_a_driver(pod, clean_path(given.value))
        if driver and driver.place != address.place:
            if is_advertised and is_advertised_as(driver, given.value):
                yield _mismatch(address, driver)
                continue
            # If a proxy serves the advertised socket, only the registrar's address is wrong.
            if is_advertised_as(address, given.value) or not is_served_as_advertised:
                yield _mismatch(driver, address)
        # A driver may serve the registrar on one socket, and the kubelet on another.
        has_both = is_named_by_a_driver(pod, address.place) and is_served_as_advertised
        if is_advertised and not is_advertised_as(address, given.value) and not has_both:
            yield _not_advertised(address, given, driver)


@rule("csi-socket-mismatch variable-undefined")
def liveness_socket(pod: LintedPod) -> Findings:
    addresses = [csi_address(pod, each) for each in pod.registrars if flags_are_known(each)]
    for container in filter(flags_are_known, pod.running):
        if not (container.sidecar and container.sidecar.program == LIVENESS_PROBE):
            continue
        own = csi_address(pod, container)
        yield from undefined_variables(own)
        # We compare it with the registrar's socket only if the registrar advertises that socket.
        right = [
            each
            for each in addresses
            if each.is_known
            and is_advertised_as(each, each.container.flags.text(REGISTRATION_PATH))
        ]
        if not (own.is_known and right and len(right) == len(addresses)):
            continue
        is_elsewhere = all(own.place != each.place for each in right)
        if is_elsewhere and not is_named_by_a_driver(pod, own.place):
            is_used = any(served_port(container) in probed_ports(each) for each in pod.running)
            yield _mismatch(own, right[0], is_fatal=is_used)


def is_advertised_as(chain: MountChain, advertised: str) -> bool:
    if chain.mount and f"/kubernetes.io~empty-dir/{chain.mount.volume.name}/" in advertised:
        return True  # the kubelet's own directory for that emptyDir
    return is_same_on_node(chain.pod, chain.place, clean_path(advertised))


def _mismatch(wrong: MountChain, right: MountChain, *, is_fatal: bool = True) -> ManifestFinding:
    setting = wrong.setting
    scheme = setting.value.removesuffix(socket_path(setting.value)) and "unix://"
    moved = wrong.move_to(right.place) if right.is_on_node and not wrong.mount else ""
    path = path_to(wrong.container.spec, right.place)
    is_same_file = posixpath.basename(wrong.path) == posixpath.basename(right.path)
    if path and not (is_same_file and wrong.path == right.path):
        at, fix = setting.source, setting.change_to(scheme + path)
    elif right.mount:
        at, directory = wrong.mount_source, posixpath.dirname(wrong.path)
        sub_path = f", with the subPath {right.mount.sub_path}," if right.mount.sub_path else ""
        mount_path = directory if is_same_file else right.mount.path
        fix = f"Mount the volume {right.mount.volume.name}{sub_path} at {mount_path} in the "
        fix += f"container {wrong.container.name}"
        fix += "" if is_same_file else f". {setting.change_to(scheme + right.path)}"
    else:
        at, fix = setting.source, moved or "Put the socket on a hostPath that both containers mount"
    message = (
        f"the CSI socket of the container {wrong.container.name} is {wrong.where}, "
        f"but that of {right.container.name} is {right.where}"
    )
    return wrong.pod.finding(
        "csi-socket-mismatch",
        at,
        message,
        f"{fix}.",
        severity="error" if is_fatal else "warning",
        chain=draw(wrong, "these are not the same file", right),
    )


def _not_advertised(
    address: MountChain, given: Setting, driver: MountChain | None
) -> ManifestFinding:
    pod, advertised = address.pod, clean_path(given.value)
    plugins = f"{likely_root(pod)}/plugins"
    name = driver_name(pod)
    names = {name.value} if name else set(pod.manifests.csi_drivers)

    def plausibility(path: str) -> tuple[bool, bool]:
        return is_within(path, plugins), bool(names & set(path.split("/")))

    set_flag, move = given.change_to(address.place), address.move_to(advertised)
    path = path_to(address.container.spec, advertised)
    if path and (is_named_by_a_driver(pod, advertised) or not address.is_on_node):
        at, fix = address.setting.source, address.setting.change_to(path)
    elif not address.is_on_node:
        at, fix = address.volume_source, move or f"Put the socket on a hostPath under {plugins}"
    elif move and plausibility(advertised) > plausibility(address.place):
        at, fix = address.volume_source, f"{move}. Or: {set_flag}"
    else:
        at, fix = given.source, set_flag
    kind = "its path in the container, " if advertised == address.path else ""
    message = f"the registrar advertises {kind}{given.value}, but the socket is {address.where}"
    dialled: DrawingRow = (f"the kubelet dials {given.name}={given.value}", given.source)
    chains = [driver, address] if driver and driver.place == address.place else [address]
    drawing = draw(*chains, "that is not the file that the kubelet dials", dialled)
    return pod.finding("endpoint-missing", at, message, f"{fix}.", chain=drawing)
