"""The image cache shares layers, keeps its bound, mends itself, and makes no run wait."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from pluginwatcher import SetupError
from pluginwatcher.runtime.forks import Forker
from pluginwatcher.runtime.images.cache import load_image
from tests import images
from tests.images import directory, file, hard_link, oci, symlink, tar
from tests.runtime.test_images import listing, unpacked
from tests.sandbox.test_privileges import as_nobody
from tests.support import until

BOUND = "PLUGINWATCHER_IMAGE_CACHE_SIZE"
BASE = tar(file("d/a", "base"), file("d/b", "more"), symlink("l", "d"), directory("empty"))
TOP = tar(file("top", "top", uid=1))
FILES = {"d/a": "base", "d/b": "more", "l": "-> d", "empty": None, "top": "top"}
LOAD = """
import os, sys
from pluginwatcher import SetupError
from pluginwatcher.runtime.images.cache import load_image

def interrupt(event, arguments):
    if event == os.environ.get("AT") and str(arguments[0]).endswith("1"):
        if "layer-" in str(arguments[0]) or event == "os.remove":
            del os.environ["AT"]
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))

sys.addaudithook(interrupt)
for path in sys.argv[1:]:
    try:
        print(*sorted(os.listdir(load_image(path).root)))
    except SetupError as error:
        print(error)
"""
"""Lists each image. It may signal itself as it writes, links or removes a layer's second file."""


def load_apart(*paths, prefix=(), **variables):
    words = [*prefix, sys.executable, "-c", LOAD, *paths]
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True, env=os.environ | variables)


def kinds(cache):
    return [name.partition("-")[0] for name in unpacked(cache)]


def large(name, kilobytes=300):
    return tar(file(name, bytes(kilobytes * 1000)))


def cached(cache):
    """The top-level files of all the images."""
    return {path.name for path in cache.glob("image-*/root/*")}


def disk_use(cache):
    return int(subprocess.check_output(["du", "-sB1", cache]).split()[0])


def test_the_cache_goes_by_digest_not_by_file(saved):
    root = load_image(path := saved(oci(BASE, TOP))).root
    assert load_image(saved(images.old_docker(BASE, TOP))).root == root
    path.write_bytes(oci(tar(file("a", "2"))))
    assert listing(load_image(path).root) == {"a": "2"}


def test_a_rebuild_adds_only_its_new_layer(saved, cache):
    first = load_image(saved(oci(large("base", 1000), TOP)))
    before = disk_use(cache)
    second = load_image(saved(oci(large("base", 1000), tar(file("new")), compression="zstd")))
    assert (first.root / "base").samefile(second.root / "base")
    assert disk_use(cache) - before < 100_000


def test_what_one_image_does_over_a_layer_changes_no_other(saved):
    first = load_image(saved(oci(BASE, TOP)))
    changes = tar(hard_link("h", "d/a"), file("l/.wh..wh..opq"), file("top", "new", 0o777))
    second = load_image(saved(oci(BASE, TOP, changes)))
    assert listing(second.root) == {
        "h": "base",
        "d": None,
        "l": "-> d",
        "empty": None,
        "top": "new",
    }
    assert load_image(saved(oci(BASE, TOP))) == first
    assert listing(first.root) == FILES


def test_a_layer_that_has_another_layers_digest_is_not_kept(saved, cache):
    genuine = oci(BASE, TOP, compression="plain")
    with pytest.raises(SetupError, match="layer 1 does not match"):
        load_image(saved(genuine.replace(b"base", b"fake")))
    assert unpacked(cache) == []
    assert listing(load_image(saved(genuine)).root) == FILES


def test_a_file_may_have_more_names_than_the_file_system_allows(saved, cache, tmp_path):
    """On ext4, which allows 65,000. Elsewhere the image simply gets more links."""
    content = load_image(saved(oci(BASE))).root / "d/a"
    for number in range(65_000 - content.stat().st_nlink):
        os.link(content, f"{tmp_path}/{number}")
    root = load_image(saved(oci(BASE, tar(hard_link("h", "d/a"))))).root
    assert (root / "h").read_text() == "base"
    assert (root / "h").samefile(root / "d/a")


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def overwrite(path):
    path.write_bytes(b"x" * path.stat().st_size)
    os.utime(path, (1, 1))


DAMAGE = {
    "removed": (remove, os.path.lexists),
    "truncated": (lambda path: os.truncate(path, 1), os.path.isfile),
    "overwritten": (overwrite, os.path.isfile),
    "given another mode": (lambda path: path.chmod(0o711), os.path.isfile),
    "added to": (lambda path: (path / "added").touch(), os.path.isdir),
}


@pytest.mark.parametrize(("damage", "applies"), DAMAGE.values(), ids=DAMAGE)
def test_damage_to_any_part_of_the_cache_is_mended(saved, cache, damage, applies):
    paths = [saved(oci(BASE, TOP)), saved(oci(BASE, TOP, Cmd=["other"]))]

    def parts():
        shutil.rmtree(cache, ignore_errors=True)
        load_image(paths[0])
        return [cache, *filter(applies, sorted(cache.rglob("*")))][not applies(cache) :]

    for place in range(len(parts())):
        damage(part := parts()[place])
        for image in map(load_image, paths):
            assert listing(image.root) == FILES, part
            assert (image.root / "top").stat().st_mode & 0o777 == 0o644, part
            assert "/top" in image.owners.read_text(), part
        assert kinds(cache).count("image") == 2, part


def test_a_damaged_image_is_mended_beside_a_run_that_still_uses_it(saved, cache):
    running = load_image(path := saved(oci(BASE, TOP)))
    (running.root / "top").unlink()
    assert listing(load_image(path).root) == FILES
    assert (running.root / "d/a").read_text() == "base"
    del running
    load_image(path)
    assert kinds(cache) == ["image", "layer", "layer"]


def test_the_image_that_was_used_longest_ago_is_pruned_first(saved, cache, monkeypatch):
    monkeypatch.setenv(BOUND, "1100k")
    paths = {name: saved(oci(large("base"), large(name))) for name in "abc"}
    for second, name in enumerate("ab"):
        os.utime(load_image(paths[name]).root.parent, (second, second))
    load_image(paths["a"])
    load_image(paths["c"])
    assert cached(cache) == {"base", "a", "c"}
    assert disk_use(cache) < 1_100_000


def test_the_bound_counts_a_deleted_layer_that_an_image_still_links_to(saved, cache, monkeypatch):
    monkeypatch.setenv(BOUND, "500k")
    load_image(saved(oci(large("a"))))
    shutil.rmtree(*cache.glob("layer-*"))
    load_image(saved(oci(large("b"))))
    assert cached(cache) == {"b"}


def test_an_image_over_the_bound_stays_until_another_is_used(saved, cache, monkeypatch):
    monkeypatch.setenv(BOUND, "100k")
    inode = (load_image(saved(oci(large("base"), TOP))).root / "base").stat().st_ino
    os.link(*cache.glob("image-*/root/base"), cache / "so that the inode is not used again")
    assert (load_image(saved(oci(large("base")))).root / "base").stat().st_ino == inode
    load_image(saved(oci(TOP)))
    assert (cached(cache), kinds(cache)[:-1]) == ({"top"}, ["image", "layer"])


def test_pruning_spares_what_is_in_use_and_what_is_not_ours(saved, cache, monkeypatch, tmp_path):
    monkeypatch.setenv(BOUND, "0")
    running = load_image(saved(oci(BASE, TOP)))
    like_ours = f"layer-sha256-{'0' * 64}-0000000"
    theirs = [cache / "notes", cache / "image-mine/a", cache / f"{like_ours}1", tmp_path / "d/a"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("theirs")
    (link := cache / f"{like_ours}2").symlink_to(tmp_path / "d")
    assert load_apart(saved(oci(large("a"))), saved(oci(large("b")))).communicate()[0] == "a\nb\n"
    assert listing(running.root) == FILES
    assert "a" not in cached(cache)
    assert all(path.exists() for path in [*theirs, link])


@pytest.mark.parametrize("text", ["5GB", "-1", "much", "Gi"])
def test_a_bound_that_is_no_size_is_refused(saved, monkeypatch, text):
    monkeypatch.setenv(BOUND, text)
    with pytest.raises(SetupError, match=f"{BOUND} is .*{text}.*such as 500Mi"):
        load_image(saved(oci()))


@pytest.mark.parametrize("event", ["open", "os.link", "os.remove"])
def test_a_killed_run_does_no_harm_and_what_it_left_is_pruned(saved, cache, event):
    path = saved(oci(BASE, TOP))
    variables = {"AT": event, "SIGNAL": str(signal.SIGKILL.value), BOUND: "0"}
    with load_apart(path, saved(oci()), **variables) as killed:
        assert killed.wait() == -signal.SIGKILL
    assert listing(load_image(path).root) == FILES
    assert kinds(cache) == ["image", "layer", "layer"]


@pytest.mark.parametrize("event", ["open", "os.link"])
def test_no_run_waits_for_one_that_has_stopped_and_one_copy_is_kept(saved, cache, event):
    same = saved(oci(BASE, TOP))
    with load_apart(same, AT=event, SIGNAL=str(signal.SIGSTOP.value)) as stopped:
        assert os.WIFSTOPPED(os.waitpid(stopped.pid, os.WUNTRACED)[1])
        try:
            assert "d/a" in listing(load_image(saved(oci(BASE))).root)
            assert listing(load_image(same).root) == FILES
        finally:
            stopped.send_signal(signal.SIGCONT)
        assert stopped.communicate()[0] == "d empty l top\n"
    assert kinds(cache) == ["image", "image", "layer", "layer"]


def test_on_a_full_disk_unused_images_make_room(saved, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=500k none "$0" && "$@" && find "$0" -type f'
    paths = [saved(oci(layer)) for layer in (large("a"), large("b"), large("c", 600))]
    prefix = ["unshare", "-rm", "sh", "-c", script, disk]
    output = load_apart(*paths, prefix=prefix, XDG_CACHE_HOME=str(disk)).communicate()[0]
    first, second, error = output.splitlines()
    assert (first, second) == ("a", "b")
    assert f"no room for it in the cache, {disk}/" in error


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_a_first_run_under_sudo_leaves_the_cache_to_its_user(saved, tmp_path):
    (home := tmp_path / "home").mkdir()
    os.chown(home, 65534, 65534)
    (home / "image.tar").write_bytes(oci(TOP))
    # The user cannot pass pytest's directories, so it finds its home in another place.
    moved = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /mnt && exec "$@"', home]
    for prefix, sudo_uid in ((moved, "65534"), ([*moved, *as_nobody()], "")):
        variables = {"HOME": "/mnt", "XDG_CACHE_HOME": "", "SUDO_UID": sudo_uid}
        assert load_apart("/mnt/image.tar", prefix=prefix, **variables).communicate()[0] == "top\n"
    assert sorted(path.stat().st_uid for path in home.rglob("root/top")) == [0, 65534]


@pytest.fixture
def old_image(cache):
    """The caches of both earlier formats, and a file of an image in the first."""
    digest = f"sha256-{'a' * 64}"
    own = f"v2/user-{os.geteuid()}"
    for folder in (f"v1/{digest}", "v1/partial", f"v2/{digest}/root", f"{own}/{digest}/root"):
        (cache.parent / folder).mkdir(parents=True)
        (cache.parent / folder / "file").touch()
    (cache.parent / "v1/lock").touch()
    return cache.parent / "v1" / digest / "file"


def test_old_caches_are_reclaimed_except_for_what_is_not_ours(saved, cache, old_image):
    (cache.parent / "v2/notes").touch()
    path = saved(oci())
    # Another test's check may end just as its environment is read, and so put this off.
    until(lambda: load_image(path) and os.listdir(cache.parent / "v2") == ["notes"])
    until(lambda: load_image(path) and unpacked(cache.parent) == ["v2", "v3"])


@contextmanager
def python(code, *words, **variables):
    """A process that has run this code, and waits."""
    command = [sys.executable, "-c", f"{code}\nprint(flush=True); open(0).read()", *words]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | variables, **pipes) as process:
        assert process.stdout.readline()
        yield


@pytest.mark.parametrize(
    "run",
    [("", "check", "--image=driver=a.tar"), (f"import {Forker.__module__} as f; _ = f.Forker()",)],
    ids=["check", "fixture"],
)
def test_an_old_cache_stays_while_an_old_release_may_be_using_it(saved, old_image, tmp_path, run):
    path = saved(oci())
    with python(*run):
        load_image(path)
        assert old_image.exists()
    with python(*run, XDG_CACHE_HOME=str(tmp_path / "elsewhere")):
        until(lambda: load_image(path) and not old_image.exists())


def test_an_old_cache_stays_while_an_old_release_unpacks(saved, cache, old_image):
    with (cache.parent / "v1/lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        load_image(saved(oci()))
    assert old_image.exists()
    assert (cache.parent / "v1/partial/file").exists()
