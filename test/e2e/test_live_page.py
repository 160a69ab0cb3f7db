"""The live page: its JSON, who may read it, and the page itself in headless Chromium."""

import contextlib
import json
import re
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from harness import parts
from harness.client import Client
from harness.gateway import fairgate
from harness.objects import TRUST_LOOPBACK, backend, caller, level, make, schema, settings
from harness.waiting import PATIENCE, wait_for

MARKUP = "<img src=x onerror=alert(1)>"


def ask(gateway, method, target, fields):
    with contextlib.closing(Client(gateway.admin_url)) as client:
        return client.start(method, target, fields).reply()


def state_of(gateway):
    return json.loads(gateway.admin("/live/state").body)


@pytest.fixture
def lending(serve, upstream):
    """Two levels of two seats, each of which lends both."""
    return serve(
        settings(authentication=TRUST_LOOPBACK),
        backend(upstream.url, seats=4),
        level("default", 30, {}, lendablePercent=100),
        level("batch", 30, {}, lendablePercent=100),
        schema("batch", "batch"),
    )


def test_the_state_shows_seats_held_borrowed_and_lent(lending):
    for _ in range(5):
        lending.start("GET", "/", caller("bob", "batch"))
    lending.wait_until(seats=4, waiting=1)
    (main,) = state_of(lending)["backends"]
    keys = ["nominal", "held", "borrowed", "lent", "waiting"]
    levels = {each["name"]: [each[key] for key in keys] for each in main["levels"]}
    assert levels["batch"] == [2, 4, 2, 0, 1]
    assert levels["default"] == [2, 0, 0, 2, 0]
    assert [(each["health"], each["open"]) for each in main["servers"]] == [("healthy", 4)]


@pytest.mark.threaded
def test_flows_are_counted_across_threads_and_name_no_key(serve, upstream, keys):
    upstream.answer_all()
    authentication = settings(authentication={"tokenFile": keys})
    gateway = serve(authentication, backend(upstream.url), "--threads", "2")
    for key in ["alice-key"] * 4 + ["wrong-key"] * 2:
        gateway.get("/v1/models", {"Authorization": f"Bearer {key}"})
        assert "-key" not in json.dumps(state_of(gateway))

    def rows(table):
        return [
            (each["flow"], each["requests"], each["refused"]) for each in state_of(gateway)[table]
        ]

    wait_for(lambda: rows("mostRefused") == [("127.0.0.1", 2, 2)], "both refusals")
    assert rows("busiest") == [("alice", 4, 0), ("127.0.0.1", 2, 2)]


def test_the_page_explains_as_the_command_does(lending):
    question = {"method": "GET", "target": "/a?b=c d", "user": "ann", "groups": "x, y,"}
    answer = json.loads(lending.admin("/live/explain?" + urlencode(question)).body)
    flags = ["-f", lending.folder / "fairgate.yaml", "--user=ann", "--group=x", "--group=y"]
    printed = fairgate("explain", *flags, "GET", "/a?b=c d").stdout
    assert printed.startswith(
        "".join(f"{row['label']:<16}{row['text']}\n" for row in answer["rows"])
    )
    assert len(answer["rows"]) > 5
    assert [miss["schema"] for miss in answer["misses"]] == ["exempt", "batch"]


@pytest.mark.parametrize(
    "query", ["", "method=GET&target=%FF", "method=GET&target=/%25zz&user=%00"]
)
def test_an_odd_question_gets_an_answer(gateway, query):
    assert json.loads(gateway.admin(f"/live/explain?{query}").body)["rows"]


@pytest.mark.parametrize("target", ["/live/state", "/live/explain", "/metrics"])
def test_a_name_that_may_have_been_rebound_to_loopback_reads_nothing(gateway, target):
    for host in ["localhost:1", "LOCALHOST", "127.0.0.1:1", "[::1]:1"]:
        assert ask(gateway, "GET", target, {"Host": host}).status == 200
    for host in ["site.example:1", "localhost.site.example", "127.0.0.1.site.example"]:
        assert ask(gateway, "GET", target, {"Host": host}).status == 403
        assert ask(gateway, "GET", "/readyz", {"Host": host}).status == 200


def test_only_the_demo_s_own_page_can_start_a_flood(gateway, demo):
    own = urlsplit(demo.admin_url).netloc
    assert not state_of(gateway)["canFlood"]
    assert ask(gateway, "POST", "/live/flood", {"Host": own}).status == 404
    assert ask(demo, "GET", "/live/flood", {"Host": own}).status == 405
    for origin in ["http://site.example", "null", "http://127.0.0.1:1"]:
        assert ask(demo, "POST", "/live/flood", {"Host": own, "Origin": origin}).status == 403
    rebound = {"Host": "site.example", "Origin": "http://site.example"}
    assert ask(demo, "POST", "/live/flood", rebound).status == 403
    assert demo.metrics().apf("dispatched_requests_total") == 0


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        expect.set_options(timeout=2000 * PATIENCE)
        yield playwright.chromium.launch(executable_path=parts.program("chromium"))


@pytest.fixture
def page(browser):
    """Fails if a script throws, the page breaks its own policy, or it asks another host."""
    faults = []
    with browser.new_context() as context:
        opened = context.new_page()
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        opened.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent))
        yield opened
    assert faults == []


@pytest.mark.slow
@pytest.mark.xdist_group("browser")
class TestInChromium:
    def test_the_demo_s_button_floods_and_the_page_shows_who_waits(self, demo, page):
        reply = page.goto(demo.admin_url)
        assert "default-src 'none'" in reply.headers["content-security-policy"]
        for _ in range(3):
            page.get_by_role("button", name="flood").click()
        expect(page.locator("#busiest")).to_contain_text("alice")
        expect(page.locator("#refused")).to_contain_text("bots")
        tenants = page.locator(".level", has_text="tenants")
        expect(tenants).to_contain_text(re.compile(r"[1-9]\d waiting"))
        assert demo.metrics().apf("current_inqueue_requests", priority_level="tenants") <= 41
        # The chart is drawn anew every second, so a look may find its shape gone.
        held = tenants.locator("polygon.held")
        wait_for(lambda: (held.bounding_box() or {}).get("height", 0) > 10, "a chart of held seats")

        page.get_by_label("User").fill("bot")
        page.get_by_label("Groups").fill("bots")
        page.get_by_role("button", name="Explain").click()
        expect(page.locator("#answer")).to_contain_text("is refused at once")

        demo.process.terminate()
        expect(page.get_by_role("status")).to_contain_text("does not answer")

    def test_a_caller_s_markup_stays_text(self, lending, upstream, page):
        upstream.answer_all()
        lending.get("/", caller(MARKUP))
        page.goto(lending.admin_url)
        expect(page.locator("#busiest")).to_contain_text(MARKUP)
        page.get_by_label("User").fill(MARKUP)
        page.get_by_role("button", name="Explain").click()
        expect(page.locator("#answer")).to_contain_text(MARKUP)
        expect(page.locator("img")).to_have_count(0)
        expect(page.locator("#flood")).to_be_hidden()
        expect(page.locator("#sign-in")).to_be_hidden()

    def test_the_fullest_budget_comes_first(self, serve, upstream, page):
        upstream.answer_all()
        hourly = make(
            "RateLimit", "hourly", {"per": ["user"], "requests": {"limit": 5, "period": "1h"}}
        )
        gateway = serve(settings(authentication=TRUST_LOOPBACK), backend(upstream.url), hourly)
        for user in ["ann", MARKUP, MARKUP]:
            gateway.get("/", caller(user))
        page.goto(gateway.admin_url)
        expect(page.locator("#budgets bdi")).to_have_text([MARKUP, "ann"])
        expect(page.locator("#budgets td:last-child")).to_have_text(["2 of 5", "1 of 5"])

    def test_off_loopback_it_asks_for_a_token_and_stores_none(self, serve, upstream, keys, page):
        spec = settings(admin={"address": ":0"}, authentication={"tokenFile": keys})
        gateway = serve(spec, backend(upstream.url))
        page.goto(gateway.admin_url.replace("0.0.0.0", "127.0.0.1"))
        for key, status in [("alice-key", "not an admin's"), ("admin-key", "Live")]:
            expect(page.locator("#main")).to_be_hidden()
            page.get_by_label("Token").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("status")).to_contain_text(status)
        expect(page.locator("#backends")).to_contain_text(upstream.url)
        assert page.context.storage_state() == {"cookies": [], "origins": []}
        page.reload()
        expect(page.get_by_label("Token")).to_be_visible()
