//! The Plan screen: asking for a target, changing the plan, and arming it on the context's typed name.

use std::collections::BTreeSet;
use std::sync::Arc;

use crossterm::event::KeyCode;
use ratatui::layout::Rect;

use super::details::{self, Subject};
use super::plan_page::{self, Item, Row};
use super::words::{DANGER, signed};
use super::{Offer, Screen, findings};
use crate::checks::{self, Finding, Severity};
use crate::console::app::App;
use crate::console::keys::{Action, Key};
use crate::console::prompt::{Prompt, Purpose};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Cursor, Field, Line, Page, Scroll, beside, take_bottom};
use crate::model::{Role, Target, Text};
use crate::plan::NodePlan;
use crate::run::{Amendment, Command, Ending, Proposal, Proposing, View};

#[derive(Default)]
pub struct State {
    focus: Focus,
    name: Field,
    arming: Arming,
    /// The last plan that was ready. It stays in sight while a changed one is being made.
    shown: Option<Arc<Proposal>>,
    /// The hops after the first whose nodes are listed.
    pub unfolded: BTreeSet<usize>,
    cursor: Cursor<Item>,
    scroll: Scroll,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Focus {
    /// Every letter is part of the name.
    Name,
    #[default]
    List,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Arming {
    #[default]
    NotAsked,
    WrongName,
    /// The name is in, and the plan is still being made.
    Waiting,
    Sent,
}

pub fn is_typing(app: &App) -> bool {
    app.screen == Screen::Plan && app.overlays.is_empty() && app.plan.focus == Focus::Name
}

/// Whether a key belongs to the name while that is being typed.
pub fn takes(app: &App, key: Key) -> bool {
    let asks_for_help = key.code == KeyCode::Char('?') && !app.view.identity.context.contains('?');
    key == Key::ENTER || (key.edits() && !asks_for_help && key != Key::control('l'))
}

pub fn type_key(app: &mut App, key: Key) -> bool {
    match key {
        _ if !takes(app, key) => return false,
        Key::ENTER if app.is_settled() && app.proposal().is_some_and(|proposal| proposal.asks.is_some()) => {
            clear_name(app);
            ask_password(app);
        }
        Key::ENTER if app.plan.arming == Arming::Sent || app.plan.name.text().is_empty() => {}
        Key::ENTER if app.view.identity.context == app.plan.name.text().trim() => {
            app.plan.arming = Arming::Waiting;
            arm_when_ready(app);
        }
        Key::ENTER => (app.plan.arming, app.plan.name) = (Arming::WrongName, Field::default()),
        _ => edit(app, |field| field.key(key)),
    }
    true
}

pub fn edit(app: &mut App, change: impl FnOnce(&mut Field)) {
    if app.plan.arming != Arming::Sent {
        change(&mut app.plan.name);
        app.plan.arming = Arming::NotAsked;
    }
}

fn clear_name(app: &mut App) {
    (app.plan.arming, app.plan.name) = (Arming::NotAsked, Field::default());
}

fn arm_when_ready(app: &mut App) {
    if app.plan.arming != Arming::Waiting || !app.is_settled() {
        return;
    }
    match app.view.proposal.clone() {
        Some(Proposing::Working(_)) => {}
        // Whoever has turned to something else is no longer asking for it.
        Some(Proposing::Ready(_)) if !is_typing(app) => clear_name(app),
        Some(Proposing::Ready(proposal)) if proposal.asks.is_some() => {
            clear_name(app);
            ask_password(app);
        }
        Some(Proposing::Ready(_)) => {
            app.plan.arming = Arming::Sent;
            app.send(Command::Arm { typed: app.plan.name.text().trim().into() });
        }
        Some(Proposing::Refused(_) | Proposing::Failed(_)) | None => clear_name(app),
    }
}

fn ask_password(app: &mut App) {
    app.prompt = app
        .proposal()
        .and_then(|proposal| proposal.asks.clone())
        .map(|asked| Prompt::new(Purpose::Password(asked, None)));
}

pub fn view_changed(app: &mut App, before: &View) {
    let hop_is_done = |view: &View| view.run.as_ref().is_some_and(|run| run.ending == Some(Ending::HopDone));
    if hop_is_done(&app.view) && !hop_is_done(before) {
        app.plan = State::default();
        if app.screen == Screen::Run && app.overlays.is_empty() {
            (app.screen, app.plan.focus) = (Screen::Plan, Focus::Name);
        }
    }
    if app.is_settled() {
        match &app.view.proposal {
            Some(Proposing::Ready(proposal)) => app.plan.shown = Some(proposal.clone()),
            Some(Proposing::Working(_)) => {}
            _ => app.plan.shown = None,
        }
    }
    if app.plan.arming == Arming::Sent && app.is_settled() {
        clear_name(app);
    }
    arm_when_ready(app);
}

/// The run has begun, so the name has done its work.
pub fn armed(app: &mut App) {
    app.plan = State::default();
}

/// Opens the screen with no key bound for the name, so that the digits go on switching screens.
pub fn look(app: &mut App) {
    app.show(Screen::Plan);
    app.plan.focus = Focus::List;
}

fn may_plan(app: &mut App) -> bool {
    if app.live_run().is_some() {
        app.show(Screen::Run);
        app.say("This run is on. Stop it before you plan another.");
    }
    app.live_run().is_none()
}

pub fn begin_upgrade(app: &mut App) {
    match app.options.target.clone() {
        _ if !may_plan(app) => {}
        Some(target) => propose(app, Some(target)),
        None => ask_version(app),
    }
}

pub fn begin_roll(app: &mut App) {
    if may_plan(app) {
        propose(app, None);
    }
}

fn ask_version(app: &mut App) {
    let suggested = app.options.suggested.clone().filter(|_| app.view.run.is_none());
    app.prompt = Some(Prompt::new(Purpose::Target(suggested.or_else(|| likely_target(app)))));
}

/// The version that some nodes have reached already, else the next minor.
fn likely_target(app: &App) -> Option<Target> {
    let versions = app.fleet.groups.iter().filter_map(|group| group.version.as_ref());
    let newest = versions.clone().chain(app.fleet.api.as_ref().map(|api| &api.newest)).max()?;
    if versions.into_iter().any(|version| !version.reaches(newest)) {
        return Some(Target::Exact(newest.clone()));
    }
    let minors = [newest.minor + 1, newest.minor].map(|minor| Target::Minor { major: newest.major, minor });
    let is_newer = |minor: &Target| crate::plan::resolve(&app.view.snapshot, minor).is_ok_and(|v| !newest.reaches(&v));
    minors.into_iter().find(is_newer)
}

pub fn propose(app: &mut App, target: Option<Target>) {
    app.show(Screen::Plan);
    app.plan = State { focus: Focus::Name, ..State::default() };
    app.send(Command::Propose(target));
}

fn rows(app: &App, width: u16) -> (Vec<Row>, usize) {
    let rows = app.plan.shown.as_ref().map(|proposal| plan_page::rows(app, proposal, width)).unwrap_or_default();
    let at = app.plan.cursor.find(&rows, |row, item| row.item() == Some(item));
    (rows, at)
}

fn list_width(app: &App) -> u16 {
    let mut area = Rect::new(0, 0, app.size.width, app.size.height);
    beside(&mut area);
    Canvas::inside(area).width
}

fn finding<'a>(proposal: &'a Proposal, item: Option<&Item>) -> Option<&'a Finding> {
    let Some(Item::Finding(id, first)) = item else { return None };
    proposal.findings.iter().find(|finding| finding.id == *id && finding.objects.first() == first.as_ref())
}

fn node<'a>(proposal: &'a Proposal, item: Option<&Item>) -> Option<&'a NodePlan> {
    let Some(Item::Node(hop, name)) = item else { return None };
    proposal.plan.hops.get(*hop)?.nodes.iter().find(|node| node.name == *name)
}

fn subject(proposal: &Proposal, item: Option<&Item>) -> Option<Subject> {
    let finding = finding(proposal, item).map(|finding| Subject::Finding(Box::new(finding.clone())));
    finding.or_else(|| node(proposal, item).map(|node| Subject::Forecast(Box::new(node.clone()))))
}

pub fn offers(app: &App) -> Vec<Offer> {
    if is_typing(app) {
        let keys = [
            (Action::Open, "arm"),
            (Action::Up, "scroll"),
            (Action::Switch, "change the plan"),
            (Action::Back, "back"),
        ];
        return keys.map(|(action, label)| action.shown(label)).into();
    }
    let Some(proposal) = app.plan.shown.as_ref().filter(|_| app.live_run().is_none()) else {
        return vec![
            Action::Upgrade.shown("plan an upgrade"),
            Action::Roll.shown("plan a roll"),
            Action::Version.hidden(),
        ];
    };
    let (rows, at) = rows(app, list_width(app));
    let item = rows.get(at).and_then(Row::item);
    let mut offers = vec![Action::Up.shown("move")];
    match item {
        Some(Item::Finding(..)) => {
            offers.push(Action::Open.shown("read"));
            let is_open = |f: &&Finding| f.severity > Severity::Info && f.waived.is_none() && !f.cured;
            offers.extend(finding(proposal, item).filter(is_open).map(|_| Action::Waive.shown("waive")));
        }
        Some(Item::Node(hop, _)) => {
            offers.push(Action::Open.shown("pods"));
            offers.extend(
                [Action::Earlier.shown("earlier"), Action::Later.shown("later")].into_iter().filter(|_| *hop == 0),
            );
            offers.extend(
                node(proposal, item).filter(|n| n.role == Role::Worker).map(|_| Action::LeaveOut.shown("leave out")),
            );
        }
        Some(Item::LeftOut(_)) => offers.push(Action::LeaveOut.shown("take back in")),
        Some(Item::Hop(_)) => offers.push(Action::Open.shown("fold")),
        Some(Item::Option(_)) => offers.push(Action::Open.shown("switch")),
        None => offers.extend([Action::Version.shown("version"), Action::CheckAgain.shown("check again")]),
    }
    offers.extend(proposal.asks.as_ref().map(|_| Action::Password.shown("password")));
    offers.extend([Action::Switch.shown("arm"), Action::Version.hidden(), Action::CheckAgain.hidden()]);
    offers
}

pub fn act(app: &mut App, action: Action) {
    match action {
        Action::Back => {
            clear_name(app);
            app.plan.focus = Focus::List;
            return app.show(Screen::Nodes);
        }
        Action::Switch => {
            clear_name(app);
            return app.plan.focus = if is_typing(app) { Focus::List } else { Focus::Name };
        }
        Action::Version if may_plan(app) => return ask_version(app),
        Action::Password => return ask_password(app),
        Action::CheckAgain => return app.send(Command::Amend(Amendment::CheckAgain)),
        _ if is_typing(app) => return app.plan.scroll.slide(action),
        _ => {}
    }
    let Some(proposal) = app.plan.shown.clone() else { return };
    let (rows, at) = rows(app, list_width(app));
    let item = rows.get(at).and_then(Row::item);
    match (action, item) {
        (Action::Open, Some(Item::Hop(hop))) => {
            if !app.plan.unfolded.remove(hop) {
                app.plan.unfolded.insert(*hop);
            }
        }
        (Action::Open, Some(Item::Option(amendment))) => app.send(Command::Amend(amendment.clone())),
        (Action::Open, _) => subject(&proposal, item).into_iter().for_each(|subject| details::open(app, subject)),
        (Action::Waive, _) => finding(&proposal, item).into_iter().for_each(|finding| waive(app, finding)),
        (Action::LeaveOut, Some(Item::Node(_, name))) => {
            app.send(Command::Amend(Amendment::LeaveOut(name.clone(), true)))
        }
        (Action::LeaveOut, Some(Item::LeftOut(name))) => {
            app.send(Command::Amend(Amendment::LeaveOut(name.clone(), false)))
        }
        (Action::Earlier | Action::Later, Some(Item::Node(_, name))) => reorder(app, &proposal, name, action),
        _ => {
            let to = app.plan.scroll.step(action, at, rows.len().saturating_sub(1));
            app.plan.cursor.put(to, rows.get(to).and_then(Row::item).cloned());
        }
    }
}

fn waive(app: &mut App, finding: &Finding) {
    if checks::can_waive(&finding.id) {
        app.prompt = Some(Prompt::new(Purpose::WaiveFinding(Box::new(finding.clone()))));
    } else {
        app.say(format!("{} guards the order of the upgrade, and cannot be waived.", finding.id));
    }
}

fn reorder(app: &mut App, proposal: &Proposal, name: &Text, action: Action) {
    let mut changed = proposal.clone();
    let Some(nodes) = changed.plan.hops.first_mut().map(|hop| &mut hop.nodes) else { return };
    let Some(from) = nodes.iter().position(|node| node.name == *name) else { return };
    let to = if action == Action::Earlier { from.wrapping_sub(1) } else { from + 1 };
    if nodes.get(to).map(|node| node.role) != nodes.get(from).map(|node| node.role) {
        return app.say("A node moves only within its role: etcd, then the control plane, then workers.");
    }
    nodes.swap(from, to);
    app.send(Command::Amend(Amendment::Order(nodes.iter().map(|node| node.name.clone()).collect())));
    // The next key may come before the new plan does, and must start from this order.
    app.plan.shown = Some(Arc::new(changed));
}

pub fn draw(app: &App, canvas: &mut Canvas, mut area: Rect) {
    let state = &app.plan;
    let working = match &app.view.proposal {
        _ if app.live_run().is_some() => None,
        Some(Proposing::Working(what)) => Some(what.as_str()),
        _ => (!app.is_settled() && state.arming != Arming::Sent && app.view.error.is_none()).then_some("planning"),
    };
    if state.focus == Focus::Name || (state.shown.is_some() && app.live_run().is_none()) {
        draw_arming(app, canvas, &mut area);
    }
    let mut title = Line::of(Tone::Heading, "Plan");
    let Some(proposal) = &state.shown else {
        let mut page = Page::new(canvas.frame(area, Tone::Border, title).width);
        match (working, &app.view.proposal) {
            (Some(what), _) => page.text(Tone::Muted, format!("Making the plan: {what}…")),
            (_, Some(Proposing::Refused(finding))) => {
                page.line(signed(DANGER, "This target is refused."));
                findings::describe(finding, &mut page);
            }
            (_, Some(Proposing::Failed(why))) => page.item(DANGER, format!("The plan could not be made: {why}")),
            _ if app.live_run().is_some() => page.text(Tone::Muted, "The plan is armed. The Run screen follows it."),
            _ => page.text(Tone::Muted, "No plan yet. Making one changes nothing in the cluster."),
        }
        canvas.page(area, &state.scroll, &page);
        return;
    };
    let side = beside(&mut area);
    title = title.plain(" ").join(plan_page::route(app, proposal));
    title = title.muted(working.map(|what| format!("  {what}…")).unwrap_or_default());
    let width = canvas.frame(area, Tone::Border, title).width;
    let (rows, at) = rows(app, width);
    let cursor = (state.focus == Focus::List).then_some(at);
    let line = |index: usize| rows.get(index).map(|row| row.line(app, proposal, width)).unwrap_or_default();
    canvas.list(area, &state.scroll, rows.len(), cursor, line);
    if let Some(side) = side {
        let selected = cursor.and_then(|at| subject(proposal, rows.get(at)?.item()));
        let first = || Some(Subject::Forecast(Box::new(proposal.plan.hops.first()?.nodes.first()?.clone())));
        match selected.or_else(first) {
            Some(subject) => details::preview(app, &subject, canvas, side),
            None => findings::draw_digest(app, canvas, side),
        }
    }
}

fn draw_arming(app: &App, canvas: &mut Canvas, area: &mut Rect) {
    if app.prompt.is_some() {
        return;
    }
    let (state, context) = (&app.plan, &app.view.identity.context);
    let proposal = state.shown.as_deref();
    let is_void = matches!(app.view.proposal, Some(Proposing::Refused(_) | Proposing::Failed(_))) && app.is_settled();
    let mut page: Page = Page::new(Canvas::inside(*area).width);
    let (tone, title) = match proposal {
        _ if app.view.read_only => (Tone::Warning, "Read-only: this console cannot arm".into()),
        _ if is_void || proposal.is_some_and(|it| it.plan.hops.is_empty()) => (Tone::Muted, "Nothing to arm".into()),
        Some(proposal) if proposal.asks.is_some() => {
            (Tone::Warning, "The nodes need a password before arming: press Enter to give it".into())
        }
        Some(proposal) if !proposal.obstacles.is_empty() => {
            (Tone::Danger, "This plan cannot be armed yet: its first lines say why".into())
        }
        _ => {
            let hop = proposal.and_then(|proposal| proposal.plan.hops.first());
            let goal = hop.map_or("it".into(), |hop| hop.to.as_ref().map_or("the roll".into(), ToString::to_string));
            let mut title = format!("To arm {goal}, type the context's name: {context}");
            if title.len() > page.width {
                title.truncate(title.len() - context.len() - 1);
                page.text(Tone::Heading, context);
            }
            (Tone::Accent, title)
        }
    };
    match state.arming {
        Arming::NotAsked => {}
        Arming::WrongName => page.text(Tone::Danger, "That was not the context's name."),
        Arming::Waiting => page.text(Tone::Warning, "It will be armed as soon as the plan is made. Esc cancels."),
        Arming::Sent => page.text(Tone::Plain, "Arming…"),
    }
    let place = take_bottom(area, page.height() + 3);
    let border = if state.focus == Focus::Name { tone } else { Tone::Border };
    let mut inside = canvas.frame(place, border, Line::of(tone, title));
    let field = take_bottom(&mut inside, 1);
    match state.focus {
        Focus::Name => state.name.draw(canvas, field, ""),
        Focus::List => {
            canvas.line(field, 0, Line::of(Tone::Muted, format!("Press {} to type here.", app.key(Action::Switch))))
        }
    }
    canvas.lines(inside, page.lines.into_iter().map(|(line, _)| line));
}
