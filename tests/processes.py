"""Starts a command as `plugin_process` does, but under a root that no sandbox owns."""

from pluginwatcher.host.layout import Layout
from pluginwatcher.runtime.pod_runtime import Runtime
from pluginwatcher.sandbox.bare_pod import bare_pod
from pluginwatcher.testing import PluginProcess


def start_process(command, root, env=None):
    pod = bare_pod(command, layout := Layout.of(root), env=env)
    return PluginProcess(Runtime(pod, layout).spawn(pod.containers[0], None, ""))
