"""`make bench`: the real kubelet and pluginwatcher, with the same plugins and API server."""
