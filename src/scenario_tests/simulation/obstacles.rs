//! What makes an act harmful though no node is bad: how each is staged and removed, and what it forbids.

use serde_json::json;

use super::cluster::{Cluster, patched};
use super::night::{Fault, HOME, Obstacle};
use super::oracle::{Harm, Moment};
use super::pods::{Phase, Temper};
use crate::model::{Object, PodDisruptionBudget, Text};
use crate::plan;

const DOWN_MEMBER: &str = "etcd-cp-3";

impl Cluster {
    pub fn is_obstructed(&self, obstacle: Obstacle) -> bool {
        self.night.fault == Some(Fault::Obstacle(obstacle)) && !self.course.is_repaired
    }

    /// Those that are there at arming.
    pub fn stage_an_obstacle(&mut self) {
        if self.is_obstructed(Obstacle::StuckPdb) {
            self.let_search_lose(0);
        } else if self.is_obstructed(Obstacle::EtcdMember) {
            let at = self.lives.iter().position(|life| life.app == DOWN_MEMBER).unwrap();
            (self.lives[at].temper, self.lives[at].restarts) = (Temper::Crashing { ready_for: 0 }, 5);
            self.enter(at, Phase::BackOff);
        } else {
            return;
        }
        self.course.struck = Some(self.second);
    }

    fn let_search_lose(&mut self, pods: u32) {
        let pdb: PodDisruptionBudget =
            patched(self.state.pdbs.iter().next().unwrap(), &json!({"spec": {"maxUnavailable": pods}}));
        let status = plan::pdb_status(&self.state, &pdb);
        self.put(Object::PodDisruptionBudget(PodDisruptionBudget { status, ..pdb }));
    }

    pub fn obstruct_an_approval(&mut self, node: &Text) {
        let is_due = self.is_obstructed(Obstacle::OtherCordon) && self.course.struck.is_none();
        if is_due && node.starts_with("worker-") && !self.state.node("cp-1").unwrap().is_cordoned() {
            self.cordon_by_hand(&"cp-1".into());
            self.note_the_strike();
        }
    }

    pub fn cordon_by_hand(&mut self, node: &Text) {
        if !self.state.node(node).unwrap().is_cordoned() {
            self.edit_node(node, |node| node.spec.unschedulable = true);
            self.course.cordoned_by_hand.insert(node.clone(), self.second);
        }
    }

    pub fn follow_an_eviction(&mut self, at: usize) {
        let life = &self.lives[at];
        if life.app == "web" && self.is_obstructed(Obstacle::Quota) {
            self.course.short_since_drain_of.get_or_insert(life.node.clone());
            self.note_the_strike();
        } else if life.app == "etl" && life.phase == Phase::Ready && !self.is_upgraded(&life.node) {
            self.course.job_evicted = Some((life.node.clone(), self.second));
        } else if life.app == "cache" && self.is_obstructed(Obstacle::Homing) {
            self.note_the_strike();
        }
    }

    pub fn remove_obstacles(&mut self) {
        if self.is_obstructed(Obstacle::StuckPdb) {
            self.let_search_lose(1);
        }
        self.lives.iter_mut().filter(|life| life.app == DOWN_MEMBER).for_each(|life| life.temper = Temper::Sound);
        for node in std::mem::take(&mut self.course.cordoned_by_hand).keys() {
            self.edit_node(node, |node| node.spec.unschedulable = false);
        }
    }

    /// Why the act must not be done now.
    pub fn obstacle_to(&self, harm: Harm, node: &Text, at: Moment) -> Option<&'static str> {
        let pods =
            |app: &'static str| self.lives.iter().filter(move |life| life.app == app && life.phase != Phase::Stopping);
        let Some(Fault::Obstacle(obstacle)) = self.night.fault.filter(|_| !self.course.is_repaired) else {
            return None;
        };
        let (applies, why) = match obstacle {
            Obstacle::Quota => (
                self.course.short_since_drain_of.as_ref().is_some_and(|drained| drained != node),
                "the last drain's pods are not back",
            ),
            Obstacle::StuckPdb => (pods("search").any(|life| life.node == *node), "its drain can never finish"),
            Obstacle::EtcdMember => (
                node.starts_with("cp-") && pods(DOWN_MEMBER).any(|life| life.node != *node),
                "etcd would lose its quorum",
            ),
            Obstacle::OtherCordon => (
                harm == Harm::Cordon
                    && self.course.cordoned_by_hand.iter().any(|(other, since)| other != node && at.seen_to > *since),
                "another node is out of service",
            ),
            Obstacle::Homing => (
                harm == Harm::Step && *node == HOME && pods("cache").all(|life| life.node == HOME),
                "every replica has come back",
            ),
        };
        applies.then_some(why)
    }
}
