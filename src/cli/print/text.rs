//! Findings and plans as plain text.

use std::collections::BTreeMap;

use super::{Assessment, Colours, cautions, describe, excuse, outcomes, safe, tally};
use crate::checks::{Finding, Severity};
use crate::drivers::About;
use crate::model::text::{count, some_of};
use crate::model::{Node, Role, Skew, Snapshot, Text};
use crate::plan::{Hop, NodePlan, Plan};
use crate::run::PlanChanges;

/// Where a finding's own lines start: after the longest severity.
const INDENT: usize = "warning  ".len();

pub fn check(report: &Assessment, colours: Colours) -> String {
    let mut page = heading(report, colours);
    page += &groups(&report.snapshot);
    page += &add_ons(report, colours);
    page += &findings(&report.findings, colours);
    page + &summary(report, colours)
}

pub fn plan(report: &Assessment, colours: Colours) -> String {
    let mut page = heading(report, colours);
    page.extend(report.driver.as_ref().map(driver));
    page += &hops(&report.plan, colours);
    page.extend(report.probe.iter().map(|probe| format!("\n{probe}\n")));
    page.extend(report.offers.iter().map(|offer| format!("\n{offer}\n")));
    if report.plan.hops.is_empty() && !report.refused {
        page += "\nNothing to do: no node is behind the target.\n";
    }
    page += &add_ons(report, colours);
    page += &findings(&report.findings, colours);
    page += &summary(report, colours);
    page.extend(report.since_approval.iter().map(|changes| since_approval(changes, colours)));
    let cannot = colours.severity(Severity::Blocker, "Cannot be armed:");
    page.extend(report.obstacles.iter().map(|obstacle| format!("{cannot} {}\n", safe(&obstacle.to_string(), 2))));
    page
}

pub fn since_approval(changes: &PlanChanges, colours: Colours) -> String {
    let lines: String = changes.lines().map(|line| format!("  {line}\n")).collect();
    let verdict = if lines.is_empty() { "Nothing has changed since" } else { "This has changed since" };
    format!("{}\n{lines}", colours.bold(&format!("{verdict} the approved plan {}", changes.id)))
}

fn heading(report: &Assessment, colours: Colours) -> String {
    let context = report.context.as_ref().map(|context| format!("{}: ", colours.bold(context))).unwrap_or_default();
    let target = report.target_and_source().map(|target| format!(", target {target}")).unwrap_or_default();
    format!("{context}{}{target}\n", describe(&report.snapshot))
}

fn summary(report: &Assessment, colours: Colours) -> String {
    let absent = report.absent_kinds().map(|kinds| format!("Not in the input, and so not checked: {kinds}\n"));
    let fixable = report
        .findings
        .iter()
        .filter(|it| it.severity > Severity::Info && it.remedies.iter().any(|it| it.relief().is_none()));
    let fixes = Some(fixable.count()).filter(|fixable| *fixable > 0 && report.context.is_some()).map(|fixable| {
        format!(
            "upkeel can apply the fix of {}: {}\n",
            count(fixable, "finding"),
            format!("upkeel fix {}", report.login_flags).trim_end()
        )
    });
    let saved = report.saved_as.as_ref().map(|id| format!("Saved as plan {id}.\n"));
    let read = String::from_iter(report.snapshot.input.iter().flat_map(|input| input.lines()).map(|line| line + "\n"));
    let notes =
        String::from_iter([absent, Some(report.node_checks_in_words() + "\n"), fixes, saved].into_iter().flatten());
    format!("\n{read}{notes}{}\n", colours.bold(&tally(&report.findings)))
}

/// What to do about them is in the findings.
fn add_ons(report: &Assessment, colours: Colours) -> String {
    let rows =
        Vec::from_iter(report.add_ons.iter().map(|add_on| (add_on.to_string(), add_on.verdict(), &add_on.range)));
    let Some(names) = rows.iter().map(|(name, ..)| name.len()).max() else { return String::new() };
    let verdicts = rows.iter().map(|(_, verdict, _)| verdict.len()).max().unwrap_or(0);
    let lines = rows.iter().map(|(name, verdict, range)| format!("  {name:<names$}  {verdict:<verdicts$}  {range}\n"));
    format!("\n{}\n{}", colours.bold(&report.add_ons_title()), lines.collect::<String>())
}

/// A line for each role and version.
fn groups(snapshot: &Snapshot) -> String {
    let mut groups: BTreeMap<(Role, &Text), Vec<&Node>> = BTreeMap::new();
    for node in snapshot.nodes.iter() {
        groups.entry((node.role(), &node.status.node_info.kubelet_version)).or_default().push(node);
    }
    let api = snapshot.api_range();
    let width = groups.keys().map(|(_, version)| version.len()).max().unwrap_or(0);
    let line = |((role, version), nodes): (&(Role, &Text), &Vec<&Node>)| {
        let having = |is: fn(&Node) -> bool| nodes.iter().filter(|node| is(node)).count();
        let mut line = format!("  {role:<13}  {version:<width$}  {}/{} ready", having(Node::is_ready), nodes.len());
        if let cordoned @ 1.. = having(Node::is_cordoned) {
            line += &format!(", {cordoned} cordoned");
        }
        let skew = version.parse().ok().zip(api.as_ref()).map(|(version, api)| Skew::shown(*role, &version, api));
        line.extend(skew.and_then(skew_word).map(|word| format!(", {word}")));
        line + "\n"
    };
    groups.iter().map(line).collect()
}

fn skew_word(skew: Skew) -> Option<&'static str> {
    match skew {
        Skew::Level => None,
        Skew::Behind(_) => Some("behind the API server"),
        Skew::AtLimit(_) => Some("at the limit of skew"),
        Skew::Unsupported(_) => Some("unsupported: too far behind"),
        Skew::Ahead(_) => Some("ahead of the API server"),
        Skew::Leading => Some("done before the other control-plane nodes"),
    }
}

pub fn findings<'a>(findings: impl IntoIterator<Item = &'a Finding>, colours: Colours) -> String {
    findings.into_iter().map(|it| finding(it, colours)).collect()
}

pub fn finding(finding: &Finding, colours: Colours) -> String {
    let severity = colours.severity(finding.severity, &format!("{:<INDENT$}", finding.severity));
    let mut text = format!("\n{severity}{} [{}]\n", colours.bold(&safe(&finding.title, INDENT)), finding.id);
    let objects = (!finding.objects.is_empty()).then(|| format!("objects: {}", some_of(&finding.objects, 6)));
    let heading = (!finding.fix.is_empty()).then(|| "fix:".to_owned());
    for line in excuse(finding).iter().chain(&finding.evidence).chain(&objects).chain(&heading) {
        text += &format!("{:INDENT$}{}\n", "", safe(line, INDENT));
    }
    text.extend(finding.fix.lines().iter().map(|line| format!("{:INDENT$}  {line}\n", "")));
    text
}

pub fn driver(driver: &About) -> String {
    let mut text = format!("Driver: {} ({})\n", driver.name, safe(&driver.why, 2));
    text.extend(driver.caveats.iter().map(|caveat| format!("  note: {}\n", safe(caveat, 8))));
    text
}

pub fn hops(plan: &Plan, colours: Colours) -> String {
    let mut text = String::new();
    for (index, hop) in plan.hops.iter().enumerate() {
        let place = if plan.hops.len() > 1 { format!("Hop {} of {}: ", index + 1, plan.hops.len()) } else { "".into() };
        text += &format!("\n{}\n", colours.bold(&format!("{place}{}", hop_title(hop))));
        text.extend(hop.note.iter().map(|note| format!("  {}\n", safe(note, 2))));
        let width = |of: fn(&NodePlan) -> usize| hop.nodes.iter().map(of).max().unwrap_or(0);
        let (name_width, version_width) = (width(|node| node.name.len()), width(|node| node.from.len()));
        for node in &hop.nodes {
            let NodePlan { name, role, from, .. } = node;
            let pods = outcomes(std::slice::from_ref(node));
            let note = node.note.map(|note| format!(" ({note})")).unwrap_or_default();
            text += &format!("  {name:<name_width$}  {role:<13}  {from:<version_width$}  pods: {pods}{note}\n");
            text += &node_cautions(node, colours);
        }
    }
    if plan.moves > 0 {
        text += &format!("\nExpect about {} in all.\n", count(plan.moves, "eviction"));
    }
    if !plan.limits.is_empty() {
        text += "\nNot in the forecast:\n";
        text.extend(plan.limits.iter().map(|limit| format!("  {}\n", safe(limit, 2))));
    }
    text
}

fn hop_title(hop: &Hop) -> String {
    let nodes = count(hop.nodes.len(), "node");
    hop.to.as_ref().map_or_else(|| format!("Roll {nodes}"), |to| format!("{nodes} to {to}"))
}

pub fn forecast(node: &NodePlan, colours: Colours) -> String {
    let pods = if node.pods.is_empty() {
        String::new()
    } else {
        format!("  pods: {}\n", outcomes(std::slice::from_ref(node)))
    };
    pods + &node_cautions(node, colours)
}

fn node_cautions(node: &NodePlan, colours: Colours) -> String {
    let line = |(word, object, reason): (&str, String, String)| {
        format!("    {} {object}: {}\n", colours.severity(Severity::Warning, &format!("{word:<8}")), safe(&reason, 13))
    };
    cautions(node, |pod| format!("{}/{}", pod.namespace, pod.name)).into_iter().map(line).collect()
}
