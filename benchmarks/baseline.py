"""The earlier commit of ours that the measurements are compared with. `make bench` installs it."""

from tests.e2e.subjects import Watcher
from tests.support import CHECKOUT

COMMIT = "1bf0ab8"
PYTHON = str(CHECKOUT / f".tools/baseline-{COMMIT}/bin/python")


class BaselineWatcher(Watcher):
    command = (PYTHON, "-P", "-m", "pluginwatcher")
