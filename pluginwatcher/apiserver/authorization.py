"""Authorises a request as kube-apiserver does: by its verb and resource, and by who has sent it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.status import StatusError, Unserved
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.rbac import Access, Account, Rights
from pluginwatcher.model.release import Release

_VERBS = {
    "GET": "get",
    "HEAD": "get",
    "POST": "create",
    "PUT": "update",
    "PATCH": "patch",
    "DELETE": "delete",
}
_NAME_TERM = re.compile(r"(?:^|,)metadata\.name==?([^,/%]+)(?:,|$)")


def access_of(exchange: Exchange) -> Access:
    """What the request asks to do."""
    return access_to(exchange.method, exchange.path, exchange.params, is_watch=exchange.is_watch)


def access_to(
    method: str, path: Sequence[str], params: Mapping[str, str], *, is_watch: bool = False
) -> Access:
    match path:
        case ["api", _, *rest] if rest:
            group = ""
        case ["apis", group, _, *rest] if rest:
            pass
        case _:
            return Access(verb=method.lower(), path=f"/{'/'.join(path)}")
    verb, namespace = _VERBS.get(method, ""), ""
    if rest[0] == "watch" and rest[1:]:  # the old form of a watch's URL
        verb, *rest = rest
    if rest[0] == "namespaces" and rest[1:]:
        namespace = rest[1]
        rest = rest if rest[2:3] in ([], ["status"], ["finalize"]) else rest[2:]
    plural, name, subresource, *_ = *rest, "", ""
    if verb == "get" and not name:
        verb = "watch" if is_watch else "list"
        name = term[1] if (term := _NAME_TERM.search(params.get("fieldSelector", ""))) else ""
    elif verb == "delete" and not name:
        verb = "deletecollection"
    resource = f"{plural}/{subresource}".removesuffix("/")
    return Access(verb=verb, group=group, resource=resource, namespace=namespace, name=name)


@dataclass(frozen=True)
class Caller:
    """Who has sent a request. Without `rights` it is a command or a test, which may do anything."""

    rights: Rights | None = None
    on_unjudged: Callable[[Account, str], object] = lambda _account, _reason: None
    """Is told why, when an access is allowed only because that right is not judged."""
    on_lack: Callable[[Unserved], object] = lambda _: None
    """Is told if the request succeeds, but with less than a cluster would have answered."""

    def may(self, access: Access) -> bool:
        return not self.rights or self.rights.allows(access) or self.is_spared(access)

    def is_spared(self, access: Access) -> bool:
        """Whether it is let through only because that right is not judged, which is reported."""
        if not self.rights or self.rights.allows(access):
            return False
        if reason := self.rights.why_unjudged(access):
            self.on_unjudged(self.rights.account, reason)
        return bool(reason)

    def require(self, access: Access) -> None:
        """Raises the 403 of a real server, since clients and their users go by its words."""
        if self.may(access) or not self.rights:
            return
        cannot = f'User "{self.rights.account.user}" cannot {access.verb}'
        if access.path:
            raise StatusError(403, f'forbidden: {cannot} path "{access.path}"')
        what = f"{access.resource.partition('/')[0]}.{access.group}".removesuffix(".")
        what += f' "{access.name}"' if access.name else ""
        scope = f'in the namespace "{access.namespace}"'
        raise StatusError(
            403,
            f'{what} is forbidden: {cannot} resource "{access.resource}" in API group '
            f'"{access.group}" {scope if access.namespace else "at the cluster scope"}',
        )


def require_driver_rights(
    caller: Caller, request: Access, old: Object, new: Object, release: Release
) -> None:
    """From 1.36, to change a claim's status.devices takes a right for each device's driver.

    The claims here are all for the pod's own node, so either form of the verb will do.
    """
    before, after = (list(at(each, "status", "devices")) for each in (old, new))
    changed = [each for each in (*before, *after) if each not in before or each not in after]
    for driver in sorted({each["driver"] for each in changed}):
        access = replace(request, resource="resourceclaims/driver", name=driver)
        own, anywhere = (
            replace(access, verb=f"{node}-node:{request.verb}")
            for node in ("associated", "arbitrary")
        )
        has_right = not caller.rights or any(map(caller.rights.allows, (own, anywhere)))
        if not has_right and release.authorizes_device_status:
            try:
                caller.require(own)
            except StatusError as denial:
                raise StatusError(422, f"status.devices: Forbidden: {denial}") from None
