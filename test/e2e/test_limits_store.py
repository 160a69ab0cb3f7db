"""Global limits across replicas, and through the failures of a real Valkey."""

import contextlib
import itertools
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.limits import (
    Clock,
    Valkey,
    at_once,
    await_store,
    await_used,
    crash,
    hourly,
    limit,
    monthly,
    statuses,
    used,
)
from harness.objects import TRUST_LOOPBACK, backend, caller, settings
from harness.tap import Tap
from harness.waiting import GLANCE, PATIENCE, wait_for


@pytest.fixture
def replicas(serve, upstream, valkey):
    def start(count, *given, serve=serve, state=None, **store):
        spec = settings(
            authentication=TRUST_LOOPBACK, replicas=count, store=valkey.settings(**store)
        )
        if state:
            spec["spec"]["stateDir"] = str(state)
        started = [serve(spec, backend(upstream.url), *given) for _ in range(count)]
        await_store(*started)
        return started

    return start


def shared(**spec):
    return limit(per=["user"], scope="global", **spec)


@pytest.mark.parametrize("allowed", [{"requests": hourly(25)}, {"quota": monthly(25)}])
def test_three_replicas_pass_exactly_the_limit(replicas, upstream, allowed):
    upstream.answer_all()
    assert at_once(replicas(3, shared(**allowed)), 60) == {200: 25, 429: 155}


def test_a_client_that_shuts_its_sending_side_is_served_after_the_store_answers(
    replicas, upstream, valkey
):
    upstream.answer_all()
    [gateway] = replicas(1, shared(requests=hourly(5)))
    with valkey.frozen():
        client = gateway.connect().start("GET", "/", caller("alice"))
        client.shut_sending()
        time.sleep(GLANCE)
    assert client.reply().status == 200


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("scopes", list(itertools.product(["local", "global"], repeat=2)))
def test_refused_requests_do_not_drain_a_shared_budget(replicas, upstream, scopes, order):
    upstream.answer_all()
    each = limit("each", per=["user"], requests=hourly(5), scope=scopes[0])
    everyone = limit("everyone", requests=hourly(10), scope=scopes[1])
    [gateway] = replicas(1, *[each, everyone][::order])
    assert at_once([gateway], 50) == {200: 5, 429: 45}
    assert statuses(gateway, 6, "bob") == [200] * 5 + [429]
    assert len(upstream.calls) == 10


@pytest.mark.slow
def test_replicas_go_by_the_clock_of_the_store(replicas, upstream, serve, tmp_path):
    upstream.answer_all()
    clock = Clock(tmp_path, serve)
    clock.set("2030-01-31 23:59:59")
    bucket = limit("bucket", requests={"limit": 3, "period": "1m"}, scope="global")
    gateways = replicas(2, bucket, shared(quota=monthly(3)), serve=clock.serve)
    assert at_once(gateways, 10) == {200: 3, 429: 17}
    clock.set("2030-02-01 00:00:01")
    assert at_once(gateways, 10) == {429: 20}
    assert gateways[0].get("/", caller("alice")).refusal == (429, "quota")


def test_the_slots_of_a_dead_replica_expire_and_those_of_a_live_one_do_not(replicas, upstream):
    doomed, alive = replicas(2, shared(concurrency=2))
    for gateway in (doomed, alive):
        gateway.start("GET", "/", caller("alice"))
        upstream.take()
    upstream.answer_all()
    assert statuses(alive, 1) == [429]
    crash(doomed)
    wait_for(lambda: statuses(alive, 1) == [200], "the lease to expire", 20)
    upstream.handler = None
    alive.start("GET", "/", caller("alice"))
    upstream.take()
    assert statuses(alive, 1) == [429]


def test_a_request_that_a_stop_cuts_off_is_settled(serve, replicas, upstream, valkey):
    counted = shared(quota=monthly(5))
    [other] = replicas(1, counted)
    spec = settings(authentication=TRUST_LOOPBACK, store=valkey.settings(), drainTimeout="50ms")
    stopping = serve(spec, backend(upstream.url), counted)
    stopping.start("GET", "/", caller("alice"))
    upstream.take()
    stopping.process.terminate()
    await_used(other, {"alice": 1})
    assert stopping.process.wait() == 0


@pytest.mark.parametrize("on_failure", ["local", "refuse"])
def test_a_frozen_store_holds_up_one_request_only(replicas, upstream, valkey, on_failure):
    upstream.answer_all()
    counted = shared(requests=hourly(20), quota=monthly(100))
    gateway, other = replicas(2, counted, timeout="500ms", onFailure=on_failure)
    share = 10 if on_failure == "local" else 0
    with valkey.frozen():
        began = time.monotonic()
        assert statuses(gateway, 100) == [200] * share + [429] * (100 - share)
        assert time.monotonic() - began < 10  # against 50 s, if each waited
        refused = gateway.get("/", caller("alice"))
        assert refused.refusal == (429, "rate-limit" if share else "unavailable")
        assert "Retry-After" in refused
        assert gateway.metrics().total("fairgate_store_fallbacks_total") == 101
    await_store(gateway, other)
    assert statuses(other, 21) == [200] * (20 - share) + [429] * (1 + share)
    assert [row["used"] for row in other.admin("/usage").json()["limits"]] == [20, 20]


def test_a_late_settlement_is_not_hidden_by_a_timely_batch_behind_it(replicas, upstream, valkey):
    [gateway] = replicas(1, shared(quota=monthly(5)), timeout="1900ms")
    client, call = gateway.start("GET", "/", caller("alice")), upstream.take()
    with valkey.frozen():  # The lease's renewal follows a second later, and is still in time.
        call.reply()
        assert client.reply().status == 200
        await_store(gateway, up=False)
        time.sleep(GLANCE)
    await_store(gateway)
    await_used(gateway, {"alice": 1})


@pytest.mark.threaded
def test_a_total_that_is_heard_after_the_store_has_lost_it_is_restored(replicas, upstream, valkey):
    with contextlib.closing(Tap(valkey.port)) as tap:
        url = f"redis://127.0.0.1:{tap.port}"
        [gateway] = replicas(1, shared(quota=monthly(9)), "--threads", "2", url=url)
        client, call = gateway.start("GET", "/", caller("alice")), upstream.take()
        with tap.holding_replies_to(b"alice"):
            call.reply()
            assert client.reply().status == 200
            await_used(gateway, {"alice": 1})
            valkey.ask("FLUSHALL")
            upstream.answer_all()
            assert statuses(gateway, 3) == [200] * 3  # on the other thread
            wait_for(lambda: used(gateway).get("alice", 0) >= 3, "the settlements")
        await_used(gateway, {"alice": 4})


def test_a_store_that_comes_back_empty_gives_no_fresh_quota(replicas, upstream, valkey):
    upstream.answer_all()
    first, second = replicas(2, shared(quota=monthly(20)))
    assert statuses(first, 4) + statuses(second, 6) + statuses(first, 20, "bob") == [200] * 30
    await_used(first, {"alice": 10, "bob": 20})
    valkey.kill()
    await_store(first, second, up=False)
    assert statuses(first, 3) == [200] * 3
    assert statuses(second, 7) == [200] * 5 + [429] * 2  # its half of the 10 that were left
    valkey.start()
    await_store(first, second)
    await_used(second, {"alice": 18, "bob": 20})
    assert statuses(second, 1, "bob") == [429]
    assert statuses(first, 3) == [200, 200, 429]


def test_a_flushed_store_gets_back_quotas_and_open_slots(replicas, upstream, valkey):
    first, second = replicas(2, shared(concurrency=1), limit("total", quota=monthly(3)))
    held = first.start("GET", "/", caller("alice"))
    call = upstream.take()
    upstream.answer_all()
    assert statuses(first, 1, "bob") == [200]
    wait_for(lambda: used(first).get("") == 1, "the settlement")
    valkey.ask("FLUSHALL")
    wait_for(lambda: valkey.ask("KEYS", "*:lease:*").count("lease") == 2, "both to notice")
    await_store(first, second)
    assert second.get("/", caller("alice")).refusal == (429, "concurrency-limit")
    call.reply()
    assert held.reply().status == 200
    assert statuses(first, 2) == [200, 429]


def test_a_state_folder_outlives_the_loss_of_store_and_replica(
    replicas, upstream, valkey, tmp_path
):
    upstream.answer_all()
    [gateway] = replicas(1, shared(quota=monthly(3)), state=tmp_path / "state")
    assert statuses(gateway, 4) == [200, 200, 200, 429]
    gateway.stop()
    valkey.ask("FLUSHALL")
    [gateway] = replicas(1, shared(quota=monthly(3)), state=tmp_path / "state")
    assert statuses(gateway, 1) == [429]
    assert used(gateway) == {"alice": 3}


def test_a_store_that_was_demoted_is_dialled_again(replicas, upstream, valkey, dead_url):
    upstream.answer_all()
    [gateway] = replicas(1, shared(requests=hourly(5)))
    assert statuses(gateway, 1) == [200]
    valkey.ask("REPLICAOF", "127.0.0.1", dead_url.rpartition(":")[2])
    assert statuses(gateway, 5) == [200] * 4 + [429]
    assert gateway.metrics().total("fairgate_store_errors_total") >= 1
    wait_for(lambda: "READONLY" in gateway.stderr, "the log line")
    valkey.ask("REPLICAOF", "NO", "ONE")
    await_store(gateway)
    fallbacks = gateway.metrics().total("fairgate_store_fallbacks_total")
    assert statuses(gateway, 1) + statuses(gateway, 6, "bob") == [429] + [200] * 5 + [429]
    assert gateway.metrics().total("fairgate_store_fallbacks_total") == fallbacks


@pytest.mark.threaded
def test_under_load_no_failure_hangs_a_request_or_miscounts_one(replicas, upstream, valkey):
    upstream.answer_all()
    ample = shared(requests=hourly(10**9), concurrency=1000, quota=monthly(10**9))
    gateways = replicas(2, ample, "--threads", "2", timeout="300ms")
    done = threading.Event()
    served = Counter()

    def load(user):
        with contextlib.closing(gateways[user % 2].connect()) as client:
            while not done.wait(0.002):
                assert client.start("GET", "/", caller(str(user))).reply().status == 200
                served[str(user)] += 1

    def await_state(up):
        await_store(*gateways, up=up)
        before = served.total()
        wait_for(lambda: served.total() > before + 40, "more requests")

    with ThreadPoolExecutor(4) as pool:
        loads = [pool.submit(load, user) for user in range(4)]
        try:
            await_state(up=True)
            with valkey.frozen():
                await_state(up=False)
            await_state(up=True)
            valkey.ask("CLIENT", "KILL", "TYPE", "normal")
            await_state(up=True)
            valkey.kill()
            await_state(up=False)
            valkey.start()
            await_state(up=True)
        finally:
            done.set()
        for each in loads:
            each.result()

    def quotas():
        rows = gateways[0].admin("/usage").json()["limits"]
        return {row["key"]: row["used"] for row in rows if row["counts"] != "requests"}

    wait_for(lambda: quotas() == served, "every request to be counted once")


def test_a_gateway_starts_without_its_store(serve, upstream, valkey):
    upstream.answer_all()
    valkey.kill()
    store = valkey.settings(url=f"redis://localhost:{valkey.port}/3")
    gateway = serve(settings(store=store), backend(upstream.url), limit(quota=monthly(3)))
    assert statuses(gateway, 2) == [200, 200]
    assert gateway.admin("/usage").status == 503
    valkey.start()
    await_store(gateway)
    assert used(gateway) == {"": 2}
    assert "fairgate:1:limit:limit:quota.requests" in valkey.ask("-n", "3", "KEYS", "*")


@pytest.mark.parametrize("last_words", [b"", b"-ERR stopping\r\n", b"+unasked\r\n"])
def test_usage_is_answered_once_when_the_store_fails_right_after_its_reply(
    serve, upstream, last_words
):
    no_keys = b"$3\r\n\x01\x000\r\n"

    def answer_one_scan(listener):
        while True:
            with listener.accept()[0] as connection:
                if b"HSCAN" in connection.recv(65536):
                    # Held back, so that the reply and the close arrive together.
                    return connection.send(no_keys + last_words, socket.MSG_MORE)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        listener.settimeout(PATIENCE)
        store = {"url": f"redis://127.0.0.1:{listener.getsockname()[1]}"}
        gateway = serve(settings(store=store), backend(upstream.url), shared(quota=monthly(3)))
        pool.submit(answer_one_scan, listener)
        assert used(gateway) == {}
    assert gateway.admin("/livez").status == 200


@pytest.mark.parametrize(
    ("user", "password", "trusted", "complaint"),
    [
        ("", "s3cret", True, None),
        ("gateway@", "s3cret-too", True, None),
        ("", "s3cret-not", True, "does not accept the user or the password"),
        ("", "s3cret", False, "certificate"),
    ],
)
def test_tls_and_passwords(
    serve, upstream, authority, tmp_path, user, password, trusted, complaint
):
    upstream.answer_all()
    certificate, key = authority.files().values()
    flags = f"--tls-port PORT --tls-cert-file {certificate} --tls-key-file {key}"
    flags += " --tls-auth-clients no --requirepass s3cret"
    flags += " --user gateway on >s3cret-too ~fairgate:* +@all"
    (tmp_path / "password").write_text(f"{password}\r\n")
    with contextlib.ExitStack() as stack:
        valkey = Valkey(tmp_path, *flags.split())
        stack.callback(valkey.kill)
        store = valkey.settings(
            url=f"rediss://{user}127.0.0.1:{valkey.port + 1}",
            passwordFile=str(tmp_path / "password"),
            onFailure="refuse",
            **({"caFile": authority.file} if trusted else {}),
        )
        gateway = serve(settings(store=store), backend(upstream.url), shared(requests=hourly(1)))
        refusals = [gateway.get().refusal for _ in range(2)]
    if complaint:
        assert refusals == [(429, "unavailable")] * 2
        wait_for(lambda: complaint in gateway.stderr, "the log line")
    else:
        assert refusals == [(200, None), (429, "rate-limit")]
    assert "s3cret" not in gateway.stderr
