//! The cluster's health beside a run's step, and how the drained workloads are doing.

use super::wording::{self, DANGER, GOOD, UNKNOWN, WARNING, signed};
use super::{pod, quorum, versions};
use crate::console::derived::health::{DrainedWorkload, Landing, RunHealth};
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page, flow, shorten, spaced, width};
use crate::model::text::{count, some_of};
use crate::model::{Kind, ProbeOutcome};
use crate::run::{ProbeStatus, RunView, StepStatus};

const FAILING_NAMED: usize = 3;

fn etcd(facts: &Facts, run: &RunView) -> Vec<Line> {
    let asking = run.current_step().filter(|step| step.status == StepStatus::Asking);
    let without = asking.and_then(|step| quorum::without(facts, step.node.as_ref()?));
    [quorum::in_full(facts)].into_iter().chain(without).collect()
}

fn api_servers(facts: &Facts) -> Line {
    let servers = facts.derived.fleet.versions.api_servers.iter();
    let servers = servers.fold(Line::of(Tone::Muted, "API"), |line, (version, n)| {
        line.plain(format!(" {version}")).muted(format!(" ×{n}"))
    });
    spaced([servers].into_iter().chain(versions::servers_down(facts)))
}

/// The first workloads that have a failing pod.
fn whose(facts: &Facts, health: &RunHealth) -> String {
    let snapshot = &facts.view.snapshot;
    let pods = health.failing_pods.iter().take(20).filter_map(|key| snapshot.pods.get(key));
    let mut names = Vec::new();
    for name in pods.map(|pod| shorten(&snapshot.workload_of(pod).name, 22)) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    match &names[..] {
        [first, _, _, ..] => format!("{first} and others"),
        _ => names.join(", "),
    }
}

fn failing_pods(facts: &Facts, health: &RunHealth) -> Line {
    let system = facts.view.diagnosis.failing_pods.len();
    let failing = count(health.failing_pods.len().max(system), "failing pod");
    match (wording::unread(&facts.view.snapshot, Kind::Pod), system) {
        (Some(why), _) => signed(UNKNOWN, why),
        (None, 0) if health.failing_pods.is_empty() => signed(GOOD, "no failing pod"),
        (None, _) => signed(if system == 0 { WARNING } else { DANGER }, format!("{failing}: {}", whose(facts, health))),
    }
}

fn pdbs(facts: &Facts, health: &RunHealth, most: usize) -> Vec<Line> {
    if let Some(why) = wording::unread(&facts.view.snapshot, Kind::PodDisruptionBudget) {
        return vec![signed(UNKNOWN, why)];
    }
    let pdbs = health.pdbs.iter().take(most).map(|(allowed, pdb)| match (allowed, shorten(&pdb.to_string(), 32)) {
        (..=0, pdb) => signed(WARNING, format!("PDB {pdb} allows 0")),
        (_, pdb) => Line::of(Tone::Plain, format!("PDB {pdb} allows {allowed}")),
    });
    let rest = match health.pdbs.len() {
        0 => Some("its pods have no PDB".into()),
        all => (all > most).then(|| format!("+{}", count(all - most, "PDB"))),
    };
    pdbs.chain(rest.map(|rest| Line::of(Tone::Muted, rest))).collect()
}

fn probe(facts: &Facts, run: &RunView) -> Line {
    let (node, outcome, age) = match &run.probe {
        ProbeStatus::Off => return Line::of(Tone::Muted, "traffic probe off"),
        ProbeStatus::GivenUp => return signed(WARNING, "traffic probe cannot run"),
        ProbeStatus::NoResultYet => return Line::of(Tone::Muted, "no recent traffic probe"),
        ProbeStatus::Latest(node, outcome, age) => (facts.node_name(node, 20), outcome, wording::rough(*age)),
    };
    match outcome {
        ProbeOutcome::Ran(result) if result.failed.is_empty() => {
            signed(GOOD, format!("traffic probe ok on {node}")).muted(format!(" {age} ago"))
        }
        ProbeOutcome::Ran(result) => {
            signed(DANGER, format!("probe on {node} cannot reach {}", some_of(&result.failed, 3)))
        }
        _ => signed(WARNING, format!("probe on {node} gave no result")),
    }
}

/// In as few lines as the width allows.
pub fn strip(facts: &Facts, run: &RunView, health: &RunHealth, page: &mut Page) {
    let pieces = etcd(facts, run).into_iter().chain([api_servers(facts), failing_pods(facts, health)]);
    page.extend(flow(pieces.chain(pdbs(facts, health, 1)).chain([probe(facts, run)]), page.width));
}

pub fn in_full(facts: &Facts, run: &RunView, health: &RunHealth, page: &mut Page) {
    for pieces in [etcd(facts, run), vec![api_servers(facts)], pdbs(facts, health, 4), vec![probe(facts, run)]] {
        page.extend(flow(pieces, page.width));
    }
    page.line(failing_pods(facts, health));
    for failing in health.failing_pods.iter().filter_map(|key| facts.view.snapshot.pods.get(key)).take(FAILING_NAMED) {
        let name = Line::of(Tone::Plain, format!("  {}", shorten(&failing.metadata.key().to_string(), page.width / 2)));
        let node = failing.node().map(|node| Line::of(Tone::Muted, facts.node_name(node, 20)));
        page.line(spaced([name, pod::state(facts, failing)].into_iter().chain(node)));
        if let Some(failure) = failing.failure(facts.now) {
            let most = page.len() + 2;
            page.hanging(Line::default().pad(4), Tone::Muted, pod::cause(facts, failing, &failure));
            page.cut_to(most);
        }
    }
}

fn whereabouts(facts: &Facts, drained: &DrainedWorkload) -> Line {
    let here = (drained.still_here > 0).then(|| Line::of(Tone::Muted, format!("{} still here", drained.still_here)));
    let landed = drained.replacements.iter().map(|((landing, node), pods)| {
        let times = if *pods > 1 { format!(" ×{pods}") } else { String::new() };
        let Some(node) = node else { return signed(WARNING, format!("on no node{times}")) };
        let line = Line::of(Tone::Plain, format!("→ {}{times} ", facts.node_name(node, 20)));
        match landing {
            Landing::Failing => line.join(signed(DANGER, "failing")),
            Landing::Starting => line.then(Tone::Warning, "starting"),
            Landing::Ready => line.then(GOOD.0, GOOD.1),
        }
    });
    spaced(here.into_iter().chain(landed))
}

/// A row for each workload that the drain moves, in at most so many rows.
pub fn workloads(facts: &Facts, health: &RunHealth, most: usize, page: &mut Page) {
    let listed = if health.workloads.len() > most { most.saturating_sub(1) } else { most };
    let (shown, rest) = health.workloads.split_at(listed.min(health.workloads.len()));
    let name_width = shown.iter().map(|it| width(&it.workload.to_string())).max().unwrap_or(0).min(page.width / 3);
    let ready = |drained: &DrainedWorkload| format!("{}/{} ready", drained.ready, drained.wanted);
    let ready_width = shown.iter().map(|it| ready(it).len()).max().unwrap_or(0);
    for drained in shown {
        let tone = match drained.ready {
            ready if ready >= drained.wanted => Tone::Good,
            0 => Tone::Danger,
            _ => Tone::Warning,
        };
        let line = Line::of(Tone::Plain, shorten(&drained.workload.to_string(), name_width)).pad(name_width + 2);
        let line = line.then(tone, ready(drained)).pad(name_width + ready_width + 4);
        page.line(line.join(whereabouts(facts, drained)));
    }
    if !rest.is_empty() && most > 0 {
        let short = rest.iter().filter(|it| it.ready < it.wanted).count();
        page.line(Line::of(Tone::Muted, format!("and {}, {short} short of pods", count(rest.len(), "more workload"))));
    }
}
