"""The words in which programs complain of what they lack, or of what they are denied."""

import re

PATH = re.compile(r"(?:(?<![\w./-])|(?<=unix://))/[\w@+.-][\w@+.:/-]*")
DENIED = re.compile(r"(?i)permission denied|not permitted|\bE(ACCES|PERM)\b")
READ_ONLY = re.compile(r"(?i)read-only file system|\bEROFS\b")
ABSENT = re.compile(
    r"(?i)\bno\b|not ?(found|exist|present|available|a (char|block|socket))|n't (exist|find|open)"
    r"|\b(missing|empty|refused|waiting for|ENOENT|ECONNREFUSED|ENOTTY)\b|inappropriate ioctl"
    r"|(cannot|could not|unable to|failed to) (find|reach|connect|dial)"
)
"""A file is not there, or is not what it should be."""
NOT_REAL = re.compile(
    r"(?i)connection ?refused|ECONNREFUSED|inappropriate ioctl|ENOTTY|\[Errno 2\] [\w ]+$"
)
"""What is said of a socket or a device, by programs that do not name it."""
FAILURE = re.compile(r"(?i)\b(cannot|unable|must|invalid|required|fatal)\b|n't\b|fail|error")
SURVIVED = re.compile(
    r"(?i)^[WI]\d{4} |\b(warn(ing)?|info|debug|using|continuing|going on"
    r"|falling back|ignor\w+|skip\w*)\b"
)
OWN_MISTAKE = re.compile(
    r"(?i)flag provided|usage:|\b(unknown|unrecognized|invalid|unexpected|missing|required|no such)"
    r" (shorthand )?((flag|option|argument|command|value)s?\b(?<!invalid argument)|--?\w)"
    r"|(?<![\w/])-{0,2}[\w-]{1,40} (is required|must be set|is not set)"
    r"|\bKeyError\b|\binvalid config"
)
MAKES_A_SOCKET = re.compile(r"(?i)\blisten unix\b|\bbind(\(\))?: no such(?<!/bind: no such)")
DIALS = re.compile(r"(?i)dial|connect|\.sock")

_HARDWARE = r"(\w{1,30}[ -]){0,3}(device|gpu|accelerator|card|nic|adapter|hardware)s?"
NO_HARDWARE = re.compile(
    rf"(?i)\b(no|0) {_HARDWARE} (\w+ )?(found|detected|discovered|available|present)"
    r"(?!.{0,9} config)"
    rf"|\b(found|detected|discovered) (no|0) {_HARDWARE}\b|\b(gpu|hardware)s? not (found|detected)"
    r"|\bNVML\b.{0,200}(not|fail)|(fail|not).{0,200}\bNVML\b|device discovery strategy"
    r"|(locating|load|open).{0,200}\blib(nvidia|cuda)|\blib(nvidia|cuda).{0,200}(cannot|not found)"
)
FINDS_NOTHING = re.compile(
    r"(?i)\bno \w+s\b|\bno .{0,60}\b(found|detected|available)|not find any|found (no|0|nothing)\b"
)
NO_PRIVILEGE = re.compile(
    r"(?i)operation not permitted|\bEPERM\b|no such device\b(?! or)|unknown filesystem type"
    r"|\b(mount|losetup)\b.{0,200}(permission denied|superuser)|\bmodule \S+ not found"
    r"|(?<![\w/])/(sys|proc)/.{0,200}read-only file system|read-only file system: .?/(sys|proc)/"
)
RUNS_ON_THE_NODE = re.compile(r"(?i)\b(chroot|nsenter)\b.{0,200}(no such file|not found)")
CHANGES_IDS = re.compile(
    r"(?i)(chown|chgrp|ownership|\bset\w{0,3}(uid|gid|groups)|set (\w+ )?(groups|id)|switching to)"
    r".{0,200}(invalid argument|not permitted)|\bE(INVAL|PERM)\b.{0,60}chown"
)
INSPECTS_IDS = re.compile(
    r"(?i)\bowned by\b|\b(wrong|bad|invalid) owner|not (a member of|in) (the )?group"
)
