//! Runs the families of check, and again only those whose inputs have changed.

use std::time::Duration;

use super::context::Context;
use super::families::{FAMILIES, Family};
use super::observation::Observation;
use super::{Diagnosis, Settings, fold};
use crate::model::{ApiServer, Distribution, Snapshot, Timestamp, Version};

/// Many rules depend on age, so nothing is trusted for longer than this, by the cluster's clock.
const SHELF_LIFE: Duration = Duration::from_secs(10);

/// [`super::diagnose`] for successive snapshots of one cluster.
#[derive(Default)]
pub struct Checker {
    last: Option<Last>,
}

struct Last {
    snapshot: Snapshot,
    premises: Premises,
    /// When every family last ran.
    all_ran_at: Timestamp,
    observations: Vec<Vec<Observation>>,
    diagnosis: Diagnosis,
}

/// What any family may read, beside its tables.
#[derive(PartialEq)]
struct Premises {
    settings: Settings,
    target: Option<String>,
    distribution: Distribution,
    api_servers: Vec<ApiServer>,
    mid_run: bool,
}

impl Checker {
    pub fn diagnose(&mut self, snapshot: &Snapshot, settings: &Settings, target: Option<&Version>) -> Diagnosis {
        let cx = Context::new(snapshot, settings, target);
        let premises = Premises {
            settings: settings.clone(),
            target: target.map(Version::to_string),
            distribution: cx.distribution,
            api_servers: cx.api_servers.clone(),
            mid_run: cx.mid_run,
        };
        let usable = self.last.take().filter(|last| {
            last.premises == premises
                && snapshot.now.duration_since(last.all_ran_at).unsigned_abs() < SHELF_LIFE
                && same_readings(&last.snapshot, snapshot)
        });
        let fold = |observations: &[Vec<Observation>]| {
            fold::diagnosis(observations.iter().flatten().collect(), &settings.waivers, snapshot.now)
        };
        let last = match usable {
            Some(mut last) => {
                let mut ran = false;
                for (family, observations) in FAMILIES.iter().zip(&mut last.observations) {
                    if !same_tables(family, &last.snapshot, snapshot) {
                        *observations = family.run(&cx);
                        ran = true;
                    }
                }
                if ran {
                    last.diagnosis = fold(&last.observations);
                }
                Last { snapshot: snapshot.clone(), ..last }
            }
            None => {
                let observations: Vec<_> = FAMILIES.iter().map(|family| family.run(&cx)).collect();
                let diagnosis = fold(&observations);
                Last { snapshot: snapshot.clone(), premises, all_ran_at: snapshot.now, observations, diagnosis }
            }
        };
        self.last.insert(last).diagnosis.clone()
    }
}

fn same_tables(family: &Family, before: &Snapshot, now: &Snapshot) -> bool {
    family.reads.iter().all(|kind| before.status(*kind).revision == now.status(*kind).revision)
}

/// Compares what changes too seldom to be worth telling apart by family.
fn same_readings(before: &Snapshot, now: &Snapshot) -> bool {
    let same_state = |kind: &crate::model::Kind| {
        let (before, now) = (before.status(*kind), now.status(*kind));
        before.state == now.state && before.undecodable == now.undecodable
    };
    let custom = |snapshot: &Snapshot| snapshot.custom.values().map(|table| table.status.clone()).collect::<Vec<_>>();
    crate::model::Kind::ALL.iter().all(same_state)
        && before.failing_readyz == now.failing_readyz
        && before.deprecated_calls == now.deprecated_calls
        && before.helm_releases == now.helm_releases
        && before.logs == now.logs
        && custom(before) == custom(now)
}
