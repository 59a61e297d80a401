"""Real Chromium, and a tab that remembers whatever a page should never do."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
SETTLED = "main:not([aria-busy]):not(:has(.loading)) > div"


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
    assert path, "Chromium is not on PATH; Debian's package is `chromium`"
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=path, args=FLAGS) as it,
    ):
        yield it


class Tab:
    def __init__(self, page):
        self.page, self.faults, self.requests = page, [], []
        page.on("console", lambda said: said.type == "error" and self.faults.append(said.text))
        page.on("pageerror", lambda error: self.faults.append(str(error)))
        page.on("dialog", lambda dialog: (self.faults.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda request: self.requests.append(request.url))

    def open(self, address):
        self.page.goto(address)
        return self.settled()

    def click(self, selector):
        self.page.locator(selector).first.click()
        return self.settled()

    def settled(self):
        self.page.wait_for_selector(SETTLED)
        return self

    def text(self, selector="main"):
        return self.page.locator(selector).first.text_content()

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()
