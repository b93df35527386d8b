"""Opens a report in Chromium."""

import contextlib
import functools
import http.server
import threading
import urllib.parse

from playwright.sync_api import expect

ATTACK = "</script><img src=x onerror=alert(1)>"
DESKTOP = {"width": 1280, "height": 720}


class Browser:
    """Lends tabs, and takes them back after each test: a new one costs five times as much as loading a page."""

    def __init__(self, chromium):
        self._context = functools.cache(lambda scripts: chromium.new_context(java_script_enabled=scripts))
        self._lent, self._free, self._shared = [], [], {}

    def tab(self, java_script_enabled=True, viewport=DESKTOP, color_scheme="light", permissions=()):
        context = self._context(java_script_enabled)
        if page := next((each for each in self._free if each.context == context), None):
            self._free.remove(page)
            page.goto("about:blank")  # Or an address that differs only in its fragment would load nothing.
        else:
            page = _watched(context.new_page())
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


def _watched(page):
    """Notes errors, dialogs, and requests for anything but its `address`."""
    page.address, page.trouble = None, []
    page.on("pageerror", lambda error: page.trouble.append(error))
    page.on("dialog", lambda dialog: (page.trouble.append(dialog), dialog.dismiss()))
    page.on("request", lambda request: request.url.partition("#")[0] == page.address or page.trouble.append(request))
    return page


def visit(browser, path, fragment="", **settings):
    """`path` may be an address."""
    page = browser.tab(**settings)
    page.address, page.trouble = path if isinstance(path, str) else path.as_uri(), []
    page.goto(page.address + fragment)
    assert not page.trouble
    return page


def link_to(case_id):
    return "#case=" + urllib.parse.quote(case_id, safe="")


def open_case(page, case_id):
    """The one that the page has put in view."""
    title = page.locator("summary > b").get_by_text(case_id, exact=True)
    case = page.locator("details.case[open]:visible").filter(has=title)
    expect(case.locator("summary").first).to_be_in_viewport()
    return case


def visit_case(browser, run, case_id, **settings):
    return open_case(visit(browser, run.folder / "summary.html", link_to(case_id), **settings), case_id)


def cells_of(table):
    return table.locator("tbody tr").evaluate_all("rows => rows.map(row => [...row.cells].map(x => x.innerText))")


def what_overflows(page):
    """Tables that need scrolling sideways, and texts that are squeezed into a sliver. A matrix may scroll."""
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
    """As a CI service hosts artefacts. Gives the address."""
    handler = functools.partial(_WithoutListings, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
