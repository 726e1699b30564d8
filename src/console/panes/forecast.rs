//! What a drain will do, in a line, in a few, and pod by pod.

use std::collections::{BTreeMap, BTreeSet};

use super::subject::{Subject, SubjectLink};
use super::wording::{DANGER, Sign, WARNING, signed};
use crate::console::derived::costs::{Cost, Fate, Fates, fates};
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page};
use crate::model::text::count;
use crate::model::{Key, ObjectRef};
use crate::plan::{NodePlan, Outcome, PodForecast};

/// With what one pod does, and what several are.
fn fate(fate: Fate) -> (Sign, &'static str, &'static str) {
    match fate {
        Fate::Stays => ((Tone::Muted, "·"), "stays", "staying"),
        Fate::Moves => ((Tone::Good, "→"), "moves", "moving"),
        Fate::Waits => (WARNING, "waits", "waiting"),
        Fate::MovesWithLoss => (WARNING, "loss", "with a loss"),
        Fate::Stranded => (WARNING, "stranded", "stranded"),
        Fate::Down => (DANGER, "downtime", "with downtime"),
        Fate::Blocked => (DANGER, "blocked", "blocked"),
        Fate::Lost => (DANGER, "lost", "lost"),
    }
}

/// What follows the name of a workload that bears it.
pub fn cost(cost: &Cost) -> (Sign, String) {
    match cost {
        Cost::Downtime(reason) => (DANGER, reason.clone()),
        Cost::Blocked => (DANGER, "cannot be evicted as things stand, so the drain will not finish".into()),
        Cost::Loss { loss, is_agreed } => (WARNING, format!("{loss}{}", if *is_agreed { ", as agreed" } else { "" })),
        Cost::Slow(words) => (WARNING, words.clone()),
    }
}

/// How many pods leave and how, the worst first: `3 pods: 1 stranded, 2 moving`.
fn pods_leaving(fates: &Fates) -> Line {
    let leaving = fates.values().sum();
    let pieces = fates.iter().map(|(it, pods)| {
        let ((tone, _), _, words) = fate(*it);
        Line::of(if *it == Fate::Moves { Tone::Plain } else { tone }, format!("{pods} {words}"))
    });
    let all = pieces.reduce(|line, piece| line.plain(", ").join(piece)).unwrap_or_default();
    Line::of(Tone::Plain, format!("{}: ", count(leaving, "pod"))).join(all)
}

/// The same for a table: `1 downtime, 2 moving`.
pub fn pods_leaving_briefly(fates: &Fates) -> Line {
    let pieces = fates.iter().map(|(it, pods)| match fate(*it) {
        _ if *it == Fate::Moves => Line::of(Tone::Plain, format!("{pods} moving")),
        ((tone, _), word, _) => Line::of(tone, format!("{pods} {word}")),
    });
    pieces.reduce(|line, piece| line.plain(", ").join(piece)).unwrap_or(Line::of(Tone::Muted, "no pod moves"))
}

/// With a line for each workload that does not simply move.
pub fn summary<L: Clone>(node: &NodePlan, page: &mut Page<L>) {
    if let Some(outage) = &node.outage {
        page.item(WARNING, outage);
    }
    let fates = fates(node);
    match (fates.values().sum::<usize>(), fates.get(&Fate::Moves)) {
        (0, _) => page.text(Tone::Plain, "No pod is evicted."),
        (1, Some(1)) => page.text(Tone::Plain, "1 pod moves, and fits elsewhere."),
        (leaving, Some(moving)) if leaving == *moving => {
            page.text(Tone::Plain, format!("{leaving} pods move, and all fit elsewhere."))
        }
        _ => match Line::of(Tone::Plain, "Evicts ").join(pods_leaving(&fates)).plain(".") {
            line if line.width() <= page.width => page.line(line),
            line => page.text(Tone::Plain, line.text()),
        },
    }
    for down in &node.downtime {
        page.item(DANGER, format!("{}: {}", down.workload, down.reason));
    }
    let mut noted: BTreeMap<(Fate, &ObjectRef), (&PodForecast, usize)> = BTreeMap::new();
    let is_told = |pod: &PodForecast| pod.outcome != Outcome::Blocked && node.has_downtime_of(&pod.workload);
    let is_notable =
        |pod: &&PodForecast| pod.outcome > Outcome::Moves || (pod.outcome == Outcome::Moves && pod.pdb.is_some());
    for pod in node.pods.iter().filter(is_notable).filter(|pod| !is_told(pod)) {
        noted.entry((Fate::of(node, pod), &pod.workload)).or_insert((pod, 0)).1 += 1;
    }
    let has_its_reason_shown = |pod: &PodForecast| pod.outcome > Outcome::Moves && !is_told(pod);
    let slow = node.pods.iter().filter(|pod| !has_its_reason_shown(pod));
    for (workload, slow) in BTreeSet::from_iter(slow.filter_map(|pod| Some((&pod.workload, pod.slow_stop()?)))) {
        page.item(WARNING, format!("{workload} {slow}"));
    }
    for ((its_fate, workload), (pod, pods)) in noted {
        let (sign, word, _) = fate(if pod.outcome == Outcome::Waits { Fate::Waits } else { its_fate });
        let pods = if pods > 1 { format!(" ({pods} pods)") } else { String::new() };
        match &pod.pdb {
            Some(pdb) if pod.outcome == Outcome::Moves => {
                page.item(WARNING, format!("{workload}{pods} moves as its PDB {pdb} allows"));
            }
            _ => page.item(sign, format!("{workload}{pods} {word}: {}", pod.reason)),
        }
    }
}

pub fn pods(node: &NodePlan, page: &mut Page<SubjectLink>) {
    let mut pods: Vec<&PodForecast> = node.pods.iter().collect();
    pods.sort_by_key(|pod| Fate::of(node, pod));
    if !pods.is_empty() {
        page.heading(format!("Pods {}", pods.len()));
    }
    for pod in pods {
        let key = Key::new(pod.namespace.clone(), pod.name.clone());
        let its_fate = Fate::of(node, pod);
        let (sign, word, _) = fate(its_fate);
        let down = node.downtime.iter().filter(|down| its_fate == Fate::Down && down.workload == pod.workload);
        let untold = pod.losses.iter().filter(|loss| !loss.ends_the_pod() || pod.outcome != Outcome::Lost);
        let own_reason =
            Some(pod.reason.to_string()).filter(|_| its_fate != Fate::Down || pod.outcome != Outcome::Moves);
        let reasons = down.map(|down| down.reason.clone()).chain(own_reason);
        let text = format!("{key}  {}", Vec::from_iter(reasons.chain(untold.map(ToString::to_string))).join("; "));
        page.linked(Subject::Pod(key).into(), |page| page.hanging(signed(sign, word).pad(11), Tone::Plain, text));
    }
}
