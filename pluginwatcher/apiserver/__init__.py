"""The sandbox's API server: a small test double, or a way through to a real one."""
