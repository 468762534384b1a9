"""The rules for how a plugin's pod is started, stopped and replaced."""

import posixpath
import re
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase

from pluginwatcher.host.layout import DEVICE_PLUGINS
from pluginwatcher.lint.csi import registration_directory
from pluginwatcher.lint.driver import csi_address, driver_name
from pluginwatcher.lint.pod import PLACEMENT, LintedContainer, LintedPod
from pluginwatcher.lint.roots import registry_root
from pluginwatcher.lint.rule import Findings, rule
from pluginwatcher.manifest.command_lines import REGISTRATION_PATH
from pluginwatcher.manifest.env import SUB_PATH_VARIABLE
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.image_names import is_image_placeholder, is_image_reference
from pluginwatcher.manifest.paths import is_within, mount_of, place_of
from pluginwatcher.model.podspec import Absent
from pluginwatcher.model.rules import Severity
from pluginwatcher.model.sidecars import program_of
from pluginwatcher.model.text import quote

_MAX_SCRIPT = 10_000


@rule("container-not-created")
def image_names(pod: LintedPod) -> Findings:
    for image in (each["image"] for each in pod.workload.containers):
        if (text := image.text()) and not (is_image_reference(text) or is_image_placeholder(text)):
            message = f"the image is {quote(text)}, which a kubelet refuses with InvalidImageName"
            fix = "Write REGISTRY/NAME:TAG, with the name in lower case, and exactly one tag."
            yield pod.finding("container-not-created", image, message, fix)


@rule("container-not-created")
def creatable(pod: LintedPod) -> Findings:
    for container in pod.containers:
        for absent in (each for each in container.spec.absent if each.refusal):
            fix = f"Add {absent.key} to the {absent.kind} {absent.name}, or set optional: true."
            if absent.kind == SUB_PATH_VARIABLE:
                fix = f"Give {absent.name} a value in the env of {container.name}."
            message = f"a kubelet does not create the container {container.name}: {absent.refusal}"
            yield pod.finding(
                "container-not-created", _field_that_needs(pod, container, absent), message, fix
            )


def _field_that_needs(pod: LintedPod, container: LintedContainer, absent: Absent) -> Field:
    for mount, source in container.mounts:
        if absent in mount.volume.absent:
            return pod.workload.volumes[mount.volume.name]
        if not absent.key and f"$({absent.name})" in source["subPathExpr"].text():
            return source["subPathExpr"]
    entries = container.source["env"].items()
    return next((e for e in entries if e["name"].text() == absent.variable), container.source)


@rule("registrar-cannot-run")
def runnable_registrar(pod: LintedPod) -> Findings:
    for container in (each for each in pod.containers if each.is_registrar):
        script = container.role and container.role.script
        if container.spec.role == "init" and container.flags.text(REGISTRATION_PATH):
            message = f"{container.name} is an init container that never exits, so no driver starts"
            fix = "Give it restartPolicy: Always, or move it to containers."
            yield pod.finding("registrar-cannot-run", container.source["name"], message, fix)
        if script and container.is_upstream and not mount_of(container.spec, container.words[0][0]):
            message = (
                f"{container.name} runs {script.words[0]}, but the upstream image has no shell"
            )
            fix = "Remove command, and give the flags in args, with $(NAME) for each variable."
            # Another registry's image of that name may have been built anew, with a shell.
            is_official = container.spec.image.startswith(("registry.k8s.io/", "k8s.gcr.io/"))
            severity: Severity = "error" if is_official else "warning"
            at = container.words[0][1]
            yield pod.finding("registrar-cannot-run", at, message, fix, severity=severity)


@rule("upgrade-loses-socket")
def surge(pod: LintedPod) -> Findings:
    if pod.workload.strategy != "surge":
        return
    for registrar in pod.registrars[:1]:
        place = registration_directory(pod, registrar).place
        if PLACEMENT.uid not in place and pod.spec.name not in place:
            message = (
                "an update starts the new pod beside the old one, "
                "whose registrar then deletes the new one's socket as it stops"
            )
            fix = "Set maxSurge: 0 and maxUnavailable: 1."
            yield pod.finding("upgrade-loses-socket", pod.workload.max_surge, message, fix)


@rule("prestop-cannot-run prestop-deletes-socket")
def pre_stop(pod: LintedPod) -> Findings:
    for container in pod.running:
        hook = container.spec.pre_stop
        if not (hook and hook.command):
            continue
        words = container.source["lifecycle"]["preStop"]["exec"]["command"].items()
        if container.is_upstream and not program_of("", hook.command):
            message = f"the preStop hook runs {hook.command[0]}, which this image does not have"
            yield pod.finding("prestop-cannot-run", words[0], message)
        elif lost := [
            path for path in _deleted_paths(hook.command) if _is_socket(pod, container, path)
        ]:
            message = f"the preStop hook of {container.name} deletes {' and '.join(lost)}"
            at = next((word for word in words if lost[0] in word.text()), words[0])
            yield pod.finding("prestop-deletes-socket", at, message)


def _deleted_paths(command: Sequence[str]) -> list[str]:
    """The absolute paths and patterns that rm or unlink is given, also in a shell's script."""
    if posixpath.basename(command[0]) in ("rm", "unlink"):
        return [word for word in command[1:] if word.startswith("/")]
    found = []
    script = "\n".join(command)[:_MAX_SCRIPT]
    for arguments in re.findall(r"(?<![-\w.])(?:rm|unlink)[ \t]+([^;&|>\n]*)", script):
        try:
            found += [word for word in shlex.split(arguments) if word.startswith("/")]
        except ValueError:
            continue  # the quote is closed in a later command
    return found


def _is_socket(pod: LintedPod, container: LintedContainer, path: str) -> bool:
    """Whether deleting this path or pattern removes a socket that the kubelet uses."""
    place = place_of(container.spec, path)
    flag = driver_name(pod)
    names = [flag.value] if flag else list(pod.manifests.csi_drivers)
    sockets = []
    for registrar in pod.registrars:
        directory = registration_directory(pod, registrar).place
        sockets += [csi_address(pod, registrar).place]
        sockets += [f"{directory}/{name}-reg.sock" for name in names or ["NAME"]]
    if not (pod.registrars and names) and place.endswith(".sock"):
        return (
            registry_root(place) is not None or is_within(place, DEVICE_PLUGINS) or place in sockets
        )
    return any(is_within(socket, place) or fnmatchcase(socket, place) for socket in sockets)
