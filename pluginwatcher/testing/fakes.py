"""Makes a test's fake plugins. Those of DRA get the API server only once a test needs it."""

from typing import Any

from fakeplugin import FakePlugin
from fakeplugin.spec import DRA_SETTINGS
from pluginwatcher.sandbox.sandbox import Sandbox
from pluginwatcher.testing.background import Background


class Fakes:
    def __init__(self, sandbox: Sandbox, background: Background) -> None:
        self._sandbox, self._background = sandbox, background
        self._unconnected: list[FakePlugin] = []

    def make(self, kind: str, settings: dict[str, Any]) -> FakePlugin:
        if any(settings.get(name) for name in DRA_SETTINGS):
            settings = self._dra_settings() | settings
        fake = FakePlugin(kind, self._sandbox.layout.root, **settings)
        if kind == "dra":
            self._unconnected.append(fake)
        return fake

    def connect_to_api(self) -> None:
        while self._unconnected:
            self._unconnected.pop().publish(**self._dra_settings())

    def _dra_settings(self) -> dict[str, Any]:
        """Asking for the kubeconfig starts the API server."""
        kubeconfig = self._background.run(self._sandbox.kubeconfig())
        values = (kubeconfig, self._sandbox.cdi_dir, self._sandbox.kubelet.state.name)
        return dict(zip(DRA_SETTINGS, map(str, values), strict=True))
