"""Saves or loads `doctor`'s evidence, judges it, and gives the exit status."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pluginwatcher.cli.diagnosis_display import show_cluster, show_node
from pluginwatcher.doctor import saving
from pluginwatcher.doctor.evidence import Evidence
from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import printable
from pluginwatcher.report.findings import exit_code
from pluginwatcher.report.terminal import print_error

if TYPE_CHECKING:
    from pluginwatcher.doctor.rules.cluster.diagnosis import ClusterDiagnosis
    from pluginwatcher.doctor.rules.node.diagnosis import Diagnosis


def report_live(
    collect: Callable[[], Evidence], save: Path | None, output_format: str, *, strict: bool
) -> int:
    """Return the exit status. Evidence that goes to standard output takes the report's place."""
    if save:
        saving.require_replaceable(save)
    evidence = collect()
    if save:
        saving.save(evidence, save)
    if save and save != saving.STANDARD_STREAM:
        print_error(f"Saved the evidence in {save}")
    return _report(evidence, None if save == saving.STANDARD_STREAM else output_format, strict)


def report_saved(path: Path, expect: Sequence[str], output_format: str, *, strict: bool) -> int:
    evidence = saving.load(path)
    evidence = replace(evidence, expect=tuple(dict.fromkeys([*evidence.expect, *expect])))
    print_error(f"Judging the evidence of {evidence.cluster.now:%Y-%m-%d %H:%M:%S %Z}")
    try:
        return _report(evidence, output_format, strict)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        # Each value has its type, but an edit can still leave them at odds with each other.
        reason = printable(f"{type(error).__name__}: {error}", 200)
        name = saving.input_name(path)
        raise SetupError(f"{name} cannot be judged, as if it had been edited ({reason})") from None


def _report(evidence: Evidence, output_format: str | None, strict: bool) -> int:
    diagnosis: Diagnosis | ClusterDiagnosis
    if evidence.machine:
        from pluginwatcher.doctor.rules.node.diagnosis import judge_node

        diagnosis = judge_node(evidence)
        if output_format:
            show_node(diagnosis, as_json=output_format == "json")
    else:
        from pluginwatcher.doctor.rules.cluster.diagnosis import judge_cluster

        diagnosis = judge_cluster(evidence)
        if output_format:
            show_cluster(evidence.cluster, diagnosis, as_json=output_format == "json")
    if not diagnosis.not_judged:
        return exit_code(diagnosis.findings, strict=strict)
    sys.stdout.flush()
    print_error(f"Not judged: {'; '.join(diagnosis.not_judged)}")
    return exit_code(diagnosis.findings) or 2  # a proven error is still 1
