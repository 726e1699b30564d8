//! The Plan screen: reading the plan and changing it.

pub mod arming;
mod list;
mod page;
pub mod target;

use ratatui::layout::Rect;

use self::arming::ArmingBox;
use self::list::{PlanList, forecast};
use self::page::Item;
use super::details;
use crate::checks::{Finding, Severity};
use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::{KeyAction, KeyGroup, Tab};
use crate::console::panes::subject::FindingExcerpt;
use crate::console::panes::wording::{DANGER, signed};
use crate::console::panes::{finding, subject_page};
use crate::console::prompt::PromptKind;
use crate::console::screen::{AvailableAction, Drawn, Intent, Screen};
use crate::console::theme::Tone;
use crate::console::widgets::{Canvas, Line, Page, Scroll, beside};
use crate::model::Role;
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
                (KeyAction::Switch, "change the plan"),
                (KeyAction::Back, "back"),
            ];
            return keys.map(|(action, label)| action.shown(label)).into();
        }
        let Some(proposal) = self.list.proposal().filter(|_| facts.live_run().is_none()) else {
            return vec![
                KeyAction::Upgrade.shown("plan an upgrade"),
                KeyAction::Roll.shown("plan a roll"),
                KeyAction::Version.hidden(),
            ];
        };
        let mut offers = vec![KeyAction::Up.shown("move")];
        match self.list.item() {
            Some(Item::Finding(..)) => {
                offers.push(KeyAction::Open.shown("read"));
                let is_open =
                    |f: &&Finding| f.severity > Severity::Info && f.waived.is_none() && !f.resolved_by_upgrade;
                offers.extend(self.list.finding().filter(is_open).map(|_| KeyAction::Waive.shown("waive")));
            }
            Some(Item::Node(hop, _)) => {
                offers.push(KeyAction::Open.shown("pods"));
                offers.extend(
                    [KeyAction::Earlier.shown("earlier"), KeyAction::Later.shown("later")]
                        .into_iter()
                        .filter(|_| *hop == 0),
                );
                offers.extend(
                    self.list.node().filter(|n| n.role == Role::Worker).map(|_| KeyAction::LeaveOut.shown("leave out")),
                );
            }
            Some(Item::LeftOut(_)) => offers.push(KeyAction::LeaveOut.shown("take back in")),
            Some(Item::Hop(_)) => offers.push(KeyAction::Open.shown("fold")),
            Some(Item::Option(_)) => offers.push(KeyAction::Open.shown("switch")),
            None => offers.extend([KeyAction::Version.shown("version"), KeyAction::CheckAgain.shown("check again")]),
        }
        offers.extend(proposal.asks.as_ref().map(|_| KeyAction::Password.shown("password")));
        offers.extend([KeyAction::Switch.shown("arm"), KeyAction::Version.hidden(), KeyAction::CheckAgain.hidden()]);
        offers
    }

    fn act(&mut self, facts: &Facts, action: KeyAction, _: KeyPress) -> Vec<Intent> {
        let mut intents = Vec::new();
        match (action, self.list.item().cloned()) {
            (KeyAction::Back, _) => {
                self.arming.clear();
                self.arming.set_focus(false);
                intents.push(Intent::Show(Tab::Nodes));
            }
            (KeyAction::Switch, _) => {
                self.arming.clear();
                self.arming.set_focus(!self.arming.has_focus());
            }
            (KeyAction::Version, _) => intents = target::ask_version(facts),
            (KeyAction::Password, _) => intents.extend(arming::ask_password(facts)),
            (KeyAction::CheckAgain, _) => intents.push(amend(Amendment::CheckAgain)),
            _ if self.arming.has_focus() || self.list.proposal().is_none() => self.scroll.slide(action),
            (KeyAction::Open, Some(Item::Hop(hop))) => self.list.toggle(hop),
            (KeyAction::Open, Some(Item::Option(amendment))) => intents.push(amend(amendment)),
            (KeyAction::Open, _) => {
                intents = self.list.subject().map(|it| details::open(facts, it)).unwrap_or_default()
            }
            (KeyAction::Waive, _) => intents.extend(self.list.finding().map(waive)),
            (KeyAction::LeaveOut, Some(Item::Node(_, name))) => intents.push(amend(Amendment::LeaveOut(name, true))),
            (KeyAction::LeaveOut, Some(Item::LeftOut(name))) => intents.push(amend(Amendment::LeaveOut(name, false))),
            (KeyAction::Earlier | KeyAction::Later, _) => intents.extend(self.list.reorder(action)),
            _ => {
                let to = self.scroll.step(action, self.list.at(), self.list.rows().len().saturating_sub(1));
                self.list.move_cursor(to);
            }
        }
        intents
    }

    fn draw(&self, facts: &Facts, canvas: &mut Canvas, mut area: Rect) -> Drawn {
        let working = match &facts.view.proposal {
            _ if facts.live_run().is_some() => None,
            Some(Proposing::Working(what)) => Some(what.as_str()),
            _ => (!facts.is_settled() && !self.arming.is_sent() && facts.view.error.is_none()).then_some("planning"),
        };
        if self.arming.has_focus() || (self.list.proposal().is_some() && facts.live_run().is_none()) {
            self.arming.draw(facts, self.list.proposal(), canvas, &mut area);
        }
        let mut title = Line::of(Tone::Heading, "Plan");
        let Some(proposal) = self.list.proposal() else {
            let mut page = Page::new(canvas.frame(area, Tone::Border, title).width);
            match (working, &facts.view.proposal) {
                (Some(what), _) => page.text(Tone::Muted, format!("Making the plan: {what}…")),
                (_, Some(Proposing::Refused(finding))) => {
                    page.line(signed(DANGER, "This target is refused."));
                    finding::describe(&FindingExcerpt::of(finding), &mut page);
                }
                (_, Some(Proposing::Failed(why))) => page.item(DANGER, format!("The plan could not be made: {why}")),
                _ if facts.live_run().is_some() => {
                    page.text(Tone::Muted, "The plan is armed. The Run screen follows it.")
                }
                _ => page.text(Tone::Muted, "No plan yet. Making one changes nothing in the cluster."),
            }
            return canvas.page(area, self.scroll, &page).into();
        };
        let side = beside(&mut area);
        title = title.plain(" ").join(page::route(facts, proposal));
        title = title.muted(working.map(|what| format!("  {what}…")).unwrap_or_default());
        let width = canvas.frame(area, Tone::Border, title).width;
        let rows = self.list.rows();
        let cursor = (!self.arming.has_focus()).then(|| self.list.at());
        let line = |index: usize| rows.get(index).map(|row| row.line(facts, proposal, width)).unwrap_or_default();
        let scroll = canvas.list(area, self.scroll, rows.len(), cursor, line);
        if let Some(side) = side {
            let selected = cursor.and_then(|_| self.list.subject());
            let evicts = |node: &&NodePlan| node.pods.iter().any(|pod| pod.outcome != Outcome::Stays);
            let first = || proposal.plan.hops.first()?.nodes.iter().find(evicts).map(forecast);
            match selected.or_else(first) {
                Some(subject) => subject_page::preview(facts, &subject, canvas, side),
                None => finding::draw_all(facts, canvas, side),
            }
        }
        scroll.into()
    }

    fn drawn(&mut self, drawn: Drawn) {
        self.scroll = drawn.scroll;
    }

    fn lay_out(&mut self, facts: &Facts) {
        let mut area = facts.area();
        beside(&mut area);
        let width = Canvas::inside(area).width;
        self.list.lay_out(facts, width);
    }
}
