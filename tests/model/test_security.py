"""Users and capabilities, as a kubelet and containerd work them out."""

import pytest

from pluginwatcher.model.security import (
    CAPABILITIES,
    Accounts,
    NoUser,
    SecurityContext,
    User,
    non_root_refusal,
    user_of,
)

PASSWD = "root:x:0:0::/root:/bin/sh\r\n\n# a comment\nbroken:x:a:b\napp:x:1000:2000::/home/app:\n"
GROUP = "wheel:x:10:root\nextra:x:3000:other,app\napps:x:4000:apples\n"


@pytest.mark.parametrize(
    ("image_user", "security", "user"),
    [
        ("", {}, User(0, 0, (0, 10), "/root")),
        ("app", {}, User(1000, 2000, (2000, 3000), "/home/app")),
        ("1000:4000", {}, User(1000, 2000, (2000, 3000), "/home/app")),
        ("65532:65532", {}, User(65532, 0, (0,), "/")),
        ("missing", {"run_as_user": 0}, User(0, 0, (0, 10), "/root")),
        ("app", {"run_as_group": 5}, User(1000, 5, (5, 3000), "/home/app")),
        ("app", {"supplemental_groups": (7,)}, User(1000, 2000, (7, 2000, 3000), "/home/app")),
        ("app", {"has_strict_groups": True}, User(1000, 2000, (2000,), "/home/app")),
    ],
)
def test_the_user(image_user, security, user):
    assert user_of(SecurityContext(**security), Accounts(image_user, PASSWD, GROUP)) == user


@pytest.mark.parametrize(("name", "passwd"), [("root", ""), ("nobody", PASSWD), ("broken", PASSWD)])
def test_a_name_needs_its_entry(name, passwd):
    with pytest.raises(NoUser, match=name):
        user_of(SecurityContext(), Accounts(name, passwd))


@pytest.mark.parametrize(
    ("run_as_user", "image_user", "said"),
    [
        (None, "", "will run as root"),
        (None, "0:1000", "will run as root"),
        (None, "app", "non-numeric"),
        (0, "1000", "runAsUser is 0"),
        (0, None, "runAsUser is 0"),
        (None, "1000:app", None),
        (1000, "", None),
        (None, None, None),
    ],
)
def test_run_as_non_root(run_as_user, image_user, said):
    security = SecurityContext(run_as_non_root=True, run_as_user=run_as_user)
    refusal = non_root_refusal(security, image_user)
    assert said in refusal if said else refusal == ""
    assert non_root_refusal(SecurityContext(run_as_user=run_as_user), image_user) == ""


@pytest.mark.parametrize(
    ("privileged", "added", "dropped", "bits"),
    [
        (False, "", "", 0xA80425FB),
        (True, "", "ALL", 0x1FFFFFFFFFF),
        (False, "NET_ADMIN", "ALL", 0x1000),
        (False, "ALL", "CHOWN", 0x1FFFFFFFFFE),
        (False, "SYS_ADMIN", "SYS_ADMIN", 0xA80425FB),
        (False, "CAP_SYS_ADMIN", "CAP_CHOWN", 0xA80425FB),
    ],
)
def test_capabilities(privileged, added, dropped, bits):
    security = SecurityContext(
        privileged=privileged, added=frozenset(added.split()), dropped=frozenset(dropped.split())
    )
    assert sum(1 << CAPABILITIES.index(each) for each in security.capabilities) == bits
