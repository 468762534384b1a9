"""The rules that compare the nodes of a cluster, for `doctor --all-nodes`."""
