"""Opens a report in Chromium."""

import contextlib
import functools
import http.server
import threading
import urllib.parse

from playwright.sync_api import expect

ATTACK = "</script><img src=x onerror=alert(1)>"


def visit(browser, path, fragment="", **settings):
    """`path` may be an address."""
    page, trouble = browser.new_page(**settings), []
    address = path if isinstance(path, str) else path.as_uri()
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog))
    page.on("request", lambda request: request.url.partition("#")[0] == address or trouble.append(request))
    page.goto(address + fragment)
    assert not trouble
    page.trouble = trouble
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
