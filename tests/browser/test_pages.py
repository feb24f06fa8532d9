"""The rendered paper and new reports in Chromium, at the widths of a phone and a laptop."""

import base64
import re
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
from matplotlib.figure import Figure

import tiny
from equalbits.report import figures, page

pytestmark = pytest.mark.browser
PAPER = tiny.ROOT / "paper/_output/index.html"


@pytest.fixture(scope="module", params=[390, 1280])
def tab(request):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield browser.new_page(viewport={"width": request.param, "height": 800}, offline=True)


def faults(tab, path):
    tab.goto(path.resolve().as_uri())
    links = tab.eval_on_selector_all("a[href]", "links => links.map(link => link.href.split('#')[0])")
    gone = [link for link in links if link.startswith("file:") and not Path(unquote(link[7:])).exists()]
    return tab.evaluate(Path(__file__).with_name("faults.js").read_text()) + [f"dead link: {link}" for link in gone]


def test_each_kind_of_fault_is_seen(tab, tmp_path):
    chart = Figure()
    for left, name in ((0.5, "one"), (0.51, "two"), (0.98, "three")):
        chart.text(left, 0.5, name)
    (tmp_path / "bad.html").write_text(
        f'<img width=300 src="data:image/svg+xml;base64,{base64.b64encode(figures.svg(chart)).decode()}">'
        '<p>above</p><p style="margin-top: -34px">below</p><a href="gone.html">link</a>'
        f'<div style="overflow: auto"><table><tr><td>{"w" * 200}</table></div><table><caption>plain</caption></table>'
    )
    found = "\n".join(faults(tab, tmp_path / "bad.html"))
    expected = "one and two|off its chart: three|above and below|off the page: www|no caption|source: plain|no alt|dead"
    assert [fault for fault in expected.split("|") if fault not in found] == []


def test_the_paper_fits_and_leads_to_its_sections_and_sources(tab):
    assert faults(tab, PAPER) == []
    contents = tab.locator("nav[role=doc-toc]:visible").inner_text()
    assert all(title in contents for title in ("The question", "What to send", "Limits", "What did not run"))
    assert {text.strip() for text in tab.locator("a[href$='.pdf']:visible").all_inner_texts()} == {"PDF"}
    floats = tab.eval_on_selector_all(".quarto-float[id]", "floats => floats.map(each => each.id)")
    mentioned = tab.eval_on_selector_all("p a.quarto-xref", "links => links.map(link => link.hash.slice(1))")
    assert len(floats) > 10 and set(floats) <= set(mentioned)
    assert not [text for text in tab.locator("th, td").all_inner_texts() if re.search(r"[a-z]_[a-z]", text)]


@pytest.mark.parametrize("name", sorted(path.parent.name for path in tiny.ROOT.glob("outputs/*/SHA256SUMS")))
def test_a_new_report_of_each_record_fits_and_starts_with_the_finding(tab, name, tmp_path):
    page.write(folder := shutil.copytree(tiny.ROOT / "outputs" / name, tmp_path / name))
    assert faults(tab, folder / "report.html") == []
    box = tab.locator("#finding").bounding_box()
    assert box["y"] + box["height"] < (800 if tab.viewport_size["width"] > 390 else 1600)


def test_a_report_fits_with_the_longest_names_on_points_that_coincide(tab, workshop, monkeypatch):
    monkeypatch.setattr(tiny, "DRAWING", True)
    tiny.save_images("images.npz")
    arms = ", ".join(f"{letter * 60}: {{codec: LAB}}" for letter in "WMXYZ")
    study = f"seeds: 1\ndata: images.npz\nnetwork: {{epochs: 1}}\ntraining: {{epochs: 1}}\narms: {{{arms}}}\n"
    Path("mine.yml").write_text(f"{study}secrets: speaker\nrank: true\nprobes: {'W' * 60}\nmin_dev_accuracy: 0")
    assert faults(tab, tiny.run_here("mine.yml").folder / "report.html") == []
