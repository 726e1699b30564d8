//! The word, symbol and tone of each state, the same on every screen.

use std::time::Duration;

use crate::checks::{Finding, Severity};
use crate::cluster::ConnectionState;
use crate::console::facts::Facts;
use crate::console::filter::Filter;
use crate::console::keys::KeyAction;
use crate::console::theme::Tone;
use crate::console::widgets::Line;
use crate::model::text::count;
use crate::model::time::{brief, elapsed};
use crate::model::{Failure, Kind, Node, ReadState, Skew, Snapshot, Timestamp};
use crate::run::{StepStatus, View};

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
pub fn waived_or_resolved(finding: &Finding) -> Option<Line> {
    match &finding.waived {
        _ if finding.resolved_by_upgrade => Some(Line::of(Tone::Good, "resolved by this upgrade")),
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
        Skew::Leading => Line::of(Tone::Info, "upgraded before its peers"),
    }
}

pub fn readiness(node: &Node) -> Line {
    if node.is_ready() { Line::of(Tone::Good, "Ready") } else { Line::of(Tone::Danger, "NotReady") }
}

pub fn status(status: StepStatus) -> (Sign, &'static str) {
    match status {
        StepStatus::Done => ((Tone::Good, "■"), "done"),
        StepStatus::OutOfScope => ((Tone::Muted, "-"), "not in this part"),
        StepStatus::Queued => ((Tone::Muted, "□"), "to do"),
        StepStatus::Deferred => ((Tone::Warning, "d"), "deferred"),
        StepStatus::Parked => ((Tone::Warning, "P"), "parked"),
        StepStatus::Asking | StepStatus::Active(_) => ((Tone::Accent, "●"), "in progress"),
        StepStatus::Held(_) => (DANGER, "held"),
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

pub fn failure(failure: &Failure) -> String {
    match failure.restarts {
        0 => failure.reason.to_string(),
        restarts => format!("{} ×{restarts}", failure.reason),
    }
}

/// Why a kind's objects cannot be counted on, if they cannot.
pub fn unread(snapshot: &Snapshot, kind: Kind) -> Option<String> {
    let plural = kind.resource().plural;
    match &snapshot.status(kind).state {
        _ if snapshot.gaps.iter().any(|gap| gap.kind == Some(kind)) => {
            let extent = if snapshot.metas(kind).next().is_some() { " in full" } else { "" };
            Some(format!("{plural} were not collected{extent}"))
        }
        ReadState::Live | ReadState::Stale | ReadState::NotServed => None,
        ReadState::Loading => Some(format!("{plural} are still loading")),
        ReadState::Forbidden => Some(format!("this user may not list {plural}")),
        ReadState::NotCollected => Some(format!("{plural} were not collected")),
        ReadState::Failed(why) => Some(format!("{plural} could not be read: {why}")),
    }
}

/// What has not arrived yet. Pods take the longest by far, so they are counted.
pub fn loading(snapshot: &Snapshot) -> Option<String> {
    let mut kinds = Kind::ALL.iter().filter(|kind| snapshot.status(**kind).state == ReadState::Loading);
    let first = kinds.next()?;
    Some(match (first, kinds.count()) {
        (Kind::Pod, _) => format!("loading pods: {}", snapshot.pods.len()),
        (_, 0) => format!("loading {}", first.resource().plural),
        (_, others) => format!("loading {} +{others}", first.resource().plural),
    })
}

/// Why having no finding does not yet mean that all is well.
pub fn unchecked(view: &View) -> Option<String> {
    let unread = [Kind::Node, Kind::Pod].into_iter().find_map(|kind| unread(&view.snapshot, kind));
    unread.or_else(|| (view.link == ConnectionState::Connecting).then(|| "the checks have not run yet".into()))
}

pub fn filtered(title: Line, filter: &Filter) -> Line {
    if filter.is_on() { title.plain("  ").then(Tone::Found, format!("/{}", filter.typed())) } else { title }
}

/// Without those whose keys the config has given away.
pub fn hints<'a>(facts: &Facts, actions: impl IntoIterator<Item = (KeyAction, &'a str)>) -> Vec<Line> {
    let keys = actions.into_iter().map(|(action, label)| (facts.key(action), label));
    keys.filter(|(key, _)| !key.is_empty()).map(|(key, label)| hint(&key, label)).collect()
}

pub fn hint(key: &str, label: &str) -> Line {
    Line::of(Tone::Accent, format!("[{key}]")).plain(format!(" {label}"))
}
