//! What approving the next workers will cost, as the prompt for their number lists it.

use crate::console::derived::costs::{self, Cost};
use crate::console::facts::Facts;
use crate::console::lookups::Lookup;
use crate::console::panes::forecast;
use crate::console::panes::wording::{self, GOOD, UNKNOWN};
use crate::console::theme::Tone;
use crate::console::widgets::Page;
use crate::model::Role;
use crate::model::text::{count, some_of};

/// It returns whether they are known yet.
pub fn list_costs(facts: &Facts, question: u64, workers: u32, page: &mut Page) -> bool {
    let Some(rest) = facts.lookups.forecasts(&Lookup::RestOfRun(question)) else {
        page.text(Tone::Muted, "Forecasting their drains…");
        return false;
    };
    let nodes = Vec::from_iter(rest.iter().filter(|node| node.role == Role::Worker).take(workers as usize));
    let mut costs = costs::costs(nodes.iter().copied(), |_, _| false);
    costs.retain(|cost, _| !matches!(cost, Cost::Slow(_)));
    let names = some_of(nodes.iter().map(|node| facts.node_name(&node.name, 24)), 2);
    page.text(Tone::Heading, format!("{}: {names}", count(nodes.len(), "worker")));
    match wording::unchecked(&facts.view) {
        Some(why) => page.item(UNKNOWN, format!("Unknown: {why}.")),
        None if costs.is_empty() => page.item(GOOD, "No workload goes down, and no data is lost."),
        None => {}
    }
    for (cost, workloads) in &costs {
        let (sign, what) = forecast::cost(cost);
        page.item(sign, format!("{}: {what}", some_of(workloads.keys(), usize::MAX)));
    }
    if costs.keys().any(|cost| matches!(cost, Cost::Loss { .. })) {
        page.text(Tone::Muted, "A loss that is not yet agreed to is asked about at its node.");
    }
    true
}
