//! What the Plan screen says of a proposal, the most severe first.

use std::collections::BTreeSet;

use crate::checks::{Id, Severity};
use crate::console::derived::PlanSummary;
use crate::console::facts::Facts;
use crate::console::panes::wording::{self, DANGER, GOOD, WARNING, signed};
use crate::console::panes::{approval, finding};
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page, shorten, spaced};
use crate::model::text::{count, some_of};
use crate::model::{ObjectRef, Text};
use crate::plan::{DrainMode, Hop};
use crate::run::{Amendment, Ending, ProbePlan, Proposal};

/// Of each kind of cost. Every node's own are on its row and its approval prompt.
const COSTS_LISTED: usize = 6;

/// What the cursor can be on.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// By its id and first object.
    Finding(Id, Option<ObjectRef>),
    /// With the change that switching it makes.
    Option(Amendment),
    Hop(usize),
    Node(usize, Text),
    LeftOut(Text),
}

pub enum Row {
    Text(Line, Option<Item>),
    /// There may be thousands, so its line is made only when it is in sight.
    Node {
        item: Item,
        hop: usize,
        place: usize,
        turn: usize,
    },
}

impl Row {
    pub fn item(&self) -> Option<&Item> {
        match self {
            Self::Text(_, item) => item.as_ref(),
            Self::Node { item, .. } => Some(item),
        }
    }

    pub fn line(&self, facts: &Facts, proposal: &Proposal, width: u16) -> Line {
        let (hop, place, turn) = match self {
            Self::Text(line, _) => return line.clone(),
            Self::Node { hop, place, turn, .. } => (*hop, *place, *turn),
        };
        let Some(nodes) = proposal.plan.hops.get(hop).map(|hop| &hop.nodes) else { return Line::default() };
        let Some(node) = nodes.get(place) else { return Line::default() };
        let name_width = facts.derived.fleet.longest_name.min(usize::from(width).saturating_sub(44).max(12));
        let digits = nodes.len().to_string().len();
        let line = Line::of(Tone::Muted, format!("  {:>digits$} ", turn + 1)).plain(shorten(&node.name, name_width));
        let costs = [
            node.outage.as_ref().map(|_| signed(WARNING, "outage")),
            (!node.downtime.is_empty()).then(|| signed(DANGER, "downtime")),
            Some(approval::pods_leaving(node)),
            node.note.map(|note| Line::of(Tone::Info, note)),
        ];
        line.pad(digits + name_width + 5).muted(format!("{:<15}", node.role)).join(spaced(costs.into_iter().flatten()))
    }
}

pub fn route(facts: &Facts, proposal: &Proposal) -> Line {
    let oldest = facts.derived.fleet.groups.iter().filter_map(|group| group.version.as_ref()).min();
    match (&proposal.target, oldest) {
        (Some(to), Some(from)) if from < to => Line::of(Tone::Plain, format!("{from} → ")).then(Tone::Heading, to),
        (Some(to), _) => Line::of(Tone::Heading, to),
        (None, _) => Line::of(Tone::Plain, "a roll, with no change of version"),
    }
}

/// `order` is the first hop's, and `toggled` has the hops that are not folded or unfolded as at first.
pub fn rows(
    facts: &Facts,
    plan_summary: &PlanSummary,
    order: &[usize],
    toggled: &BTreeSet<usize>,
    width: u16,
) -> Vec<Row> {
    let proposal = &*plan_summary.proposal;
    let mut page = Page::new(width);
    summary(facts, proposal, &mut page);
    listed_findings(proposal, &mut page, |severity| severity > Severity::Info, "Findings");
    if let Some(first) = proposal.plan.hops.first() {
        costs(facts, plan_summary, first, &mut page);
    }
    options(proposal, &mut page);

    let mut rows = Vec::new();
    let flush = |page: &mut Page<Item>, rows: &mut Vec<Row>| {
        rows.extend(page.lines.drain(..).map(|(line, item)| Row::Text(line, item)));
    };
    let hops = &proposal.plan.hops;
    for (index, hop) in hops.iter().enumerate() {
        let is_open = (index == 0) != toggled.contains(&index);
        let name = match &hop.to {
            Some(to) if hops.len() > 1 => format!("Hop {} of {}: {to}", index + 1, hops.len()),
            _ => "Order".into(),
        };
        let line = Line::of(Tone::Muted, if is_open { "▾ " } else { "▸ " }).then(Tone::Heading, name);
        page.line(Line::default());
        page.linked(Item::Hop(index), |page| page.line(line.muted(format!("  {}", count(hop.nodes.len(), "node")))));
        page.indented(Tone::Info, hop.note.as_deref().unwrap_or_default());
        flush(&mut page, &mut rows);
        let row = |turn: usize| {
            let place = if index == 0 { *order.get(turn)? } else { turn };
            Some(Row::Node { item: Item::Node(index, hop.nodes.get(place)?.name.clone()), hop: index, place, turn })
        };
        rows.extend((0..if is_open { hop.nodes.len() } else { 0 }).filter_map(row));
    }
    page.line(Line::default());
    for name in &proposal.left_out {
        page.linked(Item::LeftOut(name.clone()), |page| page.item(WARNING, format!("{name} is left out")));
    }
    listed_findings(proposal, &mut page, |severity| severity == Severity::Info, "Worth knowing");
    if !proposal.plan.limits.is_empty() {
        page.heading("What the forecast cannot see");
        proposal.plan.limits.iter().for_each(|limit| page.item((Tone::Muted, "·"), limit));
    }
    if page.len() > 1 {
        flush(&mut page, &mut rows);
    }
    rows
}

fn summary(facts: &Facts, proposal: &Proposal, page: &mut Page<Item>) {
    if let Some(run) = facts.view.run.as_ref().filter(|run| run.ending == Some(Ending::HopDone)) {
        let reached = run.to.as_ref().map(|to| format!(" to {to}")).unwrap_or_default();
        page.item(GOOD, format!("The hop{reached} is done. The next needs arming."));
    }
    let hops = &proposal.plan.hops;
    let Some(first) = hops.first() else {
        return page.item(GOOD, "There is nothing to do: no node is left to upgrade.");
    };
    proposal.obstacles.iter().for_each(|obstacle| page.item(DANGER, obstacle));
    page.gap();
    let size = format!("{} in {}", count(first.nodes.len(), "node"), count(proposal.steps.len(), "step"));
    if hops.len() > 1 {
        let stops = Vec::from_iter(hops.iter().filter_map(|hop| hop.to.as_ref()).map(ToString::to_string)).join(" → ");
        page.labelled("Hops", Tone::Plain, stops);
        page.labelled("First hop", Tone::Plain, format!("{size}. Each hop is armed by itself."));
    } else {
        page.labelled("Work", Tone::Plain, format!("{size}, one at a time, each on your approval"));
    }
    page.labelled("Scope", Tone::Plain, facts.view.scope.to_string());
    page.labelled("Version", Tone::Plain, proposal.target_source.as_deref().unwrap_or_default());
    page.labelled(
        "Driver",
        Tone::Plain,
        format!("{} ({})", proposal.driver.name, proposal.driver.why.trim_end_matches('.')),
    );
    let tone = if matches!(proposal.probe, ProbePlan::NotRun(_)) { WARNING.0 } else { Tone::Plain };
    page.labelled("Probe", tone, proposal.probe.to_string());
    if !proposal.driver.caveats.is_empty() {
        page.heading("Arming accepts");
    }
    proposal.driver.caveats.iter().for_each(|caveat| page.item(WARNING, caveat));
}

fn listed_findings(proposal: &Proposal, page: &mut Page<Item>, wanted: fn(Severity) -> bool, heading: &str) {
    let mut listed = proposal.findings.iter().filter(|finding| wanted(finding.severity)).peekable();
    if listed.peek().is_some() {
        page.heading(heading);
    }
    for finding in listed {
        let item = Item::Finding(finding.id.clone(), finding.objects.first().cloned());
        page.linked(item, |page| finding::item(finding, page));
    }
}

fn costs(
    facts: &Facts,
    PlanSummary { proposal, blocked, agreed, slow }: &PlanSummary,
    hop: &Hop,
    page: &mut Page<Item>,
) {
    page.gap();
    let unknown = wording::unchecked(&facts.view);
    let evictions = unknown.is_none().then(|| format!("  {} in all", count(proposal.plan.moves, "eviction")));
    page.line(Line::of(Tone::Heading, "Forecast").muted(evictions.unwrap_or_default()));
    let before = page.len();
    let outages = hop.nodes.iter().filter_map(|node| Some((&node.name, node.outage.as_ref()?)));
    outages.for_each(|(node, outage)| page.item(WARNING, format!("At {node}: {outage}")));
    let mut downtime = hop.nodes.iter().flat_map(|node| node.downtime.iter().map(|down| (&node.name, down)));
    for (node, down) in downtime.by_ref().take(COSTS_LISTED) {
        page.item(DANGER, format!("{} at {node}: {}", down.workload, down.reason));
    }
    match downtime.count() {
        0 => {}
        more => page.item(DANGER, format!("{more} more times a workload is down. Each node's row counts its own.")),
    }
    proposal.consents.iter().take(COSTS_LISTED).for_each(|consent| page.item(WARNING, consent));
    if proposal.consents.len() > COSTS_LISTED {
        let rest = proposal.consents.iter().skip(COSTS_LISTED).map(|consent| &consent.workload);
        page.item(
            WARNING,
            format!("Data or pods are also lost in {}. Each approval prompt asks first.", some_of(rest, 3)),
        );
    }
    agreed.iter().take(COSTS_LISTED).for_each(|consent| page.item(WARNING, format!("{consent}, as agreed")));
    if agreed.len() > COSTS_LISTED {
        let rest = agreed.iter().skip(COSTS_LISTED).map(|consent| &consent.workload);
        page.item(WARNING, format!("Data or pods are also lost in {}, as agreed.", some_of(rest, 3)));
    }
    if !blocked.is_empty() {
        page.item(DANGER, format!("The drain will not finish as things stand on {blocked}."));
    }
    if let Some(why) = unknown {
        page.item(wording::UNKNOWN, format!("Unknown: {why}."));
    } else if page.len() == before {
        page.item(GOOD, "No workload goes down, and no data is lost.");
    }
    slow.iter().take(COSTS_LISTED).for_each(|slow| page.item(WARNING, slow));
    if slow.len() > COSTS_LISTED {
        let more = count(slow.len() - COSTS_LISTED, "more workload");
        page.item(WARNING, format!("A long grace period also slows {more}. Each approval prompt names its own."));
    }
}

fn options(proposal: &Proposal, page: &mut Page<Item>) {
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
    if options.iter().any(Option::is_some) {
        page.heading("Options");
    }
    for (on, change, text) in options.into_iter().flatten() {
        page.linked(Item::Option(change), |page| page.item((Tone::Accent, if on { "[x]" } else { "[ ]" }), text));
    }
}
