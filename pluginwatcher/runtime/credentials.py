"""What a node can give a container of the user and the capabilities that it asks for."""

import posixpath
import stat

from pluginwatcher.model.podspec import Container
from pluginwatcher.model.security import CAPABILITIES, DEFAULT_CAPABILITIES, User
from pluginwatcher.runtime.node import Node
from pluginwatcher.runtime.shim import owners
from pluginwatcher.runtime.shim.launch import Credentials


def credentials_of(container: Container, node: Node) -> Credentials:
    security, user = container.security, container.user
    capabilities, allows_escalation = security.capabilities, security.allows_escalation
    if not node.has_user_namespace:  # with MKNOD, it could make a device for the machine's disk
        capabilities, allows_escalation = capabilities & DEFAULT_CAPABILITIES - {"MKNOD"}, False
    is_real = has_real_ids(container, node)
    if not is_real and user.uid and program_gains_rights(container):
        user = User()  # only real ids could show how far it gains, so we deny it nothing
    bits = sum(1 << CAPABILITIES.index(name) for name in capabilities)
    return Credentials(user.uid, user.gid, user.groups, bits, allows_escalation, is_real)


def has_real_ids(container: Container, node: Node) -> bool:
    return node.has_ids([container.user.uid], container.user.groups)


def program_gains_rights(container: Container) -> bool:
    """Whether its image has made its program set-user-ID, or has given it capabilities."""
    rows = owners.read(container.image_owners) if container.image_owners else []
    names = set(map(posixpath.basename, (*container.command, *container.args[:1])))
    return container.security.allows_escalation and any(
        posixpath.basename(path) in names and (mode & stat.S_ISUID or capabilities)
        for path, _, _, mode, capabilities in rows
    )
