"""The command `fakeplugin`, with the modules that it would load only when it needs them."""

import ctypes  # noqa: F401
import locale  # noqa: F401

from fakeplugin.cli import main  # noqa: F401
