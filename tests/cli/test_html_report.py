"""Render the HTML report of `evaluate` in a browser."""

import os
import shutil
from pathlib import Path

import pytest
from helpers import WEATHER, run_cli, run_subprocess, write_file, write_table
from playwright.sync_api import sync_playwright

# This text is markup in HTML and a formula in Matplotlib, unless it is escaped.
MARKUP_TEXT = "<img src=x onerror=alert(1)>$x^$"
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    if not (executable_path := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=OFFLINE_FLAGS)


def open_page(browser, path):
    """Open `path`, and assert that it requests no other resource and that its charts render."""
    page, request_urls = browser.new_page(), []
    page.on("request", lambda request: request_urls.append(request.url))
    page.goto(Path(path).resolve().as_uri())
    assert request_urls == [page.url]
    assert all(chart.bounding_box()["height"] > 100 for chart in page.locator("svg").all())
    return page


def test_classification_report_escapes_user_text(browser, rng):
    x = rng.random(200)
    path = write_table(
        **{MARKUP_TEXT: x, "价格": ["高" if value > 0.4 else MARKUP_TEXT for value in x]}
    )
    run_cli(
        "evaluate",
        path,
        "-t",
        "价格",
        "--html",
        "page.html",
        "--require",
        "accuracy>1",
        exit_code=3,
    )
    page = open_page(browser, "page.html")
    assert page.locator("h2").all_inner_texts() == [
        "Metrics",
        "Classes",
        "Confusion matrix",
        "Thresholds",
        "Importance",
        "Precision and recall",
        "Calibration",
        "Error against the number of bags",
        f"How {MARKUP_TEXT} moves the prediction",
    ]
    assert page.title() == "Evaluation: 价格"
    assert {MARKUP_TEXT, "高"} <= set(page.locator("td").all_inner_texts())
    assert page.locator("img, script").count() == 0
    assert "accuracy>1" in page.locator(".failed").inner_text()


def test_regression_report_plots_predicted_against_actual(browser, weather_model):
    run_cli("evaluate", WEATHER, "-m", weather_model, "--html", "page.html")
    page = open_page(browser, "page.html")
    assert page.locator("section", has_text="Predicted against actual").locator("use").count() > 300


def test_report_ignores_matplotlibrc(weather_model):
    """Use subprocesses, because Matplotlib reads `matplotlibrc` only at import time."""
    arguments = ["evaluate", WEATHER, "-m", weather_model, "--html", "-"]
    expected = run_subprocess(*arguments).stdout
    write_file("axes.facecolor: red\nfont.size: 30\n", "matplotlibrc")
    assert run_subprocess(*arguments).stdout == expected
