//! What must be so before a node is taken out of service.

use super::gate::is_taken_out;
use super::marks;
use super::queue::refusal;
use crate::model::text::{count, some_of};
use crate::run::HoldCause;
use crate::run::engine::Current;
use crate::run::engine::flow::{Excuse, Flow, Held, Scene};

impl Scene<'_> {
    pub fn clear_to_start(&self, current: &Current) -> Flow {
        let flow = self.room_for_an_outage(current);
        if !matches!(flow, Flow::Next) {
            return flow;
        }
        if !marks::changes_due(*self).is_empty() {
            return Flow::Wait(marks::wait(*self, "the run's marks to be set"));
        }
        if let Some(holder) = marks::kured_lock_holder(*self) {
            let waiting = Held::new(HoldCause::Marks, format!("kured's lock, which {holder} holds"));
            return Flow::Wait(
                waiting
                    .advice("kured is rebooting a node, or its lock was left behind.")
                    .within(self.world.policy.verify_timeout),
            );
        }
        Flow::Next
    }

    pub fn room_for_an_outage(&self, current: &Current) -> Flow {
        let policy = self.world.policy;
        if let Some(flow) = self.await_baseline(current, None) {
            return flow;
        }
        if let Some(held) = self.out_of_order(current) {
            // A server that has just restarted takes a moment to count as healthy again.
            return Flow::Wait(
                Held { title: format!("this to change: {}", held.title), ..held }.within(self.patience()),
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
            return Flow::Wait(
                Held::new(HoldCause::OthersOut, what)
                    .advice(advice)
                    .waivable(out.into_iter().map(Excuse::OutOfService))
                    .within(policy.verify_timeout),
            );
        }
        let sick: Vec<_> =
            self.world.storage.iter().filter(|storage| !baseline.storage.contains(&storage.object)).collect();
        if let Some(first) = sick.first() {
            let what = format!("storage to heal, {} to go: {}", count(sick.len(), "object"), first.summary);
            let waiting = Held::new(HoldCause::Storage, what)
                .waivable(sick.iter().map(|s| Excuse::Storage(s.object.clone())))
                .details(sick.iter().map(|storage| storage.summary.clone()))
                .advice("Another drain now could take away the last good copy. Look at the storage system first.")
                .within(policy.storage_timeout);
            return Flow::Wait(waiting);
        }
        Flow::Next
    }

    pub fn out_of_order(&self, current: &Current) -> Option<Held> {
        let why = refusal(&current.step, self.world.snapshot)?;
        Some(Held::new(HoldCause::Order, why).advice("This cannot be waived. Mend the cause, then check again."))
    }
}
