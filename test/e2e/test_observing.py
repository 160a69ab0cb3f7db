"""Health, metrics, dumps and logs."""

import csv
import json
import os
from datetime import UTC, datetime

import pytest

from harness.gateway import ROOT
from harness.objects import TRUST_LOOPBACK, backend, caller, level, schema, settings
from harness.waiting import wait_for

POD = "/api/v1/namespaces/a/pods/b"
ALICE = caller("alice", "team")
AWKWARD = 'a", b\\ {é}'


@pytest.fixture
def busy(serve, upstream):
    """In level `narrow`, alice has one request served, one running, one queued and one refused."""
    queuing = {"queues": 2, "handSize": 1, "queueLengthLimit": 1}
    gateway = serve(
        backend(upstream.url, protocol="kubernetes", seats=1),
        level("narrow", 10_000, queuing, borrowingLimitPercent=0),
        schema("narrow", "team"),
        settings(authentication=TRUST_LOOPBACK),
    )
    client = gateway.start("GET", POD, ALICE)
    upstream.take().reply()
    client.reply()
    for _ in range(2):
        gateway.start("GET", POD, ALICE)
    gateway.wait_until(seats=1, waiting=1)
    assert gateway.get(POD, ALICE).status == 429
    return gateway


def dump(gateway, name):
    reply = gateway.admin(f"/debug/api_priority_and_fairness/dump_{name}")
    assert reply["Content-Type"].startswith("text/plain")
    header, *lines = (
        [c.strip() for c in row.split(",")] for row in reply.body.decode().splitlines()
    )
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    return " ".join(header), [row for row in rows if row["PriorityLevelName"] == "narrow"]


def test_the_admin_listener_answers_probes_and_proxies_nothing(gateway, upstream):
    assert [gateway.admin(path).status for path in ("/livez", "/readyz", "/no")] == [200, 200, 404]
    assert not upstream.calls


def test_admin_paths_on_the_main_listener_are_the_upstreams(gateway, upstream):
    upstream.answer_all(b"the upstream's")
    assert gateway.get("/metrics").body == b"the upstream's"


def test_metrics_have_the_apiservers_names_types_labels_and_buckets(busy):
    metrics = busy.metrics()
    types = {family.name: family.type for family in metrics.families}
    with (ROOT / "test/data/apf/metrics.tsv").open() as file:
        recorded = [row for row in csv.DictReader(file, delimiter="\t") if row["seen"] == "live"]
    assert recorded
    for row in recorded:
        if row["name"].endswith("watch_count_samples"):
            continue  # only a write brings it into being
        name, labels = row["name"], {"backend", *row["labels"].split(",")} - {"-"}
        assert types.get(name.removesuffix("_total")) == row["type"], name
        if row["type"] == "histogram":
            name, labels = name + "_bucket", labels | {"le"}
        samples = [sample for sample in metrics.samples if sample.name == name]
        assert {frozenset(sample.labels) for sample in samples} == {frozenset(labels)}, name
        if row["type"] == "histogram":
            bounds = {float(sample.labels["le"]) for sample in samples}
            assert bounds == set(map(float, [*row["buckets"].split(","), "inf"])), name


def test_a_write_is_sampled_for_the_watches_that_it_concerns(kube, upstream):
    upstream.answer_all()
    kube.start("PUT", POD, body=b"{}").reply()
    assert kube.metrics().apf("watch_count_samples_count") == 1


def test_metrics_count_what_happened(busy):
    expected = {
        "dispatched_requests_total": 2,
        "rejected_requests_total": 1,
        "current_executing_requests": 1,
        "current_inqueue_seats": 1,
        "request_execution_seconds_count": 1,
        "nominal_limit_seats": 1,
    }
    metrics = busy.metrics()
    labels = {"backend": "main", "priority_level": "narrow"}
    assert {name: metrics.apf(name, **labels) for name in expected} == expected


def test_saturation_is_seats_wanted_over_seats(serve, upstream):
    gateway = serve(backend(upstream.url, seats=2))
    for _ in range(5):
        gateway.start()
    gateway.wait_until(seats=2, waiting=3)
    assert gateway.metrics().total("fairgate_backend_saturation", backend="main") == 2.5


def test_the_dump_of_levels(busy):
    header, (row,) = dump(busy, "priority_levels")
    assert header == (
        "PriorityLevelName ActiveQueues IsIdle IsQuiescing WaitingRequests ExecutingRequests "
        "DispatchedRequests RejectedRequests TimedoutRequests CancelledRequests"
    )
    assert " ".join(row.values()) == "narrow 1 false false 1 1 2 1 0 0"


def test_the_dump_of_queues(busy):
    header, rows = dump(busy, "queues")
    assert header == (
        "PriorityLevelName Index PendingRequests ExecutingRequests SeatsInUse NextDispatchR "
        "InitialSeatsSum MaxSeatsSum TotalWorkSum"
    )
    assert [row["Index"] for row in rows] == ["0", "1"]
    counts = sorted((row["PendingRequests"], row["SeatsInUse"]) for row in rows)
    assert counts == [("0", "0"), ("1", "1")]


def test_the_dump_of_requests(busy):
    header, rows = dump(busy, "requests")
    assert header == (
        "PriorityLevelName FlowSchemaName QueueIndex RequestIndexInQueue FlowDistingsher "
        "ArriveTime InitialSeats FinalSeats AdditionalLatency StartTime"
    )
    running, waiting = sorted(rows, key=lambda row: int(row["RequestIndexInQueue"]))
    assert (running["RequestIndexInQueue"], running["FlowDistingsher"]) == ("-1", "alice")
    assert waiting["StartTime"] == "0001-01-01T00:00:00Z"
    assert (
        abs((datetime.now(UTC) - datetime.fromisoformat(running["StartTime"])).total_seconds()) < 60
    )

    _, (row, _) = dump(busy, "requests?includeRequestDetails=1")
    assert dict(list(row.items())[10:]) == {
        "UserName": "alice",
        "Verb": "get",
        "APIPath": POD,
        "Namespace": "a",
        "Name": "b",
        "APIVersion": "v1",
        "Resource": "pods",
        "SubResource": "",
    }


def test_a_callers_text_cannot_forge_a_row_or_a_cell_of_a_dump(busy):
    busy.start("GET", "/api/v1/namespaces/a%0Anarrow/pods/b,c", caller(AWKWARD, "system:masters"))
    busy.wait_until(seats=2, waiting=1)
    assert len(dump(busy, "requests?includeRequestDetails=1")[1]) == 2


def test_the_access_log_says_who_asked_what_and_how_it_went(busy):
    served, refused = busy.access_log(2)
    common = {
        "address": "127.0.0.1",
        "user": "alice",
        "groups": ["team", "system:authenticated"],
        "method": "GET",
        "target": POD,
        "backend": "main",
        "flowSchema": "narrow",
        "priorityLevel": "narrow",
        "flow": "alice",
    }
    assert served.items() >= (common | {"status": 200, "seats": 1, "bytes": 2}).items()
    assert "refusedBy" not in served
    assert 0 <= served["waitMs"] <= served["durationMs"]
    assert abs((datetime.now(UTC) - datetime.fromisoformat(served["time"])).total_seconds()) < 60
    refusal = {"status": 429, "refusedBy": "gateway", "reason": "queue-full"}
    assert refused.items() >= (common | refusal).items()


def test_the_access_log_tells_the_upstreams_refusals_from_ours(gateway, upstream):
    upstream.handler = lambda call: call.reply(429, {"X-Fairgate-Rejected": "quota"})
    assert gateway.get().refusal == (429, None)
    assert gateway.access_log()[0]["refusedBy"] == "upstream"


def test_malformed_and_abandoned_requests_are_logged_too(gateway, upstream):
    gateway.connect().send(b"hello\r\n\r\n")
    assert gateway.access_log()[0]["status"] == 400
    client = gateway.start("GET", "/abandoned")
    upstream.take()
    client.reset()
    assert gateway.access_log(2)[1]["target"] == "/abandoned"


def test_a_callers_text_stays_text_in_the_access_log(serve, upstream):
    upstream.answer_all()
    gateway = serve(backend(upstream.url), settings(authentication=TRUST_LOOPBACK))
    client = gateway.start("GET", '/?labelSelector="}\\%0A', caller(AWKWARD))
    client.reply()
    client.send(b"GET / HTTP/1.1\r\nHost: a\r\nX-Remote-User: not\xffUTF-8\r\n\r\n")
    awkward, invalid = gateway.access_log(2)
    assert (awkward["user"], awkward["target"]) == (AWKWARD, '/?labelSelector="}\\%0A')
    assert invalid["user"].startswith("not")


def test_the_access_log_can_go_to_standard_output(serve, upstream):
    upstream.answer_all()
    gateway = serve(backend(upstream.url), "--access-log", "-")
    gateway.get("/logged")
    assert json.loads(wait_for(lambda: gateway.stdout, "an entry"))["target"] == "/logged"


def test_an_access_log_that_nobody_reads_blocks_no_request(serve, upstream, tmp_path):
    upstream.answer_all()
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    try:
        client = serve(backend(upstream.url), "--access-log", pipe).connect()
        for _ in range(1000):
            assert client.start("GET", "/" + "x" * 20_000).reply().status == 200
    finally:
        os.close(reader)


def test_the_log_can_be_json(serve, dead_url):
    gateway = serve(backend(dead_url), "--log-format", "json")
    gateway.get()
    wait_for(lambda: dead_url.removeprefix("http://") in gateway.stderr, "the failure to be logged")
    entries = [json.loads(line) for line in gateway.stderr.splitlines()]
    assert all({"time", "level", "message"} <= entry.keys() for entry in entries)
