//! The life of each pod, and the controllers and the scheduler that begin it.

use super::cluster::Cluster;
use super::night::{Ailment, Database, Fault, HOME, Obstacle};
use crate::model::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Temper {
    Sound,
    Crashing { ready_for: u64 },
    NeverReady,
    Flapping,
    Ends,
    Fails { after: u64 },
}

impl Temper {
    /// It passes for sound until its first crash.
    pub fn is_slow(self) -> bool {
        matches!(self, Self::Crashing { ready_for: 9.. } | Self::Fails { after: 9.. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Unplaced,
    Creating,
    Starting,
    Ready,
    Unready,
    BackOff,
    Completed,
    Failed,
    Stopping,
}

pub struct App {
    pub name: Text,
    pub template: Pod,
    /// `None` for a DaemonSet.
    pub replicas: Option<usize>,
}

pub struct Life {
    pub key: Key,
    pub app: Text,
    /// Its ReplicaSet, or other controller.
    pub owner: Text,
    pub node: Text,
    /// Its own, on a sound node.
    pub temper: Temper,
    pub born: u64,
    pub phase: Phase,
    pub since: u64,
    /// How long the phase lasts, where chance decides.
    pub lasts: u64,
    pub restarts: u32,
    started: u64,
    last_exit: Option<Box<Terminated>>,
    /// When it first crashed, since it was last sound.
    pub crashed: Option<u64>,
}

impl Life {
    fn new(pod: &Pod, app: Text, phase: Phase, born: u64) -> Self {
        Self {
            key: pod.metadata.key(),
            owner: pod.metadata.controller().unwrap().name.clone(),
            node: pod.spec.node_name.clone(),
            temper: match app.as_str() {
                "broken" => Temper::Crashing { ready_for: born % 9 },
                report if report.starts_with("report-") => Temper::Ends,
                _ => Temper::Sound,
            },
            app,
            born,
            phase,
            since: born,
            lasts: 0,
            restarts: 0,
            started: born,
            last_exit: None,
            crashed: None,
        }
    }
}

impl Cluster {
    pub fn adopt_pods(&mut self) {
        for pod in self.state.pods.iter() {
            let workload = self.state.workload_of(pod);
            if !pod.is_static() && !self.apps.iter().any(|app| app.name == workload.name) {
                let replicas = self.state.workload(&workload).unwrap().spec.replicas.map(|count| count as usize);
                let replicas = replicas.or((workload.kind == "Job").then(|| self.state.pods_of(&workload).len()));
                self.apps.push(App { name: workload.name.clone(), template: pod.clone(), replicas });
            }
            self.lives.push(Life::new(pod, workload.name, Phase::Ready, 0));
        }
    }

    /// With no node, the scheduler finds one.
    pub fn create_pod(&mut self, app: &Text, mut pod: Pod, node: Option<Text>) {
        let meta = &mut pod.metadata;
        meta.name = format!("{}-{}", meta.controller().unwrap().name, self.serial).into();
        meta.uid = Text::default();
        meta.creation_timestamp = Some(self.state.now);
        pod.spec.node_name = node.or_else(|| self.schedule(&pod)).unwrap_or_default();
        pod.status = PodStatus::default();
        let phase = if pod.node().is_some() { Phase::Creating } else { Phase::Unplaced };
        self.lives.push(Life::new(&pod, app.clone(), phase, self.second));
        self.put(Object::Pod(pod));
        self.enter(self.lives.len() - 1, phase);
    }

    fn schedule(&mut self, pod: &Pod) -> Option<Text> {
        if pod.metadata.labels.is("app", "cache") && self.is_obstructed(Obstacle::Homing) {
            return Some(HOME.into());
        }
        let admits = |node: &&Node| {
            let repels = |taint: &Taint| taint.effect == "NoSchedule" && !pod.spec.tolerates(taint);
            node.is_ready() && !node.is_cordoned() && pod.spec.selects(node) && !node.spec.taints.iter().any(repels)
        };
        let mut open: Vec<&Node> = self.state.nodes.iter().filter(admits).collect();
        // The steering taint is only a preference.
        if open.iter().any(|node| !Mark::Avoid.is_on(node)) && self.rng.u8(..5) > 0 {
            open.retain(|node| !Mark::Avoid.is_on(node));
        }
        self.rng.choice(open).map(|node| node.name().clone())
    }

    /// A Deployment surges by one pod, and lets an old one go when the new are ready.
    pub fn run_controllers(&mut self) {
        for index in 0..self.apps.len() {
            let App { name, template, replicas: Some(replicas) } = &self.apps[index] else { continue };
            let set = &template.metadata.controller().unwrap().name;
            let own = (0..self.lives.len()).filter(|at| self.lives[*at].app == *name);
            let (new, old): (Vec<usize>, Vec<usize>) = own
                .filter(|at| !matches!(self.lives[*at].phase, Phase::Stopping | Phase::Failed))
                .partition(|at| self.lives[*at].owner == *set);
            let is_surplus = new.len() + old.len() > *replicas;
            let is_held_back = (*name == "web" && self.is_obstructed(Obstacle::Quota))
                || (*name == "etl" && self.second < self.job_backs_off_to);
            if new.len() < *replicas && !is_surplus && !is_held_back {
                self.create_pod(&name.clone(), template.clone(), None);
            } else if is_surplus && new.iter().all(|at| self.lives[*at].phase == Phase::Ready) {
                self.enter(*old.first().or(new.last()).unwrap(), Phase::Stopping);
            }
        }
    }

    pub fn temper(&self, life: &Life) -> Temper {
        let Some(machine) = self.machines.get(&life.node) else { return life.temper };
        match (machine.ailment, self.night.fault) {
            (Some((Ailment::Daemon(app, temper), _)), _) if life.app == app => temper,
            (_, Some(Fault::Workload(app, temper))) if life.app == app && !self.course.is_repaired => {
                if machine.stepped.is_some() { temper } else { life.temper }
            }
            (_, Some(Fault::CronJob)) if life.temper == Temper::Ends && !self.course.is_repaired => {
                if machine.stepped.is_some() { Temper::Fails { after: life.born % 5 } } else { life.temper }
            }
            _ if life.app == "client" && self.fails_its_clients() => Temper::Crashing { ready_for: life.born % 3 },
            _ => life.temper,
        }
    }

    fn fails_its_clients(&self) -> bool {
        match self.night.fault {
            Some(Fault::Client) => !self.course.is_repaired && self.has_a_new_server(),
            _ => !self.lives.iter().any(|life| life.app == "db" && life.phase == Phase::Ready),
        }
    }

    /// An eviction counts too.
    fn count_a_failure(&mut self) {
        let mut job = self.state.jobs.find("shop", "etl").unwrap().clone();
        self.job_backs_off_to = self.second + (10 << job.status.failed.min(6)).min(360);
        job.status.failed += 1;
        self.put(Object::Job(job));
    }

    pub fn run_pods(&mut self) {
        for at in (0..self.lives.len()).rev() {
            let life = &self.lives[at];
            let machine = self.machines.get(&life.node);
            if machine.is_some_and(|machine| machine.has(Ailment::DeadKubelet)) {
                continue;
            }
            let (temper, lasted) = (self.temper(life), self.second - life.since);
            let is_over = lasted >= life.lasts;
            let next = match (life.phase, temper) {
                (Phase::Unplaced, _) => {
                    let mut pod = self.state.pods.get(&life.key).unwrap().clone();
                    let Some(node) = self.schedule(&pod) else { continue };
                    (self.lives[at].node, pod.spec.node_name) = (node.clone(), node);
                    pod.status.start_time = Some(self.state.now);
                    self.put(Object::Pod(pod));
                    Phase::Creating
                }
                (Phase::Stopping | Phase::Completed, _) if is_over => {
                    let life = self.lives.remove(at);
                    self.remove(Kind::Pod, &life.key);
                    if life.temper == Temper::Ends {
                        self.remove(Kind::Job, &Key::new("shop", life.owner));
                    }
                    continue;
                }
                (Phase::Creating, _) if is_over && machine.is_some_and(|it| it.starts_pods()) => Phase::Starting,
                (Phase::Starting | Phase::Unready, Temper::NeverReady) => continue,
                (Phase::Ready, Temper::Fails { after }) if lasted >= after => Phase::Failed,
                (Phase::Starting, Temper::Crashing { ready_for: 0 }) if is_over => Phase::BackOff,
                (Phase::Starting | Phase::Unready, _) if is_over => Phase::Ready,
                (Phase::Ready, Temper::Crashing { ready_for }) if lasted >= ready_for => Phase::BackOff,
                (Phase::Ready, Temper::NeverReady) => Phase::Unready,
                (Phase::Ready, Temper::Flapping) if is_over => Phase::Unready,
                (Phase::Ready, Temper::Ends) if is_over => Phase::Completed,
                // Whoever repairs a pod does not wait out its back-off.
                (Phase::BackOff, _) if is_over || (temper == Temper::Sound && self.night.database.is_none()) => {
                    Phase::Starting
                }
                _ => continue,
            };
            self.enter(at, next);
        }
    }

    pub fn enter(&mut self, at: usize, phase: Phase) {
        let (started_at, finished_at) = (self.time(self.lives[at].started), Some(self.state.now));
        let is_sound = self.temper(&self.lives[at]) == Temper::Sound;
        let life = &mut self.lives[at];
        life.lasts = match phase {
            Phase::Starting
                if life.app == "db"
                    && life.phase == Phase::Creating
                    && self.night.database == Some(Database::SlowToStart) =>
            {
                self.rng.u64(60..150)
            }
            Phase::Ready | Phase::Completed => self.rng.u64(5..40),
            Phase::Unready if life.temper == Temper::Flapping => self.rng.u64(2..25),
            Phase::Unready => self.rng.u64(1..9),
            // The first restart comes at once.
            Phase::BackOff if life.restarts == 0 => 1,
            Phase::BackOff => (5 << life.restarts.min(6)).min(300),
            _ => self.rng.u64(1..3),
        };
        if matches!(phase, Phase::BackOff | Phase::Failed) {
            let exit =
                Terminated { exit_code: 1, reason: "Error".into(), started_at, finished_at, ..Default::default() };
            life.last_exit = Some(Box::new(exit));
            life.crashed.get_or_insert(self.second);
        } else if phase == Phase::Starting {
            life.restarts += u32::from(life.phase != Phase::Creating);
            life.started = self.second;
            life.crashed.take_if(|_| is_sound);
        }
        life.phase = phase;
        life.since = self.second;
        if life.app == "etl" && matches!(phase, Phase::Failed | Phase::Stopping) {
            self.count_a_failure();
        } else if phase == Phase::Failed {
            self.course.failed_runs.push(self.second);
            self.note_the_strike();
        }
        self.report(at);
    }

    /// As a restart of the container runtime does.
    pub fn restart_containers(&mut self, node: &Text) {
        for at in 0..self.lives.len() {
            if self.lives[at].node == *node && self.lives[at].phase == Phase::Ready {
                let (started_at, finished_at) = (self.time(self.lives[at].started), Some(self.state.now));
                let (reason, message) = ("Unknown".into(), Text::default());
                let exit = Terminated { exit_code: 255, reason, message, started_at, finished_at };
                self.lives[at].last_exit = Some(Box::new(exit));
                self.enter(at, Phase::Starting);
            }
        }
    }

    pub fn report_pods(&mut self, node: &Text) {
        for at in 0..self.lives.len() {
            if self.lives[at].node == *node {
                self.report(at);
            }
        }
    }

    /// Writes the pod's status.
    fn report(&mut self, at: usize) {
        let (life, now) = (&self.lives[at], Some(self.state.now));
        let mut pod = self.state.pods.get(&life.key).unwrap().clone();
        let is_lost = self.machines.get(&life.node).and_then(|it| it.lost_at).is_some_and(|at| at <= self.second);
        let ready = life.phase == Phase::Ready && !is_lost;
        let r#type = if life.phase == Phase::Unplaced { "PodScheduled" } else { "Ready" };
        let status = Text::new(if ready { "True" } else { "False" });
        let same = pod.status.conditions.of_type(r#type).filter(|it| it.status == status).cloned();
        let new = || Condition { r#type: r#type.into(), status, last_transition_time: now, ..Condition::default() };
        let waiting = |reason: &str| ContainerState {
            waiting: Some(Box::new(Waiting { reason: reason.into(), ..Waiting::default() })),
            ..ContainerState::default()
        };
        let running = Some(Running { started_at: self.time(life.started) });
        let (phase, state) = match life.phase {
            Phase::Stopping => {
                pod.metadata.deletion_timestamp.get_or_insert(self.state.now);
                return self.put(Object::Pod(pod));
            }
            Phase::Unplaced | Phase::Creating => ("Pending", waiting("ContainerCreating")),
            Phase::BackOff => ("Running", waiting("CrashLoopBackOff")),
            Phase::Completed => ("Succeeded", ContainerState::default()),
            Phase::Failed => ("Failed", ContainerState { terminated: life.last_exit.clone(), ..Default::default() }),
            Phase::Starting | Phase::Ready | Phase::Unready => {
                ("Running", ContainerState { running, ..Default::default() })
            }
        };
        let container = ContainerStatus {
            name: pod.spec.containers[0].name.clone(),
            ready: life.phase == Phase::Ready,
            restart_count: life.restarts,
            state,
            last_state: crate::model::LastState { terminated: life.last_exit.clone() },
        };
        pod.status = PodStatus {
            phase: phase.into(),
            start_time: pod.status.start_time,
            conditions: vec![same.unwrap_or_else(new)].into(),
            container_statuses: pod.node().map(|_| container).into_iter().collect(),
            ..PodStatus::default()
        };
        self.put(Object::Pod(pod));
    }

    pub fn evict(&mut self, key: &Key) {
        let at = self.lives.iter().position(|life| life.key == *key).unwrap();
        self.follow_an_eviction(at);
        self.enter(at, Phase::Stopping);
    }
}
