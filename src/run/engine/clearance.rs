//! What must be so before a node is taken out of service.

use super::gate::is_taken_out;
use super::holds::{Cause, Held, Waiting};
use super::queue::refusal;
use super::{Current, Flow, Turn};
use crate::model::text::{count, some_of};

impl Turn<'_> {
    pub(super) fn clear_to_start(&mut self, current: &mut Current) -> Flow {
        let flow = self.room_for_an_outage(current);
        if !matches!(flow, Flow::Next) {
            return flow;
        }
        if !self.changes_due(Some(current)).is_empty() {
            return Flow::Wait(self.await_marks(Some(current), "the run's marks to be set"));
        }
        if let Some(holder) = self.kured_lock_holder() {
            let waiting = Waiting::new(
                Cause::Marks,
                format!("kured's lock, which {holder} holds"),
                self.world.policy.verify_timeout,
            );
            return Flow::Wait(waiting.advice("kured is rebooting a node, or its lock was left behind."));
        }
        self.note_what_runs_here(current);
        Flow::Next
    }

    pub(super) fn room_for_an_outage(&self, current: &Current) -> Flow {
        let policy = self.world.policy;
        if let Some(flow) = self.await_baseline(current, None) {
            return flow;
        }
        if let Some(held) = self.out_of_order(current) {
            // A server that has just restarted takes a moment to count as healthy again.
            return Flow::Wait(
                Waiting::new(Cause::Order, format!("this to change: {}", held.hold.title), self.patience())
                    .advice(&held.hold.advice),
            );
        }
        if !current.step.drains {
            return Flow::Next;
        }
        let baseline = &self.record.baseline;
        let out: Vec<_> = (self.world.snapshot.nodes.iter())
            .filter(|node| is_taken_out(node) && Some(node.name()) != current.node_name())
            .map(|node| node.name().clone())
            .filter(|name| !baseline.out_of_service.contains(name) && !self.record.parked.contains_key(name))
            .collect();
        if !out.is_empty() {
            let what = format!("{} to be back in service", some_of(&out, 3));
            let advice = "Someone else took it out. Uncordon it, or waive this to go on with that much less room.";
            return Flow::Wait(Waiting::new(Cause::OthersOut(out), what, policy.verify_timeout).advice(advice));
        }
        let sick: Vec<_> =
            self.world.storage.iter().filter(|storage| !baseline.storage.contains(&storage.object)).collect();
        if let Some(first) = sick.first() {
            let what = format!("storage to heal, {} to go: {}", count(sick.len(), "object"), first.summary);
            let waiting = Waiting::new(
                Cause::Storage(sick.iter().map(|s| s.object.clone()).collect()),
                what,
                policy.storage_timeout,
            )
            .details(sick.iter().map(|storage| storage.summary.clone()).collect())
            .advice("Another drain now could take away the last good copy. Look at the storage system first.");
            return Flow::Wait(waiting);
        }
        Flow::Next
    }

    pub(super) fn out_of_order(&self, current: &Current) -> Option<Held> {
        let why = refusal(&current.step, self.world.snapshot)?;
        Some(Held::new(Cause::Order, why, Vec::new(), "This cannot be waived. Mend the cause, then check again."))
    }
}
