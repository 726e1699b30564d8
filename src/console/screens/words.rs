//! The word, symbol and tone of each state, the same on every screen.

use std::time::Duration;

use crate::checks::{FailingPod, Finding, Severity};
use crate::cluster::Link;
use crate::console::theme::Tone;
use crate::console::widgets::Line;
use crate::model::text::count;
use crate::model::time::{brief, elapsed};
use crate::model::{Kind, Node, ReadState, Skew, Snapshot, Timestamp};
use crate::plan::Outcome;
use crate::run::View;

pub type Sign = (Tone, &'static str);

pub const GOOD: Sign = (Tone::Good, "✔");
pub const WARNING: Sign = (Tone::Warning, "▲");
pub const DANGER: Sign = (Tone::Danger, "✖");
pub const UNKNOWN: Sign = (Tone::Unknown, "?");
pub const INFO: Sign = (Tone::Info, "i");

pub fn signed((tone, symbol): Sign, text: impl std::fmt::Display) -> Line {
    Line::of(tone, format!("{symbol} {text}"))
}

pub fn severity(severity: Severity) -> Sign {
    match severity {
        Severity::Blocker => DANGER,
        Severity::Warning => WARNING,
        Severity::Unknown => UNKNOWN,
        Severity::Info => INFO,
    }
}

/// Why a finding does not stand in the way.
pub fn excuse(finding: &Finding) -> Option<Line> {
    match &finding.waived {
        _ if finding.cured => Some(Line::of(Tone::Good, "cured by this run")),
        Some(reason) => Some(Line::of(Tone::Info, format!("waived: {reason}"))),
        None => None,
    }
}

pub fn skew(skew: Skew) -> Line {
    let minors = |n: u32| count(n as usize, "minor");
    match skew {
        Skew::Level => Line::default(),
        Skew::Behind(n) => Line::of(Tone::Info, format!("behind by {}", minors(n))),
        Skew::AtLimit(n) => signed(WARNING, format!("at the limit: {} behind", minors(n))),
        Skew::Unsupported(n) => signed(DANGER, format!("unsupported: {} behind", minors(n))),
        Skew::Ahead(_) => signed(DANGER, "ahead of the API server"),
    }
}

pub fn readiness(node: &Node) -> Line {
    if node.is_ready() { Line::of(Tone::Good, "Ready") } else { Line::of(Tone::Danger, "NotReady") }
}

pub fn outcome(outcome: Outcome) -> (Sign, &'static str) {
    match outcome {
        Outcome::Stays => ((Tone::Muted, "·"), "stays"),
        Outcome::Moves => ((Tone::Good, "→"), "moves"),
        Outcome::Waits => (WARNING, "waits"),
        Outcome::Stranded => (WARNING, "stranded"),
        Outcome::Blocked => (DANGER, "blocked"),
        Outcome::Lost => (DANGER, "lost"),
    }
}

/// In its largest unit alone, so that an idle screen seldom changes.
pub fn rough(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let unit = [86_400, 3600, 60, 10].into_iter().find(|unit| seconds >= *unit).unwrap_or(1);
    brief(Duration::from_secs(seconds / unit * unit))
}

pub fn ago(then: Timestamp, now: Timestamp) -> String {
    format!("{} ago", rough(elapsed(then, now)))
}

pub fn failure(pod: &FailingPod) -> String {
    match pod.failure.restarts {
        0 => pod.failure.reason.to_string(),
        restarts => format!("{} ×{restarts}", pod.failure.reason),
    }
}

/// Why a kind's objects cannot be counted on, if they cannot.
pub fn unread(snapshot: &Snapshot, kind: Kind) -> Option<String> {
    let plural = kind.resource().plural;
    match &snapshot.status(kind).state {
        ReadState::Live | ReadState::Stale | ReadState::NotServed => None,
        ReadState::Loading => Some(format!("{plural} are still loading")),
        ReadState::Forbidden => Some(format!("this user may not list {plural}")),
        ReadState::NotCollected => Some(format!("{plural} were not collected")),
        ReadState::Failed(why) => Some(format!("{plural} could not be read: {why}")),
    }
}

/// Why having no finding does not yet mean that all is well.
pub fn unchecked(view: &View) -> Option<String> {
    let unread = [Kind::Node, Kind::Pod].into_iter().find_map(|kind| unread(&view.snapshot, kind));
    unread.or_else(|| (view.link == Link::Connecting).then(|| "the checks have not run yet".into()))
}

/// Whether every word of a filter, which is in lower case, is in one of the fields.
pub fn matches(filter: &str, fields: &[&str]) -> bool {
    let has = |field: &str, word: &str| {
        field.as_bytes().windows(word.len()).any(|at| at.eq_ignore_ascii_case(word.as_bytes()))
    };
    filter.split_whitespace().all(|word| fields.iter().any(|field| has(field, word)))
}

pub fn filtered(title: Line, filter: &str) -> Line {
    if filter.is_empty() { title } else { title.plain("  ").then(Tone::Found, format!("/{filter}")) }
}
