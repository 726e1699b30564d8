//! The API servers and etcd members, as far as the API shows them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::{Distribution, ETCD_SERVERS, KubeadmConfig, Node, Pod, Role, Snapshot, Text, Version, image};

/// Those whose flags the checks read.
pub const CHECKED_COMPONENTS: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "etcd"];

#[derive(Clone, Debug, PartialEq)]
pub struct ApiServer {
    /// `None` for a server known only from `/version`, as on a managed cluster.
    pub node: Option<Text>,
    pub version: Version,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EtcdMember {
    pub node: Text,
    pub healthy: bool,
    /// Whether more than its node's readiness tells of its health.
    pub is_seen: bool,
    /// k3s and RKE2 tell of a learner, and of a node that has not joined.
    pub has_no_vote: bool,
}

/// The members that run on nodes. There are none for SQLite, and for a datastore that is elsewhere or managed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Etcd {
    pub members: Vec<EtcdMember>,
    /// Whether the members are services of their machines, which the installer neither upgrades nor saves.
    pub is_external: bool,
    /// How many more there are on machines that are no nodes. Nothing shows their health, and no run restarts them.
    pub elsewhere: usize,
}

impl Etcd {
    pub fn size(&self) -> usize {
        self.members.len() + self.elsewhere
    }

    pub fn quorum(&self) -> usize {
        self.size() / 2 + 1
    }

    pub fn healthy(&self) -> usize {
        self.members.iter().filter(|member| member.healthy).count() + self.elsewhere
    }

    /// How many of those that count as healthy are taken on trust.
    pub fn unseen(&self) -> usize {
        self.members.iter().filter(|member| member.healthy && !member.is_seen).count() + self.elsewhere
    }

    /// The quorum as it is now. A guard counts the others too, as down, since a learner may get its vote at any time.
    pub fn voters(&self) -> Self {
        Self { members: self.members.iter().filter(|member| !member.has_no_vote).cloned().collect(), ..*self }
    }

    /// How many more members may go down.
    pub fn tolerates(&self) -> usize {
        self.healthy().saturating_sub(self.quorum())
    }

    pub fn loses_quorum_without(&self, node: &str) -> bool {
        self.tolerates() == 0 && self.members.iter().any(|member| member.healthy && member.node == node)
    }
}

/// Whether a pod is a control-plane component, as in `kube-apiserver`, by the labels that installers give it.
pub fn is_component(pod: &Pod, name: &str) -> bool {
    let labels = &pod.metadata.labels;
    pod.metadata.namespace == "kube-system"
        && (labels.is("component", name) || labels.is("k8s-app", name))
        && (!name.starts_with("etcd") || runs_etcd(pod))
}

/// Proxies and exporters carry etcd's labels too.
fn runs_etcd(pod: &Pod) -> bool {
    let mut containers = pod.spec.containers.iter();
    pod.metadata.controller().is_none_or(|owner| owner.kind == "Node")
        && containers.any(|it| it.name == "etcd" || image::name(&it.image).contains("etcd"))
}

/// Whether a check reads this pod's flags.
pub(super) fn has_checked_flags(pod: &Pod) -> bool {
    CHECKED_COMPONENTS.iter().any(|name| is_component(pod, name))
}

/// The Kubernetes version in a component's image. kOps adds sidecars with versions of their own.
pub fn component_version(pod: &Pod, name: &str) -> Option<Version> {
    let containers = &pod.spec.containers;
    Version::of_image(&containers.iter().find(|container| container.name == name).or(containers.first())?.image)
}

impl Snapshot {
    pub fn component_on<'a>(&'a self, node: &str, name: &str) -> Option<&'a Pod> {
        self.pods_on(node).find(|pod| is_component(pod, name) && !pod.is_finished())
    }

    /// Every API server whose version can be told.
    pub fn api_servers(&self) -> Vec<ApiServer> {
        let servers: Vec<&Node> = self.servers().filter(|node| node.role() == Role::ControlPlane).collect();
        let moves_with_kubelet = Distribution::of(self).traits().api_server_moves_with_kubelet;
        let mut found: Vec<ApiServer> = (servers.iter())
            .filter_map(|node| {
                let image = (self.component_on(node.name(), "kube-apiserver"))
                    .and_then(|pod| component_version(pod, "kube-apiserver"));
                let kubelet = || node.version().filter(|_| moves_with_kubelet || self.server_version.is_none());
                Some(ApiServer { node: Some(node.name().clone()), version: image.or_else(kubelet)? })
            })
            .collect();
        if found.len() < servers.len().max(1) {
            found.extend(self.server_version.clone().map(|version| ApiServer { node: None, version }));
        }
        found
    }

    /// The oldest and the newest API server.
    pub fn api_range(&self) -> Option<ApiRange> {
        let versions = self.api_servers().into_iter().map(|server| server.version);
        Some(ApiRange { oldest: versions.clone().min()?, newest: versions.max()? })
    }

    pub fn etcd(&self) -> Etcd {
        let external = self.external_endpoints();
        if !external.is_empty() {
            let etcd = self.external_etcd();
            // A name that is no node's may still lead to one, and then only a pod tells.
            if !etcd.members.is_empty() || external.iter().all(|host| is_address(host)) {
                return etcd;
            }
        }
        // kOps runs a second cluster for events, on the same nodes.
        let pod = |node: &Node| {
            ["etcd", "etcd-manager-main", "etcd-server"].iter().find_map(|name| self.component_on(node.name(), name))
        };
        // With stacked etcd every kubeadm control-plane node is a member, also while its mirror pod is being replaced.
        let stacked = external.is_empty()
            && Distribution::of(self).traits().is_kubeadm()
            && self.servers().any(|node| pod(node).is_some());
        let members = self.servers().filter_map(|node| {
            let pod = pod(node);
            let voter = node.status.conditions.of_type("EtcdIsVoter");
            (stacked || pod.is_some() || voter.is_some() || node.has_role_label("etcd")).then(|| EtcdMember {
                node: node.name().clone(),
                // A mirror pod's status is stale while its kubelet is down. etcd needs no pod network.
                healthy: (node.is_ready() || (pod.is_some() && node.lacks_only_a_network()))
                    && pod.map_or(!stacked, Pod::is_ready)
                    && voter.is_none_or(|condition| condition.status == "True"),
                is_seen: pod.is_some() || voter.is_some(),
                has_no_vote: voter.is_some_and(|it| matches!(it.reason.as_str(), "MemberIsLearner" | "NotAMember")),
            })
        });
        let members: Vec<EtcdMember> = members.collect();
        if members.is_empty() {
            return self.external_etcd();
        }
        Etcd { members, is_external: !external.is_empty(), elsewhere: 0 }
    }

    /// The hosts in kubeadm's `etcd.external`. If there are any, kubeadm leaves etcd alone.
    pub fn external_endpoints(&self) -> &[Text] {
        self.kubeadm_config().map_or(&[], |config| &config.etcd.external.endpoints)
    }

    /// etcd has no pod where it is a service, as with Kubespray and Talos. Its clients' addresses give it away.
    fn external_etcd(&self) -> Etcd {
        if !Distribution::of(self).traits().etcd_may_be_a_service {
            return Etcd::default();
        }
        let is_loopback = |host: &str| matches!(host, "localhost" | "[::1]" | "127.0.0.1");
        let mut hosts: BTreeSet<&str> = self.external_endpoints().iter().map(Text::as_str).collect();
        // By node, whether it is ready. Only an API server that uses no other member shows its own one's health.
        let mut on_loopback = BTreeMap::new();
        for node in self.servers().filter(|node| node.role() == Role::ControlPlane) {
            let Some(pod) = self.component_on(node.name(), "kube-apiserver") else { continue };
            let flags = pod.spec.containers.iter().flat_map(|container| container.flags());
            for host in flags.filter(|(name, _)| *name == ETCD_SERVERS).flat_map(|(_, value)| value.split(',')) {
                hosts.insert(host);
                on_loopback.extend(is_loopback(host).then(|| (node.name(), pod.is_ready())));
            }
        }
        hosts.retain(|host| !is_loopback(host) && !host.is_empty());
        let member = |node: &Node| {
            let is_ready = on_loopback.get(node.name()).copied();
            // A run asks at every turn, so only the members' pods are looked through.
            (is_ready.is_some() || hosts.iter().any(|host| node.is_called(host))).then(|| {
                let pod = self.component_on(node.name(), "etcd");
                let healthy = node.is_ready() && is_ready != Some(false) && pod.is_none_or(Pod::is_ready);
                let is_seen = pod.is_some() || is_ready.is_some();
                EtcdMember { node: node.name().clone(), healthy, is_seen, has_no_vote: false }
            })
        };
        let members: Vec<EtcdMember> = self.nodes.iter().filter_map(member).collect();
        if members.is_empty() {
            return Etcd::default();
        }
        let elsewhere = hosts.iter().filter(|host| !self.nodes.iter().any(|node| node.is_called(host))).count();
        Etcd { members, is_external: true, elsewhere }
    }

    pub fn kubeadm_config(&self) -> Option<&KubeadmConfig> {
        self.config_maps.find("kube-system", "kubeadm-config")?.data.kubeadm.as_deref()
    }
}

/// Whether it is an IP address, and no loopback one.
fn is_address(host: &str) -> bool {
    host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| !address.is_loopback())
}

#[derive(Clone, Debug, PartialEq)]
pub struct ApiRange {
    pub oldest: Version,
    pub newest: Version,
}
