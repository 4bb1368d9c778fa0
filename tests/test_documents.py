"""The examples in the manual and examples/ run, and the manual is current."""

import re
import runpy
from inspect import ismodule

import pytest
from engines import ROOT

import fastcal

MANUAL = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [page for page in MANUAL if "```python" in page.read_text()]
# These are all but text and vision, which need their extras.
MODULES = [
    fastcal,
    *(
        module
        for module in (getattr(fastcal, name) for name in fastcal.__all__)
        if ismodule(module)
    ),
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)", re.sub("`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_api_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))
    page = (ROOT / "docs" / "api.md").read_text()
    assert page == script["refreshed"](page), "run python scripts/api_reference.py"
    listed = {
        section.split()[0]: re.findall(r"^\| `(\w+)", section, re.MULTILINE)
        for section in page.split("\n## ")[1:]
    }
    assert listed.pop("fastcal.integrations.torchmetrics")
    assert listed.pop("fastcal.text")
    assert listed.pop("fastcal.vision")
    assert listed == {module.__name__: module.__all__ for module in MODULES}


def test_quickstart(capsys, one_thread, tmp_path):
    runpy.run_path(str(ROOT / "examples" / "quickstart.py"))["main"](tmp_path)
    output = capsys.readouterr().out
    before, after = (
        [float(cell) for cell in re.search(rf"^{stage} (.+)", output, re.MULTILINE)[1].split()]
        for stage in ("Before", "After")
    )
    assert after[0] >= before[0] - 0.01  # The accuracy holds, and NLL, Brier and ECE halve.
    assert all(new < old / 2 for old, new in zip(before[1:], after[1:], strict=True))
    assert fastcal.load(tmp_path / "digits.fastcal").classes_.size == 10
    assert {path.suffix for path in tmp_path.iterdir()} == {".html", ".png", ".fastcal", ".onnx"}
    assert "backend: native" in output
