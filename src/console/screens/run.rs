//! The Run screen: the card or hold that awaits an answer, or the step in hand with its wait and its output.

use std::cell::Cell;

use ratatui::layout::Rect;

use super::details::{self, Subject};
use super::words::{self, DANGER, GOOD, WARNING, signed};
use super::{Offer, Screen, card, logs, node_page, plan, progress, unfinished};
use crate::console::app::App;
use crate::console::consent::Stroke;
use crate::console::keys::Action;
use crate::console::prompt::{Prompt, Purpose, Wanted};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, beside, take_top};
use crate::model::text::count;
use crate::model::time::brief;
use crate::model::{Role, Text};
use crate::run::{Answer, Asked, Choice, Command, Ending, Event, Happened, Hold, Question, RunView};
use crate::run::{StepStatus, StepView, View};

#[derive(Default)]
pub struct State {
    pub scroll: Scroll,
    /// Whether the last loss that the card asks agreement to has been in sight.
    losses_seen: Cell<bool>,
    /// Whether the operator has asked for all of a hold that does not fit.
    is_unfolded: bool,
}

pub fn in_hand(run: &RunView) -> Option<&StepView> {
    run.steps
        .iter()
        .find(|step| matches!(step.status, StepStatus::Asking | StepStatus::Active(_) | StepStatus::Held(_)))
}

pub fn view_changed(app: &mut App, before: &View) {
    let question = |view: &View| view.run.as_ref()?.question.as_ref().map(|question| question.id);
    if question(before) != question(&app.view) {
        app.run = State::default();
    }
    let was_on = before.run.as_ref().is_some_and(|run| run.ending.is_none());
    if app.live_run().is_some() && !was_on {
        plan::armed(app);
        app.show(Screen::Run);
    }
}

fn action_for(choice: Choice) -> Action {
    match choice {
        Choice::Approve => Action::Approve,
        Choice::ApproveNext => Action::ApproveNext,
        Choice::Defer => Action::Defer,
        Choice::Stop => Action::Stop,
        Choice::CheckAgain => Action::CheckAgain,
        Choice::Retry | Choice::RetryBlind => Action::Retry,
        Choice::RollBack => Action::RollBack,
        Choice::Waive => Action::Waive,
        Choice::Park => Action::Park,
        Choice::SkipDrain => Action::SkipDrain,
        Choice::Keep => Action::Keep,
    }
}

fn offer(choice: Choice, about: &Asked) -> Offer {
    let action = action_for(choice);
    action.shown(match (choice, about) {
        (Choice::Approve, Asked::Card(card)) => return action.shown(card::verb(&card.step)),
        // On a card these are seldom wanted. The help has them.
        (Choice::SkipDrain | Choice::Keep, Asked::Card(_)) => return action.hidden(),
        (Choice::Approve, _) => "agree and go on",
        (Choice::ApproveNext, _) => "next N while healthy",
        (Choice::Defer, _) => "defer",
        (Choice::Stop, _) => "stop",
        (Choice::CheckAgain, _) => "check again",
        (Choice::Retry | Choice::RetryBlind, _) => "retry the step",
        (Choice::RollBack, _) => "roll back",
        (Choice::Waive, _) => "waive",
        (Choice::Park, _) => "park",
        (Choice::SkipDrain, _) => "no drain",
        (Choice::Keep, _) => "exempt pods",
    })
}

fn node_asked_about(question: &Question) -> Option<&Text> {
    match &question.about {
        Asked::Card(card) => card.step.node.as_ref().map(|node| &node.name),
        Asked::Hold(hold) => hold.node.as_ref(),
    }
}

pub fn offers(app: &App) -> Vec<Offer> {
    let record = app.view.run.as_ref().map(|_| Action::Open.shown("all that happened"));
    let Some(run) = app.live_run() else {
        let mut offers = unfinished::offers(app);
        if app.view.run.as_ref().is_some_and(|run| run.ending == Some(Ending::HopDone)) {
            offers.extend([Action::Plan.shown("the next hop"), Action::Stop.shown("stop here")]);
        }
        offers.extend(offers.is_empty().then(|| Action::Upgrade.shown("plan an upgrade")));
        return offers.into_iter().chain(record).collect();
    };
    let Some(question) = app.question() else {
        let stop = (!run.stopping).then(|| Action::Stop.shown("stop at the next safe point"));
        return stop.into_iter().chain(record).collect();
    };
    let mut offers: Vec<Offer> = question.choices.iter().map(|choice| offer(*choice, &question.about)).collect();
    match question.about {
        Asked::Card(_) => offers.extend([Action::Commands.hidden(), Action::Approve.hidden()]),
        Asked::Hold(_) => {
            let failing = node_asked_about(question).and_then(|node| node_page::failing_on(app, node));
            offers.extend(failing.map(|_| Action::Logs.shown("log")));
        }
    }
    offers
}

/// Sends an answer that lets something happen to a node, or says why the key did not count.
pub fn consent(app: &mut App, question: u64, answer: Answer, stroke: Stroke) -> Result<(), String> {
    admit(app, question, stroke)?;
    app.gate.approved();
    app.answer(question, answer);
    Ok(())
}

fn admit(app: &mut App, question: u64, stroke: Stroke) -> Result<(), String> {
    if app.question().is_none_or(|open| open.id != question) {
        Err("What is asked has changed. Press Esc and read it again.".into())
    } else if !app.gate.admits(question, stroke) {
        Err("That came too soon to count. Pause for a moment, then press it again.".into())
    } else if !app.run.losses_seen.get() {
        app.run.scroll.slide(Action::PageDown);
        Err("The card lists more losses. Read on, then press it again.".into())
    } else {
        Ok(())
    }
}

/// The workers that are left, the one in hand included.
fn workers_left(app: &App, run: &RunView) -> u32 {
    let left =
        run.steps.iter().filter(|s| matches!(s.status, StepStatus::Asking | StepStatus::Queued | StepStatus::Deferred));
    let is_worker = |name: &&Text| app.view.snapshot.node(name).is_some_and(|node| node.role() == Role::Worker);
    let workers = std::collections::BTreeSet::from_iter(left.filter_map(|step| step.node.as_ref()).filter(is_worker));
    u32::try_from(workers.len()).unwrap_or(u32::MAX).max(1)
}

pub fn act(app: &mut App, action: Action, stroke: Stroke) {
    let question = app.question().cloned();
    let choice = question.iter().flat_map(|open| &open.choices).copied().find(|choice| action_for(*choice) == action);
    match (action, question.as_ref(), choice) {
        (_, Some(question), Some(choice)) => {
            if let Err(why) = choose(app, question, choice, stroke) {
                app.say(why);
            }
        }
        (Action::Approve, ..) => app.say("No node can be approved until the data is current."),
        (Action::Stop, ..) => app.send(Command::Stop),
        (Action::Commands, Some(Question { about: Asked::Card(card), .. }), _) => {
            details::open(app, Subject::Card(card.clone()));
        }
        (Action::Logs, Some(question), _) => {
            let failing = node_asked_about(question).and_then(|node| node_page::failing_on(app, node));
            failing.into_iter().for_each(|pod| logs::open(app, &pod));
        }
        // Enter, pressed out of habit, must not hide a card.
        (Action::Open, Some(Question { about: Asked::Card(_), .. }), _) => {
            app.say(format!("That approves nothing: only {} does.", app.key(Action::Approve)));
        }
        (Action::Open, ..) if app.view.run.is_some() => details::open(app, Subject::Record),
        _ => {
            app.run.is_unfolded = action != Action::Back;
            app.run.scroll.slide(action);
        }
    }
}

fn choose(app: &mut App, question: &Question, choice: Choice, stroke: Stroke) -> Result<(), String> {
    let id = question.id;
    if !app.gate.saw(id, stroke) {
        return Err("That came before the question did. Read it, then press the key again.".into());
    }
    let node = node_asked_about(question).unwrap_or(&app.view.identity.context).clone();
    let wanted = match choice {
        Choice::Approve => return consent(app, id, Answer::Approve, stroke),
        Choice::Retry => return consent(app, id, Answer::Retry { typed: String::new() }, stroke),
        Choice::SkipDrain => return consent(app, id, Answer::SkipDrain, stroke),
        Choice::Defer | Choice::Stop | Choice::CheckAgain => {
            let answer = match choice {
                Choice::Defer => Answer::Defer,
                Choice::Stop => Answer::Stop,
                _ => Answer::CheckAgain,
            };
            app.answer(id, answer);
            return Ok(());
        }
        Choice::ApproveNext => {
            admit(app, id, stroke)?;
            Wanted::Count(app.live_run().map_or(1, |run| workers_left(app, run)))
        }
        Choice::Waive => Wanted::Reason,
        Choice::Keep => Wanted::Selector,
        Choice::Park => Wanted::NameToPark(node),
        Choice::RetryBlind => Wanted::NameToRetry(node),
        Choice::RollBack => Wanted::NameToRollBack(node),
    };
    app.prompt = Some(Prompt::new(Purpose::Answer(id, wanted)));
    Ok(())
}

/// It returns the id of the question, if that is in sight.
pub fn draw(app: &App, canvas: &mut Canvas, mut area: Rect) -> Option<u64> {
    let Some(run) = app.view.run.as_ref().filter(|run| run.ending.is_none() || !unfinished::is_another(app, run))
    else {
        unfinished::draw(app, canvas, area);
        return None;
    };
    progress::draw_bar(run, canvas, take_top(&mut area, 1));
    let side = beside(&mut area);
    let mut page = Page::new(Canvas::inside(area).width);
    let mut agreed = 0;
    let question = app.question();
    let (tone, title) = match (&run.ending, question.map(|question| &question.about)) {
        (Some(ending), _) => ended(app, run, ending, &mut page),
        (_, Some(Asked::Card(card))) => {
            if question.is_some_and(|question| !question.choices.contains(&Choice::Approve)) {
                page.item(WARNING, "No node can be approved until the data is current.");
            }
            agreed = card::summary(card, &mut page);
            (Tone::Accent, title(app, card.step.node.as_ref().map(|node| &node.name)))
        }
        (_, Some(Asked::Hold(hold))) => {
            held(app, run, hold, &mut page, Canvas::inside(area).height.into());
            (Tone::Danger, signed(DANGER, "HELD  ").join(title(app, hold.node.as_ref())))
        }
        (None, None) => {
            working(run, &mut page);
            (Tone::Border, title(app, in_hand(run).and_then(|step| step.node.as_ref())))
        }
    };

    // What awaits an answer gets the room it needs. Live output gets most, and the fleet keeps the rest.
    let is_working = question.is_none() && run.ending.is_none();
    let least = if is_working && side.is_none() { area.height.saturating_sub(progress::height(run).min(7)) } else { 0 };
    let mut height = page.height().saturating_add(2).max(if is_working { least.max(area.height / 2) } else { 0 });
    if area.height.saturating_sub(height) < 3 {
        height = area.height;
    }
    let place = take_top(&mut area, height);
    let inside = canvas.frame(place, tone, title);
    if is_working {
        output(app, run, &mut page, inside.height.into());
    }
    if matches!(question, Some(Question { about: Asked::Card(_), .. })) {
        canvas.footnote(place, super::chrome::hint(&app.key(Action::Commands), "show all"));
    }
    let window = canvas.page(place, &app.run.scroll, &page);
    if window.end >= agreed {
        app.run.losses_seen.set(true);
    }
    progress::draw_fleet(app, run, canvas, side.unwrap_or(area));
    if side.is_some() && area.height > 2 {
        let mut record =
            Page::new(canvas.frame(area, Tone::Border, Line::of(Tone::Heading, "What has happened")).width);
        latest(app, &mut record, Canvas::inside(area).height.into(), |event| {
            !matches!(event.what, Happened::Output { .. })
        });
        canvas.excerpt(area, &record);
    }
    question.filter(|_| !window.is_empty()).map(|question| question.id)
}

fn title(app: &App, node: Option<&Text>) -> Line {
    let Some(name) = node else { return Line::of(Tone::Heading, "The cluster") };
    let facts = app.view.snapshot.node(name).map(|node| match node.zone() {
        Some(zone) => format!("  {}  {zone}", node.role()),
        None => format!("  {}", node.role()),
    });
    Line::of(Tone::Heading, name).muted(facts.unwrap_or_default())
}

fn held(app: &App, run: &RunView, hold: &Hold, page: &mut Page, height: usize) {
    page.text(Tone::Danger, &hold.title);
    page.text(Tone::Plain, &hold.advice);
    if let Some(state) = &run.if_left {
        page.text(Tone::Muted, format!("If you stop here, {state}."));
    }
    if !hold.details.is_empty() {
        page.gap();
    }
    let first = page.len();
    hold.details.iter().for_each(|detail| page.hanging(Line::of(Tone::Border, "│ "), Tone::Plain, detail));
    // A command's error is at the end of its output, so it is the middle that gives way.
    let room = height.saturating_sub(first);
    if page.len() > height && room >= 5 && !app.run.is_unfolded {
        let cut = first + room / 4..page.len() - (room - room / 4 - 1);
        let note = format!("… {} more lines: {} shows them", cut.len(), app.key(Action::Down));
        page.lines.splice(cut, [(Line::of(Tone::Accent, note), None)]);
    }
}

fn working(run: &RunView, page: &mut Page) {
    if let Some(step) = in_hand(run) {
        page.extend(progress::phases(step, page.width));
    }
    if let Some(wait) = &run.wait {
        let left = wait.left.map_or("no deadline".into(), |left| format!("{} left", brief(left)));
        page.hanging(Line::of(Tone::Accent, "Waiting "), Tone::Plain, format!("for {} ({left})", wait.what));
    }
    if run.stopping {
        page.item(WARNING, "Stopping at the next safe point.");
    } else if run.approved_ahead > 0 {
        page.text(Tone::Muted, format!("{} approved in advance.", count(run.approved_ahead as usize, "more worker")));
    }
}

/// Fills the rest of the box with the end of the step's output, or until there is some with what the step has done.
fn output(app: &App, run: &RunView, page: &mut Page, height: usize) {
    page.gap();
    let room = height.saturating_sub(page.len());
    let mut tail: Page = Page::new(page.width);
    for line in run.output.iter().skip(run.output.len().saturating_sub(room)) {
        tail.hanging(Line::of(Tone::Border, "│ "), Tone::Plain, line);
    }
    if run.output.is_empty() {
        let step = in_hand(run).map(|step| &step.id);
        latest(app, &mut tail, room, |event| {
            event.step.as_ref() == step && !matches!(event.what, Happened::Entered { .. })
        });
    }
    page.lines.extend(tail.lines.split_off(tail.len().saturating_sub(room)));
}

fn latest(app: &App, page: &mut Page, room: usize, wanted: impl Fn(&Event) -> bool) {
    let events: Vec<&Event> = app.events.iter().rev().filter(|event| wanted(event)).take(room).collect();
    events.into_iter().rev().for_each(|happened| event(app, happened, page));
    page.lines.drain(..page.len().saturating_sub(room));
}

pub fn event<L: Clone>(app: &App, event: &Event, page: &mut Page<L>) {
    let tone = match event.what {
        Happened::Held { .. } => Tone::Danger,
        Happened::StepDone { .. } => Tone::Good,
        Happened::Waived { .. } => Tone::Warning,
        Happened::Entered { .. } => Tone::Muted,
        _ => Tone::Plain,
    };
    page.hanging(Line::of(Tone::Muted, event.at.to_zoned(app.zone.clone()).strftime("%H:%M:%S ")), tone, event);
}

fn ended(app: &App, run: &RunView, ending: &Ending, page: &mut Page) -> (Tone, Line) {
    let (sign, word) = match ending {
        Ending::Finished => (GOOD, "Finished"),
        Ending::HopDone => (GOOD, "Hop done"),
        Ending::Paused(_) => (words::INFO, "Paused"),
        Ending::Abandoned => (words::INFO, "Abandoned"),
        Ending::Stopped(_) => (WARNING, "Stopped"),
        Ending::TakenOver(_) => (WARNING, "Taken over"),
    };
    let reached = run.to.as_ref().map_or("rolled".into(), |to| format!("upgraded to {to}"));
    let done = format!("{} of {} {reached} in {}.", run.nodes_done, count(run.nodes_total, "node"), brief(run.elapsed));
    page.text(Tone::Heading, done);
    if *ending != Ending::Finished {
        page.text(Tone::Plain, ending);
    }
    for event in
        app.events.iter().filter(|event| matches!(event.what, Happened::Result { .. } | Happened::Waived { .. }))
    {
        page.item(words::INFO, event);
    }
    if let Some(unfinished) = &app.view.unfinished {
        unfinished::terms(unfinished, page);
    }
    if app.view.rehearsal {
        page.text(Tone::Muted, "This was a rehearsal: no real cluster was touched.");
    } else {
        page.text(Tone::Muted, format!("`upkeel report {}` prints the record.", run.id));
    }
    (sign.0, signed(sign, word))
}
