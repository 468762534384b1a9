import gzip
import io
import json
import os
import random
import stat
import subprocess
import tarfile

import pytest

from pluginwatcher import SetupError
from pluginwatcher.runtime.images import errors
from pluginwatcher.runtime.images.cache import load_image
from tests import images
from tests.images import Layout, directory, entry, file, hard_link, oci, symlink, tar

LAYOUTS = [oci, images.new_docker, images.old_docker]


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
    return sorted(path.name for path in cache.iterdir())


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
    "a path leads elsewhere once its link is replaced or hidden": (
        [
            [symlink("l", "a"), symlink("m", "a")],
            [file("l/1"), file("m/2"), symlink("l", "b"), file("l/3"), file(".wh.m"), file("m/4")],
        ],
        {"l": "-> b", "a/1": "", "a/2": "", "b/3": "", "m/4": ""},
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


@pytest.mark.parametrize("format_", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize("first_type", [tarfile.REGTYPE, tarfile.AREGTYPE], ids=["usual", "old"])
def test_every_tar_format_gives_the_same_files(saved, format_, first_type):
    """After a header of the old type, it is tarfile that reads the layer."""
    name = f"{'d' * 90}/{'é' * 40}"
    target = "t" if format_ == tarfile.USTAR_FORMAT else name
    entries = [entry("a", first_type), file(name, "x" * 513, uid=7), symlink("l", target)]
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w", format=format_) as packed:
        for member, data in entries:
            member.mtime += 0.5
            packed.addfile(member, io.BytesIO(data))
    image = load_image(saved(oci(layer.getvalue())))
    assert listing(image.root) == {"a": "", name: "x" * 513, "l": f"-> {target}"}
    assert json.loads(image.owners.read_text()) == [[f"/{name}", 7, 0, 0o644, ""]]
    fraction = 0.5 if format_ == tarfile.PAX_FORMAT else 0
    assert (image.root / name).stat().st_mtime == images.MTIME + fraction


@pytest.mark.parametrize("format_", ["gnu", "posix"])
def test_a_file_with_holes(saved, tmp_path, format_):
    with (tmp_path / "holes").open("w") as holes:
        holes.seek(2**20)
        holes.write("end")
    for name in ("before", "after"):
        (tmp_path / name).write_text(name)
    words = ["tar", "-c", "--sparse", f"--format={format_}", "before", "holes", "after"]
    root = load_image(saved(oci(subprocess.check_output(words, cwd=tmp_path)))).root
    assert listing(root) == {"before": "before", "holes": "\0" * 2**20 + "end", "after": "after"}


def test_a_layer_may_lack_its_closing_blocks(saved):
    assert listing(load_image(saved(oci(b"", tar(file("a", "x"))[:513]))).root) == {"a": "x"}


def test_a_layer_with_a_bad_header_is_refused_even_if_it_matches_its_digest(saved):
    layer = tar(file("first"), file("second"), file("third")).replace(b"second", b"broken")
    with pytest.raises(SetupError, match="a layer has an invalid tar header"):
        load_image(saved(oci(layer)))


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
    assert all(name.startswith(("image-", "layer-")) for name in unpacked(cache))


@pytest.fixture
def extracted(saved):
    """Writes an archive's files to a new folder."""

    def extract(data):
        (folder := (archive := saved(data)).with_suffix("")).mkdir()
        subprocess.run(["tar", "-C", folder, "-xf", archive], check=True)
        return folder

    return extract


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_may_be_a_folder(extracted, layout):
    first, second = tar(file("a", "1")), tar(file("a", "2"), file("b", "2"))
    folder = extracted(layout(first, second, first, compression="gzip"))
    assert listing(load_image(folder).root) == {"a": "1", "b": "2"}


def test_a_folders_blobs_may_be_links_but_must_be_whole_files(extracted, tmp_path):
    layer = tar(file("a"))
    folder = extracted(oci(layer, compression="plain"))
    (blob := folder / "blobs/sha256" / images.sha256(layer)).rename(real := tmp_path / "real")
    blob.symlink_to(real)
    assert listing(load_image(folder).root) == {"a": ""}
    real.write_bytes(layer[:-1])
    with pytest.raises(SetupError, match=r"truncated.* is too short"):
        load_image(folder)
    real.unlink()
    os.mkfifo(real)
    with pytest.raises(SetupError, match="it lacks"):
        load_image(folder)


def test_a_folders_manifest_names_no_file_outside(extracted, tmp_path):
    (tmp_path / "outside.json").write_bytes(images.configuration([]))
    for name in ("../outside.json", str(tmp_path / "outside.json")):
        manifest = json.dumps([{"Config": name, "Layers": []}])
        with pytest.raises(SetupError, match="it lacks"):
            load_image(extracted(tar(file("manifest.json", manifest))))


def test_a_tag_alone_picks_an_image_that_has_no_other_name(extracted):
    layout = Layout()
    index = [
        layout.image(tar(file(tag))) | {"annotations": {"org.opencontainers.image.ref.name": tag}}
        for tag in ("v1", "v2")
    ]
    folder = extracted(layout.pack(*index))
    assert listing(load_image(folder, "example.com/driver:v2").root) == {"v2": ""}
    with pytest.raises(SetupError, match="several images"):
        load_image(folder, "example.com/driver:v3")


@pytest.mark.parametrize("form", ["saved", "extracted"])
def test_an_index_gives_the_image_for_this_machine(request, form):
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
    assert listing(load_image(request.getfixturevalue(form)(data)).root) == {"ours": ""}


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
    with pytest.raises(SetupError, match="a folder with no index"):
        load_image(tmp_path)
    path = saved(oci())
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))
    with pytest.raises(SetupError, match="Set XDG_CACHE_HOME"):
        load_image(path)


def test_the_limits_count_every_layer(saved, cache, monkeypatch):
    monkeypatch.setattr(errors, "MAX_BYTES", 2**20)
    monkeypatch.setattr(errors, "MAX_ENTRIES", 20)
    half = tar(file("a", bytes(600_000)))
    for data in (oci(half, half), gzip.compress(tar(file("a", bytes(2**21))))):
        with pytest.raises(SetupError, match="unpacks to more than the limit"):
            load_image(saved(data))
    with pytest.raises(SetupError, match="limit of 20 files"):
        load_image(saved(oci(tar(file("a/" * 12 + "a")), tar(file("b/" * 12 + "b")))))
    assert unpacked(cache) == []


def test_the_limits_count_layers_that_are_cached(saved, monkeypatch):
    monkeypatch.setattr(errors, "MAX_BYTES", 2**20)
    halves = [tar(file(name, bytes(600_000))) for name in "ab"]
    for half in halves:
        load_image(saved(oci(half)))
    with pytest.raises(SetupError, match="unpacks to more than the limit"):
        load_image(saved(oci(*halves)))


def test_a_size_past_the_limit_is_refused_before_it_is_read(saved):
    member, _ = file("a")
    member.size = errors.MAX_BYTES + 1
    with pytest.raises(SetupError, match="limit of 16 GiB"):
        load_image(saved(oci(member.tobuf())))
