"""The images of the table's containers, and one archive for containerd and `check` alike."""

import json
from dataclasses import dataclass, field

from tests.e2e.node.layers import PYTHON_PROGRAMS, launcher, layer, python_layer, shell_layer
from tests.images import Layout, directory, file, sha256

_NAMES = {
    "registrar": "sig-storage/csi-node-driver-registrar:v2.17.0",
    "liveness": "sig-storage/livenessprobe:v2.19.0",
}


@dataclass(frozen=True)
class Image:
    program: str
    """One of our Python programs, which is then the entrypoint, or else `shell`."""
    config: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)
    """By path: `text`, `mode`, `uid` and `gid`. A directory's path ends with a slash, and a
    file with no text is the program."""
    without: tuple = ()
    """Paths of the shared layers that it lacks."""
    tag: str = ""
    """In place of its usual one."""

    @property
    def reference(self):
        digest = sha256(json.dumps([self.config, self.files, self.without]).encode())
        name, _, tag = _NAMES.get(self.program, f"{self.program}:1.0").partition(":")
        return f"example.com/{digest[:8]}/{name}:{self.tag or tag}"

    def add_to(self, layout):
        layers, config = [shell_layer()], {"Env": ["PATH=/usr/bin:/bin"]}
        if self.program in PYTHON_PROGRAMS:
            layers.append(python_layer())
            config["Entrypoint"] = [f"/bin/{self.program}"]
        own = [self._entry(path, **details) for path, details in self.files.items()]
        own += [file("/.wh.".join(path[1:].rsplit("/", 1))) for path in self.without]
        layers += [layer(*own)] if own else []
        config |= self.config
        return layout.image(*layers, compression="plain", name=self.reference, **config)

    def _entry(self, path, text=None, **details):
        if path.endswith("/"):
            return directory(path.strip("/"), **details)
        return file(path[1:], launcher(self.program) if text is None else text, **details)


PAUSE = Image("shell", {"Entrypoint": ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]})


def archive(images):
    layout = Layout()
    distinct = {each.reference: each for each in images}
    return layout.pack(*[each.add_to(layout) for each in distinct.values()])
