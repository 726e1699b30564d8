//! The Findings screen: a list, and the evidence and fix of the one under the cursor.

use ratatui::layout::Rect;

use super::details::{self, Link, Subject};
use super::words::{self, GOOD, UNKNOWN};
use super::{Offer, Screen, logs};
use crate::checks::{Finding, Id};
use crate::console::app::App;
use crate::console::keys::Action;
use crate::console::prompt::Prompt;
use crate::console::sieve::Sieve;
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Cursor, Line, Page, Scroll, beside, cells, flow, take_top};
use crate::model::{Key, ObjectRef};

/// Of a finding's objects, and of its evidence.
const LISTED: usize = 200;

/// As much of a finding as a page lists. The whole may name every pod of the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Excerpt {
    pub finding: Finding,
    objects: usize,
}

impl Excerpt {
    pub fn of(whole: &Finding) -> Self {
        let mut evidence: Vec<String> = whole.evidence.iter().take(LISTED).cloned().collect();
        evidence.extend((whole.evidence.len() > LISTED).then(|| format!("and {} more", whole.evidence.len() - LISTED)));
        let finding = Finding {
            evidence,
            fix: whole.fix.clone(),
            objects: whole.objects.iter().take(LISTED).cloned().collect(),
            resolved_by_upgrade: whole.resolved_by_upgrade,
            waived: whole.waived.clone(),
            ..Finding::new(whole.id.clone(), whole.severity, &whole.title)
        };
        Self { finding, objects: whole.objects.len() }
    }
}

pub fn subject(finding: &Finding) -> Subject {
    Subject::Finding(Box::new(Excerpt::of(finding)))
}

#[derive(Default)]
pub struct State {
    pub filter: Sieve,
    cursor: Cursor<(Id, Option<ObjectRef>)>,
    scroll: Scroll,
}

fn rows(app: &App) -> (Vec<&Finding>, usize) {
    let rows = Vec::from_iter(app.findings.filter.sift(&app.view.diagnosis.findings, &app.digest.index.findings));
    let at = app.findings.cursor.find(&rows, |row, (id, first)| row.id == *id && row.objects.first() == first.as_ref());
    (rows, at)
}

fn first_pod(finding: &Finding) -> Option<Key> {
    finding.objects.iter().find(|object| object.kind == "Pod").map(ObjectRef::key)
}

pub fn offers(app: &App) -> Vec<Offer> {
    let (rows, at) = rows(app);
    let mut offers = Vec::new();
    if let Some(finding) = rows.get(at) {
        offers.extend([Action::Up.shown("move"), Action::Open.shown("read all")]);
        offers.extend((!finding.fix.is_empty()).then(|| Action::Copy.shown("copy the fix")));
        offers.extend(first_pod(finding).map(|_| Action::Logs.shown("log")));
    }
    offers.push(Action::Filter.shown("filter"));
    offers.extend(app.findings.filter.is_on().then(|| Action::Back.shown("clear")));
    offers
}

pub fn act(app: &mut App, action: Action) {
    let (rows, at) = rows(app);
    match (action, rows.get(at)) {
        (Action::Filter, _) => app.prompt = Some(Prompt::filter(app.findings.filter.typed())),
        (Action::Back, _) if app.findings.filter.is_on() => app.findings.filter = Sieve::default(),
        (Action::Back, _) => app.show(Screen::Nodes),
        (Action::Open, Some(finding)) => details::open(app, subject(finding)),
        (Action::Copy, Some(finding)) => app.copy("the fix", &finding.fix.to_string()),
        (Action::Logs, Some(finding)) => first_pod(finding).into_iter().for_each(|pod| logs::open(app, &pod)),
        _ => {
            let to = app.findings.scroll.step(action, at, rows.len().saturating_sub(1));
            let object = rows.get(to).map(|finding| (finding.id.clone(), finding.objects.first().cloned()));
            app.findings.cursor.put(to, object);
        }
    }
}

pub fn draw(app: &App, canvas: &mut Canvas, mut area: Rect) {
    let (rows, at) = rows(app);
    let title = Line::of(Tone::Heading, format!("Findings {}", app.view.diagnosis.findings.len()));
    let title = words::filtered(title, &app.findings.filter);
    let Some(finding) = rows.get(at) else {
        canvas.frame(area, Tone::Border, title);
        let mut page = Page::new(Canvas::inside(area).width);
        if !app.findings.filter.is_on() {
            none_found(app, &mut page);
        } else {
            page.text(Tone::Muted, "No finding matches the filter.");
        }
        return canvas.excerpt(area, &page);
    };
    let (list, rest) = match beside(&mut area) {
        Some(side) => (area, side),
        None => {
            let height = cells(rows.len() + 2).min(area.height * 2 / 5).max(3);
            (take_top(&mut area, height), area)
        }
    };
    let room = usize::from(canvas.frame(list, Tone::Border, title).width);
    let line = |index: usize| rows.get(index).map(|finding| summary(finding, room)).unwrap_or_default();
    canvas.list(list, &app.findings.scroll, rows.len(), Some(at), line);

    let mut page = Page::new(canvas.frame(rest, Tone::Border, heading(finding)).width);
    describe_within(&Excerpt::of(finding), &mut page, usize::from(Canvas::inside(rest).height));
    canvas.excerpt(rest, &page);
}

fn none_found(app: &App, page: &mut Page) {
    match words::unchecked(&app.view) {
        Some(why) => page.item(UNKNOWN, format!("Unknown: {why}.")),
        None => page.item(GOOD, "The checks found nothing."),
    }
}

fn summary(finding: &Finding, room: usize) -> Line {
    let excuse = match &finding.waived {
        Some(_) if !finding.resolved_by_upgrade => Some(Line::of(Tone::Info, "waived")),
        _ => words::excuse(finding),
    };
    let excuse = excuse.map(|excuse| Line::default().pad(2).join(excuse)).unwrap_or_default();
    let line = words::signed(words::severity(finding.severity), format!("{:<8}", finding.severity));
    line.plain(&finding.title).clip(room.saturating_sub(excuse.width())).join(excuse)
}

pub fn heading(finding: &Finding) -> Line {
    words::signed(words::severity(finding.severity), finding.severity)
        .plain("  ")
        .then(Tone::Heading, finding.id.as_str())
}

/// The title, and why the finding does not count if it does not.
pub fn item<L: Clone>(finding: &Finding, page: &mut Page<L>) {
    page.item(words::severity(finding.severity), &finding.title);
    if let Some(excuse) = words::excuse(finding)
        && let Some((last, link)) = page.lines.pop()
    {
        let mut lines = flow([last, excuse], page.width).into_iter();
        page.lines.extend(lines.next().map(|line| (line, link)));
        page.extend(lines.map(|line| Line::default().pad(2).join(line)));
    }
}

pub fn describe(excerpt: &Excerpt, page: &mut Page<Link>) {
    describe_within(excerpt, page, usize::MAX);
}

/// Evidence gives way, down to its first lines, so that the fix is within `height`.
fn describe_within(Excerpt { finding, objects }: &Excerpt, page: &mut Page<Link>, height: usize) {
    page.text(Tone::Heading, &finding.title);
    page.extend(words::excuse(finding));
    for evidence in &finding.evidence {
        page.item((Tone::Muted, "·"), evidence);
    }
    if !finding.fix.is_empty() {
        let mut fix: Page<Link> = Page::new(page.width);
        fix.hanging(Line::of(Tone::Accent, "Fix  "), Tone::Plain, &finding.fix.to_string());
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
        let write =
            |page: &mut Page<Link>| page.hanging(Line::of(Tone::Muted, &object.kind).plain(" "), Tone::Plain, object);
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

/// Beside another screen: the titles, each with its fix if there is room for them all.
pub fn draw_digest(app: &App, canvas: &mut Canvas, area: Rect) {
    let findings = &app.view.diagnosis.findings;
    let title = Line::of(Tone::Heading, format!("Findings {}", findings.len()));
    let inside = canvas.frame(area, Tone::Border, title);
    let in_sight = || findings.iter().take(area.height.into());
    let mut page = Page::new(inside.width);
    for finding in in_sight() {
        page.gap();
        item(finding, &mut page);
        page.indented(Tone::Muted, &finding.fix.to_string());
    }
    if page.height() > inside.height {
        page.lines.clear();
        in_sight().for_each(|finding| item(finding, &mut page));
    }
    if findings.is_empty() {
        none_found(app, &mut page);
    }
    canvas.excerpt(area, &page);
}
