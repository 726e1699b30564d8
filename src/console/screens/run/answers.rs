//! What may be answered on the Run screen now, and what a key answers.

use super::{looking, unfinished};
use crate::checks::{Finding, Severity};
use crate::console::consent::{self, NoConsent};
use crate::console::facts::Facts;
use crate::console::key_guard::KeyPress;
use crate::console::keys::KeyAction;
use crate::console::prompt::{MissingInput, PromptKind};
use crate::console::screen::{AvailableAction, Intent};
use crate::model::{Role, Text};
use crate::run::{Asked, Choice, Ending, Question, RequiredInput, RunView};

fn offer(choice: Choice, about: &Asked) -> AvailableAction {
    let action = KeyAction::of(choice);
    match (choice, about) {
        (Choice::Approve, Asked::Approval(approval)) => action.shown(approval.verb()),
        // On an approval prompt these are seldom wanted. The help has them.
        (Choice::SkipDrain | Choice::Keep, Asked::Approval(_)) => action.hidden(),
        _ => action.shown(choice.spec().label),
    }
}

fn node_asked_about(question: &Question) -> Option<&Text> {
    match &question.about {
        Asked::Approval(approval) => approval.step.node.as_ref().map(|node| &node.name),
        Asked::Hold(hold) => hold.node.as_ref(),
    }
}

pub fn offers(facts: &Facts) -> Vec<AvailableAction> {
    let event_log = facts.view.run.as_ref().map(|_| KeyAction::Open.shown("all that happened"));
    let Some(run) = facts.live_run() else {
        let mut offers = unfinished::offers(facts);
        if facts.view.run.as_ref().is_some_and(|run| run.ending == Some(Ending::HopDone)) {
            offers.extend([KeyAction::Plan.shown("the next hop"), KeyAction::Stop.shown("stop here")]);
        }
        offers.extend(offers.is_empty().then(|| KeyAction::Upgrade.shown("plan an upgrade")));
        return offers.into_iter().chain(event_log).chain([KeyAction::History.hidden()]).collect();
    };
    let Some(question) = facts.question() else {
        let stop = (!run.stopping).then(|| KeyAction::Stop.shown("stop at the next safe point"));
        let withdraw = (run.approved_ahead > 0).then(|| KeyAction::Withdraw.shown("ask again at the next node"));
        return withdraw.into_iter().chain(stop).chain(event_log).chain(looking::offers()).collect();
    };
    let mut offers: Vec<AvailableAction> =
        question.choices.iter().map(|choice| offer(*choice, &question.about)).collect();
    match question.about {
        Asked::Approval(_) => offers.extend([KeyAction::Commands.hidden(), KeyAction::Approve.hidden()]),
        Asked::Hold(_) => {
            offers.extend(looking::failing_pod(facts).map(|_| KeyAction::Logs.shown("log")));
            let has_fix = |finding: &Finding| finding.severity > Severity::Info && !finding.fix.is_empty();
            if facts.view.fix_offers().iter().any(|offer| offer.is_for_the_hold) {
                offers.insert(0, KeyAction::Fix.shown("apply a fix"));
            } else if facts.view.diagnosis.findings.iter().any(has_fix) {
                offers.push(KeyAction::Findings.shown("findings"));
            }
        }
    }
    offers.extend(looking::offers());
    offers
}

/// The workers that are left, the current one included.
fn workers_left(facts: &Facts, run: &RunView) -> u32 {
    let left = run.steps_to_come();
    let is_worker = |name: &&Text| facts.view.snapshot.node(name).is_some_and(|node| node.role() == Role::Worker);
    let workers = std::collections::BTreeSet::from_iter(left.filter_map(|step| step.node.as_ref()).filter(is_worker));
    u32::try_from(workers.len()).unwrap_or(u32::MAX).max(1)
}

/// `None` if the action is not one of the open question's choices.
pub fn answer(facts: &Facts, action: KeyAction, press: KeyPress) -> Option<Vec<Intent>> {
    let question = facts.question()?;
    let choice = question.choices.iter().copied().find(|choice| KeyAction::of(*choice) == action)?;
    Some(match choose(facts, question, choice, press) {
        Ok(intent) => vec![intent],
        Err(why) => why.remedy().into_iter().chain([Intent::say(why.message())]).collect(),
    })
}

fn choose(facts: &Facts, question: &Question, choice: Choice, press: KeyPress) -> Result<Intent, NoConsent> {
    let id = question.id;
    consent::saw_question(id, press)?;
    let node = node_asked_about(question).unwrap_or(&facts.view.identity.context).clone();
    let needs = choice.spec().needs;
    let wanted = match needs {
        RequiredInput::Nothing | RequiredInput::Consent => {
            return match choice.answer("") {
                Ok(answer) if needs == RequiredInput::Consent => consent::give(facts, id, answer, press),
                Ok(answer) => Ok(Intent::Answer(id, answer)),
                Err(why) => Ok(Intent::say(why)),
            };
        }
        RequiredInput::Count => {
            consent::saw_all_losses(facts, id, press)?;
            MissingInput::Count(facts.live_run().map_or(1, |run| workers_left(facts, run)))
        }
        RequiredInput::Reason => MissingInput::Reason,
        RequiredInput::Selector => MissingInput::Selector(choice),
        RequiredInput::NodeName(caution) | RequiredInput::SpellingOut(caution) => {
            MissingInput::NodeName { choice, node, caution }
        }
    };
    Ok(Intent::Prompt(PromptKind::Answer(id, wanted)))
}
