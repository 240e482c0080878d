import re

import pytest

from tests.compatibility.surface import accepts_every_call, listed, surface
from tests.support import ROOT


def test_nothing_that_was_released_is_gone():
    now = surface()
    assert [name for name, old in listed().items() if name not in now or not accepts_every_call(old, now[name])] == []


def test_everything_that_is_declared_is_listed():
    unlisted = sorted(surface().keys() - listed().keys())
    assert not unlisted, f"If these are meant to be public, run python -m tests.compatibility.surface: {unlisted}"


def test_the_docs_import_only_public_names():
    text = "\n".join(page.read_text(encoding="utf-8") for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    imports = re.findall(r"^from (converter\S*) import (.+)", text, re.MULTILINE)
    named = {f"{module}.{name.split()[0]}" for module, names in imports for name in names.split(",")}
    public = {name.rsplit(".", parts)[0] for name in surface() for parts in (0, 1)}
    assert named and named <= public


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("a b= * c=", True),
        ("a= b= d= * c= e=", True),
        ("a b= c=", True),
        ("a b * c=", False),
        ("a d= b= * c=", False),
        ("a * b= c=", False),
        ("a b=", False),
        ("a b= * c= d", False),
        (None, False),
    ],
)
def test_which_changes_of_parameters_are_compatible(new, is_compatible):
    assert accepts_every_call("a b= * c=", new) == is_compatible
