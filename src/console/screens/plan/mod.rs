//! The Plan screen: reading the plan and changing it.

pub mod arming;
mod page;
pub mod target;

use std::collections::BTreeSet;
use std::sync::Arc;

use ratatui::layout::Rect;

use self::arming::{Arming, is_typing};
use self::page::{Item, Row};
use super::details::{self, Subject};
use super::words::{DANGER, signed};
use super::{Offer, Screen, findings};
use crate::checks::{Finding, Severity};
use crate::console::app::App;
use crate::console::digest::Outline;
use crate::console::keys::Action;
use crate::console::prompt::{Prompt, Purpose};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Cursor, Field, Line, Page, Scroll, beside};
use crate::model::Role;
use crate::plan::{NodePlan, Outcome};
use crate::run::{Amendment, Command, Ending, Proposal, Proposing, View};

#[derive(Default)]
pub struct State {
    focus: Focus,
    name: Field,
    arming: Arming,
    /// What arming accepted, if the plan was armed before it was shown.
    pub unseen_caveats: Vec<String>,
    /// The last plan that was ready. It stays in sight while a changed one is being made.
    shown: Option<Arc<Outline>>,
    /// The first hop's nodes, by their places in `shown`. The operator's moves count before the new plan comes.
    order: Vec<usize>,
    /// The hops that the operator has opened, or for the first, closed.
    toggled: BTreeSet<usize>,
    rows: Vec<Row>,
    /// The width that the rows were made for, or `None` if they are out of date.
    laid_out: Option<u16>,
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

impl State {
    fn proposal(&self) -> Option<&Proposal> {
        self.shown.as_ref().map(|outline| &*outline.proposal)
    }

    fn show(&mut self, outline: Option<Arc<Outline>>) {
        if self.shown.as_ref().map(Arc::as_ptr) != outline.as_ref().map(Arc::as_ptr) {
            (self.shown, self.laid_out) = (outline, None);
            let first = self.proposal().and_then(|proposal| proposal.plan.hops.first());
            self.order = (0..first.map_or(0, |hop| hop.nodes.len())).collect();
        }
    }

    fn at(&self) -> usize {
        self.cursor.find(&self.rows, |row, item| row.item() == Some(item))
    }

    /// The one under the cursor.
    fn item(&self) -> Option<&Item> {
        self.rows.get(self.at())?.item()
    }

    fn finding(&self) -> Option<&Finding> {
        let Item::Finding(id, first) = self.item()? else { return None };
        self.proposal()?.findings.iter().find(|finding| finding.id == *id && finding.objects.first() == first.as_ref())
    }

    fn node(&self) -> Option<&NodePlan> {
        let Item::Node(hop, name) = self.item()? else { return None };
        self.proposal()?.plan.hops.get(*hop)?.nodes.iter().find(|node| node.name == *name)
    }

    fn subject(&self) -> Option<Subject> {
        self.finding().map(findings::subject).or_else(|| self.node().map(forecast))
    }
}

fn forecast(node: &NodePlan) -> Subject {
    Subject::Forecast(Box::new(node.clone()))
}

pub fn view_changed(app: &mut App, before: &View) {
    let hop_is_done = |view: &View| view.run.as_ref().is_some_and(|run| run.ending == Some(Ending::HopDone));
    if hop_is_done(&app.view) && !hop_is_done(before) {
        app.plan = State::default();
        if app.screen == Screen::Run && app.overlays.is_empty() {
            (app.screen, app.plan.focus) = (Screen::Plan, Focus::Name);
        }
    }
    if app.is_settled() && !matches!(app.view.proposal, Some(Proposing::Working(_))) {
        app.plan.show(app.digest.outline.clone());
    }
    arming::view_changed(app);
}

pub fn lay_out(app: &mut App) {
    let mut area = app.area();
    beside(&mut area);
    let width = Canvas::inside(area).width;
    if app.screen == Screen::Plan && app.plan.laid_out != Some(width) {
        app.plan.rows = app.plan.shown.as_ref().map(|outline| page::rows(app, outline, width)).unwrap_or_default();
        app.plan.laid_out = Some(width);
    }
}

/// Opens the screen with no key bound for the name, so that the digits go on switching screens.
pub fn look(app: &mut App) {
    app.show(Screen::Plan);
    app.plan.focus = Focus::List;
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
    let Some(proposal) = app.plan.proposal().filter(|_| app.live_run().is_none()) else {
        return vec![
            Action::Upgrade.shown("plan an upgrade"),
            Action::Roll.shown("plan a roll"),
            Action::Version.hidden(),
        ];
    };
    let mut offers = vec![Action::Up.shown("move")];
    match app.plan.item() {
        Some(Item::Finding(..)) => {
            offers.push(Action::Open.shown("read"));
            let is_open = |f: &&Finding| f.severity > Severity::Info && f.waived.is_none() && !f.resolved_by_upgrade;
            offers.extend(app.plan.finding().filter(is_open).map(|_| Action::Waive.shown("waive")));
        }
        Some(Item::Node(hop, _)) => {
            offers.push(Action::Open.shown("pods"));
            offers.extend(
                [Action::Earlier.shown("earlier"), Action::Later.shown("later")].into_iter().filter(|_| *hop == 0),
            );
            offers.extend(
                app.plan.node().filter(|n| n.role == Role::Worker).map(|_| Action::LeaveOut.shown("leave out")),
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
    match (action, app.plan.item().cloned()) {
        (Action::Back, _) => {
            arming::clear_name(app);
            app.plan.focus = Focus::List;
            app.show(Screen::Nodes);
        }
        (Action::Switch, _) => {
            arming::clear_name(app);
            app.plan.focus = if is_typing(app) { Focus::List } else { Focus::Name };
        }
        (Action::Version, _) => target::ask_version(app),
        (Action::Password, _) => arming::ask_password(app),
        (Action::CheckAgain, _) => app.send(Command::Amend(Amendment::CheckAgain)),
        _ if is_typing(app) || app.plan.shown.is_none() => app.plan.scroll.slide(action),
        (Action::Open, Some(Item::Hop(hop))) => {
            app.plan.toggled = &app.plan.toggled ^ &BTreeSet::from([hop]);
            app.plan.laid_out = None;
        }
        (Action::Open, Some(Item::Option(amendment))) => app.send(Command::Amend(amendment)),
        (Action::Open, _) => app.plan.subject().into_iter().for_each(|subject| details::open(app, subject)),
        (Action::Waive, _) => app.plan.finding().cloned().into_iter().for_each(|finding| waive(app, finding)),
        (Action::LeaveOut, Some(Item::Node(_, name))) => app.send(Command::Amend(Amendment::LeaveOut(name, true))),
        (Action::LeaveOut, Some(Item::LeftOut(name))) => app.send(Command::Amend(Amendment::LeaveOut(name, false))),
        (Action::Earlier | Action::Later, _) => reorder(app, action),
        _ => {
            let state = &mut app.plan;
            let to = state.scroll.step(action, state.at(), state.rows.len().saturating_sub(1));
            state.cursor.put(to, state.rows.get(to).and_then(Row::item).cloned());
        }
    }
}

fn waive(app: &mut App, finding: Finding) {
    if finding.id.is_waivable() {
        app.prompt = Some(Prompt::new(Purpose::WaiveFinding(Box::new(finding))));
    } else {
        app.say(format!("{} guards the order of the upgrade, and cannot be waived.", finding.id));
    }
}

fn reorder(app: &mut App, action: Action) {
    let (Some(outline), Some(&Row::Node { turn: from, .. })) =
        (app.plan.shown.clone(), app.plan.rows.get(app.plan.at()))
    else {
        return;
    };
    let node = |place: &usize| outline.proposal.plan.hops.first()?.nodes.get(*place);
    let role = |turn: usize| app.plan.order.get(turn).and_then(node).map(|node| node.role);
    let to = if action == Action::Earlier { from.wrapping_sub(1) } else { from + 1 };
    if role(to).is_none() || role(to) != role(from) {
        return app.say("A node moves only within its role: etcd, then the control plane, then workers.");
    }
    app.plan.order.swap(from, to);
    app.plan.laid_out = None;
    let names = app.plan.order.iter().filter_map(node).map(|node| node.name.clone()).collect();
    app.send(Command::Amend(Amendment::Order(names)));
}

pub fn draw(app: &App, canvas: &mut Canvas, mut area: Rect) {
    let state = &app.plan;
    let working = match &app.view.proposal {
        _ if app.live_run().is_some() => None,
        Some(Proposing::Working(what)) => Some(what.as_str()),
        _ => (!app.is_settled() && state.arming != Arming::Sent && app.view.error.is_none()).then_some("planning"),
    };
    if state.focus == Focus::Name || (state.shown.is_some() && app.live_run().is_none()) {
        arming::draw(app, canvas, &mut area);
    }
    let mut title = Line::of(Tone::Heading, "Plan");
    let Some(proposal) = state.proposal() else {
        let mut page = Page::new(canvas.frame(area, Tone::Border, title).width);
        match (working, &app.view.proposal) {
            (Some(what), _) => page.text(Tone::Muted, format!("Making the plan: {what}…")),
            (_, Some(Proposing::Refused(finding))) => {
                page.line(signed(DANGER, "This target is refused."));
                findings::describe(&findings::Excerpt::of(finding), &mut page);
            }
            (_, Some(Proposing::Failed(why))) => page.item(DANGER, format!("The plan could not be made: {why}")),
            _ if app.live_run().is_some() => page.text(Tone::Muted, "The plan is armed. The Run screen follows it."),
            _ => page.text(Tone::Muted, "No plan yet. Making one changes nothing in the cluster."),
        }
        canvas.page(area, &state.scroll, &page);
        return;
    };
    let side = beside(&mut area);
    title = title.plain(" ").join(page::route(app, proposal));
    title = title.muted(working.map(|what| format!("  {what}…")).unwrap_or_default());
    let width = canvas.frame(area, Tone::Border, title).width;
    let (rows, cursor) = (&state.rows, (state.focus == Focus::List).then(|| state.at()));
    let line = |index: usize| rows.get(index).map(|row| row.line(app, proposal, width)).unwrap_or_default();
    canvas.list(area, &state.scroll, rows.len(), cursor, line);
    if let Some(side) = side {
        let selected = cursor.and_then(|_| state.subject());
        let evicts = |node: &&NodePlan| node.pods.iter().any(|pod| pod.outcome != Outcome::Stays);
        let first = || proposal.plan.hops.first()?.nodes.iter().find(evicts).map(forecast);
        match selected.or_else(first) {
            Some(subject) => details::preview(app, &subject, canvas, side),
            None => findings::draw_digest(app, canvas, side),
        }
    }
}
