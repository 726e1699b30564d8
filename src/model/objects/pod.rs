//! Pods.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::arguments::{command_outline, parts};
use super::references::variables_from_objects;
use super::security::unless_empty;
use super::{
    Affinity, Condition, EnvFromSource, EnvVar, Handler, Lifecycle, Meta, Named, Node, ProjectedVolume, Reference,
    SecretVolume, SecurityContext, SharedSpec, Taint, Toleration, TopologySpreadConstraint,
};
use crate::model::text::deserialize_redacted;
use crate::model::{Labels, List, Map, Quantity, Text, Timestamp};

/// It has another name in each replica, and would keep them from sharing a spec.
const TOKEN_VOLUME: &str = "kube-api-access-";
const DEFAULT_GRACE_PERIOD: Duration = Duration::from_secs(30);
const LONG_GRACE_PERIOD: Duration = Duration::from_secs(120);

api_structs! {
    Pod {
        metadata: Meta,
        spec: SharedSpec,
        status: PodStatus,
    }

    PodSpec {
        /// Only a template keeps it here. A pod's is [`SharedSpec::node_name`], which no `&PodSpec` can be asked for.
        #[serde(rename = "nodeName")]
        template_node_name: Text,
        containers: List<Container>,
        init_containers: List<Container>,
        #[serde(deserialize_with = "volumes_that_matter")]
        volumes: List<Volume>,
        node_selector: Labels,
        affinity: Option<Arc<Affinity>>,
        tolerations: List<Toleration>,
        topology_spread_constraints: List<TopologySpreadConstraint>,
        overhead: Map<Quantity>,
        resources: Resources,
        host_network: bool,
        #[serde(rename = "hostPID")]
        host_pid: bool,
        #[serde(rename = "hostIPC")]
        host_ipc: bool,
        host_users: Option<bool>,
        #[serde(deserialize_with = "unless_empty")]
        os: Option<Arc<Named>>,
        #[serde(deserialize_with = "unless_empty")]
        security_context: Option<Arc<SecurityContext>>,
        runtime_class_name: Text,
        active_deadline_seconds: Option<i64>,
        priority: i32,
        priority_class_name: Text,
        preemption_policy: Text,
        scheduler_name: Text,
        service_account_name: Text,
        restart_policy: Text,
        termination_grace_period_seconds: Option<i64>,
    }

    Container {
        name: Text,
        image: Text,
        #[serde(deserialize_with = "command_outline")]
        command: List<Text>,
        #[serde(deserialize_with = "command_outline")]
        args: List<Text>,
        ports: List<ContainerPort>,
        #[serde(deserialize_with = "mounts_but_the_tokens")]
        volume_mounts: List<VolumeMount>,
        resources: Resources,
        /// `Always` makes an init container a sidecar.
        restart_policy: Text,
        #[serde(deserialize_with = "variables_from_objects")]
        env: List<EnvVar>,
        env_from: List<EnvFromSource>,
        #[serde(deserialize_with = "unless_empty")]
        security_context: Option<Arc<SecurityContext>>,
        #[serde(deserialize_with = "unless_empty")]
        liveness_probe: Option<Arc<Handler>>,
        #[serde(deserialize_with = "unless_empty")]
        readiness_probe: Option<Arc<Handler>>,
        #[serde(deserialize_with = "unless_empty")]
        startup_probe: Option<Arc<Handler>>,
        #[serde(deserialize_with = "unless_empty")]
        lifecycle: Option<Arc<Lifecycle>>,
    }

    Resources {
        requests: Map<Quantity>,
        limits: Map<Quantity>,
    }

    ContainerPort {
        container_port: u16,
        host_port: u16,
        #[serde(rename = "hostIP")]
        host_ip: Text,
        protocol: Text,
    }

    Volume {
        name: Text,
        empty_dir: Option<Present>,
        ephemeral: Option<Present>,
        persistent_volume_claim: Option<ClaimSource>,
        host_path: Option<HostPath>,
        config_map: Option<Box<Reference>>,
        secret: Option<Box<SecretVolume>>,
        projected: Option<Box<ProjectedVolume>>,
        fc: Option<Present>,
        flex_volume: Option<Present>,
        iscsi: Option<Present>,
        nfs: Option<Present>,
        aws_elastic_block_store: Option<Present>,
        azure_disk: Option<Present>,
        azure_file: Option<Present>,
        cephfs: Option<Present>,
        cinder: Option<Present>,
        gce_persistent_disk: Option<Present>,
        git_repo: Option<Present>,
        glusterfs: Option<Present>,
        portworx_volume: Option<Present>,
        rbd: Option<Present>,
        vsphere_volume: Option<Present>,
    }

    HostPath {
        path: Text,
        r#type: Text,
    }

    VolumeMount {
        name: Text,
        read_only: bool,
    }

    /// A field whose contents do not matter.
    Present {}

    ClaimSource {
        claim_name: Text,
    }

    PodStatus {
        phase: Text,
        reason: Text,
        /// When a kubelet took the pod on.
        start_time: Option<Timestamp>,
        #[serde(deserialize_with = "telling_conditions")]
        conditions: List<Condition>,
        container_statuses: List<ContainerStatus>,
        init_container_statuses: List<ContainerStatus>,
    }

    ContainerStatus {
        name: Text,
        ready: bool,
        restart_count: u32,
        state: ContainerState,
        last_state: LastState,
    }

    LastState {
        terminated: Option<Box<Terminated>>,
    }

    ContainerState {
        waiting: Option<Box<Waiting>>,
        running: Option<Running>,
        terminated: Option<Box<Terminated>>,
    }

    Waiting {
        reason: Text,
        #[serde(deserialize_with = "deserialize_redacted")]
        message: Text,
    }

    Running {
        started_at: Option<Timestamp>,
    }

    Terminated {
        exit_code: i32,
        reason: Text,
        #[serde(deserialize_with = "deserialize_redacted")]
        message: Text,
        started_at: Option<Timestamp>,
        finished_at: Option<Timestamp>,
    }
}

/// Those that hold data, or need another object.
fn volumes_that_matter<'de, D: Deserializer<'de>>(deserializer: D) -> Result<List<Volume>, D::Error> {
    let matters = |v: &Volume| {
        v.empty_dir.is_some()
            || v.ephemeral.is_some()
            || v.persistent_volume_claim.is_some()
            || v.outside_source().is_some()
            || (!v.name.starts_with(TOKEN_VOLUME) && v.needs().next().is_some())
    };
    Ok(Option::<Vec<Volume>>::deserialize(deserializer)?.into_iter().flatten().filter(matters).collect())
}

fn mounts_but_the_tokens<'de, D: Deserializer<'de>>(deserializer: D) -> Result<List<VolumeMount>, D::Error> {
    let mounts = Option::<Vec<VolumeMount>>::deserialize(deserializer)?.into_iter().flatten();
    Ok(mounts.filter(|mount| !mount.name.starts_with(TOKEN_VOLUME)).collect())
}

fn telling_conditions<'de, D: Deserializer<'de>>(deserializer: D) -> Result<List<Condition>, D::Error> {
    let tells = |c: &Condition| c.r#type == "Ready" || (c.r#type == "PodScheduled" && c.status != "True");
    Ok(Option::<Vec<Condition>>::deserialize(deserializer)?.into_iter().flatten().filter(tells).collect())
}

impl Container {
    /// Each `--flag`, with its value for the few flags whose values are kept and an empty one for the rest.
    pub fn flags(&self) -> impl Iterator<Item = (&str, &str)> {
        self.command.iter().chain(&self.args).map(|flag| parts(flag))
    }
}

impl PodSpec {
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> + Clone {
        self.containers.iter().chain(&self.init_containers)
    }

    pub fn is_critical(&self) -> bool {
        matches!(self.priority_class_name.as_str(), "system-node-critical" | "system-cluster-critical")
    }

    /// Whether its selectors and tolerations let it onto the node.
    pub fn may_run_on(&self, node: &Node) -> bool {
        self.selects(node) && node.spec.taints.iter().all(|taint| !taint.keeps_pods_off() || self.tolerates(taint))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }

    /// Whether the node selector and the required node affinity allow the node.
    pub fn selects(&self, node: &Node) -> bool {
        crate::model::NodeSelection::of(self).allows(node)
    }

    pub fn has_empty_dir(&self) -> bool {
        self.volumes.iter().any(|volume| volume.empty_dir.is_some())
    }

    pub fn claims(&self) -> impl Iterator<Item = &Text> {
        self.volumes.iter().filter_map(|volume| Some(&volume.persistent_volume_claim.as_ref()?.claim_name))
    }
}

impl Pod {
    pub fn node(&self) -> Option<&Text> {
        Some(&self.spec.node_name).filter(|name| !name.is_empty())
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.is_true("Ready")
    }

    /// Ready, and not on its way out.
    pub fn is_serving(&self) -> bool {
        self.is_ready() && !self.is_terminating() && !self.is_finished()
    }

    pub fn is_finished(&self) -> bool {
        self.status.phase == "Succeeded" || self.status.phase == "Failed"
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// How long the pod may take to stop once it is evicted.
    pub fn grace_period(&self) -> Duration {
        let seconds = self.spec.termination_grace_period_seconds;
        seconds.map_or(DEFAULT_GRACE_PERIOD, |seconds| Duration::from_secs(seconds.try_into().unwrap_or(0)))
    }

    pub fn has_long_grace_period(&self) -> bool {
        self.grace_period() > LONG_GRACE_PERIOD
    }

    /// The API's mirror of a pod that the kubelet runs from a file.
    pub fn is_static(&self) -> bool {
        self.metadata.annotations.has("kubernetes.io/config.mirror") || self.is_controlled_by("Node")
    }

    /// What a static pod has in common with its like on other nodes: its name less the node's.
    pub fn static_name(&self) -> Option<&str> {
        self.metadata.name.strip_suffix(self.spec.node_name.as_str())?.strip_suffix('-').filter(|_| self.is_static())
    }

    pub fn is_daemon(&self) -> bool {
        self.is_controlled_by("DaemonSet")
    }

    pub fn is_controlled_by(&self, kind: &str) -> bool {
        self.metadata.controller().is_some_and(|owner| owner.kind == kind)
    }

    /// Whether the cluster itself depends on the pod. `namespaces` are those that the config adds.
    pub fn is_system(&self, namespaces: &[Text]) -> bool {
        self.metadata.namespace == "kube-system"
            || self.spec.is_critical()
            || self.is_static()
            || (self.spec.host_network && self.is_daemon())
            || namespaces.contains(&self.metadata.namespace)
    }

    pub fn container_statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.status.init_container_statuses.iter().chain(&self.status.container_statuses)
    }

    pub fn restarts(&self) -> u32 {
        self.container_statuses().fold(0, |sum, status| sum.saturating_add(status.restart_count))
    }

    /// Shares with a sibling what replicas have in common.
    pub fn share(&mut self, sibling: &Self) {
        self.metadata.labels.share(&sibling.metadata.labels);
        self.metadata.annotations.share(&sibling.metadata.annotations);
        self.metadata.owner_references.share(&sibling.metadata.owner_references);
        self.spec.share(&sibling.spec);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn a_container_keeps_its_flags_and_no_secret() {
        let container: Container = serde_json::from_value(json!({
            "command": ["sh", "-c", "exec server --password=hunter2 --feature-gates A=true hunter2"],
            "args": ["--dsn", "hunter2"],
            "env": [{"name": "X", "value": "hunter2"}],
        }))
        .unwrap();
        let flags: Vec<_> = container.flags().collect();
        assert_eq!(flags, [("--password", ""), ("--feature-gates", "A=true"), ("--dsn", "")]);
        let stored = serde_json::to_string(&container).unwrap();
        assert!(!stored.contains("hunter2"));
        assert_eq!(serde_json::from_str::<Container>(&stored).unwrap(), container);
    }

    proptest! {
        #[test]
        fn however_a_command_is_spelt_only_flags_and_harmless_values_are_kept(
            flags in prop::collection::vec(("--[a-z]{1,5}|--feature-gates", "[A-Z]{1,4}(=true)?", "[= ]", "['\"]?"), 0..5),
            in_a_shell: bool,
        ) {
            let spelt = flags.iter().map(|(name, value, joint, quote)| format!("{name}{joint}{quote}{value}{quote}"));
            let line = format!("server {}", spelt.collect::<Vec<_>>().join(" "));
            let command: Vec<&str> = if in_a_shell { vec!["sh", "-c", &line] } else { line.split(' ').collect() };
            let container = Container::deserialize(json!({"command": command})).unwrap();
            let kept = flags.iter().map(|(name, value, ..)| (&**name, if name == "--feature-gates" { &**value } else { "" }));
            prop_assert_eq!(container.flags().collect::<Vec<_>>(), kept.collect::<Vec<_>>());
            prop_assert_eq!(Container::deserialize(json!(container)).unwrap(), container);
        }

        #[test]
        fn a_pod_keeps_the_volumes_and_conditions_that_tell_and_reads_back_the_same(
            sources in prop::collection::vec("emptyDir|ephemeral|persistentVolumeClaim|gitRepo|rbd|secret|configMap", 0..5),
            conditions in prop::collection::vec(("Ready|PodScheduled|Initialized", "True|False"), 0..4),
        ) {
            let volumes = Vec::from_iter(sources.iter().map(|source| serde_json::json!({"name": source, source: {}})));
            let given = Vec::from_iter(conditions.iter().map(|(kind, is)| serde_json::json!({"type": kind, "status": is})));
            let pod = Pod::deserialize(serde_json::json!({"spec": {"volumes": volumes}, "status": {"conditions": given}})).unwrap();

            let holding = sources.iter().filter(|source| !["secret", "configMap"].contains(&source.as_str()));
            prop_assert!(pod.spec.volumes.iter().map(|volume| volume.name.as_str()).eq(holding));
            let telling = conditions.iter().filter(|(kind, is)| kind == "Ready" || (kind, &**is) == (&"PodScheduled".into(), "False"));
            prop_assert!(pod.status.conditions.iter().map(|it| it.r#type.as_str()).eq(telling.map(|(kind, _)| kind)));
            prop_assert_eq!(&Pod::deserialize(serde_json::json!(pod)).unwrap(), &pod);
        }
    }
}
