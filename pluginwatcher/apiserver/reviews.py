"""Answers the requests in which a client asks who it is, and what it or another account may do."""

from pluginwatcher.apiserver.authorization import Caller
from pluginwatcher.apiserver.status import StatusError, Unserved
from pluginwatcher.model.objects import Object, at
from pluginwatcher.model.rbac import CLUSTER_ADMIN, Access, Account, PolicyRule


def reviewed(review: Object, caller: Caller) -> Object:
    """The review with its status. It is not stored."""
    spec = at(review, "spec")
    status: Object
    match review["kind"]:
        case "SelfSubjectReview":
            status = {"userInfo": _user_info(caller)}
        case "SelfSubjectAccessReview":
            status = {"allowed": caller.may(_access(spec))}
        case "SelfSubjectRulesReview":
            status = _rules(spec, caller)
        case "SubjectAccessReview" | "LocalSubjectAccessReview" if _is_granted(spec, caller):
            status = {"allowed": True}
        case kind:
            raise Unserved(501, f"pluginwatcher's API server cannot answer this {kind}")
    return review | {"status": status}


def _user_info(caller: Caller) -> Object:
    if not caller.rights:
        return {"username": "pluginwatcher", "groups": ["system:masters", "system:authenticated"]}
    return {"username": caller.rights.account.user, "groups": caller.rights.account.groups}


def _access(spec: Object) -> Access:
    given, of_path = spec.get("resourceAttributes"), spec.get("nonResourceAttributes")
    if (given is None) == (of_path is None):
        raise StatusError(422, "give exactly one of resourceAttributes and nonResourceAttributes")
    if of_path is not None:
        return Access(verb=of_path.get("verb", ""), path=of_path.get("path", ""))
    keys = ("verb", "group", "namespace", "name", "resource", "subresource")
    verb, group, namespace, name, *parts = (at(spec, "resourceAttributes").get(k, "") for k in keys)
    resource = "/".join(parts).removesuffix("/")
    return Access(verb=verb, group=group, resource=resource, namespace=namespace, name=name)


def _is_granted(spec: Object, caller: Caller) -> bool:
    """The input can show that another account has a right, but not that it lacks one."""
    account, access = Account.of(spec.get("user", "")), _access(spec)
    subjects = (account, *at(spec, "groups"))
    bindings = caller.rights.bindings if caller.rights else ()
    return any(each.subject in subjects and each.allows(access) for each in bindings)


def _rules(spec: Object, caller: Caller) -> Object:
    if not (namespace := spec.get("namespace")):
        raise StatusError(400, "no namespace on request")
    rules = list(caller.rights.rules_in(namespace) if caller.rights else ())
    # Where rights are not judged, everything is served, and the answer must agree with that.
    if caller.may(Access(verb="*", group="*", resource="*", namespace=namespace)):
        rules += CLUSTER_ADMIN.rules
    return {
        "resourceRules": [_as_json(each) for each in rules if each.resources],
        "nonResourceRules": [_as_json(each) for each in rules if each.non_resource_urls],
        "incomplete": False,
    }


def _as_json(rule: PolicyRule) -> Object:
    fields = {
        "verbs": rule.verbs,
        "apiGroups": rule.api_groups,
        "resources": rule.resources,
        "resourceNames": rule.resource_names,
        "nonResourceURLs": rule.non_resource_urls,
    }
    return {name: values for name, values in fields.items() if values}
