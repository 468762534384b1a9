"""A plugin type of your own."""

import asyncio
import tempfile

from fakeplugin import FakePlugin
from pluginwatcher import Kubelet, Refusal


class Printers:
    async def validate(self, plugin):
        if "v1" not in plugin.versions:
            raise Refusal(f"printers speak v1, not {plugin.versions}")

    async def register(self, plugin):
        print("hello", plugin.name)

    async def deregister(self, plugin):
        print("goodbye", plugin.name)


async def main(root):
    async with Kubelet(root, handlers={"Printer": Printers()}) as kubelet:
        with FakePlugin("dra", root, type="Printer", name="laser", versions=["v1"]):
            async for event in kubelet.events():
                if event.kind == "registered":
                    break


with tempfile.TemporaryDirectory() as directory:
    asyncio.run(main(directory))
