"""Small PodSpecs, and a node on which to run them."""

import asyncio
import os
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from pluginwatcher.host.layout import DEFAULT_ROOT, Layout, private_root
from pluginwatcher.model.podspec import Container, PodSpec, Volume, VolumeMount
from pluginwatcher.runtime.node import Node
from pluginwatcher.runtime.node_files import NodeFiles
from pluginwatcher.sandbox.pod import Pod

# The child prints the word. By then it has dropped the shell's handler, so SIGTERM ends both.
IDLE = "trap 'exit 0' TERM; (echo idle; exec sleep 600) & wait"


def sh(script, *mounts, name="main", **fields):
    return Container(name=name, command=("/bin/sh", "-c", script), mounts=mounts, **fields)


def host(path, at, type_="", **fields):
    volume = Volume(name=f"v{path.replace('/', '-')}", host_path=path, host_path_type=type_)
    return VolumeMount(volume=volume, path=at, **fields)


def empty(at, **fields):
    return VolumeMount(volume=Volume(name="scratch", kind="emptyDir"), path=at, **fields)


def isolated(*containers, **fields):
    return PodSpec(containers=containers, uid="uid", isolation="containers", **fields)


class RunningNode:
    def __init__(self, node, stack):
        self.node, self.layout, self._stack = node, node.layout, stack

    async def start(self, spec):
        pod = Pod(spec, self.layout, lambda: None, node=self.node)
        self._stack.push_async_callback(pod.close)
        await pod.start()
        return pod

    async def output(self, *containers, **fields):
        """What a pod has printed when a container first exits."""
        pod = await self.start(isolated(*containers, **fields))
        await eventually(pod, lambda: pod.exits)
        await pod.close()
        return list(pod.exits[0].output)

    def path(self, on_node):
        return Path(self.layout.locate(on_node))


@asynccontextmanager
async def new_node(pod_root=DEFAULT_ROOT, files=None):
    async with AsyncExitStack() as stack:
        root, others = (Path(stack.enter_context(private_root())) for _ in range(2))
        os.mkdir(root / "device-plugins")
        layout = Layout(root, root / "device-plugins", pod_root, others / "node")
        node = Node(layout, NodeFiles.read(files))
        stack.push_async_callback(node.stop)
        await node.start()
        yield RunningNode(node, stack)


async def eventually(pod, condition):
    """Output makes no event, so this polls."""
    for _ in range(3000):
        assert not pod.failure, pod.failure
        if condition():
            return
        await asyncio.sleep(0.01)
    raise AssertionError(f"{pod.exits}\n{pod.events}\n{pod.last_output()}")


def skip_ahead(seconds):
    """Move the loop's clock on, so that a deadline passes when the test says, and not by load."""
    loop = asyncio.get_running_loop()
    earlier = loop.time
    loop.time = lambda: earlier() + seconds


async def printed(pod, line, count=1):
    """A line with no container's name in front is one of the first main container's."""
    first = next(each.name for each in pod.spec.containers if each.role == "main")
    line = line if line.startswith("[") else f"[{first}] {line}"
    await eventually(pod, lambda: pod.last_output().count(line) >= count)
