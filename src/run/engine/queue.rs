//! Which step comes next, and how the run ends when none does.

use std::time::Duration;

use super::holds::{Cause, Waiting};
use super::verify::is_at;
use super::{Current, Flow, Parked, Point, Record, Turn, World};
use crate::checks::Severity;
use crate::drivers::Step;
use crate::model::text::{count, some_of};
use crate::model::time::{brief, elapsed};
use crate::model::{Role, Snapshot, Text};
use crate::plan;
use crate::run::{Bound, Ending};

/// What is left of the hop, as the cluster stands now: nodes come and go, and others upgrade them.
pub(super) fn steps_left(record: &Record, world: &World) -> Vec<Step> {
    let mut hop = plan::rest_of_hop(world.snapshot, &record.request, record.hop.to.as_ref());
    if record.hop.to.is_none() {
        let is_new = |name| {
            world.snapshot.node(name).is_some_and(|node| {
                record.hop.successors.contains(&node.metadata.uid)
                    || node.metadata.creation_timestamp > Some(record.hop.armed_in_cluster)
            })
        };
        let new: Vec<_> = hop.nodes.iter().filter(|node| is_new(&node.name)).map(|node| node.name.clone()).collect();
        hop.nodes.retain(|node| !new.contains(&node.name));
    }
    let mut steps = world.driver.steps(world.snapshot, &hop);
    steps.retain(|step| {
        let parked = step.node.as_ref().and_then(|node| record.parked.get(&node.name));
        !record.hop.done.contains_key(&step.id) && parked != Some(&Parked::PassedOver)
    });
    // A deferred step goes behind its peers and no further, which keeps the order of roles.
    for peers in steps.chunk_by_mut(are_peers) {
        peers.sort_by_key(|step| record.hop.deferred.iter().position(|id| *id == step.id));
    }
    steps
}

pub(super) fn are_peers(a: &Step, b: &Step) -> bool {
    let kind = |step: &Step| step.node.as_ref().map(|node| (node.role, step.drains));
    kind(a).is_some() && kind(a) == kind(b)
}

/// For each step, whether the bound takes it in. A step on the whole cluster goes with the node steps after it.
pub fn in_bound(steps: &[Step], bound: &Bound, snapshot: &Snapshot) -> Vec<bool> {
    let own =
        |step: &Step| step.node.as_ref().map(|node| snapshot.node(&node.name).is_none_or(|node| bound.includes(node)));
    let last_in = steps.iter().rposition(|step| own(step) == Some(true));
    let all_in = steps.iter().all(|step| own(step) != Some(false));
    steps.iter().enumerate().map(|(index, step)| own(step).unwrap_or(all_in || last_in > Some(index))).collect()
}

/// Why the rule of order forbids this step now, if it does.
pub fn refusal(step: &Step, snapshot: &Snapshot) -> Option<String> {
    let node = snapshot.node(&step.node.as_ref()?.name)?;
    plan::permits(snapshot, node, step.touches, step.to.as_ref()).err()
}

/// How long the steps of this role have taken, or failing that any node's.
pub(super) fn timings(record: &Record, role: Option<Role>) -> Vec<Duration> {
    let of = |wanted: &dyn Fn(Option<Role>) -> bool| -> Vec<Duration> {
        record
            .hop
            .done
            .values()
            .filter(|done| wanted(done.role))
            .map(|done| Duration::from_secs(done.seconds()))
            .collect()
    };
    Some(of(&|other| other == role)).filter(|same| !same.is_empty()).unwrap_or_else(|| of(&|other| other.is_some()))
}

impl Turn<'_> {
    /// Puts the next step in hand or begins to close, and says whether it did.
    pub(super) fn take_up_next(&mut self) -> bool {
        if self.record.stopping {
            // A step that was put down at its card is to do again.
            self.memory.queue = Some(steps_left(self.record, self.world));
            self.begin_closing(Ending::Stopped("at the operator's request, with no node in hand".into()));
            return true;
        }
        if !self.live() {
            let flow = self.await_api();
            return self.stay(flow);
        }
        let mut steps = steps_left(self.record, self.world);
        let next = in_bound(&steps, &self.world.policy.bound, self.world.snapshot).iter().position(|within| *within);
        let pause = match next.and_then(|index| Some((index, steps.get(index)?))) {
            None if steps.is_empty() => {
                self.memory.queue = Some(steps);
                return self.finish_hop();
            }
            None => Some(format!("{} beyond the bound", count(steps.len(), "step"))),
            Some((index, step)) => {
                refusal(step, self.world.snapshot).filter(|_| index > 0).or_else(|| self.too_late_for(step))
            }
        };
        match (pause, next) {
            (None, Some(index)) => {
                self.record.attempts += 1;
                let mut current = Current::new(steps.remove(index), self.record.attempts);
                let first = current.route().first().copied().unwrap_or(Point::Card);
                self.enter(&mut current, first);
                self.record.current = Some(current);
            }
            (why, _) => self.begin_closing(Ending::Paused(why.unwrap_or_default())),
        }
        self.memory.queue = Some(steps);
        true
    }

    /// Judged by the slowest such step so far. Before any is timed, only the soak is known.
    pub(super) fn too_late_for(&self, step: &Step) -> Option<String> {
        let left = elapsed(self.world.wall, self.world.policy.bound.until?);
        let role = step.node.as_ref().map(|node| node.role);
        let needed = timings(self.record, role).into_iter().max().unwrap_or(self.world.policy.soak);
        (left <= needed)
            .then(|| format!("the next step may take {}, and {} is left before --until", brief(needed), brief(left)))
    }

    fn finish_hop(&mut self) -> bool {
        if let Some(flow) = self.await_cures() {
            return self.stay(flow);
        }
        let (snapshot, to) = (self.world.snapshot, self.record.hop.to.clone());
        // A parked node that was mended and upgraded by hand has no step left to take our cordon off.
        let is_mended =
            |name: &Text| snapshot.node(name).is_some_and(|node| node.is_ready() && is_at(node, to.as_ref()));
        self.record.parked.retain(|name, parked| *parked == Parked::PassedOver || !is_mended(name));
        let record = &*self.record;
        let parked: Vec<_> = record.parked.keys().filter(|name| snapshot.node(name).is_some()).collect();
        let rest = plan::rest_of_hop(snapshot, &record.request, record.hop.to.as_ref());
        let behind = rest.nodes.iter().filter(|node| {
            let version = snapshot.node(&node.name).and_then(|node| node.version());
            !parked.contains(&&node.name)
                && record.hop.to.as_ref().is_some_and(|to| version.is_some_and(|v| !v.reaches(to)))
        });
        let behind: Vec<_> = behind.map(|node| &node.name).collect();
        let ending = if !behind.is_empty() {
            Ending::Stopped(format!(
                "{} went back to an older version after its step: plan the upgrade again",
                some_of(behind, 3)
            ))
        } else if record.hop.to != record.request.target {
            Ending::HopDone
        } else if !parked.is_empty() {
            Ending::Stopped(format!("{} is parked and stays cordoned: mend it, then resume", some_of(parked, 3)))
        } else {
            Ending::Finished
        };
        self.begin_closing(ending);
        true
    }

    /// A blocker that did not stop arming, because the run would cure it, must be gone at the end.
    fn await_cures(&self) -> Option<Flow> {
        if self.record.hop.to != self.record.request.target {
            return None;
        }
        let cures = &self.record.hop.cures;
        let left: Vec<_> = (self.world.diagnosis.findings.iter())
            .filter(|finding| finding.severity == Severity::Blocker && finding.waived.is_none())
            .filter(|finding| cures.iter().any(|cure| cure.is(finding)))
            .collect();
        let waiting = Waiting::new(
            Cause::Uncured,
            format!("this to clear: {}", left.first()?.title),
            self.world.policy.verify_timeout,
        )
        .details(left.iter().flat_map(|finding| finding.evidence.clone()).collect())
        .advice("The run was expected to cure this, and has not. Every node is done.");
        Some(Flow::Wait(waiting))
    }
}
