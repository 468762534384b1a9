"""Says which change to the input would give an account a right that it lacks. This is pure."""

import json
from collections.abc import Iterator
from dataclasses import replace

from pluginwatcher.model.rbac import Access, Account, Binding, Rights


def advice(rights: Rights | None, access: Access, *, is_of_informer: bool = False) -> str:
    """The likeliest mistake in the input if there is one, and the rule that would allow it."""
    rule = rule_for(access, ["list", "watch"] if is_of_informer else [access.verb])
    if not rights:
        return f"Add the rule {rule} to a role that is bound to that account."
    if rights.allows(access):
        return "The input grants this right, but the cluster does not: apply the input's RBAC."
    roles = [
        each.role
        for each in rights.own_bindings
        if each.reaches(access) and each.role.place and not each.role.is_aggregated
    ]
    # The best place is a role that has rules for this resource already.
    roles.sort(key=lambda role: not any(access.resource in r.resources for r in role.rules))
    new_role = (
        f"a new {'Role' if access.namespace else 'ClusterRole'}, and bind that to the account"
    )
    addition = f"the rule {rule} to {roles[0] if roles else new_role}."
    if mistake := mistake_behind(rights, access):
        return f"{mistake}. Or add {addition}"
    for binding, account in _likeliest(_holders(rights, access)):
        return f"Add {addition} The account {account} has that right, by {binding}."
    return f"Add {addition}"


def mistake_behind(rights: Rights, access: Access) -> str:
    """A mistake other than a missing rule, if there is one. It may be behind other denials too."""
    return next(_mistakes(rights, access), "")


def _holders(rights: Rights, access: Access) -> list[tuple[Binding, Account]]:
    """The accounts of the input that have the right."""
    return [
        (each, each.subject)
        for each in rights.bindings
        if isinstance(each.subject, Account) and each.allows(access)
    ]


def rule_for(access: Access, verbs: list[str]) -> str:
    """As YAML on one line."""
    what = {"apiGroups": [access.group], "resources": [access.resource]}
    fields = ({"nonResourceURLs": [access.path]} if access.path else what) | {"verbs": verbs}
    return "{" + ", ".join(f"{key}: {json.dumps(each)}" for key, each in fields.items()) + "}"


def _mistakes(rights: Rights, access: Access) -> Iterator[str]:
    """The likeliest comes first."""
    own, others = rights.account, _holders(rights, access)
    for binding, account in others:
        if account.name == own.name and account != own:
            yield (
                f"That right goes to {account} by {binding}, but the pod is in {own.namespace}: "
                f"write namespace: {own.namespace} there"
            )
    for binding in rights.own_bindings:
        yield from _too_narrow(binding, access)
    if rights.unnamed_at and others:
        accounts = [account for _, account in _likeliest(others)]
        names = " or ".join(dict.fromkeys(each.name for each in accounts))
        is_apart = all(each.namespace != own.namespace for each in accounts)
        there = f" in {accounts[0].namespace}, and put the pod there" if is_apart else ""
        yield (
            f"The pod ({rights.unnamed_at}) has no serviceAccountName, so it runs as default. "
            f"Write serviceAccountName: {names}, which has that right{there}"
        )
    for role in () if rights.own_bindings else rights.unbound_roles_for(access):
        yield f"No binding names {role}, which has that right: bind it to {own}"
    if rights.unnamed_at:
        yield (
            f"The pod ({rights.unnamed_at}) has no serviceAccountName, so it runs as default: give "
            "it an account of its own, with that right"
        )


def _likeliest(others: list[tuple[Binding, Account]]) -> list[tuple[Binding, Account]]:
    """Charts name the account of a node's pod after the node, and another after the controller."""
    return [each for each in others if "controller" not in each[1].name][:3] or others[:3]


def _too_narrow(binding: Binding, access: Access) -> Iterator[str]:
    if binding.role.allows(access):
        needed = f"one in {access.namespace}" if access.namespace else "a ClusterRoleBinding"
        yield f"By {binding}, it has that right only in {binding.namespace}: it needs {needed}"
    for rule in binding.role.rules if binding.reaches(access) else ():
        if replace(rule, resource_names=()).allows(access):
            asked = f"is for {access.name}" if access.name else "names no object"
            yield (
                f"By {binding.role}, it has that right only for the resourceNames "
                f"{', '.join(rule.resource_names)}, but the request {asked}: widen that rule"
            )
