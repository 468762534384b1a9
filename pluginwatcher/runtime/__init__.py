"""Runs programs as a container runtime does: processes, namespaces, root files and images."""
