//! What kubeadm keeps in the cluster and reads at each upgrade, where that is missing or contradicts the cluster.

use serde_json::json;

use crate::checks::Severity::*;
use crate::checks::context::{CheckContext, kubectl, pod_ref, system_config_map};
use crate::checks::data::KUBEADM;
use crate::checks::observation::Observation;
use crate::checks::{Edit, Fix, Id, Remedy};
use crate::model::text::some_of;
use crate::model::{Node, ObjectRef, Origin, Role, Version};

pub const CRI_SOCKET: &str = "kubeadm.alpha.kubernetes.io/cri-socket";
/// From this minor the socket is in a file on the node.
const SOCKET_IN_A_FILE: u32 = 34;
/// Before this minor the kubelet's ConfigMap had the minor in its name.
const ONE_KUBELET_CONFIG: u32 = 24;
/// Each with the first minor whose kubeadm does not read it.
const RETIRED_FORMATS: [(&str, u32); 2] = [("kubeadm.k8s.io/v1beta1", 22), ("kubeadm.k8s.io/v1beta2", 27)];
const READ_CONFIG: &str = "kubectl --kubeconfig /etc/kubernetes/admin.conf -n kube-system get configmap kubeadm-config \
                           -o 'jsonpath={.data.ClusterConfiguration}'";

pub fn check(cx: &CheckContext, found: &mut Vec<Observation>) {
    let Some(present) = cx.present_minor().filter(|_| cx.traits().is_kubeadm()) else { return };
    let mut all: Vec<Observation> = cx.nodes.iter().filter_map(|node| unlabelled_server(cx, node)).collect();
    // A manager makes new machines, and never runs `kubeadm upgrade`.
    if cx.manager().is_none() {
        all.extend(absent(cx, "kubeadm-config", "upload-config kubeadm"));
        all.extend(absent(cx, "kubelet-config", "upload-config kubelet").filter(|_| present >= ONE_KUBELET_CONFIG));
        all.extend(other_version(cx).into_iter().chain(retired_format(cx, present)));
        all.extend(unrecorded_flags(cx));
        let is_annotated = cx.nodes.iter().any(|node| node.metadata.annotations.has(CRI_SOCKET));
        all.extend(cx.nodes.iter().filter(|_| is_annotated && present < SOCKET_IN_A_FILE).filter_map(socket));
    }
    found.extend(all.into_iter().map(|seen| seen.expected_during_upgrade(true)));
}

fn absent(cx: &CheckContext, name: &str, phase: &str) -> Option<Observation> {
    let has = |name: &str| cx.config_maps.find("kube-system", name).is_some();
    let is_listed = match cx.origin {
        Origin::Dump => {
            ["kubeadm-config", "kubelet-config"].into_iter().any(has) && (name == "kubeadm-config" || has("kube-proxy"))
        }
        Origin::Cluster => cx.config_maps.is_complete(),
        Origin::EarlySnapshot => cx.config_maps.is_complete() && name == "kubeadm-config",
    };
    let subject = system_config_map(name);
    (is_listed && !has(name) && !cx.config_maps.status.undecodable.contains_key(&subject.key())).then(|| {
        let severity = if cx.target.is_some() { Warning } else { Info };
        Observation::new(Id::KubeadmState, severity, subject, format!("kubeadm's ConfigMap {name} is gone"))
            .evidence("kubeadm reads it to upgrade or join a node, and stops without it")
            .fix(Fix::advice(
                "Restore it from a backup. Or upload it from a control-plane node, where FILE is the one that the \
                 cluster was made from, with today's kubernetesVersion. Without that file, kubeadm would store its defaults.",
            ))
            .fix(Fix::action_on_node(format!("kubeadm init phase {phase} --config FILE")))
    })
}

/// kubeadm writes the new version there before the other control-plane nodes move, so one minor ahead is usual.
fn other_version(cx: &CheckContext) -> Option<Observation> {
    let stored: Version = cx.kubeadm_config()?.kubernetes_version.parse().ok()?;
    let api = cx.api().filter(|api| stored.minor < api.oldest.minor || stored.minor > api.newest.minor)?;
    let subject = system_config_map("kubeadm-config");
    Some(
        Observation::new(
            Id::KubeadmState,
            Warning,
            subject.clone(),
            format!("kubeadm-config says {stored}, and the API server runs {}", api.oldest),
        )
        .evidence("`kubeadm upgrade node` and `kubeadm join` write a control plane of the stored version")
        .fix(Fix::advice(
            "Finish the `kubeadm upgrade apply` that was cut short, or set kubernetesVersion to what runs.",
        ))
        .fix(Fix::action(kubectl("edit", &subject))),
    )
}

/// Each upgrade stores the format of its own kubeadm, so only the first hop can meet an old one.
fn retired_format(cx: &CheckContext, present: u32) -> Option<Observation> {
    let stored = &cx.kubeadm_config()?.api_version;
    let first = cx.target?.minor.min(present.saturating_add(1));
    let (_, since) = RETIRED_FORMATS.into_iter().find(|(format, since)| stored == format && *since <= first)?;
    Some(
        Observation::new(
            Id::KubeadmState,
            Warning,
            system_config_map("kubeadm-config"),
            format!("kubeadm 1.{first} cannot read kubeadm-config"),
        )
        .evidence(format!("It is stored as {stored}, which kubeadm dropped in 1.{since}"))
        .fix(
            Fix::advice(format!(
                "On a control-plane node, have a kubeadm from before 1.{since} store it in its own format:"
            )) + Fix::action_on_node(format!("{READ_CONFIG} >/root/kubeadm-config.yaml"))
                + Fix::action_on_node("kubeadm init phase upload-config kubeadm --config /root/kubeadm-config.yaml"),
        ),
    )
}

/// kubeadm writes each static pod anew from kubeadm-config, and silently drops what was only edited in.
fn unrecorded_flags(cx: &CheckContext) -> Vec<Observation> {
    let Some(config) = cx.kubeadm_config().filter(|_| cx.target.is_some()) else { return Vec::new() };
    let components = [
        ("kube-apiserver", &config.api_server),
        ("kube-controller-manager", &config.controller_manager),
        ("kube-scheduler", &config.scheduler),
    ];
    let mut found = Vec::new();
    for (name, recorded) in components {
        let values = |flag| recorded.flags().filter(move |(known, _)| *known == flag).flat_map(|(_, it)| it.split(','));
        let is_kept = |(flag, value)| match values(flag).next() {
            Some(_) => str::split(value, ',').all(|item| values(flag).any(|known| known == item)),
            None if flag == "--service-account-issuer" => {
                value.is_empty() || value.starts_with("https://kubernetes.default.svc")
            }
            None if flag == "--enable-admission-plugins" => value == "NodeRestriction",
            // Some of kubeadm's own gates are passed on.
            None if flag == "--feature-gates" => !config.feature_gates.is_empty(),
            None => KUBEADM.own_flags.get(name).is_some_and(|own| own.iter().any(|own| own == flag)),
        };
        for pod in cx.control_plane_nodes().filter_map(|node| cx.component_on(node.name(), name)) {
            let flags = pod.spec.containers.iter().take(1).flat_map(|container| container.flags());
            let lost = flags.filter(|flag| !is_kept(*flag)).map(|(flag, value)| [flag, value].join("="));
            let lost = Vec::from_iter(lost.map(|flag| flag.trim_end_matches('=').to_owned()));
            let title = format!("The upgrade will drop flags of {name} that kubeadm-config lacks");
            found.extend((!lost.is_empty()).then(|| {
                Observation::new(Id::KubeadmState, Warning, pod_ref(pod), &title)
                    .evidence(format!("{}: {}", pod_ref(pod), some_of(lost, 8)))
                    .shared(title)
                    .fix(Fix::advice(
                        "Unless a kubeadm patch adds them, put them in its extraArgs, and their files in extraVolumes.",
                    ))
                    .fix(Fix::action(kubectl("edit", &system_config_map("kubeadm-config"))))
            }));
        }
    }
    found
}

/// The runtime, as a node reports it, that listens on a socket of this name.
fn runtime_of(socket: &str) -> Option<&'static str> {
    let known = [("dockershim", "docker"), ("cri-dockerd", "docker"), ("containerd", "containerd"), ("crio", "cri-o")];
    known
        .into_iter()
        .find(|(word, _)| socket.rsplit('/').next().is_some_and(|file| file.contains(word)))
        .map(|(_, it)| it)
}

fn socket(node: &Node) -> Option<Observation> {
    let (name, subject) = (node.name(), ObjectRef::node(node.name()));
    let reported = &node.status.node_info.container_runtime_version;
    let (runtime, _) = reported.split_once("://")?;
    let (title, shared, evidence) = match node.metadata.annotations.get(CRI_SOCKET) {
        Some(socket) if runtime_of(socket).is_some_and(|its| its != runtime) => (
            format!("{name}'s CRI socket annotation names another runtime"),
            "{n} nodes' CRI socket annotations name another runtime",
            format!("{name} runs {reported}, and kubeadm would use {socket}"),
        ),
        None if node.role() != Role::Worker => (
            format!("{name} has no CRI socket annotation"),
            "{n} control-plane nodes have no CRI socket annotation",
            format!("kubeadm reads {CRI_SOCKET} to upgrade {name}, and stops without it"),
        ),
        _ => return None,
    };
    Some(
        Observation::new(Id::KubeadmState, Warning, subject.clone(), title)
            .evidence(evidence)
            .shared(shared)
            .fix(Fix::advice(format!(
                "Set {CRI_SOCKET} to the endpoint that its kubelet uses. On the node, this shows that:"
            )))
            .fix(Fix::inspect_on_node(
                "grep -i 'runtime-\\?endpoint' /var/lib/kubelet/kubeadm-flags.env /var/lib/kubelet/config.yaml",
            ))
            .fix(Fix::action(kubectl("edit", &subject))),
    )
}

fn unlabelled_server(cx: &CheckContext, node: &Node) -> Option<Observation> {
    let (name, subject) = (node.name(), ObjectRef::node(node.name()));
    cx.pods
        .find("kube-system", &format!("kube-apiserver-{name}"))
        .filter(|pod| node.role() == Role::Worker && pod.is_static())?;
    Some(
        Observation::new(
            Id::KubeadmState,
            Warning,
            subject.clone(),
            format!("{name} runs an API server, and is labelled as a worker"),
        )
        .evidence("A node that registers anew loses its role label, and would be upgraded in a worker's turn")
        .fix(Fix::advice("Give it its label back."))
        .fix(Fix::action(format!("{} node-role.kubernetes.io/control-plane=", kubectl("label", &subject))))
        .remedies([Remedy::new(
            cx,
            format!("Label {name} as a control-plane node"),
            &subject,
            Edit::Patch(json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})),
        )]),
    )
}
