"""The HTML report in Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import DEMO, SLURM

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# The least contrast between any text and what is behind it, by WCAG's formula.
LEAST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((v) => v / 255)
    .map((v) => (v <= 0.03928 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4))
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0.05);
  const own = (e) => getComputedStyle(e).backgroundColor;
  const behind = (e) => (own(e) === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : own(e));
  const hasText = (e) => e.checkVisibility() && [...e.childNodes].some((n) => n.nodeType === 3 && n.data.trim());
  return Math.min(...[...document.querySelectorAll("body *")].filter(hasText).map((e) => {
    const [a, b] = [light(getComputedStyle(e).color), light(behind(e))];
    return Math.max(a, b) / Math.min(a, b);
  }));
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def view(browser, cli, tmp_path):
    """Opens a snapshot's report. Any request, script error or dialog fails the test."""
    mishaps, context = [], []

    def view(snapshot=DEMO, width=1280, **options):
        cli("run", "--snapshot", snapshot)
        page = browser.new_page(viewport={"width": width, "height": 720}, **options)
        address = (tmp_path / "hpcvitals-out/report.html").as_uri()
        page.on("request", lambda request: request.url == address or mishaps.append(request.url))
        page.on("dialog", lambda dialog: (mishaps.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: mishaps.append(error))
        page.on("console", lambda message: mishaps.append(message.text))
        page.goto(address)
        context.append(page)
        return page

    yield view
    for page in context:
        page.close()
    assert mishaps == []


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.parametrize("width", [360, 1280])
def test_the_first_screen_gives_the_verdict_and_the_first_step(view, width, scheme):
    page = view(width=width, color_scheme=scheme)
    expect(page.locator("h1")).to_have_text("alpha: Critical")
    first = page.locator(".first li").first
    expect(first).to_contain_text("queue batch: 2 of 7 nodes are out")
    expect(first).to_be_in_viewport(ratio=1)
    page.evaluate("document.querySelectorAll('details').forEach((d) => (d.open = true))")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(LEAST_CONTRAST) >= 4.5
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(background[4:].split(",")[0]) < 60) == (scheme == "dark")


def test_the_map_and_the_bars(view):
    page = view()
    expect(page.locator(".map .node")).to_have_count(10)
    for name, word in (("n04", "draining"), ("n05", "drained"), ("n06", "down"), ("n07", "maintenance")):
        expect(page.locator(".map .node", has_text=name)).to_contain_text(word)
    used, lost = (page.locator(f".bar .{part}").first.bounding_box()["width"] for part in ("used", "lost"))
    assert used / lost == pytest.approx(7 / 5, rel=0.02)


def test_search_filters_and_links(view):
    page = view()
    shown = page.locator(".finding:visible")
    page.fill("#search", "CAROL")
    expect(shown).to_have_count(3)
    page.fill("#search", "nothing like it")
    expect(page.locator("#no-match")).to_be_visible()
    page.fill("#search", "")
    page.get_by_role("button", name="Warning").click()
    expect(shown).to_have_count(5)
    page.select_option("#check", "node_drained")
    expect(shown).to_have_count(2)

    page.locator(".first a", has_text="n06").click()
    expect(page.get_by_text("scontrol update NodeName=n06 State=RESUME")).to_be_visible()
    expect(page.get_by_text("-k node_down --subject=n06")).to_be_visible()
    page.locator(".map .node", has_text="n05").click()
    page.get_by_role("link", name="Show its findings").click()
    expect(shown).to_contain_text(["bad DIMM"])
    expect(shown).to_have_count(1)


def test_it_reads_without_scripts(view):
    page = view(java_script_enabled=False)
    expect(page.locator(".finding:visible")).to_have_count(10)
    expect(page.locator("#coverage")).to_contain_text("does not report memory in use")


def test_missing_data_is_drawn_as_missing(view):
    page = view(SLURM / "controller-down")
    expect(page.locator(".first li").first).to_contain_text("slurmctld does not answer")
    expect(page.get_by_text("No data", exact=True)).to_have_count(3)
    expect(page.locator("#coverage")).to_contain_text("jobs could not be read")


def test_hostile_and_long_text_stays_text_on_a_large_cluster(view, write):
    reason = '"><img src=x onerror=alert(1)></script><script>alert(2)</script>' + "W" * 300
    nodes = [{"name": f"n{i}", "state": "down" if i % 2 else "idle", "reason": reason * (i % 2)} for i in range(10_000)]
    page = view(write("nodes", json.dumps({"nodes": nodes})), width=360)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator(".map .node.down").first).to_have_text("✕")
    page.fill("#search", "n9999")  # Inside a folded range, and past the rows that are listed.
    expect(page.locator(".finding:visible")).to_contain_text(["<img src=x"])
    page.fill("#search", "n2")  # Healthy, though n21 is not.
    expect(page.locator(".finding:visible")).to_have_count(0)
