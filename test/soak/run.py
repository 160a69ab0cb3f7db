#!/usr/bin/env python3
"""Soaks the gateway that FAIRGATE names in mixed traffic and faults, on loopback, then audits it.

Afterwards every request must have had one outcome, nothing may be held, tokens charged must equal
tokens served, and memory must be flat. Otherwise the exit status is 1, and the logs are kept.
It needs valkey-server and valkey-cli, in FAIRGATE_PARTS or on PATH.
"""

import argparse
import contextlib
import os
import random
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path += [str(TESTS), str(TESTS / "e2e")]
os.environ.setdefault("FAIRGATE_PATIENCE", "40")  # Over a long run, a busy machine pauses for long.

from harness import parts  # noqa: E402
from harness.gateway import BINARY, assert_no_sanitizer_spoke  # noqa: E402
from harness.limits import await_store  # noqa: E402
from harness.waiting import PATIENCE  # noqa: E402
from harness.wire import Closed  # noqa: E402
from soak import books  # noqa: E402
from soak.clients import Callers  # noqa: E402
from soak.faults import Faults  # noqa: E402
from soak.outcomes import Outcomes  # noqa: E402
from soak.rig import TIMEOUT, Rig  # noqa: E402
from soak.traffic import Ending, Kind, Ledger, Request, Script  # noqa: E402

CALLERS = 24
MINUTES_TO_JUDGE_MEMORY = 20  # It takes the first five or so to level off.
PAGES = ["/metrics", "/usage", "/live/state", "/debug/api_priority_and_fairness/dump_requests"]


def month() -> str:
    return time.strftime("%Y-%m", time.gmtime())


def listed(counts: Counter[str]) -> str:
    return "".join(f"\n  {count:9,}  {name}" for name, count in counts.most_common())


class Soak:
    def __init__(self, folder: Path, minutes: float, stack: contextlib.ExitStack) -> None:
        self.problems: dict[str, list[str]] = {}
        self._minutes, self._done = minutes, threading.Event()
        self._ledger: Ledger = {}
        self._rig = Rig(folder, self._ledger, stack)
        self._gateway = self._rig.gateway
        self._callers = Callers(self._rig.listeners(), self._ledger, TIMEOUT + 1, self._done)
        self._faults = Faults(self._rig, min(2, minutes), self._done)
        self._months = {month()}
        self._memory: list[int] = []
        self._awake = time.monotonic()
        self._descriptors = self._rig.descriptors()

    def load(self, seed: int) -> None:
        """Until the time is over and all has been tried, or a thread has failed."""
        jobs = [self._faults.inflict, self._observe, self._callers.loiter]
        jobs += [self._callers.call] * CALLERS
        end = time.monotonic() + 60 * self._minutes
        with ThreadPoolExecutor(len(jobs)) as pool:
            running = [pool.submit(job, random.Random(f"{seed}/{i}")) for i, job in enumerate(jobs)]
            try:
                while not any(job.done() for job in running) and (
                    time.monotonic() < end
                    or (time.monotonic() < end + 3 * PATIENCE and self._untried())
                ):
                    self._memory.append(self._rig.resident_kib())
                    self._doze()
            finally:
                self._done.set()
        self._callers.close()
        self._months.add(month())
        for job in running:
            job.result()

    def audit(self) -> None:
        gateway = self._gateway
        self.problems["never seen"] = self._untried()
        await_store(gateway)
        self._expect("nothing is held", lambda: books.gauges_are_zero(gateway))
        self._expect("/metrics agrees", lambda: books.metrics_match_the_log(gateway, self._log()))
        log = self._log()
        self.problems |= log.problems
        self._expect(
            "/usage agrees", lambda: books.usage_matches_the_log(gateway, log, self._months)
        )
        probe = self._ledger[0] = Request(0, Kind.COMPLETION, "", script=Script.REFUSES, upload=1)
        self._expect("nothing is reserved", lambda: books.nothing_is_reserved(gateway, probe))
        self._expect(
            "no descriptor is held",
            lambda: books.differences(self._rig.descriptors() - self._descriptors, Counter()),
        )
        # A sanitizer keeps freed memory for a while, and finds leaks by itself.
        judged = self._minutes >= MINUTES_TO_JUDGE_MEMORY and not gateway.is_sanitized
        if judged:
            self.problems["memory is not flat"] = books.memory_is_flat(self._memory)
        self._print_figures(log, judged)

        gateway.process.terminate()
        assert gateway.process.wait(PATIENCE) == 0, "the gateway's exit status is not 0"
        assert_no_sanitizer_spoke(gateway.stderr)

    def exit_status(self) -> int | None:
        return self._gateway.process.poll()

    def _doze(self) -> None:
        """The servers are in this process. If it is held up, they may miss an HTTP/2 PING, for
        which the gateway waits a quarter of its timeout, and are rightly taken for dead."""
        now = time.monotonic()
        if now - self._awake > TIMEOUT / 4:
            self._faults.counts["pauses of the machine"] += 1
            for outages in self._faults.outages.values():
                outages.append((self._awake, now))
        self._awake = now
        time.sleep(0.1)

    def _observe(self, chance: random.Random) -> None:
        while not self._done.wait(0.25):
            self._gateway.admin(chance.choice(PAGES))

    def _untried(self) -> list[str]:
        """A gateway that refused everything would keep every invariant."""
        requests = list(self._ledger.values())
        served = [e for e in requests if e.status in (101, 200) and e.ending is Ending.WHOLE]
        seen = {e.kind for e in served} | {e.route for e in served} | {e.reason for e in requests}
        wanted = [*Kind, "http/1.1", "https/1.1", "http/2", "https/2"]
        wanted += ["rate-limit", "quota", "bad-gateway", "no-upstream", "request-timeout"]
        missing = [each for each in wanted if each not in seen]
        return missing if self._faults.rounds else [*missing, "a whole round of faults"]

    def _log(self) -> Outcomes:
        return Outcomes(self._ledger, self._gateway.access_log(), self._faults.outages)

    def _expect(self, claim: str, check: Callable[[], list[str]]) -> None:
        """What is on its way to the store or the disk has some time to get there."""
        deadline = time.monotonic() + PATIENCE
        while (wrong := check()) and time.monotonic() < deadline:
            time.sleep(0.2)
        self.problems[f"not true: {claim}"] = wrong

    def _print_figures(self, log: Outcomes, memory_judged: bool) -> None:
        requests = [each for each in self._ledger.values() if each.ending]
        print(f"{len(requests):,} requests:{listed(Counter(each.route for each in requests))}")
        print(f"Their outcomes in the access log:{listed(log.words)}")
        print(f"{log.unread:,} were abandoned before the gateway had read them.")
        print(f"{log.nameless:,} lines with no head, from {self._callers.loiterers:,} idlers.")
        print(f"Faults:{listed(self._faults.counts)}")
        print(
            f"Tokens of whole replies: {log.whole_served:,} served, {log.whole_charged:,} charged."
        )
        print(f"Tokens of all others: {log.tokens.total() - log.whole_charged:,} charged.")
        before, after = self._descriptors.total(), self._rig.descriptors().total()
        print(f"Descriptors: {before} before, {after} after.")
        print(
            f"Resident KiB: {self._memory[0]} at the start, {books.quarters(self._memory)} by"
            f" quarter, {self._rig.resident_kib()} after{'' if memory_judged else ' (not judged)'}."
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="20 by default")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the choices")
    arguments = parser.parse_args()
    if not shutil.which("valkey-server", path=parts.PATH):
        parser.error("valkey-server is in neither FAIRGATE_PARTS nor PATH")
    folder = Path(tempfile.mkdtemp(prefix="fairgate-soak-"))
    print(f"Soaking {BINARY} in {folder}, with --seed {arguments.seed}.", flush=True)

    with contextlib.ExitStack() as stack:
        soak = Soak(folder, arguments.minutes, stack)
        try:
            soak.load(arguments.seed)
            soak.audit()
        except (AssertionError, Closed, OSError):
            said = (folder / "stderr").read_text(errors="replace")[-8000:]
            gateway = f"The gateway (exit status: {soak.exit_status()}):\n{said}"
            soak.problems["the run broke off"] = [traceback.format_exc(), gateway]

    problems = {name: cases for name, cases in soak.problems.items() if cases}
    for name, cases in problems.items():
        print(f"FAILED, {name} ({len(cases)}):", *cases[:5], sep="\n  ")
    if problems:
        return 1
    shutil.rmtree(folder)
    print("Every invariant holds.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
