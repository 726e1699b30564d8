//! From observations to findings and faults: grouping, waivers, what is unknown, and the cache.

use super::builder::*;
use crate::checks::{CheckInputs, Checker, Finding, Id, diagnose};
use crate::model::{Key, Kind, ReadState};

#[test]
fn an_agent_ahead_of_its_servers_is_one_finding_with_its_symptoms() {
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "False", "message": "cni plugin not initialized"}]}});
    let cluster =
        ClusterBuilder::k3s("v1.19.5+k3s1").daemon("kube-system/svclb", &["w1", "w2"]).kubelet("w1", "v1.20.4+k3s1");
    let cluster = cluster.pods("kube-system/svclb-w1", crashing());
    cluster.clone().down("w1").has("kubelet-ahead", Blocker).names("kube-system/svclb-w1").says("not Ready");
    cluster.clone().set("Node", "w1", not_ready).has("kubelet-ahead", Blocker).says("cni plugin");
    // The same failure on a node that is level is not its doing.
    let findings = cluster.pods("kube-system/svclb-w2", crashing()).diagnosis().findings;
    assert_eq!(findings.iter().filter(|finding| finding.blocks()).count(), 2);
}

#[test]
fn one_fault_on_500_nodes_is_one_short_finding_that_names_them_all() {
    let names: Vec<String> = (0..500).map(|n| format!("n{n}")).collect();
    let nodes: Vec<&str> = names.iter().map(String::as_str).collect();
    let cluster = nodes.iter().fold(ClusterBuilder::new(), |cluster, name| cluster.node(name, "v1.33.4"));
    let cluster = cluster
        .daemon("kube-system/agent", &nodes)
        .pods("kube-system/*", crashing())
        .log("kube-system/agent-n77", "fatal: no route");
    let finding = cluster.has("system-pod-failing", Blocker).says("on 500 nodes").says("no route");
    assert_eq!(finding.objects.len(), 501);
    assert!(finding.evidence.len() < 10);
    assert_eq!(cluster.diagnosis().faults.len(), 500);
}

#[test]
fn many_workloads_with_one_kind_of_fault_are_one_finding() {
    let cluster = (0..9).fold(ClusterBuilder::new(), |cluster, n| cluster.app(&format!("kube-system/app{n}"), &["w1"]));
    cluster
        .pods("kube-system/*", crashing())
        .has("system-pod-failing", Blocker)
        .says("9 system workloads")
        .says("app8");
}

#[test]
fn a_fault_s_key_survives_the_pod_and_tells_a_daemon_s_nodes_apart() {
    let keys =
        |cluster: ClusterBuilder| cluster.diagnosis().faults.into_iter().map(|fault| fault.key).collect::<Vec<_>>();
    let app = |pod| keys(ClusterBuilder::new().app("kube-system/dns", &["w1", "w2"]).pods(pod, crashing()));
    assert_eq!(app("kube-system/dns-h-0").len(), 1);
    assert_eq!(app("kube-system/dns-h-0"), app("kube-system/dns-h-1"));
    let daemon = |pod| keys(ClusterBuilder::new().daemon("kube-system/agent", &["w1", "w2"]).pods(pod, crashing()));
    assert_ne!(daemon("kube-system/agent-w1"), daemon("kube-system/agent-w2"));
}

#[test]
fn a_waiver_must_cover_every_object_and_be_in_date() {
    let cluster = ClusterBuilder::new().daemon("kube-system/agent", &["w1", "w2"]).pods("kube-system/*", crashing());
    let waived = |rest: &str| {
        let config = format!("waivers = [{{id = 'system-pod-failing', reason = 'retiring', {rest}}}]");
        let findings = cluster.clone().configured(&config).diagnosis().findings;
        (findings[0].waived.is_some(), findings.iter().any(|finding| finding.id == "waiver-expired"))
    };
    assert_eq!(waived("object = 'kube-system/agent'"), (true, false));
    assert_eq!(waived("object = 'agent-w*', until = '2026-09-21'"), (true, false));
    assert_eq!(waived("object = 'agent-w1'"), (false, false));
    assert_eq!(waived("until = '2026-09-20'"), (false, true));
}

#[test]
fn the_rule_of_order_cannot_be_waived_nor_hidden_under_what_can() {
    let waivers = "waivers = [{id = 'kubelet-ahead', reason = 'x'}, {id = 'node-not-ready', reason = 'x'}, {id = 'etcd-quorum', reason = 'x'}]";
    assert!(ClusterBuilder::new().kubelet("w1", "v1.34.3").configured(waivers).has("kubelet-ahead", Blocker).blocks());
    let findings = ClusterBuilder::k3s("v1.33.4+k3s1").down("s1").configured(waivers).diagnosis().findings;
    let blocking: Vec<&Finding> = findings.iter().filter(|finding| finding.blocks()).collect();
    assert!(matches!(blocking[..], [only] if only.id == "etcd-quorum"));
    assert!(!Id::KubeletAhead.is_waivable() && Id::named("budget-spent").is_waivable());
}

#[test]
fn what_could_not_be_read_is_unknown_and_says_why() {
    let state = |state| ClusterBuilder::new().with(|snapshot| snapshot.set_state(Kind::PodDisruptionBudget, state));
    state(ReadState::Forbidden)
        .has("not-read", Unknown)
        .says("list and watch poddisruptionbudgets.policy")
        .says("PDBs");
    state(ReadState::Failed("500 etcd timeout".into())).has("not-read", Unknown).says("etcd timeout");
    state(ReadState::NotCollected).has("not-collected", Info).says("poddisruptionbudgets");
    state(ReadState::NotServed).is_quiet();
    let broken = ClusterBuilder::new().with(|snapshot| {
        drop(snapshot.status_mut(Kind::Pod).undecodable.insert(Key::new("a", "b"), "bad port".into()))
    });
    broken.has("undecodable", Unknown).names("a/b").says("bad port");
}

#[test]
fn a_name_full_of_shell_syntax_is_one_word_of_the_fix() {
    let finding = ClusterBuilder::new().pod("a b/x;$(id)'", "gone").has("pod-on-missing-node", Warning);
    let words = shlex::split(finding.fix.to_string().lines().last().unwrap().trim_start_matches('#')).unwrap();
    assert_eq!(words[..5], ["kubectl", "-n", "a b", "delete", "pod/x;$(id)'"]);
}

#[test]
fn the_cache_follows_changes_of_objects_state_and_time() {
    let cluster = ClusterBuilder::new().app("kube-system/dns", &["w1"]);
    let (mut checker, mut snapshot) = (Checker::default(), cluster.snapshot());
    let mut seen = Vec::new();
    let mut check = |snapshot: &_| {
        let cached = checker.diagnose(snapshot, CheckInputs::in_place(&cluster.settings, None));
        assert_eq!(cached, diagnose(snapshot, CheckInputs::in_place(&cluster.settings, None)));
        assert!(!seen.contains(&cached), "each step changes the diagnosis");
        seen.push(cached);
    };
    check(&snapshot);
    let pending =
        cluster.clone().pods("kube-system/*", merged(unscheduled(""), created(170))).pod("shop/bare", "w1").snapshot();
    pending.pods.keys().for_each(|key| snapshot.apply(pending.object(Kind::Pod, key).unwrap()));
    check(&snapshot);
    snapshot.set_state(Kind::Job, ReadState::Forbidden);
    check(&snapshot);
    snapshot.now = ago(-15);
    check(&snapshot);
}
