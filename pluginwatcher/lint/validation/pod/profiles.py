"""Seccomp and AppArmor profiles, as fields and as the annotations that came before them."""

from pluginwatcher.lint.validation.invalid import Invalid, Invalids, required, required_one_of
from pluginwatcher.lint.validation.names import Form, matching
from pluginwatcher.lint.validation.paths import RELATIVE_PATH
from pluginwatcher.lint.validation.pod.context import Pod
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote

_POD_SECCOMP = "seccomp.security.alpha.kubernetes.io/pod"
_CONTAINER_SECCOMP = "container.seccomp.security.alpha.kubernetes.io/"
_CONTAINER_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"

_SPELLINGS = "runtime/default, unconfined, or localhost/ and a profile"
_SECCOMP_ANNOTATION = Form(
    "a seccomp profile",
    _SPELLINGS,
    lambda text: (
        text in ("runtime/default", "docker/default", "unconfined")
        or (text.startswith("localhost/") and RELATIVE_PATH.fits(text.removeprefix("localhost/")))
    ),
)
_APPARMOR_ANNOTATION = Form(
    "an AppArmor profile", _SPELLINGS, matching("(?s)|runtime/default|unconfined|localhost/.*")
)
_APPARMOR_NAME = Form(
    "the name of an AppArmor profile",
    "1 to 4095 characters, with no space at either end",
    lambda text: text == text.strip() and 0 < len(text) < 4096,
)


def profiles(pod: Pod) -> Invalids:
    for holder in (pod.spec, *pod.containers):
        if context := holder["securityContext"]:
            yield from _profile(context["seccompProfile"], RELATIVE_PATH)
            yield from _profile(context["appArmorProfile"], _APPARMOR_NAME)
    contexts = {each["name"].text(): each["securityContext"] for each in pod.containers}
    for key, annotation in pod.annotations.items():
        name = key.partition("/")[2]
        if key == _POD_SECCOMP or key.startswith(_CONTAINER_SECCOMP):
            yield from _SECCOMP_ANNOTATION(annotation)
            owner = pod.spec["securityContext"] if key == _POD_SECCOMP else contexts.get(name)
            if owner:
                yield from _agreement(annotation, owner["seccompProfile"])
        elif key.startswith(_CONTAINER_APPARMOR):
            yield from _apparmor_annotation(annotation, contexts.get(name), pod)


def _profile(profile: Field, name: Form) -> Invalids:
    if not profile:
        return
    yield from required_one_of(profile["type"], "RuntimeDefault", "Localhost", "Unconfined")
    local = profile["localhostProfile"]
    if profile["type"].text() == "Localhost":
        yield from name(local) if local else required(local)
    elif local:
        yield Invalid(local, "is only for the type Localhost", "Remove localhostProfile.")


def _apparmor_annotation(annotation: Field, context: Field | None, pod: Pod) -> Invalids:
    yield from _APPARMOR_ANNOTATION(annotation)
    if context is None:
        # A stored pod may have one for an ephemeral container.
        if not pod.spec["ephemeralContainers"]:
            fix = "End the key with a container's name, or remove the annotation."
            yield Invalid(annotation, "names no container of the pod", fix)
    elif not pod.is_windows:
        profile = context["appArmorProfile"]
        # In a Pod, the annotation becomes the container's own profile if that has none.
        if not profile and pod.is_template:
            profile = pod.spec["securityContext"]["appArmorProfile"]
        yield from _agreement(annotation, profile)


def _agreement(annotation: Field, profile: Field) -> Invalids:
    spellings = {
        "RuntimeDefault": ("runtime/default", "docker/default"),
        "Unconfined": ("unconfined",),
        "Localhost": (f"localhost/{profile['localhostProfile'].text()}",),
    }.get(profile["type"].text())
    if spellings and annotation.text() not in spellings:
        problem = f"is {quote(annotation.text())}, unlike the {profile.key} at {profile.where}"
        yield Invalid(
            annotation, problem, f"Remove the annotation, or write {quote(spellings[0])}."
        )
