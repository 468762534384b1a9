"""--then: a command of the user's, such as csi-sanity, run against the registered plugin."""

import os

from pluginwatcher.check.scenario import check
from pluginwatcher.check.session import Session
from pluginwatcher.check.suite.steps import start_first_pod
from pluginwatcher.host.layout import private_root
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.runtime.command import Placeholders, asks_for_api, bare_launch
from pluginwatcher.runtime.process import Process
from pluginwatcher.runtime.shared_tmpdir import with_shared_tmpdir


@check("then", "The --then command succeeds", "then-failed", "register", option="--then")
async def then(session: Session) -> list[Finding]:
    """The command runs outside the pod, so its placeholders are paths of this machine.

    It may be a shell script. So a path that the plugin has chosen is given as a link of ours.
    """
    await start_first_pod(session)
    layout = session.layout
    values = dict(Placeholders.of(layout, session.plan.node["metadata"]["name"]).values)
    if asks_for_api([session.plan.then], None):
        values["kubeconfig"] = str(await session.sandbox.kubeconfig())
    chosen = {"cdi": str(session.sandbox.cdi_dir)}
    for plugin in (each.info for each in session.working if each.info.type == CSI):
        chosen["csi_socket"] = layout.locate(os.path.join("/", plugin.endpoint))
    links = session.cleanups.enter_context(private_root())
    for name, path in chosen.items():
        if path != values[name]:
            values[name] = os.path.join(links, os.path.basename(values[name]))
            os.symlink(path, values[name])
    placeholders = Placeholders(values | {"pod_uid": session.pod.spec.uid})
    words = placeholders.words(session.plan.then)
    log = session.log_dir and session.log_dir / "then.log"
    launch = bare_launch(words, placeholders.environment(None), layout)
    node = session.sandbox.node
    if node and "csi_socket" in chosen and not session.plan.then_uses_sudo:
        launch = with_shared_tmpdir(launch, node)
    process = Process(launch, log=log)
    try:
        await process.started()
        code = await process.ended()
    finally:
        await process.end()
    if code == 0:
        return []
    program = os.path.basename(words[0])
    session.notebook.output.extend(f"[{program}] {line}" for line in process.failure_excerpt())
    return [finding("then-failed", session.observe().name, f"{program} exited with status {code}")]
