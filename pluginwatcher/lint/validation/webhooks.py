"""ValidatingWebhookConfigurations and MutatingWebhookConfigurations. No CEL is compiled."""

from pluginwatcher.lint.validation.invalid import (
    Invalid,
    Invalids,
    all_required,
    at_most,
    exactly_one,
    in_range,
    one_of,
    required,
    required_one_of,
    unique,
)
from pluginwatcher.lint.validation.names import DNS_1035_LABEL, QUALIFIED_NAME, Form, matching
from pluginwatcher.lint.validation.selectors import label_selector
from pluginwatcher.manifest.fields import Field
from pluginwatcher.model.text import quote
from pluginwatcher.model.validation import is_subdomain


def _is_path(text: str) -> bool:
    first, *steps = text.removesuffix("/").split("/")
    return not first and all(map(is_subdomain, steps))


_NAME = Form(
    "a domain of three or more parts",
    "a lower-case name such as claims.gpu.example.com",
    lambda text: is_subdomain(text) and text.count(".") >= 2,
)
_PATH = Form("a webhook's path", 'DNS subdomains with a "/" before each, as in /validate', _is_path)
_URL = Form(
    "a webhook's URL",
    "https://HOST/PATH, with no user, query or fragment",
    matching(r"(?i)https://[^/?#@\s]+(/[^?#]*)?\??#?"),
)


def webhook_configuration(source: Field) -> Invalids:
    webhooks = source["webhooks"].items()
    yield from unique(each["name"] for each in webhooks)
    for webhook in webhooks:
        yield from _NAME.required(webhook["name"])
        yield from one_of(webhook["failurePolicy"], "Fail", "Ignore")
        yield from one_of(webhook["matchPolicy"], "Equivalent", "Exact")
        yield from one_of(webhook["reinvocationPolicy"], "Never", "IfNeeded")
        yield from required_one_of(webhook["sideEffects"], "None", "NoneOnDryRun")
        yield from in_range(webhook["timeoutSeconds"], 1, 30)
        yield from label_selector(webhook["namespaceSelector"])
        yield from label_selector(webhook["objectSelector"])
        yield from _client(webhook["clientConfig"])
        yield from _review_versions(webhook["admissionReviewVersions"])
        yield from _conditions(webhook["matchConditions"])
        for rule in webhook["rules"].items():
            yield from _rule(rule)


def _client(client: Field) -> Invalids:
    yield from exactly_one(client, "service", "url")
    yield from _URL(client["url"])
    if service := client["service"]:
        yield from all_required(service, "name", "namespace")
        yield from in_range(service["port"], 1, 65535)
        yield from _PATH(service["path"])


def _review_versions(field: Field) -> Invalids:
    yield from unique(field.items())
    yield from DNS_1035_LABEL.items(field)
    if not {"v1", "v1beta1"} & set(field.texts()):
        yield Invalid(field, "has neither v1 nor v1beta1", "Write [v1].")


def _conditions(field: Field) -> Invalids:
    yield from at_most(field, 64)
    yield from unique(each["name"] for each in field.items())
    for condition in field.items():
        yield from QUALIFIED_NAME.required(condition["name"])
        yield from required(condition["expression"])


def _rule(rule: Field) -> Invalids:
    yield from all_required(rule, "operations", "apiGroups", "apiVersions", "resources")
    yield from one_of(rule["scope"], "Cluster", "Namespaced", "*")
    for operation in rule["operations"].items():
        yield from required_one_of(operation, "CREATE", "UPDATE", "DELETE", "CONNECT", "*")
    for key in ("operations", "apiGroups", "apiVersions"):
        if "*" in (texts := rule[key].texts()) and len(texts) > 1:
            yield Invalid(rule[key], 'has "*" beside other items', 'Write ["*"], or remove "*".')
    for item in (*rule["apiVersions"].items(), *rule["resources"].items()):
        if not item.text():
            yield Invalid(item, "is empty", "Remove it.")
    yield from _overlaps(rule["resources"])


def _overlaps(resources: Field) -> Invalids:
    """The server sees only some overlaps, and which ones depends on the order of the items."""
    texts = resources.texts()
    last_whole = next((text for text in reversed(texts) if "/" not in text), "*")
    earlier: set[str] = set()
    for item, text in zip(resources.items(), texts, strict=True):
        resource, slash, subresource = text.partition("/")
        wider = earlier & {f"{resource}/*", f"*/{subresource}"} if slash else set()
        if text != "*/*" and "*/*" in texts:
            wider = {"*/*"}
        elif text == last_whole != "*" and "*" in texts:
            wider = {"*"}
        if wider:
            yield Invalid(item, f"is already covered by {quote(min(wider))}", "Remove it.")
        earlier.add(text)
