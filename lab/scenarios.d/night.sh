#!/usr/bin/env bash
# One bad night. The operator has a single 80x24 pane; only the faults and the checks come from outside it.

type_line() { press -l "$1"; press Enter; }
at_the_shell() { screen | grep -v '^$' | tail -n 1 | grep -q '^bastion\$ *$'; }
sees() { within "$1" shows "$2"; screen; }

# apply_fix TITLE
apply_fix() {
  local tries=0
  press f
  sees 20 "$1"
  until terminal capture-pane -pe | grep -F -- "$1" | grep -q $'\e\\[[0-9;]*7m'; do
    ((tries++ < 8)) || die "the cursor does not reach: $1"
    press Down
    sleep 1
  done
  press Enter
  sees 60 'accepted in a dry run'
  press Enter
  type_line "$CONTEXT"
}

fix_is_done() { sees 240 '✔ Done'; press Enter; }

# in_a_shell NODE COMMAND
in_a_shell() {
  sleep 1
  press S
  within 30 shows "@$1"
  type_line "$2; exit"
  within 30 shows ARMED
}

approve() { sees 900 "\[y\] $1"; press y; sleep 3; }

# An API server before 1.34 writes a template's creationTimestamp as null.
guarded_objects() {
  kube get deployments,replicasets,poddisruptionbudgets -o json |
    jq -S '[.items[] | {kind, spec} + (.metadata | {name, labels, annotations})] |
      del(.[].spec.template.metadata.creationTimestamp | nulls)'
}

scenario_night() {
  local before night=$STATE/night
  kube apply -f "$HERE/faults.d/edge.yaml"
  kube cordon w2
  kube create deployment gate --image=localhost/lab/busybox:1 -- sh -c 'trap "exit 0" TERM; sleep 86400 & wait'
  kube patch deployment gate --type=json -p '[{"op": "add", "path": "/spec/template/spec/containers/0/readinessProbe",
    "value": {"exec": {"command": ["true"]}, "initialDelaySeconds": 15}}]'
  kube create poddisruptionbudget gate --selector app=gate --min-available 1
  kube rollout status deployment gate --request-timeout=0
  kube uncordon w2
  before=$(guarded_objects)

  mkdir -p "$night/bin"
  ln -sf "$UPKEEL" "$night/bin/upkeel"
  terminal new-session -d -x 80 -y 24 -c "$night" "$HERE/kubeadm-lab" exec "${OPERATOR[@]:0:4}" \
    "PS1=bastion\$ " "PATH=$night/bin:$PATH" bash --norc
  within 30 at_the_shell
  type_line "cd $night; upkeel plan --to $TO --preflight --save plan.json -o markdown >ticket.md; head -14 ticket.md"
  sees 180 'Saved as plan'
  grep -q "preflight was run for 3 nodes" "$night/ticket.md" || die "the ticket does not have the nodes' checks"

  type_line "upkeel --plan plan.json"
  within 60 shows 'control-plane'
  press u
  sees 300 'Nothing has changed since'
  type_line "$CONTEXT"
  approve 'take an etcd snapshot'
  sees 900 'the point of no return'
  approve 'upgrade cp1'
  approve 'upgrade cp1'
  approve 'upgrade w1'

  log "a PDB that allows nothing, and the link drops while the replica is added"
  sees 120 HELD
  shows 'can never let' || die "the hold does not name the PDB"
  apply_fix 'Add a replica to default/gate for the drain'
  within 60 kube wait deployment gate --for=jsonpath='{.spec.replicas}'=2 --timeout=1s
  kill -HUP "$(pgrep -n -x upkeel -P "$(pgrep -n -f '^bash --norc$' -s "$(terminal display -p '#{pane_pid}')")")"
  within 30 at_the_shell
  same "the replicas with upkeel gone" "$(kube get deployment gate -o jsonpath='{.spec.replicas}')" 2
  type_line upkeel
  sees 60 '\[R\]'
  press R

  log "a kubelet that will not start"
  within 300 kube wait deployment gate --for=jsonpath='{.spec.replicas}'=1 --timeout=1s
  # The old kubelet accepts this flag and the new one does not.
  on w1 'echo KUBELET_EXTRA_ARGS=--register-schedulable=true >/etc/default/kubelet'
  sees 900 HELD
  shows 'unknown flag' || die "the hold does not quote the kubelet"
  press b
  within 20 shows 'Roll back'
  type_line w1

  log "the PDB again, and a DaemonSet that crashloops"
  approve 'upgrade w2'
  sees 120 HELD
  shows 'can never let' || die "the hold does not name the PDB"
  apply_fix 'Loosen PDB default/gate for the drain'
  fix_is_done
  within 600 kubelet_runs w2 "$TO"
  on w2 touch /etc/edge/broken
  sees 600 HELD
  in_a_shell w2 'sudo rm /etc/edge/broken'
  apply_fix 'Restart the failing pods of ingress/edge'
  fix_is_done
  press c

  sees 600 '\[y\] upgrade w1'
  in_a_shell w1 'sudo rm /etc/default/kubelet'
  approve 'upgrade w1'
  within 900 shows 'Finished|HELD'
  if shows 'can never let'; then
    apply_fix 'Add a replica to default/gate for the drain'
    fix_is_done
  fi
  sees 900 Finished
  press q
  within 30 at_the_shell
  type_line 'upkeel report >report.md; head -12 report.md'
  sees 30 'Temporary changes'

  is_upgraded
  same "the workloads and PDBs" "$(guarded_objects)" "$before"
  same "what is left of the run's" "$(kube get nodes,leases,pods -A -o json | grep -c 'upkeel\.io/' || true)" 0
  cp "$night/report.md" "$OUT"
  cat "$OUT"
  for words in 'under the approved plan' 'can never let' 'scaled Deployment default/gate back' 'had been quit or cut off' \
    'unknown flag' 'the rollback worked' 'put PDB default/gate back' 'ingress/edge fails on w2' 'open a shell on w2' \
    'Restart the failing pods' 'Not verified' 'planned ' 'default/gate went down' ', rollback '; do
    says "$words"
  done
}
