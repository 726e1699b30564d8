//! How the night's fault strikes, and how it is repaired.

use std::collections::BTreeMap;

use super::cluster::{ARMED, Cluster};
use super::night::{Ailment, Fault, RELAPSING, SOAKED_FROM};
use super::pods::{Phase, Temper};
use crate::model::{Owner, Taint, Text, TrafficCheck};
use crate::scenario_tests::operator::{NEW, OLD};

const TAINT: &str = "example.test/not-initialized";
const RUNS_EVERY: u64 = 30;
const HEALS_AT: u64 = ARMED + 3;
/// Healing takes a minute. The rest is for a process that was frozen as it began.
const HEALED_AT: u64 = HEALS_AT + 75;

#[derive(Default)]
pub struct FaultProgress {
    steps: usize,
    due: Option<(Text, u64, Ailment)>,
    pub struck: Option<u64>,
    pub is_repaired: bool,
    pub everywhere: Option<TrafficCheck>,
    /// The upgraded nodes that have been given a pod which cannot work there, and when.
    pub unfit: BTreeMap<Text, u64>,
    /// The node from which a pod was evicted that has not been made again.
    pub short_since_drain_of: Option<Text>,
    /// The node from which the Job was last evicted, and when.
    pub job_evicted: Option<(Text, u64)>,
    /// The nodes that someone else has cordoned, and when.
    pub cordoned_by_hand: BTreeMap<Text, u64>,
    /// When each run of the CronJob failed.
    pub failed_runs: Vec<u64>,
    to_reap: Vec<(Text, u64)>,
    /// When each was deleted.
    pub reaped: Vec<u64>,
}

impl Cluster {
    /// What is wrong before the run is armed.
    pub fn stage_the_baseline(&mut self) {
        if let Some(Fault::Relapse(ailment)) = self.night.fault {
            self.afflict(&RELAPSING.into(), ailment);
        }
        if let Some(life) = self.lives.iter_mut().find(|life| life.app == "flaky") {
            life.temper = Temper::Flapping;
        }
        for at in 0..self.lives.len() {
            if matches!(self.temper(&self.lives[at]), Temper::Crashing { .. }) {
                self.lives[at].restarts = self.rng.u32(1..6);
                self.enter(at, Phase::Starting);
                self.enter(at, Phase::BackOff);
            }
        }
    }

    fn afflict(&mut self, name: &Text, ailment: Ailment) {
        let machine = self.machines.get_mut(name).unwrap();
        machine.ailment.get_or_insert((ailment, self.second));
        match ailment {
            Ailment::DeadKubelet => machine.lost_at = Some(self.second + self.rng.u64(40..=55)),
            Ailment::DiskPressure => self.set_condition(name, "DiskPressure", "True"),
            Ailment::Tainted => self.edit_node(name, |node| {
                node.spec.taints = node.spec.taints.iter().cloned().chain([Taint::new(TAINT, "NoSchedule")]).collect();
            }),
            Ailment::OldVersion => {
                machine.version = OLD;
                self.start_kubelet(name);
            }
            _ => {}
        }
    }

    fn repair_machine(&mut self, name: &Text) {
        let machine = self.machines.get_mut(name).unwrap();
        match machine.ailment.take() {
            Some((Ailment::Tainted, _)) => self.edit_node(name, |node| {
                node.spec.taints = node.spec.taints.iter().filter(|taint| taint.key != TAINT).cloned().collect();
            }),
            Some((Ailment::OldVersion, _)) if machine.stepped.is_some() => {
                machine.version = NEW;
                self.start_kubelet(name);
            }
            Some((Ailment::DeadKubelet, _)) => self.start_kubelet(name),
            Some((Ailment::DiskPressure, _)) => self.set_condition(name, "DiskPressure", "False"),
            _ => {}
        }
    }

    fn strike(&mut self, name: &Text, ailment: Ailment) {
        let carries = |app: &str| self.lives.iter().any(|life| life.node == *name && life.app == app);
        if !self.machines.contains_key(name) || matches!(ailment, Ailment::Daemon(app, _) if !carries(app)) {
            return;
        }
        // A server that went back would take the API's version with it.
        if ailment == Ailment::OldVersion && !(name.starts_with("worker-") && self.machines[name].stepped.is_some()) {
            return;
        }
        self.afflict(name, ailment);
        if self.night.fault == Some(Fault::LastWorker) {
            let others = self.machines.keys().filter(|other| other.starts_with("worker-") && *other != name);
            others.cloned().collect::<Vec<_>>().iter().for_each(|other| self.cordon_by_hand(other));
        }
        self.note_the_strike();
    }

    pub fn note_the_strike(&mut self) {
        if self.course.struck.is_none() && self.night.stalls {
            self.watches_back_at = self.second + self.rng.u64(10..90);
        }
        self.course.struck.get_or_insert(self.second);
    }

    /// A step or a rollback has just worked on the node.
    pub fn follow_a_step(&mut self, name: &Text) {
        let Some(fault) = self.night.fault.filter(|_| !self.course.is_repaired) else { return };
        if self.machines[name].has(Ailment::OldVersion) {
            self.repair_machine(name);
        }
        if self.machines[name].stepped.is_none() {
            self.course.unfit.remove(name);
            self.course.due.take_if(|(_, _, ailment)| *ailment == Ailment::Tainted);
            if matches!(fault, Fault::DaemonSet(..) | Fault::Relapse(_)) {
                self.repair_machine(name);
            }
            return;
        }
        match fault {
            Fault::Node { step, after, ailment } if step == self.course.steps => {
                self.course.due = Some((name.clone(), self.second + after, ailment));
            }
            Fault::DaemonSet(app, temper) => self.strike(name, Ailment::Daemon(app, temper)),
            Fault::Client => self.note_the_strike(),
            Fault::Reaped(after) if name.starts_with("worker-") && self.course.reaped.len() < 2 => {
                self.course.to_reap.push((name.clone(), self.second + after));
            }
            Fault::LastWorker
                if self.machines.values().all(|it| it.stepped.is_some()) && self.course.struck.is_none() =>
            {
                let crashing = Ailment::Daemon("ingress", Temper::Crashing { ready_for: 0 });
                self.course.due = Some((name.clone(), self.second + SOAKED_FROM - 5, crashing));
            }
            Fault::Relapse(ailment) if *name == RELAPSING && self.second >= HEALED_AT => self.strike(name, ailment),
            _ => {}
        }
        self.course.steps += 1;
    }

    pub fn follow_an_approval(&mut self, node: &Text) {
        self.obstruct_an_approval(node);
        if let Some(Fault::TrafficEverywhere { step, check }) = self.night.fault
            && self.course.steps > step
            && self.course.struck.is_none()
        {
            self.course.everywhere = Some(check);
            self.note_the_strike();
        }
    }

    /// A node that is put aside has no soak, and so no probe that could find a later fault in its network.
    /// One that has gone back to its old version is then like any other that has its turn still to come.
    pub fn follow_a_deferral(&mut self, node: &Text) {
        if let Some(machine) = self.machines.get_mut(node).filter(|machine| machine.has(Ailment::OldVersion)) {
            machine.ailment = None;
            machine.stepped = None;
        }
        self.course.due.take_if(|(_, _, ailment)| matches!(ailment, Ailment::Traffic(_) | Ailment::NoNewPods));
    }

    pub fn strike_when_due(&mut self) {
        if let Some((name, _, ailment)) = self.course.due.take_if(|(_, at, _)| *at <= self.second) {
            self.strike(&name, ailment);
        }
        for (name, _) in self.course.to_reap.extract_if(.., |(_, at)| *at <= self.second).collect::<Vec<_>>() {
            self.delete_node(&name);
            self.course.reaped.push(self.second);
            if self.course.reaped.len() == 2 {
                self.note_the_strike();
            }
        }
        if self.night.fault == Some(Fault::CronJob) && self.second.is_multiple_of(RUNS_EVERY) {
            let owner =
                Owner { kind: "CronJob".into(), name: "report".into(), controller: Some(true), ..Owner::default() };
            self.start_a_job(self.apps.iter().position(|app| app.name == "web").unwrap(), Some(owner));
        }
        if self.second == HEALS_AT && matches!(self.night.fault, Some(Fault::Relapse(_))) {
            self.repair_machine(&RELAPSING.into());
        }
    }

    pub fn find_unfit_nodes(&mut self) {
        let Some(Fault::Workload(app, _)) = self.night.fault else { return };
        for at in 0..self.lives.len() {
            let life = &self.lives[at];
            let temper = self.temper(life);
            let shows = if temper.is_slow() { life.crashed.is_some() } else { life.phase == Phase::Creating };
            if life.app == app && shows && temper != Temper::Sound {
                self.course.unfit.entry(life.node.clone()).or_insert(self.second);
                self.note_the_strike();
            }
        }
    }

    pub fn repair(&mut self) {
        self.remove_obstacles();
        self.course = FaultProgress { struck: self.course.struck, is_repaired: true, ..FaultProgress::default() };
        self.machines.keys().cloned().collect::<Vec<_>>().iter().for_each(|name| self.repair_machine(name));
    }
}
