import re

from tests.support.pages import ROOT


def test_every_test_that_the_page_names_exists():
    named = re.findall(r"`([\w/]+\.py)::(\w+)`", (ROOT / "docs/reliability.md").read_text())
    assert len(named) > 40
    assert [name for file, name in named if f"def {name}(" not in (ROOT / "tests" / file).read_text()] == []
