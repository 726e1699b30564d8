use super::*;
use crate::checks::{Diagnosis, Finding, Id, Severity, data};
use crate::model::{ObjectRef, VersionSuffix};

fn k3s(minor: u32) -> Version {
    data::latest(minor, Some(VersionSuffix::K3s)).unwrap()
}

fn reviewed(snapshot: &Snapshot, request: &Request, findings: Vec<Finding>) -> Vec<Finding> {
    let mut diagnosis = Diagnosis { findings, ..Diagnosis::default() };
    review(snapshot, &route(snapshot, request).unwrap(), &mut diagnosis);
    diagnosis.findings
}

#[test]
fn a_far_target_takes_every_minor_with_servers_first() {
    let snapshot = cluster([worker("agent", "v1.18.8+k3s1"), server("server", "v1.18.8+k3s1")]);
    let stops = [k3s(19), k3s(20), k3s(21), v("v1.22.4+k3s1")];
    assert_eq!(outline(&snapshot, &to("v1.22.4+k3s1")), stops.clone().map(|stop| format!("{stop}: server agent")));
    let plan = route(&snapshot, &to("v1.22.4+k3s1")).unwrap();
    assert_eq!(plan.hops[1].nodes[1].from, *stops[0].to_string());
}

#[test]
fn a_target_is_written_as_the_kubelets_would() {
    let resolved = |running: &str, target: &str| {
        let found = resolve(&cluster([server("s", running)]), &target.parse().unwrap());
        found.map_or_else(|refusal| refusal.id.to_string(), |version| version.to_string())
    };
    for (running, target, expected) in [
        ("v1.33.4", "1.34.3", "v1.34.3"),
        ("v1.33.4+k3s1", "1.34.3", "v1.34.3+k3s1"),
        ("v1.33.4+k3s2", "1.33.4", "v1.33.4+k3s2"),
        ("v1.33.4+rke2r1", "v1.34.3", "v1.34.3+rke2r1"),
        ("v1.33.4+k0s", "1.34.3", "v1.34.3+k0s"),
        ("v1.27.4", "1.28", "v1.28.15"),
        ("v1.28.99", "1.28", "v1.28.99"),
        ("v1.33.4+k3s1", "1.90", "v1.90.0+k3s1"),
        ("v1.33.4", "v1.34.3+k3s1", "target-foreign"),
        ("v1.33.4+k3s1", "v1.34.3+rke2r1", "target-foreign"),
    ] {
        assert_eq!(resolved(running, target), expected, "{target} on {running}");
    }
}

#[test]
fn k3os_goes_by_the_releases_that_it_shipped() {
    let snapshot = cluster([labelled(server("s", "v1.19.11+k3s1"), "k3os.io/mode", "local")]);
    assert_eq!(outline(&snapshot, &to("v1.21.5+k3s2")), ["v1.20.11+k3s2: s", "v1.21.5+k3s2: s"]);
}

#[test]
fn a_revision_alone_is_a_hop_and_the_same_version_is_none() {
    let snapshot = cluster([server("s", "v1.30.2+k3s1"), worker("w", "v1.30.2+k3s2")]);
    assert_eq!(outline(&snapshot, &to("v1.30.2+k3s2")), ["v1.30.2+k3s2: s"]);
    assert_eq!(outline(&snapshot, &to("v1.30.2+k3s1")), [""; 0]);
}

#[test]
fn what_cannot_be_reached_is_refused() {
    let snapshot = cluster([server("s", "v1.33.4"), api_server("s", "v1.34.3"), worker("w", "v1.33.4")]);
    for (target, id) in
        [("1.33.9", "target-downgrade"), ("2.34.3", "target-unreachable"), ("1.340.0", "target-unreachable")]
    {
        assert_eq!(route(&snapshot, &to(target)).unwrap_err().id, id, "{target}");
    }
    let level = cluster([server("s", "v1.34.3"), worker("w", "v1.34.3")]);
    assert_eq!(route(&level, &to("1.34.1")).unwrap_err().id, "target-downgrade");
}

#[test]
fn on_kubeadm_a_server_is_left_to_do_if_either_part_is_behind() {
    let snapshot = cluster(
        [
            [server("done", "v1.34.3"), api_server("done", "v1.34.3")],
            [server("kubelet", "v1.33.4"), api_server("kubelet", "v1.34.3")],
            [server("plane", "v1.34.3"), api_server("plane", "v1.33.4")],
        ]
        .concat(),
    );
    assert_eq!(outline(&snapshot, &to("1.34.3")), ["v1.34.3: kubelet plane"]);
}

#[test]
fn a_half_done_minor_is_finished_at_the_patch_that_was_begun() {
    let snapshot = cluster([server("s1", "v1.30.2+k3s1"), server("s2", "v1.29.6+k3s1"), worker("w", "v1.29.6+k3s1")]);
    assert_eq!(outline(&snapshot, &to("v1.31.1+k3s1")), ["v1.30.2+k3s1: s2 w", "v1.31.1+k3s1: s1 s2 w"]);
}

#[test]
fn servers_that_show_no_api_server_go_by_their_kubelets() {
    let nodes = |servers| cluster([server("s", servers), worker("w", "v1.32.3")]);
    let latest = data::latest(33, None).unwrap();
    assert_eq!(
        outline(&answering(nodes("v1.32.3"), "v1.34.3"), &to("1.34.3")),
        [format!("{latest}: s w"), "v1.34.3: s w".into()]
    );
    // The kubelet has moved and the API server has not.
    assert_eq!(outline(&answering(nodes("v1.33.4"), "v1.32.3"), &to("1.33.4")), ["v1.33.4: s w"]);
    assert_eq!(outline(&answering(nodes("v1.33.4"), "v1.33.1"), &to("1.33.4")), ["v1.33.4: w"]);
}

#[test]
fn workers_catch_up_first_only_if_they_must() {
    let with_worker =
        |version| cluster([server("s", "v1.30.2+k3s1"), worker("level", "v1.30.1+k3s1"), worker("old", version)]);
    assert_eq!(outline(&with_worker("v1.28.9+k3s1"), &to("v1.31.1+k3s1")), ["v1.31.1+k3s1: s level old"]);
    assert_eq!(
        outline(&with_worker("v1.27.9+k3s1"), &to("v1.31.1+k3s1")),
        ["v1.30.2+k3s1: old", "v1.31.1+k3s1: s level old"]
    );
    let kubeadm = cluster([server("s", "v1.27.4"), api_server("s", "v1.27.4"), worker("w", "v1.26.1")]);
    assert_eq!(outline(&kubeadm, &to("1.28.2")), ["v1.27.4: w", "v1.28.2: s w"]);
}

#[test]
fn a_stepping_stone_is_a_hop_only_for_servers_that_run_etcd() {
    let with = |server: Value| outline(&cluster([server, worker("w", "v1.33.4+k3s1")]), &to("v1.34.3+k3s1"));
    assert_eq!(with(member("s", "v1.33.4+k3s1")), ["v1.33.7+k3s3: s", "v1.34.3+k3s1: s w"]);
    assert_eq!(with(server("s", "v1.33.4+k3s1")), ["v1.34.3+k3s1: s w"]);
}

#[test]
fn workers_wait_for_as_long_as_skew_allows_when_asked() {
    let snapshot = cluster([server("s", "v1.27.4+k3s1"), worker("w", "v1.27.4+k3s1")]);
    let request = Request { workers_once: true, ..to("v1.31.1+k3s1") };
    let expected = [format!("{}: s", k3s(28)), format!("{}: s", k3s(29)), format!("{}: s w", k3s(30))];
    assert_eq!(outline(&snapshot, &request), [&expected[..], &["v1.31.1+k3s1: s w".into()]].concat());
    assert_eq!(workers_once_saves(&snapshot, &request), Some(2));
    let rke1 = cluster([with_role(worker("s", "v1.25.4"), "controlplane"), worker("w", "v1.25.4")]);
    assert_eq!(workers_once_saves(&rke1, &to("1.27.1")), None);
}

#[test]
fn an_agent_ahead_is_resolved_only_by_a_plan_that_takes_the_servers_to_it() {
    let snapshot = cluster([server("s", "v1.19.4+k3s1"), worker("ahead", "v1.20.4+k3s1"), worker("w", "v1.19.4+k3s1")]);
    let about = |id| Finding {
        objects: vec![ObjectRef::node(&"ahead".into())],
        ..Finding::new(Id::named(id), Severity::Blocker, "")
    };
    let resolved_by_upgrade = |request: &Request| -> Vec<bool> {
        let findings = reviewed(&snapshot, request, vec![about("kubelet-ahead"), about("anything-else")]);
        findings.iter().map(|finding| finding.resolved_by_upgrade).collect()
    };
    assert_eq!(outline(&snapshot, &to("v1.20.4+k3s1")), ["v1.20.4+k3s1: s w"]);
    assert_eq!(resolved_by_upgrade(&to("v1.20.4+k3s1")), [true, false]);
    assert_eq!(resolved_by_upgrade(&to("v1.21.4+k3s1")), [true, false]);
    assert_eq!(resolved_by_upgrade(&to("v1.19.9+k3s1")), [false, false]);
    assert_eq!(resolved_by_upgrade(&Request::default()), [false, false]);
}

#[test]
fn leaving_nodes_out_is_a_blocker_where_it_breaks_the_order_or_the_skew() {
    let snapshot = cluster([server("s", "v1.30.2+k3s1"), worker("old", "v1.27.1+k3s1"), worker("w", "v1.30.2+k3s1")]);
    let ids = |left_out: &str| -> Vec<String> {
        let request = Request { leave_out: vec![left_out.into()], ..to("v1.31.1+k3s1") };
        reviewed(&snapshot, &request, Vec::new()).iter().map(|finding| finding.id.to_string()).collect()
    };
    assert_eq!(ids("s"), ["plan-out-of-order"]);
    assert_eq!(ids("old"), ["plan-leaves-behind"]);
    assert_eq!(ids("w"), [""; 0]);
}
