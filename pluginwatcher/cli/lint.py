"""`pluginwatcher lint`."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pluginwatcher.cli import completion, options
from pluginwatcher.cli import junit as junit_option
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.rules import RULES, unknown_id
from pluginwatcher.model.text import plural
from pluginwatcher.report.terminal import Span, print_error, print_json, print_spans

if TYPE_CHECKING:
    from pluginwatcher.manifest import Manifests
    from pluginwatcher.manifest.reading import PassedOver
    from pluginwatcher.model.manifest_finding import ManifestFinding


def _root(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value is not None and not (value.startswith("/") and value.strip("/")):
        raise click.BadParameter("give the node's absolute path, such as /var/lib/k0s/kubelet")
    return value


def _namespace(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    if value is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", value):
        raise click.BadParameter("a namespace's name has up to 63 lower-case letters, digits and -")
    return value


def _ids(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(id_.strip() for value in values for id_ in value.split(","))


kubelet_root = click.option(
    "--kubelet-root",
    metavar="DIR",
    callback=_root,
    help="The kubelet's root on the nodes.  [default: the manifest's]",
)

namespace = click.option(
    "--namespace",
    "-n",
    metavar="NAME",
    callback=_namespace,
    help="The namespace of the objects that name none.  [default: that of the pod's account]",
)

kubelet_version = click.option(
    "--kubelet-version",
    multiple=True,
    metavar="VERSIONS",
    shell_complete=completion.version_ranges,
    help="The releases to judge by: 1.36, 1.33-1.36, 1.34+ or all.  [default: 1.34+]",
)

runtime_config = click.option(
    "--runtime-config",
    multiple=True,
    metavar="VERSION=true",
    help="Turn on an alpha or beta API, as this flag of kube-apiserver does.",
)


@click.command(cls=junit_option.Command)
@click.argument(
    "paths", nargs=-1, required=True, metavar="FILE|DIR|-...", shell_complete=completion.files
)
@namespace
@kubelet_root
@kubelet_version
@runtime_config
@click.option(
    "--exclude",
    multiple=True,
    metavar="GLOB",
    help="Leave out the files and directories that match. Repeats.",
)
@options.strict
@click.option(
    "--only",
    multiple=True,
    metavar="ID",
    shell_complete=completion.rule_ids,
    callback=_ids,
    help="Report only this rule. Repeats.",
)
@click.option(
    "--skip",
    multiple=True,
    metavar="ID",
    shell_complete=completion.rule_ids,
    callback=_ids,
    help="Leave out this rule. Repeats.",
)
@click.option(
    "--pre-commit",
    is_flag=True,
    help="Lint each file alone, and skip those that are not manifests.",
)
@options.output_format_or("sarif")
@junit_option.option
def lint(
    paths: tuple[str, ...],
    namespace: str | None,
    kubelet_root: str | None,
    kubelet_version: tuple[str, ...],
    runtime_config: tuple[str, ...],
    exclude: tuple[str, ...],
    strict: bool,
    only: tuple[str, ...],
    skip: tuple[str, ...],
    pre_commit: bool,
    output_format: str,
    junit: Path | None,
) -> None:
    """Find the mistakes in a plugin's manifests, without running it.

    \b
    Examples:
      helm template ./chart | pluginwatcher lint -
      pluginwatcher lint deploy/ --strict --kubelet-root /var/lib/k0s/kubelet
    """
    options.collect_garbage_rarely()
    from pluginwatcher import lint as rules
    from pluginwatcher.lint import formats
    from pluginwatcher.lint.coverage import objects_not_judged
    from pluginwatcher.manifest import Manifests
    from pluginwatcher.model.versions import DEFAULT_RELEASES, parse_releases, with_runtime_config
    from pluginwatcher.report.findings import describe, exit_code
    from pluginwatcher.report.not_judged import in_brief

    for id_ in (*only, *skip):
        if id_ not in RULES:
            raise unknown_id(id_, rules.RULE_IDS)
        if id_ in only and id_ not in rules.RULE_IDS:
            raise SetupError(f"lint never finds {id_}, so --only {id_} could not fail")
    if set(skip).issuperset(only or rules.RULE_IDS):
        raise SetupError("--skip leaves out every rule that was asked for, so nothing is judged")
    paths = tuple(map(os.path.expanduser, paths))
    versions = kubelet_version or DEFAULT_RELEASES
    exclude = tuple(glob for given in exclude for glob in given.split(","))
    releases = [with_runtime_config(each, runtime_config) for each in parse_releases(versions)]
    if pre_commit:
        inputs = list(_each_alone(paths, namespace, exclude))
    else:
        inputs = [Manifests.read(paths, namespace, exclude)]
    passed_over = [each for manifests in inputs for each in manifests.passed_over]
    plugins = [workload for each in inputs for workload in each.plugins]
    findings = [
        finding
        for manifests in inputs
        for finding in rules.lint(manifests, kubelet_root, releases)
        if finding.rule not in skip and (not only or finding.rule in only)
    ]
    # A mistake may be the very reason why no plugin pod is recognised.
    if not (pre_commit or any(each.rule in rules.REFUSALS for each in findings)):
        inputs[0].require_plugins()
    for each in passed_over if pre_commit else ():
        print_error(f"Passed over: {each.file} ({each.reason})")
    gaps = [gap for each in inputs for gap in objects_not_judged(each) if gap.relevance == "apply"]
    # Write the file first, since printing may block. If writing fails, still show the findings.
    try:
        if junit:
            from pluginwatcher.report.junit_file import write_report

            write_report(junit, formats.to_junit(findings, plugins, strict=strict))
    finally:
        if output_format == "text":
            for finding in findings:
                print_spans([*describe(finding), *_ending(finding)])
            for line in in_brief(gaps):
                print_spans([("Not judged: ", "dim"), (line, "")])
            print(_last_line(len(plugins), findings, [] if pre_commit else passed_over))
        elif output_format == "json":
            print_json(formats.to_json(findings, passed_over, gaps))
        else:
            print_json(formats.to_sarif(findings))
    raise SystemExit(exit_code(findings, strict=strict))


def _ending(finding: "ManifestFinding") -> list[Span]:
    """Helm's template, if there is one, and then a blank line. An info stays on its one line."""
    if finding.severity == "info":
        return [(f" (from {finding.template})" if finding.template else "", "dim")]
    template = [(f"\n  {'template':10}", "dim"), (finding.template, "")]
    return [*(template if finding.template else ()), ("\n", "")]


def _each_alone(
    paths: Iterable[str], namespace: str | None, exclude: Sequence[str]
) -> Iterator["Manifests"]:
    """pre-commit passes any YAML files in any batches, and many are templates or alternatives.

    Others have nothing to do with a plugin, so only those with its pod or its objects are linted.
    """
    from pluginwatcher.manifest import Manifests
    from pluginwatcher.manifest.directories import files_in
    from pluginwatcher.manifest.reading import Reader
    from pluginwatcher.manifest.tree import NoManifest

    reader = Reader(namespace)
    for file in (file for path in paths for file in files_in(path, exclude)):
        try:
            manifests = Manifests.joining([reader.found(file)])
            own = manifests.plugins or manifests.csi_drivers or manifests.of_kind("DeviceClass")
        except NoManifest as error:
            print_error(f"Passed over: {error}")
        else:
            yield manifests if own else Manifests({}, manifests.passed_over)


def _last_line(
    plugins: int, findings: Sequence["ManifestFinding"], passed_over: Sequence["PassedOver"]
) -> str:
    from pluginwatcher.report.findings import tally

    parts = [f"{plural(plugins, 'plugin pod')}: {tally(findings)}"]
    if unfollowed := sum(each.rule == "pod-not-followed" for each in findings):
        parts.append(f"{plural(unfollowed, 'pod')} not followed")
    if counts := Counter(each.reason for each in passed_over):
        kinds = (plural(count, reason) for reason, count in sorted(counts.items()))
        parts.append(f"passed over {', '.join(kinds)}")
    return "; ".join(parts)
