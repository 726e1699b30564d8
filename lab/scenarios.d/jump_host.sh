#!/usr/bin/env bash
# Sixty nodes that only a distant jump host reaches. w1's own sshd, with its default MaxStartups, is the jump host.
# Each node is an sshd of its own on one of w1's loopback addresses.

FAR_NODES=60

# The kernel may lack netem, so w1's link is led through a filter that delays each direction by 75 ms.
# shellcheck disable=SC2016 # the inner shell expands them
delay_the_link() {
  lab exec ip -batch - <<'END'
tuntap add far mode tap
tuntap add near mode tap
link add detour up type bridge
link set far up master detour
link set near up master br0
link set w1 master detour
END
  lab exec setsid -f sh -c 'echo $$ >"$0/filter.pid"; sleep infinity | vde_switch --hub --tap far --sock "$0/hub" &
    sleep 1; sleep infinity | wirefilter -v "$0/hub:tap://near" -d 75' "$STATE" </dev/null >"$STATE/filter.log" 2>&1
}

restore_the_link() {
  [[ -e $STATE/filter.pid ]] || return 0
  kill -- "-$(<"$STATE/filter.pid")" && rm -rf "$STATE/filter.pid" "$STATE/hub"
  printf 'link %s\n' 'set w1 master br0' 'delete detour' 'delete far' 'delete near' | lab exec ip -batch -
}

# The milliseconds that w1 takes to accept a connection.
round_trip() { lab exec curl -s -m 1 -o /dev/null -w '%{time_connect}' telnet://w1:22 </dev/null | awk '{ printf "%d", $1 * 1000 }' || true; }
is_distant() { (($(round_trip) >= 150)); }

add_far_nodes() {
  on w1 sh -e <<END
for n in \$(seq $FAR_NODES); do
  ip address replace 127.1.0.\$n/32 dev lo
  systemd-run --quiet --unit far-\$n /usr/sbin/sshd -D -o ListenAddress=127.1.0.\$n:2222 -o PidFile=none
done
END
  jq -n --arg version "$FROM" --argjson count $FAR_NODES '{apiVersion: "v1", kind: "List", items: [range(1; $count + 1) | {
    apiVersion: "v1", kind: "Node", metadata: {name: "far-\(.)", labels: {far: "yes"}},
    status: {addresses: [{type: "InternalIP", address: "127.1.0.\(.)"}], nodeInfo: {kubeletVersion: $version}}}]}' |
    kube create --validate=false -f - >/dev/null
  { printf '%s\n' 'Host far-* 127.1.0.*' 'ProxyJump w1' 'Port 2222' 'HostKeyAlias w1'
    seq $FAR_NODES | sed 's/.*/Host far-&\nHostName 127.1.0.&/'
    echo 'Host *' && cat "$STATE/ssh_config"
  } >"$STATE/far_config"
  echo 'drivers.hooks = { after-drain = { run = "true", on = "node" }, verify = "true" }' >"$STATE/far.toml"
}

logins_on_far_nodes() { on w1 journalctl -q -o cat -u "'far-*'" | grep -c '^Accepted' || true; }

logs_in_everywhere() {
  local before began=$SECONDS
  before=$(logins_on_far_nodes)
  exits 1 roll --config "$STATE/far.toml" --ssh-config "$STATE/far_config" </dev/null >/dev/null
  log "the preflight took $((SECONDS - began)) s, at a round trip of $(round_trip) ms"
  ! grep -A 8 -E '\[(ssh-|preflight-failed)' "$OUT" || die "upkeel gave a false blocker"
  same "logins on the far nodes" "$(($(logins_on_far_nodes) - before))" $FAR_NODES
}

scenario_jump_host() {
  hash vde_switch wirefilter 2>/dev/null || apt-get install -qq --no-install-recommends vde-switch vde-wirefilter >/dev/null
  same "the jump host's limit" "$(on w1 sshd -T | grep ^maxstartups)" "maxstartups 10:30:100"
  add_far_nodes
  delay_the_link
  within 20 is_distant
  logs_in_everywhere

  # Eight strangers connect and say nothing, as the scanners of the internet do.
  on w1 "for n in 1 2 3 4 5 6 7 8; do systemd-run --quiet --unit stranger-\$n -p Restart=always sh -c 'sleep 100 | busybox nc localhost 22'; done"
  logs_in_everywhere
  on w1 systemctl stop "'stranger-*'" far-7

  exits 1 roll --config "$STATE/far.toml" --ssh-config "$STATE/far_config" </dev/null >/dev/null
  says "far-7: cannot log in: far-7: channel 0: open failed: connect failed: Connection refused"
  same "the nodes that are refused" "$(grep -c 'far-[0-9]*: cannot log in' "$OUT")" 1
  restore_the_link
  on w1 systemctl stop "'far-*'"
  kube delete nodes -l far --wait=false >/dev/null
}
