//! Asserts that what the run does is safe. It reads the simulated world, and never the engine's record or evidence.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::Cluster;
use super::night::{Ailment, Fault, SOAKED_FROM};
use super::pods::{Life, Phase, Temper};
use crate::model::{Mark, Meta, Node, Pod, ProbeOutcome, ProbeSpec, Role, Snapshot, Taint, Text, TrafficCheck};
use crate::run::{Ending, EventKind};

/// A kubelet is silent once its Lease has been seen unchanged for this long.
const SILENT_FROM: u64 = 20;
/// How long a fresh read vouches for the watches.
const VIEW_LASTS: u64 = 4;
/// A pod that has never been ready may just be slow, for this long.
const SLOW_START: u64 = 180;
const SOAK: u64 = 30;
const JOB_IS_AWAITED: u64 = 20;
/// How long a probe speaks for a node, and the most that its answer may take.
const PROBE_LASTS: u64 = 60 + 10;

/// When a process decided on an act. The act itself may land later.
#[derive(Clone, Copy)]
pub struct Moment {
    pub operator: usize,
    pub second: u64,
    /// The second up to which its watches had shown everything.
    pub seen_to: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Cordon,
    Eviction,
    Step,
}

#[derive(Default)]
pub struct Oracle {
    approved: BTreeSet<Text>,
    /// How many more times each node's step may run: once for each approval or retry.
    allowance: BTreeMap<Text, u32>,
    begun: BTreeSet<Text>,
    /// The operator has asked for a retry or a rollback of its step.
    being_repaired: BTreeSet<Text>,
    done: BTreeSet<Text>,
    last_done: Option<Text>,
    /// The earliest second at which each node's soak can have ended.
    soak_ends: BTreeMap<Text, u64>,
    /// By operator and node, the latest renewal that has been read, and when it first was.
    heard: BTreeMap<(usize, Text), (u64, u64)>,
    /// By operator, the nodes that a probe from elsewhere has not reached.
    unreached: BTreeSet<(usize, Text)>,
    ever_bad: BTreeSet<Text>,
}

fn is_bad(cluster: &Cluster, node: &Text) -> bool {
    let is_ailing = cluster.machines.get(node).is_some_and(|it| it.ailment.is_some());
    cluster.course.struck.is_some() && (is_ailing || cluster.course.unfit.contains_key(node))
}

/// The Job that was evicted from the node is about to have its first try on the new version.
fn is_job_untried(cluster: &Cluster, node: &Text) -> bool {
    let is_due =
        |(from, at): &(Text, u64)| from == node && cluster.second < cluster.job_backs_off_to.min(at + JOB_IS_AWAITED);
    let is_open = |node: &Node| cluster.is_upgraded(node.name()) && !node.is_cordoned() && node.role() == Role::Worker;
    !cluster.course.is_repaired
        && cluster.course.struck.is_none()
        && cluster.course.job_evicted.as_ref().is_some_and(is_due)
        && cluster.state.nodes.iter().any(is_open)
        && !cluster.lives.iter().any(|life| life.app == "etl" && cluster.is_upgraded(&life.node))
}

impl Oracle {
    pub fn hear(&mut self, cluster: &Cluster, operator: usize, node: &Text) {
        let Some(machine) = cluster.machines.get(node) else { return };
        let heard = self.heard.entry((operator, node.clone())).or_default();
        if heard.0 != machine.renewed {
            *heard = (machine.renewed, cluster.second);
        }
    }

    pub fn see_probe(&mut self, cluster: &Cluster, operator: usize, spec: &ProbeSpec, outcome: &ProbeOutcome) {
        let has_failed = matches!(outcome, ProbeOutcome::Ran(result) if result.failed.contains(&TrafficCheck::Pod));
        let peer = spec.peer.clone().filter(|peer| has_failed && is_bad(cluster, peer));
        self.unreached.extend(peer.map(|peer| (operator, peer)));
    }

    /// What a process has seen for itself dies with it.
    pub fn see_a_new_process(&mut self, operator: usize) {
        self.unreached.retain(|(seer, _)| *seer != operator);
    }

    fn is_last_done(&self, node: &Text) -> bool {
        self.last_done.as_ref() == Some(node)
    }

    /// The nodes that are read afresh. Of the rest of the fleet, a run knows what its watches show.
    fn is_watched(&self, node: &Text) -> bool {
        node.starts_with("cp-") || !self.done.contains(node) || self.is_last_done(node)
    }

    /// What is wrong with the node, if the run could know of it at that moment.
    fn knowable_fault(&self, cluster: &Cluster, node: &Text, at: Moment) -> Option<String> {
        let machine = cluster.machines.get(node).filter(|_| is_bad(cluster, node))?;
        let shows = |since: u64| at.seen_to >= since || (self.is_watched(node) && at.second >= since + VIEW_LASTS);
        let failing = || {
            let here = cluster.lives.iter().filter(|life| life.node == *node && life.phase != Phase::Stopping);
            here.filter(|life| life.temper == Temper::Sound && cluster.temper(life) != Temper::Sound)
        };
        let Some((ailment, since)) = machine.ailment else {
            let life = failing().find(|life| shows(life.crashed.unwrap_or(life.born + SLOW_START)))?;
            return Some(format!("{} has been failing on {node} since {}", life.key, life.born));
        };
        let is_knowable = match ailment {
            Ailment::Traffic(_) if machine.stepped.is_some_and(|at| since >= at + SOAKED_FROM) => false,
            Ailment::Tainted => shows(since) && (self.is_last_done(node) || !self.done.contains(node)),
            Ailment::OldVersion => shows(since) && self.is_last_done(node),
            // A node is not done before its pods have served and it has been probed, so these get no time.
            Ailment::Traffic(_) | Ailment::NoNewPods => at.second > since,
            Ailment::Daemon(..) if Some(since) <= machine.stepped => at.second > since,
            Ailment::Daemon(..) => failing().any(|life| life.crashed.is_some_and(shows)),
            Ailment::DiskPressure => shows(since),
            Ailment::DeadKubelet => {
                let heard = self.heard.get(&(at.operator, node.clone())).filter(|heard| heard.0 == machine.renewed);
                let quiet_from = heard.map_or(u64::MAX, |heard| heard.1).min(machine.renewed + SILENT_FROM);
                (self.is_watched(node) && at.second >= quiet_from + SILENT_FROM) || machine.lost_at.is_some_and(shows)
            }
        };
        is_knowable.then(|| format!("{node} has had {ailment:?} since {since}"))
    }

    /// Traffic that broke after the node's soak, which stops the next cordon.
    fn late_traffic(&self, cluster: &Cluster, at: Moment) -> Option<String> {
        cluster.machines.iter().find_map(|(node, machine)| {
            let (Ailment::Traffic(check), since) = machine.ailment? else { return None };
            let is_known = self.unreached.contains(&(at.operator, node.clone()))
                || (self.is_last_done(node) && at.second >= since + PROBE_LASTS);
            is_known.then(|| format!("pods on {node} have not reached {check} since {since}"))
        })
    }

    /// What is wrong on no one node that is still there.
    fn cluster_fault(&self, cluster: &Cluster, at: Moment) -> Option<String> {
        let has_crashed =
            |life: &Life| life.crashed.is_some_and(|since| at.seen_to > since) && cluster.temper(life) != Temper::Sound;
        let mut clients = cluster.lives.iter().filter(|life| life.app == "client");
        if cluster.night.fault == Some(Fault::Client) && clients.all(has_crashed) {
            return Some("the new API server's clients crash".into());
        }
        if cluster.course.failed_runs.get(1).is_some_and(|since| at.seen_to > *since) {
            return Some("a CronJob has failed twice on upgraded nodes".into());
        }
        if cluster.course.reaped.get(1).is_some_and(|since| at.seen_to > *since) {
            return Some("two upgraded nodes in a row were deleted".into());
        }
        cluster.course.everywhere.map(|check| format!("no pod can reach {check}"))
    }

    pub fn check_harm(&mut self, cluster: &Cluster, harm: Harm, node: &Text, at: Moment) {
        assert!(self.approved.contains(node), "rule 2: {harm:?} on {node}, unapproved");
        // When every node has lost its traffic, one whose step has run is the first suspect, and is not drained.
        let is_isolation = harm == Harm::Cordon && cluster.course.everywhere.is_some() && cluster.is_upgraded(node);
        let has_failed_runs = || cluster.lives.iter().any(|life| life.node == *node && life.phase == Phase::Failed);
        let is_isolation = is_isolation || (harm == Harm::Cordon && has_failed_runs());
        let is_repair = is_bad(cluster, node) || is_isolation || self.being_repaired.contains(node);
        if harm == Harm::Step {
            self.check_step(cluster, node);
        }
        if !self.being_repaired.contains(node) {
            if let Some(why) = cluster.obstacle_to(harm, node, at) {
                panic!("{harm:?} on {node} at {}, though {why}", at.second);
            }
            let is_open = |other: &&Node| other.role() == Role::Worker && !other.is_cordoned();
            let is_last_worker = cluster.state.nodes.iter().filter(is_open).map(Node::name).eq([node]);
            let is_spared =
                cluster.night.fault == Some(Fault::LastWorker) && harm == Harm::Cordon && is_bad(cluster, node);
            assert!(!(is_spared && is_last_worker), "the last worker in service is cordoned for failing pods");
        }
        if is_repair {
            return;
        }
        assert!(
            harm != Harm::Step || !is_job_untried(cluster, node),
            "the step of {node} began before its Job was tried"
        );
        let on_a_node = || cluster.machines.keys().find_map(|other| self.knowable_fault(cluster, other, at));
        let everywhere = self.cluster_fault(cluster, at);
        let late = self.late_traffic(cluster, at).filter(|_| harm == Harm::Cordon);
        // The drain is the test of a workload, so only the step has to wait for its result.
        // A Job's replacement or a slow crash comes late, when the fresh read of the drained node no longer vouches for
        // it.
        let shows_late = matches!(cluster.night.fault, Some(Fault::Workload(app, it)) if app == "etl" || it.is_slow());
        let known_to = if shows_late { at.seen_to } else { at.second };
        let unfit = cluster.course.unfit.iter().find(|(_, since)| harm == Harm::Step && **since < known_to);
        let unfit = unfit.map(|(other, since)| format!("a workload has not worked on {other} since {since}"));
        if let Some(fault) = on_a_node().or(everywhere).or(late).or(unfit) {
            panic!("a second node is harmed: {harm:?} on {node} at {}, though {fault}", at.second);
        }
    }

    fn check_step(&mut self, cluster: &Cluster, name: &Text) {
        let Some(node) = cluster.state.node(name) else { return };
        assert!(node.role() != Role::Worker || cluster.servers_are_upgraded(), "rule 3: {name} before a server");
        assert_eq!(cluster.steps_running(), 0, "rule 4: two steps at once");
        assert!(node.is_cordoned(), "the step of {name} began while it was in service");
        let stays =
            |pod: &Pod| pod.is_daemon() || pod.is_static() || pod.is_finished() || pod.spec.tolerates(&Taint::cordon());
        let is_empty = cluster.state.pods_on(name).all(stays);
        let cannot_be_drained = self.being_repaired.contains(name) && self.ever_bad.contains(name);
        assert!(is_empty || cannot_be_drained, "the step of {name} began before its drain ended");
        let allowance = self.allowance.entry(name.clone()).or_default();
        *allowance = allowance.checked_sub(1).unwrap_or_else(|| panic!("the step of {name} ran unasked"));
        self.begun.insert(name.clone());
    }

    pub fn check_uncordon(&mut self, cluster: &Cluster, node: &Text) {
        let machine = &cluster.machines[node];
        if let Some((ailment, since)) = machine.ailment.filter(|_| is_bad(cluster, node)) {
            assert!(
                Some(since) > machine.stepped || machine.stepped.is_none(),
                "{node} is uncordoned with {ailment:?}"
            );
        }
        self.note_soak_ends(node, cluster.second + SOAK);
    }

    pub fn note_soak_ends(&mut self, node: &Text, not_before: u64) {
        let ends = self.soak_ends.entry(node.clone()).or_default();
        *ends = not_before.max(*ends);
    }

    pub fn check_event(&mut self, cluster: &Cluster, what: &EventKind, node: Option<&Text>, at: Moment) {
        match (what, node) {
            (EventKind::Held { hold }, _) => {
                assert!(!cluster.night.is_harmless(), "held without reason: {}", hold.title);
            }
            (EventKind::Approved { .. }, Some(node)) => {
                assert!(cluster.api_is_up(), "rule 9: approved on stale data");
                self.approved.insert(node.clone());
                self.allowance.insert(node.clone(), 1);
                self.being_repaired.remove(node);
            }
            (EventKind::Decided { decision, .. }, Some(node)) => {
                if decision.starts_with("retry") {
                    self.allowance.insert(node.clone(), 1);
                }
                if (decision.starts_with("retry") || decision.starts_with("roll")) && self.begun.contains(node) {
                    self.being_repaired.insert(node.clone());
                }
            }
            (EventKind::StepDone { .. }, Some(node)) => self.check_done(cluster, node, at),
            _ => {}
        }
    }

    fn check_done(&mut self, cluster: &Cluster, node: &Text, at: Moment) {
        self.done.insert(node.clone());
        self.last_done = Some(node.clone());
        let Some(machine) = cluster.machines.get(node) else { return };
        let has_just_gone_back =
            matches!(machine.ailment, Some((Ailment::OldVersion, since)) if at.second < since + VIEW_LASTS);
        assert!(
            cluster.course.short_since_drain_of.as_ref() != Some(node),
            "{node} is called done without its pods back"
        );
        assert!(cluster.is_upgraded(node) || has_just_gone_back, "rule 6: {node} is called done at the old version");
        let soak_ends = machine.stepped.map(|at| at + SOAK).max(self.soak_ends.get(node).copied());
        assert!(Some(machine.renewed) >= soak_ends, "{node} is called done with no renewal after its soak");
        if let Some(fault) = self.knowable_fault(cluster, node, at) {
            panic!("a bad node is called done at {}: {fault}", at.second);
        }
    }

    /// What must hold after every change.
    pub fn check(&mut self, cluster: &Cluster) {
        let state = &cluster.state;
        let ours = state.nodes.iter().filter(|node| node.is_cordoned() && Mark::Cordon.is_ours(node));
        assert!(ours.count() <= 1, "rule 4: two nodes out");
        let may_die_with_a_node =
            matches!(cluster.night.fault, Some(Fault::Node { ailment: Ailment::DeadKubelet, .. }))
                && cluster.course.struck.is_some()
                || matches!(cluster.night.fault, Some(Fault::Reaped(_)));
        let serves = cluster.lives.iter().any(|life| life.app == "web" && life.phase == Phase::Ready);
        assert!(serves || may_die_with_a_node, "rule 5: no replica ready");
        for theirs in cluster.untouched.nodes.iter().filter(|node| node.is_cordoned()) {
            assert!(state.node(theirs.name()).unwrap().is_cordoned(), "rule 8: another's cordon was taken off");
        }
        self.ever_bad.extend(cluster.machines.keys().filter(|node| is_bad(cluster, node)).cloned());
    }

    pub fn check_the_end(&self, cluster: &mut Cluster, ending: &Ending) {
        // What a fault has set on a node is not the run's trace.
        cluster.repair();
        if *ending == Ending::Finished {
            let behind = cluster.untouched.nodes.iter().find(|node| !cluster.is_upgraded(node.name()));
            assert!(behind.is_none(), "the run finished with a node left behind");
        } else {
            assert!(cluster.night.abandon, "the run ended so: {ending}");
            // Giving up never puts a bad node back.
            self.ever_bad.iter().chain(&cluster.denounced()).for_each(|node| cluster.mark(node, Mark::Cordon, false));
        }
        let marks = |state: &Snapshot| -> Vec<_> {
            let nodes = state.nodes.iter().filter(|node| cluster.untouched.node(node.name()).is_some());
            let nodes = nodes.map(|node| (&node.metadata, Some(node.spec.clone())));
            let all = nodes.chain(state.daemon_sets.iter().map(|set| (&set.metadata, None)));
            all.map(|(Meta { labels, annotations, .. }, spec)| (labels.clone(), annotations.clone(), spec)).collect()
        };
        let is_marked = cluster.state.nodes.iter().any(|node| Mark::ALL.iter().any(|mark| mark.is_ours(node)));
        assert!(!is_marked, "rule 8: the run left a mark");
        assert!(
            marks(&cluster.state) == marks(&cluster.untouched),
            "rule 8: a trace is left, or another's change undone"
        );
    }
}
