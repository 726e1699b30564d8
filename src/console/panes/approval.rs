//! A step's approval prompt: what will move, what will be lost and what will run.

use super::forecast;
use super::subject::SubjectLink;
use super::wording::{self, DANGER, WARNING};
use crate::console::theme::Tone;
use crate::console::widgets::Page;
use crate::drivers::Proof;
use crate::run::{ApprovalPrompt, Consent};

const COMMAND_LINES: usize = 4;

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
        forecast::summary(node, page);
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
        forecast::pods(node, page);
    }
}
