"""Make the generated files again: descriptors and stubs from proto/, and two pages of docs.

With --check, change nothing, and fail if a committed one is stale.
"""

import subprocess
import sys
import tempfile
from pathlib import Path


def proto_files() -> dict[Path, bytes]:
    sources = sorted(path.name for path in Path("proto").glob("*.proto"))
    plugin = Path(sys.executable).with_name("protoc-gen-mypy")
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto", f"--plugin={plugin}"]
    with tempfile.TemporaryDirectory() as out:
        outputs = [f"--descriptor_set_out={out}/descriptors.pb", f"--mypy_out=quiet:{out}"]
        subprocess.run([*protoc, *outputs, *sources], check=True)
        package = Path("pluginwatcher/_proto")
        return {package / p.name.replace("_pb2", ""): p.read_bytes() for p in Path(out).iterdir()}


def rules_page() -> list[str]:
    from pluginwatcher.rules import GROUPS, RULES

    lines = [
        "# Rules",
        "",
        "Logs, refusals, `status`, `check`, `doctor` and the fixtures all cite these ids.",
        "`pluginwatcher rules ID` prints one. A finding may differ from its rule's usual severity",
        "where the evidence says so. `make docs` writes this page from `pluginwatcher/catalogue/`.",
    ]
    for group, title in GROUPS.items():
        lines += ["", f"## {title}", "", "| Rule | Expected | Fix | A kubelet says | Source |"]
        lines.append("|---|---|---|---|---|")
        for rule in (each for each in RULES.values() if each.group == group):
            echo = rule.kubelet and f"`{rule.kubelet}`"
            cells = [f"`{rule.id}` ({rule.severity})", rule.expected, rule.fix, echo, rule.source]
            lines.append(f"| {' | '.join(cells)} |")
    return lines


def faults_page() -> list[str]:
    from fakeplugin import FAULTS

    return [
        "# Faults of the fake plugin",
        "",
        "Give these to [`fakeplugin --fault`](fakeplugin.md). `make docs` writes this page.",
        "",
        "| Fault | What the plugin does |",
        "|---|---|",
        *(f"| `{name}` | {fault.description} |" for name, fault in FAULTS.items()),
    ]


def settle(files: dict[Path, bytes]) -> list[Path]:
    stale = [path for path, data in files.items() if not path.exists() or path.read_bytes() != data]
    if "--check" in sys.argv:
        return stale
    for path in stale:
        path.write_bytes(files[path])
    return []


if __name__ == "__main__":
    left = settle(proto_files())  # first, since the pages import what this writes
    pages = {"docs/rules.md": rules_page(), "docs/faults.md": faults_page()}
    left += settle({Path(name): "\n".join([*lines, ""]).encode() for name, lines in pages.items()})
    if left:
        sys.exit(f"Stale, so run `make proto docs`: {', '.join(map(str, left))}")
