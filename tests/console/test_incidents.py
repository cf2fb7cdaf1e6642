"""Three incidents, solved by clicking."""

import re
import time

from clicks import NONE, SOME, cell, click, confirm, fill, names, narrow
from playwright.sync_api import expect

FAILING, SLOW = "billing-m2v9d", ["billing-8zt5w", "billing-r6hn3"]


def test_a_group_falls_behind_because_one_pod_fails_every_message(page, fleet):
    page.goto(fleet.url)
    expect(page.locator("#attention li", has_text="Failing")).to_contain_text([FAILING])
    click(page, "Topics")
    expect(page.locator(".notice")).to_contain_text(["members of shipping have different filters"])
    expect(page.locator("tr", has_text="order-workers").locator("td").last).to_have_text(
        re.compile(r"^\d+$")
    )
    click(page, "order-workers")
    expect(names(page)).to_have_count(4)
    expect(names(page).first).to_have_text(FAILING)
    click(page, FAILING)
    expect(page.locator("#last-error")).to_contain_text("the listener failed message")
    click(page, "Pause…")
    fill(page, Reason="INC-41")
    click(page, "Preview")
    expect(names(page.locator("#outcomes"))).to_have_text([FAILING])
    assert fleet.rmqctl("dynamic", "get-all") == []
    confirm(page)
    expect(page.locator("#in-force li")).to_contain_text(["1 of 1 applied"])
    expect(page.locator("#in-force li")).to_contain_text(["59 min left"])

    click(page, "Overview")
    expect(page.locator("#attention li", has_text="Paused")).to_contain_text(["INC-41"])
    expect(page.locator("#attention li", has_text="Failing")).to_have_count(0)
    # The chart keeps what the figure no longer shows.
    chart = page.get_by_role("img", name="Failures a second")
    expect(chart).to_have_attribute("aria-label", re.compile(r"at most (0\.)?[1-9]"))


def test_a_service_floods_a_topic(page, fleet):
    page.goto(fleet.url)
    page.get_by_role("link", name="Sent/s").click()
    page.mouse.move(0, 0)
    expect(names(page).first).to_have_text("audit-export-g3d8n")
    expect(cell(page, "audit-export", "Sent/s")).to_have_text(re.compile(r"^([3-9]\d|\d{3})"))
    click(page, "audit-export")
    click(page, "Limit…")
    fill(page, Messages_a_second="5", Ends_after="30m")
    click(page, "Preview")
    confirm(page)
    click(page, "Clients")
    expect(cell(page, "audit-export", "Sent/s")).to_have_text(re.compile(r"^[4-5](\.\d)?$"))

    click(page, "audit-export")
    click(page, "Block…")
    fill(page, Topics="audit", Reason="INC-42")
    click(page, "Preview")
    confirm(page)
    click(page, "Clients")
    expect(cell(page, "audit-export", "Sent/s")).to_have_text(NONE)
    expect(cell(page, "audit-export", "Last error")).to_contain_text("INC-42")
    expect(cell(page, "checkout-5fj2p", "Sent/s")).to_have_text(SOME)

    # The history has both the flood and its end, and adds up to what was sent.
    (row,) = fleet.rmqctl("top", "--once", "--where", "app=audit-export")
    click(page, "audit-export-g3d8n")
    points, deadline = [], time.monotonic() + 30
    while round(20 * sum(each["sent_per_s"] for each in points)) < row["sent"] * 0.9:
        assert time.monotonic() < deadline, (points, row)
        time.sleep(0.5)
        points = fleet.rmqctl("client", "history", row["by"]["rocketmq.client-id"])
    assert round(20 * sum(each["sent_per_s"] for each in points)) <= row["sent"]
    expect(page.get_by_role("img", name="Messages")).to_have_attribute(
        "aria-label", re.compile("most [1-9]")
    )
    rates = [each["sent_per_s"] for each in fleet.rmqctl("top", "--history")]
    assert 0 < rates[-1] < max(rates)


def test_a_bad_version_is_paused_and_that_is_undone(page, fleet):
    page.goto(fleet.url)
    expect(page.locator("#attention li", has_text="Slow")).to_contain_text(["billing 1.2"] * 2)
    click(page, "billing 1.2")
    click(page, "Pause…")
    click(page, "Preview")
    expect(names(page.locator("#outcomes"))).to_have_text(SLOW)
    confirm(page)
    (stored,) = fleet.rmqctl("dynamic", "get-all")
    assert (stored["key"], stored["where"]) == ("paused-topics", ["app=billing", "version=1.2"])

    click(page, "Clients")
    narrow(page, "app=billing")
    fill(page, Group_by="version")
    click(page, "Apply")
    grouped = page.url
    assert grouped == f"{fleet.url}/clients?where=app%3Dbilling&by=version"
    expect(cell(page, re.compile(r"^1\.2"), "Consumed/s")).to_have_text(NONE)
    expect(cell(page, re.compile(r"^1\.1"), "Consumed/s")).to_have_text(SOME)

    click(page, "Overrides")
    click(page, "Undo…")
    expect(page.locator(".lead")).to_contain_text(
        "Remove paused-topics=* for app=billing version=1.2"
    )
    confirm(page)
    expect(page.locator("#in-force")).to_contain_text("No override is in force")
    expect(page.locator("#history li")).to_contain_text(["undoes 1", "Set paused-topics"])
    page.goto(grouped)
    expect(cell(page, re.compile(r"^1\.2"), "Consumed/s")).to_have_text(SOME)
