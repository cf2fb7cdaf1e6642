"""Who may change what, and what stands in a change's way."""

from clicks import click, confirm, fill, names, narrow
from playwright.sync_api import expect


def start_setting(page, site, key, value, term=None):
    page.goto(f"{site.url}/overrides")
    click(page, "Set…")
    if term:
        narrow(page, term)
    fill(page, Key=key, Value=value)
    click(page, "Preview")


def test_a_veto_is_shown_first_and_only_force_passes_it(page, fleet):
    start_setting(page, fleet, "custom.discount-rate", "7", "app=checkout")
    expect(page.get_by_role("alert")).to_contain_text("Vetoed by 2 clients")
    expect(page.locator("#outcomes tbody tr")).to_contain_text(["from 0 to 1"] * 2)
    page.locator("[name=force]").evaluate("box => box.required = false")
    click(page, "Confirm")
    expect(page.get_by_role("alert")).to_contain_text("Vetoed")
    assert fleet.rmqctl("dynamic", "get-all") == []

    page.get_by_label("Store it anyway").check()
    confirm(page)
    expect(page.locator("#in-force")).to_contain_text("0 of 2 applied, 2 refused")
    expect(page.locator("#refusals")).to_contain_text("from 0 to 1")
    click(page, "Overview")
    expect(page.locator("#attention li", has_text="Refusing")).to_contain_text(["2 clients"])
    click(page, "custom.discount-rate=7 for app=checkout")
    click(page, "Remove…")
    confirm(page)
    assert fleet.rmqctl("dynamic", "get-all") == []


def test_a_change_to_every_client_needs_a_second_confirmation(page, fleet):
    for term in (None, "app!=nothing"):
        start_setting(page, fleet, "request-timeout", "5s", term)
        expect(names(page.locator("#outcomes"))).to_have_count(9)
        # The gateway insists, not only the browser.
        page.locator("[name=everyone]").evaluate("box => box.required = false")
        click(page, "Confirm")
        expect(page.locator("[name=everyone][required]")).to_be_visible()
        assert fleet.rmqctl("dynamic", "get-all") == []
    page.get_by_label("Yes, I mean every client").check()
    confirm(page)
    expect(page.locator("#in-force")).to_contain_text("9 of 9 applied")

    click(page, "Clients")
    click(page, "checkout-5fj2p")
    click(page, "Configuration")
    cells = page.locator("tr", has_text="request-timeout").locator("td")
    expect(cells).to_contain_text(["request-timeout", "5s", "operator", "3s (default)"])
    click(page, "Reconnect")
    expect(page.get_by_role("status")).to_contain_text("asked to replace its connection")


def test_a_mistake_is_named_and_keeps_what_was_typed(page, fleet):
    start_setting(page, fleet, "request-timeout", "soon", "app=checkout")
    expect(page.get_by_role("alert")).to_contain_text("request-timeout")
    expect(page.get_by_label("Value")).to_have_value("soon")
    fill(page, Value="5s", Ends_after="tomorrow")
    click(page, "Preview")
    expect(page.get_by_role("alert")).to_contain_text("as in 90s, 5m or 2h")

    click(page, "Clients")
    narrow(page, "billing")
    expect(page.get_by_role("alert")).to_contain_text("write KEY=VALUE")
    click(page, "Remove billing")
    narrow(page, "app=biling")
    click(page, "app=billing")
    expect(names(page)).to_have_count(4)


def sign_in(page, token):
    fill(page, Token=token)
    click(page, "Sign in")


def test_a_viewer_sees_everything_and_an_operator_changes_it(page, site, errors):
    viewer, operator = site.token("support", "viewer"), site.token("on-call", "operator")
    site.start_gateway("--named-tokens-file", "tokens")
    site.start_fleet()
    link = f"{site.url}/clients?where=app%3Dcheckout"
    page.goto(link)
    sign_in(page, "wrong")
    expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
    assert "403" in errors.pop()

    sign_in(page, viewer)
    expect(names(page)).to_have_count(2)
    assert page.url == link
    assert page.evaluate("document.cookie") == ""
    expect(page.get_by_text("Block…")).to_have_count(0)
    page.goto(f"{site.url}/overrides/new")
    expect(page.get_by_role("alert")).to_contain_text("has the role viewer")
    assert "403" in errors.pop()

    click(page, "Sign out")
    page.goto(link)
    sign_in(page, operator)
    click(page, "Block…")
    click(page, "Preview")
    confirm(page)
    expect(page.locator("#history")).to_contain_text("by on-call")

    (site.folder / "tokens").write_text("")
    expect(page.locator("#banner")).to_contain_text("signed out")
