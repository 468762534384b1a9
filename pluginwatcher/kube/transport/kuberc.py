"""The policy in kubectl's kuberc file, which says what exec plugins a kubeconfig may run."""

import os
import shutil
from pathlib import Path

from pluginwatcher.kube.transport.errors import ConfigError
from pluginwatcher.kube.transport.fields import Fields, Warn, parse, read_file
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import quote

_VERSIONS = [f"kubectl.config.k8s.io/{each}" for each in ("v1", "v1beta1", "v1alpha1")]
_POLICY, _ALLOWLIST = "credentialPluginPolicy", "credentialPluginAllowlist"


def find_kuberc(given: Path | None) -> Path | None:
    """The given file, or else that of KUBERC, or else ~/.kube/kuberc. None if there is none."""
    named = os.environ.get("KUBERC", "")
    if named == "off" or os.environ.get("KUBECTL_KUBERC", "").lower() == "false":
        if given:
            raise SetupError("--kuberc is given, but KUBERC or KUBECTL_KUBERC turns kuberc off")
        return None
    if given or named:
        return given or Path(named)
    usual = Path(os.path.expanduser("~/.kube/kuberc"))
    try:
        usual.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        pass  # it may exist, and reading it will say why we cannot
    return usual


def require_allowed(command: str, kuberc: Path, warn: Warn) -> None:
    """Raise ConfigError unless the kuberc can be understood, and lets this command run."""
    refusal = f"the exec plugin {quote(command)} is not run, since the kuberc {kuberc}"
    try:
        policy, allowed = _read(kuberc, lambda text: warn(f"in the kuberc {kuberc}, {text}"))
    except ConfigError as error:
        raise ConfigError(f"{refusal} cannot be understood: {error}") from None
    if policy == "DenyAll":
        raise ConfigError(f"{refusal} has {_POLICY}: DenyAll")
    # As in kubectl, both sides are looked up on PATH, and symbolic links are not followed.
    paths = {shutil.which(each) or each for each in allowed}
    if policy == "Allowlist" and (shutil.which(command) or command) not in paths:
        raise ConfigError(f"{refusal} does not have it in {_ALLOWLIST}")


def _read(kuberc: Path, warn: Warn) -> tuple[str, list[str]]:
    def refuse(ambiguity: str) -> None:
        raise ConfigError(ambiguity)

    # A repeated key or a second document may hold the policy that the user meant.
    if (content := parse(read_file(kuberc, "the file"), refuse)) is None:
        return "", []
    document = Fields(content)
    if document.text("apiVersion") not in _VERSIONS or document.text("kind") != "Preference":
        raise ConfigError(f"it is not a Preference of {' or '.join(_VERSIONS)}")
    policy, allowed = document.text(_POLICY), [*map(_command, document.mappings(_ALLOWLIST))]
    if policy not in ("", "AllowAll", "DenyAll", "Allowlist"):
        raise ConfigError(f"{_POLICY} must be AllowAll, DenyAll or Allowlist")
    if (policy == "Allowlist") != bool(allowed):
        raise ConfigError(f"{_POLICY}: Allowlist and entries in {_ALLOWLIST} need each other")
    for key in document.unread():
        if "credential" in str(key).lower() or "policy" in str(key).lower():
            raise ConfigError(f"{quote(str(key))} is not a field that pluginwatcher knows")
        if key not in ("aliases", "defaults", "overrides"):
            warn(f"{quote(str(key))} is not a field that pluginwatcher knows, and is ignored")
    return policy, allowed


def _command(entry: Fields) -> str:
    """kubectl 1.35 calls the field `name`, and later releases call it `command`."""
    commands = {entry.text("command"), entry.text("name")} - {""}
    if len(commands) != 1 or entry.unread():
        raise ConfigError(f"each item of {_ALLOWLIST} needs one command, and no other field")
    [command] = commands
    if "\0" in command or os.path.normpath(command) != command:
        raise ConfigError(f"{quote(command)} in {_ALLOWLIST} is not a normalized path")
    return command
