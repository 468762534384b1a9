"""Reads a pod's rights from the roles and bindings of the input, and says if they can be judged."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from pluginwatcher.manifest import Manifests
from pluginwatcher.manifest.fields import Field
from pluginwatcher.manifest.namespaces import namespace_of
from pluginwatcher.manifest.workloads import Workload
from pluginwatcher.model import rbac
from pluginwatcher.model.rbac import Account, Binding, PolicyRule, Rights, Role

_Key = tuple[str, str, str]
"""An object's kind, namespace and name."""

_BOOTSTRAPPED = {"kubernetes.io/bootstrapping": "rbac-defaults"}
_LABELS_OF_BUILT_IN_ROLES = (
    _BOOTSTRAPPED,
    *(
        _BOOTSTRAPPED | {f"{rbac.GROUP}/aggregate-to-{role}": "true"}
        for role in ("admin", "edit", "view")
    ),
)


def rights_of(workload: Workload, manifests: Manifests) -> Rights:
    account = Account(namespace_of(workload, manifests), workload.service_account)
    roles = _roles(_by_key(manifests, "Role", account.namespace))
    sources = _by_key(manifests, "RoleBinding", account.namespace)
    bindings = [each for key in sources for each in _bindings(key, sources[key], roles)]
    is_named = workload.pod["serviceAccountName"].text() or workload.pod["serviceAccount"].text()
    rights = Rights(
        account=account,
        roles=tuple(roles.values()),
        bindings=tuple(bindings),
        unnamed_at="" if is_named else _place(workload.pod),
    )
    if not (roles or sources):
        return replace(rights, elsewhere="the input has no roles or bindings")
    return replace(rights, elsewhere=_what_is_elsewhere(rights, manifests))


def _what_is_elsewhere(rights: Rights, manifests: Manifests) -> str:
    # An input may hold only the controller's RBAC, and leave the node's to another file. But no
    # other file is needed to make the account `default`, so nothing suggests that there is one.
    names = {each["metadata"]["name"].text() for each in manifests.of_kind("ServiceAccount")}
    names |= {each.subject.name for each in rights.bindings if isinstance(each.subject, Account)}
    if rights.account.name not in (*names, "default"):
        return f"the input neither makes nor binds the account {rights.account.name}"
    return ""


def _by_key(manifests: Manifests, kind: str, default_namespace: str) -> dict[_Key, Field]:
    """The objects of this kind and of its cluster-wide twin. A later copy replaces an earlier."""
    found = {}
    for each in (*manifests.of_kind(kind), *manifests.of_kind(f"Cluster{kind}")):
        if each["apiVersion"].text() == f"{rbac.GROUP}/v1":
            metadata, is_namespaced = each["metadata"], each["kind"].text() == kind
            namespace = metadata["namespace"].text(default_namespace) if is_namespaced else ""
            found[each["kind"].text(), namespace, metadata["name"].text()] = each
    return found


def _roles(sources: Mapping[_Key, Field]) -> dict[_Key, Role]:
    labels = {
        key: each["metadata"]["labels"].text_entries()
        for key, each in sources.items()
        if key[0] == "ClusterRole"
    }
    selectors = {
        key: found
        for key in labels
        if (found := sources[key]["aggregationRule"]["clusterRoleSelectors"].items())
    }
    selected = {
        key: [other for other in labels if other != key and any_selects(found, labels[other])]
        for key, found in selectors.items()
    }
    open_ended = {
        key
        for key, found in selectors.items()
        if not selected[key] or any(any_selects(found, each) for each in _LABELS_OF_BUILT_IN_ROLES)
    }
    # A controller overwrites the rules of an aggregated role with those of the roles it selects.
    written = {
        key: [] if key in selected else [_rule(rule) for rule in each["rules"].items()]
        for key, each in sources.items()
    }
    roles = {}
    for key, source in sources.items():
        parts = _reachable(key, selected)
        roles[key] = Role(
            kind=key[0],
            namespace=key[1],
            name=key[2],
            rules=tuple(rule for part in parts for rule in written[part]),
            is_known=open_ended.isdisjoint(parts),
            is_aggregated=key in selected,
            place=_place(source),
        )
    return roles


def _reachable(start: _Key, selected: Mapping[_Key, list[_Key]]) -> list[_Key]:
    """A role, the roles that it selects, those that they select, and so on."""
    found, seen = [start], {start}
    for key in found:
        found += [each for each in selected.get(key, ()) if each not in seen]
        seen.update(selected.get(key, ()))
    return found


def any_selects(selectors: list[Field], labels: Mapping[str, str]) -> bool:
    def holds(expression: Field) -> bool:
        value, operator = labels.get(expression["key"].text()), expression["operator"].text()
        if operator in ("In", "NotIn"):
            return (value in expression["values"].texts()) == (operator == "In")
        return (value is not None) == (operator == "Exists")

    return any(
        each["matchLabels"].text_entries().items() <= labels.items()
        and all(map(holds, each["matchExpressions"].items()))
        for each in selectors
    )


def _rule(source: Field) -> PolicyRule:
    return PolicyRule(
        verbs=source["verbs"].texts(),
        api_groups=source["apiGroups"].texts(),
        resources=source["resources"].texts(),
        resource_names=source["resourceNames"].texts(),
        non_resource_urls=source["nonResourceURLs"].texts(),
    )


def _bindings(key: _Key, source: Field, roles: Mapping[_Key, Role]) -> Iterator[Binding]:
    _, namespace, name = key
    kind, role_name = source["roleRef"]["kind"].text(), source["roleRef"]["name"].text()
    role = roles.get((kind, namespace if kind == "Role" else "", role_name))
    if not role and (kind, role_name) == (rbac.CLUSTER_ADMIN.kind, rbac.CLUSTER_ADMIN.name):
        role = rbac.CLUSTER_ADMIN
    role = role or Role(kind=kind, name=role_name, is_known=False)
    for each in source["subjects"].items():
        subjects: dict[str, Account | str | None] = {
            "ServiceAccount": Account(each["namespace"].text(namespace), each["name"].text()),
            "User": Account.of(each["name"].text()),
            "Group": each["name"].text(),
        }
        if subject := subjects.get(each["kind"].text()):
            place = _place(each["namespace"] or each)
            yield Binding(name=name, namespace=namespace, role=role, subject=subject, place=place)


def _place(source: Field) -> str:
    return f"{source.file}:{source.line}"
