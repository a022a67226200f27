import re
import runpy

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("reference", ["settings", "api"])
def test_a_generated_reference_is_current(reference, capsys):
    runpy.run_path(f"{ROOT}/docs/{reference}.py", run_name="__main__")
    assert capsys.readouterr().out == (ROOT / f"docs/{reference}.md").read_text(), "run `make docs`"


@pytest.mark.parametrize(
    "page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
