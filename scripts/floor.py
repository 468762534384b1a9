"""Print pip constraints that hold each runtime library at the oldest release that we declare."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirement in [*project["dependencies"], *project["optional-dependencies"]["node"]]:
    if not (found := re.match(r"([\w.-]+)(?:\[.*\])?>=([\d.]+)", requirement)):
        raise SystemExit(f"{requirement} names no oldest release")
    print(f"{found[1]}=={found[2]}")
