//! Runs the families of check, and again only those whose inputs have changed.

use std::time::Duration;

use super::context::Context;
use super::families::{FAMILIES, Family};
use super::observation::Observation;
use super::{Diagnosis, Settings, fold};
use crate::model::{ApiServer, Distribution, Snapshot, Timestamp, Version};

/// Many rules depend on age, and those are trusted for no longer than this, by the cluster's clock.
const SHELF_LIFE: Duration = Duration::from_secs(10);
/// A family may glance at a kind that it does not list, as at a Plan for a sign of Rancher.
const START_OVER: Duration = Duration::from_secs(60);

/// [`super::diagnose`] for successive snapshots of one cluster.
#[derive(Default)]
pub struct Checker {
    last: Option<Last>,
}

struct Last {
    snapshot: Snapshot,
    premises: Premises,
    /// When every family last ran.
    begun: Timestamp,
    /// When every family that depends on time last ran.
    as_of: Timestamp,
    outcomes: Vec<Outcome>,
    diagnosis: Diagnosis,
}

/// What one family found.
struct Outcome {
    observations: Vec<Observation>,
    depends_on_time: bool,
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
        let age = |then| snapshot.now.duration_since(then).unsigned_abs();
        let last = self.last.take().filter(|last| {
            last.premises == premises && age(last.begun) < START_OVER && same_readings(&last.snapshot, snapshot)
        });
        let run = |family: &Family| {
            let observations = family.run(&cx);
            Outcome { observations, depends_on_time: cx.now.was_read() }
        };
        let fold = |outcomes: &[Outcome]| {
            let observations = outcomes.iter().flat_map(|outcome| &outcome.observations);
            fold::diagnosis(observations.collect(), &settings.waivers, snapshot.now)
        };
        let last = match last {
            Some(mut last) => {
                let has_aged = age(last.as_of) >= SHELF_LIFE;
                let mut ran = false;
                for (family, outcome) in FAMILIES.iter().zip(&mut last.outcomes) {
                    if (has_aged && outcome.depends_on_time) || !same_tables(family, &last.snapshot, snapshot) {
                        (*outcome, ran) = (run(family), true);
                    }
                }
                // A waiver may have run out.
                if ran || has_aged {
                    last.diagnosis = fold(&last.outcomes);
                }
                Last { snapshot: snapshot.clone(), as_of: if has_aged { snapshot.now } else { last.as_of }, ..last }
            }
            None => {
                let outcomes: Vec<_> = FAMILIES.iter().map(run).collect();
                let (now, diagnosis) = (snapshot.now, fold(&outcomes));
                Last { snapshot: snapshot.clone(), premises, begun: now, as_of: now, diagnosis, outcomes }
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
        before.state == now.state && before.hidden == now.hidden && before.undecodable == now.undecodable
    };
    let custom = |snapshot: &Snapshot| snapshot.custom.values().map(|table| table.status.clone()).collect::<Vec<_>>();
    crate::model::Kind::ALL.iter().all(same_state)
        && before.failing_readyz == now.failing_readyz
        && before.deprecated_calls == now.deprecated_calls
        && before.helm_releases == now.helm_releases
        && before.logs == now.logs
        && before.gaps == now.gaps
        && custom(before) == custom(now)
}
