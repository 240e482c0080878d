import shutil
from itertools import count

import pytest

# The first ones look for servers and devices. The others take half of the browser's time, for its own windows.
UNWANTED = """MediaRouter DialMediaRouteProvider OptimizationHints Translate AutofillServerCommunication
RenderDocument BackForwardCache SpareRendererForSitePerProcess InitialWebUI WebUIOmniboxPopup WebUIOmniboxAimPopup"""
VISITS = count()
QUIET = [
    *("--disable-gpu", "--disable-software-rasterizer", f"--disable-features={','.join(UNWANTED.split())}"),
    *("--disable-quic", "--disable-background-networking", "--disable-component-update"),
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page(offline=True)
    page.set_default_timeout(60_000)
    return page


@pytest.fixture
def visit(tab):
    """Opens a report offline. The test fails if the page logs an error or asks for anything else."""
    troubles = []
    listeners = {
        "pageerror": lambda error: troubles.append(error),
        "console": lambda message: message.type == "error" and troubles.append(message.text),
        "request": lambda request: request.is_navigation_request() or troubles.append(request.url),
    }

    def open_report(folder, place="", width=1280):
        tab.set_viewport_size({"width": width, "height": 600})
        # Without a new query, a browser that shows the same file would only move within the page.
        tab.goto(f"{(folder / 'report.html').as_uri()}?{next(VISITS)}#{place}")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_report
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert troubles == []
