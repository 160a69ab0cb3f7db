"""Budgets of tokens across replicas and restarts, and tokens in /usage."""

import csv
import io
import json

import pytest

from harness.cluster import JSON
from harness.limits import await_store, await_used, crash, hourly, limit, used
from harness.objects import TRUST_LOOPBACK, backend, caller, settings
from harness.waiting import wait_for

ALICE = caller("alice", "team-a", "everyone")


def complete(gateway, who=ALICE, **fields):
    """Its prompt is 50 token ids."""
    body = json.dumps({"model": "llama", "prompt": [7] * 50, **fields}).encode()
    return gateway.start("POST", "/v1/completions", [*who, *JSON.items()], body)


def answer(call, output):
    usage = {"prompt_tokens": 50, "completion_tokens": output, "total_tokens": 50 + output}
    call.reply(fields=JSON, body=json.dumps({"choices": [], "usage": usage}).encode())


def monthly_tokens(count):
    return limit(quota={"tokens": count, "period": "month"}, per=["user"])


@pytest.fixture
def replica(serve, upstream, valkey):
    def start(*limits):
        spec = settings(authentication=TRUST_LOOPBACK, replicas=2, store=valkey.settings())
        gateway = serve(spec, backend(upstream.url, seats=100), *limits)
        await_store(gateway)
        return gateway

    return start


@pytest.mark.parametrize(
    "budget", [monthly_tokens(1000), limit(tokens=hourly(1) | {"burst": 1000}, scope="global")]
)
def test_replicas_reserve_from_one_budget_and_settle_to_the_usage(replica, upstream, budget):
    gateways = [replica(budget), replica(budget)]
    running = [(complete(gateways[i % 2], max_tokens=250), upstream.take()) for i in range(3)]
    assert [complete(each, max_tokens=250).reply().status for each in gateways] == [429, 429]
    for client, call in running:
        answer(call, 50)
        assert client.reply().status == 200
    upstream.handler = lambda call: answer(call, 650)

    def try_the_rest():
        reply = complete(gateways[1], max_tokens=650).reply()
        return reply if reply.status == 200 else None

    assert wait_for(try_the_rest, "the settlements")["x-ratelimit-remaining-tokens"] == "0"
    assert complete(gateways[0], max_tokens=1).reply().status == 429


def test_the_reservation_of_a_dead_replica_expires(replica, upstream):
    doomed, alive = replica(monthly_tokens(1000)), replica(monthly_tokens(1000))
    complete(doomed, max_tokens=900)
    upstream.take()
    upstream.handler = lambda call: answer(call, 10)
    assert complete(alive, max_tokens=900).reply().refusal == (429, "quota")
    crash(doomed)
    wait_for(lambda: complete(alive, max_tokens=900).reply().status == 200, "the expiry", 20)
    await_used(alive, {"alice": 60})


def test_a_stream_reserves_more_until_a_global_quota_is_spent(replica, upstream):
    gateway = replica(monthly_tokens(2500))
    client = complete(gateway, stream=True)
    call = upstream.take()
    call.start_stream({"Content-Type": "text/event-stream"})
    assert client.read_head().status == 200
    for output in (1000, 2000, 2400, 2460):
        usage = {"prompt_tokens": 50, "completion_tokens": output}
        event = {"choices": [{"index": 0, "text": "a"}], "usage": usage}
        call.send_chunk(f"data: {json.dumps(event)}\n\n".encode())
        assert str(output).encode() in client.read_chunk()
        gateway.admin("/usage")  # a round trip to the store, for the gateway's own to finish
    assert call.is_hung_up()
    await_used(gateway, {"alice": 2510})


def test_usage_gives_tokens_by_caller_team_and_model_after_a_restart(serve, upstream, tmp_path):
    upstream.handler = lambda call: answer(call, 10)
    spec = settings(authentication=TRUST_LOOPBACK, stateDir=str(tmp_path / "state"))
    objects = [spec, backend(upstream.url), monthly_tokens(10_000)]
    gateway = serve(*objects)
    for who, model in ((ALICE, "llama"), (ALICE, "=1+1"), (caller("bob", "everyone"), "llama")):
        assert complete(gateway, who, model=model, max_tokens=100).reply().status == 200
    gateway.stop()

    gateway = serve(*objects)
    assert used(gateway) == {"alice": 120, "bob": 60}
    month = gateway.admin("/usage").json()["limits"][0]["from"][:7]
    rows = gateway.admin(f"/usage?period={month}").json()["tokens"]
    assert {(row["by"], row[row["by"]]): (row["input"], row["output"]) for row in rows} == {
        ("user", "alice"): (100, 20),
        ("user", "bob"): (50, 10),
        ("group", "everyone"): (150, 30),
        ("group", "team-a"): (100, 20),
        ("model", "llama"): (100, 20),
        ("model", "=1+1"): (50, 10),
    }
    text = gateway.admin(f"/usage?period={month}&by=user,model&format=csv").body.decode()
    table = [row for row in csv.DictReader(io.StringIO(text)) if row["table"] == "tokens"]
    assert [(row["user"], row["model"], row["requests"]) for row in table] == [
        ("alice", "'=1+1", "1"),
        ("alice", "llama", "1"),
        ("bob", "llama", "1"),
    ]
    assert gateway.admin("/usage?period=2020-01").json()["tokens"] == []
