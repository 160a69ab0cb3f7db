#!/usr/bin/env python3
"""Measures fairgate beside its peers, on loopback, and prints Markdown.

The proxy under test has one thread and a core to itself. Load and upstream share another core.
Peers take turns, round after round, and each ratio is taken within a round. The exit status is 1 if
a scenario could not be measured; a missed target is only reported.
"""

import argparse
import os
import resource
import sys
import time
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path += [str(TESTS), str(TESTS / "e2e")]

import report  # noqa: E402
from rig import Rig, Scenario, Settings, Unavailable  # noqa: E402
from scenarios import inference, isolation, kubernetes, limits, memory, proxy, scale  # noqa: E402

SCENARIOS: dict[str, Scenario] = {
    f"{group.__name__.removeprefix('scenarios.')}.{scenario.__name__}": scenario
    for group in (proxy, memory, scale, isolation, limits, kubernetes, inference)
    for scenario in group.SCENARIOS
}


def named(word: str) -> list[str]:
    if names := [name for name in SCENARIOS if word in (name, name.partition(".")[0])]:
        return names
    raise argparse.ArgumentTypeError(f"{word} is no group or scenario; --help lists them")


def parse_arguments() -> tuple[list[str], Settings]:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="scenarios:\n  " + "\n  ".join(SCENARIOS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("scenario", nargs="*", type=named, help="such as proxy or proxy.small; by default all")
    add("--seconds", type=float, default=0.4, help="of one turn; a flood lasts longer (0.4)")
    add("--rounds", type=int, default=5, help="turns for each peer; floods have fewer (5)")
    add("--build", type=Path, default=TESTS.parent / "build/release", help="(build/release)")
    arguments = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        parser.error("the benchmark needs two cores")
    if arguments.seconds <= 0 or arguments.rounds <= 0:
        parser.error("--seconds and --rounds must be above zero")
    settings = Settings(
        arguments.build.resolve(), arguments.seconds, arguments.rounds, cores[0], cores[-1]
    )
    return [name for names in arguments.scenario for name in names] or list(SCENARIOS), settings


def run(name: str, settings: Settings) -> bool:
    """Prints one scenario's lines of the table, and returns whether nothing went wrong."""
    try:
        with Rig(settings) as rig:
            print(report.table_lines(name, SCENARIOS[name](rig)), flush=True)
    except Unavailable as reason:
        print(report.line(f"`{name}`", f"Skipped: {reason}"), flush=True)
    except Exception as error:
        print(report.line(f"`{name}`", "**Failed**, with no figures"), flush=True)
        print(f"{name}: {type(error).__name__}: {error}", file=sys.stderr)
        return False
    return True


def main() -> int:
    names, settings = parse_arguments()
    os.sched_setaffinity(0, {settings.load_core})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    start = time.monotonic()
    print(report.preamble(settings), report.table_head(), sep="\n")
    outcomes = [run(name, settings) for name in names]
    print(f"\nThe run took {time.monotonic() - start:.0f} s. The scenarios:\n")
    for name in names:
        print(report.method(name, SCENARIOS[name].__doc__ or ""))
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
