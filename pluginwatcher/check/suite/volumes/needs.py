"""What a CSI driver's volumes need of its manifest. This takes no volume, and so no backend."""

from collections.abc import AsyncIterator
from contextlib import suppress

from pluginwatcher.check.scenario import check
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.csi_spec import NODE_CAPABILITIES, PLUGIN_CAPABILITIES, reply_to
from pluginwatcher.check.suite.volumes import choice
from pluginwatcher.manager.volumes import STAGES
from pluginwatcher.manifest.paths import shares_mounts_at
from pluginwatcher.model.errors import Refusal
from pluginwatcher.model.not_judged import ATTACHING, NotJudged
from pluginwatcher.model.plugin import CSI, Plugin
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.model.text import printable
from pluginwatcher.model.volumes import STAGING
from pluginwatcher.rpc.connection import Method, R
from pluginwatcher.rpc.messages import csi

_CONTROLLER = csi.PluginCapability.Service.CONTROLLER_SERVICE


@check(
    "csi-node",
    "Its manifest has what volumes need",
    "staging-mount attacher-missing",
    "serve",
    type=CSI,
    option="--mount",
    when=lambda plan, _: plan.subject.manifest,
)
async def csi_node(session: Session) -> list[Finding]:
    plugins = [each.info for each in session.working if each.info.type == CSI]
    return [found for plugin in plugins async for found in _unmet_needs(session, plugin)]


async def _unmet_needs(session: Session, plugin: Plugin) -> AsyncIterator[Finding]:
    reader, template, name = choice.reader_of(session.plan), session.subject.template, plugin.name
    assert reader and template and session.subject.manifest
    settings = reader.settings_of(name)
    if "Persistent" not in settings.lifecycle_modes:
        return
    node = await _ask(session, plugin, NODE_CAPABILITIES)
    directory = f"{session.subject.kubelet_root}/{STAGING}"
    is_shared = any(shares_mounts_at(c, f"{directory}/{name}") for c in session.pod.spec.containers)
    is_told = any(each.rule == "staging-mount" for each in session.subject.manifest.findings)
    stages = node and any(each.rpc.type == STAGES for each in node.capabilities)
    if stages and not (is_shared or is_told):
        message = f"it stages volumes, but no container has {directory} with Bidirectional"
        yield finding("staging-mount", name, f"{message} at that same path")
    if not settings.attach_required:
        return
    containers = (c for each in template.manifests.workloads for c in each.containers)
    if any("attacher" in each["name"].text() + each["image"].text() for each in containers):
        return
    sources = choice.sources_of(session.plan, name)
    if any(not each.volume.is_inline for each in sources):
        reason = "its volumes must be attached, and the input has no attacher"
        session.notebook.gaps.append(NotJudged(printable(name), ATTACHING, reason, "serve"))
    identity = await _ask(session, plugin, PLUGIN_CAPABILITIES)
    if identity and all(each.service.type != _CONTROLLER for each in identity.capabilities):
        why = (
            "its CSIDriver requires" if settings.is_given else "with no CSIDriver, a pod waits for"
        )
        message = f"{why} attaching, but there is no attacher, and it has no Controller service"
        # An input with neither that object nor a volume is very likely only a part of the whole.
        is_whole = settings.is_given or sources
        yield finding("attacher-missing", name, message, "warning" if is_whole else "info")


async def _ask(session: Session, plugin: Plugin, method: Method[R]) -> R | None:
    """None if the call fails. Other checks report that, and time the call."""
    with suppress(Refusal), session.recorder.untimed():
        return await reply_to(session, plugin, method)
    return None
