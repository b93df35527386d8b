"""Opens a report in Chromium."""

ATTACK = "</script><img src=x onerror=alert(1)>"


def visit(browser, path, **settings):
    page, trouble = browser.new_page(**settings), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog))
    page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request))
    page.goto(path.as_uri())
    assert not trouble
    page.trouble = trouble
    return page
