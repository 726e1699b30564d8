//! A run that this console is not driving: the offer to resume it, or another operator's to watch.

use ratatui::layout::Rect;

use crate::console::facts::Facts;
use crate::console::keys::{KeyAction, Tab};
use crate::console::panes::progress;
use crate::console::panes::wording::{self, INFO, WARNING};
use crate::console::prompt::PromptKind;
use crate::console::screen::{AvailableAction, Intent};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, flow, take_box};
use crate::run::{Command, Ownership, RunView, Unfinished};

fn open(facts: &Facts) -> Option<&Unfinished> {
    facts.view.unfinished.as_ref().filter(|_| facts.live_run().is_none())
}

/// Whether the unfinished run is more than what is left of `ended`.
pub fn is_another(facts: &Facts, ended: &RunView) -> bool {
    open(facts).is_some_and(|run| run.id != ended.id || run.ownership != Ownership::Ours)
}

pub fn offers(facts: &Facts) -> Vec<AvailableAction> {
    match open(facts).filter(|_| !facts.view.read_only).map(|run| run.ownership) {
        Some(Ownership::Ours) => vec![KeyAction::Resume.shown("resume"), KeyAction::Abandon.shown("abandon")],
        Some(Ownership::Lapsed) => {
            vec![KeyAction::Resume.shown("take over and resume"), KeyAction::Abandon.shown("abandon")]
        }
        Some(Ownership::MarksOnly) => vec![KeyAction::Abandon.shown("abandon")],
        Some(Ownership::Held) | None => Vec::new(),
    }
}

/// The run, or why this console may not act on it.
fn claimable(facts: &Facts) -> Result<&Unfinished, String> {
    match open(facts) {
        None => Err("There is no unfinished run.".into()),
        Some(run) if run.ownership == Ownership::Held => Err(format!("{} is driving this run.", run.operator)),
        Some(_) if facts.view.read_only => Err("This console is read-only.".into()),
        Some(run) => Ok(run),
    }
}

pub fn resume(facts: &Facts, is_in_sight: bool) -> Vec<Intent> {
    let run = match claimable(facts) {
        Ok(run) => run,
        Err(why) => return vec![Intent::Say(why)],
    };
    let next = if run.ownership == Ownership::MarksOnly {
        Intent::say("The run's record is gone. Abandon it, or arm a new run.")
    } else if run.ownership == Ownership::Lapsed {
        Intent::Prompt(PromptKind::TakeOver)
    } else if is_in_sight || run.changes.is_empty() {
        Intent::ResumeOrAbandon(Command::Resume { typed: String::new() })
    } else {
        let key = facts.key(KeyAction::Resume);
        Intent::Say(format!("The cluster has changed meanwhile. Read how, then press {key} again."))
    };
    vec![Intent::Show(Tab::Run), next]
}

pub fn abandon(facts: &Facts) -> Vec<Intent> {
    match claimable(facts) {
        Ok(_) => vec![Intent::Show(Tab::Run), Intent::Prompt(PromptKind::Abandon)],
        Err(why) => vec![Intent::Say(why)],
    }
}

/// The password that resuming or abandoning turned out to need.
pub fn password_needed(facts: &Facts) -> Option<String> {
    open(facts)?.asks.clone()
}

fn goal(run: &Unfinished) -> String {
    match &run.target {
        Some(target) => format!("an upgrade to {target}"),
        None if run.id.is_empty() || run.ownership == Ownership::MarksOnly => "an upgrade or a roll".into(),
        None => "a roll".into(),
    }
}

fn state(run: &Unfinished) -> String {
    run.node.as_ref().map_or(run.doing.to_string(), |node| format!("{node}: {}", run.doing))
}

/// The offer, on the other screens. Its keys are left out while they would be typed as text.
pub fn banner(facts: &Facts, is_typing: bool, page: &mut Page) {
    // Between two hops the plan itself is the way on.
    let Some(run) = open(facts).filter(|run| facts.view.proposal.is_none() || run.ownership != Ownership::Ours) else {
        return;
    };
    let progress = format!("{}/{} nodes; {}", run.nodes_done, run.nodes_total, state(run));
    page.line(match run.ownership {
        Ownership::Held => {
            wording::signed(INFO, format!("{} is running {}: ", run.operator, goal(run))).plain(progress)
        }
        Ownership::MarksOnly => wording::signed(WARNING, "Unfinished run: ").plain(state(run)),
        _ => wording::signed(WARNING, format!("Unfinished: {}, ", goal(run))).plain(progress),
    });
    let offers = offers(facts).into_iter().chain([KeyAction::Run.shown("look at it")]);
    let hints = offers.map(|offer| wording::hint(&facts.key(offer.action), &offer.label.unwrap_or_default()));
    if !is_typing {
        page.extend(
            flow(hints, page.width.saturating_sub(2)).into_iter().map(|line| Line::default().pad(2).join(line)),
        );
    }
}

/// What resuming agrees to.
pub fn changes(run: &Unfinished, page: &mut Page) {
    if !run.changes.is_empty() {
        page.heading("Changed since the record was made");
        run.changes.iter().for_each(|change| page.item(WARNING, change));
    }
}

pub fn draw(facts: &Facts, scroll: Scroll, canvas: &mut Canvas, mut area: Rect) -> Scroll {
    let mut page = Page::new(Canvas::inside(area).width);
    let (tone, title) = match open(facts) {
        None => {
            page.text(Tone::Muted, "No run is on. One starts when a plan is armed.");
            (Tone::Border, "Run")
        }
        Some(run) => {
            let is_recorded = run.ownership != Ownership::MarksOnly && !run.id.is_empty();
            if is_recorded {
                page.line(progress::bar(run.nodes_done, run.nodes_total, page.width / 2));
                page.gap();
            }
            page.labelled("Run", Tone::Plain, format!("{}, {}", run.id, goal(run)));
            if is_recorded {
                page.labelled(
                    "Started",
                    Tone::Plain,
                    format!("{} by {}", wording::ago(run.started, facts.now), run.operator),
                );
            }
            page.labelled("State", Tone::Heading, state(run));
            page.labelled("Scope", Tone::Plain, facts.view.scope.to_string());
            changes(run, &mut page);
            page.gap();
            page.text(Tone::Muted, match run.ownership {
                Ownership::Ours => "Resuming goes on from there, and starts no step twice. Abandoning undoes only what the run itself set on the cluster.",
                Ownership::Held => "It can be taken over only once its holder has let it go, or has fallen silent.",
                Ownership::Lapsed => "Its holder has let it go, or has fallen silent. It goes on with this console's driver and flags.",
                Ownership::MarksOnly => "It cannot be resumed. Abandoning takes its marks off, and a new run takes its place. Neither uncordons a node that is not sound.",
            });
            match run.ownership {
                Ownership::Held => (Tone::Info, "Another operator's run, read-only"),
                _ => (Tone::Warning, "Unfinished run"),
            }
        }
    };
    let place = take_box(&mut area, page.len());
    canvas.frame(place, tone, Line::of(Tone::Heading, title));
    canvas.page(place, scroll, &page)
}
