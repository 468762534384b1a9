"""pyproject.toml declares exactly the libraries that the source imports."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support import CHECKOUT

PACKAGES = ("pluginwatcher", "fakeplugin")
LOADED_BY_THEM = {"pytest"}
"""pytest imports our plugin, so whoever uses that has it already."""


def imported_modules():
    for package in PACKAGES:
        for path in (CHECKOUT / package).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name.partition(".")[0] for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module.partition(".")[0]


def name_in(requirement):
    return re.sub(r"[_.]", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def test_what_is_imported_is_declared_and_the_reverse():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    declared = set(map(name_in, project["dependencies"] + project["optional-dependencies"]["node"]))
    foreign = set(imported_modules()) - {*sys.stdlib_module_names, *PACKAGES, *LOADED_BY_THEM}
    foreign -= {"compression"}  # in the standard library since 3.14, which needs no backport
    installed = packages_distributions() | {"backports": ["backports.zstd"]}
    providers = {module: set(map(name_in, installed.get(module, ()))) for module in foreign}
    assert [module for module, names in providers.items() if not names & declared] == []
    assert declared - set().union(*providers.values()) == set()
