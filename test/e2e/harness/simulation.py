"""`fairgate simulate`, with its report as values."""

import json
from pathlib import Path
from typing import Any

from harness.gateway import fairgate

Row = dict[str, Any]


def simulate(*arguments: str | Path, stdin: str = "") -> Row:
    result = fairgate("simulate", "-o", "json", *arguments, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return dict(json.loads(result.stdout))


def callers(report: Row, run: int = 0) -> dict[str, Row]:
    return {row["caller"]: row for row in report["runs"][run]["callers"]}


def reasons(row: Row) -> dict[str, int]:
    return {each["reason"]: each["count"] for each in row["reasons"]}
