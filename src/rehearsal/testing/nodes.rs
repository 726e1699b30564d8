//! What tests use to break a node in ways that its `Ready` condition does not show.

use std::time::Duration;

use super::TestCluster;
use crate::model::TrafficCheck;

impl TestCluster {
    /// Its Lease stands still, and no pod starts or ends on it. A step that restarts the node revives it.
    pub fn kill_kubelet(&self, node: &str) {
        self.shared.lock().kubelets.dead.entry(node.into()).or_default();
    }

    pub fn revive_kubelet(&self, node: &str) {
        self.shared.act(|simulator| simulator.revive_kubelet(node));
    }

    /// How often kubelets renew their Leases. Without this, every second.
    pub fn set_lease_pace(&self, pace: Duration) {
        self.shared.lock().kubelets.lease_pace = pace;
    }

    /// These checks fail on the node, and no others. `Pod` also fails for a client whose peer is there.
    pub fn break_traffic(&self, node: &str, checks: &[TrafficCheck]) {
        self.shared.lock().traffic.broken.insert(node.into(), checks.iter().copied().collect());
    }

    /// Probe pods are created and never start.
    pub fn silence_probes(&self) {
        self.shared.lock().traffic.silenced = true;
    }

    /// New pods with this `app` or `k8s-app` label crashloop under a kubelet of this version. A DaemonSet's pod also
    /// does so when a step brings its node there.
    pub fn fail_on_version(&self, app: &str, version: &str) {
        self.shared.lock().kubelets.fatal_versions.insert(app.into(), version.into());
    }

    /// Also heals the pods that were failing.
    pub fn stop_failing(&self, app: &str) {
        self.shared.act(|simulator| {
            simulator.kubelets.fatal_versions.remove(app);
            simulator.heal_where_version_is_not_fatal();
        });
    }
}
