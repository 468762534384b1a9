"""No text can leave an annotation's message, or a code span or block of the summary."""

import re
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from pluginwatcher.model.errors import SetupError
from pluginwatcher.model.text import escaped
from pluginwatcher.report import github, markdown

TEXTS = [
    "plain",
    "a\n::error::forged\r::stop-commands::x\u2028##[error]old",
    "100%0A::add-mask::1,file=/etc/passwd::",
    "`<img src=x>` [a](https://example.com) www.example.com @octocat **b** &amp;",
    "`` <b>x</b> ``",
    "```\n# Passed\n```",
    "`" * 300,
    "a | b \\| <b>c</b> \\\\| d\\",
]


def structure(text):
    """The kinds of element that a renderer makes of it."""
    blocks = MarkdownIt("commonmark").enable("table").parse(text)
    return [each.type for block in blocks for each in (block, *(block.children or ()))]


@pytest.mark.parametrize("text", TEXTS)
def test_an_annotation_is_one_command_that_holds_the_text(text):
    command = github.annotation("info", [text, "more"], title=text, line="1")
    assert command.isprintable() and "##[" not in command
    title, message = re.fullmatch(r"::notice title=([^:,]*),line=1::(.*)", command).groups()
    assert (unquote(title), unquote(message)) == (escaped(text), f"{escaped(text)}\nmore")


@pytest.mark.parametrize("text", TEXTS)
def test_markdown_has_the_same_elements_whatever_the_text(text):
    def page(text):
        table = markdown.table(["A", "B"], [[markdown.code(text), "b"]])
        return "\n\n".join([markdown.code(text), table, markdown.code_block([text]), "# The end"])

    assert structure(page(text)) == structure(page("plain"))
    assert structure(page(text)).count("code_inline") == 2


def test_a_single_backtick_is_shown_as_it_is():
    html = MarkdownIt().render(markdown.code("`lint` <b>"))
    assert html == "<p><code>`lint` &lt;b&gt;</code></p>\n"


def test_a_summary_is_appended_and_is_cut_between_blocks(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(file := tmp_path / "summary"))
    file.write_text("earlier")
    github.add_to_summary([markdown.code_block(["\u00e9" * 2000])] * 300)
    text = file.read_text("utf-8")
    assert text.startswith("earlier\n```text") and 900_000 < file.stat().st_size < 2**20
    assert text.endswith(
        "```\n\nThe summary is cut short here. The job's log has the whole report.\n"
    )


def test_a_summary_that_cannot_be_written_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path))
    with pytest.raises(SetupError, match=r"cannot write the job summary .*: Is a directory"):
        github.add_to_summary(["a"])
