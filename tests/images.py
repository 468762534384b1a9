"""Builds image archives, in each layout that Docker and the OCI tools write."""

import gzip
import hashlib
import io
import json
import lzma
import re
import subprocess
import tarfile
from pathlib import Path

from pluginwatcher.runtime.images.archive import this_platform, zstd

ARCHITECTURE = this_platform().partition("/")[2]
COMPRESS = {"plain": bytes, "gzip": gzip.compress, "zstd": zstd.compress, "xz": lzma.compress}
MTIME = 1_700_000_000


def entry(name, type_=tarfile.REGTYPE, data=b"", mode=0o755, link="", uid=0, gid=0):
    member = tarfile.TarInfo(name)
    member.uid, member.gid = uid, gid
    member.type, member.mode, member.linkname = type_, mode, link
    member.size, member.mtime = len(data), MTIME
    return member, data


def file(name, data="", mode=0o644, **owners):
    return entry(name, data=data.encode() if isinstance(data, str) else data, mode=mode, **owners)


def directory(name, mode=0o755, **owners):
    return entry(name, tarfile.DIRTYPE, mode=mode, **owners)


def symlink(name, target):
    return entry(name, tarfile.SYMTYPE, link=str(target))


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, link=str(target))


def tar(*entries):
    with io.BytesIO() as packed:
        with tarfile.open(fileobj=packed, mode="w") as archive:
            for member, data in entries:
                archive.addfile(member, io.BytesIO(data))
        return packed.getvalue()


def libraries_of(*paths):
    return set(re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *paths], text=True)))


def program(path, name):
    """The entries for one of this machine's programs under another name, with its libraries."""
    places = {name: path} | {library: library for library in sorted(libraries_of(path))}
    return [file(place, Path(source).read_bytes(), 0o755) for place, source in places.items()]


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def configuration(layers, architecture=ARCHITECTURE, variant=None, **config):
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{sha256(layer)}" for layer in layers]}
    platform = {"os": "linux", "architecture": architecture, "variant": variant}
    return json.dumps(platform | {"config": config, "rootfs": rootfs}).encode()


class Layout:
    """An OCI layout in the making."""

    def __init__(self):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(self, data, media_type=None):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        self.files[f"blobs/sha256/{sha256(data)}"] = data
        typed = {"mediaType": f"application/vnd.oci.image.{media_type}"} if media_type else {}
        return {"digest": f"sha256:{sha256(data)}", "size": len(data)} | typed

    def image(self, *layers, compression="gzip", name=None, **config):
        layer_type = "layer.v1.tar" + ("" if compression == "plain" else f"+{compression}")
        manifest = {
            "schemaVersion": 2,
            "config": self.blob(configuration(layers, **config), "config.v1+json"),
            "layers": [self.blob(COMPRESS[compression](layer), layer_type) for layer in layers],
        }
        notes = {"annotations": {"io.containerd.image.name": name}} if name else {}
        return self.blob(manifest, "manifest.v1+json") | notes

    def pack(self, *manifests, prefix=""):
        files = {
            "index.json": json.dumps({"schemaVersion": 2, "manifests": manifests})
        } | self.files
        return tar(*(file(prefix + name, data) for name, data in files.items()))


def oci(*layers, **options):
    layout = Layout()
    return layout.pack(layout.image(*layers, **options))


def new_docker(*layers, compression="plain", **config):
    """From Docker 25: blobs, with a manifest.json beside an index that can be empty."""
    layout = Layout()
    blobs = [configuration(layers, **config), *map(COMPRESS[compression], layers)]
    first, *others = ["blobs/" + layout.blob(b)["digest"].replace(":", "/") for b in blobs]
    layout.files["manifest.json"] = json.dumps([{"Config": first, "Layers": others}])
    return layout.pack()


def old_docker(*layers, compression="plain", **config):
    """A directory for each layer. One that comes twice is a link to the first."""
    document = configuration(layers, **config)
    names = [f"{place:064x}/layer.tar" for place in range(len(layers))]
    entries = [
        symlink(name, f"../{names[layers.index(layer)]}")
        if layer in layers[:place]
        else file(name, COMPRESS[compression](layer))
        for place, (name, layer) in enumerate(zip(names, layers, strict=True))
    ]
    manifest = [{"Config": f"{sha256(document)}.json", "RepoTags": None, "Layers": names}]
    return tar(
        *entries,
        file(manifest[0]["Config"], document),
        file("manifest.json", json.dumps(manifest)),
    )
