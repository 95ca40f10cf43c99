"""Checks code with clang-format, clang-tidy, buildifier, ruff and mypy."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from tools.linting import clang_tidy, op_names, type_names

ROOT = Path(__file__).resolve().parents[2]

# These ask for rule sets that Bazel 7 has built in, and that we do not fetch.
BUILDIFIER_WARNINGS = "--warnings=" + ",".join(
    f"-native-{rule}"
    for rule in [
        "cc-common",
        "cc-info",
        "py",
        "sh-binary",
        "sh-library",
        "sh-test",
    ]
)


def is_starlark(file: Path) -> bool:
    return file.suffix in (".bazel", ".bzl", ".BUILD") or file.name == "WORKSPACE"


def is_cuda(file: Path) -> bool:
    return file.suffix in (".cu", ".cuh")


def is_python(file: Path) -> bool:
    if file.suffix:
        return file.suffix == ".py"
    with file.open("rb") as stream:
        return stream.readline().startswith(b"#!/usr/bin/env python")


def is_test(file: Path) -> bool:
    return file.parts[0] == "tests" or file.stem.endswith("_test")


def list_files(paths: list[Path]) -> list[Path]:
    """Returns the files under `paths` that git does not ignore, from the root."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing = subprocess.check_output([*command, "--", *paths], text=True)
    return sorted({Path(name) for name in listing.split("\0") if Path(name).is_file()})


def run(command: list[str], files: list[Path]) -> bool:
    return not files or subprocess.call([*command, *files]) == 0


def fix(files: list[Path]) -> list[bool]:
    code = [file for file in files if file.suffix in (".cc", ".h", ".proto")]
    python = list(filter(is_python, files))
    starlark = list(filter(is_starlark, files))
    return [
        run(["clang-format", "-i"], code + list(filter(is_cuda, files))),
        run(["buildifier", "--lint=fix", BUILDIFIER_WARNINGS], starlark),
        run(["ruff", "check", "--quiet", "--fix-only"], python),
        run(["ruff", "format", "--quiet"], python),
    ]


def check(files: list[Path]) -> list[bool]:
    code = [file for file in files if file.suffix in (".cc", ".h", ".proto")]
    python = list(filter(is_python, files))
    starlark = list(filter(is_starlark, files))
    return [
        run(
            ["clang-format", "--dry-run", "--Werror", "--ferror-limit=1"],
            code + list(filter(is_cuda, files)),
        ),
        run(
            ["buildifier", "--mode=check", "--lint=warn", BUILDIFIER_WARNINGS], starlark
        ),
        run(["ruff", "check", "--quiet"], python),
        run(["ruff", "format", "--quiet", "--diff"], python),
        run(["mypy", "--no-error-summary"], [f for f in python if not is_test(f)]),
        type_names.check(
            [f for f in list_files([]) if f.suffix in (".cc", ".h") or is_cuda(f)]
        ),
        op_names.check(
            [f for f in list_files([]) if f.suffix in (".cc", ".h") and not is_test(f)]
        ),
        clang_tidy.check([file for file in code if file.suffix != ".proto"]),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="format, and do not check")
    parser.add_argument(
        "paths", nargs="*", type=Path, help="files or folders (default: everything)"
    )
    arguments = parser.parse_args()
    paths = [path.resolve() for path in arguments.paths]
    for path in paths:
        if not (path.exists() and path.is_relative_to(ROOT)):
            parser.error(f"{path} is not a file or folder of this checkout")

    os.chdir(ROOT)
    files = list_files(paths)
    passed = all(fix(files) if arguments.fix else check(files))
    print(f"lint: {'ok' if passed else 'FAILED'}", file=sys.stderr)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
