"""--then: a command of the user's, such as csi-sanity, run against the registered plugin."""

import os

from pluginwatcher.check.scenario import check
from pluginwatcher.check.session import Run
from pluginwatcher.check.suite.lifecycles import start_working
from pluginwatcher.host.layout import private_root
from pluginwatcher.model.plugin import CSI
from pluginwatcher.model.rules import Finding, finding
from pluginwatcher.runtime.command import Placeholders, asks_for_api, bare_launch
from pluginwatcher.runtime.process import Process


@check(
    "then",
    "The --then command succeeds",
    "then-failed",
    "own sandbox",
    option="--then",
)
async def then(run: Run) -> list[Finding]:
    """The command runs outside the pod, so its placeholders are paths of this machine.

    It may be a shell script. So a path that the plugin has chosen is given as a link of ours.
    """
    await start_working(run)
    layout = run.layout
    values = dict(Placeholders.of(layout, run.plan.node["metadata"]["name"]).values)
    if asks_for_api([run.plan.then], None):
        values["kubeconfig"] = str(await run.sandbox.kubeconfig())
    chosen = {"cdi": str(run.sandbox.cdi_dir)}
    for plugin in (each.info for each in run.working if each.info.type == CSI):
        chosen["csi_socket"] = layout.locate(os.path.join("/", plugin.endpoint))
    links = run.cleanups.enter_context(private_root())
    for name, path in chosen.items():
        if path != values[name]:
            values[name] = os.path.join(links, os.path.basename(values[name]))
            os.symlink(path, values[name])
    placeholders = Placeholders(values | ({"pod_uid": run.pod.spec.uid} if run.pod else {}))
    words = placeholders.words(run.plan.then)
    process = Process(bare_launch(words, placeholders.environment(None), layout))
    try:
        await process.started()
        code = await process.ended()
    finally:
        await process.end()
    if code == 0:
        return []
    program = os.path.basename(words[0])
    run.output += [f"[{program}] {line}" for line in process.last_lines()]
    return [finding("then-failed", run.name, f"{program} exited with status {code}")]
