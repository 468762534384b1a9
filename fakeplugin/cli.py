"""The `fakeplugin` command. It prints each call that it receives as a line of JSON."""

import json
import os
import signal
import sys
from typing import Any

import click

from fakeplugin import FAULTS, Call, FakePlugin
from fakeplugin.faults import EFFECTS
from fakeplugin.spec import DEFAULTS, ROUTES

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


def _print(call: Call) -> None:
    sys.stdout.write(json.dumps({"call": call, **call.request}) + "\n")
    sys.stdout.flush()


@click.command(epilog=_FAULT_HELP, context_settings={"help_option_names": ["-h", "--help"]})
@click.argument("kind", type=click.Choice(list(DEFAULTS)))
@click.option("--root-dir", required=True, metavar="DIR", help="The kubelet's root.")
@click.option("--name", help="The driver's or resource's name.")
@click.option("--fault", "faults", multiple=True, metavar="FAULT", help="See below. Repeats.")
@click.option("--version", "versions", multiple=True, help="A supported version. Repeats.")
@click.option("--route", type=click.Choice(ROUTES), help="How to register.  [default: registry]")
@click.option("--file", metavar="NAME", help="The registration socket's name.")
@click.option("--endpoint", metavar="PATH", help="Where the service listens.")
@click.option("--shared", is_flag=True, help="Serve everything on the registration socket.")
@click.option("--device-plugin-dir", metavar="DIR", help="Where kubelet.sock is.")
@click.option("--node-id", help="CSI.  [default: node-1]")
@click.option("--max-volumes", type=int, metavar="N", help="CSI.")
@click.option("--topology", multiple=True, metavar="KEY=VALUE", help="CSI. Repeats.")
@click.option("--device", "devices", multiple=True, metavar="ID[=HEALTH]", help="Repeats.")
@click.option("--settings", "extra", metavar="JSON", default="{}", help="The library's settings.")
def main(kind: str, root_dir: str, faults: tuple[str, ...], extra: str, **given: Any) -> None:
    """Run a fake plugin until SIGTERM. SIGUSR1 flips the health of the first device."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Blocked before any thread starts, so that only sigwait below receives them.
    signals = {signal.SIGTERM, signal.SIGINT, signal.SIGUSR1}
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    given["versions"] = given["versions"] or None
    given["topology"] = dict(_pairs(given["topology"]))
    given["devices"] = _pairs(given["devices"], "Healthy") or None
    try:
        plugin = FakePlugin(kind, root_dir, faults=faults, **given | dict(json.loads(extra)))
    except (ValueError, TypeError) as error:
        raise click.UsageError(str(error)) from None
    if "crash" in faults:
        raise click.ClickException("crashing on purpose")
    plugin.on_call = _print
    plugin.on_exit = lambda: os._exit(1)
    try:
        plugin.start()
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        raise click.ClickException(f"cannot start under {root_dir}: {error}") from None
    while (received := signal.sigwait(signals)) == signal.SIGUSR1 or "ignore-sigterm" in faults:
        if received == signal.SIGUSR1:
            for id_, health in plugin.devices[:1]:
                plugin.set_health(id_, "Unhealthy" if health == "Healthy" else "Healthy")
        elif received == signal.SIGINT:
            break
    plugin.stop()
