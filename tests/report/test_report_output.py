"""The text, the page and the JSON."""

import json
import os
import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from known_truth import model

import fastcal

MARKUP = '</td><script>alert("x")</script>&amp;'
NAMES = [MARKUP, "\x1b[2J\r\n\u202e\x9b\ud800", "猫" * 60]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.open = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag not in ("meta", "link"):
            self.open.append(tag)

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, text):
        self.texts.append(text)


@pytest.fixture(scope="module")
def report():
    probs, labels, _ = model(300, sharpen=3)
    names = np.array(NAMES, object)
    groups = {MARKUP: names[np.arange(300) % 3], 7: np.arange(300).astype("M8[D]").astype("M8[Y]")}
    return fastcal.report(
        probs, names[labels], classes=NAMES, groups=groups, title=MARKUP, method="temperature"
    )


def test_the_text_opens_with_the_verdict_and_fits_a_terminal(report):
    lines = str(report).split("\n")
    assert lines[2] == report.verdict
    assert all(line.isprintable() and len(line) <= 80 for line in lines)
    assert r"\x1b[2J\r\n" in str(report)
    start = lines.index("Worst classes") + 1
    assert {len(line) + line.count("猫") for line in lines[start : start + 4]} == {80}
    assert repr(report) == str(report)


def test_plain_names_give_ascii():
    assert str(fastcal.report([0.9] * 30, [0, 1] * 15, method="platt")).isascii()


@pytest.mark.parametrize("method", ["to_html", "_repr_html_"])
def test_names_stay_text_and_nothing_is_fetched(report, method):
    html = getattr(report, method)()
    page = Page(html)
    assert not page.open
    assert MARKUP in page.texts
    assert report.verdict in page.texts
    assert not {"script", "img", "iframe", "a"} & {tag for tag, _ in page.tags}
    links = {attributes.get(key) for _, attributes in page.tags for key in ("src", "href")}
    assert links <= {None, "data:,"}
    assert not any(text in html for text in ("url(", "@import", "\x1b", "\u202e"))


def test_the_diagram_has_each_bin_in_its_place():
    report = fastcal.report([0.25] * 4 + [1] * 4, [0, 1] * 2 + [1] * 4)
    tags = Page(report.to_html()).tags
    ideal = next(a["d"] for _, a in tags if a.get("class") == "ideal")
    (left, bottom), (right, top) = (map(float, end.split()) for end in ideal[1:].split("L"))
    points = [
        ((float(a["cx"]) - left) / (right - left), (float(a["cy"]) - bottom) / (top - bottom))
        for tag, a in tags
        if tag == "circle"
    ]
    assert points == [(0.25, 0.5), (1, 1)]


def test_saved_files(report, tmp_path):
    report.save(tmp_path / "report.json")
    report.save(str(tmp_path / "report.HTML"))
    saved = json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)
    assert saved == report.to_dict()
    assert {entry["name"] for entry in saved["by_class"]} == set(NAMES)
    assert (tmp_path / "report.HTML").read_bytes().decode() == report.to_html()
    report.to_dict()["by_class"].clear()
    assert saved == report.to_dict()


def test_a_failed_save_loses_nothing(report, tmp_path, monkeypatch):
    path = tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(ValueError, match=r"must end in \.html or \.json"):
        report.save(tmp_path / "report.pdf")
    with pytest.raises(FileNotFoundError, match=r"missing.report\.html"):
        report.save(tmp_path / "missing" / "report.html")

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        report.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "earlier"


def test_only_the_plots_need_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "<svg" in fastcal.report([0.5], [1]).to_html()
    with pytest.raises(ImportError, match=r"needs matplotlib.*extra 'plot'"):
        fastcal.plots.reliability_diagram([0.5], [1])


def test_no_module_imports_matplotlib_as_it_loads():
    imports = re.compile(r"^(from|import) matplotlib", re.MULTILINE)
    sources = list(Path(fastcal.__file__).parent.rglob("*.py"))
    assert sources
    assert not [path for path in sources if imports.search(path.read_text())]


def test_a_binary_report_says_which_brier_score_it_gives():
    report = fastcal.report([0.8, 0.8], [1, 0], method=None)
    assert report.to_dict()["brier"] == pytest.approx(2 * (0.2**2 + 0.8**2) / 2)
    assert "twice that of one" in " ".join(str(report).split())
