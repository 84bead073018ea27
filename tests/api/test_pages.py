"""The job page and the reports, in a real browser."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import filbert
from filbert.report.pages import render_report
from tests.api.servers import BODY, ENDLESS, MODEL, Server

pytestmark = pytest.mark.filterwarnings("ignore::filbert.SamplingWarning")

MARKUP = "<img src=x onerror=alert(1)>$\\frac$"
OFFLINE = "--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"


@pytest.fixture
def page(require):
    """Any error of a script, a policy or a dialog fails the test."""
    require(program := shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium is not installed.")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=OFFLINE) as browser:
        context, errors = browser.new_context(), []
        context.on("weberror", lambda event: errors.append(event.error))
        context.on("console", lambda event: errors.extend(re.findall(".*Content Security Policy.*", event.text)))
        yield context.new_page()
    assert errors == []


def assert_plots(page, titles):
    expect(page.locator("img")).to_have_count(len(titles))
    page.wait_for_load_state()
    assert (
        page.locator("img").evaluate_all("all => all.filter(img => img.naturalWidth > 500).map(img => img.alt)")
        == titles
    )


def test_a_newcomer_runs_a_model_and_reads_its_report(server, client, page, tmp_path):
    endless = client.submit(**ENDLESS | {"draws": 10**8, "name": MARKUP})
    page.goto(server.url)
    row = page.locator(f"[id='{endless.id}']")
    expect(row.locator(".title")).to_have_text(MARKUP)
    bar = row.locator("progress")
    expect(bar).not_to_have_attribute("value", bar.get_attribute("value"))
    row.get_by_text("Cancel", exact=True).click()
    expect(row.locator(".status")).to_have_text("cancelled")
    page.once("dialog", lambda dialog: dialog.accept())
    row.get_by_text("Delete").click()
    expect(row).to_have_count(0)

    page.get_by_label("Model").fill("x ~ Nromal(0, 1)")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("#problem")).to_contain_text("Did you mean `Normal`")
    page.get_by_label("Gallery").select_option("radon")
    page.get_by_role("button", name="Run").click()
    row = page.locator("#jobs tr", has_text="radon")
    expect(row.locator(".status")).to_have_text("succeeded")
    with page.expect_download() as download:
        row.get_by_text("Download").click()
    assert "alpha" in filbert.read_trace(download.value.path())["posterior"]
    with page.expect_popup() as popup:
        row.get_by_text("Report").click()
    expect(popup.value.locator("h1")).to_have_text("Posterior: radon")
    expect(popup.value.get_by_role("cell", name="alpha[Alder]")).to_be_visible()
    assert_plots(popup.value, ["Trace", "Ranks", "Energy"])
    assert page.locator("img").count() == 0


@pytest.mark.slow
def test_the_page_asks_for_a_key(page, tmp_path):
    with Server(tmp_path, api_keys=f"ann:{'a' * 16}") as server:
        page.goto(server.url)
        for key, words in ("wrong", "That key is not valid."), ("a" * 16, "There are none yet."):
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Sign in").click()
            expect(page.get_by_text(words)).to_be_visible()
        page.get_by_label("Model").fill(MODEL)
        page.get_by_label("Your own data").set_input_files(
            {"name": "mine.csv", "mimeType": "text/csv", "buffer": b"y\n1\n"}
        )
        page.get_by_role("button", name="Run").click()
        expect(page.locator("#jobs tr", has_text="mine.csv").locator(".status")).to_have_text("succeeded")


def test_a_report_needs_no_other_file_and_keeps_labels_as_text(page, tmp_path):
    model = "data y[row], g[row]; s ~ HalfNormal(1); a[g] ~ Normal(0, s); one := 0 * s; y ~ Normal(a[g], 1)"
    trace = filbert.sample(model, {"y": [1, 2], "g": [MARKUP, "a/b"]}, seed=1, draws=30, chains=9)
    (path := tmp_path / "report.html").write_text(render_report(trace, MARKUP), encoding="utf-8")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert_plots(page, ["Trace", "Ranks", "Energy"])
    assert page.locator("tbody td:first-child").all_inner_texts() == list(filbert.summary(trace).index)
    assert page.locator(".bad").all_inner_texts() == filbert.diagnose(trace) != []
    assert page.title() == f"Posterior: {MARKUP}"
    assert requests == [path.as_uri()]


def test_every_other_result_has_a_report_with_its_plot():
    data, small = {"y": np.linspace(-1, 1, 8)}, {"seed": 1, "draws": 50, "progress": False}
    models = {"wide": MODEL, MARKUP: MODEL.replace("Normal(0, 1)", "Normal(5, 0.1)")}
    scores = {name: filbert.loo(model, filbert.sample(model, data, **small)) for name, model in models.items()}
    table = pd.DataFrame({"y": [1, 2, None], "shop": ["a", "b", MARKUP]})
    for result, words in [
        (scores["wide"], "elpd_loo"),
        (filbert.compare(scores), "wide predicts clearly better"),
        (filbert.calibrate(MODEL, data, models[MARKUP], simulations=20, **small), "Calibration fails"),
        (filbert.batch(MODEL, table, by="shop", **small), "1 of 3 items have no result"),
        (filbert.sample_prior(MODEL, data, seed=1), "y[7]"),
    ]:
        text = render_report(result)
        assert (words in text, text.count("<img"), MARKUP in text) == (True, 1, False), words


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"draws": 1}, {"draws": 3, "chains": 1}, {"draws": 5000, "chains": 20}])
def test_any_shape_of_trace_has_a_report(options):
    for model in MODEL, f"{MODEL}; x[600] ~ Normal(0, 1); up := exp(1000 + mu)":
        assert "<td" in render_report(filbert.sample(model, BODY["data"], seed=1, **options))
