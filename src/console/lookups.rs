//! What a screen wants to know that no view holds, since it is slow to work out or must be asked of the server.

use std::collections::VecDeque;
use std::mem::discriminant;
use std::time::Duration;

use crate::model::time::elapsed;
use crate::model::{Event, ObjectRef, Text, Timestamp};
use crate::plan::{self, NodePlan};
use crate::run::{View, planner};

/// So many nodes' forecasts are kept, for a cursor that comes back.
const KEPT: usize = 16;
const LEAST_LIFE: Duration = Duration::from_secs(5);
/// Keeps a forecast of a cluster in churn to a fiftieth of a core.
const LIFE_PER_COST: u32 = 50;

#[derive(Clone, Debug, PartialEq)]
pub enum Lookup {
    /// What draining this node would do.
    Drain(Text),
    /// The same for the steps that are left, as at the question with this id.
    RestOfRun(u64),
    Events(ObjectRef),
}

#[derive(Debug)]
pub enum Found {
    Forecasts(Vec<NodePlan>),
    Events(Result<Vec<Event>, String>),
}

struct Known {
    lookup: Lookup,
    found: Found,
    /// Of the snapshot, when it was asked for.
    revision: u64,
    good_until: Timestamp,
}

#[derive(Default)]
pub struct Lookups {
    wanted: Vec<Lookup>,
    known: VecDeque<Known>,
    /// At most one of each kind, with the snapshot's revision.
    under_way: Vec<(Lookup, u64)>,
}

/// The answer to a lookup that needs no IO. It can take a second on a large cluster.
pub fn forecast(lookup: &Lookup, view: &View) -> Found {
    let run = view.live_run();
    Found::Forecasts(match (lookup, run) {
        (Lookup::Drain(name), _) => {
            let drain = run.map_or(&view.drain, |run| &run.drain);
            Vec::from_iter(view.snapshot.node(name).map(|node| {
                let erased = view.diagnosis.replaces_nodes.then(|| plan::erased_with(&view.snapshot, node));
                NodePlan { erased: erased.unwrap_or_default(), ..plan::forecast_node(&view.snapshot, node, drain) }
            }))
        }
        (Lookup::RestOfRun(_), Some(run)) => planner::forecast_rest(&view.snapshot, run),
        _ => Vec::new(),
    })
}

impl Lookups {
    fn get(&self, lookup: &Lookup) -> Option<&Known> {
        self.known.iter().find(|known| known.lookup == *lookup)
    }

    pub fn is_wanted(&self, lookup: &Lookup) -> bool {
        self.wanted.contains(lookup)
    }

    pub fn forecasts(&self, lookup: &Lookup) -> Option<&[NodePlan]> {
        match &self.get(lookup)?.found {
            Found::Forecasts(nodes) => Some(nodes),
            Found::Events(_) => None,
        }
    }

    pub fn events(&self, object: &ObjectRef) -> Option<&Result<Vec<Event>, String>> {
        match &self.get(&Lookup::Events(object.clone()))?.found {
            Found::Events(events) => Some(events),
            Found::Forecasts(_) => None,
        }
    }

    /// Of those that are wanted, the ones to begin now. An old answer is not kept to be shown as a new one.
    pub fn begin(&mut self, wanted: Vec<Lookup>, view: &View, now: Timestamp) -> Vec<Lookup> {
        let is_recent =
            |known: &Known| matches!(known.lookup, Lookup::Drain(_)) && elapsed(known.good_until, now).is_zero();
        self.known.retain(|known| wanted.contains(&known.lookup) || is_recent(known));
        self.wanted.clone_from(&wanted);
        let mut begun = Vec::new();
        for lookup in wanted {
            let revision = view.snapshot.revision();
            let is_good = |known: &Known| {
                now < known.good_until || (known.revision == revision && !matches!(lookup, Lookup::Events(_)))
            };
            let is_busy = self.under_way.iter().any(|(other, _)| discriminant(other) == discriminant(&lookup));
            if !is_busy && !self.get(&lookup).is_some_and(is_good) {
                self.under_way.push((lookup.clone(), revision));
                begun.push(lookup);
            }
        }
        begun
    }

    pub fn receive(&mut self, lookup: Lookup, found: Found, took: Duration, now: Timestamp) {
        let Some((_, revision)) = self.under_way.extract_if(.., |(other, _)| *other == lookup).next() else { return };
        let life = match lookup {
            Lookup::Events(_) => LEAST_LIFE,
            _ => LEAST_LIFE.max(took * LIFE_PER_COST),
        };
        self.known.retain(|known| known.lookup != lookup);
        self.known.truncate(KEPT);
        self.known.push_front(Known { lookup, found, revision, good_until: now.saturating_add(life).unwrap_or(now) });
    }
}
