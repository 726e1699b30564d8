//! The version skew policy, and upgrades that stopped half way.

use std::collections::BTreeMap;

use super::POD_FAILURES;
use crate::checks::Severity::*;
use crate::checks::context::{CheckContext, on, pod_ref};
use crate::checks::observation::Observation;
use crate::checks::{Fix, Id, keeper};
use crate::model::text::{count, some_of};
use crate::model::{
    ApiRange, Node, ObjectRef, Pod, Role, Skew, Text, Version, component_version, is_component, kubelet_window,
};

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    found.extend(cx.nodes.iter().filter(|node| node.version().is_none()).map(unreadable_version));
    let Some(api) = cx.api() else {
        if !cx.nodes.is_empty() {
            let title = "Skew is unchecked: no API server's version is known";
            let fix =
                Fix::advice("For files, add one beside them:") + Fix::inspect("kubectl version -o json > version.json");
            found.push(Observation::general(Id::VersionUnknown, Unknown, "api-server", title).fix(fix));
        }
        return;
    };
    api_servers(cx, api, found);
    for (node, version) in versions(cx) {
        found.extend(kubelet(cx, api, node, &version).or_else(|| patch_ahead(cx, api, node, &version)));
    }
    found.extend(half_done(cx, api));
    let settled = api.oldest == api.newest
        && cx.control_plane_nodes().all(|node| node.version().is_some_and(|v| v.minor == api.oldest.minor));
    for pod in cx.pods.in_namespace("kube-system").filter(|pod| !pod.is_finished() && !pod.is_terminating()) {
        found.extend(component(cx, api, pod, settled));
    }
}

fn versions<'a>(cx: &CheckContext<'a>) -> impl Iterator<Item = (&'a Node, Version)> + use<'a> {
    cx.snapshot.nodes.iter().filter_map(|node| Some((node, node.version()?)))
}

fn api_server_on<'a>(cx: &'a CheckContext, node: &Text) -> Option<&'a Version> {
    cx.api_servers().iter().find(|server| server.node.as_ref() == Some(node)).map(|server| &server.version)
}

fn unreadable_version(node: &Node) -> Observation {
    let name = node.name();
    Observation::new(Id::VersionUnknown, Unknown, ObjectRef::node(name), format!("{name} reports no readable version"))
        .evidence(format!("{name}: kubeletVersion is \"{}\"", node.status.node_info.kubelet_version))
        .fix(Fix::advice("Check that its kubelet has registered. Its skew is unchecked until then."))
        .together()
}

fn api_servers(cx: &CheckContext, api: &ApiRange, found: &mut Vec<Observation>) {
    if api.newest.minor <= api.oldest.minor + 1 {
        return;
    }
    let place = |node: &Option<Text>| node.as_deref().unwrap_or("/version").to_owned();
    found.push(
        Observation::general(Id::ApiServerSkew, Blocker, "api-servers", Id::ApiServerSkew.many())
            .evidences(cx.api_servers().iter().map(|server| format!("{}: {}", place(&server.node), server.version)))
            .objects(cx.api_servers().iter().filter_map(|server| server.node.as_ref()).map(ObjectRef::node))
            .fix(Fix::advice("Bring the older API servers up one minor at a time. If the newest skipped a minor and will not start, put its previous version back.")),
    );
}

/// A control-plane node that has moved before its peers is how every roll of a highly available control plane looks.
fn leads_its_peers(cx: &CheckContext, api: &ApiRange, node: &Node, version: &Version) -> bool {
    let moves_as_one = cx.traits().api_server_moves_with_kubelet;
    node.role() != Role::Worker
        && version.minor == api.oldest.minor + 1
        && match api_server_on(cx, node.name()) {
            Some(own) => moves_as_one || own.minor >= version.minor,
            // `/version` may have come from one of the others.
            None => node.role() == Role::Etcd || cx.control_plane_nodes().nth(1).is_some(),
        }
}

fn kubelet(cx: &CheckContext, api: &ApiRange, node: &Node, version: &Version) -> Option<Observation> {
    let name = node.name();
    let about = |id, severity, title: String| Observation::new(id, severity, ObjectRef::node(name), title).together();
    let limit = kubelet_window(version.minor);
    let lag_evidence =
        || format!("{name} runs {version} and an API server {}; it may lag by {limit} minors", api.newest);
    let out_of_window =
        cx.target.filter(|target| target.minor > api.newest.minor && target.minor > version.minor + limit);
    Some(match Skew::of(version, api) {
        Skew::Ahead(_) if leads_its_peers(cx, api, node, version) => return None,
        Skew::Ahead(_) => about(Id::KubeletAhead, Blocker, format!("{name} is ahead of the API server"))
            .evidence(format!("{name} runs {version}; the oldest API server runs {}", api.oldest))
            .fix(
                Fix::advice("Bring the control plane up to it, or put its previous version back.")
                    + Fix::inspect(format!("upkeel plan --to {version}")),
            )
            .explains_here(&[Id::NodeNotReady, Id::PodNetwork, Id::StartupTaint, Id::KubeProxySkew])
            .explains_here(POD_FAILURES),
        Skew::Unsupported(lag) => {
            about(Id::KubeletTooOld, Blocker, format!("{name} is {lag} minors behind: unsupported"))
                .evidence(lag_evidence())
                .fix(
                    Fix::advice("Upgrade the old nodes before the control plane.")
                        + Fix::inspect(format!("upkeel plan --to {}", api.newest)),
                )
                .explains_here(&[Id::KubeProxySkew])
        }
        Skew::Behind(_) | Skew::AtLimit(_)
            if version.minor < api.oldest.minor
                && let Some(target) = out_of_window =>
        {
            about(
                Id::KubeletAtLimit,
                Warning,
                format!("{name} would fall out of the skew window on the way to {target}"),
            )
            .evidence(lag_evidence())
            .fix(Fix::advice("Upgrade it before the control plane leaves it behind."))
            .expected_during_upgrade(true)
        }
        Skew::AtLimit(lag) => about(Id::KubeletAtLimit, Info, format!("{name} is at the limit: {lag} minors behind"))
            .evidence(lag_evidence())
            .fix(Fix::advice("Upgrade it before the control plane goes to the next minor.")),
        Skew::Level | Skew::Behind(_) | Skew::Leading => return None,
    })
}

/// Kubernetes allows it, but k3s and RKE2 want their servers first for a patch too.
fn patch_ahead(cx: &CheckContext, api: &ApiRange, node: &Node, version: &Version) -> Option<Observation> {
    if node.role() != Role::Worker
        || version.minor != api.oldest.minor
        || version.patch <= api.oldest.patch
        || cx.traits().provider_managed
    {
        return None;
    }
    let name = node.name();
    let severity = if cx.traits().patches_control_plane_first { Warning } else { Info };
    let title = format!("{name} is on a newer patch than the control plane");
    let seen = Observation::new(Id::AgentPatchAhead, severity, ObjectRef::node(name), title)
        .evidence(format!("{name} runs {version}; the oldest API server runs {}", api.oldest))
        .fix(Fix::advice("Bring the control plane up to it.") + Fix::inspect(format!("upkeel plan --to {version}")));
    Some(seen.together())
}

fn half_done(cx: &CheckContext, api: &ApiRange) -> Option<Observation> {
    // An image's tag may name a build, where a kubelet names a release.
    let of_nodes = cx.control_plane_nodes().filter_map(Node::version).max();
    let newest = of_nodes.filter(|it| it.numbers() >= api.newest.numbers()).unwrap_or_else(|| api.newest.clone());
    let behind = |version: &Version| {
        if cx.traits().provider_managed { version.minor < newest.minor } else { !version.reaches(&newest) }
    };
    let mut groups: BTreeMap<(Role, Version), Vec<&Text>> = BTreeMap::new();
    for (node, version) in versions(cx) {
        groups.entry((node.role(), version)).or_default().push(node.name());
    }
    let left: Vec<_> = groups.iter().filter(|((_, version), _)| behind(version)).flat_map(|(_, names)| names).collect();
    if left.is_empty() && !behind(&api.oldest) {
        return None;
    }
    let title = match left.len() {
        0 => format!("An upgrade to {newest} is half done: an API server is behind"),
        n => format!("An upgrade to {newest} is half done: {} behind", count(n, "node")),
    };
    let apart = (api.oldest != api.newest).then(|| format!("API servers run {} to {}", api.oldest, api.newest));
    let fix = match cx.manager() {
        _ if cx.mid_run() || cx.leases.iter().next().is_some() => {
            Fix::advice("A run is under way, or was left unfinished. Let it finish, or resume it.")
        }
        Some(manager) => Fix::advice(format!("Finish it in {manager}.")),
        None => Fix::advice("Finish it.") + Fix::inspect(format!("upkeel plan --to {newest}")),
    };
    Some(
        Observation::general(Id::HalfDone, Info, "versions", title)
            .evidences(apart)
            .evidences(groups.iter().map(|((role, version), names)| format!("{role} {version}: {}", some_of(names, 4))))
            .objects(left.into_iter().map(|name| ObjectRef::node(name)))
            .fix(fix),
    )
}

fn component(cx: &CheckContext, api: &ApiRange, pod: &Pod, settled: bool) -> Option<Observation> {
    let name = ["kube-proxy", "kube-controller-manager", "kube-scheduler"].into_iter().find(|name| {
        is_component(pod, name) || pod.metadata.controller().is_some_and(|owner| pod.is_daemon() && owner.name == *name)
    })?;
    // A tag that is not near any Kubernetes version is a vendor's own numbering.
    let version = component_version(pod, name).filter(|v| v.major == 1 && v.minor.abs_diff(api.oldest.minor) < 12)?;
    let own = pod.node().and_then(|node| api_server_on(cx, node));
    let is_proxy = name == "kube-proxy";
    let (id, window) =
        if is_proxy { (Id::KubeProxySkew, kubelet_window(version.minor)) } else { (Id::ControllerSkew, 1) };
    // Before 1.28 kubeadm moved kube-proxy with the first control-plane node, so only the newest API server bounds it.
    let ceiling = own.filter(|_| !is_proxy).unwrap_or(&api.newest);
    let leads_with_its_node =
        pod.is_static() && cx.node_of(pod).is_some_and(|node| leads_its_peers(cx, api, node, &version)) && is_proxy;
    let ahead = version.minor > ceiling.minor && !leads_with_its_node;
    let moves_with_kubelet = is_proxy && pod.is_static();
    let kubelet_is_level =
        || cx.node_of(pod).and_then(Node::version).is_some_and(|kubelet| kubelet.minor > version.minor);
    let (id, severity, what) = if ahead {
        (id, Blocker, "is ahead of the API server")
    } else if api.newest.minor > version.minor + window {
        (id, if cx.traits().provider_managed { Warning } else { Blocker }, "is too far behind the API server")
    } else if settled && version.minor < api.oldest.minor && kubelet_is_level() {
        (Id::ComponentBehind, if cx.traits().provider_managed { Info } else { Warning }, "was left on an old version")
    } else if settled
        && !moves_with_kubelet
        && !cx.traits().provider_managed
        && version.minor == api.oldest.minor
        && version.patch < api.oldest.patch
    {
        (Id::ComponentBehind, Info, "was left on an old patch")
    } else {
        return None;
    };
    let workload = cx.workload_of(pod);
    let fix = if pod.is_static() {
        Fix::advice(format!("Run the node's upgrade again, so that it rewrites the {name} manifest for {ceiling}."))
    } else if cx.traits().provider_managed {
        Fix::advice(format!("Update {}'s {name} add-on to its build for 1.{}.", cx.traits().name, ceiling.minor))
    } else {
        Fix::advice(format!("Set its image to {ceiling}, or run the step of the upgrade that moves the add-ons."))
            + keeper::edit(cx, &workload)
    };
    Some(
        Observation::new(id, severity, workload, format!("{name}{} {what}", on(pod.node())))
            .evidence(format!("{} runs {version}; the API server runs {ceiling}", pod_ref(pod)))
            .objects([pod_ref(pod)])
            .on_node(pod.node())
            .per_node(true)
            .expected_during_upgrade(true)
            .shared(format!("{name} {what} on {{n}} nodes"))
            .fix(fix),
    )
}
