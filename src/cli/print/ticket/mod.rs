//! The plan as a change ticket. Its first screen is what a change board decides by.

mod impact;
mod procedure;

use std::time::Duration;

use self::procedure::Procedure;
use super::markdown::{self, code, escaped, fact, paragraph, table, time};
use super::{Assessment, describe, outcomes, tally};
use crate::checks::{Finding, Severity};
use crate::drivers::Driver;
use crate::model::text::{count, some_of};
use crate::model::time::brief;
use crate::plan::NodePlan;
use crate::run::Settings;
use crate::run::estimate::Pace;

pub struct Inputs<'a> {
    /// For files, the one that the live cluster would get.
    pub driver: Option<&'a dyn Driver>,
    pub settings: &'a Settings,
    pub pace: Pace,
    /// The line that starts the run.
    pub command: String,
}

pub fn page(report: &Assessment, inputs: &Inputs) -> String {
    let context = report.context.as_ref().map(|context| format!(" for {}", escaped(context))).unwrap_or_default();
    let procedure = Procedure::of(report, inputs);
    let mut page = format!("# Upgrade plan{context}\n\n{}", summary(report, &procedure));
    if report.plan.hops.is_empty() {
        return page + &findings(&report.findings);
    }
    page += &scope(report);
    page += &procedure.duration();
    page += &impact::section(&report.plan);
    page += &findings(&report.findings);
    page += &add_ons(report);
    page += &procedure.backup();
    page += &procedure.commands();
    page += &procedure.success_criteria();
    page += &procedure.back_out();
    let absent = report.absent_kinds().map(|kinds| format!("Not in the input, and so not checked: {kinds}"));
    let limits = report.plan.limits.iter().cloned().chain(absent);
    let limits = limits.chain(report.snapshot.input.iter().flat_map(|input| input.what_was_passed_over()));
    page + &table("## Not checked", ["What"], limits.chain([NO_PROOF.into()]).map(|limit| [limit]))
}

const NO_PROOF: &str = "Whether each application works on the new version. The run judges pods by their readiness.";

fn summary(report: &Assessment, procedure: &Procedure) -> String {
    let blockers = report.findings.iter().filter(|finding| finding.blocks() || finding.is_unread());
    let in_the_way =
        Vec::from_iter(report.obstacles.iter().map(ToString::to_string).chain(blockers.map(|it| it.title.clone())));
    let holds = impact::holds(&report.plan);
    let mut page = match report.plan.hops.len() {
        0 if report.refused => fact("Route", "none: the target is refused"),
        0 => fact("Route", "nothing to do: no node is behind the target"),
        _ if !in_the_way.is_empty() => fact("Cannot be armed", some_of(&in_the_way, 3)),
        _ if holds.is_some() => String::new(),
        _ => fact("Ready", "nothing that was checked stands in the way"),
    };
    page.extend(holds.map(|holds| fact("Will hold", holds)));
    if let Some(changes) = &report.since_approval {
        let lines = some_of(changes.lines(), 5);
        let lines = if lines.is_empty() { "nothing has changed".into() } else { lines };
        page += &fact("Since approval", format!("plan {}: {lines}", changes.id));
    }
    let read = report.snapshot.input.as_ref().map(|input| format!(". {}", input.what_was_read()));
    page += &fact("Cluster", describe(&report.snapshot) + &read.unwrap_or_default());
    page.extend(report.target_and_source().map(|target| fact("Target", target)));
    if let Some(most) = report.plan.hops.iter().map(|hop| hop.nodes.len()).max() {
        let hops = count(report.plan.hops.len(), "hop");
        let pace = if procedure.is_rolled_by_another() { "which another program rolls" } else { "one node at a time" };
        page += &fact("Scope", format!("{} in {hops}, {pace}", count(most, "node")));
        page += &fact("Duration", procedure.duration_in_short());
        page += &fact("Users will notice", impact::in_short(&report.plan));
        page += &fact("Backup", procedure.backup_in_short());
        page += &fact("Point of no return", procedure.point_of_no_return());
    }
    let waived = report.findings.iter().filter(|finding| finding.waived.is_some()).count();
    let resolved = report.findings.iter().filter(|finding| finding.resolved_by_upgrade).count();
    let excused =
        [(resolved, "resolved by this upgrade"), (waived, "waived")].into_iter().filter(|(number, _)| *number > 0);
    let excused: String = excused.map(|(number, how)| format!("; {number} {how}")).collect();
    page += &fact("Findings", tally(&report.findings) + &excused);
    page += &fact("Nodes", report.node_checks_in_words());
    let saved = report
        .saved_as
        .as_ref()
        .map_or("Not saved: --save ties a run to it".into(), |id| format!("Saved as plan {id}"));
    page + &fact("As of", format!("{}. {saved}", time(report.snapshot.now)))
}

fn scope(report: &Assessment) -> String {
    let mut page = String::from("\n## Scope and order\n");
    for (index, hop) in report.plan.hops.iter().enumerate() {
        let to = hop.to.as_ref().map(|to| format!(": to {}", escaped(to))).unwrap_or_default();
        page += &format!("\n### Hop {}{to}\n", index + 1);
        page.extend(hop.note.iter().map(|note| format!("\n{}", fact("Why", note))));
        let mut done = 0;
        let row = |alike: &[NodePlan]| {
            let (first, from) = (alike.first()?, done + 1);
            done += alike.len();
            let name = |node: &NodePlan| {
                node.note.map_or_else(|| node.name.to_string(), |note| format!("{} ({note})", node.name))
            };
            let turns = if alike.len() == 1 { from.to_string() } else { format!("{from} to {done}") };
            Some([
                turns,
                some_of(alike.iter().map(name), 4),
                first.role.to_string(),
                first.from.to_string(),
                outcomes(alike),
            ])
        };
        let rows = hop.nodes.chunk_by(|a, b| (a.role, &a.from) == (b.role, &b.from)).filter_map(row);
        page += &table("", ["Turn", "Nodes", "Role", "From", "Pods"], rows);
    }
    page.extend(report.offers.iter().map(|offer| paragraph(format!("Option: {offer}"))));
    page
}

fn findings(findings: &[Finding]) -> String {
    let (waived, others): (Vec<&Finding>, Vec<&Finding>) =
        findings.iter().partition(|finding| finding.waived.is_some());
    let (open, minor): (Vec<&Finding>, Vec<&Finding>) =
        others.into_iter().partition(|finding| finding.severity > Severity::Info);
    let or_none = |table: String| if table.is_empty() { "\nNone.\n".into() } else { table };
    let mut page = format!("\n## Open findings\n{}", or_none(markdown::findings("", open.iter().copied())));
    for finding in open.iter().filter(|finding| !finding.fix.is_empty() && !finding.resolved_by_upgrade) {
        page += &paragraph(format!("The fix for \"{}\":", finding.title));
        page += &code("sh", [&finding.fix]);
        let reliefs =
            Vec::from_iter(finding.remedies.iter().filter(|it| it.relief().is_some()).map(|it| it.title.as_str()));
        page.extend(
            (!reliefs.is_empty())
                .then(|| paragraph(format!("Or on the night, and put back afterwards: {}.", reliefs.join("; or ")))),
        );
    }
    page += &format!("\n## Waivers\n{}", or_none(markdown::findings("", waived)));
    page + &table(
        "## Worth knowing",
        ["Finding", "Objects"],
        minor.iter().map(|it| [format!("{} ({})", it.title, it.id), some_of(&it.objects, 3)]),
    )
}

fn add_ons(report: &Assessment) -> String {
    let rows = report.add_ons.iter().map(|add_on| {
        let advice = Vec::from_iter(add_on.advice()).join("\n");
        [add_on.to_string(), add_on.verdict(), add_on.range.clone(), advice, add_on.credit().unwrap_or_default()]
    });
    match table(
        &format!("## {}", report.add_ons_title()),
        ["Add-on", "On the way", "Range", "What to do", "Source"],
        rows,
    ) {
        none if none.is_empty() => "\n## Add-ons\n\nNone was recognised.\n".into(),
        table => table,
    }
}

/// An estimate claims no seconds.
fn roughly(time: Duration) -> String {
    brief(Duration::from_secs(time.as_secs().div_ceil(60) * 60))
}
