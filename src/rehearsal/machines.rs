//! What a step does to a node, and to the API server on it.

use std::sync::Arc;

use super::pods::{condition, running};
use super::simulator::Simulator;
use crate::model::{Container, Key, List, Object, Pod, Role, Version};

/// Images whose tag is the version of Kubernetes.
const KUBERNETES_IMAGES: &[&str] =
    &["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "hyperkube", "hardened-kubernetes"];

impl Simulator {
    pub fn set_ready(&mut self, node: &str, ready: bool) {
        let now = self.state.now;
        self.edit_node(node, |node| {
            if node.is_ready() != ready {
                let others = node.status.conditions.iter().filter(|c| c.r#type != "Ready").cloned();
                node.status.conditions = others.chain([condition("Ready", ready, now)]).collect();
            }
            let taints = node.spec.taints.iter().filter(|taint| {
                !(ready
                    && matches!(taint.key.as_str(), "node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable"))
            });
            node.spec.taints = taints.cloned().collect();
        });
    }

    pub fn shut_down(&mut self, node: &str) {
        self.set_ready(node, false);
        if self.is_sole_control_plane_node(node) {
            self.api_is_up = false;
        }
    }

    /// Brings a node back, at `to` if that is given.
    pub fn boot(&mut self, name: &str, to: Option<&Version>) {
        let boot_id = format!("boot-{}", self.revision).into();
        self.edit_node(name, |node| {
            node.status.node_info.boot_id = boot_id;
            if let Some(to) = to {
                node.status.node_info.kubelet_version = to.to_string().into();
            }
        });
        self.set_ready(name, true);
        self.restart_kubelet(name);
        if let Some(to) = to {
            self.retag(to, |pod| pod.is_static() && pod.spec.node_name == name);
            let servers = self.state.api_servers().into_iter().filter(|server| server.node.is_some());
            let oldest = servers.map(|server| server.version).min();
            if self.state.node(name).is_some_and(|node| node.role() == Role::ControlPlane) {
                self.set_api_version(&oldest.unwrap_or_else(|| to.clone()));
            }
            self.heal_victims();
        }
        if self.is_sole_control_plane_node(name) {
            self.api_is_up = true;
            self.forget_history();
        }
    }

    fn is_sole_control_plane_node(&self, name: &str) -> bool {
        self.state.nodes.iter().filter(|node| node.role() == Role::ControlPlane).map(|n| n.name().as_str()).eq([name])
    }

    /// kube-proxy's DaemonSet follows once every API server has moved.
    pub fn set_api_version(&mut self, to: &Version) {
        if self.state.server_version.replace(to.clone()).is_some_and(|before| before != *to) {
            self.retag(to, |pod| pod.is_daemon() && pod.metadata.namespace == "kube-system");
            if let Some(mut set) = self.state.daemon_sets.find("kube-system", "kube-proxy").cloned() {
                let spec = &mut Arc::make_mut(&mut set.spec.template).spec;
                spec.containers = retagged(&spec.containers, to);
                self.put(Object::DaemonSet(set));
            }
            self.heal_victims();
        }
    }

    fn retag(&mut self, to: &Version, wanted: impl Fn(&Pod) -> bool) {
        for pod in self.state.clone().pods.in_namespace("kube-system").filter(|pod| wanted(pod)) {
            self.edit_pod(&pod.metadata.key(), |pod| pod.spec.containers = retagged(&pod.spec.containers, to));
        }
    }

    pub fn heal(&mut self, pod: &Key) {
        let now = self.state.now;
        self.edit_pod(pod, |pod| pod.status = running(pod, now));
        self.state.logs.remove(pod);
    }
}

fn retagged(containers: &List<Container>, to: &Version) -> List<Container> {
    let retag = |container: &Container| {
        let (repository, _) = container.image.split('@').next()?.rsplit_once(':')?;
        let program = crate::model::image::name(repository);
        let image = format!("{repository}:{}", to.to_string().replace('+', "-")).into();
        KUBERNETES_IMAGES.iter().any(|name| program.starts_with(name)).then(|| Container { image, ..container.clone() })
    };
    containers.iter().map(|container| retag(container).unwrap_or_else(|| container.clone())).collect()
}
