//! The releases that a route leads through.

use serde_json::{Value, json};

use crate::support::objects::{self, merged};
use crate::support::{Operator, items, text};

/// An operator with a directory `cluster`, whose servers are etcd's members.
fn with_servers(versions: &[&str], more: &[Value]) -> Operator {
    let member = json!({"metadata": {"labels": {"node-role.kubernetes.io/etcd": "true"}}});
    let server =
        |(n, version): (usize, &&str)| merged(objects::server(&format!("server-{}", n + 1), version), member.clone());
    let all: Vec<Value> =
        versions.iter().enumerate().map(server).chain([crate::system_pod()]).chain(more.to_vec()).collect();
    let operator = Operator::new();
    operator.configure("[drivers]\nk3s.channel = ''\nrke2.channel = ''");
    operator.write("cluster/objects.json", json!({"kind": "List", "items": all}).to_string());
    operator
}

fn route(servers: &[&str], to: &str) -> String {
    let plan = with_servers(servers, &[]).run(&["plan", "--from", "cluster", "--to", to, "-o", "json"]).json();
    items(&plan["hops"]).iter().map(|hop| text(&hop["to"])).collect::<Vec<_>>().join(" ")
}

#[test]
fn no_k3s_server_reaches_etcd_3_6_from_before_3_5_26() {
    for (servers, to, expected) in [
        (&["v1.33.4+k3s1"][..], "1.33", "v1.33.7+k3s3 v1.33.13+k3s1"),
        (&["v1.32.5+k3s1"], "v1.34.9", "v1.33.7+k3s3 v1.34.9+k3s1"),
        (&["v1.32.13+k3s1"], "1.33", "v1.33.13+k3s1"),
        (&["v1.32.13+k3s1", "v1.32.13+k3s1", "v1.33.4+k3s1"], "1.33", "v1.33.7+k3s3 v1.33.13+k3s1"),
    ] {
        assert_eq!(route(servers, to), expected, "{servers:?}");
    }
    let from_further_back = with_servers(&["v1.31.4+k3s1"], &[]);
    from_further_back.run(&["check", "--from", "cluster", "--to", "v1.34.9"]).never_says("leads through");
}

#[test]
fn a_route_has_only_releases_of_rke2_that_anyone_can_download() {
    assert_eq!(route(&["v1.29.15+rke2r1"], "1.32"), "v1.30.14+rke2r2 v1.31.14+rke2r1 v1.32.13+rke2r1");
}

#[test]
fn kubernetes_1_35_0_is_known_to_be_bad_under_kubeadm_alone() {
    let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "kube-system", "name": "kubeadm-config"}});
    let check =
        |more: &[Value]| with_servers(&["v1.34.3"], more).run(&["check", "--from", "cluster", "--to", "v1.35.0"]);
    check(&[config]).exits(1).says("v1.35.0 is known to break upgrades");
    check(&[]).never_says("known to break");
}
