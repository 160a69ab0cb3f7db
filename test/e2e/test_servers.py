"""Several servers behind one backend: health, balance, DNS, and `seats: auto`."""

import contextlib
import json
import os
import time
from pathlib import Path

import pytest

from harness import parts
from harness.objects import backend, settings
from harness.upstream import Upstream
from harness.waiting import wait_for

PODS = "/api/v1/namespaces/a/pods"
JSON = {"Content-Type": "application/json"}
STOPPING = [
    (429, {"Retry-After": "5"}, b"The apiserver is shutting down, please try again later.\n"),
    (503, {"Retry-After": "1"}, b'{"status":"Failure","message":"apiserver is shutting down"}\n'),
]


def expect(gateway, name, value, **labels):
    def reached():
        return gateway.metrics().total("fairgate_" + name, **labels) == value

    wait_for(reached, f"{name} to be {value}", 30)


def expect_seats(gateway, seats):
    """Waits until the levels have them too."""
    wait_for(lambda: gateway.metrics().apf("nominal_limit_seats") == seats, f"{seats} seats", 30)
    assert gateway.metrics().total("fairgate_backend_seats") == seats


def chat(gateway, *texts, **options):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    body = json.dumps({"model": "tiny", "messages": messages, **options}).encode()
    return gateway.start("POST", "/v1/chat/completions", JSON, body)


@pytest.fixture
def pair(new_upstream):
    """Two healthy servers, which answer with their names."""
    servers = new_upstream(), new_upstream()
    for name, server in zip([b"a", b"b"], servers, strict=True):
        server.pages = {"/health": (200, b""), "/readyz": (200, b"ok")}
        server.answer_all(name)
    return servers


def who_answers(gateway, method="GET"):
    return {gateway.start(method, PODS, body=b"").reply().body for _ in range(6)}


@pytest.mark.parametrize(
    ("protocol", "page"), [("inference", "/health"), ("kubernetes", "/readyz")]
)
def test_a_server_that_fails_its_check_gets_no_new_request_until_it_passes(
    serve, pair, protocol, page
):
    a, b = pair
    gateway = serve(backend(a.url, b.url, protocol=protocol))
    assert who_answers(gateway) == {b"a", b"b"}
    a.pages[page] = (503, b"")
    expect(gateway, "server_healthy", 0, server=a.url)
    assert who_answers(gateway) == {b"b"}
    wait_for(lambda: f"{a.url} is not ready: {page} answers 503" in gateway.stderr, "the log line")
    a.pages[page] = (200, b"")
    expect(gateway, "server_healthy", 2)
    assert who_answers(gateway) == {b"a", b"b"}
    assert gateway.metrics().total("fairgate_server_requests_total", server=b.url) == len(b.calls)


def test_with_no_healthy_server_those_that_answer_still_serve(serve, pair, dead_url):
    for server in pair:
        server.pages["/health"] = (500, b"")
    gateway = serve(backend(dead_url, *(server.url for server in pair), seatsPerServer=3))
    expect_seats(gateway, 6)
    expect(gateway, "server_healthy", 0)
    assert who_answers(gateway, "POST") == {b"a", b"b"}


def test_an_apiserver_without_anonymous_access_counts_as_ready(serve, pair):
    a, b = pair
    a.pages["/readyz"] = (401, b"")
    gateway = serve(backend(a.url, b.url, protocol="kubernetes"))
    wait_for(lambda: len(a.probes) >= 2, "two checks")
    assert who_answers(gateway) == {b"a", b"b"}
    assert not any("Authorization" in probe for probe in a.probes)


def test_a_plain_service_is_asked_once_and_gets_600_seats(serve, pair):
    for server in pair:
        server.pages = {}
    gateway = serve(backend(*(server.url for server in pair)))
    wait_for(lambda: gateway.stderr.count("seats: auto means 600") == 2, "the log lines")
    expect_seats(gateway, 600)
    pair[0].handler = pair[1].handler = None
    gateway.start(), gateway.start()
    time.sleep(3)  # longer than any interval between two probes
    for server in pair:
        assert sorted(probe.target for probe in server.probes) == ["/health", "/metrics", "/props"]


def test_seats_follow_the_healthy_servers_and_running_requests_finish(serve, pair):
    a, b = pair
    a.handler = b.handler = None
    gateway = serve(backend(a.url, b.url, seatsPerServer=2))
    clients = [gateway.start() for _ in range(5)]
    gateway.wait_until(seats=4, waiting=1)
    a.pages["/health"] = (503, b"")
    expect_seats(gateway, 2)
    for _ in range(2):
        a.take().reply()
    gateway.wait_until(seats=2, waiting=1)
    a.pages["/health"] = (200, b"")
    a.take().reply()
    b.answer_all()
    assert [client.reply().status for client in clients] == [200] * 5


def test_a_conversation_returns_to_its_server(serve, pair):
    gateway = serve(backend(*(server.url for server in pair)))
    homes = {topic: chat(gateway, topic).reply().body for topic in ("cats", "dogs")}
    assert set(homes.values()) == {b"a", b"b"}
    for topic in ("dogs", "dogs", "cats", "cats", "dogs"):
        assert chat(gateway, topic, "Go on.", "More, please.").reply().body == homes[topic]


@pytest.mark.parametrize("notice", STOPPING, ids=["429", "503"])
def test_a_write_that_a_stopping_apiserver_turns_away_goes_to_another(serve, pair, notice):
    a, b = pair
    a.handler = lambda call: call.reply(*notice)
    b.handler = lambda call: call.reply(201, body=call.body())
    gateway = serve(backend(a.url, b.url, protocol="kubernetes"))
    for _ in range(4):
        reply = gateway.start("POST", PODS, body=b"pod").reply()
        assert (reply.status, reply.body) == (201, b"pod")
    assert a.calls
    assert len(b.calls) == 4

    b.handler = a.handler
    reply = gateway.start("POST", PODS, body=b"pod").reply()
    assert (reply.refusal, reply.body) == ((notice[0], None), notice[2])


@pytest.mark.parametrize(
    ("target", "reply"),
    [
        (PODS, (429, {"Retry-After": "5"}, b"Too many requests, please try again later.\n")),
        (PODS, (503, {}, b"")),
        (PODS, (503, {"X-Kubernetes-PF-FlowSchema-UID": "1"}, STOPPING[1][2])),
        (PODS + "/b/proxy/x", STOPPING[0]),
    ],
    ids=["busy", "empty", "aggregated", "pod"],
)
def test_any_other_refusal_is_passed_on(serve, pair, target, reply):
    for server in pair:
        server.handler = lambda call: call.reply(*reply)
    gateway = serve(backend(*(server.url for server in pair), protocol="kubernetes"))
    got = gateway.start("POST", target, body=b"pod").reply()
    assert (got.refusal, got.body) == ((reply[0], None), reply[2])
    assert sum(len(server.calls) for server in pair) == 1
    assert gateway.metrics().total("fairgate_server_healthy") == 2


@pytest.fixture
def point_name_at(tmp_path, monkeypatch):
    """Sets the addresses of pool.test for the gateways that the test starts."""
    library = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
    library = library or parts.missing("libnss-wrapper")
    hosts = tmp_path / "hosts"
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("NSS_WRAPPER_HOSTS", str(hosts))
    monkeypatch.setenv("NSS_WRAPPER_DISABLE_DEEPBIND", "1")
    monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0", prepend=":")
    stamps = iter(range(1, 100))

    def point(*addresses):
        staged = tmp_path / "hosts.new"
        staged.write_text("".join(f"{address} pool.test\n" for address in addresses))
        os.utime(staged, (0, next(stamps)))  # the library compares whole seconds
        staged.replace(hosts)

    return point


def test_a_dns_name_is_followed_as_its_addresses_change(serve, upstream, point_name_at):
    upstream.answer_all(b"a")
    second = "127.0.0.200"  # No other test uses it, so the upstream's port is free there too.
    with contextlib.ExitStack() as stack:
        joiner = Upstream(address=(second, upstream.port))
        stack.callback(joiner.stop)
        joiner.answer_all(b"b")
        joiner.pages["/health"] = (503, b"loading")
        point_name_at("127.0.0.1")
        gateway = serve(backend(f"dns+http://pool.test:{upstream.port}", seatsPerServer=4))
        expect_seats(gateway, 4)

        point_name_at("127.0.0.1", second)
        wait_for(lambda: joiner.probes, "a check of the new server", 30)
        assert who_answers(gateway) == {b"a"}
        joiner.pages["/health"] = (200, b"")
        expect_seats(gateway, 8)
        assert who_answers(gateway) == {b"a", b"b"}

        point_name_at(second)
        expect_seats(gateway, 4)
        assert who_answers(gateway) == {b"b"}
        assert joiner.calls[0].request["Host"] == "gateway.test"


def test_probes_carry_the_backends_key_and_replicas_share_the_slots(serve, upstream, tmp_path):
    (tmp_path / "key").write_text("secret\n")
    upstream.pages["/props"] = (200, b'{"total_slots": 8}')
    credentials = {"bearerTokenFile": str(tmp_path / "key")}
    gateway = serve(backend(upstream.url, credentials=credentials), settings(replicas=2))
    expect_seats(gateway, 4)
    assert {probe["Authorization"] for probe in upstream.probes} == {"Bearer secret"}


@pytest.mark.parametrize("room", [4, 40])
def test_auto_finds_an_engines_room_from_its_gauges(serve, upstream, room):
    class Gauges(dict):
        def get(self, path, default):
            held = sum(not call.done.is_set() for call in upstream.calls)
            text = f"vllm:num_requests_running {min(held, room)}\n"
            text += f"vllm:num_requests_waiting {max(0, held - room)}\n"
            return (200, text.encode()) if path == "/metrics" else default

    upstream.pages = Gauges()
    gateway = serve(backend(upstream.url, maxQueueWait="60s"))
    expect_seats(gateway, 16)
    for _ in range(70):
        gateway.start()

    def has_settled():
        seats = gateway.metrics().total("fairgate_backend_seats")
        return room <= seats <= room + 3 and len(upstream.calls) >= room

    wait_for(has_settled, f"about {room} seats", 30)
    expect(gateway, "engine_running_requests", room)


@pytest.mark.slow
@pytest.mark.xdist_group("llama")
def test_auto_takes_llama_servers_slots(serve, llama):
    gateway = serve("--upstream", llama)
    expect_seats(gateway, 2)
    for client in [chat(gateway, "Hello", max_tokens=20) for _ in range(5)]:
        assert client.reply().status == 200


@pytest.mark.slow
@pytest.mark.xdist_group("llama")
def test_auto_gives_way_when_llama_server_has_a_queue(serve, tmp_path):
    def flood(gateway, count):
        clients = contextlib.ExitStack()
        for _ in range(count):
            clients.callback(chat(gateway, "Hello", max_tokens=8000, stream=True).reset)
        return clients

    with parts.llama_server(tmp_path, "--metrics") as url:
        gateway, other = serve("--upstream", url), serve(backend(url, seats=8))
        expect_seats(gateway, 2)
        with flood(other, 8), flood(gateway, 4):
            expect_seats(gateway, 1)
            assert gateway.metrics().total("fairgate_engine_waiting_requests") > 0
        with flood(gateway, 4):
            expect_seats(gateway, 2)
