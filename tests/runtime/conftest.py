from tests.sandbox.conftest import cache, node, saved

__all__ = ["cache", "node", "saved"]
