"""The main step of action.yml: split the input `args`, and become `check --format github`.

A shell could split it only with `eval`, which would also run whatever it holds.
"""

import os
import shlex
import sys
from pathlib import Path

from pluginwatcher.cli.failures import exit_2_on_errors
from pluginwatcher.cli.github import publishing_errors
from pluginwatcher.model.errors import SetupError

if __name__ == "__main__":
    with exit_2_on_errors(), publishing_errors():
        try:
            words = shlex.split(sys.argv[1].replace("\\\n", ""))
        except ValueError as error:
            raise SetupError(f"cannot split the input args: {error}") from None
        program = Path(sys.executable).with_name("pluginwatcher")
        os.execv(program, [program, "check", "--format=github", *words])
