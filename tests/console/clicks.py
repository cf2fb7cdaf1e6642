"""What a person does on a page, by the names that they see."""

import re

from playwright.sync_api import expect

# What the figures of a row look like.
NONE, SOME = re.compile(r"^0$"), re.compile(r"[1-9]")


def click(page, name):
    """A link or a button."""
    link, button = (page.get_by_role(role, name=name, exact=True) for role in ("link", "button"))
    link.or_(button).first.click()
    # Rows hold still under the pointer.
    page.mouse.move(0, 0)


def fill(page, **fields):
    for label, value in fields.items():
        page.get_by_label(re.compile(f"^{label.replace('_', ' ')}")).fill(value)


def narrow(page, term):
    page.get_by_label("Filter", exact=True).fill(term)
    page.keyboard.press("Enter")
    expect(page.get_by_label(f"Remove {term}")).to_be_visible()


def confirm(page):
    click(page, "Confirm")
    expect(page.get_by_role("status")).to_be_visible()


def cell(page, row, heading):
    expect(page.locator("th", has_text=heading)).to_be_attached()
    index = page.locator("th").all_text_contents().index(heading)
    return page.locator("tbody tr", has_text=row).locator("td").nth(index)


def names(scope):
    return scope.locator("tbody tr td:first-child")


def wait_for_updates(page, count=2):
    """The second begins only once the first is shown."""
    for _ in range(count):
        with page.expect_response(page.url):
            pass
