"""The rules that need what was seen on one node's own machine."""
