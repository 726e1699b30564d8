//! Hops, node order, drain verdicts and the forecast. The preview and the run call the same functions.

mod erased;
mod forecast;
mod hints;
mod hops;
mod jobs;
mod node_versions;
mod order;
mod order_rule;
mod pdb;
mod reliefs;
mod resolved_findings;
mod target;
#[cfg(test)]
mod tests;
mod types;
mod verdict;

pub use erased::{erased_with, list_erased};
pub use forecast::{fits_elsewhere, forecast_in_turn, forecast_node, make, place, requested_on};
pub use hints::{last_node_behind, proposes_no_drain};
pub use hops::{rest_of_hop, route, workers_once_saves};
pub use order_rule::permits;
pub use pdb::{EvictionAnswer, eviction, pdb_status};
pub use reliefs::Eased;
pub use resolved_findings::review;
pub use target::resolve;
pub use types::*;
pub use verdict::verdict;
