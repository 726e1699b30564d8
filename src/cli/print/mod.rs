//! Output for people and programs. Pages are made by pure functions, and written here.

pub mod json;
mod markdown;
mod report;
pub mod report_page;
pub mod text;
pub mod ticket;
mod timeline;

use std::io::{self, IsTerminal, Write};

use anyhow::{Context, Result};
use crossterm::style::{Color, Stylize};
use serde::Serialize;

use crate::checks::add_ons::{AddOn, data_age};
use crate::checks::{Finding, Severity};
use crate::drivers::{About, Step};
use crate::model::text::count;
use crate::model::{Distribution, Snapshot, Text, Version};
use crate::plan::{Loss, NodePlan, Outcome, Plan, PodForecast};
use crate::run::{Obstacle, PlanChanges, ProbePlan};

pub use report::Report;

/// What `check` and `plan` found.
#[derive(Default)]
pub struct Assessment {
    /// Of a live cluster.
    pub context: Option<Text>,
    pub snapshot: Snapshot,
    pub target: Option<Version>,
    /// Who says which patch a bare minor means.
    pub target_source: Option<String>,
    /// Whether the target itself was refused, in which case the first finding says why.
    pub refused: bool,
    pub findings: Vec<Finding>,
    pub add_ons: Vec<AddOn>,
    pub plan: Plan,
    /// The first hop's.
    pub steps: Vec<Step>,
    /// Why a run with these flags could not be armed, apart from its findings.
    pub obstacles: Vec<Obstacle>,
    pub driver: Option<About>,
    /// Flags that would make this plan gentler, each as a sentence.
    pub offers: Vec<String>,
    /// Of a plan that has something to do.
    pub probe: Option<ProbePlan>,
    pub node_checks: NodeChecks,
    /// The id of the plan that `--save` wrote.
    pub saved_as: Option<Text>,
    /// How it differs from the plan that `--plan` named.
    pub since_approval: Option<PlanChanges>,
    /// What leads another upkeel to this cluster.
    pub login_flags: String,
}

/// What became of the driver's preflight.
#[derive(Default)]
pub enum NodeChecks {
    #[default]
    NotAsked,
    NoNode,
    DriverHasNone(Text),
    Run {
        driver: Text,
        nodes: usize,
    },
}

impl Assessment {
    fn node_checks_in_words(&self) -> String {
        let not_run = "The checks on the nodes themselves were not run";
        match &self.node_checks {
            NodeChecks::NotAsked if self.context.is_none() => format!("{not_run}: --preflight needs the live cluster."),
            NodeChecks::NotAsked if self.target.is_none() => format!("{not_run}: add --to and --preflight."),
            NodeChecks::NotAsked => format!("{not_run}: add --preflight."),
            NodeChecks::NoNode => format!("{not_run}, as no node would be upgraded."),
            NodeChecks::DriverHasNone(driver) => {
                format!("{not_run}: the {driver} driver has none, apart from its hooks'.")
            }
            NodeChecks::Run { driver, nodes } => {
                format!("The {driver} driver's preflight was run for {}.", count(*nodes, "node"))
            }
        }
    }

    /// A kind that was not saved cannot be told from one with no objects.
    fn absent_kinds(&self) -> Option<String> {
        Some(crate::checks::absent_kinds(&self.snapshot).join(", ")).filter(|kinds| !kinds.is_empty())
    }

    fn add_ons_title(&self) -> String {
        data_age(&self.add_ons, self.snapshot.now).map_or("Add-ons".into(), |age| format!("Add-ons ({age})"))
    }

    fn target_and_source(&self) -> Option<String> {
        let source = self.target_source.as_ref().map(|source| format!(" ({})", safe(source, 0))).unwrap_or_default();
        self.target.as_ref().map(|target| format!("{target}{source}"))
    }
}

/// As in `k3s, API v1.33.4+k3s1, 60 nodes`.
pub fn describe(snapshot: &Snapshot) -> String {
    let api = match snapshot.api_range() {
        Some(range) if range.oldest == range.newest => format!("API {}", range.oldest),
        Some(range) => format!("API {} to {}", range.oldest, range.newest),
        None => "API version unknown".to_owned(),
    };
    format!("{}, {api}, {}", Distribution::of(snapshot), count(snapshot.nodes.len(), "node"))
}

/// As in `2 blockers, 1 warning, 3 info`.
fn tally(findings: &[Finding]) -> String {
    let parts = [Severity::Blocker, Severity::Warning, Severity::Unknown, Severity::Info].map(|severity| {
        match (findings.iter().filter(|finding| finding.severity == severity).count(), severity) {
            (0, Severity::Blocker) if findings.iter().any(Finding::is_unread) => Some("not all was read".to_owned()),
            (0, Severity::Blocker) => Some("no blockers".to_owned()),
            (0, _) => None,
            (n, Severity::Blocker | Severity::Warning) => Some(count(n, &severity.to_string())),
            (n, _) => Some(format!("{n} {severity}")),
        }
    });
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Why a finding does not stand in the way, if it has such a reason.
fn excuse(finding: &Finding) -> Option<String> {
    let waived = finding.waived.as_ref().map(|reason| format!("waived: {reason}"));
    waived.or_else(|| finding.resolved_by_upgrade.then(|| "resolved by this upgrade".to_owned()))
}

const OUTCOMES: [(Outcome, &str, &str); 6] = [
    (Outcome::Blocked, "blocked", "blocked"),
    (Outcome::Lost, "lost", "lost"),
    (Outcome::Stranded, "stranded", "stranded"),
    (Outcome::Waits, "waits", "wait"),
    (Outcome::Moves, "moves", "move"),
    (Outcome::Stays, "stays", "stay"),
];

/// As in `1 stranded, 20 move, 3 stay`.
fn outcomes(nodes: &[NodePlan]) -> String {
    let counted = OUTCOMES.iter().filter_map(|(outcome, one, many)| {
        match nodes.iter().flat_map(|node| &node.pods).filter(|pod| pod.outcome == *outcome).count() {
            0 => None,
            n => Some(format!("{n} {}", if n == 1 { one } else { many })),
        }
    });
    Some(counted.collect::<Vec<_>>().join(", ")).filter(|all| !all.is_empty()).unwrap_or_else(|| "none".to_owned())
}

/// What an operator should know before this node's turn: a word, the object, and the reason.
fn cautions(node: &NodePlan, name: impl Fn(&PodForecast) -> String) -> Vec<(&'static str, String, String)> {
    let mut cautions = Vec::new();
    cautions.extend(node.outage.iter().map(|outage| ("outage", node.name.to_string(), outage.clone())));
    cautions.extend(node.downtime.iter().map(|down| ("down", down.workload.to_string(), down.reason.clone())));
    cautions.extend(node.erased.iter().map(|erased| ("data", erased.object.to_string(), erased.loss.to_string())));
    for (outcome, word, _) in OUTCOMES {
        for pod in node.pods.iter().filter(|pod| pod.outcome == outcome) {
            let name = name(pod);
            if !matches!(outcome, Outcome::Moves | Outcome::Stays) {
                cautions.push((word, name.clone(), pod.reason.to_string()));
            } else {
                cautions.extend(pod.slow_stop().map(|slow| ("slow", name.clone(), slow)));
            }
            for loss in &pod.losses {
                let word = match loss {
                    Loss::EmptyDirData | Loss::LocalVolume | Loss::HostPathData => "data",
                    Loss::NotSafeToEvict => "unsafe",
                    // Its reason has said so.
                    Loss::UnmanagedPod | Loss::JobLastTry if outcome == Outcome::Lost => continue,
                    Loss::UnmanagedPod | Loss::JobLastTry => "lost",
                };
                cautions.push((word, name.clone(), loss.to_string()));
            }
        }
    }
    cautions
}

/// Whether text gets colours.
#[derive(Clone, Copy)]
pub struct Colours(bool);

impl Colours {
    pub fn for_stdout() -> Self {
        let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self(io::stdout().is_terminal() && !declined && std::env::var_os("TERM").is_some_and(|term| term != "dumb"))
    }

    pub fn bold(self, text: &str) -> String {
        if self.0 { text.bold().to_string() } else { text.to_owned() }
    }

    pub fn severity(self, severity: Severity, text: &str) -> String {
        let colour = match severity {
            Severity::Blocker => Color::DarkRed,
            Severity::Warning => Color::DarkYellow,
            Severity::Unknown => Color::DarkMagenta,
            Severity::Info => Color::DarkCyan,
        };
        if self.0 { text.with(colour).bold().to_string() } else { text.to_owned() }
    }
}

/// Several lines made safe for a terminal, each after the first indented.
pub fn safe(text: &str, indent: usize) -> String {
    let lines: Vec<String> = text.lines().map(|line| Text::redacted(line).to_string()).collect();
    lines.join(&format!("\n{:indent$}", ""))
}

pub fn page(page: &str) -> Result<()> {
    bytes(page.as_bytes())
}

pub fn bytes(bytes: &[u8]) -> Result<()> {
    write_out(|out| out.write_all(bytes))
}

pub fn json(value: &impl Serialize) -> Result<()> {
    write_out(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        out.write_all(b"\n")
    })
}

/// A reader that has seen enough, such as `head`, is no error.
fn write_out(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = io::BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

/// To standard error. If that fails, there is nowhere left to say so.
pub fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{}", safe(text, 0));
}

/// Replaces the last status on a terminal's standard error.
pub fn status(text: &str) {
    let _ = write!(io::stderr(), "\r\x1b[K{text}");
}
