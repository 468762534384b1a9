"""`make pins`: write constraints.txt again, with the newest releases that pyproject.toml allows.

With --check, change nothing and ask no registry, but fail if the file lacks a pin that is needed.
"""

import json
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PINS = Path("constraints.txt")
PYTHONS = ("3.11", "3.12", "3.13", "3.14", "3.15")
NPM_PACKAGE = "@grpc/grpc-js@1"
FLOOR, NPM = "# floor: ", "# npm: "
"""These start the lines that the Makefile reads. To pip they are comments."""
HEADER = """\
# The release of each package that make, the tests, the image and the action install.
# `make pins` writes this file. CONTRIBUTING.md says when to run it.
"""


def needs_of(pyproject: dict) -> list[str]:
    """All that is installed anywhere, including what pip installs to build the project."""
    project = pyproject["project"]
    lists = [pyproject["build-system"]["requires"], project["dependencies"]]
    lists += [*project["optional-dependencies"].values(), *pyproject["dependency-groups"].values()]
    return [need for each in lists for need in each if Requirement(need).name != project["name"]]


def floor_needs_of(pyproject: dict) -> list[str]:
    """What `make floor` installs: the oldest release of each runtime library, and the tests'."""
    project, oldest = pyproject["project"], []
    for need in [*project["dependencies"], *project["optional-dependencies"]["node"]]:
        if not (found := re.match(r"([\w.-]+(?:\[.*\])?)>=([\d.]+)", need)):
            raise SystemExit(f"{need} names no oldest release")
        oldest.append(f"{found[1]}=={found[2]}")
    building = [*pyproject["build-system"]["requires"], *pyproject["dependency-groups"]["editable"]]
    return [*oldest, *project["optional-dependencies"]["test"], *building]


def resolve(needs: Iterable[str], python: str, *options: str) -> list[str]:
    """Only wheels are taken, since a source archive would bring build tools that have no pins."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", f"--python-version={python}"]
    command += ["--only-binary=:all:", "--no-header", "--no-annotate", "--refresh", *options]
    done = subprocess.run(command, input="\n".join(needs), capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"Cannot pin the packages for Python {python}:\n{done.stderr}")
    return done.stdout.splitlines()


def resolve_npm() -> list[str]:
    with tempfile.TemporaryDirectory() as prefix:
        command = ["npm", "install", "--package-lock-only", "--loglevel=error", NPM_PACKAGE]
        subprocess.run([*command, "--prefix", "."], cwd=prefix, check=True)
        locked = json.loads(Path(prefix, "package-lock.json").read_text())["packages"]
    paths = {path.removeprefix("node_modules/"): each for path, each in locked.items() if path}
    if nested := [path for path in paths if "node_modules" in path]:
        raise SystemExit(f"A flat list cannot pin two releases of one npm package: {nested[0]}")
    return [f"{name}@{each['version']}" for name, each in paths.items()]


def renewed(pyproject: dict) -> str:
    pins = resolve(needs_of(pyproject), PYTHONS[0], "--universal")
    for python in PYTHONS:  # a universal resolution does not ask for a wheel for each Python
        resolve(pins, python)
    floor = resolve(floor_needs_of(pyproject), PYTHONS[0])
    lines = [*pins, "", "# `make floor` takes these instead.", *(FLOOR + each for each in floor)]
    lines += ["", "# `make e2e` takes these from npm.", *(NPM + each for each in resolve_npm())]
    return "\n".join([HEADER, *lines, ""])


def installed_needs(name: str, version: str) -> list[str]:
    """What a release needs in turn. Without a registry, that is known only if it is installed."""
    found = (each for each in metadata.distributions(name=name) if each.version == version)
    return [need for each in found for need in each.requires or ()]


def unpinned(
    needs: Iterable[str],
    pins: Iterable[str],
    python: str,
    needs_in_turn: Callable[[str, str], list[str]] = installed_needs,
) -> Iterator[str]:
    """Each need, direct or not, that no exact pin meets on this Python."""

    def applies(requirement: Requirement, extras: Iterable[str] = ()) -> bool:
        versions = {"python_version": python, "python_full_version": f"{python}.0"}
        environments = (versions | {"extra": extra} for extra in ("", *extras))
        return not requirement.marker or any(map(requirement.marker.evaluate, environments))

    pinned = {
        canonicalize_name(pin.name): each.version
        for pin in filter(applies, map(Requirement, pins))
        for each in pin.specifier
        if each.operator == "==" and "*" not in each.version
    }
    ahead, seen = set(filter(applies, map(Requirement, needs))), set()
    while ahead:
        seen.add(need := ahead.pop())
        version = pinned.get(canonicalize_name(need.name))
        if version is None or version not in need.specifier:
            yield str(need)
        else:
            further = map(Requirement, needs_in_turn(need.name, version))
            ahead |= {each for each in further if applies(each, need.extras)} - seen


def lacking(pyproject: dict, text: str) -> list[str]:
    lines = text.splitlines()
    pins = [line for line in lines if line and not line.startswith("#")]
    floor = [line.removeprefix(FLOOR) for line in lines if line.startswith(FLOOR)]
    usual = {need for python in PYTHONS for need in unpinned(needs_of(pyproject), pins, python)}
    of_floor = unpinned(floor_needs_of(pyproject), floor, PYTHONS[0])
    return sorted([*usual, *(f"{need} for `make floor`" for need in of_floor)])


if __name__ == "__main__":
    declared = tomllib.loads(Path("pyproject.toml").read_text())
    if "--check" not in sys.argv:
        PINS.write_text(renewed(declared))
    elif missing := lacking(declared, PINS.read_text()):
        sys.exit(f"{PINS} has no pin that fits, so run `make pins`: {', '.join(missing)}")
