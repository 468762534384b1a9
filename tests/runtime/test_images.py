import gzip
import os
import random
import stat
import subprocess
import sys
import tarfile

import pytest

from pluginwatcher import SetupError
from pluginwatcher.runtime.images import layers
from pluginwatcher.runtime.images.cache import load_image
from tests import images
from tests.images import Layout, directory, entry, file, hard_link, oci, symlink, tar
from tests.support import until

LAYOUTS = [oci, images.new_docker, images.old_docker]
LOAD = "import sys, pluginwatcher.runtime.images.cache as i; print(i.load_image(sys.argv[1]).root)"


def listing(root):
    """Each file's text, each link's target, and None for each empty directory."""
    found = {}
    for path in root.rglob("*"):
        name = str(path.relative_to(root))
        if path.is_symlink():
            found[name] = f"-> {os.readlink(path)}"
        elif not path.is_dir():
            found[name] = path.read_text()
        elif not any(path.iterdir()):
            found[name] = None
    return found


def unpacked(cache):
    return sorted(path.name for path in cache.iterdir() if path.name != "lock")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("inner", ["plain", "gzip", "zstd"])
@pytest.mark.parametrize("outer", images.COMPRESS)
def test_every_layout_and_compression_gives_the_same_image(saved, layout, inner, outer):
    first, second = tar(file("a", "1")), tar(file("a", "2"), file("b", "2"))
    config = {"Entrypoint": ["/a"], "Cmd": ["x"], "Env": ["A=b=c", "E="], "WorkingDir": "/w"}
    data = layout(first, second, first, compression=inner, **config)
    image = load_image(saved(images.COMPRESS[outer](data)))
    assert listing(image.root) == {"a": "1", "b": "2"}
    assert (image.entrypoint, image.cmd, image.working_dir) == (("/a",), ("x",), "/w")
    assert image.env == {"A": "b=c", "E": ""}


STACKS = {
    "a whiteout removes a file or a tree": (
        [[file("a"), file("d/e/f"), file("kept")], [file(".wh.a"), file(".wh.d"), file(".wh.no")]],
        {"kept": ""},
    ),
    "a whiteout spares its own layer": (
        [[file("d/old")], [file("a"), file("d/new"), file(".wh.a"), file(".wh.d")]],
        {"a": "", "d/new": ""},
    ),
    "an opaque directory, marked first": (
        [[file("d/old"), file("kept")], [file("d/.wh..wh..opq"), file("d/new")]],
        {"d/new": "", "kept": ""},
    ),
    "an opaque directory, marked last": (
        [[file("d/old"), file("d/e/old")], [file("d/e/new"), file("d/.wh..wh..opq")]],
        {"d/e/new": ""},
    ),
    "a whiteout removes a link, not its target": (
        [[file("d/a"), symlink("l", "d")], [file(".wh.l")]],
        {"d/a": ""},
    ),
    "a whiteout under a directory that has just been replaced": (
        [
            [file("a/x"), file("b/x"), file("c/x")],
            [file("a"), file("a/.wh.x"), symlink("b", "c"), file("b/.wh.x")],
        ],
        {"a": "", "b": "-> c", "c/x": ""},
    ),
    "directories merge": (
        [[file("./d/a")], [directory("./"), directory("d/"), file("/d/b")]],
        {"d/a": "", "d/b": ""},
    ),
    "each kind replaces another": (
        [
            [file("a/x"), file("b"), symlink("c", "a"), symlink("d", "e"), file("e", "old")],
            [file("a"), directory("b"), directory("c"), file("d", "new")],
        ],
        {"a": "", "b": None, "c": None, "d": "new", "e": "old"},
    ),
    "links lead where they would in the container": (
        [
            [directory("usr/bin"), symlink("bin", "/usr/bin"), symlink("usr/sbin", "../bin")],
            [file("bin/a"), file("usr/sbin/b")],
        ],
        {"bin": "-> /usr/bin", "usr/sbin": "-> ../bin", "usr/bin/a": "", "usr/bin/b": ""},
    ),
    "a hard link keeps what it was linked to": (
        [[file("a", "old"), hard_link("b", "a")], [hard_link("c", "/a"), file("a", "new")]],
        {"a": "new", "b": "old", "c": "old"},
    ),
    "device nodes and pipes are left out": (
        [[file("dev/null")], [entry("dev/null", tarfile.CHRTYPE), entry("p", tarfile.FIFOTYPE)]],
        {"dev": None},
    ),
    "names of any length and encoding": (
        [[file("é" * 120 + "/\udcff")]],
        {"é" * 120 + "/\udcff": ""},
    ),
    "no layer at all": ([], {}),
}


@pytest.mark.parametrize(("stack_", "expected"), STACKS.values(), ids=STACKS)
def test_layers(saved, stack_, expected):
    assert listing(load_image(saved(oci(*(tar(*layer) for layer in stack_)))).root) == expected


def test_a_layer_may_lack_its_closing_blocks(saved):
    assert listing(load_image(saved(oci(b"", tar(file("a", "x"))[:513]))).root) == {"a": "x"}


def test_modes_need_no_root_and_give_no_privilege(saved, cache):
    first = tar(
        directory("d", 0o2555),
        file("d/su", mode=0o6755),
        file("d/x", mode=0),
        directory("t", 0o1777),
    )
    root = load_image(saved(oci(first, tar(hard_link("d/su2", "d/su"))))).root
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in root.rglob("*")}
    assert modes == {"d": 0o755, "su": 0o755, "su2": 0o755, "x": 0o400, "t": 0o1777}
    assert (root / "d/su").samefile(root / "d/su2")
    assert (root / "d/su").stat().st_mtime == images.MTIME
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700


def test_nothing_outside_its_folder_is_touched(saved, tmp_path, cache):
    outside = tmp_path / "outside"
    outside.mkdir(0o750)
    (outside / "secret").write_text("mine")

    def state():
        paths = [outside, *outside.iterdir()]
        return [(path, path.stat().st_mode, path.stat().st_ctime_ns) for path in paths]

    before = state()
    # Enough to climb from the cache to tmp_path, from wherever in it a file is put.
    climbs = ["../" * count + "outside" for count in range(4, 8)]
    for way in [str(outside), *climbs]:
        links = tar(symlink("dir", way), symlink("file", f"{way}/secret"), symlink("via", "dir"))
        for top in (way, "dir", "via"):
            for last in (
                file(f"{top}/secret", "theirs", 0o777),
                file(f"{top}/new"),
                file(f"{top}/.wh.secret"),
                file(f"{top}/.wh..wh..opq"),
                file(f"{top}/.wh..."),
                directory(f"{top}/.", 0o777),
                file("file", "theirs"),
                hard_link("copy", "file"),
            ):
                load_image(saved(oci(links, tar(last))))
            with pytest.raises(SetupError, match="which is no file of the image"):
                load_image(saved(oci(links, tar(hard_link("copy", f"{top}/secret")))))
    assert state() == before
    assert all(name.startswith("sha256-") for name in unpacked(cache))


def test_an_index_gives_the_image_for_this_machine(saved):
    layout = Layout()
    index = [
        layout.image(tar(file("attestation")), architecture="unknown"),
        layout.image(tar(file("foreign")), architecture="mips"),
        {"digest": "sha256:" + "0" * 64},
        layout.blob({"config": layout.blob({}), "layers": []}),
        layout.image(tar(file("newer")), variant="v3"),
        layout.image(tar(file("ours"))),
    ]
    data = layout.pack(layout.blob({"manifests": index}), prefix="./")
    assert listing(load_image(saved(data)).root) == {"ours": ""}


def test_the_containers_image_name_picks_one_of_several(saved):
    layout = Layout()
    names = ["docker.io/library/driver:latest", "example.com/driver:v2", "example.com/proxy:v1"]
    path = saved(layout.pack(*(layout.image(tar(file("is", n)), name=n) for n in names)))
    for wanted, name in zip(["driver", "mirror:5000/driver:v2", "proxy:v9"], names, strict=True):
        assert listing(load_image(path, wanted).root) == {"is": name}
    with pytest.raises(SetupError, match=r"several images.*driver:latest.*driver:v2"):
        load_image(path, "driver:v3")


def test_an_archive_can_come_through_a_pipe(saved):
    path = saved(oci(tar(file("a"))))
    with subprocess.Popen(["cat", path], stdout=subprocess.PIPE) as cat:
        assert listing(load_image(f"/dev/fd/{cat.stdout.fileno()}").root) == {"a": ""}


def swapped(old, new):
    data = oci(tar(file("a", "genuine")), compression="plain", Cmd=["honest"])
    assert data.count(old) == 1
    return data.replace(old, new)


def with_header_of(size):
    member, data = file("a")
    member.pax_headers = {"comment": "x" * size}
    return oci(tar((member, data)))


BAD = {
    "empty": (lambda: b"", "not an image archive"),
    "text": (lambda: b"FROM scratch\n" * 100, "not an image archive"),
    "compressed text": (lambda: gzip.compress(b"FROM scratch\n"), "not an image archive"),
    "docker export": (lambda: tar(file("bin/sh")), "not an image archive.*docker save"),
    "another manifest": (lambda: tar(file("manifest.json", '{"a": 1}')), "not an image's"),
    "no JSON": (lambda: tar(file("index.json", "{")), "damaged"),
    "deep JSON": (lambda: tar(file("index.json", "[" * 100_000)), "damaged"),
    "long JSON": (lambda: tar(file("index.json", " " * 5 * 2**20)), "limit of 4 MiB"),
    "no image": (lambda: Layout().pack(), "holds no image"),
    "many manifests": (lambda: Layout().pack(*[{"digest": "a:b"}] * 1001), "1,000 manifests"),
    "a bad entrypoint": (lambda: oci(Entrypoint=[1]), "not an image's"),
    "an empty architecture": (lambda: oci(architecture=""), "names no architecture"),
    "no architecture": (lambda: oci(architecture=None), "names no architecture"),
    "another architecture": (lambda: oci(architecture="mips"), "is for linux/mips, but this"),
    "a changed layer": (lambda: swapped(b"genuine", b"changed"), "layer 1 does not match"),
    "a changed config": (lambda: swapped(b"honest", b"forged"), "does not match its digest"),
    "a layer that is no tar": (lambda: oci(b"text" * 500), "damaged"),
    "a loop": (lambda: oci(tar(symlink("a", "a"), file("a/b"))), "loop of links"),
    "deep": (lambda: oci(tar(file("a/" * 201 + "b"))), "limit of 200 levels"),
    "a null byte": (lambda: oci(tar(file("..\0" + "a" * 100))), "has a null byte"),
    "a long name": (lambda: oci(tar(file("a" * 300))), "too long"),
    "a huge header": (lambda: with_header_of(5 * 2**20), "header over the limit of 4 MiB"),
}


@pytest.mark.parametrize(("make", "message"), BAD.values(), ids=BAD)
def test_a_bad_archive_is_refused_and_leaves_nothing(saved, cache, make, message):
    with pytest.raises(SetupError, match=f"cannot use the image .*image-0.tar: .*{message}"):
        load_image(saved(make()))
    assert unpacked(cache) == []


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("outer", images.COMPRESS)
def test_a_truncated_archive_is_refused_even_if_its_image_is_cached(saved, layout, outer):
    whole = images.COMPRESS[outer](layout(tar(file("a", random.Random(0).randbytes(3000)))))
    load_image(saved(whole))
    for size in range(512, len(whole.rstrip(b"\0")) - 1, 512):
        with pytest.raises(SetupError, match=r"truncated|not an image archive"):
            load_image(saved(whole[:size]))


def test_what_is_no_file_is_explained(tmp_path, cache, saved, monkeypatch):
    with pytest.raises(SetupError, match="never pulled"):
        load_image("example.com/driver:v1")
    with pytest.raises(SetupError, match="it is a directory"):
        load_image(tmp_path)
    path = saved(oci())
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    with pytest.raises(SetupError, match="Set XDG_CACHE_HOME"):
        load_image(path)


def test_the_limits_count_every_layer(saved, cache, monkeypatch):
    monkeypatch.setattr(layers, "MAX_BYTES", 2**20)
    monkeypatch.setattr(layers, "MAX_ENTRIES", 20)
    half = tar(file("a", bytes(600_000)))
    for data in (oci(half, half), gzip.compress(tar(file("a", bytes(2**21))))):
        with pytest.raises(SetupError, match="unpacks to more than the limit"):
            load_image(saved(data))
    with pytest.raises(SetupError, match="limit of 20 files"):
        load_image(saved(oci(tar(file("a/" * 12 + "a")), tar(file("b/" * 12 + "b")))))
    assert unpacked(cache) == []


def test_a_size_past_the_limit_is_refused_before_it_is_read(saved):
    member, _ = file("a")
    member.size = layers.MAX_BYTES + 1
    with pytest.raises(SetupError, match="limit of 16 GiB"):
        load_image(saved(oci(member.tobuf())))


def test_the_cache_goes_by_digest_not_by_file(saved, cache):
    layer = tar(file("a", "1"))
    path = saved(oci(layer))
    root = load_image(path).root
    assert root.parent == cache / f"sha256-{images.sha256(images.configuration([layer]))}"
    inode = (root / "a").stat().st_ino
    assert (load_image(saved(images.old_docker(layer))).root / "a").stat().st_ino == inode
    path.write_bytes(oci(tar(file("a", "2"))))
    assert listing(load_image(path).root) == {"a": "2"}


@pytest.mark.slow
def test_runs_that_race_after_a_killed_one_get_the_whole_image(saved, cache):
    expected = {f"d/{number}": str(number) for number in range(4000)}
    words = [sys.executable, "-c", LOAD, saved(oci(tar(*map(file, expected, expected.values()))))]
    with subprocess.Popen(words) as killed:
        until(lambda: (cache / "partial/2").exists() or killed.poll() is not None)
        killed.kill()
    racers = [subprocess.Popen(words, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    roots = {racer.communicate()[0].strip() for racer in racers}
    (name,) = unpacked(cache)
    assert roots == {str(cache / name / "root")}
    assert listing(cache / name / "root") == expected
