"""`pluginwatcher check`: what a kubelet would do with a plugin, and why."""
