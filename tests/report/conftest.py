import shutil

import pytest
from playwright.sync_api import sync_playwright

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
# Left to itself, Chromium calls its maker's hosts as it starts.
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
OFFLINE += ["--disable-gpu", "--disable-quic", "--no-first-run"]


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSERS)), None)
    if not path:
        pytest.skip("there is no browser: put chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def show(browser):
    """Opens a folder's report on a narrow screen, and checks what every report must do."""

    def show(folder, scheme="light"):
        page = browser.new_page(viewport={"width": 360, "height": 700}, color_scheme=scheme)
        address, requests, complaints = (folder / "report.html").as_uri(), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        assert complaints == []
        assert page.locator("script, body style").count() == 0
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        return page

    yield show
    for context in browser.contexts:
        context.close()
