"""The sandbox's API server: either a small embedded one, or a proxy to a real one."""
