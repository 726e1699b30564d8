//! What a run puts on the cluster's objects. Each mark is set in one write with the annotation that says it is ours,
//! so that it can be told from an operator's, and undone, from the cluster alone.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Node, Taint, Text};

pub const AVOID_TAINT: &str = "upkeel.io/not-upgraded";
pub const NO_LOAD_BALANCER: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
pub const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const NO_DISRUPTION: &str = "karpenter.sh/do-not-disrupt";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mark {
    Cordon,
    /// A `PreferNoSchedule` taint, so that evicted pods go to nodes that are done.
    Avoid,
    NoLoadBalancer,
    NoScaleDown,
    NoDisruption,
}

impl Mark {
    pub const ALL: [Self; 5] = [Self::Cordon, Self::Avoid, Self::NoLoadBalancer, Self::NoScaleDown, Self::NoDisruption];

    /// The annotation that claims the mark. Its value is the run's id.
    fn claim(self) -> &'static str {
        match self {
            Self::Cordon => "upkeel.io/cordon",
            Self::Avoid => "upkeel.io/avoid",
            Self::NoLoadBalancer => "upkeel.io/no-load-balancer",
            Self::NoScaleDown => "upkeel.io/no-scale-down",
            Self::NoDisruption => "upkeel.io/no-disruption",
        }
    }

    /// Whether it is in effect, whoever set it.
    pub fn is_on(self, node: &Node) -> bool {
        match self {
            Self::Cordon => node.is_cordoned(),
            Self::Avoid => node.spec.taints.iter().any(|taint| taint.key == AVOID_TAINT),
            Self::NoLoadBalancer => node.metadata.labels.has(NO_LOAD_BALANCER),
            Self::NoScaleDown => node.metadata.annotations.is(NO_SCALE_DOWN, "true"),
            Self::NoDisruption => node.metadata.annotations.is(NO_DISRUPTION, "true"),
        }
    }

    /// The id of the run that set it.
    pub fn claimant(self, node: &Node) -> Option<&Text> {
        node.metadata.annotations.get(self.claim())
    }

    pub fn is_ours(self, node: &Node) -> bool {
        self.claimant(node).is_some()
    }

    /// The merge patch that sets the mark for `run`, or takes ours off for `None`. Nothing if there is nothing to do:
    /// another's mark is neither claimed nor removed. The patch holds only for the node as it was read.
    pub fn patch(self, node: &Node, run: Option<&Text>) -> Option<Value> {
        let on = run.is_some();
        if (on && self.is_on(node)) || (!on && !self.is_ours(node)) {
            return None;
        }
        let flag = json!(on.then_some("true"));
        let mut patch = json!({
            "metadata": {"resourceVersion": node.metadata.resource_version, "annotations": {self.claim(): run}},
        });
        match self {
            Self::Cordon => patch["spec"] = json!({"unschedulable": on.then_some(true)}),
            Self::Avoid => {
                let others = node.spec.taints.iter().filter(|taint| taint.key != AVOID_TAINT).cloned();
                let taints: Vec<Taint> =
                    others.chain(on.then(|| Taint::new(AVOID_TAINT, "PreferNoSchedule"))).collect();
                patch["spec"] = json!({"taints": taints});
            }
            Self::NoLoadBalancer => patch["metadata"]["labels"] = json!({NO_LOAD_BALANCER: flag}),
            Self::NoScaleDown => self.annotate(&mut patch, node, NO_SCALE_DOWN, on),
            Self::NoDisruption => self.annotate(&mut patch, node, NO_DISRUPTION, on),
        }
        Some(patch)
    }

    /// Only `true` protects a node. Any other value is the operator's, and is put back afterwards.
    fn annotate(self, patch: &mut Value, node: &Node, key: &str, on: bool) {
        let (found, saved) = (&node.metadata.annotations, format!("{}-was", self.claim()));
        let annotations = &mut patch["metadata"]["annotations"];
        annotations[key] = if on { json!("true") } else { json!(found.get(&saved)) };
        if found.has(if on { key } else { &saved }) {
            annotations[&saved] = json!(found.get(key).filter(|_| on));
        }
    }
}
