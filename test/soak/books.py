"""What must be true of a gateway once its callers have gone. Each check returns what is wrong."""

import contextlib
import re
import statistics
from collections import Counter
from typing import Any

from harness.client import Client
from harness.gateway import Gateway
from soak.outcomes import Outcomes
from soak.rig import BOOKS, SLOTS
from soak.traffic import USERS, Request

GAUGES = [
    "apiserver_flowcontrol_current_executing_seats",
    "apiserver_flowcontrol_current_executing_requests",
    "apiserver_flowcontrol_current_inqueue_requests",
    "apiserver_flowcontrol_current_inqueue_seats",
    "fairgate_buffered_bytes",
    "fairgate_connections",
    "fairgate_long_running_requests",
    "fairgate_server_long_running_requests",
    "fairgate_server_open_requests",
]
GROWTH_KIB = 1024


def differences(found: Counter[Any], expected: Counter[Any]) -> list[str]:
    keys = sorted(key for key in {*found, *expected} if found[key] != expected[key])
    return [f"{key}: {found[key]}, not {expected[key]}" for key in keys]


def gauges_are_zero(gateway: Gateway) -> list[str]:
    samples = gateway.metrics().samples
    absent = set(GAUGES) - {each.name for each in samples}
    held = [each for each in samples if each.name in GAUGES and each.value]
    return [f"{e.name}{e.labels} is {e.value}" for e in held] + [f"no {name}" for name in absent]


def metrics_match_the_log(gateway: Gateway, log: Outcomes) -> list[str]:
    names = {name for name, _, _ in log.series}
    series: Counter[tuple[str, str, str]] = Counter()
    tokens: Counter[tuple[str, str]] = Counter()
    for name, labels, value, *_ in gateway.metrics().samples:
        if name in names:
            label = labels.get("reason") or labels.get("code", "")
            series[name, labels["backend"], label] += int(value)
        elif name == "fairgate_tokens_total":
            tokens[labels["user"], labels["type"]] += int(value)
    return differences(series, log.series) + differences(tokens, log.tokens)


def usage_matches_the_log(gateway: Gateway, log: Outcomes, months: set[str]) -> list[str]:
    tokens: Counter[tuple[str, str]] = Counter()
    quotas: Counter[tuple[str, str, str]] = Counter()
    for month in months:
        page = gateway.admin(f"/usage?period={month}&by=user")
        if page.status != 200:
            return [page.body.decode()]
        for row in page.json()["tokens"]:
            tokens.update({(row["user"], name): row[name] for name in ("input", "output")})
        for row in page.json()["limits"]:
            if row["limit"] in BOOKS:
                quotas[row["limit"], row["counts"], row["key"]] += row["used"]

    expected: Counter[tuple[str, str, str]] = Counter()
    for books in BOOKS:
        for (user, _), count in log.tokens.items():
            expected[books, "quota.tokens", user] += count
        for (name, counts, user), count in quotas.items():
            if (name, counts) == (BOOKS[0], "quota.requests"):
                expected[books, counts, user] = count
    return differences(tokens, log.tokens) + differences(quotas, expected)


def nothing_is_reserved(gateway: Gateway, probe: Request) -> list[str]:
    """Each user has all of its slots, and all of its quotas but for what has been settled.

    Only a request is told what is reserved in the store, so each makes one that costs no tokens.
    """
    rows = gateway.admin("/usage").json()["limits"]
    wrong = [str(row) for row in rows if row["counts"] == "concurrency" and row["used"]]
    settled = Counter(
        {
            r["key"]: r["used"]
            for r in rows
            if (r["limit"], r["counts"]) == (BOOKS[1], "quota.tokens")
        }
    )
    tokens_left = {}
    with contextlib.closing(Client(gateway.url)) as client:
        for user in ["newcomer", *USERS]:
            probe.user = user
            reply = client.start("POST", probe.target, probe.fields(), probe.body()).reply()
            slots = re.findall(
                r'books/?(?:concurrency)?";r=(\d+)', ",".join(reply.all("RateLimit"))
            )
            if slots != [str(SLOTS - 1)] * len(BOOKS):
                wrong.append(f"{user} has {slots} slots left beside its own, of {SLOTS}")
            tokens_left[user] = int(reply["x-ratelimit-remaining-tokens"] or 0) + settled[user]
    if len(set(tokens_left.values())) > 1:
        wrong.append(f"tokens that are left or settled: {tokens_left}")
    return wrong


def quarters(samples: list[int]) -> list[int]:
    """The median of each."""
    size = len(samples) / 4
    return [statistics.median_low(samples[int(i * size) : int((i + 1) * size)]) for i in range(4)]


def memory_is_flat(samples: list[int]) -> list[str]:
    """The first quarter is for warming up."""
    _, warm, _, last = quarters(samples)
    return [f"it grew from {warm} to {last} KiB"] if last > warm + GROWTH_KIB else []
