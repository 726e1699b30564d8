//! Where a k3s or RKE2 cluster's datastore can be saved, and why not.

use crate::checks::{Finding, Fix, Id};
use crate::drivers::steps::{cluster_step, nodes_of};
use crate::drivers::{Step, blocker};
use crate::model::{Node, Role, Snapshot};
use crate::plan::Hop;

/// A server that holds the datastore. There is none if that is external, which several servers with no etcd imply.
fn snapshot_host(snapshot: &Snapshot) -> Option<&Node> {
    let members = snapshot.etcd().members;
    if let Some(member) = members.iter().find(|member| member.healthy).or(members.first()) {
        return snapshot.node(&member.node);
    }
    let mut servers = snapshot.servers();
    let names_endpoint = |node: &Node| {
        let mut annotations = node.metadata.annotations.iter();
        annotations.any(|(key, args)| key.ends_with(".io/node-args") && args.contains("--datastore-endpoint"))
    };
    servers.next().filter(|only| servers.next().is_none() && !names_endpoint(only))
}

/// Where this hop's snapshot is taken, if it moves a server. An etcd member of the hop's own comes first: the preflight
/// has logged in to it.
pub fn snapshot_host_of<'a>(snapshot: &'a Snapshot, hop: &'a Hop) -> Option<&'a Node> {
    let members = snapshot.etcd().members;
    let is_healthy_member = |node: &&Node| members.iter().any(|member| member.healthy && member.node == *node.name());
    nodes_of(snapshot, hop)
        .find(is_healthy_member)
        .or(snapshot_host(snapshot))
        .filter(|_| moves_a_server(snapshot, hop))
}

fn moves_a_server(snapshot: &Snapshot, hop: &Hop) -> bool {
    nodes_of(snapshot, hop).any(|node| node.role() != Role::Worker)
}

pub fn snapshot_step(snapshot: &Snapshot, hop: &Hop) -> Option<Step> {
    Some(cluster_step("snapshot", "take a datastore snapshot", hop).hosted_on(snapshot_host_of(snapshot, hop)?))
}

/// What the API shows to be in the way of the snapshot that this hop needs.
pub fn why_no_snapshot(snapshot: &Snapshot, hop: &Hop) -> Option<String> {
    let Some(host) = snapshot_host_of(snapshot, hop) else {
        return moves_a_server(snapshot, hop).then(|| "the datastore is external".into());
    };
    let is_too_old = !snapshot.etcd().members.is_empty() && host.version().is_some_and(|version| version.minor < 20);
    is_too_old.then(|| format!("{}: before 1.20 there is no etcd-snapshot command", host.name()))
}

pub fn no_snapshot(why: String) -> Finding {
    let fix = "Back up the datastore with its own tool, such as etcdctl snapshot save, pg_dump or mysqldump, and copy \
               server/token from a server's data directory. Then add --waive no-snapshot.";
    blocker(Id::NoSnapshot, "upkeel cannot take a datastore snapshot", [why], Fix::advice(fix))
}
