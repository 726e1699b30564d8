//! The card: what the operator sees before a step, and what approving it agrees to.

use std::collections::BTreeSet;
use std::time::Duration;

use super::points::own_node;
use super::{Current, Flow, Leaving, Point, Turn};
use crate::drivers::Proof;
use crate::model::{ObjectRef, Role};
use crate::plan::{self, DrainMode, DrainOptions, Loss, NodePlan, Outcome};
use crate::run::{Card, Consent, Happened, Phase, Policy};

const REMAKE_EVERY: Duration = Duration::from_secs(1);

pub(super) fn is_agreed(consent: &Consent, policy: &Policy, given: &BTreeSet<Consent>) -> bool {
    given.contains(consent)
        || match consent.loss {
            Loss::EmptyDirData => policy.delete_emptydir_data,
            Loss::UnmanagedPod => policy.evict_unmanaged,
        }
}

/// The losses on these nodes that nobody has agreed to, once per workload.
pub fn consents_needed<'a>(
    nodes: impl Iterator<Item = &'a NodePlan>,
    policy: &Policy,
    given: &BTreeSet<Consent>,
) -> Vec<Consent> {
    let pods = nodes.flat_map(|node| &node.pods);
    let all =
        pods.flat_map(|pod| pod.losses.iter().map(|loss| Consent { workload: pod.workload.clone(), loss: *loss }));
    all.filter(|consent| !is_agreed(consent, policy, given)).collect::<BTreeSet<_>>().into_iter().collect()
}

fn downtime(card: &Card) -> impl Iterator<Item = &ObjectRef> {
    card.forecast.iter().flat_map(|forecast| &forecast.downtime).map(|downtime| &downtime.workload)
}

/// Whether approving `new` agrees to something that `old` did not show.
pub(super) fn asks_more(new: &Card, old: &Card) -> bool {
    let outage = |card: &Card| card.forecast.as_ref().is_some_and(|forecast| forecast.outage.is_some());
    new.step.id != old.step.id
        || new.consents.iter().any(|consent| !old.consents.contains(consent))
        || downtime(new).any(|workload| !downtime(old).any(|seen| seen == workload))
        || (outage(new) && !outage(old))
}

/// A node that is replaced keeps nothing, so it is always drained in full.
pub(super) fn can_keep_pods(current: &Current) -> bool {
    current.step.drains && !matches!(current.step.proof, Proof::Replacement { .. })
}

impl Turn<'_> {
    pub(super) fn drain_options(&self, current: &Current) -> DrainOptions {
        let mut options =
            if can_keep_pods(current) { self.record.request.drain.clone() } else { DrainOptions::default() };
        if current.before.skip_drain || !current.step.drains {
            options.mode = DrainMode::None;
        }
        options
    }

    pub(super) fn is_first_server(&self, current: &Current) -> bool {
        let server = Some(Role::ControlPlane);
        current.role() == server && !self.record.hop.done.values().any(|done| done.role == server)
    }

    pub(super) fn show_card(&mut self, current: &mut Current) -> Flow {
        if self.is_proven_by_version(current) {
            self.note(Some(current), "the node is already at the target, so its step is dropped".into());
            self.record.hop.done.entry(current.step.id.clone()).or_default();
            return Flow::GoTo(self.leave(current, Leaving::Gone));
        }
        if self.too_late_for(&current.step).is_some() {
            return Flow::GoTo(self.leave(current, Leaving::Stop));
        }
        if let Some(held) = self.lasting_faults(current, None) {
            return Flow::Hold(held);
        }
        let fresh = self.memory.step.card.as_ref().is_some_and(|(_, made)| self.world.clock < *made + REMAKE_EVERY);
        if !fresh {
            self.memory.step.card = Some((Box::new(self.make_card(current)), self.world.clock));
        }
        let card = self.memory.step.card.as_ref().map(|(card, _)| card.clone());
        match card {
            Some(card) if self.memory.approved_ahead > 0 && self.needs_no_decision(current, &card) => {
                self.memory.approved_ahead -= 1;
                self.approve(current, &card, true);
                Flow::Next
            }
            _ => {
                self.memory.approved_ahead = 0;
                Flow::Ask
            }
        }
    }

    fn needs_no_decision(&self, current: &Current, card: &Card) -> bool {
        let mut pods = card.forecast.iter().flat_map(|forecast| &forecast.pods);
        let goes_down = |workload| {
            downtime(card).any(|other| other == workload) && !self.record.accepted_downtime.contains(workload)
        };
        current.role() == Some(Role::Worker)
            && card.consents.is_empty()
            && !self.record.hop.deferred.contains(&current.step.id)
            && !pods.any(|pod| {
                pod.outcome == Outcome::Blocked || (pod.outcome == Outcome::Stranded && goes_down(&pod.workload))
            })
    }

    pub(super) fn make_card(&self, current: &Current) -> Card {
        let (snapshot, step) = (self.world.snapshot, &current.step);
        let options = self.drain_options(current);
        let node = own_node(current, snapshot);
        let forecast = node.map(|node| {
            let mut forecast = plan::forecast_node(snapshot, node, &options);
            let spared = |pod: &plan::PodForecast| {
                step.spare.iter().any(|key| key.namespace == pod.namespace && key.name == pod.name)
            };
            let spared_workloads: Vec<_> =
                forecast.pods.iter().filter(|pod| spared(pod)).map(|pod| pod.workload.clone()).collect();
            forecast.pods.retain(|pod| step.drains && !spared(pod));
            forecast.downtime.retain(|downtime| !spared_workloads.contains(&downtime.workload));
            forecast.outage.take_if(|_| !step.touches.api_server && !step.touches.etcd && !step.touches.kubelet);
            forecast
        });

        let mut warnings = Vec::new();
        if let Some(node) = node.filter(|_| step.drains) {
            if node.is_cordoned() && !crate::model::Mark::Cordon.is_ours(node) {
                warnings.push("someone else cordoned this node: it stays cordoned".into());
            }
            if !node.is_ready() && options.mode == DrainMode::Full {
                warnings.push("the node is not Ready, so its pods cannot stop: skip the drain, or defer it".into());
            }
            let new_minor = step.to.as_ref().zip(node.version()).is_some_and(|(to, from)| to.minor != from.minor);
            if new_minor && (options.mode == DrainMode::None || !options.keep.is_empty()) {
                warnings.push("pods stay running, though Kubernetes asks for a drain before a new minor".into());
            }
            let last_behind = plan::last_node_behind(snapshot, node.name());
            warnings.extend(
                last_behind
                    .iter()
                    .map(|service| format!("last node behind {service}, whose externalTrafficPolicy is Local")),
            );
        }
        warnings.extend(step.spare.iter().map(|pod| format!("{pod} stays: the step needs it")));
        warnings.extend(self.news_of_faults());

        let mut planned = current.clone();
        planned.before.skip_drain = options.mode == DrainMode::None;
        let mut phases: Vec<Phase> =
            planned.route().into_iter().filter(|p| *p != Point::Clearance).filter_map(Point::phase).collect();
        phases.dedup();
        Card {
            step: step.clone(),
            consents: consents_needed(forecast.iter(), self.world.policy, &self.record.consents),
            forecast,
            warnings,
            commands: self.world.driver.commands(step, self.is_first_server(current)),
            preview: self.memory.step.output.iter().cloned().collect(),
            phases,
        }
    }

    pub(super) fn approve(&mut self, current: &mut Current, card: &Card, ahead: bool) {
        self.record.consents.extend(card.consents.iter().cloned());
        self.record.accepted_downtime.extend(downtime(card).cloned());
        current.before.skip_drain = self.drain_options(current).mode == DrainMode::None;
        current.before.leaves_load_balancers = !self.world.policy.load_balancer_wait.is_zero();
        current.before.approved = self.world.snapshot.now;
        if let Some(node) = own_node(current, self.world.snapshot) {
            self.record.parked.remove(node.name());
            current.before.uid = node.metadata.uid.clone();
            current.before.boot_id = node.status.node_info.boot_id.clone();
        }
        let (by, title) = (self.world.operator.clone(), current.step.title.clone());
        self.emit(Some(current), Happened::Approved { by, title, ahead, agreed: card.consents.clone() });
    }
}
