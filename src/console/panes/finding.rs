//! A finding as a heading, as an item of a list, and in full.

use ratatui::layout::Rect;

use super::subject::{FindingExcerpt, LISTED, Subject, SubjectLink};
use super::wording::{self, GOOD, UNKNOWN};
use crate::checks::{Finding, Fix, FixLine};
use crate::console::facts::Facts;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, flow};

pub fn none_found(facts: &Facts, page: &mut Page) {
    match wording::unchecked(&facts.view) {
        Some(why) => page.item(UNKNOWN, format!("Unknown: {why}.")),
        None => page.item(GOOD, "The checks found nothing."),
    }
}

pub fn heading(finding: &Finding) -> Line {
    wording::signed(wording::severity(finding.severity), finding.severity).plain("  ").then(Tone::Heading, &finding.id)
}

/// The title, and why the finding does not count if it does not.
pub fn item<L: Clone>(finding: &Finding, page: &mut Page<L>) {
    page.item(wording::severity(finding.severity), &finding.title);
    if let Some(note) = wording::waived_or_resolved(finding)
        && let Some((last, link)) = page.lines.pop()
    {
        let mut lines = flow([last, note], page.width).into_iter();
        page.lines.extend(lines.next().map(|line| (line, link)));
        page.extend(lines.map(|line| Line::default().pad(2).join(line)));
    }
}

pub fn to_paste(facts: &Facts, finding: &Finding) -> String {
    finding.fix.clone().with_login(&facts.options.login_flags).to_string()
}

/// Each row of a comment has its `#`, and each but the last of a command its `\`, since rows get selected with the mouse.
fn write_fix<L: Clone>(mut lead: Line, fix: &Fix, page: &mut Page<L>) {
    let indent = lead.width();
    for line in fix.lines() {
        let joint = if matches!(line, FixLine::Comment(_)) { "" } else { " \\" };
        let (sign, tone, text) = match line {
            FixLine::Comment(text) => ("# ", Tone::Plain, text),
            FixLine::LeftOut(text) => ("#   ", Tone::Accent, text),
            FixLine::Command(text) => ("", Tone::Accent, text),
        };
        let mut rows: Page = Page::new(page.width.saturating_sub(indent + sign.len() + joint.len()));
        rows.text(tone, text);
        let last = rows.len().saturating_sub(1);
        page.extend(rows.into_lines().enumerate().map(|(index, row)| {
            std::mem::take(&mut lead).pad(indent).muted(sign).join(row).muted(if index < last { joint } else { "" })
        }));
    }
}

pub fn describe(excerpt: &FindingExcerpt, page: &mut Page<SubjectLink>) {
    describe_within(excerpt, page, usize::MAX);
}

/// Evidence gives way, down to its first lines, so that the fix is within `height`.
pub fn describe_within(
    FindingExcerpt { finding, objects }: &FindingExcerpt,
    page: &mut Page<SubjectLink>,
    height: usize,
) {
    page.text(Tone::Heading, &finding.title);
    page.extend(wording::waived_or_resolved(finding));
    for evidence in &finding.evidence {
        page.item((Tone::Muted, "·"), evidence);
    }
    if !finding.fix.is_empty() {
        let mut fix: Page<SubjectLink> = Page::new(page.width);
        write_fix(Line::of(Tone::Accent, "Fix  "), &finding.fix, &mut fix);
        let kept = height.saturating_sub(fix.len() + 1).max(5);
        if page.len() > kept {
            page.lines.truncate(kept);
            page.line(Line::of(Tone::Muted, "  …"));
        } else {
            page.gap();
        }
        page.lines.append(&mut fix.lines);
    }
    if !finding.objects.is_empty() {
        page.heading(format!("Objects {objects}"));
    }
    for object in &finding.objects {
        let write = |page: &mut Page<SubjectLink>| {
            page.hanging(Line::of(Tone::Muted, &object.kind).plain(" "), Tone::Plain, object)
        };
        match object.kind.as_str() {
            "Node" => page.linked(Subject::Node(object.name.clone()).into(), write),
            "Pod" => page.linked(Subject::Pod(object.key()).into(), write),
            _ => write(page),
        }
    }
    if *objects > LISTED {
        page.text(Tone::Muted, format!("and {} more, which `upkeel check -o json` lists", objects - LISTED));
    }
}

/// Beside another screen: the titles, each with its fix if there is room for them all. It takes its room from
/// the top of `area`.
pub fn draw_all(facts: &Facts, canvas: &mut Canvas, area: &mut Rect) {
    let findings = &facts.view.diagnosis.findings;
    let title = Line::of(Tone::Heading, format!("Findings {}", findings.len()));
    let inside = Canvas::inside(*area);
    let in_sight = || findings.iter().take(usize::from(inside.height) + 1);
    let mut page = Page::new(inside.width);
    for finding in in_sight() {
        page.gap();
        item(finding, &mut page);
        write_fix(Line::default().pad(2), &finding.fix, &mut page);
    }
    if page.height() > inside.height {
        page.lines.clear();
        in_sight().for_each(|finding| item(finding, &mut page));
        page.cut_to(inside.height.into());
    }
    if findings.is_empty() {
        none_found(facts, &mut page);
    }
    canvas.panel(area, title, &page);
}
