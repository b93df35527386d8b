"""Opens reports in Chromium."""

import contextlib
import functools
import http.server
import itertools
import threading
import urllib.parse

from playwright.sync_api import expect

ATTACK = "</script><img src=x onerror=alert(1)>"
DESKTOP = {"width": 1280, "height": 720}
# Chromium's own toolbar and its spare renderers cost as much as our pages do.
_COSTLY = "InitialWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,RenderDocument"
# Our list replaces Playwright's, so it repeats those that would use the network or delay a page.
_UNWANTED = "HttpsUpgrades,LensOverlay,MediaRouter,OptimizationHints,PaintHolding,Translate"
FRUGAL_FLAGS = ["--disable-gpu", "--disable-software-rasterizer", f"--disable-features={_COSTLY},{_UNWANTED}"]
_VISITS = itertools.count()


class Browser:
    """Lends tabs, and takes them back after each test: a new one costs five times as much as loading a page."""

    def __init__(self, chromium):
        self._context = functools.cache(
            lambda scripts, touch: chromium.new_context(java_script_enabled=scripts, has_touch=touch)
        )
        self._lent, self._free, self._shared = [], [], {}

    def tab(self, java_script_enabled=True, viewport=DESKTOP, color_scheme="light", permissions=(), has_touch=False):
        context = self._context(java_script_enabled, has_touch)
        if page := next((each for each in self._free if each.context == context), None):
            self._free.remove(page)
        else:
            page = _watch_for_trouble(context.new_page())
        self._lent.append(page)
        page.set_viewport_size(viewport)
        page.emulate_media(color_scheme=color_scheme)
        if permissions:
            context.grant_permissions(permissions)
        return page

    def show_case(self, run, case_id):
        """Open a case for a test that only reads it. Such tests share a tab, in which the report stays loaded."""
        if run not in self._shared:
            self._shared[run] = visit(self, run.folder / "summary.html")
            self._lent.remove(self._shared[run])
        page = self._shared[run]
        page.goto(page.address + "#")
        page.goto(page.address + link_to(case_id))
        assert not page.trouble
        return open_case(page, case_id)

    def take_back(self):
        for page in self._lent:
            page.context.clear_permissions()
            page.mouse.move(0, 0)
        self._lent, self._free = [], self._free + self._lent


def _watch_for_trouble(page):
    """Have the page note in `trouble` its errors, its dialogs, and requests for anything but its `address`."""
    page.address, page.trouble = None, []
    page.on("pageerror", lambda error: page.trouble.append(error))
    page.on("dialog", lambda dialog: (page.trouble.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url.partition("#")[0] == page.address or page.trouble.append(request))
    return page


def visit(browser, path, fragment="", **settings):
    """Load a file or an address in a tab that is lent until the test ends, and return the tab."""
    page = browser.tab(**settings)
    # The query is new each time, because an address that differs only in its fragment would load nothing.
    page.address, page.trouble = f"{path if isinstance(path, str) else path.as_uri()}?{next(_VISITS)}", []
    page.goto(page.address + fragment)
    assert not page.trouble
    return page


def link_to(case_id):
    return "#case=" + urllib.parse.quote(case_id, safe="")


def open_case(page, case_id):
    """Return the case's card, which the page must have opened and put in view."""
    title = page.locator("summary > b").get_by_text(case_id, exact=True)
    case = page.locator("details.case[open]:visible").filter(has=title)
    expect(case.locator("summary").first).to_be_in_viewport()
    return case


def visit_case(browser, run, case_id, **settings):
    return open_case(visit(browser, run.folder / "summary.html", link_to(case_id), **settings), case_id)


def cells_of(table):
    return table.locator("tbody tr").evaluate_all("rows => rows.map(row => [...row.cells].map(x => x.innerText))")


def what_overflows(page):
    """List the tables that scroll sideways, and the texts that are squeezed into a sliver. A matrix may scroll."""
    return page.evaluate("""() => {
      const visible = (selector) => [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());
      const wide = visible("html, .scroll:not(:has(.confusion))").filter((x) => x.scrollWidth > x.clientWidth + 1);
      const slivers = visible("td, dd").filter((x) => x.innerText.length > 40 && x.offsetWidth < 150);
      return [...wide, ...slivers].map((each) => each.innerText.slice(0, 80));
    }""")


class _WithoutListings(http.server.SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def hosted(folder):
    """Serve a folder as a CI service hosts artefacts, with no listings, and yield its address."""
    handler = functools.partial(_WithoutListings, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
