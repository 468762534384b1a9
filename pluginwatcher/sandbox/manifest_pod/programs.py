"""Gives each container of a manifest's pod a program, or leaves it out.

A program comes from this machine, from an image archive, or is a stand-in for a stock sidecar.
In the pod that results, `command` and `args` together are all of a container's command line.
"""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from pluginwatcher.manifest.command_lines import SidecarContainer
from pluginwatcher.manifest.plugin_pod import PluginPod
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.podspec import Action, Container, PodSpec
from pluginwatcher.model.security import (
    WITHOUT_IMAGE,
    Accounts,
    NoUser,
    is_upstream_sidecar,
    non_root_refusal,
    user_of,
)
from pluginwatcher.model.text import printable, quote, quote_all
from pluginwatcher.sandbox.manifest_pod import needed_containers
from pluginwatcher.sandbox.manifest_pod.assignment import Assignment, map_actions
from pluginwatcher.sandbox.manifest_pod.local_program import File, Program

if TYPE_CHECKING:
    from pluginwatcher.runtime.images.cache import Image

Loader = Callable[[File, str], "Image"]


@dataclass(frozen=True, kw_only=True)
class Programs:
    pod: PodSpec
    stand_ins: Mapping[str, SidecarContainer]
    """The sidecars that a stand-in plays, by container name."""
    left_out: tuple[str, ...]
    dialled_sockets: tuple[str, ...]
    """Where each registrar expects its driver, unless that differs from pod to pod."""
    notes: tuple[str, ...]
    """A sentence for each hook or probe that is left out, and for each guess."""


def load_image(archive: File, name: str) -> "Image":
    # Imported only here, as it needs compression modules that some builds of Python lack.
    from pluginwatcher.runtime.images import cache

    return cache.load_image(archive, name)


def assign_programs(
    pod: PodSpec,
    *,
    exec: Mapping[str, Program] | None = None,
    images: Mapping[str, File] | None = None,
    without: Iterable[str] = (),
    load: Loader = load_image,
) -> Programs:
    """The pod as it can run here. It may have to unpack images, so it can take a while."""
    exec, images = exec or {}, images or {}
    unwanted = {without} if isinstance(without, str) else set(without)
    _require_known(pod, {"--exec": exec, "--image": images, "--without": unwanted})
    given = {*exec, *images}
    if both := given & unwanted:
        raise SetupError(f"the container {quote(min(both))} has a program, and is in --without")
    roles = PluginPod(pod)
    stand_ins = {
        each.container.name: each
        for each in roles.sidecars
        if each.can_be_played and each.container.name not in given | unwanted
    }
    kept = [each for each in pod.containers if each.name in given or each.name in stand_ins]
    left_out = [each for each in pod.containers if each not in kept]
    _require_needed(roles, kept, given, unwanted)

    notes: list[str] = []
    containers = []
    for container in kept:
        probed = _without_unanswered_probes(roles, container, kept, left_out, notes)
        assignment = Assignment(probed, notes)
        if sidecar := stand_ins.get(container.name):
            known = Accounts() if is_upstream_sidecar(container.image) else None
            containers.append(_with_user(assignment.stand_in(sidecar), known))
        else:
            archive = images.get(container.name)
            image = None if archive is None else load(archive, container.image)
            given_program = assignment.given(exec.get(container.name), image)
            containers.append(_with_user(given_program, image.accounts if image else None))
    return Programs(
        pod=replace(pod, containers=tuple(containers)),
        stand_ins=stand_ins,
        left_out=tuple(each.name for each in left_out),
        dialled_sockets=tuple(each for each in roles.csi_sockets if pod.uid not in each),
        notes=tuple(notes),
    )


def _with_user(container: Container, accounts: Accounts | None) -> Container:
    """`accounts` are those of its image, if they are known."""
    security = container.security
    refusal = container.refusal or non_root_refusal(security, accounts.user if accounts else None)
    try:
        user = user_of(security, accounts or WITHOUT_IMAGE)
    except NoUser as error:
        return replace(container, refusal=refusal or str(error))
    return replace(container, user=user, refusal=refusal)


def _require_known(pod: PodSpec, flags: Mapping[str, Iterable[str]]) -> None:
    names = [each.name for each in pod.containers]
    for flag, given in flags.items():
        if unknown := sorted(set(given) - set(names)):
            raise SetupError(
                f"{flag} names the container {quote(unknown[0])}, "
                f"but the pod has only {printable(', '.join(names))}"
            )


def _require_needed(
    roles: PluginPod, kept: Sequence[Container], given: set[str], unwanted: set[str]
) -> None:
    """Raise SetupError if a needed container has no program, and is not in --without either."""
    pod, decided = roles.spec, given | unwanted
    lacking = {
        need.containers[0].name: need.role
        for need in (
            *needed_containers.plugin_needs(roles),
            *needed_containers.init_needs(pod, kept),
        )
        if need.containers and not any(each.name in decided for each in need.containers)
    }
    if lacking:
        names = [shlex.quote(printable(name)) for name in lacking]
        said = "; ".join(f"{quote(name)} {printable(role)}" for name, role in lacking.items())
        way_out = (
            ". To try the pod without one, use --without CONTAINER"
            if given or len(names) > 1
            else ""
        )
        raise SetupError(
            f"a container that is needed has no program: {said}. Add "
            f"{' '.join(f'--exec {name}=PROGRAM' for name in names)} or "
            f"{' '.join(f'--image {name}=ARCHIVE' for name in names)}{way_out}"
        )
    if not any(each.name in given and each.role != "init" for each in kept):
        raise SetupError(
            "no container that could be the plugin has a program. Add --exec CONTAINER=PROGRAM or "
            f"--image CONTAINER=ARCHIVE for one of {quote_all(c.name for c in pod.containers)}"
        )


def _without_unanswered_probes(
    roles: PluginPod,
    container: Container,
    kept: Sequence[Container],
    left_out: Sequence[Container],
    notes: list[str],
) -> Container:
    """Drop each probe or hook whose port only a left-out container would serve."""

    def answered(action: Action, what: str) -> Action | None:
        if not action.port or any(
            needed_containers.may_serve(roles, each, action.port) for each in kept
        ):
            return action
        for other in left_out:
            if other.role != "init" and needed_containers.is_likely_to_serve(
                roles, other, action.port
            ):
                notes.append(f"{what} is left out with {other.name}, which would answer it.")
                return None
        return action

    return map_actions(container, answered)
