"""Reviews, watches and the cluster's objects against a mock apiserver, for faults and timing."""

import base64
import gzip
import json
import signal
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from harness.cluster import JSON, REVIEWS
from harness.gateway import ANY_PORT, write_objects
from harness.objects import TRUST_LOOPBACK, backend, bearer, caller, level, schema, settings
from harness.waiting import wait_for
from harness.wire import Closed

PODS = "/api/v1/pods"
RESUMED = f"{PODS}?watch=true&resourceVersion=7"
STREAMED = (
    f"{PODS}?watch=true&sendInitialEvents=true&allowWatchBookmarks=true"
    "&resourceVersionMatch=NotOlderThan"
)
PROTOBUF = {"Content-Type": "application/vnd.kubernetes.protobuf;stream=watch"}


def event(kind, thing):
    return json.dumps({"type": kind, "object": thing}).encode() + b"\n"


ADDED = event("ADDED", {"metadata": {"name": "pod"}})
BOOKMARK = event("BOOKMARK", {"metadata": {"annotations": {"k8s.io/initial-events-end": "true"}}})


def review_of(user, *groups):
    return json.dumps({"status": {"userInfo": {"username": user, "groups": groups}}}).encode()


@pytest.fixture
def secure_upstream(new_upstream, authority):
    return new_upstream(authority.server())


@pytest.fixture
def front_proxy(serve, secure_upstream, authority):
    """A gateway that verifies client certificates, in front of `secure_upstream`."""
    tls = {**authority.files(), "clientCAFile": authority.file}
    return serve(
        settings(listeners=[{"address": ANY_PORT, "tls": tls}]),
        backend(
            secure_upstream.url,
            protocol="kubernetes",
            tls={"caFile": authority.file},
            credentials={"frontProxy": authority.files("front-proxy.test")},
        ),
    )


def open_watch(kube, upstream, target=RESUMED, fields=JSON):
    client = kube.start("GET", target)
    call = upstream.take()
    call.start_stream(fields)
    assert client.read_head().status == 200
    return client, call


@pytest.mark.threaded
def test_one_review_serves_all_who_wait_and_those_who_come_later(serve, upstream):
    kube = serve(backend(upstream.url, protocol="kubernetes"), "--threads", "3")
    bodies = [b"", b"small", bytes(2_000_000)] * 2
    clients = [kube.start("POST", PODS, bearer("key"), body) for body in bodies]
    review = upstream.take()
    assert (review.request.target, review.request["Authorization"]) == (REVIEWS, "Bearer key")
    clients.append(kube.start("GET", PODS, bearer("key")))
    kube.start("GET", PODS, bearer("key")).reset()
    assert upstream.is_quiet()

    upstream.handler = lambda call: call.reply(body=b"%d" % len(call.body()))
    review.reply(201, body=review_of("alice"))
    assert [int(client.reply().body) for client in clients] == [*map(len, bodies), 0]
    assert {kube.get(PODS, bearer("key")).status for _ in range(6)} == {200}
    assert sum(call.request.target == REVIEWS for call in upstream.calls) == 1
    assert {entry["user"] for entry in kube.access_log(13) if entry.get("status")} == {"alice"}


def test_a_rejected_token_is_answered_without_the_apiserver(kube, upstream):
    upstream.handler = lambda call: call.reply(401)
    assert {kube.get(PODS, bearer("bad")).refusal for _ in range(5)} == {(401, "unauthorized")}
    assert len(upstream.calls) == 1


@pytest.mark.parametrize("status", [200, 403, 404, 500])
def test_a_token_that_cannot_be_reviewed_goes_on_as_anonymous(kube, upstream, status):
    client = kube.start("GET", PODS, bearer("key"))
    upstream.take().reply(status)
    call = upstream.take()
    assert call.request["Authorization"] == "Bearer key"
    call.reply()
    assert client.reply().status == 200
    assert kube.access_log()[0]["user"] == "system:anonymous"
    wait_for(lambda: f"named no user (status {status})" in kube.stderr, "the warning")


def test_a_subprotocol_token_counts_only_on_a_websocket(kube, upstream):
    upstream.handler = lambda call: call.reply(body=review_of("alice"))
    protocol = f"base64url.bearer.authorization.k8s.io.{base64.b64encode(b'key').decode()}, other"
    assert kube.get(PODS, {"Sec-WebSocket-Protocol": protocol}).status == 200
    assert kube.access_log()[0]["user"] == "system:anonymous"


@pytest.mark.parametrize(
    ("status", "seen"),
    [(201, ["admin"]), (201, ["carol", "system:masters"]), (401, [""]), (403, [""]), (404, [""])],
)
def test_a_certificate_goes_on_only_if_the_apiserver_sees_its_holder(
    front_proxy, secure_upstream, authority, status, seen
):
    secure_upstream.handler = lambda call: call.reply(status, body=review_of(*seen))
    reply = front_proxy.connect(authority.client_as("carol")).start("GET", PODS).reply()
    assert reply.refusal == (502, "bad-gateway")
    assert [call.request.target for call in secure_upstream.calls] == [REVIEWS]


def test_a_certificate_expires_on_open_connections(
    front_proxy, secure_upstream, authority, connect2
):
    secure_upstream.handler = lambda call: call.reply(body=review_of("carol", "team"))
    until = datetime.now(UTC) + timedelta(seconds=4)
    carol = authority.client_as("carol", until)
    old, new = front_proxy.connect(carol), connect2(front_proxy, carol)

    def stated_users():
        assert old.start("GET", PODS).reply().status == new.start("GET", PODS).whole().status == 200
        return [call.request["X-Remote-User"] for call in secure_upstream.calls[-2:]]

    assert stated_users() == ["carol", "carol"]
    wait_for(lambda: datetime.now(UTC) > until + timedelta(seconds=1), "the certificate to expire")
    assert stated_users() == [None, None]
    assert old.read_to_close() == b""
    new.wait_until_closed()


@pytest.mark.parametrize("zipped", [False, True])
def test_a_streamed_list_arrives_whole_and_then_holds_no_seat(kube, upstream, zipped):
    events = [gzip.compress(each) if zipped else each for each in [ADDED] * 200 + [BOOKMARK]]
    fields = {**JSON, "Content-Encoding": "gzip"} if zipped else JSON
    client, call = open_watch(kube, upstream, STREAMED, fields)
    for each in events:
        call.send_chunk(each)
    assert client.read_chunked(sum(map(len, events))) == b"".join(events)
    kube.wait_until(seats=0)
    assert client.is_silent()


def test_a_watch_holds_its_seat_while_it_replays(kube, upstream):
    client, call = open_watch(kube, upstream, STREAMED)
    call.send_chunk(ADDED)
    assert client.read_chunk() == ADDED
    assert kube.metrics().apf("current_executing_seats") == 1
    call.send_chunk(BOOKMARK[:50])
    call.send_chunk(BOOKMARK[50:])
    assert client.read_chunked(len(BOOKMARK)) == BOOKMARK
    assert kube.metrics().apf("current_executing_seats") == 0


@pytest.mark.parametrize(
    ("fields", "whole"), [(JSON, ADDED), (PROTOBUF, struct.pack(">I", 9) + b"k8s\n\0\0\0\1\n")]
)
def test_a_watch_whose_server_is_lost_ends_between_events(kube, upstream, fields, whole):
    client, call = open_watch(kube, upstream, fields=fields)
    call.send_chunk(whole + whole[:-3])
    call.wire.close()
    assert b"".join(iter(client.read_chunk, b"")) == whole


def test_a_lost_watch_with_no_event_lasts_a_second(kube, upstream):
    start = time.monotonic()
    client, call = open_watch(kube, upstream)
    call.wire.reset()
    assert client.read_chunk() == b""
    assert time.monotonic() - start > 1


def test_an_unfinished_event_is_not_held_for_ever(kube, upstream):
    client, call = open_watch(kube, upstream)
    call.send_chunk(b"{")
    assert client.read_chunk() == b"{"


def test_a_list_whose_server_is_lost_fails(kube, upstream):
    client, call = open_watch(kube, upstream, PODS)
    call.send_chunk(b"{}\n")
    call.wire.close()
    with pytest.raises(Closed):
        b"".join(iter(client.read_chunk, b""))


def test_a_write_pays_for_the_watches_that_are_open(serve, upstream):
    kube = serve(backend(upstream.url, protocol="kubernetes"), "--debug-headers")
    watches = [open_watch(kube, upstream) for _ in range(25)]
    upstream.answer_all()

    def seats():
        reply = kube.start("PUT", "/api/v1/namespaces/a/pods/b", body=b"{}").reply()
        return reply["X-Fairgate-Seats"]

    assert seats() == "3"
    for client, _ in watches:
        client.reset()
    wait_for(lambda: seats() == "1", "the watches to be counted out")


@pytest.mark.threaded
def test_queues_can_go_while_finished_writes_hold_their_seats(serve, upstream):
    def objects(queues):
        queuing = {"queues": queues, "handSize": 1, "queueLengthLimit": 100}
        return [
            backend(upstream.url, protocol="kubernetes", seats=200),
            settings(authentication=TRUST_LOOPBACK),
            level("writers", 100, queuing),
            schema("writers", "writers"),
        ]

    def put(client, user):
        fields = caller(user, "writers")
        return client.start("PUT", "/api/v1/namespaces/a/pods/b", fields, b"{}").reply().status

    def write(number):
        client, statuses = kube.connect(), set()
        while not done.is_set():
            statuses.add(put(client, f"user-{number // 2}"))
        return statuses

    kube, done = serve(*objects(64), "--threads", "2"), threading.Event()
    for _ in range(50):
        open_watch(kube, upstream)
    upstream.answer_all()
    with ThreadPoolExecutor(40) as pool:
        writes = pool.map(write, range(40))
        try:
            for count, queues in enumerate([1, 64] * 10 + [1], start=1):
                write_objects(kube.folder / "fairgate.yaml", objects(queues))
                kube.process.send_signal(signal.SIGHUP)
                wait_for(lambda count=count: kube.stderr.count("reloaded") >= count, "the reload")
        finally:
            done.set()
        assert set().union(*writes) == {200}
    kube.wait_until(seats=0)
    assert put(kube.connect(), "last") == 200


def test_the_apiservers_429_is_its_own(kube, upstream):
    upstream.handler = lambda call: call.reply(429, {"Retry-After": "7"})
    reply = kube.get(PODS)
    assert (reply.refusal, reply["Retry-After"]) == ((429, None), "7")
    assert kube.access_log()[0]["reason"] == "throttle"
    assert kube.metrics().total("fairgate_upstream_refusals_total", reason="throttle") == 1


def test_the_last_objects_stay_while_the_cluster_is_away(serve, upstream, tmp_path):
    def stored(thing, version):
        metadata = {**thing["metadata"], "uid": f"uid-{version}", "resourceVersion": version}
        return {"metadata": metadata, "spec": {**thing["spec"], "fromANewerVersion": True}}

    items = {
        "flowschemas": [stored(schema("all", "system:unauthenticated"), "1")],
        "prioritylevelconfigurations": [stored(level("all", 1), "2")],
    }
    watches = {}

    def answer(call):
        resource, _, query = call.request.target.rpartition("/")[2].partition("?")
        if resource not in items:
            assert "Authorization" not in call.request
            return call.reply()
        assert call.request["Authorization"] == "Bearer own"
        if items[resource] is None:
            return call.reply(503)
        if query:
            call.start_stream(JSON)
            return watches.update({resource: call})
        listed = {"metadata": {"resourceVersion": "5"}, "items": items[resource]}
        return call.reply(body=json.dumps(listed).encode())

    upstream.handler = answer
    config = {
        "clusters": [{"name": "c", "cluster": {"server": upstream.url}}],
        "users": [{"name": "u", "user": {"token": "own"}}],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    credentials = {"kubeconfig": str(write_objects(tmp_path / "config", [config]))}
    listeners = {"listeners": [{"address": "127.0.0.1:0"}]}
    kube = serve(
        backend(upstream.url, protocol="kubernetes", credentials=credentials), settings(**listeners)
    )

    def uid():
        return kube.get("/api")["X-Kubernetes-PF-FlowSchema-UID"]

    assert uid() == "uid-1"
    watch = wait_for(lambda: watches.get("flowschemas"), "the watch")
    assert "resourceVersion=5" in watch.request.target
    watch.send_chunk(event("MODIFIED", stored(schema("all", "system:unauthenticated"), "6")))
    wait_for(lambda: uid() == "uid-6", "the change")

    items["flowschemas"] = None
    watch.send_chunk(event("ERROR", {"kind": "Status", "code": 410}))
    wait_for(lambda: "the last ones stay in force" in kube.stderr, "the warning")
    assert uid() == "uid-6"

    items["flowschemas"] = []
    wait_for(lambda: uid() != "uid-6", "the new list")


@pytest.mark.parametrize("chunked", [False, True])
def test_lists_are_priced_apart_by_what_they_accept(serve, upstream, chunked):
    def answer(call):
        body = b"x" * (50_000 if "as=" in call.request["accept"] else 500_000)
        if not chunked:
            return call.reply(body=body)
        call.start_stream()
        call.send_chunk(body)
        return call.finish()

    def seats(accept):
        return [gateway.get("/api/v1/pods", {"Accept": accept})["X-Fairgate-Seats"] for _ in "12"]

    upstream.handler = answer
    gateway = serve(backend(upstream.url, protocol="kubernetes", seats=6000), "--debug-headers")
    assert seats("application/json")[-1] == "5"
    assert seats("application/json;as=PartialObjectMetadataList") == ["5", "1"]
