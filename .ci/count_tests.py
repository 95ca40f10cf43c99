"""Prints the last line of .ci/run, and exits with 1 if anything failed.

Usage: count_tests.py RESULTS_FOLDER [FAILED_STEP...]
"""

import json
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if case.find("skipped") is not None or case.get("status") == "notrun":
        return "skipped"
    return "passed"


def count_junit(report: Path) -> Counter[str]:
    try:
        return Counter(map(outcome, ElementTree.parse(report).iter("testcase")))
    except (OSError, ElementTree.ParseError) as error:
        print(f"cannot read {report}: {error}")
        return Counter(failed=1)


def count_bazel(events: Path) -> Counter[str]:
    """Counts the cases of the tests that Bazel's event log says it ran."""
    total: Counter[str] = Counter()
    for line in events.read_text().splitlines() if events.exists() else []:
        result = json.loads(line).get("testResult", {})
        for output in result.get("testActionOutput", []):
            if output["name"] == "test.xml":
                counts = count_junit(Path(unquote(urlparse(output["uri"]).path)))
                # A test can fail after its cases passed, as when it leaks.
                total += counts | Counter(failed=int(result["status"] != "PASSED"))
    return total


def main(results: Path, failed_steps: list[str]) -> int:
    steps = {
        "bazel": count_bazel(results / "bazel.json"),
        "cuda": count_bazel(results / "cuda.json"),
        "consumer": count_bazel(results / "consumer.json"),
        "conformance": count_junit(results / "conformance.xml"),
    }
    for step in failed_steps:
        print(f"FAILED: {step}")
        # A step can fail with no failed case, as when code does not compile.
        steps[step] = steps.get(step, Counter[str]()) | Counter(failed=1)
    total = sum(steps.values(), Counter[str]())
    skipped = f", {total['skipped']} skipped" if total["skipped"] else ""
    print(f"{total['passed']} passed, {total['failed']} failed{skipped}")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
