from contextlib import closing

import pytest

from runreel import settings
from runreel.viewer.server import serving
from runreel.viewer.site import Site
from tests.kit.browser import Tab, chromium


@pytest.fixture
def site():
    with closing(Site(settings.load())) as made:
        yield made


@pytest.fixture
def address(site):
    with serving(site, "127.0.0.1", 0) as served:
        yield served


# Playwright keeps an event loop running in this thread, which would break other modules' tests.
@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def tab(browser, address):
    """The test fails on any console error, and on any request that is not for the site."""
    with browser.new_page(viewport={"width": 1280, "height": 720}) as page:
        made = Tab(page)
        yield made
    assert made.faults == []
    assert [url for url in made.requests if not url.startswith((address, "file:", "data:"))] == []
