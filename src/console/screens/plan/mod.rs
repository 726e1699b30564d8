//! The Plan screen: reading the plan and changing it.

pub mod arming;
mod list;
mod order;
mod page;
mod rows;
pub mod target;

use ratatui::layout::Rect;

use self::arming::ArmingBox;
use self::list::{PlanList, forecast};
use self::rows::{Fold, Item};
use super::{details, fixes};
use crate::checks::{Finding, Severity};
use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup, Tab};
use crate::console::panes::subject::{FindingExcerpt, SubjectLink};
use crate::console::panes::wording::{self, DANGER, signed};
use crate::console::panes::{finding, subject_page};
use crate::console::prompt::PromptKind;
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, beside, take_box};
use crate::plan::{NodePlan, Outcome};
use crate::run::{Amendment, Command, Proposing};

#[derive(Default)]
pub struct PlanScreen {
    pub arming: ArmingBox,
    list: PlanList,
    scroll: Scroll,
}

impl PlanScreen {
    pub fn view_changed(&mut self, facts: &Facts, is_in_front: bool) -> Option<Intent> {
        if facts.is_settled() && !matches!(facts.view.proposal, Some(Proposing::Working(_))) {
            self.list.show(facts.derived.plan_summary.clone());
        }
        self.arming.view_changed(facts, is_in_front)
    }

    /// The ways to change the plan at the cursor's row.
    fn changes(&self, facts: &Facts) -> Vec<AvailableAction> {
        let is_open = |f: &&Finding| f.severity > Severity::Info && f.waived.is_none() && !f.resolved_by_upgrade;
        let mut offers = match self.list.item() {
            Some(Item::Finding(..)) => {
                Vec::from_iter(self.list.finding().filter(is_open).map(|_| KeyAction::Waive.shown("waive")))
            }
            Some(Item::Node(0, _)) => vec![KeyAction::Earlier.shown("earlier"), KeyAction::Later.shown("later")],
            Some(Item::LeftOut(_) | Item::Fold(Fold::LeftOut)) => vec![KeyAction::LeaveOut.shown("take back in")],
            Some(Item::Option(_)) => vec![KeyAction::Open.shown("switch")],
            Some(Item::Node(..) | Item::Fold(_)) => Vec::new(),
            None => vec![KeyAction::Version.shown("version"), KeyAction::CheckAgain.shown("check again")],
        };
        offers.extend(match self.list.workers(facts).len() {
            0 => None,
            1 => Some(KeyAction::LeaveOut.shown("leave out")),
            workers => Some(KeyAction::LeaveOut.shown(format!("leave out these {workers}"))),
        });
        offers
    }
}

/// Why there is no plan to show.
fn absence(facts: &Facts, working: Option<&str>, width: u16) -> Page<SubjectLink> {
    let mut page = Page::new(width);
    match (working, facts.view.proposal.as_ref().or(facts.view.armed.as_ref())) {
        (Some(what), _) => page.text(Tone::Muted, format!("Making the plan: {what}…")),
        (_, Some(Proposing::Refused(finding))) => {
            page.line(signed(DANGER, "This target is refused."));
            finding::describe(&FindingExcerpt::of(finding), &mut page);
        }
        (_, Some(Proposing::Failed(why))) => page.item(DANGER, format!("The plan could not be made: {why}")),
        _ if facts.live_run().is_some() => {
            page.text(Tone::Muted, "The rest of the run is shown once the cluster can be read.")
        }
        _ => page.text(Tone::Muted, "No plan yet. Making one changes nothing in the cluster."),
    }
    page
}

fn amend(amendment: Amendment) -> Intent {
    Intent::send(Command::Amend(amendment))
}

fn waive(finding: &Finding) -> Intent {
    if finding.id.is_waivable() {
        Intent::Prompt(PromptKind::WaiveFinding(Box::new(finding.clone())))
    } else {
        Intent::Say(format!("{} guards the order of the upgrade, and cannot be waived.", finding.id))
    }
}

impl Screen for PlanScreen {
    fn key_group(&self, _: &Facts) -> Option<KeyGroup> {
        Some(KeyGroup::Plan)
    }

    fn offers(&self, facts: &Facts) -> Vec<AvailableAction> {
        if self.arming.has_focus() {
            let keys = [
                (KeyAction::Open, "arm"),
                (KeyAction::Up, "scroll"),
                (KeyAction::Switch, "search or change"),
                (KeyAction::Back, "back"),
            ];
            return keys.map(|(action, label)| action.shown(label)).into();
        }
        let begin = [KeyAction::Upgrade.shown("plan an upgrade"), KeyAction::Roll.shown("plan a roll")];
        let Some(proposal) = self.list.proposal() else {
            return begin.into_iter().chain([KeyAction::Version.hidden()]).collect();
        };
        let mut offers = vec![KeyAction::Up.shown("move")];
        offers.extend(match self.list.item() {
            Some(Item::Finding(..)) => Some(KeyAction::Open.shown("read")),
            Some(Item::Node(..)) => Some(KeyAction::Open.shown("pods")),
            Some(Item::Fold(_)) if !self.list.filter().is_on() => Some(KeyAction::Open.shown("fold")),
            _ => None,
        });
        offers.extend(self.list.finding().and_then(fixes::offer));
        offers.push(KeyAction::Search.shown("search"));
        offers.extend(self.list.filter().is_on().then(|| KeyAction::Back.shown("clear")));
        if facts.shows_armed_plan() {
            offers.push(KeyAction::Run.shown("the run"));
            offers.extend(begin.into_iter().take(1).filter(|_| facts.live_run().is_none()));
        } else {
            offers.extend(self.changes(facts));
            offers.extend(proposal.asks.as_ref().map(|_| KeyAction::Password.shown("password")));
            offers.extend([
                KeyAction::Switch.shown("arm"),
                KeyAction::Version.hidden(),
                KeyAction::CheckAgain.hidden(),
            ]);
        }
        offers
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        let mut intents = Vec::new();
        match (action, self.list.item().cloned()) {
            (KeyAction::Back, _) if self.list.filter().is_on() => self.list.search(""),
            (KeyAction::Back, _) => {
                self.arming.clear();
                self.arming.set_focus(false);
                intents.push(Intent::Show(if facts.live_run().is_some() { Tab::Run } else { Tab::Nodes }));
            }
            (KeyAction::Switch, _) => {
                self.arming.clear();
                self.arming.set_focus(!self.arming.has_focus());
                // What is armed is the whole plan, so that is what must be in sight.
                if self.list.filter().is_on() {
                    self.list.search("");
                }
            }
            (KeyAction::Search, _) => {
                intents.push(Intent::Prompt(PromptKind::Filter(self.list.filter().typed().into())))
            }
            (KeyAction::Version, _) => intents = target::ask_version(facts),
            (KeyAction::Password, _) => intents.extend(arming::ask_password(facts)),
            (KeyAction::CheckAgain, _) => intents.push(amend(Amendment::CheckAgain)),
            _ if self.arming.has_focus() || self.list.proposal().is_none() => self.scroll.slide(action),
            (KeyAction::Open, Some(Item::Fold(fold))) => self.list.toggle(fold),
            (KeyAction::Open, Some(Item::Option(change))) if !facts.shows_armed_plan() => intents.push(amend(change)),
            (KeyAction::Open, _) => {
                intents = self.list.subject().map(|it| details::open(facts, it)).unwrap_or_default()
            }
            (KeyAction::Waive, _) => intents.extend(self.list.finding().map(waive)),
            (KeyAction::LeaveOut, Some(Item::LeftOut(name))) => {
                intents.push(amend(Amendment::LeaveOut(vec![name], false)))
            }
            (KeyAction::LeaveOut, Some(Item::Fold(Fold::LeftOut))) => {
                intents.extend(self.list.proposal().map(|it| amend(Amendment::LeaveOut(it.left_out.clone(), false))))
            }
            (KeyAction::LeaveOut, _) => intents.push(amend(Amendment::LeaveOut(self.list.workers(facts), true))),
            (KeyAction::Earlier | KeyAction::Later, _) => intents.extend(self.list.reorder(action)),
            _ => self.list.move_cursor(self.scroll.step(action, self.list.at(), self.list.len().saturating_sub(1))),
        }
        intents
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let working = match &facts.view.proposal {
            _ if facts.live_run().is_some() => None,
            Some(Proposing::Working(what)) => Some(what.as_str()),
            _ => (!facts.is_settled() && !self.arming.is_sent() && facts.view.error.is_none()).then_some("planning"),
        };
        if self.arming.has_focus() || (self.list.proposal().is_some() && !facts.shows_armed_plan()) {
            self.arming.draw(facts, self.list.proposal(), canvas, &mut area);
        }
        let Some(proposal) = self.list.proposal() else {
            let page = absence(facts, working, Canvas::inside(area).width);
            let place = take_box(&mut area, page.len());
            canvas.frame(place, Tone::Border, Line::of(Tone::Heading, "Plan"));
            return canvas.page(place, self.scroll, &page).into();
        };
        let side = beside(&mut area);
        let note = match working {
            Some(what) => format!("  {what}…"),
            None if facts.shows_armed_plan() => "  as armed or resumed".into(),
            None => String::new(),
        };
        let title = Line::of(Tone::Heading, "Plan ").join(page::route(facts, proposal)).muted(note);
        let place = take_box(&mut area, self.list.len().max(1));
        let inside = canvas.frame(place, Tone::Border, wording::filtered(title, self.list.filter()));
        if self.list.len() == 0 {
            canvas.line(inside, 0, Line::of(Tone::Muted, "Nothing in the plan matches."));
        }
        let cursor = (!self.arming.has_focus()).then(|| self.list.at());
        let scroll = canvas.list(place, self.scroll, self.list.len(), cursor, |index| self.list.line(facts, index));
        if let Some(mut side) = side {
            let selected = cursor.and_then(|_| self.list.subject());
            let evicts = |node: &&NodePlan| node.pods.iter().any(|pod| pod.outcome != Outcome::Stays);
            let first = || proposal.plan.hops.first()?.nodes.iter().find(evicts).map(forecast);
            selected.or_else(first).inspect(|subject| subject_page::preview(facts, subject, canvas, &mut side));
            finding::draw_all(facts, canvas, &mut side);
        }
        scroll.into()
    }

    fn finding<'a>(&'a self, _: &'a Facts) -> Option<&'a Finding> {
        self.list.finding()
    }

    fn filter(&mut self, text: &str) {
        self.list.search(text);
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }

    fn lay_out(&mut self, facts: &Facts) {
        let mut area = facts.area();
        beside(&mut area);
        self.list.lay_out(facts, Canvas::inside(area).width.into());
    }
}
