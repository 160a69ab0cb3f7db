"""Holds each line of the access log against what that request's client and servers saw."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from soak.rig import TIMEOUT
from soak.traffic import Ending, Kind, Ledger, Request, Script

Entry = dict[str, Any]
Outages = dict[str, list[tuple[float, float]]]

SERVER_FAILURES = {"bad-gateway", "no-upstream", "upstream-timeout"}
# Reasons that come before any server has seen the request.
TURNED_AWAY = {"rate-limit", "token-budget", "concurrency-limit", "quota", "request-timeout"}


def tokens_of(entry: Entry) -> tuple[int, int]:
    return entry.get("inputTokens", 0), entry.get("outputTokens", 0)


def word_for(entry: Entry) -> str:
    status = f"{entry['status'] or 'no reply'} {entry.get('reason', '')}".strip()
    return f"{status}, cut: {entry['cut']}" if "cut" in entry else status


def was_late(request: Request) -> bool:
    """On a busy machine, one of the gateway's timeouts may end a request that did no wrong."""
    return request.ended - request.began >= 0.75 * TIMEOUT


def could_fail(request: Request, outages: Outages) -> bool:
    return (
        request.script not in (Script.ANSWERS, Script.REFUSES)
        or was_late(request)
        or any(
            request.began < end + TIMEOUT and begin < request.ended + TIMEOUT
            for begin, end in outages[request.backend]
        )
    )


def client_disagrees(request: Request, entry: Entry, outages: Outages) -> Iterator[str]:
    logged = entry["status"], entry.get("reason")
    if request.status and (request.status, request.reason) != logged:
        yield "the client got another reply than the log has"
    if request.ending is Ending.WHOLE and request.received != entry["bytes"]:
        yield "the client got more or less than the log has"
    if "cut" in entry or request.ending is Ending.LEFT:
        return
    # A stalled reader may lose a reply that the gateway had buffered whole, and a tunnel has no
    # way to fail but to close.
    if request.ending is Ending.CUT and not was_late(request) and request.status != 101:
        yield "the client's reply was cut, and the log has it whole"
    is_short = request.status in (101, 200) and request.pieces_received < len(request.pieces())
    may_be_short = request.kind in (Kind.WATCH, Kind.TUNNEL) and could_fail(request, outages)
    if is_short and request.ending is Ending.WHOLE and not may_be_short:
        yield "a part of a reply passed for the whole"


def servers_disagree(request: Request, entry: Entry, outages: Outages) -> Iterator[str]:
    words = {entry.get("reason"), entry.get("cut")}
    if words & SERVER_FAILURES and not could_fail(request, outages):
        yield "a healthy server was blamed"
    if "client-left" in words and request.ending is not Ending.LEFT and not was_late(request):
        yield "a client that stayed was said to have left"
    if entry.get("reason") in TURNED_AWAY and request.attempts:
        yield "a refused request reached a server"
    if entry["status"] and "reason" not in entry and not request.attempts:
        yield "a reply came from no server"
    is_preemptible = request.is_metered and request.group == "batch"
    if request.attempts > 1 and request.method == "POST" and not is_preemptible:
        yield "a POST was sent twice"


def charge_disagrees(request: Request, entry: Entry) -> Iterator[str]:
    charged = tokens_of(entry)
    if entry["status"] == 200 and "cut" not in entry:
        if charged != request.tokens():
            yield "a whole reply was not charged as its server reported"
    elif entry["status"] == 200:
        # A reply in one piece has all of its tokens in that piece.
        each = request.count if request.kind is Kind.COMPLETION else 1
        least = min(request.pieces_received * each, request.count)
        most = min(request.pieces_sent * each, request.count)
        if charged[0] not in (request.upload, request.tokens()[0]):
            yield "a cut reply was not charged its input"
        if not least <= charged[1] <= most:
            yield "a cut reply was charged less than was received, or more than was sent"
    elif entry.get("reason") in TURNED_AWAY or entry.get("refusedBy") == "upstream":
        if any(charged):
            yield "a refused request was charged"
    elif charged not in [(0, 0), (request.upload, 0)]:
        yield "a request with no reply was charged more than its input"


def problems_of(request: Request, entries: list[Entry], outages: Outages) -> Iterator[str]:
    if request.ending is Ending.HUNG:
        yield "a request hung"
    if not request.intact or not request.upload_intact:
        yield "a body was changed on its way"
    if len(entries) > 1:
        yield "a request was logged twice"
    elif entries:
        yield from client_disagrees(request, entries[0], outages)
        yield from servers_disagree(request, entries[0], outages)
        if request.is_metered:
            yield from charge_disagrees(request, entries[0])
    elif request.status or request.attempts:
        yield "a request that was answered or forwarded is not in the log"
    elif request.ending is not Ending.LEFT and not was_late(request):
        yield "a request was lost"


class Outcomes:
    """The whole access log, reconciled and summed."""

    def __init__(self, ledger: Ledger, log: Iterable[Entry], outages: Outages) -> None:
        self.problems: dict[str, list[str]] = defaultdict(list)
        self.words: Counter[str] = Counter()
        self.series: Counter[tuple[str, str, str]] = Counter()  # metric, backend, label
        self.tokens: Counter[tuple[str, str]] = Counter()  # user, type
        self.whole_charged = self.whole_served = self.nameless = self.unread = 0

        by_id: dict[str, list[Entry]] = defaultdict(list)
        for entry in log:
            self._count(entry)
            by_id[entry.get("auditId", "")].append(entry)
        self.nameless = len(by_id.pop("", []))
        for request in ledger.values():
            entries = by_id.pop(str(request.id), [])
            self.unread += not entries
            for problem in problems_of(request, entries, outages):
                self.problems[problem].append(f"{request} {entries}")
            if request.is_metered and [word_for(each) for each in entries] == ["200"]:
                self.whole_charged += sum(tokens_of(entries[0]))
                self.whole_served += sum(request.tokens())
        for entries in by_id.values():
            self.problems["the log has a request that nobody sent"].append(str(entries))

    def _count(self, entry: Entry) -> None:
        self.words[word_for(entry)] += 1
        backend = entry.get("backend", "")
        if entry.get("refusedBy") == "gateway":
            self.series["fairgate_rejected_requests_total", backend, entry["reason"]] += 1
        elif entry["status"]:
            self.series["fairgate_upstream_replies_total", backend, str(entry["status"])] += 1
        if "cut" in entry:
            self.series["fairgate_cut_requests_total", backend, ""] += 1
        for name, count in zip(["input", "output"], tokens_of(entry), strict=True):
            if count:
                self.tokens[entry["user"], name] += count
