"""`make run`: the daemon in a temporary root, with one fake plugin of each type.

On a terminal it runs until Ctrl-C. Otherwise it stops once it has shown them registered.
"""

import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress

PLUGINS = {
    "fake.csi.example.com": ["csi"],
    "example.com/fake": ["device", "--route=kubelet.sock"],
    "fake.dra.example.com": ["dra"],
}


def demo(stack: ExitStack) -> int:
    root = stack.enter_context(tempfile.TemporaryDirectory(prefix="pw-", dir="/tmp"))

    def command(*words: str) -> list[str]:
        return [sys.executable, "-m", *words, "--root-dir", root]

    for words in (["pluginwatcher", "run"], *(["fakeplugin", *kind] for kind in PLUGINS.values())):
        process = stack.enter_context(subprocess.Popen(command(*words), stdout=subprocess.DEVNULL))
        stack.callback(process.terminate)
    code = subprocess.call(command("pluginwatcher", "status", *(f"--wait={n}" for n in PLUGINS)))
    if code == 0 and sys.stdout.isatty():
        print(f"\nCtrl-C stops. Try: .venv/bin/fakeplugin csi --root-dir {root} --fault bad-name\n")
        signal.pause()
    return code


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        sys.exit(demo(cleanup))
