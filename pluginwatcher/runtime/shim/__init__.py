"""The small program that stands between us and each command, as a container runtime's shim does.

It runs in an interpreter of its own, with only the standard library, so that it alone enters
namespaces. It starts once for each command, so it imports as little as it can.
"""
