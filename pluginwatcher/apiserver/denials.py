"""The requests that a cluster would turn down too, because of how it and the input are set up.

A denial is read from a request and its answer alone, so it is the same whichever server answered.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

from pluginwatcher.apiserver.authorization import access_of
from pluginwatcher.apiserver.http import Exchange
from pluginwatcher.apiserver.request_path import RequestPath
from pluginwatcher.apiserver.resources import BUILT_IN, alternatives, lacks_version
from pluginwatcher.apiserver.status import StatusError, Unserved
from pluginwatcher.host.clock import now
from pluginwatcher.model.not_judged import API_VERSION, RIGHTS, NotJudged
from pluginwatcher.model.rbac import Access, Account, Rights
from pluginwatcher.model.rbac_advice import advice, mistake_behind
from pluginwatcher.model.release import Release
from pluginwatcher.model.text import printable

MAX_DENIALS = 50
"""How many different denials are kept."""

_BY_RBAC = re.compile(
    r'forbidden: User "(?P<user>[^"]*)" cannot (?P<verb>\S+) (resource "(?P<resource>[^"]*)"|path)'
)
_BY_POLICY = re.compile(
    r"ValidatingAdmissionPolicy '.*' .*denied request|admission webhook \".*\" denied the request"
)
_BY_SCHEMA = re.compile(" is invalid: |strict decoding error: ")


@dataclass(frozen=True, kw_only=True)
class Denial:
    by: Literal["rbac", "policy", "schema", "version"]
    """The account lacks the right, a policy or a CRD refuses, or the API version is not on."""
    access: Access
    version: str = ""
    """The API version, if that is what the server lacks."""
    offered: tuple[str, ...] = ()
    """The versions that the server has in its place."""
    can_be_turned_on: bool = False
    user: str = ""
    message: str = ""
    is_of_informer: bool = False
    """It is the list with which an informer of client-go begins, and which it repeats for ever."""
    rights: Rights | None = field(default=None, compare=False, repr=False)
    """What the input grants to the pod that sent it."""
    time: float = 0
    """When it was first denied."""

    @property
    def key(self) -> str:
        """Equal for the requests that differ only in the name of their object."""
        return f"{self.by} {self.user} {self.access} {self.version}"

    @property
    def cause(self) -> str:
        """Equal for the denials that one mistake in the input is behind."""
        if self.by == "rbac" and self.rights:
            return mistake_behind(self.rights, self.access) or self.key
        return self.key

    @property
    def account(self) -> str:
        account = Account.of(self.user)
        return f"the account {account}" if account else f"the user {self.user}"

    @property
    def advice(self) -> str:
        """How to mend it. That is empty where the server's own message must say so."""
        if self.by == "rbac":
            return advice(self.rights, self.access, is_of_informer=self.is_of_informer)
        if self.by in ("policy", "schema"):
            return ""
        group, offered = self.access.group, self.offered
        speak = f"Speak {group}/{offered[0]}" if offered else f"Do without this part of {group}"
        if not self.can_be_turned_on:
            return (
                f"{speak}, or choose the version by discovery. This release lacks {self.version}."
            )
        setting = f"--runtime-config={group}/{self.version}=true"
        return f"{speak}, or give {setting} to each cluster's kube-apiserver, and to check."

    def __str__(self) -> str:
        if self.by == "rbac":
            return f"{self.account} may not {self.access}"
        if self.by == "policy":
            return f"an admission policy does not let it {self.access}: {self.message}"
        if self.by == "schema":
            return f"the server refuses its request to {self.access}: {self.message}"
        api = f"{self.access.group}/{self.version}"
        asked = (
            f"to {self.access.verb} {self.access.resource} of" if self.access.resource else "for"
        )
        return f"it asks {asked} {api}, which the API server does not serve"


class Denials:
    """One sandbox's record of denials, and of the requests that a cluster might have denied."""

    def __init__(self, release: Release) -> None:
        self.not_judged: dict[str, NotJudged] = {}
        """Why such requests were served, by the account or the API version that they concern."""
        self._release = release
        self._denials: dict[str, Denial] = {}
        self._served: set[tuple[str, str]] = set()
        """Each group and resource that was asked for in a version that the server has."""

    @property
    def standing(self) -> tuple[Denial, ...]:
        """The denials, except those of a version if the plugin has also used a served one."""
        return tuple(
            each
            for each in self._denials.values()
            if each.by != "version" or _subject(each.access) not in self._served
        )

    def add_unjudged(self, account: Account, reason: str) -> None:
        subject = printable(f"ServiceAccount/{account.name}")
        reason = printable(f"{reason}, so the plugin's API requests were allowed")
        self.not_judged.setdefault(subject, NotJudged(subject, RIGHTS, reason))

    def add_success(self, exchange: Exchange) -> None:
        """A real server may serve a version that the sandbox's release does not."""
        address = RequestPath.of(exchange.path)
        if address.plural and lacks_version(address, self._release):
            version = printable(address.api_version)
            reason = f"this API server serves {version}, but not each release does by default"
            self.not_judged[version] = NotJudged(version, API_VERSION, reason)

    def add_request(self, exchange: Exchange) -> None:
        address = RequestPath.of(exchange.path)
        if address.version and not lacks_version(address, self._release):
            self._served |= {(address.group, address.plural), (address.group, "")}

    def add_failure(self, exchange: Exchange, failure: StatusError, rights: Rights | None) -> bool:
        """Record the failure if it is a denial, and say whether it is."""
        if not (denial := self._denial(exchange, failure)):
            return False
        is_first_list = denial.access.verb == "list" and "limit" in exchange.params
        is_of_informer = is_first_list and exchange.params.get("resourceVersion") == "0"
        denial = replace(denial, rights=rights, time=now())
        if denial.key in self._denials or len(self._denials) < MAX_DENIALS:
            first = self._denials.get(denial.key, denial)
            is_of_informer |= first.is_of_informer
            self._denials[denial.key] = replace(first, is_of_informer=is_of_informer)
        return True

    def _denial(self, exchange: Exchange, failure: StatusError) -> Denial | None:
        access, address, message = access_of(exchange), RequestPath.of(exchange.path), str(failure)
        if isinstance(failure, Unserved):
            return None
        if failure.code in (403, 422) and (said := _BY_RBAC.search(message)):
            # A request may need a further right, as an update that makes its object needs create.
            access = replace(access, verb=said["verb"], resource=said["resource"] or "")
            return Denial(by="rbac", access=access, user=said["user"], message=message)
        if _BY_POLICY.search(message):
            return Denial(by="policy", access=access, message=message)
        if _BY_SCHEMA.search(message) and (address.group, address.plural) not in BUILT_IN:
            return Denial(by="schema", access=access, message=message)
        if failure.code == 404 and lacks_version(address, self._release):
            access = replace(access, group=address.group, path="")
            offered, can_be_turned_on = alternatives(address, self._release)
            return Denial(
                by="version",
                access=access,
                version=address.version,
                offered=offered,
                can_be_turned_on=can_be_turned_on,
            )
        return None


def _subject(access: Access) -> tuple[str, str]:
    return access.group, access.resource.partition("/")[0]
