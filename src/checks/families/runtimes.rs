//! Container runtimes and cgroup versions that the target's kubelet will not work with.

use super::POD_FAILURES;
use crate::checks::Severity::{self, *};
use crate::checks::context::CheckContext;
use crate::checks::observation::Observation;
use crate::checks::{Fix, Id, data};
use crate::model::{Node, ObjectRef, RuntimeSource};

const NO_DOCKERSHIM: u32 = 24;
/// CRI-O has a minor for each of Kubernetes's, and deprecates and removes with a skew of this many in mind.
const CRI_O_SKEW: u32 = 2;

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let brings_its_runtime = match cx.traits().runtime {
        _ if cx.replaces_nodes => return,
        RuntimeSource::SystemImage => return,
        RuntimeSource::Bundled => true,
        RuntimeSource::Separate => false,
    };
    for node in cx.nodes.iter() {
        let Some(minor) = node.version().map(|version| version.minor) else { continue };
        if !brings_its_runtime {
            found.extend(
                dockershim(cx, node, minor).or_else(|| too_old(cx, node, minor)).or_else(|| cri_o(cx, node, minor)),
            );
        }
        found.extend(cgroup(cx, node, minor));
    }
}

fn unsupported(node: &Node, severity: Severity, problem: &str) -> Observation {
    let name = node.name();
    Observation::new(Id::RuntimeUnsupported, severity, ObjectRef::node(name), format!("{name} has {problem}"))
        .evidence(format!("{name} runs {}", node.status.node_info.container_runtime_version))
        .shared(format!("{{n}} nodes have {problem}"))
}

fn dockershim(cx: &CheckContext, node: &Node, minor: u32) -> Option<Observation> {
    if !node.status.node_info.container_runtime_version.starts_with("docker://") || !cx.crosses(minor, NO_DOCKERSHIM) {
        return None;
    }
    // cri-dockerd reports `docker://` too, so only the socket tells them apart.
    let seen = match node.metadata.annotations.get(super::kubeadm_state::CRI_SOCKET) {
        Some(socket) if socket.ends_with("dockershim.sock") => {
            unsupported(node, Blocker, "dockershim, which is gone in 1.24")
                .evidence(format!("Its CRI socket is {socket}"))
        }
        Some(_) => return None,
        None => unsupported(node, Warning, "Docker, which needs cri-dockerd from 1.24"),
    };
    Some(seen.fix(Fix::advice("Move it to containerd or cri-dockerd first.")))
}

/// Its name, major and minor.
fn runtime(node: &Node) -> Option<(&str, (u32, u32))> {
    let (runtime, version) = node.status.node_info.container_runtime_version.split_once("://")?;
    let mut numbers =
        version.trim_start_matches('v').split(|c: char| !c.is_ascii_digit()).map(|number| number.parse::<u32>().ok());
    Some((runtime, (numbers.next()??, numbers.next()??)))
}

/// Nothing that upgrades the kubelet takes CRI-O along.
fn cri_o(cx: &CheckContext, node: &Node, minor: u32) -> Option<Observation> {
    let ("cri-o", (1, own)) = runtime(node)? else { return None };
    let kubelet = cx.target.map_or(minor, |target| target.minor.max(minor));
    let behind = kubelet.checked_sub(own).filter(|behind| *behind > 0)?;
    let problem = format!("a CRI-O that is older than the kubelet of 1.{kubelet}");
    let seen = if behind > CRI_O_SKEW && kubelet > minor {
        let furthest = own.saturating_add(CRI_O_SKEW);
        unsupported(node, Blocker, &problem)
            .fix(Fix::advice(format!("Go no further than 1.{furthest} until CRI-O has caught up.")))
    } else {
        unsupported(node, Warning, &problem)
    };
    Some(
        seen.evidence("Each minor of CRI-O is made for the same minor of Kubernetes")
            .fix(Fix::advice(
                "Upgrade CRI-O to the kubelet's minor: in an after-drain hook, or with `upkeel roll` between upgrades.",
            ))
            .expected_during_upgrade(true),
    )
}

fn too_old(cx: &CheckContext, node: &Node, minor: u32) -> Option<Observation> {
    let (runtime, version) = runtime(node)?;
    let has_struck = |since: u32| minor >= since && !node.is_ready();
    let rule = (data::REMOVALS.runtime.iter()).find(|rule| {
        rule.name == runtime && version < rule.older_than && (cx.crosses(minor, rule.minor) || has_struck(rule.minor))
    })?;
    let (major, least) = rule.older_than;
    let seen = unsupported(
        node,
        if rule.planned { Warning } else { Blocker },
        &format!("a {runtime} that is too old for 1.{}", rule.minor),
    )
    .evidence(format!("From 1.{} the kubelet {}", rule.minor, rule.reason))
    .fix(Fix::advice(format!("Upgrade {runtime} to {major}.{least} or newer first.")));
    Some(if has_struck(rule.minor) {
        seen.explains_here(&[Id::NodeNotReady]).explains_here(POD_FAILURES)
    } else {
        seen
    })
}

fn cgroup(cx: &CheckContext, node: &Node, minor: u32) -> Option<Observation> {
    let (rule, system) = (&data::REMOVALS.cgroup_v1, &node.status.node_info.os_image);
    if !cx.crosses(minor, rule.minor) || !defaults_to_cgroup_v1(node) {
        return None;
    }
    let name = node.name();
    Some(
        Observation::new(Id::CgroupV1, Warning, ObjectRef::node(name), format!("{name} probably uses cgroup v1"))
            .evidence(format!("{name} runs {system}, where v1 is the default. The Node does not say for sure"))
            .evidence(format!("From 1.{} the kubelet does not start on v1, unless failCgroupV1 is false", rule.minor))
            .fix(
                Fix::advice("Move it to cgroup v2 first. This prints cgroup2fs once it is:")
                    + Fix::inspect_on_node("stat -fc %T /sys/fs/cgroup"),
            )
            .together(),
    )
}

pub fn defaults_to_cgroup_v1(node: &Node) -> bool {
    data::REMOVALS.cgroup_v1.systems.iter().any(|system| node.runs_system(system))
}
