//! Which versions of each component are running.

use std::collections::{BTreeMap, HashMap};

use crate::model::{ApiRange, Etcd, Node, Pod, Role, Skew, Snapshot, Text, Version, component_version, is_component};

/// How many run each release. A distribution's suffix would make a column for each component, so it is dropped.
pub type Releases = BTreeMap<Version, usize>;

#[derive(Debug)]
pub struct ComponentVersions {
    pub api_servers: Releases,
    /// Of those, how many have a pod or a node that is not ready.
    pub api_servers_down: usize,
    pub etcd: Releases,
    pub kubelets: Releases,
    pub proxies: Releases,
    /// Of those, how many are newer than an API server allows.
    pub proxies_ahead: usize,
}

fn counted(versions: impl IntoIterator<Item = Version>) -> Releases {
    let mut releases = Releases::new();
    for (major, minor, patch) in versions.into_iter().map(|version| version.numbers()) {
        *releases.entry(Version::new(major, minor, patch)).or_default() += 1;
    }
    releases
}

impl ComponentVersions {
    pub fn of(snapshot: &Snapshot, api: Option<&ApiRange>, etcd: &Etcd) -> Self {
        // The tag of etcd-manager's image is its own version, and not etcd's.
        let members = etcd.members.iter().filter_map(|member| snapshot.component_on(&member.node, "etcd"));
        let mut by_image: HashMap<&Text, Option<Version>> = HashMap::new();
        let proxies = snapshot.pods.in_namespace("kube-system").filter(|pod| is_component(pod, "kube-proxy"));
        let proxies = proxies.filter(|pod| !pod.is_finished() && !pod.is_terminating()).filter_map(|pod| {
            let version = match &pod.spec.containers[..] {
                [only] => by_image.entry(&only.image).or_insert_with(|| Version::of_image(&only.image)).clone(),
                _ => component_version(pod, "kube-proxy"),
            };
            Some((pod, version?))
        });
        let proxies = Vec::from_iter(proxies);
        let is_ahead = |(pod, version): &&(&Pod, Version)| {
            let role = || pod.node().and_then(|name| snapshot.node(name)).map_or(Role::Worker, Node::role);
            let behind_it = api.filter(|api| api.oldest.minor < version.minor);
            behind_it.is_some_and(|api| Skew::shown(role(), version, api) != Skew::Leading)
        };
        let servers = snapshot.api_servers();
        let is_down = |node: &&Node| {
            !node.is_ready() || snapshot.component_on(node.name(), "kube-apiserver").is_some_and(|pod| !pod.is_ready())
        };
        Self {
            api_servers_down: servers.iter().filter_map(|it| snapshot.node(it.node.as_ref()?)).filter(is_down).count(),
            api_servers: counted(servers.into_iter().map(|server| server.version)),
            etcd: counted(members.filter_map(|pod| component_version(pod, "etcd"))),
            kubelets: counted(snapshot.nodes.iter().filter_map(|node| node.version())),
            proxies_ahead: proxies.iter().filter(is_ahead).count(),
            proxies: counted(proxies.into_iter().map(|(_, version)| version)),
        }
    }
}
