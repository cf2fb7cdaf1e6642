"""Live updates, clients' text, and what every page must be."""

import re

import pytest
from clicks import click, confirm, fill, names, narrow, wait_for_updates
from playwright.sync_api import expect

import rmqcore

HOSTILE = "<img src=x onerror=alert(1)>\"'></td><script>alert(2)</script>&amp;"
# Controls with no name, and whether the page is wider than the screen.
FLAWS = """() => [
    ...[...document.querySelectorAll("input:not([type=hidden]), select, button, a")]
        .filter(it => !(it.labels?.length || it.textContent.trim())).map(it => it.outerHTML),
    ...document.documentElement.scrollWidth > innerWidth ? ["too wide"] : [],
]"""


def test_updates_leave_typing_scrolling_and_a_selection_alone(page, fleet):
    page.set_viewport_size({"width": 660, "height": 400})
    page.goto(f"{fleet.url}/clients?sort=sent")
    page.get_by_label("Filter", exact=True).press_sequentially("bill")
    expect(page.locator("#suggest-where option").first).to_have_attribute("value", "app=billing")
    # Until the first figures come, the table is too narrow to scroll.
    expect(page.locator("th", has_text="Handler ms")).to_be_visible()
    page.evaluate("scrollTo(0, 150); document.querySelector('.scroll').scrollLeft = 90")
    before = page.locator("tbody").inner_text()
    expect(page.locator("tbody")).not_to_have_text(before, use_inner_text=True)
    wait_for_updates(page)
    assert page.evaluate("[scrollY, document.querySelector('.scroll').scrollLeft]") == [150, 90]
    page.keyboard.type("ing")
    expect(page.get_by_label("Filter", exact=True)).to_have_value("billing")

    page.locator("tbody").select_text()
    selected = page.evaluate("getSelection().toString()")
    wait_for_updates(page)
    assert page.evaluate("getSelection().toString()") == selected != ""
    expect(page.locator("#banner")).to_contain_text("while text is selected")

    click(page, "checkout-5fj2p")
    page.get_by_role("button", name="Reconnect").focus()
    wait_for_updates(page)
    expect(page.get_by_role("button", name="Reconnect")).to_be_focused()


def test_rows_hold_still_under_the_pointer(page, fleet):
    page.goto(f"{fleet.url}/clients?sort=sent")
    expect(names(page).first).to_have_text("audit-export-g3d8n")
    names(page).first.hover()
    fleet.rmqctl("limit", "--where", "app=audit-export", "--send-rate", "1")
    expect(page.locator("tbody tr").first.locator(".num").first).to_have_text(
        re.compile(r"^[01](\.\d)?$")
    )
    expect(names(page).first).to_have_text("audit-export-g3d8n")
    page.mouse.move(0, 0)
    expect(names(page).first).to_contain_text("checkout")


def test_a_restart_shows_a_banner_until_the_gateway_is_back(page, fleet, errors):
    page.goto(f"{fleet.url}/overrides/new?action=pause&where=app%3Dbilling")
    form = page
    page = form.context.new_page()
    page.on("console", lambda it: errors.append(it.text))
    page.goto(f"{fleet.url}/clients")
    fleet.gateway.kill()
    expect(page.locator("#banner")).to_contain_text("The gateway cannot be reached")
    expect(names(page)).to_have_count(9)
    fleet.start_gateway()
    expect(page.locator("#banner")).to_be_hidden()
    expect(names(page)).to_have_count(9)
    # The browser itself logs each request that found no server.
    errors[:] = [each for each in errors if "net::ERR_" not in each]

    click(form, "Preview")
    confirm(form)


def test_clients_text_stays_text(page, site):
    def refuse(_):
        raise ValueError(HOSTILE)

    def expect_text(selector, text=HOSTILE):
        expect(page.locator(selector).first).to_contain_text(text)
        assert page.locator("main :is(img, script)").count() == 0
        assert "\u202e" not in page.locator("main").inner_text()

    site.start_gateway()
    labels = {"app": HOSTILE, "version": "1\u202e2", "instance": HOSTILE}
    producer = rmqcore.Producer(endpoints=site.endpoints, topics=["orders"], properties=labels)
    producer.register("custom.rate", refuse)
    producer.set_stack_trace_provider(lambda: f"main\n\t{HOSTILE}\u202e")
    with producer:
        page.goto(site.url)
        expect_text("tbody")
        click(page, "Topics")
        expect_text("tbody")
        click(page, "Clients")
        expect_text("tbody", "1\\u{202e}2")
        narrow(page, f"app={HOSTILE}")
        expect_text(".chips")
        selection = page.url

        click(page, "Set…")
        fill(page, Key="custom.rate", Value=HOSTILE)
        click(page, "Preview")
        expect_text("main [role=alert]")
        click(page, "Edit")
        expect(page.get_by_label("Value")).to_have_value(HOSTILE)
        click(page, "Block")
        fill(page, Reason=HOSTILE)
        click(page, "Preview")
        confirm(page)
        expect_text("#history")
        with pytest.raises(rmqcore.Error, match="blocked"):
            producer.send(rmqcore.Message("orders", "hello"))

        page.goto(selection)
        click(page, HOSTILE)
        expect_text("#labels")
        expect_text("#last-error", "<img src=x")
        click(page, "Configuration")
        expect_text("tbody")
        click(page, "Stack trace")
        expect_text("pre")


def test_every_page_fits_a_phone_names_its_controls_and_says_when_it_is_empty(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    site.start_gateway()
    for path in ("/", "/clients", "/topics"):
        page.goto(site.url + path)
        expect(page.locator(".empty")).to_contain_text("No client is connected")
    site.start_fleet()
    site.rmqctl("pause", "--where", "app=shipping", "--ttl", "1h")
    client = site.rmqctl("clients")[0]["client_id"]
    paths = [
        "/",
        "/clients?by=app",
        "/clients",
        "/topics",
        "/overrides",
        "/overrides/status?revision=1",
    ]
    paths += [f"/client{tab}?id={client}" for tab in ("", "/config", "/stack")]
    paths += [f"/overrides/new?action={action}" for action in ("set", "limit", "block")]
    for path in paths:
        page.goto(site.url + path)
        assert page.evaluate(FLAWS) == [], path
    click(page, "Preview")
    expect(page.get_by_role("heading", name="Preview")).to_be_visible()
    assert page.evaluate(FLAWS) == []


def test_a_pause_needs_only_the_keyboard(page, fleet):
    def tab_to(name):
        focused = "document.activeElement.textContent || document.activeElement.name"
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate(focused) == name:
                return
        pytest.fail(f"Tab never reaches {name}")

    page.goto(fleet.url)
    for name in ("Clients", "where", "Pause…", "Preview", "Confirm"):
        tab_to(name)
        if name == "where":
            page.keyboard.type("app=shipping")
        with page.expect_navigation(url=re.compile(r"^(?!.*by=)")):
            page.keyboard.press("Enter")
    expect(page.locator("#in-force")).to_contain_text("2 of 2 applied")
