"""Priority and fairness as callers see it: who runs, who waits, and who is refused how."""

import uuid

import pytest

from harness.objects import TRUST_LOOPBACK, backend, caller, level, schema, settings

PODS = "/api/v1/namespaces/a/pods"
POD = PODS + "/b"
SCHEMA_UID, LEVEL_UID = "X-Kubernetes-PF-FlowSchema-UID", "X-Kubernetes-PF-PriorityLevel-UID"
ONE_SHORT_QUEUE = {"queues": 1, "handSize": 1, "queueLengthLimit": 1}
TRUSTING = settings(authentication=TRUST_LOOPBACK)


@pytest.fixture
def full(serve, upstream):
    """Starts a gateway whose anonymous callers have a level with one seat, which is taken."""

    def start(queuing, *flags, protocol="kubernetes", **spec):
        gateway = serve(
            backend(upstream.url, protocol=protocol, seats=1, **spec),
            level("narrow", 10_000, queuing, borrowingLimitPercent=0),
            schema("narrow", "system:unauthenticated"),
            TRUSTING,
            *flags,
        )
        gateway.start("GET", POD)
        gateway.wait_until(seats=1)
        return gateway

    return start


def flood(gateway, count, user, *groups):
    return [gateway.start("GET", f"{PODS}/{user}", caller(user, *groups)) for _ in range(count)]


def assert_refused_for_load(gateway, reply, reason):
    assert reply.refusal == (429, reason)
    assert int(reply["Retry-After"]) >= 1
    assert reply[SCHEMA_UID]
    assert reply[LEVEL_UID]
    labels = {"flow_schema": "narrow", "priority_level": "narrow", "reason": reason}
    assert gateway.metrics().apf("rejected_requests_total", **labels) == 1


def test_a_reply_names_its_schema_and_level_by_uid(serve, upstream):
    objects = schema("mine", "team"), level("mine", 10)
    objects[0]["metadata"]["uid"], objects[1]["metadata"]["uid"] = "schema-uid", "level-uid"
    upstream.answer_all()
    reply = serve(backend(upstream.url), TRUSTING, *objects).get("/", caller("alice", "team"))
    assert (reply[SCHEMA_UID], reply[LEVEL_UID]) == ("schema-uid", "level-uid")


def test_an_object_without_a_uid_has_the_same_one_on_every_replica(serve, upstream):
    upstream.answer_all()
    one, other = (serve(backend(upstream.url)).get() for _ in range(2))
    assert uuid.UUID(one[SCHEMA_UID]) != uuid.UUID(one[LEVEL_UID])
    assert (one[SCHEMA_UID], one[LEVEL_UID]) == (other[SCHEMA_UID], other[LEVEL_UID])


def test_the_upstreams_uids_move_aside_if_they_differ(kube, upstream):
    upstream.handler = lambda call: call.reply(fields={SCHEMA_UID: "s", LEVEL_UID.lower(): "l"})
    reply = kube.get(POD)
    assert reply["X-Fairgate-Upstream-FlowSchema-UID"] == "s"
    assert reply["X-Fairgate-Upstream-PriorityLevel-UID"] == "l"

    ours = {name: reply[name] for name in (SCHEMA_UID, LEVEL_UID)}
    upstream.handler = lambda call: call.reply(fields=ours)
    reply = kube.get(POD)
    assert {name: reply[name] for name in ours} == ours
    assert "X-Fairgate-Upstream-FlowSchema-UID" not in reply


def test_names_are_shown_only_with_debug_headers(serve, kube, upstream):
    upstream.answer_all()
    assert "X-Fairgate-Flow-Schema" not in kube.get(POD)
    gateway = serve(backend(upstream.url, protocol="kubernetes"), TRUSTING, "--debug-headers")
    reply = gateway.get(POD, caller("system:node:a", "system:nodes"))
    assert reply["X-Fairgate-Flow-Schema"] == "system-nodes"
    assert reply["X-Fairgate-Priority-Level"] == "system"
    assert reply["X-Fairgate-Seats"] == "1"
    assert float(reply["Server-Timing"].removeprefix("queue;dur=")) < 1000


def test_a_request_waits_for_a_seat_and_then_runs(full, upstream):
    gateway = full(ONE_SHORT_QUEUE)
    running = upstream.take()
    client = gateway.start("POST", PODS, body=b"kept meanwhile")
    gateway.wait_until(seats=1, waiting=1)
    assert len(upstream.calls) == 1
    running.reply()
    call = upstream.take()
    call.reply(body=call.body())
    assert client.reply().body == b"kept meanwhile"


def test_a_full_queue_refuses(full):
    gateway = full(ONE_SHORT_QUEUE)
    gateway.start("GET", POD)
    gateway.wait_until(seats=1, waiting=1)
    assert_refused_for_load(gateway, gateway.get(POD), "queue-full")


def test_a_level_that_does_not_queue_refuses_and_keeps_the_connection(full):
    gateway = full(None)
    client = gateway.start("POST", PODS, body=b"{}")
    assert_refused_for_load(gateway, client.reply(), "concurrency-limit")
    assert client.start("GET", POD).reply().status == 429


@pytest.mark.parametrize(
    ("flags", "query"), [(["--max-queue-wait", "300ms"], ""), ([], "?timeout=1200ms")]
)
def test_a_wait_ends_at_its_limit_or_a_quarter_of_the_requests_timeout(full, flags, query):
    gateway = full(ONE_SHORT_QUEUE, *flags)
    assert_refused_for_load(gateway, gateway.get(POD + query), "time-out")
    assert 300 <= gateway.access_log()[0]["waitMs"] < 1200


def test_a_watch_waits_for_a_seat_whatever_its_timeout(full):
    gateway = full(ONE_SHORT_QUEUE)
    assert gateway.start("GET", PODS + "?watch=1&timeout=40ms").is_silent()
    gateway.wait_until(seats=1, waiting=1)


def test_exempt_and_long_running_requests_pass_a_full_level(full, upstream):
    gateway = full(None)
    flood(gateway, 20, "root", "system:masters")
    gateway.start("GET", POD + "/log")
    for _ in range(22):
        upstream.take()
    assert gateway.metrics().apf("current_executing_requests", priority_level="exempt") == 20


@pytest.mark.parametrize("protocol", ["kubernetes", "inference"])
@pytest.mark.parametrize("queuing", [None, {}], ids=["Reject", "Queue"])
def test_a_level_with_no_seats_admits_nothing(serve, upstream, protocol, queuing):
    gateway = serve(
        backend(upstream.url, protocol=protocol, maxQueueWait="100ms"),
        level("jail", 0, queuing, borrowingLimitPercent=0),
        schema("jail", "system:unauthenticated"),
    )
    assert gateway.get(POD).status == 429
    assert not upstream.calls


def test_a_quiet_caller_overtakes_a_flood(serve, upstream):
    gateway = serve(backend(upstream.url, seats=1), TRUSTING)
    flood(gateway, 30, "noisy")
    gateway.wait_until(seats=1, waiting=29)
    (quiet,) = flood(gateway, 1, "quiet")
    gateway.wait_until(seats=1, waiting=30)
    upstream.answer_all()
    assert quiet.reply().status == 200
    order = [call.request.target for call in upstream.calls]
    assert order.index(PODS + "/quiet") <= 4


def test_flows_can_be_namespaces(serve, upstream):
    upstream.answer_all()
    gateway = serve(
        backend(upstream.url, protocol="kubernetes"),
        level("tenants", 10, {}),
        schema("tenants", "system:unauthenticated", "ByNamespace"),
    )
    gateway.get("/api/v1/namespaces/team-%61/pods")
    assert gateway.access_log()[0]["flow"] == "team-a"


def test_idle_seats_are_lent_at_once_and_come_back_first(serve, upstream):
    tenants = [
        each
        for name in ("a", "b")
        for each in (level(name, 30, {}, lendablePercent=100), schema(name, name))
    ]
    gateway = serve(backend(upstream.url, seats=6), TRUSTING, *tenants)  # two each, with `default`
    flood(gateway, 10, "borrower", "a")
    gateway.wait_until(seats=6, waiting=4)
    borrowed = [upstream.take() for _ in range(6)]
    flood(gateway, 2, "owner", "b")
    gateway.wait_until(seats=6, waiting=6)
    for call, following in zip(borrowed, ["owner", "owner", "borrower"], strict=False):
        call.reply()
        assert upstream.take().request.target == f"{PODS}/{following}"


def test_a_level_borrows_no_more_than_its_limit(serve, upstream):
    capped = level("a", 30, {}, borrowingLimitPercent=50)
    gateway = serve(backend(upstream.url, seats=8), TRUSTING, capped, schema("a", "a"))
    flood(gateway, 10, "borrower", "a")
    gateway.wait_until(seats=4 + 2, waiting=4)


def test_a_flow_that_is_alone_gets_every_seat(serve, upstream):
    gateway = serve(backend(upstream.url, seats=10), TRUSTING)
    flood(gateway, 15, "noisy")
    gateway.wait_until(seats=10, waiting=5)


def test_among_several_flows_a_seat_is_held_back_for_those_that_have_none(serve, upstream):
    gateway = serve(backend(upstream.url, seats=10), TRUSTING)
    (quiet,) = flood(gateway, 1, "quiet")
    upstream.take().reply()
    quiet.reply()
    flood(gateway, 15, "noisy")
    gateway.wait_until(seats=9, waiting=6)
    flood(gateway, 1, "quiet")
    gateway.wait_until(seats=10, waiting=6)


def test_a_burst_into_an_idle_level_gets_all_its_seats_at_once(serve, upstream):
    gateway = serve(backend(upstream.url, protocol="kubernetes"), TRUSTING)
    flood(gateway, 245, "system:serviceaccount:a:b", "system:serviceaccounts")
    gateway.wait_until(seats=245)
    metrics = gateway.metrics()
    at_once = {"priority_level": "workload-low", "le": "0.005"}
    assert metrics.apf("request_wait_duration_seconds_bucket", **at_once) == 245


def test_with_priority_and_fairness_off_reads_and_writes_are_counted_apart(serve, upstream):
    gateway = serve(
        *["--upstream", upstream.url, "--protocol", "kubernetes"],
        "--enable-priority-and-fairness=false",
        *["--max-requests-inflight", "2", "--max-mutating-requests-inflight", "1"],
        TRUSTING,
    )
    for method, limit in ("GET", 2), ("DELETE", 1):
        for _ in range(limit):
            client, call = gateway.start(method, POD), upstream.take()
        refused = gateway.start(method, POD).reply()
        assert (refused.refusal, refused["Retry-After"]) == ((429, "concurrency-limit"), "1")
        assert SCHEMA_UID not in refused

    upstream.answer_all()
    assert gateway.get(PODS + "?watch=1").status == 200
    assert gateway.get(POD, caller("root", "system:masters")).status == 200
    call.reply()
    assert SCHEMA_UID not in client.reply()
    assert gateway.start("DELETE", POD).reply().status == 200
    assert gateway.admin("/debug/api_priority_and_fairness/dump_queues").status == 404


def test_a_kubernetes_refusal_is_a_status(full):
    reply = full(None).get(POD)
    status = reply.json()
    assert reply["Content-Type"] == "application/json"
    assert "narrow" in status.pop("message")
    assert status.pop("metadata", {}) == {}
    assert status == {
        "kind": "Status",
        "apiVersion": "v1",
        "status": "Failure",
        "reason": "TooManyRequests",
        "code": 429,
        "details": {"retryAfterSeconds": int(reply["Retry-After"])},
    }


def test_an_inference_refusal_has_the_shape_of_the_api_that_was_called(full):
    gateway = full(None, protocol="inference")
    chat = b'{"model": "m", "max_tokens": 1, "messages": [{"role": "user", "content": "hi"}]}'
    openai = gateway.start("POST", "/v1/chat/completions", body=chat).reply()
    anthropic = gateway.start("POST", "/v1/messages", body=chat).reply()

    assert openai.json().keys() == {"error"}
    assert openai.json()["error"].keys() == {"message", "type", "param", "code"}
    assert anthropic.json()["type"] == "error"
    assert anthropic.json()["error"]["type"] == "rate_limit_error"
    for reply in openai, anthropic:
        assert reply.refusal == (429, "concurrency-limit")
        assert reply["Content-Type"] == "application/json"
        assert reply.json()["error"]["message"]
        assert 0 < int(reply["retry-after-ms"]) <= 1000 * int(reply["Retry-After"])
