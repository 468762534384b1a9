"""`doctor` on the whole real node: see docs/real-node.md."""
