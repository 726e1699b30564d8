//! The page about a node, a pod, a finding, a forecast or a step.

use ratatui::layout::Rect;

use super::subject::{Subject, SubjectLink};
use super::{approval, finding, node_and_pod};
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page};

/// With its title.
pub fn page(facts: &Facts, subject: &Subject, width: u16) -> (Line, Page<SubjectLink>) {
    let mut page = Page::new(width);
    let named = |kind: &str, name: &dyn std::fmt::Display| Line::of(Tone::Muted, kind).then(Tone::Heading, name);
    let title = match subject {
        Subject::Node(name) => {
            node_and_pod::node(facts, name, &mut page);
            named("Node ", name)
        }
        Subject::Pod(key) => {
            node_and_pod::pod(facts, key, &mut page);
            named("Pod ", key)
        }
        Subject::Finding(excerpt) => {
            finding::describe(excerpt, &mut page);
            finding::heading(&excerpt.finding)
        }
        Subject::Forecast(forecast) => {
            approval::forecast(forecast, &mut page);
            approval::pods(forecast, &mut page);
            named("Forecast for ", &forecast.name)
        }
        Subject::ApprovalPrompt(approval) => {
            approval::in_full(approval, &mut page);
            named("", &approval.verb())
        }
    };
    (title, page)
}

/// The top of a page, beside a list.
pub fn preview(facts: &Facts, subject: &Subject, canvas: &mut Canvas, area: Rect) {
    let (title, page) = page(facts, subject, Canvas::inside(area).width);
    canvas.frame(area, Tone::Border, title);
    canvas.excerpt(area, &page);
}
