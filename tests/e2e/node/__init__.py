"""A whole real node, and a table of manifests on which `check` must agree with it."""
