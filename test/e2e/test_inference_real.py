"""A real llama-server, called through the gateway by the official SDKs."""

import json

import pytest

from harness.limits import limit, used
from harness.objects import backend, bearer, settings
from harness.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("llama")]

HELLO = [{"role": "user", "content": "Héllo, 世界"}]
ASKED = {"model": "tiny", "messages": HELLO, "max_tokens": 20}


@pytest.fixture
def front(serve, llama, keys, tmp_path):
    basis = settings(authentication={"tokenFile": keys}, stateDir=str(tmp_path / "state"))
    return lambda *limits: serve(basis, backend(llama, seats=2, passPaths=["/slots"]), *limits)


def quota(tokens, **spec):
    return limit(per=["user"], quota={"tokens": tokens, "period": "month"}, **spec)


# The SDKs are slow to import, and few tests need them.
def openai_client(gateway):
    import openai

    return openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="alice-key")


def anthropic_client(gateway):
    import anthropic

    return anthropic.Anthropic(base_url=gateway.url, api_key="alice-key")


def create_with_openai(gateway, **changes):
    return openai_client(gateway).chat.completions.create(**ASKED | changes)


def create_with_anthropic(gateway, **changes):
    return anthropic_client(gateway).messages.create(**ASKED | changes)


with_each_sdk = pytest.mark.parametrize("create", [create_with_openai, create_with_anthropic])


def assert_charged(gateway, reported):
    lines = gateway.access_log(len(reported))
    assert [(line["inputTokens"], line["outputTokens"]) for line in lines] == reported
    assert all(map(all, reported))
    assert used(gateway) == {"alice": sum(map(sum, reported))}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # /v1/completions
def test_openai_calls_are_charged_what_the_engine_reports(front):
    gateway = front(quota(100_000))
    client = openai_client(gateway)
    chat, counted = client.chat.completions, {"stream_options": {"include_usage": True}}
    prompt = {"model": "tiny", "prompt": "Once upon", "max_tokens": 9}
    usages = [
        chat.create(**ASKED).usage,
        list(chat.create(**ASKED, stream=True, **counted))[-1].usage,
        client.completions.create(**prompt).usage,
        list(client.completions.create(**prompt, stream=True, **counted))[-1].usage,
    ]
    reported = [(usage.prompt_tokens, usage.completion_tokens) for usage in usages]

    assert all(chunk.choices for chunk in chat.create(**ASKED, stream=True))
    reported.append(reported[0])

    question = {"model": "tiny", "input": "Why?", "max_output_tokens": 16}
    for usage in [
        client.responses.create(**question).usage,
        list(client.responses.create(**question, stream=True))[-1].response.usage,
    ]:
        reported.append((usage.input_tokens, usage.output_tokens))
    assert_charged(gateway, reported)


def test_anthropic_calls_are_charged_what_the_engine_reports(front):
    gateway = front(quota(100_000))
    usages = [create_with_anthropic(gateway).usage]
    with anthropic_client(gateway).messages.stream(**ASKED) as stream:
        usages.append(stream.get_final_message().usage)
    reported = [
        (usage.input_tokens + (usage.cache_read_input_tokens or 0), usage.output_tokens)
        for usage in usages
    ]
    assert_charged(gateway, reported)


def test_no_spelling_gets_past_the_cap(front):
    gateway = front(quota(100_000, maxOutputTokens=5))
    bounds = [{}, {"n_predict": -1, "max_tokens": 2}, {"max_completion_tokens": 99}]
    paths = ["/completion", "/v1/completions", "/chat/completions"]
    for path in paths:
        for stream, bound in zip([False, True, True], bounds, strict=True):
            body = json.dumps({"prompt": "Hi", "messages": HELLO, "stream": stream, **bound})
            reply = gateway.start("POST", path, bearer("alice-key"), body.encode()).reply()
            assert reply.status == 200
    assert [line["outputTokens"] for line in gateway.access_log(9)] == [5] * 9


def test_every_sequence_is_charged_though_the_engine_reports_them_singly(front):
    gateway = front(quota(100_000))
    client = openai_client(gateway)
    list(client.chat.completions.create(**ASKED, n=2, stream=True))
    client.completions.create(model="tiny", prompt=["a", "b" * 400], max_tokens=20)
    question = {"model": "tiny", "input": "Why?", "max_output_tokens": 20}
    list(client.responses.create(**question, stream=True, extra_body={"n": 2}))
    samples, batch, responses = gateway.access_log(3)
    assert samples["outputTokens"] == responses["outputTokens"] == 40
    assert batch["inputTokens"] >= 100
    assert batch["outputTokens"] > 20


def test_a_bound_that_the_engine_ignores_does_not_hide_a_stream_from_its_quota(front):
    gateway = front(quota(200))
    with pytest.raises(Exception, match="RateLimit 'limit'"):
        list(
            create_with_openai(
                gateway, max_tokens=None, stream=True, extra_body={"max_output_tokens": 1}
            )
        )


@with_each_sdk
def test_a_closed_stream_frees_its_slot_in_the_engine(front, create):
    gateway = front(quota(100_000))
    with create(gateway, max_tokens=8000, stream=True) as stream:
        for _ in range(10):
            next(stream)

    def idle_slots():
        slots = gateway.get("/slots", bearer("alice-key")).json()
        return not any(slot["is_processing"] for slot in slots) and slots

    progress = [
        token for slot in wait_for(idle_slots, "idle slots") for token in slot.get("next_token", [])
    ]
    assert max(token["n_decoded"] for token in progress) < 8000
    assert 0 < used(gateway)["alice"] < 8000


@with_each_sdk
def test_a_short_wait_is_retried(front, create):
    gateway = front(limit(tokens={"limit": 100, "period": "2s"}))
    for _ in range(2):
        assert create(gateway, max_tokens=100).usage
    assert [line["status"] for line in gateway.access_log(3)] == [200, 429, 200]


@with_each_sdk
def test_a_spent_quota_is_not_retried(front, create):
    gateway = front(quota(150))
    create(gateway, max_tokens=100)
    with pytest.raises(Exception, match="429") as raised:
        create(gateway, max_tokens=100)
    assert type(raised.value).__name__ == "RateLimitError"
    assert gateway.metrics().total("fairgate_rejected_requests_total", reason="quota") == 1


@with_each_sdk
def test_a_stream_that_exhausts_its_quota_raises(front, create):
    gateway = front(quota(1100))
    with pytest.raises(Exception, match="RateLimit 'limit'"):
        list(create(gateway, stream=True, extra_body={"max_tokens": -1}))
    assert gateway.access_log()[0]["cut"] == "quota"
