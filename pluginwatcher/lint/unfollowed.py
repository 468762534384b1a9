"""Names each pod that looks like a plugin's, but whose sockets the other rules cannot follow."""

from collections.abc import Sequence

from pluginwatcher.lint.chain import undefined_in
from pluginwatcher.lint.pod import LintedContainer, LintedPod
from pluginwatcher.lint.rule import Findings, rule_across_pods
from pluginwatcher.lint.sidecars import flags_are_known
from pluginwatcher.manifest.command_lines import REGISTRATION_PATH


@rule_across_pods("pod-not-followed")
def unfollowed_pods(pods: Sequence[LintedPod]) -> Findings:
    for pod in pods:
        # A controller may mount its driver's directory too, but it is no DaemonSet.
        is_node_driver = pod.workload.kind == "DaemonSet" and pod.roles.directories
        if not (pod.workload.is_plugin or is_node_driver):
            continue
        if any(each.is_registrar for each in pod.containers) and not pod.registrars:
            continue  # its registrar is an init container, which has a rule of its own
        reasons = [pod.roles.why_not_followed, *(_why_unread(pod, each) for each in pod.registrars)]
        if reason := next(filter(None, reasons), None):
            message = f"its sockets are not fully checked: {reason}"
            yield pod.finding("pod-not-followed", pod.workload.source["metadata"]["name"], message)


def _why_unread(pod: LintedPod, registrar: LintedContainer) -> str | None:
    flags = registrar.flags
    names = (REGISTRATION_PATH, "csi-address", "plugin-registration-path")
    words = [flags.text(name) for name in names]
    if flags.ignored_from is not None:
        words.append(registrar.argument(flags.ignored_from)[0])
    if hidden := next(filter(registrar.is_unknown, words), None):
        return f"{hidden} in {registrar.name} needs a ConfigMap or Secret that was not read"
    for name in names:
        setting = registrar.flag(name)
        # endpoint-missing covers a relative advertised path, and variable-undefined most variables.
        is_path = setting.value.lower().startswith(("/", "unix:")) or name == REGISTRATION_PATH
        is_odd = "$" in setting.value or (setting.value and not is_path)
        undefined = undefined_in(pod, registrar, setting.name, setting.value, setting.source)
        if is_odd and not any(undefined):
            return f"{setting.name} of {registrar.name} is {setting.value}, which is no plain path"
    # A stock registrar's misspelt flag is an error of sidecar-flags-invalid.
    if not (registrar.sidecar or flags_are_known(registrar)):
        unknown = ", ".join(f"--{each.unknown}" for each in flags.errors[:3] if each.unknown)
        return f"{registrar.name} has {unknown}, which may be misspelt or its vendor's own"
    return None
