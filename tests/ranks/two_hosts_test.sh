#!/usr/bin/env bash
# Runs a model on two "machines": network namespaces joined by a veth pair, each
# with its own host name and Open MPI daemon. The namespaces have no names, so
# they and the pair end with this test's processes.
set -euo pipefail

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

skip() {
  echo "SKIPPED: $*"
  cat >"$XML_OUTPUT_FILE" <<EOF
<testsuites><testsuite name="two_hosts" tests="1" skipped="1">
<testcase name="two_hosts"><skipped message="$*"/></testcase>
</testsuite></testsuites>
EOF
  exit 0
}

PATH=$PATH:/usr/sbin:/sbin
if [[ ${1:-} != inside ]]; then
  for tool in ip nsenter unshare; do
    command -v "$tool" >/dev/null || skip "$tool is not installed"
  done
  isolate=(unshare --user --map-root-user --net --uts)
  "${isolate[@]}" ip link add near type veth peer name far ||
    skip "this user or kernel cannot make namespaces with a veth pair"
  exec "${isolate[@]}" "$0" inside
fi

# The far machine lasts as long as this process's end of the pipe.
exec {holder}> >(exec unshare --net --uts cat)
far=$!
while [[ $(readlink "/proc/$far/ns/net") == "$(readlink /proc/$$/ns/net)" ]]; do
  sleep 0.05
done
on_far=(nsenter --target "$far" --net --uts)

ip link add near type veth peer name far netns "$far"
set_up='echo "$1" >/proc/sys/kernel/hostname && ip link set lo up &&
  ip address add "$2/24" dev "$1" && ip link set "$1" up'
sh -c "$set_up" sh near 10.0.0.1
"${on_far[@]}" sh -c "$set_up" sh far 10.0.0.2

# In place of ssh.
agent=$TEST_TMPDIR/agent
cat >"$agent" <<EOF
#!/bin/sh
shift
exec ${on_far[*]} sh -c "\$*"
EOF
chmod +x "$agent"

mpirun=$(realpath ../regatta_openmpi/openmpi/bin/mpirun)
on_both() {
  PATH=${mpirun%/*}:$PATH "$mpirun" --allow-run-as-root --bind-to none \
    --prtemca plm_ssh_agent "$agent" --mca pml ob1 --mca btl self,sm,tcp \
    --host "10.0.0.1:$1,10.0.0.2:$1" -n $((2 * $1)) "${@:2}" {holder}>&-
}

bytes_crossed() {
  awk '$1 == "near:" { print $2 + $10 }' /proc/net/dev
}

[[ $(on_both 1 cat /proc/sys/kernel/hostname | sort | xargs) == "far near" ]] ||
  fail "the ranks are not on different machines"

# What a run without --cluster divides a machine's memory by.
[[ $(on_both 2 printenv OMPI_COMM_WORLD_LOCAL_SIZE | xargs) == "2 2 2 2" ]] ||
  fail "mpirun does not tell how many ranks share a machine"

# Four ranks, so that shared memory and TCP meet in one collective.
output=$(on_both 2 tests/ranks/test_program 4 1 60 check=9001 midway sum=9000001)
[[ $output == $'ok\nOUT_OF_RANGE: rank 1: midway\nok' ]] || fail "$output"
(($(bytes_crossed) > 18000000)) || fail "the sum did not cross the veth pair"

before=$(bytes_crossed)
report=$(on_both 1 cli/regatta run examples/tiny_gpt --mesh=2 --nosearch --check --json \
  --inputs=examples/tiny_gpt/inputs.npz --repeat=20 \
  --shard='*.qkv.w=[_,x];*.fc.w=[_,x];*.proj.w=[x,_]')
[[ $report =~ \"communicated_bytes\":\ *([1-9][0-9]*) ]] || fail "$report"
(($(bytes_crossed) - before >= 20 * BASH_REMATCH[1])) ||
  fail "the model's all-reduces did not cross the veth pair"
