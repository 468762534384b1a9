"""`make run`: catch the two mistakes in a copy of examples/walkthrough, and see it serve a pod.

The exit status is 0 only if the reports say that all of this has happened.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

EXAMPLE = Path(__file__).resolve().parents[1] / "examples/walkthrough"
LINT = ["lint", "node.yaml"]
CHECK = ["check", "-f", "node.yaml", "--exec", "driver=python3 driver.py"]
SERVED = "property[@name='stage.serve'][@value='passed']"


def say(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


def run(copy: Path, words: list[str], status: int, evidence: str, otherwise: str) -> None:
    """Show a command, which must exit with this status and have this element in its JUnit form."""
    say(f"$ pluginwatcher {shlex.join(words)}")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # the driver needs our grpcio
    command = [sys.executable, "-m", "pluginwatcher", *words, "--junit=report.xml"]
    exited = subprocess.call(command, cwd=copy, env=os.environ | {"PATH": path})
    if exited != status or ElementTree.parse(copy / "report.xml").find(f".//{evidence}") is None:
        sys.exit(f"\nThe demo has failed: {otherwise}. The command's exit status was {exited}.")


def catch(copy: Path, words: list[str], rule: str) -> None:
    run(copy, words, 1, f"failure[@type='{rule}']", f"the mistake {rule} was not caught")


def mend(copy: Path, wrong: str, right: str) -> None:
    say(f"# Mend node.yaml: {wrong} becomes {right}")
    manifest = copy / "node.yaml"
    manifest.write_text(manifest.read_text().replace(wrong, right))


def demo(copy: Path) -> None:
    say("# A CSI driver's manifest has two mistakes. The first shows without running anything.")
    catch(copy, LINT, "endpoint-missing")
    mend(copy, "registration-path=/csi", "registration-path=/var/lib/kubelet/plugins/disk")
    say("# The second shows only when its pod meets a kubelet.")
    catch(copy, CHECK, "node-id-empty")
    mend(copy, "NODENAME", "NODE_NAME")
    run(copy, CHECK, 0, SERVED, "the driver has not served a pod")
    say("# Both mistakes were caught, and the mended driver has served a pod.")
    print("docs/walkthrough.md goes through this step by step, and on to a CI job.")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="walkthrough-") as directory:
        try:
            demo(shutil.copytree(EXAMPLE, Path(directory), dirs_exist_ok=True))
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
