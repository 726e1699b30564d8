use super::*;

const KUBELET: Components = Components { etcd: false, api_server: false, kubelet: true };
const PLANE: Components = Components { etcd: true, api_server: true, kubelet: false };

/// Why not, or nothing.
fn objection(snapshot: &Snapshot, node: &str, touches: Components, to: &str) -> String {
    permits(snapshot, snapshot.node(node).unwrap(), touches, Some(&v(to))).err().unwrap_or_default()
}

#[test]
fn no_api_server_skips_a_minor_or_leaves_another_two_behind() {
    let snapshot = cluster([server("s1", "v1.19.4+k3s1"), server("s2", "v1.18.8+k3s1")]);
    assert!(objection(&snapshot, "s2", Components::EVERYTHING, "1.20.1").contains("skip a minor"));
    assert!(objection(&snapshot, "s1", Components::EVERYTHING, "1.20.1").contains("more than one minor ahead"));
    assert!(objection(&snapshot, "s1", Components::EVERYTHING, "1.18.9").contains("back a minor"));
    assert_eq!(objection(&snapshot, "s2", Components::EVERYTHING, "1.19.4"), "");
    // On k3s the kubelet is the API server, whatever a step claims.
    assert!(objection(&snapshot, "s2", KUBELET, "1.20.1").contains("skip a minor"));
}

#[test]
fn no_kubelet_goes_ahead_of_the_oldest_api_server() {
    let kubeadm = |second: &str| {
        let servers = [server("s1", "v1.33.4"), server("s2", "v1.33.4"), worker("w", "v1.33.4")];
        cluster(servers.into_iter().chain([api_server("s1", "v1.34.3"), api_server("s2", second)]))
    };
    for node in ["s1", "w"] {
        assert!(objection(&kubeadm("v1.33.4"), node, KUBELET, "1.34.3").contains("ahead of the oldest API server"));
    }
    assert_eq!(objection(&kubeadm("v1.33.4"), "s2", PLANE, "1.34.3"), "");
    assert_eq!(objection(&kubeadm("v1.34.3"), "s1", KUBELET, "1.34.3"), "");
    assert!(objection(&kubeadm("v1.34.3"), "w", KUBELET, "1.34.3").contains("the control plane goes first"));
}

#[test]
fn an_api_server_that_did_not_follow_its_kubelet_holds_the_workers() {
    let nodes = || cluster([server("s", "v1.34.3"), worker("w", "v1.33.4")]);
    assert!(objection(&answering(nodes(), "v1.33.4"), "w", KUBELET, "1.34.3").contains("runs v1.33.4"));
    assert_eq!(objection(&answering(nodes(), "v1.34.1"), "w", KUBELET, "1.34.3"), "");
    let hosted = answering(cluster([worker("w", "v1.33.4")]), "v1.33.4");
    assert!(objection(&hosted, "w", KUBELET, "1.34.3").contains("ahead"));
}

#[test]
fn even_a_patch_keeps_the_order() {
    let old = "v1.30.1+k3s1";
    let snapshot = cluster([with_role(worker("e", old), "etcd"), server("s", old), worker("w", old)]);
    assert_eq!(objection(&snapshot, "e", Components::EVERYTHING, "1.30.2"), "");
    assert!(objection(&snapshot, "s", Components::EVERYTHING, "1.30.2").contains("etcd goes first"));
    assert!(objection(&snapshot, "w", KUBELET, "1.30.2").contains("the control plane goes first"));
}

#[test]
fn a_quorum_that_could_be_kept_is_kept() {
    let old = "v1.30.1+k3s1";
    let snapshot = cluster([member("s1", old), member("s2", old), down(member("s3", old))]);
    assert!(objection(&snapshot, "s1", Components::EVERYTHING, "1.30.2").contains("Fix s3 first"));
    assert!(permits(&snapshot, snapshot.node("s1").unwrap(), KUBELET, None).is_err());
    assert_eq!(objection(&snapshot, "s3", Components::EVERYTHING, "1.30.2"), "");
}

#[test]
fn one_or_two_members_are_an_outage_and_no_objection() {
    for (members, outage) in [(1, Some("the only API server")), (2, Some("one of two etcd members")), (3, None)] {
        let snapshot = cluster((0..members).map(|n| member(&format!("s{n}"), "v1.30.1+k3s1")));
        assert_eq!(objection(&snapshot, "s0", Components::EVERYTHING, "1.30.2"), "");
        let said = forecast_node(&snapshot, snapshot.node("s0").unwrap(), &DrainOptions::default()).outage;
        assert_eq!(said.as_deref().and_then(|said| said.split([':', ',']).next()), outage);
    }
}
