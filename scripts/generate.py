"""Make the generated files again: descriptors and stubs from proto/, and some pages of docs.

With --check, change nothing, and fail if a committed one is stale.
"""

import dataclasses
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
        package = Path("pluginwatcher/rpc/messages")
        return {package / p.name.replace("_pb2", ""): p.read_bytes() for p in Path(out).iterdir()}


def example(command: str, *output: str) -> list[str]:
    """tests/test_guides.py runs the command, and compares its output."""
    return ["", "```console", f"$ {command}", *output, "```", ""]


def rules_page() -> list[str]:
    from pluginwatcher.model.checks import check_descriptions
    from pluginwatcher.model.rules import GROUPS, RULES

    lines = [
        "# Rules",
        "",
        "Each [finding](findings.md) cites one of these rules. To look one up, give its id:",
        *example("pluginwatcher rules node-id-empty", "node-id-empty (error)", "[...]"),
        "A rule is listed once, with its usual severity, though several commands may find it.",
        "[The checks](#the-checks) are at the end.",
        "`make docs` writes this page from `pluginwatcher/model/catalogue/`.",
    ]
    for group, title in GROUPS.items():
        lines += ["", f"## {title}", "", "| Rule | Expected | Fix | A kubelet says | Source |"]
        lines.append("|---|---|---|---|---|")
        for rule in (each for each in RULES.values() if each.group == group):
            errors = rule.kubelet_errors("`, `")
            fix, echo = rule.fixes(" "), errors and f"`{errors}`"
            cells = [f"`{rule.id}` ({rule.severity})", rule.expected, fix, echo, rule.source]
            lines.append(f"| {' | '.join(cells)} |")
    lines += [
        "",
        "## The checks",
        "",
        "These are the steps of [`check`](check.md), in the order of its report, and",
        "`pluginwatcher rules ID` prints one. Most checks of the stage `serve` run only with `-f`,",
        "`--allocate` or `--mount`.",
        "",
        "| Check | Stage | Needs | Passes if | More |",
        "|---|---|---|---|---|",
    ]
    for check in check_descriptions().values():
        more = f"[{check.page.removesuffix('.md')}]({check.page})"
        cells = [f"`{check.id}`", check.stage, check.needs, check.passes_if, more]
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def faults_page() -> list[str]:
    from fakeplugin import FAULTS

    return [
        "# Faults of the fake plugin",
        "",
        "To see how a mistake is reported, or how your own program copes with it, give one of",
        "these to [`fakeplugin --fault`](fakeplugin.md):",
        *example(
            "pluginwatcher check -- fakeplugin csi --root-dir={root} --fault failing-getinfo",
            *("[...]", "failed   get-info         getinfo-failed", "[...]"),
        ),
        "`make docs` writes this page.",
        "",
        "| Fault | What the plugin does |",
        "|---|---|",
        *(f"| `{name}` | {fault.description} |" for name, fault in FAULTS.items()),
    ]


def releases_page() -> list[str]:
    from pluginwatcher.model.release import GATE_MEANINGS, RELEASES, Release

    def table(title: str, rows: dict[str, list[object]]) -> list[str]:
        def cell(value: object) -> str:
            if isinstance(value, tuple):
                return ", ".join(value)
            return "yes" if value is True else "no" if value is False else str(value)

        lines = [f"| {title} | {' | '.join(RELEASES)} |", "|---" * (len(RELEASES) + 1) + "|"]
        return lines + [f"| {name} | {' | '.join(map(cell, row))} |" for name, row in rows.items()]

    releases = RELEASES.values()
    traits = {"Patch release": "patch", "Modelled on": "evidence"}
    traits |= {f.metadata["meaning"]: f.name for f in dataclasses.fields(Release) if f.metadata}
    rows = {title: [getattr(each, name) for each in releases] for title, name in traits.items()}
    for gate in sorted({name for each in releases for name in each.gates}):
        meaning = f": {GATE_MEANINGS[gate]}" if gate in GATE_MEANINGS else ""
        rows[f"Gate `{gate}`{meaning}"] = [each.gates.get(gate, "-") for each in releases]
    return [
        "# Kubelet releases",
        "",
        "Kubelets differ in how they treat a plugin. This driver keeps its socket when it is",
        "refused, and only 1.36 and later try that socket again:",
        *example(
            "pluginwatcher check --kubelet-version all --only refusal -- "
            "fakeplugin csi --root-dir={root} --fault ignore-refusal",
            "[...]",
            "1.35       warned  source and recordings  lost-after-refusal",
            "1.36       passed  source and recordings  -",
            "[...]",
        ),
        "`run`, `check`, `Kubelet` and the fixtures can each behave as any of these. A version may",
        "be given as a node shows it, such as `v1.36.3+k3s1`; only its first two numbers count.",
        "",
        "`make e2e` compares pluginwatcher with each release that is modelled on the real kubelet.",
        "The others are tested against outcomes that were read from their source or, for some,",
        "recorded from a kubelet.",
        "",
        "A feature gate is on or off by default, locked (always on), or absent (-). To turn off a",
        "locked gate, or to name one that the release lacks, is an error. A gate is removed only",
        "after it has been locked, so its feature stays on.",
        "`make docs` writes this page from the rows in `model/release.py`.",
        "",
        *table("Trait", rows),
    ]


def fields_page() -> list[str]:
    from pluginwatcher.lint.coverage.fields import FIELDS
    from pluginwatcher.lint.coverage.kinds import KINDS
    from pluginwatcher.lint.coverage.rows import Applied, CannotMatter, Rows

    when = {"failure": ", and named if the plugin fails", "serve": ", and named if `serve` passes"}

    def table(title: str, tables: dict[str, Rows]) -> list[str]:
        names: dict[str, list[str]] = {}
        for prefix, rows in tables.items():
            for name, row in rows.items():
                if isinstance(row, CannotMatter):
                    said = f"Cannot matter: {row.reason}"
                elif not isinstance(row, Applied):
                    said = f"Not judged{when.get(row.relevance, '')}: {row.reason}"
                elif prefix:
                    continue
                else:
                    said = "Applied"
                names.setdefault(said, []).append(f"`{prefix}{name}`")
        lines = [f"| {', '.join(each)} | {said} |" for said, each in sorted(names.items())]
        return ["", f"## {title}", "", f"| {title} | What `check` does |", "|---|---|", *lines]

    return [
        "# What is applied, and what is not judged",
        "",
        "`check -f` applies each field of the plugin's workload and of a CSIDriver that is not",
        "listed here. [The report](apply.md#what-is-not-judged) names a field that is not judged,",
        "unless its value asks for what the sandbox does anyway, as `runAsUser: 0` does.",
        *example(
            "sed 's/securityContext: .*/&\\n          resources: {limits: {cpu: 1}}/' "
            "examples/csi/node.yaml | pluginwatcher check -f - --until apply",
            *(
                "[...]",
                "Not judged:",
                "  resources.limits: only a memory limit is applied",
                "[...]",
            ),
        ),
        "`make docs` writes this page from `pluginwatcher/lint/coverage/`.",
        *table("Fields", {f"{structure}.": rows for structure, rows in FIELDS.items()}),
        *table("Kinds", {"": KINDS}),
    ]


def write_stale(files: dict[Path, bytes]) -> list[Path]:
    """With --check, return the stale files and write nothing."""
    stale = [path for path, data in files.items() if not path.exists() or path.read_bytes() != data]
    if "--check" in sys.argv:
        return stale
    for path in stale:
        path.write_bytes(files[path])
    return []


if __name__ == "__main__":
    left = write_stale(proto_files())  # first, since the pages import what this writes
    pages = {"docs/rules.md": rules_page(), "docs/faults.md": faults_page()}
    pages |= {"docs/releases.md": releases_page(), "docs/fields.md": fields_page()}
    left += write_stale(
        {Path(name): "\n".join([*lines, ""]).encode() for name, lines in pages.items()}
    )
    if left:
        sys.exit(f"Stale, so run `make proto docs`: {', '.join(map(str, left))}")
