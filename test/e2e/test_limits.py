"""RateLimits on one replica, and EventRateLimit. Those that take `scope` also run on Valkey."""

import csv
import io
import json
import re
import resource
import sqlite3
import time
from collections import Counter

import pytest

from harness.cluster import ADMIN, JSON, Cluster
from harness.gateway import fairgate, serve_arguments, write_objects
from harness.limits import Clock, at_once, crash, hourly, limit, monthly, reload, statuses, used
from harness.objects import TRUST_LOOPBACK, backend, caller, level, schema, settings
from harness.waiting import wait_for
from harness.wire import pairs

EVENTS = "/api/v1/namespaces/default/events"
ALICE = caller("alice")


@pytest.fixture
def basis(upstream, tmp_path):
    spec = settings(authentication=TRUST_LOOPBACK, stateDir=str(tmp_path / "state"))
    return [spec, backend(upstream.url, protocol="kubernetes")]


@pytest.fixture(params=["local", "global"])
def scope(request, basis):
    if request.param == "global":
        basis[0]["spec"]["store"] = request.getfixturevalue("valkey").settings()
    return request.param


@pytest.mark.threaded
def test_of_200_requests_at_once_on_4_threads_exactly_25_pass(serve, upstream, basis, scope):
    upstream.answer_all()
    gateway = serve(*basis, limit(requests=hourly(25), scope=scope), "--threads", "4")
    assert at_once([gateway], 200) == {200: 25, 429: 175}
    assert len(upstream.calls) == 25
    assert gateway.metrics().total("fairgate_limit_refused_requests_total", limit="limit") == 175


@pytest.mark.slow
def test_a_limit_is_as_exact_among_more_keys_than_a_cache_holds(serve, upstream, basis):
    """From some 90,000 keys on, a request's counter is read later in the worker's turn."""
    quick_origin = serve(settings(), basis[1], limit(deny=True))
    daily = limit(per=["header:X-Tenant"], requests={"limit": 1, "period": "24h", "burst": 25})
    objects = basis[0], backend(quick_origin.url, protocol="kubernetes"), daily
    gateway = serve(*objects, "--threads", "4")
    clients = [gateway.connect() for _ in range(200)]

    def ask(tenants):
        for client, tenant in zip(clients, tenants, strict=True):
            client.start("GET", "/", [*pairs(ALICE), ("X-Tenant", str(tenant))])
        return Counter(client.reply().status for client in clients)

    keys = 110_000
    for first in range(0, keys, len(clients)):
        assert ask(range(first, first + len(clients))) == {403: 200}
    assert gateway.metrics().total("fairgate_limit_keys") == keys
    assert ask(["new"] * 200) == {403: 25, 429: 175}
    assert ask([0, keys - 1] * 100) == {403: 48, 429: 152}


def test_replies_say_what_is_left_and_a_refusal_when_to_return(serve, upstream, basis, scope):
    upstream.answer_all()
    gateway = serve(*basis, limit("team", requests=hourly(2), concurrency=5, scope=scope))
    first, _, third = (gateway.get() for _ in range(3))
    assert first["RateLimit-Policy"] == (
        '"team";q=2;w=3600, "team/concurrency";q=5;qu="concurrent-requests"'
    )
    assert first["RateLimit"] == '"team";r=1;t=1800, "team/concurrency";r=4'
    assert (third.refusal, third["X-Fairgate-Limit"]) == ((429, "rate-limit"), "team")
    assert 1780 < int(third["Retry-After"]) <= 1800
    assert third["RateLimit"].startswith(f'"team";r=0;t={third["Retry-After"]}')
    assert "'team' allows 2 requests every 1h" in third.json()["message"]
    assert "X-Kubernetes-PF-FlowSchema-UID" in third


def test_max_wait_paces_and_then_refuses(serve, upstream, basis, scope):
    upstream.answer_all()
    paced = limit(requests={"limit": 1, "period": "2s"}, maxWait="3s", scope=scope)
    gateway = serve(*basis, paced)
    began = time.monotonic()
    assert at_once([gateway], 5) == {200: 2, 429: 3}
    assert time.monotonic() - began > 1.9
    assert gateway.metrics().total("fairgate_limit_paced_requests_total") == 1


def test_concurrency_covers_watches_and_streams_that_hold_no_seat(serve, upstream, basis, scope):
    gateway = serve(*basis, limit(concurrency=2, per=["user"], scope=scope))
    clients, calls = [], []
    for target in ("/api/v1/pods?watch=true", "/api/v1/namespaces/a/pods/b/log?follow=true"):
        clients.append(gateway.start("GET", target, ALICE))
        calls.append(upstream.take())
        calls[-1].start_stream(JSON)
        assert clients[-1].read_head().status == 200
    assert gateway.get("/", ALICE).refusal == (429, "concurrency-limit")
    assert used(gateway) == {"alice": 2}
    upstream.answer_all()
    assert statuses(gateway, 1, "bob") == [200]
    clients[0].reset()
    assert calls[0].is_hung_up()
    assert statuses(gateway, 3) == [200] * 3


def test_with_max_wait_a_request_waits_for_a_slot(serve, upstream, basis, scope):
    gateway = serve(*basis, limit(concurrency=1, maxWait="30s", scope=scope))
    first = gateway.start()
    running = upstream.take()
    second = gateway.start()
    assert upstream.is_quiet()
    running.reply()
    upstream.take().reply()
    assert (first.reply().status, second.reply().status) == (200, 200)


def test_no_ending_leaks_a_slot_or_frees_two(serve, upstream, basis, scope):
    basis[1] = backend(upstream.url, seats=2)
    gateway = serve(
        *basis,
        level("strict", 1000),
        schema("strict", "system:authenticated"),
        limit("all", concurrency=3, scope=scope),
        limit("each", concurrency=3, per=["user"]),
        limit("spent", match={"users": ["alice"]}, requests=hourly(1), scope=scope),
    )

    def hold(user):
        return gateway.start("POST", "/", caller(user), b""), upstream.take()

    client, call = hold("alice")
    call.reply()
    assert client.reply().status == 200
    assert statuses(gateway, 20) == [429] * 20
    for _ in range(20):
        client, call = hold("carol")
        client.reset()
        assert call.is_hung_up()
        client, call = hold("carol")
        call.wire.close()
        assert client.reply().status == 502
    held = [hold("bob"), hold("bob")]
    for _ in range(20):
        refused = gateway.get("/", caller("bob"))
        assert (refused.refusal, refused["X-Fairgate-Limit"]) == ((429, "concurrency-limit"), None)
    for client, call in held:
        call.reply()
        assert client.reply().status == 200
    assert used(gateway) == {"": 1}  # alice's one request


def test_what_is_never_forwarded_is_charged_to_no_limit(serve, upstream, basis, scope, dead_url):
    basis[1] = backend(upstream.url, seats=1, maxQueueWait="10ms", match={"pathPrefixes": ["/up"]})
    counted = limit(requests=hourly(2), quota=monthly(2), scope=scope)
    gateway = serve(*basis, backend(dead_url, name="dead"), counted)
    assert statuses(gateway, 3, target="/dead") == [503] * 3
    gateway.start("GET", "/up")
    running = upstream.take()
    assert [gateway.get("/up").refusal for _ in range(3)] == [(429, "time-out")] * 3
    for unserved in (gateway.get("/up"), gateway.get("/dead")):
        assert re.findall(r";r=(\d+)", unserved["RateLimit"]) == ["1", "1"]
    running.reply()
    upstream.answer_all()
    assert statuses(gateway, 2, target="/up") == [200, 429]


def test_the_head_alone_is_refused_before_the_body_arrives(serve, upstream, basis, scope):
    upstream.answer_all()
    gateway = serve(
        *basis,
        limit("spent", quota=monthly(1), scope=scope),
        limit("keep-out", deny=True, **{"except": {"users": ["alice"]}}),
    )
    assert statuses(gateway, 1) == [200]
    for user, refusal in (("alice", (429, "quota")), ("bob", (403, "denied"))):
        head = gateway.start("POST", "/", [*caller(user), ("Content-Length", "1000000")])
        assert head.reply().refusal == refusal


def test_a_shadow_limit_only_counts(serve, upstream, basis, scope):
    upstream.answer_all()
    trial = limit(requests=hourly(2), quota=monthly(3), shadow=True, scope=scope)
    gateway = serve(*basis, trial, limit("ban", deny=True, shadow=True))
    assert statuses(gateway, 5) == [200] * 5
    assert "RateLimit" not in gateway.get()
    hits = gateway.metrics()
    assert hits.total("fairgate_limit_shadowed_requests_total", limit="limit") == 4
    assert hits.total("fairgate_limit_shadowed_requests_total", limit="ban") == 6
    rows = gateway.admin("/usage").json()["limits"]
    assert {row["counts"]: row["used"] for row in rows} == {"requests": 2, "quota.requests": 6}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"requests": hourly(3)}, {"requests": hourly(5)}),
        ({"quota": monthly(3)}, {"quota": monthly(5)}),
        ({"quota": {"requests": 3, "period": "week"}}, {"quota": monthly(5)}),
    ],
)
def test_what_was_spent_stays_spent_after_an_edit(serve, upstream, basis, scope, before, after):
    upstream.answer_all()
    gateway = serve(*basis, limit(scope=scope, **before))
    assert statuses(gateway, 4) == [200, 200, 200, 429]
    reload(gateway, *basis, limit(scope=scope, **after))
    assert statuses(gateway, 3) == [200, 200, 429]


@pytest.mark.slow
@pytest.mark.parametrize("step", ["-1h", "+1h"])
def test_a_clock_step_neither_locks_out_nor_refills(serve, upstream, basis, scope, tmp_path, step):
    upstream.answer_all()
    clock = Clock(tmp_path, serve)
    bucket = {"limit": 1, "period": "2s", "burst": 3}
    gateway = clock.serve(*basis, limit(requests=bucket, scope=scope))
    assert statuses(gateway, 3) == [200] * 3
    clock.set(step)
    refused = gateway.get()
    assert (refused.status, refused["Retry-After"] in ("1", "2")) == (429, True)
    time.sleep(int(refused["Retry-After"]))
    assert statuses(gateway, 3) == [200, 429, 429]


@pytest.mark.slow
def test_a_quota_starts_anew_and_the_earlier_period_is_reported(serve, upstream, basis, tmp_path):
    upstream.answer_all()
    clock = Clock(tmp_path, serve)
    clock.set("2030-01-31 23:59:00")
    gateway = clock.serve(*basis, limit(quota=monthly(2), per=["user"]))
    assert statuses(gateway, 2) == [200, 200]
    refused = gateway.get("/", ALICE)
    assert (refused.refusal, refused["Retry-After"]) == ((429, "quota"), "60")
    assert "2030-02-01T00:00:00Z" in refused.json()["message"]
    clock.set("2030-02-01 00:00:01")
    assert statuses(gateway, 1) == [200]
    assert used(gateway) == used(gateway, "?period=2030-02") == {"alice": 1}
    assert used(gateway, "?period=2030-01") == used(gateway, "?period=2030-01-15") == {"alice": 2}
    assert used(gateway, "?period=2029-12") == {}
    clock.set("2030-01-31 23:59:30")
    assert statuses(gateway, 1) == [429]


@pytest.mark.slow
@pytest.mark.parametrize(("old", "new", "left"), [("month", "day", 3), ("day", "month", 1)])
def test_an_edited_period_holds_after_a_later_restart(
    serve, upstream, basis, tmp_path, old, new, left
):
    upstream.answer_all()
    before, after = (limit(quota={"requests": 3, "period": period}) for period in (old, new))
    clock = Clock(tmp_path, serve)
    clock.set("2030-01-10 12:00:00")
    gateway = clock.serve(*basis, before)
    assert statuses(gateway, 2) == [200, 200]
    reload(gateway, *basis, after)
    gateway.stop()
    clock.set("2030-01-11 12:00:00")
    gateway = clock.serve(*basis, after)
    assert statuses(gateway, 4) == [200] * left + [429] * (4 - left)
    rows = gateway.admin("/usage?period=2030-01").json()["limits"]
    assert sum(row["used"] for row in rows) == 2 + left


def test_a_request_that_outlasts_an_edited_period_erases_no_count(serve, upstream, basis):
    before, after = (limit(quota={"requests": 3, "period": period}) for period in ("hour", "month"))
    gateway = serve(*basis, before)
    held = gateway.start("GET", "/", ALICE)
    call = upstream.take()
    upstream.answer_all()
    reload(gateway, *basis, after)
    assert statuses(gateway, 3) == [200, 200, 429]
    call.reply()
    assert held.reply().status == 200
    gateway.stop()
    assert statuses(serve(*basis, after), 1) == [429]


def test_a_local_quota_survives_a_stop_a_crash_and_a_removal(serve, upstream, basis):
    upstream.answer_all()
    objects = [*basis, limit(quota=monthly(6))]
    gateway = serve(*objects)
    assert statuses(gateway, 2) == [200] * 2
    gateway.stop()
    gateway = serve(*objects)
    assert statuses(gateway, 2) == [200] * 2
    time.sleep(1.5)  # a crash may lose the last second
    crash(gateway)
    gateway = serve(*objects)
    assert statuses(gateway, 1) == [200]
    reload(gateway, *basis)
    reload(gateway, *objects)
    assert statuses(gateway, 2) == [200, 429]


def test_a_disk_that_takes_no_more_is_reported_and_loses_nothing(serve, upstream, basis, tmp_path):
    upstream.answer_all()
    objects = [*basis, limit(quota=monthly(3))]
    gateway = serve(*objects)
    allowed = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE)
    full = (tmp_path / "state/usage.sqlite-wal").stat().st_size
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (full, allowed[1]))
    assert statuses(gateway, 4) == [200, 200, 200, 429]
    wait_for(lambda: gateway.metrics().total("fairgate_state_write_errors_total"), "the error")
    wait_for(lambda: "cannot write usage" in gateway.stderr, "the log line")
    assert used(gateway) == {"": 3}
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, allowed)
    wait_for(lambda: "being written again" in gateway.stderr, "the recovery")
    crash(gateway)
    assert statuses(serve(*objects), 1) == [429]


def test_a_state_folder_that_cannot_be_used_is_named(serve, basis, tmp_path):
    def complaint():
        result = fairgate(*serve_arguments(tmp_path, basis))
        assert result.returncode == 1
        return result.stderr

    gateway = serve(*basis)
    assert "another process owns it" in complaint()
    gateway.stop()
    file = tmp_path / "state/usage.sqlite"
    database = sqlite3.connect(file)
    database.execute("PRAGMA user_version = 99")
    database.close()
    assert "is in format 99" in complaint()
    file.write_text("not a database, by any reading of its first hundred bytes\n" * 20)
    assert f"{file}: file is not a database" in complaint()


def test_usage_is_safe_in_a_spreadsheet_and_shows_no_credential(serve, upstream, basis, scope):
    upstream.answer_all()
    basis[1] = backend(upstream.url)
    gateway = serve(
        *basis,
        limit("by-key", quota=monthly(2), per=["header:Authorization"], scope=scope),
        limit("by-team", quota=monthly(9), per=["header:X-Team"], scope=scope),
    )
    team = '=HYPERLINK("x"),y'
    spellings = ["Bearer s3cret", "bearer s3cret", "Bearer   s3cret"]
    replies = [gateway.get("/", {"Authorization": each, "X-Team": team}) for each in spellings]
    assert [reply.status for reply in replies] == [200, 200, 429]
    text = gateway.admin("/usage?format=csv").body.decode()
    by_key, by_team = csv.DictReader(io.StringIO(text, newline=""))
    assert (by_team["key"], by_team["used"], by_team["size"]) == (f"'{team}", "2", "9")
    assert by_key["key"].startswith("sha256:")
    assert used(gateway) == {team: 2, by_key["key"]: 2}
    for query in ("period=yesterday", "period=2027-02-30", "by=colour", "format=xml"):
        assert gateway.admin(f"/usage?{query}").status == 400
    gateway.stop()
    written = [path for path in gateway.folder.parent.rglob("*") if path.is_file()]
    assert not any(b"s3cret" in path.read_bytes() for path in written)


def test_no_key_keeps_usage_from_being_read_as_utf_8(serve, upstream, basis):
    upstream.answer_all()
    gateway = serve(*basis, limit(quota=monthly(9), per=["header:X-Team"]))
    cut_within_a_letter = "a" + "é" * 150
    assert gateway.get("/", {"X-Team": cut_within_a_letter}).status == 200
    [row] = csv.DictReader(io.StringIO(gateway.admin("/usage?format=csv").body.decode()))
    assert used(gateway) == {row["key"]: 1}


def event_limits(*limits):
    version = "eventratelimit.admission.k8s.io/v1alpha1"
    return {"apiVersion": version, "kind": "Configuration", "limits": list(limits)}


def event(name, pod):
    involved = {"kind": "Pod", "namespace": "default", "name": pod, "uid": "7", "apiVersion": "v1"}
    source = {"component": "kubelet", "host": "node"}
    return json.dumps({"metadata": {"name": name}, "source": source, "involvedObject": involved})


def test_event_writes_are_limited_as_by_the_apiserver(serve, upstream, basis):
    upstream.answer_all()
    gateway = serve(*basis, event_limits({"type": "SourceAndObject", "qps": 1, "burst": 1}))

    def write(method, target, body):
        return gateway.start(method, target, JSON, body.encode()).reply()

    def refusal_of(*request):
        replies = [write(*request) for _ in range(3)]
        return next(reply for reply in replies if reply.status == 429)

    for refused in (
        refusal_of("POST", EVENTS, event("e1", "web")),
        refusal_of("PATCH", f"{EVENTS}/e1", '{"count": 2}'),
    ):
        assert "Retry-After" not in refused
        assert refused.json()["message"] == (
            "Too many requests: limit reached on type SourceAndObject "
            "for key kubeletnodePoddefaultweb7v1"
        )
    assert write("POST", EVENTS, event("e2", "other")).status == 200
    assert write("POST", f"{EVENTS}?dryRun=All", event("e1", "web")).status == 200
    assert write("DELETE", f"{EVENTS}/e1", "{}").status == 200
    assert gateway.metrics().total("fairgate_limit_refused_requests_total") >= 2


@pytest.mark.slow
@pytest.mark.xdist_group("apiserver")
def test_events_as_a_real_apiserver_encodes_them_share_a_key(serve, upstream, basis, apiserver):
    upstream.answer_all()
    gateway = serve(*basis, event_limits({"type": "SourceAndObject", "qps": 1, "burst": 1}))
    cluster = Cluster(apiserver)
    made = cluster.call("POST", EVENTS, body=json.loads(event("limited", "web")))
    assert made.status == 201
    for events in (EVENTS, "/apis/events.k8s.io/v1/namespaces/default/events"):
        for media in ("application/json", "application/vnd.kubernetes.protobuf"):
            stored = cluster.call("GET", f"{events}/limited", ADMIN | {"Accept": media})
            assert stored["Content-Type"] == media
            elsewhere = events.replace("default", f"never-seen-{len(media)}-{len(events)}")
            replies = [
                gateway.start("POST", elsewhere, {"Content-Type": media}, stored.body).reply()
                for _ in range(3)
            ]
            refused = next(reply for reply in replies if reply.status == 429)
            assert refused.json()["message"].endswith("key kubeletnodePoddefaultweb7v1")


def test_explain_names_the_limits_that_apply(tmp_path):
    file = write_objects(
        tmp_path / "limits.yaml",
        [
            limit("writes", match={"verbs": ["create"]}, per=["user"], requests=hourly(5)),
            limit("others", match={"users": ["bob"]}, deny=True),
            event_limits({"type": "Namespace", "qps": 50, "burst": 100}),
        ],
    )
    said = fairgate("explain", "-f", file, "--user", "alice", "POST", EVENTS).stdout
    assert "writes: allows 5 requests every 1h" in said
    assert 'key is "alice"' in said
    assert "EventRateLimit: allows 50 event writes every 1s" in said
    assert "others" not in said
    said = fairgate("explain", "-f", file, "--user", "alice", "GET", EVENTS).stdout
    assert "no RateLimit applies" in said
