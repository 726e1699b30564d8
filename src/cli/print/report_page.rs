//! A run's record as Markdown, for whoever was not there.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::markdown::{code, escaped, fact, findings, paragraph, table, time};
use super::report::{Report, ReportStatus, StepRecord};
use super::timeline::EntryKind;
use crate::checks::{Id, Severity};
use crate::model::Text;
use crate::model::text::{count, some_of};
use crate::model::time::brief;
use crate::run::ClusterSummary;

fn seconds(seconds: u64) -> String {
    brief(Duration::from_secs(seconds))
}

fn place(node: &Option<Text>) -> String {
    node.as_deref().unwrap_or("the cluster").to_owned()
}

pub fn page(report: &Report) -> String {
    let mut page = format!("# Run {} on {}\n\n{}", escaped(&report.run), escaped(&report.context), summary(report));
    let entries = report.timeline.iter().map(|entry| {
        let by = entry.by.as_deref().unwrap_or("upkeel").to_owned();
        [
            entry.at.strftime("%m-%d %H:%M:%S").to_string(),
            by,
            place(&entry.node),
            entry.kind.to_string(),
            entry.what.clone(),
        ]
    });
    page += &table("## What happened", ["When (UTC)", "Who", "Where", "Kind", "What"], entries);
    page += &table("## Not verified", ["Where", "What"], not_verified(report));
    let head = ["Node", "Step", "Planned", "Worked", "Phases, with their holds", "Evicted"];
    page += &table("## Planned and actual time", head, report.steps.iter().map(step));
    page.extend((!report.holds.is_empty()).then_some("\n## Holds\n"));
    for hold in &report.holds {
        page += &paragraph(format!("At {}, on {}: {}", time(hold.at), place(&hold.node), hold.title));
        page += &code("text", &hold.details);
    }
    page.extend((!report.fixes.is_empty()).then_some("\n## Fixes\n"));
    for fix in &report.fixes {
        page += &paragraph(format!("Fix {}, by {} at {}: {}", fix.id, fix.by, time(fix.at), fix.title));
        page += &code("diff", &fix.changes);
    }
    page.extend((!report.results.is_empty()).then_some("\n## Snapshots and other results\n"));
    for result in &report.results {
        page +=
            &(paragraph(format!("At {}, on {}:", time(result.at), place(&result.node))) + &code("text", &result.lines));
    }
    page += &versions(report);
    for (title, summary) in [("## Findings before", &report.before), ("## Findings after", &report.after)] {
        match summary {
            Some(summary) if summary.findings.is_empty() => page += &format!("\n{title}\n\nNone.\n"),
            Some(summary) => page += &findings(title, &summary.findings),
            None => {}
        }
    }
    page
}

fn summary(report: &Report) -> String {
    let mut page = fact("Status", &report.summary);
    let goals = report.hops.iter().map(|hop| hop.to.as_ref().map_or("a roll".into(), ToString::to_string));
    let done = report.steps.iter().filter(|step| step.seconds.is_some()).count();
    page += &fact("For", format!("{}; {} done", some_of(goals, 8), count(done, "step")));
    page += &fact("By", some_of(BTreeSet::from_iter(report.timeline.iter().filter_map(|entry| entry.by.as_ref())), 8));
    page.extend(report.started.map(|at| fact("Started", time(at))));
    page.extend(report.ended.map(|at| fact("Ended", time(at))));
    let spent = &report.time;
    let planned = spent.planned.map(|planned| format!("planned {}, ", seconds(planned))).unwrap_or_default();
    let parts = [
        (spent.working, "at work"),
        (spent.awaiting_approval, "awaiting approval"),
        (spent.held, "held"),
        (spent.not_driven, "with no upkeel running"),
    ];
    let parts = parts.into_iter().filter(|(time, _)| *time > 0).map(|(time, what)| format!("{} {what}", seconds(time)));
    page += &fact("Time", format!("{planned}took {} ({})", seconds(spent.actual), some_of(parts, 4)));

    let of = |kind| report.timeline.iter().filter(move |entry| entry.kind == kind);
    let is_within =
        |at| report.started.is_some_and(|started| started <= at) && report.ended.is_none_or(|ended| at <= ended);
    let tallies = [
        ("Holds", report.holds.len()),
        ("failed attempts among them", of(EntryKind::FailedAttempt).count()),
        ("retries", of(EntryKind::Retry).count()),
        ("rollbacks", of(EntryKind::Rollback).filter(|entry| entry.by.is_some()).count()),
        ("fixes", report.fixes.iter().filter(|fix| is_within(fix.at)).count()),
        ("waivers", report.waivers.len()),
        ("losses", report.losses.len()),
    ];
    page += &fact("Trouble", some_of(tallies.map(|(what, number)| format!("{what}: {number}")), tallies.len()));
    let downtime = [
        (!report.taken_down.is_empty())
            .then(|| format!("{}, until a new pod was ready", some_of(&report.taken_down, 5))),
        (!report.outages.is_empty()).then(|| format!("the API, at {}", some_of(&report.outages, 3))),
    ];
    let downtime = Vec::from_iter(downtime.into_iter().flatten()).join("; ");
    page.extend((!downtime.is_empty()).then(|| fact("Downtime", downtime)));
    page.extend((!report.temporary.is_empty()).then(|| fact("Temporary changes", temporary_changes(report))));
    page.extend((!report.left_cordoned.is_empty()).then(|| fact("Left cordoned", some_of(&report.left_cordoned, 8))));
    let grave =
        report.after.iter().flat_map(|after| &after.findings).filter(|finding| finding.severity > Severity::Info);
    let grave = some_of(grave.map(|finding| &finding.title), 3);
    page.extend((!grave.is_empty()).then(|| fact("Still open at the end", grave)));
    page
}

fn temporary_changes(report: &Report) -> String {
    let made = report.temporary.iter().filter(|change| !change.is_put_back).count();
    let mut latest = BTreeMap::from_iter(report.temporary.iter().map(|change| (&change.object, change.is_put_back)));
    // A run does not end so until they are back.
    let are_back = matches!(report.status, ReportStatus::Finished | ReportStatus::Abandoned | ReportStatus::Paused);
    latest.retain(|_, is_put_back| !*is_put_back && !are_back);
    match some_of(latest.keys().map(|object| format!("{} {object}", object.kind)), 5) {
        none if none.is_empty() => format!("{made} for drains; none is in force any more"),
        left => format!("{made} for drains; still changed, until the run is resumed or abandoned: {left}"),
    }
}

fn not_verified(report: &Report) -> Vec<[String; 2]> {
    let mut rows = Vec::from_iter(report.unchecked.iter().map(|it| [place(&it.node), it.what.clone()]));
    for step in report.steps.iter().filter(|step| step.seconds.is_none() && !step.phases.is_empty()) {
        let phase = step.phases.last().map(|it| it.phase.to_string()).unwrap_or_default();
        rows.push([
            place(&step.node),
            format!("its step ({}) was not finished: its last phase was {phase}", step.title),
        ]);
    }
    let unread = report.before.iter().flat_map(|before| &before.findings);
    let unread = unread.filter(|it| it.severity == Severity::Unknown || it.id == Id::CertificatesUnread);
    rows.extend(unread.map(|finding| [place(&None), finding.title.clone()]));
    let caveats = BTreeSet::from_iter(report.hops.iter().flat_map(|hop| &hop.terms.caveats));
    rows.extend(caveats.into_iter().map(|caveat| [place(&None), format!("accepted at arming: {caveat}")]));
    let always = [
        "Applications were judged by their pods' readiness, and by any verify hook. Their own work was not tested.",
        "This is what upkeel did on this machine. What was done by hand, or by another operator, is not recorded.",
    ];
    rows.extend(always.map(|what| [place(&None), what.into()]));
    rows
}

fn step(step: &StepRecord) -> [String; 6] {
    let phases = step.phases.iter().map(|it| {
        let name = if it.is_rollback { "rollback".into() } else { it.phase.to_string() };
        format!("{name} {}", it.seconds.map_or("not finished".into(), seconds))
    });
    [
        place(&step.node),
        step.title.to_string(),
        step.planned_seconds.map_or("-".into(), seconds),
        format!("{}{}", seconds(step.work_seconds), if step.seconds.is_some() { "" } else { ", not finished" }),
        Vec::from_iter(phases).join(", "),
        step.evicted.len().to_string(),
    ]
}

fn versions(report: &Report) -> String {
    let summaries = [&report.before, &report.after];
    let nodes: BTreeSet<&Text> = summaries.into_iter().flatten().flat_map(|summary| summary.versions.keys()).collect();
    let version = |summary: &Option<ClusterSummary>, node| {
        summary.as_ref().and_then(|summary| summary.versions.get::<Text>(node)).map_or("-".into(), Text::to_string)
    };
    let mut alike: BTreeMap<(String, String), Vec<&Text>> = BTreeMap::new();
    nodes.into_iter().for_each(|node| {
        alike.entry((version(&report.before, node), version(&report.after, node))).or_default().push(node)
    });
    table(
        "## Versions",
        ["Nodes", "Before", "After"],
        alike.into_iter().map(|((before, after), nodes)| [some_of(nodes, 8), before, after]),
    )
}
