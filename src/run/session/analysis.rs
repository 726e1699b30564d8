//! The latest look at the cluster, and its diagnosis.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::proposal::Proposer;
use crate::checks::{self, Diagnosis, UnhealthyStorage};
use crate::cluster::{Cluster, ConnectionState};
use crate::drivers;
use crate::model::{Snapshot, Version};
use crate::run::Settings;
use crate::run::engine::{ExpectedResolution, Record};

/// Some rules depend on age, so they run again even when nothing changes.
const AT_LEAST_EVERY: Duration = Duration::from_secs(5);
const AT_MOST_EVERY: Duration = Duration::from_millis(200);

/// What the checks are asked.
#[derive(Clone, Default, PartialEq)]
pub(super) struct AnalysisInputs {
    settings: checks::Settings,
    target: Option<Version>,
    drivers: drivers::Settings,
    rolling: bool,
    to_resolve: Vec<ExpectedResolution>,
}

impl AnalysisInputs {
    pub fn of(settings: &Settings, record: Option<&Record>, proposer: Option<&Proposer>) -> Self {
        let mut inputs =
            Self { settings: settings.checks.clone(), drivers: settings.drivers.clone(), ..Self::default() };
        inputs.settings.waivers.extend(settings.policy.waivers.iter().cloned());
        if let Some(record) = record {
            inputs.settings.waivers.extend(record.waivers.iter().cloned());
            inputs.target.clone_from(&record.request.target);
            inputs.rolling = record.request.target.is_none();
            inputs.drivers.driver = record.driver.clone().try_into().ok().or(settings.drivers.driver);
            inputs.to_resolve.clone_from(&record.hop.to_resolve);
        }
        if let Some(proposer) = proposer {
            inputs.settings.waivers.extend(proposer.waivers.iter().cloned());
            inputs.target.clone_from(&proposer.request.target);
            inputs.rolling = proposer.is_rolling();
            inputs.to_resolve = proposer.to_resolve();
        }
        inputs
    }
}

pub(super) struct Analysis {
    pub snapshot: Snapshot,
    pub link: ConnectionState,
    /// It may be a moment older than the snapshot, except when a command is being obeyed.
    pub diagnosis: Arc<Diagnosis>,
    pub storage: Vec<UnhealthyStorage>,
    /// Rises with each diagnosis of a changed cluster.
    pub round: u64,

    checker: checks::Checker,
    inputs: AnalysisInputs,
    diagnosed: Option<(Instant, u64)>,
    /// Keeps the checks to a fifth of a core, however large the cluster.
    pause: Duration,
}

impl Analysis {
    pub fn new(snapshot: Snapshot) -> Self {
        Self {
            snapshot,
            link: ConnectionState::Connecting,
            diagnosis: Arc::default(),
            storage: Vec::new(),
            round: 0,
            checker: checks::Checker::default(),
            inputs: AnalysisInputs::default(),
            diagnosed: None,
            pause: AT_MOST_EVERY,
        }
    }

    pub fn look_again(&mut self, cluster: &Cluster) {
        // In this order, so that a snapshot is never older than the link that vouches for it.
        self.link = cluster.link();
        self.snapshot = cluster.snapshot();
    }

    pub fn is_behind(&self) -> bool {
        self.diagnosed.is_none_or(|(_, revision)| revision != self.snapshot.revision())
    }

    pub fn refresh(&mut self, inputs: AnalysisInputs, at_once: bool) {
        let age = self.diagnosed.map_or(Duration::MAX, |(at, _)| at.elapsed());
        let changed = inputs != self.inputs || (self.is_behind() && (at_once || age >= self.pause));
        if !changed && age < AT_LEAST_EVERY.max(self.pause) {
            return;
        }
        let started = std::time::Instant::now();
        let replaces_nodes = drivers::replaces_nodes(&self.snapshot, &inputs.drivers, inputs.rolling);
        let told = checks::CheckInputs { settings: &inputs.settings, target: inputs.target.as_ref(), replaces_nodes };
        let mut diagnosis = self.checker.diagnose(&self.snapshot, told);
        for finding in &mut diagnosis.findings {
            finding.resolved_by_upgrade |= inputs.to_resolve.iter().any(|expected| expected.is(finding));
        }
        self.storage = checks::unhealthy_storage(&self.snapshot, &inputs.settings);
        if *self.diagnosis != diagnosis {
            self.diagnosis = Arc::new(diagnosis);
            self.round += 1;
        }
        self.round += u64::from(changed);
        self.pause = (started.elapsed() * 4).max(AT_MOST_EVERY);
        self.inputs = inputs;
        self.diagnosed = Some((Instant::now(), self.snapshot.revision()));
    }
}
