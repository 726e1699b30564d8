//! Who answers the run. They try what a hold offers before they find the fault, and never waive one.

use super::cluster::Cluster;
use super::night::{Fault, Obstacle};
use crate::run::{Answer, Asked, Choice, Hold, HoldCause};

pub struct Operator {
    /// How many holds they answer before they repair the fault.
    blind_tries: u32,
    /// After this long they find it without a hold.
    finds_it_within: u64,
}

impl Operator {
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        Self { blind_tries: rng.u32(..3), finds_it_within: if rng.u8(..8) == 0 { 700 } else { rng.u64(100..250) } }
    }

    pub fn look_around(&self, cluster: &mut Cluster) {
        if !cluster.course.is_repaired
            && cluster.course.struck.is_some_and(|at| cluster.second >= at + self.finds_it_within)
        {
            cluster.repair();
        }
    }

    pub fn decide(&mut self, cluster: &mut Cluster, asked: &Asked, choices: &[Choice]) -> Option<Answer> {
        match asked {
            Asked::Approval(_) if choices.contains(&Choice::Defer) && cluster.rng.f32() < cluster.night.rate => {
                Some(Answer::Defer)
            }
            Asked::Approval(_) => choices.contains(&Choice::Approve).then_some(Answer::Approve),
            // They look whether a step is running anywhere, and take a few seconds to read.
            Asked::Hold(_) if cluster.steps_running() > 0 || !cluster.api_is_up() || !cluster.one_in(4) => None,
            Asked::Hold(hold) => self.answer(cluster, hold, choices),
        }
    }

    fn answer(&mut self, cluster: &mut Cluster, hold: &Hold, choices: &[Choice]) -> Option<Answer> {
        if cluster.course.struck.is_some() && !cluster.course.is_repaired {
            match self.blind_tries.checked_sub(1) {
                Some(left) => self.blind_tries = left,
                None => cluster.repair(),
            }
        }
        let is_deleted = hold.cause == Some(HoldCause::Unproven)
            && hold.node.as_ref().is_some_and(|node| !cluster.machines.contains_key(node));
        // A workload that was repaired while none of its pods was on an upgraded node has only their word for it.
        let is_vouched_for = cluster.course.is_repaired
            && match cluster.night.fault {
                Some(Fault::Workload("etl", _)) => hold.title.contains("shop/etl"),
                Some(Fault::CronJob) => hold.title.contains("shop/report"),
                Some(Fault::Workload(..)) => hold.title.contains("has not served on an upgraded node since"),
                Some(Fault::Reaped(_)) => hold.cause == Some(HoldCause::NodesLost),
                // The replicas that came back are theirs to accept, or to move.
                Some(Fault::Obstacle(Obstacle::Homing)) => hold.cause == Some(HoldCause::PodsReturned),
                _ => false,
            };
        if choices.contains(&Choice::Waive) && (is_vouched_for || is_deleted) {
            return Some(Answer::Waive { reason: "looked into".into() });
        }
        let node = hold.node.as_ref().map(ToString::to_string).unwrap_or_default();
        let ways = [
            (Choice::CheckAgain, Answer::CheckAgain),
            (Choice::Retry, Answer::Retry { typed: node.clone() }),
            (Choice::Defer, Answer::Defer),
            (Choice::RollBack, Answer::RollBack { typed: node }),
        ];
        let offered: Vec<_> = ways.into_iter().filter(|(choice, _)| choices.contains(choice)).collect();
        cluster.rng.choice(offered).map(|(_, answer)| answer)
    }
}
