//! What line mode prints before it asks.

use jiff::tz::TimeZone;

use crate::checks::Severity;
use crate::cli::print::{Colours, describe, safe, text};
use crate::model::Timestamp;
use crate::model::time::brief;
use crate::plan::DrainMode;
use crate::run::{ApprovalPrompt, Event, EventKind, NodeScope, Ownership, Proposal, RunView, Unfinished, View};

fn local(at: Timestamp, format: &str) -> String {
    at.to_zoned(TimeZone::system()).strftime(format).to_string()
}

pub fn event(event: &Event, colours: Colours) -> String {
    let line = safe(&event.to_string(), "00:00:00 ".len());
    let line = match event.what {
        EventKind::Held { .. } => colours.severity(Severity::Blocker, &line),
        EventKind::Armed { .. } | EventKind::Ended { .. } => colours.bold(&line),
        _ => line,
    };
    format!("{} {line}\n", local(event.at, "%H:%M:%S"))
}

pub fn heading(view: &View, colours: Colours) -> String {
    let rehearsal = if view.rehearsal { " (a rehearsal: no real cluster is touched)" } else { "" };
    let scope = if view.scope == NodeScope::default() { String::new() } else { format!("Scope: {}\n", view.scope) };
    format!("{}: {}{rehearsal}\n{scope}", colours.bold(&view.identity.context), describe(&view.snapshot))
}

pub fn proposal(proposal: &Proposal, colours: Colours) -> String {
    let mut page = String::new();
    if let (Some(target), Some(source)) = (&proposal.target, &proposal.target_source) {
        page += &format!("Target: {target} ({})\n", safe(source, 2));
    }
    page += &text::driver(&proposal.driver);
    page += &text::hops(&proposal.plan, colours);
    page += &text::findings(&proposal.findings, colours);
    page += "\n";
    page += &format!("{}\n", safe(&proposal.probe.to_string(), 2));
    page.extend(proposal.reliefs.iter().map(|relief| format!("As agreed, {relief}.\n")));
    page.extend(proposal.left_out.iter().map(|node| format!("Left out: {node}\n")));
    if proposal.offers.workers_once == Some(false) {
        page += "With --workers-once, the control plane would go ahead and the workers be drained less often.\n";
    }
    if let Some((true, what)) = &proposal.offers.hold_off_others {
        page += &format!("The run will also {}.\n", safe(what, 2));
    }
    if let Some((DrainMode::Full, why)) = &proposal.offers.drain {
        page += &format!("Consider --drain none: {}\n", safe(why, 2));
    }
    page.extend(proposal.approved_plan.iter().map(|changes| text::since_approval(changes, colours)));
    page
}

pub fn approval(approval: &ApprovalPrompt, run: &RunView, colours: Colours) -> String {
    let step = &approval.step;
    let subject = step.node.as_ref().map_or("the cluster".to_owned(), |node| format!("{} ({})", node.name, node.role));
    let to = step.to.as_ref().map(|to| format!(", to {to}")).unwrap_or_default();
    let left = run.time_left.map(|left| format!(", about {} left", brief(left))).unwrap_or_default();
    let title = colours.bold(&format!("{subject}: {}{to}", step.title));
    let mut page = format!("\n{title}  [{}/{} nodes done{left}]\n", run.nodes_done, run.nodes_total);
    page.extend(approval.forecast.as_ref().map(|forecast| text::forecast(forecast, colours)));
    let mut add = |label: &str, line: &str| page += &format!("  {label} {}\n", safe(line, label.len() + 3));
    approval.warnings.iter().for_each(|warning| add("warning:", &warning.to_string()));
    approval.consents.iter().for_each(|consent| add("approving agrees that", &consent.to_string()));
    approval.preview.iter().for_each(|line| add("|", line));
    approval.commands.iter().for_each(|command| add("will run:", command));
    page
}

pub fn unfinished(run: &Unfinished) -> String {
    if run.id.is_empty() {
        return format!("A run of {}: {}\n", run.operator, run.doing);
    } else if run.ownership == Ownership::MarksOnly {
        return format!("Run {}: {}\n", run.id, run.doing);
    }
    let goal = run.target.as_ref().map_or("a roll".to_owned(), |target| format!("to {target}"));
    let node = run.node.as_ref().map(|node| format!("{node}: ")).unwrap_or_default();
    let mut page = format!(
        "Run {}, {goal}, started by {} at {}\n  {}/{} nodes done; {node}{}\n",
        run.id,
        run.operator,
        local(run.started, "%Y-%m-%d %H:%M %Z"),
        run.nodes_done,
        run.nodes_total,
        run.doing
    );
    page.extend(run.changes.iter().map(|change| format!("  changed since: {}\n", safe(&change.to_string(), 4))));
    page
}
