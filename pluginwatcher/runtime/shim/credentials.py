"""Gives a container's process its user, its groups and its capabilities, as runc does."""

import ctypes
import os

from pluginwatcher.runtime.shim.launch import Credentials
from pluginwatcher.runtime.shim.namespaces import libc, prctl, unshare_user

DAC_OVERRIDE, DAC_READ_SEARCH, SYS_ADMIN = 1, 2, 21
_PR_SET_DUMPABLE, _PR_SET_KEEPCAPS, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 8, 24, 38
_CAPABILITY_VERSION = 0x20080522


def is_almighty(credentials: Credentials) -> bool:
    """Whether no file's mode can stop it."""
    return credentials.uid == 0 and credentials.has(DAC_OVERRIDE)


def assume(credentials: Credentials, *, will_execute: bool) -> None:
    """A user other than root keeps its capabilities only until it has executed its program."""
    uid, gid = credentials.uid, credentials.gid
    if not credentials.is_real and (uid or gid):
        unshare_user(uid, gid)
    with open("/proc/sys/kernel/cap_last_cap", "rb") as last:
        for capability in range(int(last.read()) + 1):
            if not credentials.has(capability):
                prctl(_PR_CAPBSET_DROP, capability)
    if credentials.is_real:
        prctl(_PR_SET_KEEPCAPS, 1)
        os.setgroups(credentials.groups)
        os.setgid(gid)
        os.setuid(uid)
        prctl(_PR_SET_DUMPABLE, 1)  # or no hook could enter its namespaces
    _keep_only(credentials.capabilities if will_execute or uid == 0 else 0)
    if not credentials.allows_escalation:
        prctl(_PR_SET_NO_NEW_PRIVS, 1)


def _keep_only(capabilities: int) -> None:
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    libc("capget", header, sets)
    # The effective, permitted and inheritable sets of the first 32 capabilities, then of the rest.
    low, high = sets[1] & capabilities, sets[4] & capabilities >> 32
    sets[:] = [low, low, 0, high, high, 0]
    libc("capset", header, sets)
