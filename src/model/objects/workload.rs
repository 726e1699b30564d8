//! Controllers of pods, and the PDBs that guard them.

use std::sync::Arc;

use serde_json::Value;

use super::{Condition, Meta, ObjectRef, Pod, PodSpec, Selector};
use crate::model::{Labels, List, Text, Timestamp};

api_structs! {
    /// A Deployment, ReplicaSet, StatefulSet, DaemonSet or Job.
    Workload {
        metadata: Meta,
        spec: WorkloadSpec,
        status: WorkloadStatus,
    }

    WorkloadSpec {
        replicas: Option<u32>,
        template: Arc<PodTemplate>,
        update_strategy: Strategy,
        strategy: Strategy,
        pod_management_policy: Text,
        backoff_limit: Option<u32>,
        backoff_limit_per_index: Option<u32>,
        pod_failure_policy: Option<Box<PodFailurePolicy>>,
    }

    PodFailurePolicy {
        rules: List<PodFailureRule>,
    }

    PodFailureRule {
        action: Text,
        on_exit_codes: Option<OnExitCodes>,
        on_pod_conditions: List<Condition>,
    }

    OnExitCodes {
        operator: Text,
        values: List<i32>,
    }

    PodTemplate {
        metadata: TemplateMeta,
        spec: PodSpec,
    }

    TemplateMeta {
        labels: Labels,
    }

    Strategy {
        r#type: Text,
    }

    WorkloadStatus {
        observed_generation: i64,
        conditions: List<Condition>,
        replicas: u32,
        ready_replicas: u32,
        updated_replicas: u32,
        desired_number_scheduled: u32,
        current_number_scheduled: u32,
        update_revision: Text,
        updated_number_scheduled: u32,
        number_ready: u32,
        active: u32,
        failed: u32,
        succeeded: u32,
        start_time: Option<Timestamp>,
        completion_time: Option<Timestamp>,
    }

    HorizontalPodAutoscaler {
        metadata: Meta,
        spec: AutoscalerSpec,
    }

    AutoscalerSpec {
        scale_target_ref: ObjectRef,
        max_replicas: i32,
    }

    ControllerRevision {
        metadata: Meta,
        revision: i64,
    }

    /// A PodDisruptionBudget, always with the meaning that `policy/v1` gives it.
    PodDisruptionBudget {
        metadata: Meta,
        spec: PdbSpec,
        status: PdbStatus,
    }

    PdbSpec {
        selector: Option<Selector>,
        /// A number, or a percentage as text.
        min_available: Option<Value>,
        max_unavailable: Option<Value>,
        unhealthy_pod_eviction_policy: Text,
    }

    PdbStatus {
        observed_generation: i64,
        current_healthy: i32,
        desired_healthy: i32,
        disruptions_allowed: i32,
        expected_pods: i32,
        conditions: List<Condition>,
    }
}

impl Workload {
    /// Keeps of a ReplicaSet's template only what is read of it. A Deployment may have ten old ones.
    pub fn slim_template(&mut self, sibling: Option<&Self>) {
        let whole = &self.spec.template.spec;
        let (template_node_name, priority_class_name) =
            (whole.template_node_name.clone(), whole.priority_class_name.clone());
        let spec = PodSpec { template_node_name, priority_class_name, ..PodSpec::default() };
        let slim = PodTemplate { spec, ..PodTemplate::default() };
        let same = sibling.map(|sibling| &sibling.spec.template).filter(|theirs| ***theirs == slim);
        self.spec.template = same.cloned().unwrap_or_else(|| Arc::new(slim));
    }
}

impl PodDisruptionBudget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.metadata.namespace == pod.metadata.namespace
            && self.spec.selector.as_ref().is_some_and(|selector| selector.matches(&pod.metadata.labels))
    }

    /// Whether it refuses every eviction even with all its pods healthy.
    pub fn allows_none(&self) -> bool {
        self.status.expected_pods > 0 && self.status.desired_healthy >= self.status.expected_pods
    }

    /// Translates a PDB that was read as `policy/v1beta1`, where an empty selector matches nothing.
    pub fn translate_from_v1beta1(&mut self) {
        self.spec.selector.take_if(|selector| selector.is_empty());
    }
}
