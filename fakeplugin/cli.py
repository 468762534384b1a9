"""The `fakeplugin` command. It prints each call that it receives as a line of JSON."""

import gc
import json
import os
import signal
import sys
import threading
from typing import Any

import click

from fakeplugin import FAULTS, Call, FakePlugin
from fakeplugin.faults import EFFECTS
from fakeplugin.mounts import Mounter
from fakeplugin.spec import DEFAULTS, DRA_SETTINGS, IN_CLUSTER, ROUTES, is_in_pod

_PATH = click.Path(readable=False)
"""Only for shell completion. click would test access as the real user, not the effective one."""
_TOKENS = "csi.storage.k8s.io/serviceAccount.tokens"
_HIDDEN = "(hidden)"
_FAULT_HELP = "\n".join(
    [
        "\b",
        "Faults:",
        f"  {'METHOD=EFFECT':23}Seconds of delay, a gRPC status, or one of:",
        f"  {'':23}{', '.join(EFFECTS)}",
        *(f"  {name:23}{fault.description}" for name, fault in FAULTS.items()),
    ]
)


def _pairs(values: tuple[str, ...], default: str = "") -> list[tuple[str, str]]:
    parts = (value.partition("=") for value in values)
    return [(key, value if equals else default) for key, equals, value in parts]


def _dra_settings(given: dict[str, Any]) -> dict[str, Any]:
    """Fill in the DRA settings that have no flag, from pluginwatcher's variables or the pod.

    KUBECONFIG is never read, so the fake publishes to no cluster that it was not pointed at.
    """
    variables = ("PLUGINWATCHER_KUBECONFIG", "PLUGINWATCHER_CDI", "PLUGINWATCHER_NODE_NAME")
    found = dict(zip(DRA_SETTINGS, map(os.environ.get, variables), strict=True))
    if not all(found.values()):
        found = {"kubeconfig": IN_CLUSTER if given["cdi_root"] and is_in_pod() else None}
    return {name: given[name] or value for name, value in found.items()}


def _without_secrets(request: dict[str, Any]) -> dict[str, Any]:
    shown = dict(request)
    if "secrets" in request:
        shown["secrets"] = dict.fromkeys(request["secrets"], _HIDDEN)
    if _TOKENS in request.get("volume_context", ()):
        shown["volume_context"] = request["volume_context"] | {_TOKENS: _HIDDEN}
    return shown


class _Command(FakePlugin):
    """A plugin that has its process to itself, and so may print, mount and exit."""

    # A link would name a path in the driver's container, which means nothing on its node.
    _binder = Mounter(may_link=not is_in_pod())

    def print_call(self, call: Call) -> None:
        request = call.request if self._spec.print_secrets else _without_secrets(call.request)
        sys.stdout.write(json.dumps({"call": call, **request}) + "\n")
        sys.stdout.flush()
        is_repeat = call in ("ListAndWatch", "GetInfo") and self.calls.count(call) > 1
        if is_repeat and "crash-on-restart" in self._spec.faults:
            os.write(2, b"panic: crashing on purpose\n")
            os._exit(2)


@click.command(epilog=_FAULT_HELP, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("kind", type=click.Choice(list(DEFAULTS)))
@click.option("--root-dir", required=True, type=_PATH, metavar="DIR", help="The kubelet's root.")
@click.option("--name", help="The driver's or resource's name.")
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="FAULT",
    shell_complete=lambda _, __, typed: [name for name in FAULTS if name.startswith(typed)],
    help="One of the faults below. Repeats.",
)
@click.option("--version", "versions", multiple=True, help="A supported version. Repeats.")
@click.option("--route", type=click.Choice(ROUTES), help="How to register.  [default: registry]")
@click.option("--file", metavar="NAME", help="The registration socket's name.")
@click.option("--endpoint", metavar="PATH", help="Where the service listens.")
@click.option("--shared", is_flag=True, help="Serve everything on the registration socket.")
@click.option("--device-plugin-dir", metavar="DIR", help="Where kubelet.sock is.")
@click.option("--node-id", help="CSI: the node's ID.  [default: node-1]")
@click.option("--max-volumes", type=int, metavar="N", help="CSI: the volume limit.")
@click.option(
    "--topology", multiple=True, metavar="KEY=VALUE", help="CSI: a topology segment. Repeats."
)
@click.option("--no-stage", is_flag=True, help="CSI: publish volumes without staging them.")
@click.option(
    "--device", "devices", multiple=True, metavar="ID[=HEALTH]", help="A device to offer. Repeats."
)
@click.option("--kubeconfig", type=_PATH, metavar="FILE", help="DRA: the API server to use.")
@click.option("--cdi-root", metavar="DIR", help="DRA: where to write CDI specs.")
@click.option("--node-name", metavar="NAME", help="DRA: the node of its ResourceSlice.")
@click.option("--pod-uid", metavar="UID", help="DRA: put this in its sockets' names.")
@click.option(
    "--settings", "extra", metavar="JSON", default="{}", help="Any setting of FakePlugin."
)
def main(kind: str, root_dir: str, faults: tuple[str, ...], extra: str, **given: Any) -> None:
    """Run a fake plugin until SIGTERM. SIGUSR1 flips the health of the first device.

    \b
    Examples:
      fakeplugin csi --root-dir /tmp/node --topology example.com/zone=a
      fakeplugin device --root-dir /tmp/node --route kubelet.sock
      pluginwatcher check -- fakeplugin csi --root-dir={root} --fault bad-name
    """
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    gc.freeze()  # otherwise Python scans all its modules for garbage at exit
    # Blocked before any thread starts, so that only sigwait below receives them.
    signals = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1}
    if "ignore-sigterm" in faults:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signals.remove(signal.SIGTERM)
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    given["versions"] = given["versions"] or None
    given["stages"] = not given.pop("no_stage")
    given["topology"] = dict(_pairs(given["topology"]))
    given["devices"] = _pairs(given["devices"], "Healthy") or None
    given |= _dra_settings(given) if kind == "dra" else {}
    try:
        plugin = _Command(kind, root_dir, faults=faults, **given | dict(json.loads(extra)))
    except (ValueError, TypeError) as error:
        raise click.UsageError(str(error)) from None
    if "crash" in faults:
        raise click.ClickException("crashing on purpose")
    plugin.on_call = plugin.print_call
    plugin.on_exit = lambda: os._exit(1)
    try:
        plugin.start()
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        raise click.ClickException(f"cannot start under {root_dir}: {error}") from None
    if "ignore-sigterm" in faults:
        # /proc does not show what a main thread awaits, so it would seem to await SIGTERM too.
        (waiter := threading.Thread(target=_serve, args=[plugin, signals])).start()
        waiter.join()
    else:
        _serve(plugin, signals)


def _serve(plugin: FakePlugin, signals: set[signal.Signals]) -> None:
    while signal.sigwait(signals) == signal.SIGUSR1:
        for id_, health in plugin.devices[:1]:
            plugin.set_health(id_, "Unhealthy" if health == "Healthy" else "Healthy")
    plugin.stop()
