//! What the Plan screen says of a proposal, the most severe first.

use std::collections::BTreeMap;

use super::order::Order;
use super::rows::{Fold, Item, Rows};
use crate::checks::add_ons::{Support, data_age};
use crate::checks::{Remedy, Severity};
use crate::console::derived::costs::Cost;
use crate::console::derived::plan_summary::PlanSummary;
use crate::console::facts::Facts;
use crate::console::keys::KeyAction;
use crate::console::panes::wording::{self, DANGER, GOOD, WARNING, signed};
use crate::console::panes::{add_on, finding, forecast};
use crate::console::theme::Tone;
use crate::console::widgets::{Line, shorten, width};
use crate::model::text::{count, some_of};
use crate::model::{ObjectRef, Text};
use crate::plan::DrainMode;
use crate::run::{Amendment, Ending, PlanChanges, ProbePlan, Proposal};

/// So many like rows are folded into one.
const FOLDED_FROM: usize = 4;

pub fn route(facts: &Facts, proposal: &Proposal) -> Line {
    match (&proposal.target, facts.derived.fleet.kubelet_versions().min()) {
        (Some(to), Some(from)) if from < to => Line::of(Tone::Plain, format!("{from} → ")).then(Tone::Heading, to),
        (Some(to), _) => Line::of(Tone::Heading, to),
        (None, _) => Line::of(Tone::Plain, "a roll, with no change of version"),
    }
}

pub fn add_rows(order: &Order, rows: &mut Rows) {
    let (facts, proposal) = (order.facts, &*order.summary.proposal);
    summary(facts, proposal, rows);
    listed_findings(facts, proposal, rows, |severity| severity > Severity::Info, "Findings");
    costs(facts, order.summary, rows);
    options(proposal, rows);
    add_ons(facts, rows);
    order.add_rows(rows);
    left_out(&proposal.left_out, rows);
    listed_findings(facts, proposal, rows, |severity| severity == Severity::Info, "Worth knowing");
    rows.heading("What the forecast cannot see");
    proposal.plan.limits.iter().for_each(|limit| rows.block(None, |page| page.item((Tone::Muted, "·"), limit)));
}

fn summary(facts: &Facts, proposal: &Proposal, rows: &mut Rows) {
    if let Some(run) = facts.view.run.as_ref().filter(|run| run.ending == Some(Ending::HopDone)) {
        let reached = run.to.as_ref().map(|to| format!(" to {to}")).unwrap_or_default();
        rows.block(None, |page| page.item(GOOD, format!("The hop{reached} is done. The next needs arming.")));
    }
    let hops = &proposal.plan.hops;
    let Some(first) = hops.first() else {
        return rows.block(None, |page| page.item(GOOD, "There is nothing to do: no node is left to upgrade."));
    };
    proposal.obstacles.iter().for_each(|obstacle| rows.block(None, |page| page.item(DANGER, obstacle)));
    proposal.approved_plan.iter().for_each(|changes| since_approval(changes, rows));
    if !rows.all.is_empty() {
        rows.subheading(Line::default());
    }
    let mut say = |label: &str, tone, text: String| rows.block(None, |page| page.labelled(label, tone, text));
    let size = format!("{} in {}", count(first.nodes.len(), "node"), count(proposal.steps.len(), "step"));
    if hops.len() > 1 {
        let stops = Vec::from_iter(hops.iter().filter_map(|hop| hop.to.as_ref()).map(ToString::to_string)).join(" → ");
        say("Hops", Tone::Plain, stops);
        say("First hop", Tone::Plain, format!("{size}. Each hop is armed by itself."));
    } else {
        say("Work", Tone::Plain, format!("{size}, one at a time, each on your approval"));
    }
    if !proposal.left_out.is_empty() {
        say("Left out", WARNING.0, format!("{}, listed below the order", count(proposal.left_out.len(), "worker")));
    }
    say("Scope", Tone::Plain, facts.view.scope.to_string());
    say("Version", Tone::Plain, proposal.target_source.clone().unwrap_or_default());
    say("Driver", Tone::Plain, format!("{} ({})", proposal.driver.name, proposal.driver.why.trim_end_matches('.')));
    let tone = if matches!(proposal.probe, ProbePlan::NotRun(_)) { WARNING.0 } else { Tone::Plain };
    say("Probe", tone, proposal.probe.to_string());
    rows.heading("Arming accepts");
    proposal.driver.caveats.iter().for_each(|caveat| rows.block(None, |page| page.item(WARNING, caveat)));
}

fn since_approval(changes: &PlanChanges, rows: &mut Rows) {
    let (lines, id) = (Vec::from_iter(changes.lines()), &changes.id);
    rows.block(None, |page| match lines.len() {
        0 => page.item(GOOD, format!("Nothing has changed since the approved plan {id}.")),
        changed => page
            .item(WARNING, format!("{} since the approved plan {id}. Arming accepts them.", count(changed, "change"))),
    });
    lines.iter().for_each(|line| rows.block(None, |page| page.indented(Tone::Plain, line)));
}

fn listed_findings(facts: &Facts, proposal: &Proposal, rows: &mut Rows, wanted: fn(Severity) -> bool, heading: &str) {
    rows.heading(heading);
    for finding in proposal.findings.iter().filter(|finding| wanted(finding.severity)) {
        let item = Item::Finding(finding.id.clone(), finding.objects.first().cloned());
        let is_eased = |remedy: &Remedy| {
            proposal.reliefs.iter().any(|agreed| remedy.relief().is_some_and(|it| it.pdb == agreed.pdb))
        };
        rows.block(Some(item), |page| {
            finding::item(finding, page);
            match finding.remedies.first().filter(|_| finding.severity > Severity::Info) {
                Some(_) if finding.remedies.iter().any(is_eased) => {
                    page.indented(Tone::Info, "The run gets past it: see Options.")
                }
                Some(remedy) => {
                    page.indented(Tone::Muted, format!("Tab, then {}: {}", facts.key(KeyAction::Fix), remedy.title))
                }
                None => {}
            }
        });
    }
}

/// Those that ask nothing of the operator share a row.
fn add_ons(facts: &Facts, rows: &mut Rows) {
    let all = &facts.view.diagnosis.add_ons;
    let age = data_age(all, facts.view.snapshot.now).map(|age| format!("  {age}")).unwrap_or_default();
    rows.section(Line::of(Tone::Heading, "Add-ons").muted(age), None);
    for alike in all.chunk_by(|a, b| a.support == b.support && a.support <= Support::Unknown) {
        let Some(first) = alike.first() else { continue };
        let verdict =
            if alike.len() > 1 && first.bundled_with.is_none() { first.support.to_string() } else { first.verdict() };
        rows.block(None, |page| {
            page.item(add_on::sign(first.support), format!("{}: {verdict}", some_of(alike, 8)));
            first.hops.iter().filter(|_| alike.len() == 1).for_each(|hop| page.indented(Tone::Muted, &hop.advice));
        });
    }
}

fn costs(facts: &Facts, PlanSummary { proposal, costs, .. }: &PlanSummary, rows: &mut Rows) {
    let Some(hop) = proposal.plan.hops.first() else { return };
    let unknown = wording::unchecked(&facts.view);
    let evictions = unknown.is_none().then(|| format!("  {} in all", count(proposal.plan.moves, "eviction")));
    rows.section(Line::of(Tone::Heading, "Forecast").muted(evictions.unwrap_or_default()), None);
    let outages = Vec::from_iter(hop.nodes.iter().filter_map(|node| Some((&node.name, node.outage.as_ref()?))));
    outages
        .iter()
        .for_each(|(node, outage)| rows.block(None, |page| page.item(WARNING, format!("At {node}: {outage}"))));
    if let Some(why) = unknown {
        rows.block(None, |page| page.item(wording::UNKNOWN, format!("Unknown: {why}.")));
    } else if outages.is_empty() && costs.keys().all(|cost| matches!(cost, Cost::Slow(_))) {
        rows.block(None, |page| page.item(GOOD, "No workload goes down, and no data is lost."));
    }
    costs.iter().for_each(|(kind, workloads)| cost(facts, kind, workloads, rows));
}

/// A sentence for each workload, or for many a table that folds.
fn cost(facts: &Facts, cost: &Cost, workloads: &BTreeMap<ObjectRef, Vec<Text>>, rows: &mut Rows) {
    let (sign, what) = forecast::cost(cost);
    let places = |nodes: &[Text]| some_of(nodes.iter().map(|node| facts.node_name(node, 24)), 2);
    if workloads.len() < FOLDED_FROM || rows.filter.is_on() {
        for (workload, nodes) in workloads {
            rows.block(None, |page| match cost {
                Cost::Downtime(_) | Cost::Blocked => {
                    page.item(sign, format!("{workload} at {}: {what}", places(nodes)))
                }
                Cost::Loss { .. } | Cost::Slow(_) => page.item(sign, format!("{workload} {what}")),
            });
        }
        return;
    }
    let fold = Fold::Cost(cost.clone());
    let (arrow, is_open) = (rows.arrow(&fold), rows.is_open(&fold));
    let name_width = workloads.keys().map(|it| width(&it.to_string())).max().unwrap_or(0).min(rows.width / 2);
    rows.block(Some(Item::Fold(fold)), |page| {
        let lead = signed(sign, "").join(arrow);
        page.hanging(lead, Tone::Plain, format!("{}: {what}", count(workloads.len(), "workload")));
        if !is_open {
            return page.line(Line::default().pad(4).muted(some_of(workloads.keys(), 3)));
        }
        for (workload, nodes) in workloads {
            let name = Line::default().pad(4).plain(shorten(&workload.to_string(), name_width));
            page.line(name.pad(name_width + 6).muted(places(nodes)));
        }
    });
}

fn options(proposal: &Proposal, rows: &mut Rows) {
    let offers = &proposal.offers;
    let options = [
        offers.workers_once.map(|on| {
            (on, Amendment::WorkersOnce(!on), "Take the control plane ahead, and drain each worker once".to_owned())
        }),
        offers.hold_off_others.clone().map(|(on, what)| (on, Amendment::HoldOffOthers(!on), what)),
        offers.drain.as_ref().map(|(mode, why)| {
            let on = *mode == DrainMode::None;
            (on, Amendment::Drain(if on { DrainMode::Full } else { DrainMode::None }), format!("No drain: {why}"))
        }),
    ];
    rows.heading("Options");
    let reliefs = proposal.reliefs.iter().map(|it| (true, Amendment::NoRelief(it.pdb.clone()), it.to_string()));
    for (on, change, text) in options.into_iter().flatten().chain(reliefs) {
        rows.block(Some(Item::Option(change)), |page| page.item((Tone::Accent, if on { "[x]" } else { "[ ]" }), text));
    }
}

fn left_out(names: &[Text], rows: &mut Rows) {
    let is_folded = names.len() >= FOLDED_FROM;
    let arrow = if is_folded { rows.arrow(&Fold::LeftOut) } else { Line::default() };
    let heading = arrow.then(Tone::Heading, "Left out").muted(format!("  {}", count(names.len(), "worker")));
    rows.section(heading, is_folded.then_some(Item::Fold(Fold::LeftOut)));
    if is_folded && !rows.is_open(&Fold::LeftOut) {
        return rows.keep_heading();
    }
    for name in names {
        rows.block(Some(Item::LeftOut(name.clone())), |page| page.item(WARNING, format!("{name} is left out")));
    }
}
