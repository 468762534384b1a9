"""The rules that mean alike for a plugin, in the order in which one fault leads to the next.

Three modules fold an effect into its cause, each with what it can see: node/effects.py,
cluster/effects.py and cluster/monitors.py. They all take their terms from here.
"""

NODE_DOWN = ("runtime-down", "kubelet-down")
"""No plugin of the node can serve a new pod."""

POD_DOWN = ("crash-looping", "pod-not-running")
"""The plugin's pod is on the node, but does not work."""
NO_WORKING_POD = (*POD_DOWN, "pod-unscheduled")

NO_ENDPOINT = ("endpoint-dead", "endpoint-missing")
"""Nothing listens on the plugin's service socket."""

UNREGISTERED = ("not-published", "not-registered", "no-devices")
"""The kubelet has not registered the plugin."""

NOTHING_OFFERED = ("no-slices", "nothing-allocatable")
"""The plugin gives the node no device that a pod could get."""

ABSENT = (*UNREGISTERED, *NOTHING_OFFERED, "expected-missing")
"""The node lacks the plugin. These rules do not say why."""

POD_UNSERVED = ("mount-failing", "attach-failing", "allocation-failing", "prepare-failing")
"""The plugin fails a pod that uses it."""
POD_WAITING = (*POD_UNSERVED, "pod-waiting")
"""A pod waits for the plugin, which need not be at fault."""
