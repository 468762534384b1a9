"""Kubernetes' role-based access control: what the roles and bindings let one account do.

The end-to-end tests compare it with a real server's SubjectAccessReview.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

GROUP = "rbac.authorization.k8s.io"
ACCOUNT_PREFIX = "system:serviceaccount:"
ACCOUNTS_GROUP = "system:serviceaccounts"


@dataclass(frozen=True, kw_only=True)
class Access:
    """What a request asks to do. It has either a resource or a path."""

    verb: str
    group: str = ""
    resource: str = ""
    """With its subresource, as in nodes/status."""
    namespace: str = ""
    name: str = ""
    path: str = ""

    def __str__(self) -> str:
        """It leaves out the object's name, which may differ from one run to the next."""
        group = f" of {self.group}" if self.group else ""
        scope = f" in the namespace {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.resource or self.path}{group}{scope}"


@dataclass(frozen=True, kw_only=True)
class PolicyRule:
    verbs: tuple[str, ...]
    api_groups: tuple[str, ...] = ()
    resources: tuple[str, ...] = ()
    resource_names: tuple[str, ...] = ()
    non_resource_urls: tuple[str, ...] = ()

    def allows(self, access: Access) -> bool:
        if not {"*", access.verb} & {*self.verbs}:
            return False
        if access.path:
            return any(
                access.path.startswith(url.rstrip("*")) if url.endswith("*") else access.path == url
                for url in self.non_resource_urls
            )
        subresource = access.resource.partition("/")[2]
        spellings = {"*", access.resource, f"*/{subresource}" if subresource else "*"}
        return bool(
            {"*", access.group} & {*self.api_groups}
            and spellings & {*self.resources}
            and (not self.resource_names or access.name in self.resource_names)
        )


@dataclass(frozen=True, kw_only=True)
class Role:
    """A Role or a ClusterRole."""

    kind: str
    name: str
    namespace: str = ""
    rules: tuple[PolicyRule, ...] = ()
    is_known: bool = True
    """False if it may have more rules than these."""
    is_aggregated: bool = False
    place: str = ""
    """Its file and line, if the input has it."""

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}" + (f" ({self.place})" if self.place else "")

    def allows(self, access: Access) -> bool:
        return any(rule.allows(access) for rule in self.rules)


@dataclass(frozen=True)
class Account:
    namespace: str
    name: str

    @classmethod
    def of(cls, user: str) -> "Account | None":
        """The ServiceAccount that has this user name, if it is the name of one."""
        parts = user.removeprefix(ACCOUNT_PREFIX).split(":")
        return cls(*parts) if user.startswith(ACCOUNT_PREFIX) and len(parts) == 2 else None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def user(self) -> str:
        return f"{ACCOUNT_PREFIX}{self.namespace}:{self.name}"

    @property
    def groups(self) -> tuple[str, ...]:
        return ACCOUNTS_GROUP, f"{ACCOUNTS_GROUP}:{self.namespace}", "system:authenticated"


@dataclass(frozen=True, kw_only=True)
class Binding:
    """One subject of a RoleBinding or a ClusterRoleBinding. It is an account or a group."""

    name: str
    role: Role
    subject: Account | str
    namespace: str = ""
    """Empty for a ClusterRoleBinding."""
    place: str = ""
    """The file and line of the subject, if the input has it."""

    def __str__(self) -> str:
        kind = "RoleBinding" if self.namespace else "ClusterRoleBinding"
        return f"the {kind} {self.name} ({self.place})"

    def binds(self, account: Account) -> bool:
        return self.subject in (account, *account.groups)

    def reaches(self, access: Access) -> bool:
        return self.namespace in ("", access.namespace)

    def allows(self, access: Access) -> bool:
        return self.reaches(access) and self.role.allows(access)


CLUSTER_ADMIN = Role(
    kind="ClusterRole",
    name="cluster-admin",
    rules=(
        PolicyRule(verbs=("*",), api_groups=("*",), resources=("*",)),
        PolicyRule(verbs=("*",), non_resource_urls=("*",)),
    ),
)
_OPEN_PATHS = (
    "/api /api/* /apis /apis/* /healthz /livez /readyz /openapi /openapi/* /version /version/ "
    "/.well-known/openid-configuration /.well-known/openid-configuration/ "
    "/openid/v1/jwks /openid/v1/jwks/"
)
RULES_OF_EVERY_ACCOUNT = (
    PolicyRule(verbs=("get",), non_resource_urls=tuple(_OPEN_PATHS.split())),
    PolicyRule(
        verbs=("create",),
        api_groups=("authorization.k8s.io",),
        resources=("selfsubjectaccessreviews", "selfsubjectrulesreviews"),
    ),
    PolicyRule(
        verbs=("create",), api_groups=("authentication.k8s.io",), resources=("selfsubjectreviews",)
    ),
)
"""What a new cluster's own bindings allow."""


def needs_a_right(access: Access) -> bool:
    return not any(rule.allows(access) for rule in RULES_OF_EVERY_ACCOUNT)


@dataclass(frozen=True, kw_only=True)
class Rights:
    """A pod's account, with all the roles and bindings of its input."""

    account: Account
    roles: tuple[Role, ...] = ()
    bindings: tuple[Binding, ...] = ()
    elsewhere: str = ""
    """Why the account may have bindings that the input does not show."""
    unnamed_at: str = ""
    """The file and line of the pod's spec, if that has no serviceAccountName."""

    @cached_property
    def own_bindings(self) -> list[Binding]:
        return [each for each in self.bindings if each.binds(self.account)]

    def allows(self, access: Access) -> bool:
        """Whether the roles that we know allow it."""
        return not needs_a_right(access) or any(each.allows(access) for each in self.own_bindings)

    def why_unjudged(self, access: Access) -> str:
        """Why a cluster may allow it although no role that we know does, if there is a reason."""
        for binding in self.own_bindings:
            if not binding.role.is_known and binding.reaches(access):
                reason = f"{binding} names {binding.role}, whose rules the input does not hold"
                for role in self.unbound_roles_for(access)[:1]:
                    reason += f" (it may mean {role}, which no binding names)"
                return reason
        return self.elsewhere

    def unbound_roles_for(self, access: Access) -> list[Role]:
        """The roles that would allow it, but that no binding names."""
        bound = {each.role for each in self.bindings}
        near = (each for each in self.roles if each.namespace in ("", access.namespace))
        return [each for each in near if each not in bound and each.allows(access)]

    @property
    def unjudged_scopes(self) -> set[str]:
        """The namespaces in which it may have unknown rights. "" stands for the whole cluster."""
        unknown = {each.namespace for each in self.own_bindings if not each.role.is_known}
        return {""} if self.elsewhere else unknown

    def rules_in(self, namespace: str) -> Iterator[PolicyRule]:
        yield from RULES_OF_EVERY_ACCOUNT
        for binding in self.own_bindings:
            if binding.namespace in ("", namespace):
                yield from binding.role.rules
