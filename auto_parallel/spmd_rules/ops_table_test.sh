#!/usr/bin/env bash
# Usage: ops_table_test.sh GENERATOR TABLE
set -euo pipefail

if ! "$1" | diff "$2" -; then
  echo "docs/ops.md is stale. Regenerate it with:"
  echo "  tools/bazel run //auto_parallel/spmd_rules:ops_table > docs/ops.md"
  exit 1
fi
