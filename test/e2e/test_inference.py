"""Metering, budgets, routing and shares of inference requests, against a scripted engine."""

import gzip
import json
import time
from collections import Counter

import pytest

from harness.gateway import fairgate, write_objects
from harness.limits import limit, used
from harness.objects import TRUST_LOOPBACK, backend, caller, level, schema, settings

CHAT, COMPLETIONS, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/messages"
RESPONSES = "/v1/responses"
JSON = {"Content-Type": "application/json"}
EVENTS = {"Content-Type": "text/event-stream"}
DONE = b"data: [DONE]\n\n"
HELLO = [{"role": "user", "content": "A secret prompt"}]


def event(value):
    return f"data: {json.dumps(value)}\n\n".encode()


TOKEN = event({"choices": [{"index": 0, "delta": {"content": "a"}}]})


def usage(prompt, completion):
    return {"choices": [], "usage": {"prompt_tokens": prompt, "completion_tokens": completion}}


def answer(call, prompt=30, completion=12):
    call.reply(200, JSON, json.dumps(usage(prompt, completion)).encode())


def ask(gateway, path=COMPLETIONS, who=("alice",), **body):
    return gateway.start("POST", path, caller(*who), json.dumps({"model": "m", **body}).encode())


def ids(prompt, most, **others):
    """A prompt of token ids needs no estimate."""
    return {"prompt": [1] * prompt, "max_tokens": most, **others}


def quota(tokens, **spec):
    return limit("budget", per=["user"], quota={"tokens": tokens, "period": "month"}, **spec)


def charges(gateway, count=1):
    return [(line["inputTokens"], line["outputTokens"]) for line in gateway.access_log(count)]


def open_stream(upstream, client, first=TOKEN):
    call = upstream.take()
    call.start_stream(EVENTS)
    call.send_chunk(first)
    head = client.read_head()
    assert client.read_chunked(len(first)) == first
    return call, head


@pytest.fixture
def front(serve, upstream, tmp_path):
    """Starts a gateway. Keyword arguments are its Backend's."""
    basis = settings(authentication=TRUST_LOOPBACK, stateDir=str(tmp_path / "state"))
    return lambda *objects, **spec: serve(basis, backend(upstream.url, **spec), *objects)


# ---- Budgets ----


def test_a_burst_cannot_overshoot_a_quota(front, upstream):
    gateway = front(quota(1000))
    clients = [ask(gateway, **ids(50, 250)) for _ in range(10)]
    assert [line["reason"] for line in gateway.access_log(7)] == ["quota"] * 7
    for _ in range(3):
        answer(upstream.take(), 50, 250)
    assert Counter(client.reply().status for client in clients) == {200: 3, 429: 7}
    assert (len(upstream.calls), used(gateway)) == (3, {"alice": 900})


@pytest.mark.parametrize("events_at_once", [1, 7])
def test_a_stream_overshoots_a_quota_by_one_read_at_most(front, upstream, events_at_once):
    gateway = front(quota(1200))
    client = ask(gateway, prompt=[1] * 50, stream=True)
    call, head = open_stream(upstream, client, TOKEN * 1150)
    assert client.is_silent()
    call.send_chunk(TOKEN * events_at_once)
    *tokens, error, _ = client.read_body(head).body.split(b"\n\n")
    assert len(tokens) == events_at_once
    assert json.loads(error.removeprefix(b"data: "))["error"]["code"] == "quota"
    assert call.is_hung_up()
    assert used(gateway) == {"alice": 1200 + events_at_once}


@pytest.mark.parametrize(
    ("path", "kind", "token", "start"),
    [
        (MESSAGES, EVENTS, event({"delta": {"text": "a"}}), b'event: error\ndata: {"type":"error"'),
        (RESPONSES, EVENTS, event({"delta": "a"}), b'data: {"error":{'),
        ("/generate_stream", EVENTS, event({"token": {"text": "a"}}), b'data: {"error":"'),
        (
            "/api/generate",
            {"Content-Type": "application/x-ndjson"},
            b'{"response":"a"}\n',
            b'{"error":"',
        ),
    ],
)
def test_a_stream_ends_with_the_error_of_its_api(front, upstream, path, kind, token, start):
    client = ask(front(quota(1100)), path, stream=True)
    call = upstream.take()
    call.start_stream(kind)
    call.send_chunk(token * 1101 + token[:9])
    assert client.reply().body.removeprefix(token * 1101).startswith(start)


def test_an_abandoned_stream_pays_for_what_it_was_sent(front, upstream):
    gateway = front(quota(1000))
    client = ask(gateway, **ids(50, 500, stream=True))
    call, _ = open_stream(upstream, client, TOKEN * 40)
    client.close()
    assert call.is_hung_up()
    assert (charges(gateway), used(gateway)) == ([(50, 40)], {"alice": 90})


def test_a_request_larger_than_the_bucket_is_refused_for_good(front, upstream):
    upstream.handler = answer
    gateway = front(limit(tokens={"limit": 100, "period": "1m"}, maxWait="30s"))
    reply = ask(gateway, **ids(200, 10)).reply()
    assert (reply.refusal, reply["x-should-retry"]) == ((429, "token-budget"), "false")
    assert all(number in reply.json()["error"]["message"] for number in ("200", "100"))
    assert ask(gateway, **ids(10, 10)).reply().status == 200
    assert len(upstream.calls) == 1


def test_a_spent_bucket_says_when_to_return(front, upstream):
    upstream.handler = lambda call: answer(call, 50, 50)
    gateway = front(limit(per=["user"], tokens={"limit": 10, "period": "1s", "burst": 100}))
    began = time.monotonic()
    assert ask(gateway, **ids(50, 50)).reply().status == 200
    refused = ask(gateway, **ids(20, 10)).reply()
    assert 3 - (time.monotonic() - began) <= int(refused["Retry-After"]) <= 3
    time.sleep(int(refused["Retry-After"]))
    assert ask(gateway, **ids(20, 10)).reply().status == 200

    upstream.handler = lambda call: call.reply(429, {"Retry-After": "7"})
    theirs = ask(gateway, who=["bob"], **ids(1, 1)).reply()
    assert (theirs.refusal, theirs["Retry-After"]) == ((429, None), "7")
    assert charges(gateway, 4)[-1] == (0, 0)


def test_tokens_are_weighed_counted_and_logged_without_the_prompt(front, upstream):
    gateway = front(quota(9000), tokenCost={"cachedInput": 0.1, "output": 3})
    client = ask(gateway, MESSAGES, messages=HELLO, max_tokens=9, stream=True)
    counts = {"input_tokens": 10, "cache_read_input_tokens": 100, "output_tokens": 1}
    text = event({"delta": {"text": "secret"}})
    call, head = open_stream(upstream, client, event({"message": {"usage": counts}}) + text)
    call.send_chunk(text + event({"usage": {"output_tokens": 5}}))
    call.finish()
    client.read_body(head)

    [line] = gateway.access_log()
    wanted = {"model": "m", "inputTokens": 110, "cachedInputTokens": 100, "outputTokens": 5}
    assert wanted.items() <= line.items()
    assert used(gateway) == {"alice": 10 + 10 + 15}
    metrics, labels = gateway.metrics(), {"backend": "main", "model": "m"}
    for kind, count in ("input", 110), ("cached_input", 100), ("output", 5):
        assert metrics.total("fairgate_tokens_total", **labels, user="alice", type=kind) == count
    assert metrics.total("fairgate_time_to_first_token_seconds_count", **labels) == 1
    assert metrics.total("fairgate_time_between_tokens_seconds_count", **labels) == 1
    assert "secret" not in f"{line}{gateway.stderr}{metrics.samples}"


def test_the_estimate_follows_what_a_model_reports(front, upstream):
    upstream.handler = lambda call: answer(call, 400, 1)
    gateway = front(limit(maxInputTokens=300))
    replies = [ask(gateway, model=name, prompt="x" * 400).reply() for name in ("a", "a", "b")]
    assert [reply.status == 200 for reply in replies] == [True, False, True]
    assert ask(gateway, who=("bob",), model="a", prompt="x" * 400).reply().status == 200


def test_a_guarded_backend_lets_models_be_read_but_not_run_or_deleted(front, upstream):
    upstream.handler = answer
    gateway = front(quota(1000))
    assert gateway.get("/v1/models/m").status == 200
    for method, path in [("POST", "/v1/models/m:predict"), ("DELETE", "/v1/models/m")]:
        assert gateway.start(method, path, body=b"{}").reply().status == 404
    assert len(upstream.calls) == 1


# ---- Replies ----


def test_usage_is_found_wherever_the_closing_event_is_cut(front, upstream):
    gateway = front(quota(10**6))
    counts = {"input_tokens": 70, "output_tokens": 30}
    closing = b"event: response.completed\n" + event({"response": {"usage": counts}})
    long = event({"response": {"output": [{"text": "x" * (256 << 10)}], "usage": counts}})
    runs = [(closing, at) for at in range(1, len(closing))] + [(long, 100_000)]
    for body, at in runs:
        client = ask(gateway, RESPONSES, input="Hi", stream=True)
        call, head = open_stream(upstream, client, b": hello\n\n")
        call.send_chunk(body[:at])
        call.send_chunk(body[at:])
        call.finish()
        assert client.read_body(head).body == body
    assert charges(gateway, len(runs)) == [(70, 30)] * len(runs)
    assert used(gateway) == {"alice": 100 * len(runs)}


def test_each_event_reaches_the_client_before_the_next_is_sent(front, upstream):
    client = ask(front(quota(9000)), CHAT, messages=HELLO, stream=True)
    call, _ = open_stream(upstream, client)
    for number in range(10):
        call.send_chunk(sent := event({"choices": [{"delta": {"content": str(number)}}]}))
        assert client.read_chunked(len(sent)) == sent


@pytest.mark.parametrize("asked", [None, False, True])
def test_a_stream_is_asked_for_usage_and_shows_it_only_if_its_client_was(front, upstream, asked):
    gateway = front(quota(9000))
    options = {} if asked is None else {"stream_options": {"include_usage": asked}}
    client = ask(gateway, CHAT, messages=HELLO, stream=True, **options)
    call = upstream.take()
    assert json.loads(call.body())["stream_options"] == {"include_usage": True}
    call.reply(200, EVENTS, whole := TOKEN + event(usage(30, 12)) + DONE)
    assert client.reply().body == (whole if asked else TOKEN + DONE)

    client = ask(gateway, CHAT, messages=HELLO)
    call = upstream.take()
    assert "stream_options" not in json.loads(call.body())
    answer(call)
    client.reply()
    assert used(gateway) == {"alice": 84}


def test_usage_in_the_head_counts_and_a_compressed_reply_pays_its_reservation(front, upstream):
    gateway = front()
    client = ask(gateway, "/generate", inputs="Hi")
    fields = JSON | {"x-prompt-tokens": "3", "x-generated-tokens": "2"}
    upstream.take().reply(200, fields, b'{"generated_text":"Some more words"}')
    client.reply()
    client = ask(gateway, **ids(5, 60))
    upstream.take().reply(200, JSON | {"Content-Encoding": "gzip"}, packed := gzip.compress(b"{}"))
    assert client.reply().body == packed
    assert charges(gateway, 2) == [(3, 2), (5, 60)]


# ---- Requests ----


def test_the_engine_gets_the_cap_and_no_priority(front, upstream):
    gateway = front(limit(match={"models": ["m"]}, maxOutputTokens=100))
    body = b'{"model":"m","priority":-9,"max_tokens":10,"n_predict":-1}'
    gateway.start("PUT", CHAT + "/", {"X-Vllm-Priority": "-9", "Accept-Encoding": "gzip"}, body)
    call = upstream.take()
    assert call.body() == b'{"model":"m","max_tokens":10,"n_predict":100}'
    assert (call.request["X-Vllm-Priority"], call.request["Accept-Encoding"]) == (None, "identity")


def test_a_cap_fails_no_request_that_fits_the_context(front, upstream):
    gateway = front(limit(maxOutputTokens=100))
    too_long = b'{"error":{"message":"This model\'s maximum context length is 120 tokens."}}'
    client = ask(gateway, CHAT, messages=HELLO)
    upstream.take().reply(400, JSON, too_long)
    again = upstream.take()
    assert json.loads(again.body()) == {"model": "m", "messages": HELLO, "max_tokens": None}
    assert len(again.request.all("Via")) == 1
    answer(again)
    assert client.reply().status == 200

    for asked, errors in [
        ({}, [b"other"]),
        ({"max_tokens": 900}, [too_long]),
        ({}, [too_long] * 2),
    ]:
        client = ask(gateway, CHAT, messages=HELLO, **asked)
        for error in errors:
            upstream.take().reply(400, JSON, error)
        reply = client.reply()
        assert (reply.refusal, reply.body) == ((400, None), errors[-1])
    assert charges(gateway, 4) == [(30, 12)] + [(0, 0)] * 3


def test_a_body_that_cannot_be_metered_is_refused_and_costs_nothing(front, upstream):
    gateway = front(quota(9000), maxBodyBytes=100_000)
    for fields, body, status, cause in [
        ({}, None, 400, "JSON"),
        ({}, b'{"model":', 400, "JSON"),
        ({}, "{}".encode("utf-16"), 400, "UTF-8"),
        ({}, b'{"a":' + b"[" * 9000 + b"]" * 9000 + b"}", 400, "nested"),
        ({}, b'{"max_tokens":"100"}', 400, "max_tokens"),
        ({}, b'{"background":true}', 400, "background"),
        ({"Content-Encoding": "gzip"}, gzip.compress(b"{}"), 415, "compressed"),
        ({}, b" " * 100_001, 413, "100000"),
    ]:
        reply = gateway.start("POST", RESPONSES, fields, body).reply()
        assert (reply.status, cause in reply.json()["error"]["message"]) == (status, True)
    assert gateway.start("POST", "/invocations", body=b"{}").reply().refusal == (404, "no-route")
    assert not upstream.calls
    assert not any(used(gateway).values())


def test_a_body_of_30_mib_passes(front, upstream):
    picture = {"type": "image_url", "image_url": {"url": "data:;base64," + "A" * (30 << 20)}}
    messages = [{"role": "user", "content": [picture]}]
    client = ask(front(quota(3000)), CHAT, messages=messages)
    call = upstream.take()
    assert json.loads(call.body())["messages"] == messages
    answer(call)
    assert client.reply().status == 200


@pytest.mark.parametrize("path", ["/v1/audio/transcriptions", "/v1/audio/translations"])
def test_audio_passes_unchanged_to_the_backend_of_its_model(front, upstream, path):
    gateway = front(quota(9000), match={"models": ["whisper"]})
    part = b'--xyz\r\nContent-Disposition: form-data; name="%b"\r\n\r\n%b\r\n'
    body = part % (b"file", bytes(range(256)) * (12 << 10)) + part % (b"model", b"whisper")
    kind = "multipart/form-data; boundary=xyz"
    client = gateway.start("POST", path, {"Content-Type": kind}, body := body + b"--xyz--\r\n")
    call = upstream.take()
    assert (call.body() == body, call.request["Content-Type"]) == (True, kind)
    call.reply(200, {"Content-Type": "text/plain"}, b"Hello")
    assert client.reply().body == b"Hello"


# ---- Models ----


def test_requests_go_by_model_and_all_models_are_listed(serve, new_upstream, dead_url, tmp_path):
    def engine(*models):
        started = new_upstream()
        started.answer_all(json.dumps({"data": [{"id": model} for model in models]}).encode())
        return started

    small, large = engine("small-1", "stray"), engine("large")
    special = schema("special", "system:unauthenticated")
    special["metadata"]["annotations"] = {"fairgate/models": "large"}
    objects = [
        backend(small.url, name="small", match={"models": ["small-*"]}, maxBodyBytes=100),
        backend(large.url, name="large", match={"models": ["large"]}),
        backend(dead_url, name="away", match={"models": ["away"]}),
        level("special", 30, {}),
        special,
    ]
    gateway = serve(*objects, "--debug-headers")
    assert ask(gateway, model="small-1").reply()["X-Fairgate-Priority-Level"] == "default"
    reply = ask(gateway, model="large", prompt="x" * 200).reply()
    assert (b"large" in reply.body, reply["X-Fairgate-Priority-Level"]) == (True, "special")
    assert ask(gateway, model="small-1", prompt="x" * 200).reply().status == 413
    assert ask(gateway, model="stray").reply().refusal == (404, "no-route")
    assert b"large" in gateway.get("/v1/models/large").body
    assert [each["id"] for each in gateway.get("/v1/models").json()["data"]] == ["small-1", "large"]

    path = write_objects(tmp_path / "models.yaml", objects)
    explained = fairgate("explain", "-f", path, "--model", "large", "POST", CHAT).stdout
    assert "large (inference)" in explained
    assert "special" in explained


# ---- Seats ----


def test_cancelled_streams_leak_no_slot(front, upstream):
    gateway = front(limit(concurrency=2))
    for _ in range(20):
        client = ask(gateway, MESSAGES, messages=HELLO, max_tokens=9, stream=True)
        call, _ = open_stream(upstream, client)
        client.close()
        assert call.is_hung_up()
    clients = [ask(gateway), ask(gateway)]
    for call in [upstream.take(), upstream.take()]:
        answer(call)
    assert [client.reply().status for client in clients] == [200, 200]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_before_any_reply_frees_the_engine(front, upstream, stream):
    gateway = front(seats=1)
    first = ask(gateway, **ids(50, 9, stream=stream))
    call = upstream.take()
    ask(gateway)
    gateway.wait_until(seats=1, waiting=1)
    first.close()
    assert call.is_hung_up()
    upstream.take()
    assert charges(gateway) == [(50, 0)]


@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_a_stream_holds_its_seat_until_its_end(front, upstream, path):
    gateway = front(seats=2)
    clients = [ask(gateway, path, stream=True) for _ in range(6)]
    for waiting in 4, 2, 0:
        calls = [upstream.take(), upstream.take()]
        for call in calls:
            call.start_stream(EVENTS)
            call.send_chunk(TOKEN)
        assert upstream.is_quiet()
        gateway.wait_until(seats=2, waiting=waiting)
        for call in calls:
            call.finish()
    assert [client.reply().body for client in clients] == [TOKEN] * 6


@pytest.mark.slow
def test_a_long_stream_and_a_silent_waiter_are_not_forgotten(front, upstream):
    gateway = front(seats=1, maxQueueWait="30s")
    call, _ = open_stream(upstream, ask(gateway, stream=True))
    waiter = ask(gateway, who=["bob"])
    assert waiter.is_silent(5)
    gateway.wait_until(seats=1, waiting=1)
    assert len(upstream.calls) == 1
    call.finish()
    answer(upstream.take())
    assert waiter.reply().status == 200


def test_a_long_request_takes_several_seats(front):
    gateway = front(seats=8, tokensPerSeat=100)
    ask(gateway, **ids(200, 50))
    gateway.wait_until(seats=3)


@pytest.fixture
def with_batch(front):
    """The one seat is the built-in level's, and batch work may borrow it."""
    batch = level("batch", 0, {})
    batch["metadata"]["annotations"] = {"fairgate/preemptible": "true"}
    return front(batch, schema("batch", "batch"), quota(9000), seats=1)


def test_a_preempted_request_that_has_sent_nothing_runs_again_at_no_cost(with_batch, upstream):
    job = ask(with_batch, who=["job", "batch"], **ids(50, 50))
    sent = (first := upstream.take()).body()
    person = ask(with_batch)
    assert first.is_hung_up()
    answer(upstream.take())
    assert person.reply().status == 200
    again = upstream.take()
    assert (again.body(), again.request.fields) == (sent, first.request.fields)
    answer(again, 50, 5)
    assert job.reply().status == 200
    assert used(with_batch) == {"alice": 42, "job": 55}


def test_a_preempted_stream_is_told_and_pays_for_what_it_got(with_batch, upstream):
    job = ask(with_batch, who=["job", "batch"], **ids(50, 50, stream=True))
    call, head = open_stream(upstream, job, TOKEN * 3)
    ask(with_batch)
    error = json.loads(job.read_body(head).body.removeprefix(b"data: "))
    assert error["error"]["code"] == "preempted"
    assert call.is_hung_up()
    upstream.take()
    assert charges(with_batch) == [(50, 3)]


@pytest.mark.parametrize("foreseen", [True, False], ids=["by-bound", "by-usage"])
@pytest.mark.parametrize("callers", [2, 30])
def test_callers_with_eightfold_requests_get_equal_tokens(front, upstream, callers, foreseen):
    """Every other caller uses 800 tokens a request, the rest 100. Each keeps eight open."""
    gateway = front(seats=4, maxQueueWait="10m")
    sizes = [800 if number % 2 else 100 for number in range(callers)]
    clients = [gateway.connect() for _ in range(8 * callers)]

    def send(place):
        number = place % callers
        body = json.dumps(ids(10, sizes[number] - 10 if foreseen else 790)).encode()
        fields = [*caller(f"user-{number}"), ("X-Place", str(place))]
        clients[place].start("POST", COMPLETIONS, fields, body)

    for place in range(len(clients)):
        send(place)
    gateway.wait_until(seats=4, waiting=len(clients) - 4)
    served = Counter()
    # Long enough that the four requests still running, not yet corrected, hardly count.
    while served.total() < max(400_000, callers * 30 * 800):
        call = upstream.take()
        place = int(call.request["X-Place"])
        answer(call, 10, sizes[place % callers] - 10)
        assert clients[place].reply().status == 200
        served[place % callers] += sizes[place % callers]
        send(place)
    assert len(served) == callers
    assert max(served.values()) <= 1.1 * min(served.values()), served
