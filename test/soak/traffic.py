"""The requests of a soak: what each asks for, how its two ends behave, and what they saw."""

import json
import random
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self, TypeVar

from harness.cluster import JSON
from harness.objects import bearer, caller

T = TypeVar("T")

USERS = ["ann", "ben", "cat", "dan", "eve", "fay"]
PODS = "/api/v1/namespaces/soak/pods"
MAX_BODY_BYTES = 500_000
ID = "Audit-ID"  # The gateway passes it on, and logs it.


class Kind(StrEnum):
    GET = auto()
    LIST = auto()
    WRITE = auto()
    WATCH = auto()
    TUNNEL = auto()
    COMPLETION = auto()
    STREAM = auto()


class Manner(StrEnum):
    """What the client does."""

    WAITS = auto()
    LEAVES_IN_BODY = auto()
    LEAVES_WAITING = auto()
    LEAVES_IN_REPLY = auto()
    STALLS_IN_BODY = auto()
    STALLS_IN_REPLY = auto()


class Script(StrEnum):
    """What the server does."""

    ANSWERS = auto()
    REFUSES = auto()
    DIES_AT_ONCE = auto()
    DIES_IN_REPLY = auto()
    HANGS = auto()


class Ending(StrEnum):
    """How it ended for the client."""

    WHOLE = auto()
    CUT = auto()
    LEFT = auto()
    HUNG = auto()


KINDS = dict(zip(Kind, [30, 6, 12, 6, 3, 20, 23], strict=True))
MANNERS = dict(zip(Manner, [85, 2, 6, 6, 0.5, 0.5], strict=True))
SCRIPTS = dict(zip(Script, [93, 3, 1.5, 2.2, 0.3], strict=True))
# batch is preemptible. Each of the last three has tight limits.
GROUPS = {"plain": 50, "batch": 26, "local": 8, "global": 8, "poor": 8}


def draw(chance: random.Random, weights: dict[T, float] | dict[T, int]) -> T:
    return chance.choices(list(weights), list(weights.values()))[0]


@dataclass(slots=True)
class Request:
    id: int
    kind: Kind
    user: str
    group: str = "plain"
    manner: Manner = Manner.WAITS
    script: Script = Script.ANSWERS
    upload: int = 0  # bytes, or a prompt's tokens
    count: int = 1  # pieces of the reply, or its tokens
    padding: int = 0  # of each piece

    # Written by its client.
    route: str = ""
    began: float = 0
    ended: float = 0
    status: int = 0
    reason: str | None = None
    ending: Ending | None = None
    received: int = 0  # bytes
    pieces_received: int = 0
    intact: bool = True

    # Written by the servers.
    attempts: int = 0
    pieces_sent: int = 0
    upload_intact: bool = True

    @classmethod
    def drawn(cls, number: int, chance: random.Random) -> Self:
        kind, user, group = draw(chance, KINDS), chance.choice(USERS), draw(chance, GROUPS)
        self = cls(number, kind, user, group, draw(chance, MANNERS), draw(chance, SCRIPTS))
        if kind is Kind.LIST:
            # A reader that stalls is noticed only once the kernel's buffers are full.
            stalls = self.manner is Manner.STALLS_IN_REPLY
            self.count, self.padding = 100 if stalls else chance.randint(1, 6), 60_000
        elif kind is Kind.WRITE:
            self.upload = draw(chance, {500: 85, 100_000: 8, 400_000: 5, MAX_BODY_BYTES + 1: 2})
        elif kind in (Kind.WATCH, Kind.TUNNEL):
            self.count, self.padding = chance.randint(1, 12), chance.randrange(2000)
        elif self.is_metered:
            # Past 1,024 tokens, a stream with no bound has to reserve more.
            self.upload = chance.randint(1, 200)
            self.count = 1500 if chance.random() < 0.02 else chance.randint(1, 30)
        if self.manner in (Manner.LEAVES_IN_BODY, Manner.STALLS_IN_BODY) and not self.upload:
            self.manner = Manner.WAITS
        return self

    @property
    def is_metered(self) -> bool:
        return self.kind in (Kind.COMPLETION, Kind.STREAM)

    @property
    def backend(self) -> str:
        return "models" if self.is_metered else "cluster"

    @property
    def method(self) -> str:
        return "POST" if self.upload else "GET"

    @property
    def target(self) -> str:
        pod = f"{PODS}/p{self.id}"
        paths = {Kind.GET: pod, Kind.TUNNEL: f"{pod}/exec", Kind.WATCH: f"{PODS}?watch=1"}
        return "/v1/completions" if self.is_metered else paths.get(self.kind, PODS)

    def fields(self) -> list[tuple[str, str]]:
        """Half of the cluster's callers have a token, which a server has to review."""
        fields = [(ID, str(self.id)), *JSON.items()]
        if self.kind is Kind.TUNNEL:
            fields += [("Connection", "Upgrade"), ("Upgrade", "websocket")]
        if self.is_metered or self.id % 2:
            return [*fields, *caller(self.user, self.group)]
        return [*fields, *bearer(f"{self.user}.{self.group}").items()]

    def body(self) -> bytes:
        if not self.is_metered:
            return str(self.id).encode().ljust(self.upload) if self.upload else b""
        asked = {"model": "tiny", "prompt": [7] * self.upload, "stream": self.kind is Kind.STREAM}
        return json.dumps(asked | ({"max_tokens": 40} if self.count <= 40 else {})).encode()

    def pieces(self) -> list[bytes]:
        """The reply that the client should get. Each piece names the request."""
        if self.kind is Kind.COMPLETION:
            return [self._completion([{"index": 0, "text": "word" * self.count}], usage=True)]
        if self.kind is Kind.STREAM:
            event = b"data: %b\n\n" % self._completion([{"index": 0, "text": "word"}])
            return [*[event] * self.count, b"data: [DONE]\n\n"]
        line = b'{"type": "ADDED", "id": "%d/%d", "padding": "%b"}\n'
        return [line % (self.id, index, b"x" * self.padding) for index in range(self.count)]

    def usage_event(self) -> bytes:
        """A stream's report, which the gateway asks for and takes out again."""
        return b"data: %b\n\n" % self._completion([], usage=True)

    def tokens(self) -> tuple[int, int]:
        """Input and output as the server reports them. The input is not the gateway's estimate."""
        return self.upload + 3, self.count

    def _completion(self, choices: list[dict[str, object]], usage: bool = False) -> bytes:
        reply: dict[str, object] = {"id": str(self.id), "choices": choices}
        if usage:
            prompt, completion = self.tokens()
            reply["usage"] = {"prompt_tokens": prompt, "completion_tokens": completion}
        return json.dumps(reply).encode()


Ledger = dict[int, Request]
