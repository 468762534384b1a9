import pytest

from pluginwatcher.model import validation


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        *(
            (text, (1,))
            for text in (
                "1.0.0",
                "v1.0.0",
                " 1.0.0 ",
                "1.0.0-rc1",
                "1.0.0junk",
                "1.0",
                "1.00",
                "\n1.0",
            )
        ),
        ("1.2.x", (1, 2)),
        ("1.2.3.4", (1, 2, 3, 4)),
        ("0.3.0", (0, 3)),
        ("1." + "0" * 5000 + "7", (1, 7)),
        *(
            (text, None)
            for text in (
                "1",
                "v1",
                "v1beta1",
                "1.x",
                "1..0",
                "01.0",
                "",
                "V1.0",
                "csi-1.0",
                "1.0.0\n",
            )
        ),
        *((text, None) for text in ("\u0661.\u0660", "\v1.0", f"1.{2**64}", "1." + "9" * 5000)),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_the_version_grammar(text, numbers):
    assert validation.parse_version(text) == numbers


@pytest.mark.parametrize(
    ("name", "is_valid"),
    [
        *((name, True) for name in ("example.com/gpu", "a/B_1", "k8s.io/x", "a" * 244 + "/x")),
        *(
            (name, False)
            for name in (
                "gpu",
                "Example.com/gpu",
                "a/b/c",
                "mykubernetes.io/x",
                "requests.a/b",
                "a" * 245 + "/x",
                "/x",
                "a/",
            )
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_resource_names(name, is_valid):
    assert validation.is_resource_name(name) is is_valid
