//! Keeping the evidence up with the cluster, and the record up with the evidence.

use std::time::Duration;

use super::Turn;
use crate::checks::{FaultKey, disruptors};
use crate::model::Pod;
use crate::plan::{self, Outcome};
use crate::run::FailureOutcome;
use crate::run::engine::evidence::Blocked;
use crate::run::engine::judge::{cron_jobs, healing, probation, proof};
use crate::run::engine::node_facts::{self, HEALED_AFTER};
use crate::run::engine::{FailedRuns, StepProgress, StepState};

/// What reads the whole cluster is done no more often.
const PACE: Duration = Duration::from_secs(1);

impl Turn<'_> {
    pub(super) fn observe(&mut self) {
        let was_frozen = self.memory.clocks.tick(self.world.clock, self.world.link);
        self.memory.evidence.now = self.world.clock;
        if was_frozen || !self.live() {
            self.memory.evidence.forget();
            self.memory.state.steady = None;
        }
        if !self.live() {
            self.memory.evidence.step.was_disrupted |= self.record.current.is_some();
            return;
        }
        self.follow_pods();
        self.follow_faults();
        self.follow_step();
        self.follow_last_node();
        if self.memory.healed_at.is_none_or(|at| self.world.clock >= at + PACE) {
            self.memory.healed_at = Some(self.world.clock);
            self.heal();
            self.record.hop.on_probation = probation::workloads(&self.inputs().for_judge());
            self.follow_cron_jobs();
        }
    }

    fn follow_pods(&mut self) {
        let snapshot = self.world.snapshot;
        let nodes = self.record.current.iter().chain(&self.record.last).filter_map(StepProgress::subject);
        let carried = self.record.current.iter().flat_map(|current| &current.before.workloads);
        let moved =
            carried.chain(&self.record.moved).flat_map(|carried| node_facts::replicas(snapshot, &carried.workload));
        let pods = nodes.flat_map(|node| snapshot.pods_on(node)).chain(moved).collect();
        self.memory.evidence.pods.set_time(self.world.clock, snapshot, self.world.policy.soak);
        let to = self.record.hop.to.as_ref();
        let is_on_upgraded = |pod: &Pod| {
            pod.node().and_then(|name| snapshot.node(name)).is_some_and(|node| to.is_none_or(|to| node.is_at(to)))
        };
        self.memory.evidence.pods.follow(snapshot, pods, is_on_upgraded);
    }

    fn follow_faults(&mut self) {
        let worse = healing::worse_faults(&self.inputs().for_judge());
        let (known, now) = (&mut self.memory.evidence.worse_since, self.world.clock);
        *known = worse.into_iter().map(|key| (key.clone(), known.get(&key).copied().unwrap_or(now))).collect();
    }

    fn follow_step(&mut self) {
        let Some(current) = &self.record.current else { return };
        let case = self.inputs().for_judge();
        let is_stranded =
            |workload| node_facts::replicas(case.snapshot, workload).into_iter().any(node_facts::is_unschedulable);
        let is_disrupted = current.before.workloads.iter().any(|it| case.is_down(it) && is_stranded(&it.workload));
        let has_downtime = current.before.workloads.iter().any(|carried| case.is_in_transit(carried));
        let is_whole = |carried: &&_| matches!(case.headcount(carried), (back, wanted) if back >= wanted);
        let judged = current.before.workloads.iter().filter(|_| current.has_reached(StepState::Recover));
        let back: Vec<_> = judged.filter(is_whole).map(|carried| carried.workload.clone()).collect();
        let on_trial =
            current.before.workloads.iter().filter(|carried| !current.acted && case.on_trial(carried).is_some());
        let tried: Vec<_> = on_trial.map(|carried| carried.workload.clone()).collect();
        let shows_proof = current.acted && !matches!(current.at, StepState::Task(_)) && proof::is_shown(&case, current);
        let is_ready = current.subject().and_then(|name| case.snapshot.node(name)).is_none_or(|node| node.is_ready());

        let step = &mut self.memory.evidence.step;
        step.was_disrupted |= is_disrupted;
        if has_downtime {
            let now = self.world.clock;
            step.downtime.get_or_insert(now..now).end = now;
        }
        step.back.extend(back);
        step.tried.extend(tried);
        step.unready_since = step.unready_since.or(Some(self.world.clock)).filter(|_| !is_ready);
        self.edit_current(|current| current.saw_proof |= shows_proof);
    }

    fn follow_cron_jobs(&mut self) {
        if !self.world.snapshot.jobs.is_complete() {
            return;
        }
        let runs = cron_jobs::failed_runs(&self.inputs().for_judge());
        let failures = |runs: &[FailedRuns]| runs.iter().map(|runs| runs.failures).sum::<usize>();
        if failures(&runs) > failures(&self.record.hop.failed_runs) {
            self.memory.evidence.cron_job_failed_at = self.world.clock;
        }
        self.record.hop.failed_runs = runs;
    }

    fn follow_last_node(&mut self) {
        let Some(name) = self.record.last.as_ref().and_then(StepProgress::subject).cloned() else { return };
        match self.world.snapshot.node(&name) {
            Some(node) if disruptors::taken_by(node).is_none() => return,
            // A node that has just been drained is the first that an autoscaler removes.
            Some(_) => self.note_that_the_last_has_lasted(),
            None => self.record.hop.lost.push(name),
        }
        self.record.last = None;
    }

    /// What has healed is no longer excused, and so holds the run if it breaks again.
    fn heal(&mut self) {
        let (case, now) = (self.inputs().for_judge(), self.world.clock);
        let (baseline, evidence) = (&self.record.baseline, &self.memory.evidence);
        let shortfalls: Vec<usize> = baseline.shortfalls().iter().map(|it| healing::still_short(&case, it)).collect();
        let milder = healing::milder_faults(&case);
        let since = |key| evidence.better_since.get(key).copied().unwrap_or(now);
        let better_since = milder.iter().map(|(key, _)| (key.clone(), since(key))).collect();
        // A PDB that the run has eased is as strict again afterwards.
        let is_eased = |key: &FaultKey| self.record.request.reliefs.iter().any(|it| it.pdb == key.subject.key());
        let has_healed = |key| now >= since(key) + HEALED_AFTER && !healing::may_relapse(&case, key) && !is_eased(key);
        let healed: Vec<_> = milder.iter().filter(|(key, _)| has_healed(key)).cloned().collect();
        let down = baseline.down.iter().filter(|name| !healing::is_up_again(&case, name)).cloned().collect();
        let suspicions =
            self.record.hop.suspicions.iter().filter(|it| !healing::is_cleared(&case, it)).cloned().collect();

        self.memory.evidence.better_since = better_since;
        self.record.hop.suspicions = suspicions;
        let (snapshot, baseline) = (self.world.snapshot, &mut self.record.baseline);
        baseline.down = down;
        baseline.lower_shortfalls(shortfalls);
        healed.iter().for_each(|(key, severity)| baseline.lower_fault(key, *severity));
        baseline.out_of_service.retain(|name| snapshot.node(name).is_some_and(node_facts::is_taken_out));
        if !snapshot.custom.is_empty() && snapshot.custom.values().all(|table| table.is_complete()) {
            baseline.lower_storage(self.world.storage);
        }
        for failed in self.record.failed_nodes.iter_mut().filter(|failed| snapshot.node(&failed.node).is_none()) {
            failed.since = FailureOutcome::Deleted;
        }
    }

    /// Finds out, before anything is evicted, whether the drain can finish.
    pub(super) fn forecast_drain(&mut self) {
        let (step, now) = (&self.memory.evidence.step, self.world.clock);
        let is_ahead = |current: &&StepProgress| {
            current.drains()
                && matches!(current.at, StepState::Preconditions | StepState::Cordon | StepState::Drain)
                && self.live()
        };
        let Some(current) = self.record.current.as_ref().filter(is_ahead).filter(|_| step.evicted.is_empty()) else {
            self.memory.evidence.step.blocked = None;
            return;
        };
        if step.blocked.as_ref().is_some_and(|blocked| now < blocked.made + PACE) {
            return;
        }
        let snapshot = self.world.snapshot;
        let mut doubtful = self.inputs().for_judge().pods_to_evict(current);
        doubtful.retain(|(pod, _)| pod.is_terminating() || snapshot.pdbs_of(pod).next().is_some());
        let node = current.own_node(snapshot).filter(|_| !doubtful.is_empty());
        let options = current.drain_options(&self.record.request.drain);
        let mut pods = node.map(|node| plan::forecast_node(snapshot, node, &options).pods).unwrap_or_default();
        pods.retain(|it| {
            let is_it = |(pod, _): &(&Pod, _)| pod.metadata.namespace == it.namespace && pod.metadata.name == it.name;
            it.outcome == Outcome::Blocked && doubtful.iter().any(is_it)
        });
        let since =
            step.blocked.as_ref().filter(|earlier| !earlier.pods.is_empty()).map_or(now, |earlier| earlier.since);
        self.memory.evidence.step.blocked = Some(Blocked { made: now, since, pods });
    }
}
