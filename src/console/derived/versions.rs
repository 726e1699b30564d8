//! Which versions of each component are running.

use std::collections::{BTreeMap, HashMap};

use crate::model::{Etcd, Snapshot, Text, Version, component_version, is_component};

/// How many run each release. A distribution's suffix would make a column for each component, so it is dropped.
pub type Releases = BTreeMap<Version, usize>;

#[derive(Debug)]
pub struct ComponentVersions {
    pub api_servers: Releases,
    pub etcd: Releases,
    pub kubelets: Releases,
    pub proxies: Releases,
}

fn counted(versions: impl IntoIterator<Item = Version>) -> Releases {
    let mut releases = Releases::new();
    for (major, minor, patch) in versions.into_iter().map(|version| version.numbers()) {
        *releases.entry(Version::new(major, minor, patch)).or_default() += 1;
    }
    releases
}

impl ComponentVersions {
    pub fn of(snapshot: &Snapshot, etcd: &Etcd) -> Self {
        // The tag of etcd-manager's image is its own version, and not etcd's.
        let members = etcd.members.iter().filter_map(|member| snapshot.component_on(&member.node, "etcd"));
        let mut by_image: HashMap<&Text, Option<Version>> = HashMap::new();
        let proxies = snapshot.pods.in_namespace("kube-system").filter(|pod| is_component(pod, "kube-proxy"));
        let proxies = proxies.filter(|pod| !pod.is_finished() && !pod.is_terminating()).filter_map(|pod| {
            match &pod.spec.containers[..] {
                [only] => by_image.entry(&only.image).or_insert_with(|| Version::of_image(&only.image)).clone(),
                _ => component_version(pod, "kube-proxy"),
            }
        });
        Self {
            api_servers: counted(snapshot.api_servers().into_iter().map(|server| server.version)),
            etcd: counted(members.filter_map(|pod| component_version(pod, "etcd"))),
            kubelets: counted(snapshot.nodes.iter().filter_map(|node| node.version())),
            proxies: counted(proxies),
        }
    }
}
