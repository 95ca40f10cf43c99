"""Limits how many files outside ops/ know a core op by its name.

What is known of an op belongs in its OpDef, where a new op cannot be forgotten. Run
this as `python3 -m tools.linting.op_names FILE...` to see each place.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

MAX_FILES = 12

# framework/ is below the core ops: the types that it reads are Paddle's own.
EXEMPT = ("ops", "framework", "benchmarks", "examples")

NAME = r'(?:"[\w.]+"|(?:\w+::)*k\w+Op\b)'
TYPE = r"(?<![\w])type\b"
COMPARISON = re.compile(
    "|".join(
        [
            rf"{TYPE}\s*[=!]=\s*(?P<right>{NAME})",
            rf"(?P<left>{NAME})\s*[=!]=\s*[\w.>\[\]-]*{TYPE}",
            rf"{TYPE}(?:\.(?:starts|ends)_with\(|,)\s*(?P<part>\"\w+\")\)",
            r"&ir::Op::type\b",
            # A search of a list or a table for an op's type.
            r"(?:find|count|contains|linear_search)\((?:\w+,\s*)?"
            r"[\w.>\[\]-]*\b(?:op|reader|source)(?:\.|->)type\b",
            rf"(?:find|count|linear_search)\(k\w+,\s*[\w.>\[\]-]*{TYPE}",
        ]
    )
)

# The types of flags, and the ops by which a desc marks its inputs and outputs.
NOT_CORE_OPS = {'"bool"', '"string"', '"double"', '"feed"', '"fetch"'}


def comparisons(file: Path) -> Iterator[str]:
    if file.parts[0] in EXEMPT or "testing" in file.parts:
        return
    text = re.sub(r"//.*", "", file.read_text())
    for match in COMPARISON.finditer(text):
        if NOT_CORE_OPS.isdisjoint(match.groups()):
            line = text.count("\n", 0, match.start()) + 1
            yield f"{file}:{line}: {' '.join(match[0].split())}"


def check(files: list[Path]) -> bool:
    firsts = [first for file in files if (first := next(comparisons(file), None))]
    if len(firsts) <= MAX_FILES:
        return True
    print(
        *firsts,
        f"{len(firsts)} files outside ops/ compare an op's type with a name, and at "
        f"most {MAX_FILES} may. Ask ops/defs/queries.h instead.",
        sep="\n",
        file=sys.stderr,
    )
    return False


if __name__ == "__main__":
    for name in sys.argv[1:]:
        for comparison in comparisons(Path(name)):
            print(comparison)
