"""`fairgate simulate`: workloads, logs and reports, and how they compare with a live run."""

import collections
import contextlib
import gzip
import json
import os
import pty
import random
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
import yaml

from harness import parts
from harness.client import Client
from harness.gateway import BINARY, fairgate, write_objects
from harness.objects import TRUST_LOOPBACK, backend, bearer, caller, level, make, schema, settings
from harness.simulation import callers, reasons, simulate
from harness.waiting import wait_for

NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
PODS = "/api/v1/namespaces/web/pods"
CHAT = {"request": "POST /v1/chat/completions", "model": "llama", "duration": "1s"}
ONE_QUEUE = {"queues": 1, "handSize": 1, "queueLengthLimit": 50}


@pytest.fixture
def files(tmp_path):
    """Writes objects, and gives the flags that load them."""

    def write(*objects, flag="-f"):
        return flag, write_objects(tmp_path / f"objects{flag}.yaml", objects)

    return write


@pytest.fixture
def workload(files):
    def write(*entries, length="10s"):
        spec = {"length": length, "callers": entries}
        return files(make("Workload", "test", spec), flag="--workload")

    return write


@pytest.fixture
def log(tmp_path):
    def write(*lines, name="audit.log"):
        texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
        (tmp_path / name).write_text("".join(text + "\n" for text in texts))
        return "--audit-log", tmp_path / name

    return write


@pytest.fixture
def one_seat(files):
    """All that the group `team` asks of an apiserver shares one seat and one queue."""
    objects = level("team", 1, ONE_QUEUE, borrowingLimitPercent=0), schema("team", "team")
    return *files(*objects), "--seats", "10"


def limit(name="limit", **spec):
    return make("RateLimit", name, spec)


def event(user, start, end, stage="ResponseComplete", code=200, zone=UTC, **more):
    def stamp(seconds):
        text = (NOON + timedelta(seconds=seconds)).astimezone(zone).isoformat("T", "microseconds")
        return text.replace("+00:00", "Z")

    return {
        "kind": "Event",
        "auditID": f"{user}-{start}",
        "stage": stage,
        "requestURI": PODS + "/one",
        "verb": "get",
        "user": {"username": user, "groups": ["team", "system:authenticated"]},
        "sourceIPs": ["192.0.2.1"],
        "responseStatus": {"code": code},
        "requestReceivedTimestamp": stamp(start),
        "stageTimestamp": stamp(end),
    } | more


def waits(report):
    return {name: row["waitP99Ms"] / 1000 for name, row in callers(report).items()}


# ---- Workloads ----


def test_a_burst_waits_its_turn_until_the_wait_limit(workload):
    report = simulate(
        "--seats", "2", *workload({"user": "ann", "burst": 40} | CHAT | {"duration": "2s"})
    )
    (flow,) = report["runs"][0]["flows"]
    assert (flow["level"], flow["flowSchema"], flow["flow"]) == ("default", "default", "ann")
    assert (flow["served"], reasons(flow), flow["peakSeats"]) == (16, {"time-out": 24}, 2)
    assert (flow["waitP50Ms"], flow["waitP99Ms"]) == (6000, 14000)
    series = flow["series"]
    assert (sum(series["served"]), sum(series["refused"])) == (16, 24)
    assert (set(series["seats"]), max(series["waiting"])) == ({2}, 38)


def test_callers_send_as_their_entries_say(workload):
    flags = workload(
        {"user": "even", "rate": 3} | CHAT,
        {"user": "part", "rate": 3, "start": "2s", "stop": "4s"} | CHAT,
        {"user": "bursts", "burst": 5, "every": "4s"} | CHAT,
        {"user": "loop", "concurrency": 4} | CHAT,
        {"user": "many", "users": 2, "rate": 0.5} | CHAT,
        {"user": "random", "rate": 100, "arrivals": "random"} | CHAT,
    )
    report = simulate("--seats", "500", *flags)
    served = {name: row["served"] for name, row in callers(report).items()}
    assert served.pop("random") == pytest.approx(1000, rel=0.1)
    assert served == {"even": 30, "part": 6, "bursts": 15, "loop": 40, "many-1": 5, "many-2": 5}
    assert simulate("--seats", "500", *flags) == report


def test_a_refused_loop_comes_back_after_retry_after(files, workload):
    flags = workload({"user": "ann", "concurrency": 1} | CHAT, length="30s")
    row = callers(simulate(*files(limit(requests={"limit": 1, "period": "10s"})), *flags))["ann"]
    assert row["served"] == 3
    assert row["reasons"] == [{"reason": "rate-limit", "limit": "limit", "count": 3}]


def test_pacing_counts_as_waiting(files, workload):
    paced = limit(requests={"limit": 1, "period": "1s"}, maxWait="3s")
    row = callers(simulate(*files(paced), *workload({"user": "ann", "burst": 9} | CHAT)))["ann"]
    assert (row["served"], row["refused"], row["waitP99Ms"]) == (4, 5, 3000)


def test_tokens_are_reserved_bounded_and_settled(files, workload):
    budget = limit(per=["user"], tokens={"limit": 1000, "period": "24h"}, maxOutputTokens=400)
    tokens = {"inputTokens": 100, "outputTokens": 50} | CHAT
    flags = workload(
        {"user": "at-once", "burst": 10} | tokens,
        {"user": "in-turn", "rate": 0.5} | tokens,
        {"user": "modest", "burst": 10, "maxTokens": 25} | tokens,
        length="1m",
    )
    rows = callers(simulate(*files(budget), *flags))
    assert {name: (row["served"], row["tokens"]) for name, row in rows.items()} == {
        "at-once": (2, 300),
        "in-turn": (4, 600),
        "modest": (8, 1000),
    }


def test_a_model_picks_its_backend(files, workload):
    url = "http://127.0.0.1:1"
    objects = backend(url, name="big", match={"models": ["big-*"]}), backend(url, name="rest")
    flags = workload({"burst": 2} | CHAT | {"model": "big-70b"}, {"burst": 1} | CHAT)
    levels = simulate(*files(*objects), *flags)["runs"][0]["levels"]
    assert {row["backend"]: row["served"] for row in levels} == {"big": 2, "rest": 1}


def test_a_list_takes_the_seats_that_its_last_reply_earned(workload):
    lists = {"user": "ann", "request": f"GET {PODS}", "duration": "1s", "replyBytes": "500k"}
    for length, seats in ("1s", 1), ("10s", 5):
        flags = workload(lists | {"rate": 0.5}, length=length)
        assert callers(simulate("--protocol", "kubernetes", *flags))["ann"]["peakSeats"] == seats


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"rate": 1, "rte": 1}, 'did you mean "rate"'),
        ({}, "this caller sends nothing"),
        ({"rate": -1}, "spec.callers[0].rate: -1 is out of range"),
        ({"rate": 1, "request": "/v1/models"}, "write a method and a path"),
        ({"rate": 1, "duration": None}, "spec.callers[0].duration: is required"),
        ({"rate": 1, "start": "1h"}, "is not before the caller stops"),
        ({"rate": 1, "every": "1s"}, "needs a burst"),
        ({"concurrency": 1000, "duration": "1ns"}, "requests is over 1000000000"),
    ],
)
def test_a_faulty_workload_is_explained(workload, entry, message):
    result = fairgate("simulate", *workload(CHAT | entry))
    assert (result.returncode, result.stdout) == (1, "")
    assert message in result.stderr


def test_it_needs_exactly_one_kind_of_input(workload, log):
    assert fairgate("simulate").returncode == 2
    assert fairgate("simulate", *workload(), *log()).returncode == 2


# ---- Logs ----


def test_events_are_replayed_in_order_of_arrival(one_seat, log):
    lines = event("third", 2, 2.5), event("second", 1, 3), event("first", 0, 4)
    report = simulate(*one_seat, *log(*lines))
    assert waits(report) == {"first": 0, "second": 3, "third": 4}
    assert report["log"]["start"] == "2025-03-01T12:00:00.000Z"


@pytest.mark.parametrize("seed", range(3))
def test_one_queue_waits_as_arithmetic_says_in_whatever_order_it_was_logged(one_seat, log, seed):
    chance = random.Random(seed)
    start, free, lines, expected = 0, 0, [], []
    for _ in range(2000):
        start, work = start + chance.randint(1, 1000) / 1000, chance.randint(1, 700) / 1000
        expected.append(max(0, free - start) * 1000)
        free = max(free, start) + work
        lines.append((start + chance.uniform(0, 60), event("ann", start, start + work)))
    row = callers(simulate(*one_seat, *log(*(line for _, line in sorted(lines)))))["ann"]
    expected.sort()
    assert (row["served"], row["peakSeats"]) == (2000, 1)
    assert row["waitP50Ms"] == pytest.approx(expected[999], rel=0.01, abs=0.01)
    assert row["waitP99Ms"] == pytest.approx(expected[1979], rel=0.01)


def test_several_logs_are_merged_and_time_zones_are_heeded(one_seat, log):
    east = timezone(timedelta(hours=5, minutes=30))
    one = log(event("b", 1, 2, zone=east), event("d", 601, 602, zone=east), name="one.log")
    other = log(event("a", 0, 3), event("c", 600, 605), name="other.log")
    assert waits(simulate(*one_seat, *one, *other)) == {"a": 0, "b": 2, "c": 0, "d": 4}


def test_the_apiservers_own_queue_wait_is_no_work(one_seat, log):
    waited = {"apiserver.latency.k8s.io/apf-queue-wait": "8.5s"}
    lines = event("next", 1, 2), event("slow", 0, 10, annotations=waited)
    assert waits(simulate(*one_seat, *log(*lines)))["next"] == 0.5


def test_a_refused_request_takes_as_long_as_others_like_it(one_seat, log):
    lines = event("a", 0, 2), event("b", 10, 10.001, code=429), event("c", 11, 11.1)
    report = simulate(*one_seat, *log(*lines))
    assert (waits(report)["c"], report["log"]["untimed"]) == (1, 1)


@pytest.mark.parametrize("stages", [("RequestReceived", "ResponseStarted"), ()])
def test_a_watch_counts_once_and_holds_a_slot_but_no_seat(files, log, stages):
    watch = {"verb": "watch", "requestURI": PODS + "?watch=true&resourceVersion=7"}
    lines = [event("ann", 0, 0.01, stage, **watch) for stage in stages]
    lines += [event("bob", 5, 6), event("ann", 7, 8), event("ann", 0, 30, **watch)]
    objects = level("team", 1, borrowingLimitPercent=0), schema("team", "team")
    flags = files(*objects, limit(per=["user"], concurrency=1))
    rows = callers(simulate(*flags, "--seats", "10", *log(*lines, event("ann", 31, 32))))
    assert (rows["bob"]["served"], rows["bob"]["refused"]) == (1, 0)
    assert (rows["ann"]["served"], reasons(rows["ann"])) == (2, {"concurrency-limit": 1})


def test_a_request_that_outlasts_the_window_is_still_counted(one_seat, log):
    lines = [event("tick", at, at + 1) for at in range(0, 600, 10)]
    watch = event("ann", 0, 600, verb="watch", requestURI=PODS + "?watch=true")
    report = simulate(*one_seat, *log(*lines, watch))
    assert (report["runs"][0]["total"]["served"], report["log"]["late"]) == (61, 1)


def test_damaged_lines_are_named_and_spoil_nothing_else(log):
    good = [event("ann", at, at + 1) for at in range(1000, 1003)]
    flags = log(
        good[0],
        json.dumps(good[0])[:99] + "s3cret",
        "[1]",
        good[0] | {"stageTimestamp": "2025-02-30T00:00:00Z"},
        "x" * (33 << 20),
        good[1],
        event("long-ago", 0, 1),
        event("clock-jumped", 1e6, 1e6),
        good[2],
    )
    result = fairgate("simulate", "-o", "json", *flags)
    report = json.loads(result.stdout)
    assert callers(report)["ann"]["served"] == 3
    assert [bad["line"] for bad in report["log"]["firstDamaged"]] == [2, 3, 4, 5, 7]
    assert f"{flags[1]}:4: warning: left out: stageTimestamp is not" in result.stderr
    assert "s3cret" not in result.stdout + result.stderr


def test_a_log_reads_the_same_however_it_is_saved(tmp_path, log):
    flag, path = log(*(event(f"user-{at % 7}", at, at + 2) for at in range(2000)))
    clean, text = simulate(flag, path)["runs"], path.read_bytes()
    assert simulate(flag, "-", stdin=text.decode())["runs"] == clean
    for saved in gzip.compress(text), b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n\r\n").strip():
        path.write_bytes(saved)
        assert simulate(flag, path)["runs"] == clean

    path.write_bytes(gzip.compress(text)[:-2000])
    cut = simulate(flag, path)
    assert 0 < cut["runs"][0]["total"]["served"] < 2000
    assert "unexpected end of file" in cut["log"]["firstDamaged"][-1]["problem"]


def test_a_log_with_no_request_is_an_error(tmp_path, log):
    for flags, message in [
        (log(), "no request to simulate"),
        (log("not JSON", name="text.log"), "text.log:1: warning"),
        (("--audit-log", tmp_path / "absent"), "No such file"),
        (("--audit-log", tmp_path), "Is a directory"),
    ]:
        result = fairgate("simulate", *flags)
        assert (result.returncode, result.stdout) == (1, "")
        assert message in result.stderr


def test_mangled_lines_never_stop_a_replay(log):
    chance = random.Random(1)
    odd = [None, -1, 1e300, "", "\0", "/%", [], {}, [[]], "9999-99-99T99:99:99Z", "x" * 5000]
    ours = {"time": "2025-03-01T12:00:00Z", "user": "ann", "method": "GET", "target": PODS}
    ours |= {"durationMs": 5, "waitMs": 1, "status": 200, "bytes": 9, "inputTokens": 9}
    lines = []
    for at in range(2000):
        line = chance.choice([event("ann", at / 100, at / 100 + 1), ours])
        lines.append(line | {chance.choice(list(line)): chance.choice(odd)})
    report = simulate("--protocol", "kubernetes", *log(*lines))
    total = report["runs"][0]["total"]
    assert total["served"] + total["refused"] + report["log"]["damaged"] == 2000


@pytest.mark.slow
@pytest.mark.xdist_group("apiserver")
def test_a_real_apiservers_log_replays(tmp_path):
    audit, policy = tmp_path / "audit.log", tmp_path / "policy.yaml"
    rules = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Request"}]}
    policy.write_text(yaml.safe_dump(rules))
    flags = f"--audit-log-path={audit}", f"--audit-policy-file={policy}"
    with parts.kube_apiserver(tmp_path, *flags) as url:
        trust = ssl.create_default_context(cafile=tmp_path / "ca.crt")
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        as_account = {"Impersonate-User": "system:serviceaccount:web:reader"}
        for token, target, fields, status in [
            ("admin-token", PODS + "?watch=true&timeoutSeconds=1", {}, 200),
            ("admin-token", PODS, as_account, 403),
            ("alice-token", "/version", {}, 200),
            ("alice-token", PODS + "?watch=true", {}, 403),
            ("wrong-token", PODS, {}, 401),
        ]:
            with contextlib.closing(Client(url, trust)) as client:
                assert client.start("GET", target, bearer(token) | fields).reply().status == status
        wait_for(lambda: '"code":401' in audit.read_text(), "the last event")
        text = audit.read_text().rpartition("\n")[0]
        cluster = "--kubeconfig", tmp_path / "admin.kubeconfig"
        report = simulate(*cluster, "--audit-log", "-", stdin=text)

    events = [json.loads(line) for line in text.split("\n")]
    requests = {each["auditID"] for each in events if each["stage"] != "RequestReceived"}
    assert (report["log"]["damaged"], report["runs"][0]["total"]["served"]) == (0, len(requests))
    flows = {row["flow"]: (row["level"], row["served"]) for row in report["runs"][0]["flows"]}
    assert flows["system:serviceaccount:web:reader"] == ("workload-low", 1)
    assert flows["alice"] == ("global-default", 2)
    assert callers(report)["system:anonymous@127.0.0.1"]["served"] == 1
    assert callers(report)["token-admin"]["served"] == 1


# ---- Reports ----


def test_the_table_says_who_gains_and_who_loses(files, workload):
    flags = workload(
        {"user": "noisy", "rate": 4} | CHAT,
        {"user": "quiet", "rate": 1, "start": "500ms"} | CHAT,
        {"user": "root", "groups": ["system:masters"], "rate": 1} | CHAT,
    )
    capped = files(limit(match={"users": ["noisy"]}, concurrency=1), flag="--compare")
    result = fairgate("simulate", "--seats", "2", *flags, *capped)
    first, changes = result.stdout.split("Who gains and who loses")
    assert ["exempt", "10", "0", "0", "0"] in [line.split()[:5] for line in first.splitlines()]
    assert [line.split()[:5] for line in changes.splitlines()[3:]] == [
        ["noisy", "loses", "40", "->", "10"],
        ["quiet", "gains", "10", "->", "10"],
    ]


@pytest.mark.slow
def test_callers_past_the_bound_share_a_row(workload):
    flags = workload({"user": "u", "users": 20_100, "rate": 0.1} | CHAT | {"duration": "1ms"})
    (run,) = simulate("--seats", "100", *flags)["runs"]
    for rows in run["flows"], run["callers"]:
        assert (len(rows), rows[0].get("others"), rows[0]["served"]) == (20_001, True, 100)


def test_callers_text_stays_text(tmp_path, workload):
    name = "</script><!--<img src=x onerror=alert(1)>\x1b[2J\x9b"
    page = tmp_path / "page.html"
    flags = workload({"user": name, "burst": 1} | CHAT)
    result = fairgate("simulate", *flags, "--html", page)
    assert json.dumps(name) in result.stdout
    embedded = page.read_text().split('id="report">')[1].split("</script>")[0]
    assert "<" not in embedded
    assert json.loads(embedded) == simulate(*flags)
    assert name in callers(json.loads(embedded))


def test_progress_is_shown_only_on_a_terminal(workload):
    flags = "--seats", "9", *workload({"burst": 2000} | CHAT)
    assert fairgate("simulate", *flags).stderr == ""
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs) as terminal:
        subprocess.run([BINARY, "simulate", *flags], stdout=subprocess.DEVNULL, stderr=terminal)
        assert b"s of virtual time" in screen.read(4096)


# ---- Against a live run ----
# Each takes the length of a beat, in seconds, and gives objects and callers for three beats.


def flood_of_an_apiserver(url, beat):
    queues = {"queues": 64, "handSize": 2, "queueLengthLimit": 12}
    get = {"request": f"GET {PODS}/one", "duration": beat}
    return [
        backend(url, protocol="kubernetes", seats=20, maxQueueWait=f"{2.5 * beat}s"),
        level("tenants", 60, queues, borrowingLimitPercent=0),
        schema("tenants", "tenants"),
        level("bots", 30, borrowingLimitPercent=0),
        schema("bots", "bots"),
    ], [
        {"user": "noisy", "groups": ["tenants"], "burst": 50} | get,
        {"user": "quiet", "groups": ["tenants"], "burst": 1, "start": beat / 2} | get,
        {"user": "bot", "groups": ["bots"], "burst": 5, "every": 0.7 * beat} | get,
    ]


def steady_rates_against_limits(url, beat):
    get = {"request": "GET /", "duration": beat / 10}
    pace = {"limit": 10, "period": f"{beat}s", "burst": 20}
    return [
        backend(url, seats=50),
        limit("pace", per=["user"], requests=pace),
        limit("slots", match={"users": ["slow"]}, concurrency=3),
    ], [
        {"user": "fast", "rate": 31 / beat} | get,
        {"user": "fair", "rate": 8 / beat} | get,
        {"user": "slow", "burst": 6, "every": beat} | get | {"duration": 1.5 * beat},
    ]


def token_budgets(url, beat):
    ask = {"request": "POST /v1/completions", "model": "llama", "duration": 0.4 * beat}
    ask |= {"inputTokens": 100, "maxTokens": 400, "every": beat}
    return [
        backend(url, seats=12),
        limit("budget", per=["user"], tokens={"limit": 5200, "period": "24h"}),
    ], [
        {"user": "wordy", "burst": 8, "outputTokens": 400} | ask,
        {"user": "terse", "burst": 12, "outputTokens": 50} | ask,
        {"user": "light", "burst": 1, "outputTokens": 50} | ask,
    ]


def answer_as_told(call):
    asked = json.loads(call.request["X-Work"])
    time.sleep(asked["duration"])
    usage = {
        "prompt_tokens": asked.get("inputTokens"),
        "completion_tokens": asked.get("outputTokens"),
    }
    call.reply(200, {"Content-Type": "application/json"}, json.dumps({"usage": usage}).encode())


def run_live(gateway, entries, length):
    def send(at, entry, client):
        method, target = entry["request"].split()
        fields = [*caller(entry["user"], *entry.get("groups", [])), ("X-Work", json.dumps(entry))]
        body = None
        if "model" in entry:  # A prompt of token ids needs no estimate.
            prompt = {"prompt": [1] * entry["inputTokens"], "max_tokens": entry["maxTokens"]}
            body = json.dumps({"model": entry["model"]} | prompt).encode()
        time.sleep(max(0, began + at - time.monotonic()))
        client.start(method, target, fields, body).reply()

    plan = []
    for entry in entries:
        at, pause = entry.get("start", 0), entry.get("every") or 1 / entry.get("rate", 1 / length)
        while at < length - 1e-6:
            plan += [(at, entry, gateway.connect()) for _ in range(entry.get("burst", 1))]
            at += pause
    began = time.monotonic() + length / 10
    with ThreadPoolExecutor(len(plan)) as pool:
        list(pool.map(send, *zip(*plan, strict=True)))

    counts = collections.Counter()
    for line in gateway.access_log(len(plan)):
        counts[line.get("flow", ""), "served" if line["status"] == 200 else "refused"] += 1
    return counts


def counts_of(report):
    flows = report["runs"][0]["flows"]
    return {
        (row["flow"], kind): row[kind]
        for row in flows
        for kind in ("served", "refused")
        if row[kind]
    }


def with_units(entry):
    return entry | {key: f"{entry[key]}s" for key in ("duration", "start", "every") if key in entry}


@pytest.mark.parametrize(
    "scene", [flood_of_an_apiserver, steady_rates_against_limits, token_budgets]
)
def test_each_flow_fares_within_5_percent_of_a_live_run(serve, upstream, workload, scene):
    upstream.handler = answer_as_told
    for beat in 0.5, 1.5, 4:  # A busy machine keeps time only at a slower beat.
        objects, entries = scene(upstream.url, beat)
        gateway = serve(settings(authentication=TRUST_LOOPBACK), *objects)
        live = run_live(gateway, entries, 3 * beat)
        configuration = "-f", gateway.folder / "fairgate.yaml"
        flags = workload(*map(with_units, entries), length=f"{3 * beat}s")
        simulated = counts_of(simulate(*configuration, *flags))
        print(f"beat {beat}: live {dict(live)}, simulated {simulated}")
        if simulated == pytest.approx(live, rel=0.05):
            break
    assert simulated == pytest.approx(live, rel=0.05)
    assert sum(kind == "refused" for _, kind in live) == 2


def test_our_access_log_replays_under_another_configuration(serve, upstream, files):
    upstream.handler = answer_as_told
    few = limit(per=["user"], requests={"limit": 2, "period": "1h"})
    gateway = serve(settings(authentication=TRUST_LOOPBACK), backend(upstream.url, seats=8), few)
    ask = {"request": "POST /v1/completions", "model": "llama", "duration": 0.01, "maxTokens": 50}
    ask |= {"user": "ann", "inputTokens": 70, "outputTokens": 30, "rate": 10}
    run_live(gateway, [ask], 0.5)

    lifted = files(backend(upstream.url, seats=8, match={"models": ["llama"]}), flag="--compare")
    flags = "-f", gateway.folder / "fairgate.yaml", "--audit-log", gateway.folder / "access.log"
    (change,) = simulate(*flags, *lifted)["changes"]
    assert (change["before"]["served"], change["before"]["tokens"]) == (2, 200)
    assert (change["after"]["served"], change["after"]["tokens"]) == (5, 500)
