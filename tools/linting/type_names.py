"""Finds types that two files define under one name.

The linker keeps one copy of each's inline members and uses it for both, without a word.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# These rely on clang-format, which indents all that is nested in a type.
NAMESPACE = re.compile(r"namespace ?([\w:]*) \{")
DEFINITION = re.compile(
    r"(?:struct|class|union|enum class|enum) (\w+)(?: final)?(?: :[^;]*| \{.*)?"
)


def defined_types(file: Path) -> Iterator[str]:
    """Yields the full names of those that other files can see."""
    namespaces: list[str] = []
    for line in file.read_text().splitlines():
        if match := NAMESPACE.fullmatch(line):
            namespaces.append(match[1])
        elif line.startswith("}  // namespace"):
            del namespaces[-1:]
        elif (match := DEFINITION.fullmatch(line)) and all(namespaces):
            yield "::".join([*namespaces, match[1]])


def check(files: list[Path]) -> bool:
    owners: dict[str, Path] = {}
    passed = True
    for file in files:
        for name in defined_types(file):
            if owners.setdefault(name, file) != file:
                print(f"{file}: {owners[name]} also defines {name}", file=sys.stderr)
                passed = False
    return passed
