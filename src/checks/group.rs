//! From observations to a diagnosis: symptoms go under their causes, and the same fault in many places becomes one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

use super::observation::{Observation, SymptomScope};
use super::{Diagnosis, Fault, Finding, Fix, Id, Remedy, Severity, Waiver};
use crate::model::text::{count, some_of};
use crate::model::{Kind, Timestamp};

/// More findings of one id than this become one.
const MOST_APART: usize = 5;
/// How many places of one fault are quoted. `objects` has them all.
const QUOTED: usize = 3;

/// A cause with its symptoms.
struct CauseGroup<'a> {
    cause: &'a Observation,
    symptoms: Vec<&'a Observation>,
    severity: Severity,
    waiver: Option<&'a Waiver>,
}

pub fn diagnosis(mut observations: Vec<&Observation>, waivers: &[Waiver], now: Timestamp) -> Diagnosis {
    // The network and its plugin come before the other failing pods, which they explain.
    observations.sort_by_key(|seen| {
        (if seen.is_root_cause { &Id::SystemPodFailing } else { &seen.id }.position(), !seen.is_root_cause)
    });
    let mut by_id: BTreeMap<_, BTreeMap<&str, Vec<CauseGroup>>> = BTreeMap::new();
    for group in groups(&observations, waivers, now) {
        let title = group.cause.shared_title.as_ref().unwrap_or(&group.cause.title);
        let order = (Reverse(group.severity), group.cause.id.position(), &group.cause.id);
        by_id.entry(order).or_default().entry(title).or_default().push(group);
    }
    let mut findings = Vec::new();
    for ((Reverse(severity), _, id), same_id) in by_id {
        // What is waived is kept out of a summary, so that it can be seen to be waived.
        let (waived, open): (Vec<_>, Vec<_>) = (same_id.into_values())
            .map(|groups| finding(id, severity, groups))
            .partition(|finding| finding.waived.is_some());
        for alike in [open, waived] {
            if alike.len() > MOST_APART { findings.push(summary(id, severity, alike)) } else { findings.extend(alike) }
        }
    }
    share_remedies(&mut findings);
    let mut failing: Vec<_> = observations.iter().filter_map(|seen| seen.failing_pod.clone()).collect();
    failing.sort_by(|a, b| a.pod.cmp(&b.pod));
    Diagnosis { findings, faults: faults(&observations), failing_pods: failing, ..Diagnosis::default() }
}

/// One fault is two findings where it does harm in only some places. Its fix is for all of them.
fn share_remedies(findings: &mut [Finding]) {
    let ids =
        distinct(findings.iter().filter(|finding| !finding.remedies.is_empty()).map(|finding| finding.id.clone()));
    for id in ids {
        let mut alike =
            Vec::from_iter(findings.iter_mut().filter(|finding| finding.id == id && finding.waived.is_none()));
        if alike.len() > 1 {
            let merged = Remedy::merge(alike.iter().flat_map(|finding| &finding.remedies));
            let merged: HashMap<&String, &Remedy> = merged.iter().map(|remedy| (&remedy.title, remedy)).collect();
            for remedy in alike.iter_mut().flat_map(|finding| &mut finding.remedies) {
                merged.get(&remedy.title).into_iter().for_each(|whole| remedy.clone_from(whole));
            }
        }
    }
}

fn groups<'a>(observations: &[&'a Observation], waivers: &'a [Waiver], now: Timestamp) -> Vec<CauseGroup<'a>> {
    let waiver = |seen: &Observation| {
        let covers = |waiver: &&Waiver| {
            std::iter::once(&seen.subject).chain(&seen.objects).any(|object| waiver.covers(&seen.id, object, now))
        };
        waivers.iter().filter(|_| seen.id.is_waivable()).find(covers)
    };
    let mut groups: Vec<CauseGroup> = Vec::new();
    let mut claims: HashMap<&Id, HashMap<&SymptomScope, usize>> = HashMap::new();
    // Causes come before their symptoms in the order of ids, so one pass does, and no circle can form.
    for &seen in observations {
        let claimed = claims.get(&seen.id).filter(|_| seen.id.is_waivable()).and_then(|claims| {
            let scopes = seen
                .node
                .clone()
                .map(SymptomScope::OnNode)
                .into_iter()
                .chain(seen.named().cloned().map(SymptomScope::Naming));
            scopes.filter_map(|scope| claims.get(&scope).copied()).min()
        });
        let index = claimed.unwrap_or(groups.len());
        match groups.get_mut(index) {
            Some(group) => {
                group.symptoms.push(seen);
                if waiver(seen).is_none() {
                    group.severity = group.severity.max(seen.severity);
                }
            }
            None => groups.push(CauseGroup {
                cause: seen,
                symptoms: Vec::new(),
                severity: seen.severity,
                waiver: waiver(seen),
            }),
        }
        for (id, scope) in &seen.explains {
            claims.entry(id).or_default().entry(scope).or_insert(index);
        }
    }
    groups
}

fn finding(id: &Id, severity: Severity, mut groups: Vec<CauseGroup>) -> Finding {
    // Logs are read for only a few of a mass failure, and those are the ones to quote.
    groups.sort_by_key(|group| Reverse(group.cause.evidence.len()));
    let title = match groups.as_slice() {
        [first, _, ..] if let Some(shared) = &first.cause.shared_title => {
            shared.replace("{n}", &groups.len().to_string())
        }
        _ => groups.first().map(|group| group.cause.title.clone()).unwrap_or_default(),
    };
    let causes = || groups.iter().map(|group| group.cause);
    let mut symptoms: Vec<&Observation> = groups.iter().flat_map(|group| group.symptoms.iter().copied()).collect();
    symptoms.sort_by_key(|symptom| Reverse((symptom.severity, symptom.evidence.len())));
    let worth_showing: Vec<_> =
        symptoms.iter().filter(|symptom| symptom.severity > Severity::Info || symptom.evidence.len() > 1).collect();

    // Each kind that was not read lacks a permission or a file of its own, and there are only so many kinds.
    let quoted = match id {
        Id::NotRead => groups.len(),
        Id::IncompleteInput => Kind::ALL.len(),
        _ => QUOTED,
    };
    let mut evidence: Vec<String> = causes().take(quoted).flat_map(|cause| cause.evidence.clone()).collect();
    if groups.len() > quoted {
        let rest = causes().skip(quoted).map(|cause| match &cause.node {
            Some(node) if cause.per_node => node.to_string(),
            _ => cause.subject.to_string(),
        });
        evidence.push(format!("also {}", some_of(distinct(rest), 8)));
    }
    for symptom in worth_showing.iter().take(QUOTED) {
        evidence.push(format!("symptom: {}", symptom.title));
        evidence.extend(symptom.evidence.iter().cloned());
    }
    if worth_showing.len() > QUOTED {
        evidence.push(format!("and {}", count(worth_showing.len() - QUOTED, "more symptom")));
    }
    let reasons: Option<Vec<&str>> = groups.iter().map(|group| Some(group.waiver?.reason.as_str())).collect();
    let mut fix = distinct(causes().take(quoted).flat_map(|cause| cause.fix.clone()));
    let unfixed = causes().skip(quoted).filter(|cause| cause.fix.iter().any(|part| !fix.contains(part))).count();
    fix.push(likewise(unfixed));
    Finding {
        evidence: distinct(evidence),
        fix: fix.into_iter().collect(),
        remedies: Remedy::merge(causes().flat_map(|cause| &cause.remedies)),
        objects: distinct(causes().chain(symptoms.iter().copied()).flat_map(Observation::named).cloned()),
        waived: reasons.map(|reasons| distinct(reasons).join("; ")),
        ..Finding::new(id.clone(), severity, title)
    }
}

fn likewise(more: usize) -> Fix {
    match more {
        0 => Fix::default(),
        _ => Fix::advice(format!("And likewise for {more} more. Check again when these are done.")),
    }
}

fn summary(id: &Id, severity: Severity, findings: Vec<Finding>) -> Finding {
    let quoted = || findings.iter().take(MOST_APART);
    let titles = findings.iter().skip(MOST_APART).map(|finding| &finding.title);
    let evidence = quoted().flat_map(|finding| std::iter::once(&finding.title).chain(finding.evidence.iter().take(2)));
    let mut evidence: Vec<String> = evidence.chain(titles.take(3 * MOST_APART)).cloned().collect();
    if findings.len() > 4 * MOST_APART {
        evidence.push(format!("and {} more", findings.len() - 4 * MOST_APART));
    }
    let reasons: Option<Vec<&str>> = findings.iter().map(|finding| finding.waived.as_deref()).collect();
    let steps = distinct(findings.iter().take(4 * MOST_APART).flat_map(|finding| finding.fix.steps()));
    let rest = findings.iter().skip(4 * MOST_APART);
    let unfixed = rest.filter(|finding| finding.fix.steps().iter().any(|step| !steps.contains(&step))).count();
    Finding {
        evidence,
        // Each is a decision of its own.
        fix: Fix::from_iter(steps.into_iter().cloned()).by_hand() + likewise(unfixed),
        remedies: Remedy::merge(findings.iter().flat_map(|finding| &finding.remedies)),
        objects: distinct(findings.iter().flat_map(|finding| &finding.objects).cloned()),
        waived: reasons.map(|reasons| distinct(reasons).join("; ")),
        ..Finding::new(id.clone(), severity, id.many().replace("{n}", &findings.len().to_string()))
    }
}

/// One for each key: the one that a gate would mind most.
fn faults(observations: &[&Observation]) -> Vec<Fault> {
    let mut faults: Vec<Fault> = observations.iter().filter_map(|seen| seen.fault()).collect();
    faults.sort_by(|a, b| {
        (&a.key, a.expected_during_upgrade, b.severity).cmp(&(&b.key, b.expected_during_upgrade, a.severity))
    });
    faults.dedup_by(|later, first| later.key == first.key);
    faults
}

/// Keeps the first of each, in order.
pub fn distinct<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}
