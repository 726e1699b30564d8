//! What a process's watches show, and what the real checks make of it.

use std::time::Duration;

use super::cluster::Cluster;
use crate::checks::{CheckInputs, Checker, Diagnosis, Settings};
use crate::cluster::ConnectionState;
use crate::model::{Snapshot, Version};
use crate::scenario_tests::operator::{NEW, seconds};

/// As in a session: some rules depend on age.
const DIAGNOSE_EVERY: u64 = 5;

pub struct View {
    pub snapshot: Snapshot,
    pub link: ConnectionState,
    pub diagnosis: Diagnosis,
    /// The last second at which it lacked nothing.
    pub seen_to: u64,
    serial: u64,
    checker: Checker,
    target: Option<Version>,
    diagnosed: u64,
}

impl View {
    /// A list is current, even where a watch would stall.
    pub fn new(cluster: &Cluster) -> Self {
        let mut view = Self {
            snapshot: cluster.state.clone(),
            link: ConnectionState::Connecting,
            diagnosis: Diagnosis::default(),
            seen_to: cluster.second,
            serial: cluster.serial,
            checker: Checker::default(),
            target: NEW.parse().ok(),
            diagnosed: 0,
        };
        view.look(cluster, false);
        view
    }

    pub fn is_current(&self, cluster: &Cluster) -> bool {
        self.serial == cluster.serial
    }

    /// A stalled watch stays open, so the link is live.
    pub fn look(&mut self, cluster: &Cluster, lags: bool) {
        self.link = match cluster.api_is_up() {
            true => ConnectionState::Live { age: Duration::ZERO },
            false => ConnectionState::Stale { age: seconds(9), why: "away".into() },
        };
        let flows = cluster.api_is_up() && cluster.second >= cluster.watches_back_at && !lags;
        let has_news = flows && !self.is_current(cluster);
        if has_news {
            self.snapshot = cluster.state.clone();
            self.serial = cluster.serial;
        }
        if self.is_current(cluster) {
            self.seen_to = cluster.second;
        }
        self.snapshot.now = cluster.state.now;
        if has_news || cluster.second >= self.diagnosed + DIAGNOSE_EVERY {
            self.diagnosis = self
                .checker
                .diagnose(&self.snapshot, CheckInputs::in_place(&Settings::default(), self.target.as_ref()));
            self.diagnosed = cluster.second;
        }
    }
}
