#!/usr/bin/env bash
# Usage: with_kernels.sh FLAG TEST...
# Runs the tests with the kernels that the environment forces, unless the
# processor lacks FLAG, a word of /proc/cpuinfo.
set -euo pipefail

flag=$1
shift
if ! grep -qw "$flag" /proc/cpuinfo; then
  echo "SKIPPED: this processor has no $flag"
  cat >"$XML_OUTPUT_FILE" <<EOF
<testsuites><testsuite name="kernels" tests="1" skipped="1">
<testcase name="kernels"><skipped message="no $flag"/></testcase>
</testsuite></testsuites>
EOF
  exit 0
fi
# Each test would write over the report of the one before.
unset XML_OUTPUT_FILE
for test in "$@"; do
  "$test"
done
