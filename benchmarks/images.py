"""What an image costs: its first unpacking beside `tar -x`, a warm start, and a rebuild."""

import gzip
import json
import os
import random
import resource
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from tests.images import configuration, directory, file, sha256, tar

FILES, MEGABYTES, LAYERS = 50_000, 620, 4
TOP_MEGABYTES = 20
"""The top layer is one program, which a rebuild changes."""
REPEATS = 3
_LOAD = "import sys; from pluginwatcher.runtime.images import cache; cache.load_image(sys.argv[1])"

Cost = tuple[float, float, float]
"""Seconds on the clock, seconds of CPU, and megabytes of disk."""


def _content(rng: random.Random, size: int) -> bytes:
    """It compresses to about half, as programs do."""
    return rng.randbytes(size // 2).hex().encode()


def _lower_layers() -> Iterator[bytes]:
    """Most files are small and a few are large, with ten in each directory."""
    rng = random.Random(0)
    weights = [rng.lognormvariate(0, 1.8) for _ in range(FILES - 1)]
    scale = (MEGABYTES - TOP_MEGABYTES) * 1e6 / sum(weights)
    for layer in range(LAYERS):
        entries = []
        for number, weight in enumerate(weights[layer::LAYERS]):
            folder = f"usr/lib/layer-{layer}/package-{number // 200}/part-{number // 10}"
            entries += [directory(folder)] if number % 10 == 0 else []
            entries.append(file(f"{folder}/file-{number}.so", _content(rng, int(weight * scale))))
        yield tar(*entries)


def _top_layer(build: int) -> bytes:
    return tar(file("driver", _content(random.Random(build), TOP_MEGABYTES * 10**6), 0o755))


def _save(folder: Path, layers: Sequence[bytes], stored: Sequence[Path]) -> Path:
    """An archive as `docker save` writes it, of layers that are stored in `folder`."""
    config = configuration(layers)
    manifest = {"Config": f"{sha256(config)}.json", "Layers": [path.name for path in stored]}
    (folder / manifest["Config"]).write_bytes(config)
    (folder / "manifest.json").write_text(json.dumps([manifest]))
    archive = stored[-1].with_suffix(".image")
    names = ["manifest.json", manifest["Config"], *manifest["Layers"]]
    subprocess.run(["tar", "-C", folder, "-cf", archive, *names], check=True)
    return archive


def _cost(target: Path, *commands: Sequence[str | Path]) -> Cost:
    def cpu_and_disk() -> tuple[float, float]:
        size = int(subprocess.check_output(["du", "-sB1", target]).split()[0])
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), size / 1e6

    target.mkdir(exist_ok=True)
    os.sync()
    cpu, disk = cpu_and_disk()
    started = time.perf_counter()
    for command in commands:
        subprocess.run(command, check=True, env=os.environ | {"XDG_CACHE_HOME": str(target)})
    wall = time.perf_counter() - started
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    return wall, cpu, cpu_and_disk()[1] - disk


def measure(folder: Path, layers: Sequence[bytes], compression: str) -> dict[str, Cost]:
    """The last two layers are two builds of the top one. Ours includes the start of Python."""
    stored = [folder / f"{compression}-{number}.layer" for number in range(len(layers))]
    for path, layer in zip(stored, layers, strict=True):
        path.write_bytes(gzip.compress(layer, 1) if compression == "gzip" else layer)
    first = _save(folder, layers[:-1], stored[:-1])
    rebuilt = _save(folder, [*layers[:-2], layers[-1]], [*stored[:-2], stored[-1]])
    rounds = []
    for repeat in range(REPEATS):
        theirs, ours = (folder / f"{compression}-{who}-{repeat}" for who in ("tar", "cache"))
        extractions = [["tar", "-C", theirs, "-xf", path] for path in stored[:-1]]
        rounds.append(
            {
                "`tar -x`": _cost(theirs, *extractions),
                "First unpacking": _cost(ours, [sys.executable, "-c", _LOAD, first]),
                "Warm start": _cost(ours, [sys.executable, "-c", _LOAD, first]),
                "Rebuilt top layer": _cost(ours, [sys.executable, "-c", _LOAD, rebuilt]),
            }
        )
    return {
        title: tuple(map(median, zip(*(each[title] for each in rounds), strict=True)))
        for title in rounds[0]
    }


def print_table() -> None:
    layers = [*_lower_layers(), _top_layer(1), _top_layer(2)]
    print(f"| {FILES:,} files, {MEGABYTES} MB | Layers | Time | CPU | Disk added |")
    print("|---|---|---|---|---|")
    # Nothing is deleted before the end, since ext4 is slow to make files just after a deletion.
    with TemporaryDirectory() as folder:
        for compression in ("plain", "gzip"):
            costs = measure(Path(folder), layers, compression)
            tar_wall, tar_cpu, _ = costs["`tar -x`"]
            for title, (wall, cpu, disk) in costs.items():
                times = [f"{wall:.2f} s", f"{cpu:.2f} s"]
                if title == "First unpacking":
                    times[0] += f" ({wall / tar_wall:.1f}x)"
                    times[1] += f" ({cpu / tar_cpu:.1f}x)"
                cells = [title, compression, *times, f"{disk:.0f} MB"]
                print("|", " | ".join(cells), "|", flush=True)
    print()
