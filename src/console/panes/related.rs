//! The findings and the events about a node or a pod.

use std::cmp::Reverse;

use super::finding;
use super::subject::{Subject, SubjectLink};
use super::wording::{self, UNKNOWN, WARNING, signed};
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::{Line, Page};
use crate::model::{Event, Kind, ObjectRef};

const EVENTS_SHOWN: usize = 20;

pub fn findings(facts: &Facts, object: &ObjectRef, page: &mut Page<SubjectLink>) {
    let mut about = facts.view.diagnosis.findings.iter().filter(|finding| finding.objects.contains(object)).peekable();
    if about.peek().is_some() {
        page.heading("Findings");
    }
    for finding in about {
        page.linked(Subject::finding(finding).into(), |page| finding::item(finding, page));
    }
}

/// All of them once they have been looked up, and until then the warnings, which are watched.
pub fn events(facts: &Facts, object: &ObjectRef, page: &mut Page<SubjectLink>) {
    let all = facts.lookups.events(object).and_then(|events| events.as_ref().ok());
    let mut events: Vec<&Event> = match all {
        Some(all) => all.iter().collect(),
        None => facts.view.snapshot.events_about(object).collect(),
    };
    events.sort_by_key(|event| Reverse(event.last_seen()));
    page.heading(if all.is_some() { "Events" } else { "Warning events" });
    match wording::unread(&facts.view.snapshot, Kind::Event) {
        Some(why) if events.is_empty() => page.item(UNKNOWN, why),
        _ if events.is_empty() => page.text(Tone::Muted, "none"),
        _ => {}
    }
    for event in events.iter().take(EVENTS_SHOWN) {
        let when = event.last_seen().map(|then| wording::ago(then, facts.now)).unwrap_or_default();
        let times = if event.times() > 1 { format!(" (×{})", event.times()) } else { String::new() };
        let sign = if event.r#type == "Warning" { signed(WARNING, "") } else { Line::default().pad(2) };
        let lead = Line::of(Tone::Muted, when).pad(9).join(sign);
        page.hanging(lead, Tone::Plain, format!("{}: {}{times}", event.reason, event.message));
    }
    if events.len() > EVENTS_SHOWN {
        page.text(Tone::Muted, format!("and {} older", events.len() - EVENTS_SHOWN));
    }
}
