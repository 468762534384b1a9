"""--claims: the rules about the cluster's claims and volumes.

Each object is judged as it arrives and then dropped, and only so many findings are kept, so memory
does not grow with the cluster.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from pluginwatcher.doctor.cluster import NodeObjects
from pluginwatcher.kube.client import Reader
from pluginwatcher.kube.kinds import CLAIMS, VOLUMES, Kind
from pluginwatcher.kube.objects import MIGRATED, MIGRATED_PLUGINS
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.rules import Finding, Severity, finding
from pluginwatcher.model.text import quote

MAX_FINDINGS = 100
"""The most findings to list for each rule and severity. One more finding counts the rest."""

_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_BETA_PROVISIONER = "volume.beta.kubernetes.io/storage-provisioner"


async def storage_findings(api: Reader, cluster: NodeObjects) -> list[Finding]:
    migrated = at(cluster.csinode, "metadata", "annotations").get(MIGRATED, "").split(",")
    unserved = {
        field: f"this node hands {plugin} to {driver}, which is not registered here"
        for plugin, (field, driver) in MIGRATED_PLUGINS.items()
        if plugin in migrated and driver not in cluster.published
    }

    def judge_volume(volume: Object) -> Iterator[Finding]:
        for field in unserved.keys() & volume["spec"].keys():
            subject = f"PersistentVolume/{volume['metadata']['name']}"
            yield finding("migrated-driver-missing", subject, unserved[field])

    findings = []
    for kind, what, rule, judge in (
        (CLAIMS, "PersistentVolumeClaims", "beta-provisioner-annotation", judge_claim),
        (VOLUMES, "PersistentVolumes", "migrated-driver-missing", judge_volume),
    ):
        findings += await cluster.attempt(what, _judge_all(api, kind, what, judge), rule) or []
    return findings


async def _judge_all(
    api: Reader, kind: Kind, what: str, judge: Callable[[Object], Iterator[Finding]]
) -> list[Finding]:
    kept = []
    counts: Counter[tuple[str, Severity]] = Counter()
    async for item in api.items(kind):
        for each in judge(item):
            counts[each.rule, each.severity] += 1
            if counts[each.rule, each.severity] <= MAX_FINDINGS:
                kept.append(each)
    for (rule, severity), count in counts.items():
        if count > MAX_FINDINGS:
            message = f"{count:,} have this finding, and only the first {MAX_FINDINGS} are listed"
            kept.append(finding(rule, f"{what} ({severity})", message, severity))
    return kept


def judge_claim(claim: Object) -> Iterator[Finding]:
    metadata = claim["metadata"]
    subject = f"PersistentVolumeClaim/{metadata['namespace']}/{metadata['name']}"
    current, beta = map(at(metadata, "annotations").get, (_PROVISIONER, _BETA_PROVISIONER))
    if beta is not None and current is None:
        message = f"only the deprecated annotation {_BETA_PROVISIONER} names {quote(beta)}"
        yield finding("beta-provisioner-annotation", subject, message, "info")
    elif beta is not None and beta != current:
        message = f"the current key says {quote(current)} and wins; the beta key says {quote(beta)}"
        yield finding("beta-provisioner-annotation", subject, message)
