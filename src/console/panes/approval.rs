//! A step's approval prompt: what will move, what will be lost and what will run.

use std::collections::{BTreeMap, BTreeSet};

use super::subject::{Subject, SubjectLink};
use super::wording::{self, DANGER, WARNING};
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page};
use crate::drivers::Proof;
use crate::model::text::count;
use crate::model::{Key, ObjectRef};
use crate::plan::{NodePlan, Outcome, PodForecast};
use crate::run::{ApprovalPrompt, Consent};

const COMMAND_LINES: usize = 4;

fn with_outcome(node: &NodePlan, outcome: Outcome) -> usize {
    node.pods.iter().filter(|pod| pod.outcome == outcome).count()
}

/// How many pods leave a node and how, the worst first: `3 pods: 1 stranded, 2 moving`.
pub fn pods_leaving(node: &NodePlan) -> Line {
    let leaving = node.pods.len() - with_outcome(node, Outcome::Stays);
    let fates = [
        (Outcome::Lost, "lost"),
        (Outcome::Blocked, "blocked"),
        (Outcome::Stranded, "stranded"),
        (Outcome::Waits, "waiting"),
        (Outcome::Moves, "moving"),
    ];
    let pieces = fates.into_iter().filter_map(|(outcome, word)| {
        let pods = with_outcome(node, outcome);
        let ((tone, _), _) = wording::outcome(outcome);
        let tone = if outcome == Outcome::Moves { Tone::Plain } else { tone };
        (pods > 0).then(|| Line::of(tone, format!("{pods} {word}")))
    });
    match pieces.reduce(|line, piece| line.plain(", ").join(piece)) {
        None => Line::of(Tone::Muted, "no pod moves"),
        Some(fates) if with_outcome(node, Outcome::Moves) < leaving => {
            Line::of(Tone::Plain, format!("{}: ", count(leaving, "pod"))).join(fates)
        }
        Some(_) if leaving == 1 => Line::of(Tone::Plain, "1 pod moves"),
        Some(_) => Line::of(Tone::Plain, format!("{leaving} pods move")),
    }
}

/// What a drain will do, with a line for each workload that does not simply move.
pub fn forecast<L: Clone>(node: &NodePlan, page: &mut Page<L>) {
    if let Some(outage) = &node.outage {
        page.item(WARNING, outage);
    }
    let moving = with_outcome(node, Outcome::Moves);
    let staying = with_outcome(node, Outcome::Stays);
    page.line(match node.pods.len() - staying {
        0 => Line::of(Tone::Plain, "No pod is evicted."),
        1 if moving == 1 => Line::of(Tone::Plain, "1 pod moves, and fits elsewhere."),
        leaving if leaving == moving => Line::of(Tone::Plain, format!("{leaving} pods move, and all fit elsewhere.")),
        _ => Line::of(Tone::Plain, "The drain evicts ").join(pods_leaving(node)).plain("."),
    });
    for down in &node.downtime {
        page.item(DANGER, format!("{}: {}", down.workload, down.reason));
    }
    let mut noted: BTreeMap<(std::cmp::Reverse<Outcome>, &ObjectRef), (&PodForecast, usize)> = BTreeMap::new();
    let is_told =
        |pod: &PodForecast| pod.outcome != Outcome::Blocked && node.downtime.iter().any(|d| d.workload == pod.workload);
    let is_notable =
        |pod: &&PodForecast| pod.outcome > Outcome::Moves || (pod.outcome == Outcome::Moves && pod.pdb.is_some());
    for pod in node.pods.iter().filter(is_notable).filter(|pod| !is_told(pod)) {
        noted.entry((std::cmp::Reverse(pod.outcome), &pod.workload)).or_insert((pod, 0)).1 += 1;
    }
    let has_its_reason_shown = |pod: &PodForecast| {
        pod.outcome > Outcome::Moves && noted.contains_key(&(std::cmp::Reverse(pod.outcome), &pod.workload))
    };
    let slow = node.pods.iter().filter(|pod| !has_its_reason_shown(pod));
    for (workload, slow) in BTreeSet::from_iter(slow.filter_map(|pod| Some((&pod.workload, pod.slow_stop()?)))) {
        page.item(WARNING, format!("{workload} {slow}"));
    }
    for (pod, pods) in noted.into_values() {
        let (sign, word) = wording::outcome(pod.outcome);
        let pods = if pods > 1 { format!(" ({pods} pods)") } else { String::new() };
        match &pod.pdb {
            Some(pdb) if pod.outcome == Outcome::Moves => {
                page.item(WARNING, format!("{}{pods} moves as its PDB {pdb} allows", pod.workload));
            }
            _ => page.item(sign, format!("{}{pods} {word}: {}", pod.workload, pod.reason)),
        }
    }
}

pub fn pods(node: &NodePlan, page: &mut Page<SubjectLink>) {
    let mut pods: Vec<&PodForecast> = node.pods.iter().collect();
    pods.sort_by_key(|pod| std::cmp::Reverse(pod.outcome));
    if !pods.is_empty() {
        page.heading(format!("Pods {}", pods.len()));
    }
    for pod in pods {
        let key = Key::new(pod.namespace.clone(), pod.name.clone());
        let (sign, word) = wording::outcome(pod.outcome);
        let untold = pod.losses.iter().filter(|loss| !loss.ends_the_pod() || pod.outcome != Outcome::Lost);
        let text = format!("{key}  {}{}", pod.reason, String::from_iter(untold.map(|loss| format!("; {loss}"))));
        page.linked(Subject::Pod(key).into(), |page| {
            page.hanging(wording::signed(sign, word).pad(11), Tone::Plain, text)
        });
    }
}

/// It returns how many lines, from the top, hold what approving agrees to.
pub fn summary(approval: &ApprovalPrompt, page: &mut Page) -> usize {
    let step = &approval.step;
    let change = match (&step.node, &step.to) {
        (Some(node), Some(to)) if step.touches.kubelet => format!(": {} → {to}", node.from),
        (_, Some(to)) if step.proof != Proof::Itself => format!(" to {to}"),
        _ => String::new(),
    };
    let mut letters = step.title.chars();
    let title = String::from_iter(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters));
    page.text(Tone::Heading, format!("{title}{change}"));
    for consent in &approval.consents {
        page.hanging(wording::signed(DANGER, ""), Tone::Plain, format!("{consent}. Approving agrees to that."));
    }
    let agreed = if approval.consents.is_empty() { 0 } else { page.len() };
    if let Some(node) = &approval.forecast {
        forecast(node, page);
        // A pod that does not come back has its line in the forecast.
        let losses = Consent::all([node]).into_iter().filter(|consent| !consent.loss.ends_the_pod());
        for consent in losses.filter(|consent| !approval.consents.contains(consent)) {
            page.item(WARNING, format!("{consent}, as agreed"));
        }
    }
    approval.warnings.iter().for_each(|warning| page.item(WARNING, warning.to_string()));

    page.gap();
    let mut commands: Page = Page::new(page.width);
    commands.labelled("Will run", Tone::Plain, approval.commands.join("\n"));
    let hidden = commands.len().saturating_sub(COMMAND_LINES);
    if hidden > 1 {
        commands.lines.truncate(COMMAND_LINES);
        commands.labelled("", Tone::Muted, format!("… and {hidden} more lines"));
    }
    page.lines.append(&mut commands.lines);
    page.labelled("Dry run", Tone::Plain, Vec::from_iter(approval.preview.iter().map(|line| line.as_str())).join("\n"));
    page.labelled("Phases", Tone::Muted, Vec::from_iter(approval.phases.iter().map(ToString::to_string)).join(" › "));
    agreed
}

pub fn in_full(approval: &ApprovalPrompt, page: &mut Page<SubjectLink>) {
    page.heading("Will run");
    approval.commands.iter().for_each(|command| page.text(Tone::Plain, command));
    if let Some(node) = &approval.forecast {
        pods(node, page);
    }
}
