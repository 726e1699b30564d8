//! Which pods wait for others before they leave.

use std::time::Duration;

use super::round::Round;
use crate::model::{Labels, ObjectRef, Pod};
use crate::run::engine::flow::Change;
use crate::run::engine::judge::EvictionOrder;
use crate::run::engine::{MovedWorkload, Request, node_facts};

const PROXIES_WITHIN: Duration = Duration::from_secs(2);

impl Round<'_> {
    /// Nothing can depend on a pod that does not serve. A second drain is a fix, and tests nothing.
    pub fn eviction_order(&self, pod: &Pod) -> EvictionOrder {
        if !pod.is_serving() || self.current.acted {
            return EvictionOrder::Replicated;
        }
        self.case.eviction_order(&self.case.snapshot.workload_of(pod))
    }

    /// A workload whose replacement may need this pod to start. It would fail for lack of it, and its node be blamed.
    pub fn test_to_await(&self, pod: &Pod) -> Option<&ObjectRef> {
        let (case, before, eviction_order) = (self.case, &self.current.before, self.eviction_order(pod));
        if eviction_order == EvictionOrder::Replicated || self.is_under_way(pod) || !case.is_drain_a_test() {
            return None;
        }
        let is_being_evicted = |workload: &ObjectRef| {
            let is_its_own =
                |change: &Change| matches!(change, Change::Ask(Request::Evict { workload: of, .. }) if of == workload);
            self.changes.iter().any(is_its_own)
                || node_facts::replicas(case.snapshot, workload).iter().any(|pod| self.is_under_way(pod))
        };
        let is_under_test = |carried: &&MovedWorkload| {
            case.on_trial(carried).is_some()
                || is_being_evicted(&carried.workload)
                || case.is_being_replaced(carried, case.evidence.age(case.evidence.step.last_move))
        };
        let earlier = before.workloads.iter().filter(|it| case.eviction_order(&it.workload) < eviction_order);
        let mut unproven = earlier.filter(|it| !before.excused.contains(&it.workload) && !case.is_proven(&it.workload));
        Some(&unproven.find(is_under_test)?.workload)
    }

    /// kube-proxy takes in changes at most once a second. A replica that stops just after another has turned ready goes
    /// on getting requests for the rest of that second, and the new one gets none yet.
    pub fn awaits_proxies(&self, pod: &Pod, workload: &ObjectRef) -> bool {
        let (case, labels) = (self.case, &pod.metadata.labels);
        let is_news = |other: &&Pod| {
            self.current.before.is_newer(other)
                && case.pods.steady_for(other).is_some_and(|ready| ready < PROXIES_WITHIN)
        };
        let selects = |selector: &Labels| !selector.is_empty() && labels.include(selector);
        node_facts::replicas(case.snapshot, workload).iter().any(is_news)
            && case
                .snapshot
                .services
                .in_namespace(&pod.metadata.namespace)
                .any(|service| selects(&service.spec.selector))
    }

    /// Replicas with no PDB leave in turn, so that one stays ready. A PDB sets the pace itself, but however lax it is,
    /// the last ready replica waits, and so does any while the first replacement is on trial.
    pub fn awaits_turn(&self, pod: &Pod, workload: &ObjectRef, has_pdb: bool) -> bool {
        let (case, before) = (self.case, &self.current.before);
        let Some(carried) = before.carried(workload).filter(|_| !before.excused.contains(workload)) else {
            return false;
        };
        let mut siblings = node_facts::replicas(case.snapshot, workload);
        siblings.retain(|other| other.metadata.uid != pod.metadata.uid && !self.is_leaving(other));
        let is_ailing = |other: &Pod| case.pods.ailing_since(other).is_some();
        let others_ready = siblings.iter().filter(|other| other.is_ready() && !is_ailing(other)).count();
        // Replacements that need this node back cannot be waited for. One that fitted nowhere before is none of them.
        let unschedulable = siblings.iter().filter(|other| node_facts::is_unschedulable(other)).count();
        let stranded = unschedulable.saturating_sub(carried.unschedulable as usize);
        // What ails on this very node is why it is being drained again.
        let stuck_here = siblings.iter().filter(|other| other.node() == pod.node() && !other.is_ready());
        let stuck_here = if self.current.acted { stuck_here.count() } else { 0 };
        let wanted = case.wanted(carried);
        let unreplaced = others_ready + stranded + stuck_here + 1 < wanted;
        let is_starting = |other: &&Pod| !node_facts::is_unschedulable(other) && !is_ailing(other);
        let is_downtime_agreed = self.inputs.record.accepted_downtime.contains(workload);
        let last_ready = others_ready == 0 && (siblings.iter().any(is_starting) || (wanted > 1 && !is_downtime_agreed));
        (unreplaced && !has_pdb) || last_ready || (!self.current.acted && case.on_trial(carried).is_some())
    }
}
