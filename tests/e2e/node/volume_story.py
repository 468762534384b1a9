"""Runs the named volume rows side by side on a real node, and prints their results as JSON.

scripts/jail.sh --node python -m tests.e2e.node.volume_story ROW...
"""

import json
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.e2e.node.real_node import real_node
from tests.e2e.node.volume_table import POD_IMAGE, VOLUME_ROWS
from tests.e2e.node.volume_trial import StepFailed, VolumeTrial


def run_all(node, trials):
    """All trials share one kubelet restart and one reboot. Returns what has ended any of them."""
    ends = {}

    def going():
        return [each for each in trials if each not in ends and not each.row.compares_calls]

    def take(part, chosen):
        with ThreadPoolExecutor(len(trials)) as pool:
            futures = {trial: pool.submit(part, trial) for trial in chosen}
        ends.update({trial: end for trial, done in futures.items() if (end := done.exception())})

    manifests = "---\n".join(each.row.plugin.manifest for each in trials)
    node.cluster.kubectl("create", "--filename=-", input=manifests)
    take(VolumeTrial.begin, trials)
    node.stop_kubelet()
    node.start_kubelet()
    take(VolumeTrial.after_kubelet_restart, going())
    for trial, end in ends.items():
        if isinstance(end, StepFailed) and end.is_over():
            ends[trial] = AssertionError(f"the failure did not last: {end}")
    node.power_off()
    for trial in trials:
        if trial in going():
            trial.while_down()
        else:
            trial.remove()
    node.start_kubelet()
    take(VolumeTrial.after_reboot, going())
    return ends


def result_of(trial, end):
    if isinstance(end, StepFailed):
        return {"fails": end.step, "evidence": end.evidence}
    if end:
        return {"error": "".join(traceback.format_exception(end))}
    return {"fails": "", "evidence": "", "output": trial.driver_output}


def main(names):
    rows = [VOLUME_ROWS[name] for name in names]
    images = [POD_IMAGE, *(row.image for row in rows)]
    with real_node(images) as node, ExitStack() as stack:
        logs = (stack.enter_context(node.kubelet_log.open(errors="replace")) for _ in rows)
        trials = [VolumeTrial(node, row, log) for row, log in zip(rows, logs, strict=True)]
        ends = run_all(node, trials)
    print(json.dumps({each.row.name: result_of(each, ends.get(each)) for each in trials}))


main(sys.argv[1:])
