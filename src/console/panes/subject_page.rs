//! The page about a node, a pod, a finding, a forecast or a step.

use ratatui::layout::Rect;

use super::subject::{Subject, SubjectLink};
use super::{approval, finding, forecast, node, pod};
use crate::console::facts::Facts;
use crate::console::lookups::Lookup;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, shorten};
use crate::model::{Key, ObjectRef};

/// With its title.
pub fn page(facts: &Facts, subject: &Subject, width: u16) -> (Line, Page<SubjectLink>) {
    let mut page = Page::new(width);
    let named = |kind: &str, name: &dyn std::fmt::Display| Line::of(Tone::Muted, kind).then(Tone::Heading, name);
    let title = match subject {
        Subject::Node(name) => {
            node::details(facts, name, &mut page);
            Line::of(Tone::Muted, "Node ").join(node::title(facts, name, page.width.saturating_sub(5)))
        }
        Subject::Pod(key) => {
            pod::details(facts, key, &mut page);
            named("Pod ", &shorten(&key.to_string(), page.width.saturating_sub(4)))
        }
        Subject::Finding(excerpt) => {
            finding::describe(excerpt, &mut page);
            finding::heading(&excerpt.finding)
        }
        Subject::Forecast(forecast) => {
            forecast::summary(forecast, &mut page);
            forecast::pods(forecast, &mut page);
            named("Forecast for ", &facts.node_name(&forecast.name, page.width.saturating_sub(13)))
        }
        Subject::ApprovalPrompt(approval) => {
            approval::in_full(approval, &mut page);
            named("", &approval.verb())
        }
    };
    (title, page)
}

/// What its page shows beside what the view holds.
pub fn wants(subject: &Subject) -> Vec<Lookup> {
    match subject {
        Subject::Node(name) => vec![Lookup::Drain(name.clone()), Lookup::Events(ObjectRef::node(name))],
        Subject::Pod(Key { namespace, name }) => {
            vec![Lookup::Events(ObjectRef { kind: "Pod".into(), namespace: namespace.clone(), name: name.clone() })]
        }
        Subject::Finding(_) | Subject::Forecast(_) | Subject::ApprovalPrompt(_) => Vec::new(),
    }
}

/// The top of a page, beside a list. It takes its room from the top of `area`.
pub fn preview(facts: &Facts, subject: &Subject, canvas: &mut Canvas, area: &mut Rect) {
    let (title, page) = page(facts, subject, Canvas::inside(*area).width);
    canvas.panel(area, title, &page);
}
