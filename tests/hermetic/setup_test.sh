#!/usr/bin/env bash
# Tests third_party/conda/install and tools/bazel against a fake installer.
set -euo pipefail

install=$PWD/third_party/conda/install

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Makes an empty cache, a lock file, and a PATH whose only installer is fake.
set_up() {
  export WORK="$TEST_TMPDIR/$1 with spaces"
  export XDG_CACHE_HOME=$WORK/cache
  mkdir -p "$WORK/bin"
  for tool in awk basename bash cut flock grep mkdir rm sha256sum sleep touch tr uname wc; do
    ln -s "$(command -v $tool)" "$WORK/bin"
  done
  lock=$WORK/demo.lock
  printf '# A comment.\nzlib 1.3 h0_1 abc123\n' >"$lock"
  cat >"$WORK/bin/micromamba" <<'FAKE'
#!/usr/bin/env bash
echo "$*" >>"$WORK/calls"
while [[ $1 != --prefix ]]; do shift; done
mkdir -p "$2/conda-meta"
if [[ -n ${INTERRUPT:-} ]]; then
  touch "$2/half-written"
  kill -KILL $PPID
  exit
fi
sleep "${DELAY:-0}"
echo "{\"sha256\": \"${SHA256:-abc123}\"}" >"$2/conda-meta/zlib-1.3-h0_1.json"
FAKE
  chmod +x "$WORK/bin/micromamba"
  PATH=$WORK/bin
}

expect_installs() {
  [[ $(wc -l <"$WORK/calls") == "$1" ]] || fail "expected $1 installs"
}

test_pins_are_installed_once() {
  first=$("$install" "$lock")
  grep -q -- '--override-channels --channel conda-forge zlib==1.3=h0_1$' "$WORK/calls"
  printf '# Saved on Windows.\r\nzlib 1.3 h0_1 abc123\r\n' >"$lock"
  [[ $("$install" "$lock") == "$first" ]] || fail "same pins, another prefix"
  expect_installs 1
}

test_new_pins_get_a_new_prefix() {
  first=$("$install" "$lock")
  echo 'zlib 1.3 h0_1 def456' >"$lock"
  second=$(SHA256=def456 "$install" "$lock")
  [[ $second != "$first" ]] || fail "other pins, same prefix"
}

test_setup_runs_in_a_new_prefix() {
  first=$("$install" "$lock")
  echo 'touch adjusted' >"$WORK/demo.setup"
  second=$("$install" "$lock")
  [[ ! -e $first/adjusted && -e $second/adjusted ]] || fail "not set up"
}

test_concurrent_starts_install_once() {
  DELAY=0.5 "$install" "$lock" >"$WORK/first" &
  second=$(DELAY=0.5 "$install" "$lock")
  [[ -e $second/conda-meta/zlib-1.3-h0_1.json ]] || fail "returned too early"
  wait $!
  [[ $(<"$WORK/first") == "$second" ]] || fail "two prefixes"
  expect_installs 1
}

test_interrupted_install_starts_again() {
  if INTERRUPT=1 "$install" "$lock"; then fail "not interrupted"; fi
  prefix=$("$install" "$lock")
  [[ ! -e $prefix/half-written ]] || fail "kept the interrupted install"
  expect_installs 2
}

test_wrong_hash_is_refused_every_time() {
  for _ in 1 2; do
    if SHA256=bad "$install" "$lock" 2>"$WORK/error"; then fail "accepted"; fi
    grep -q 'zlib 1.3 h0_1 does not have the sha256' "$WORK/error"
  done
}

test_missing_installer_is_explained() {
  rm "$WORK/bin/micromamba"
  if "$install" "$lock" 2>"$WORK/error"; then fail "needs no installer"; fi
  grep -q 'micromamba, mamba or conda' "$WORK/error"
}

test_bazel_keeps_spaces_in_arguments() {
  printf '#!/usr/bin/env bash\nprintf "<%%s>" "$@"\n' >"$WORK/bin/micromamba"
  [[ $(BAZEL_REAL=micromamba tools/bazel run 'a  b' '') == '<run><a  b><>' ]] ||
    fail "arguments changed"
}

test_bazel_is_that_of_bazelversion() {
  grep -q "^bazel $(<.bazelversion) " third_party/conda/locks/bazel.lock
}

for name in $(compgen -A function test_); do
  echo "$name"
  (
    set_up "$name"
    "$name"
  )
done
