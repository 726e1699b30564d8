//! The keys of the Run screen: what may be answered now, and whether a key counts as that answer.

use crate::checks::{Finding, Severity};
use crate::console::app::{App, Effect};
use crate::console::consent::{Sight, Stroke};
use crate::console::keys::Action;
use crate::console::prompt::{Prompt, Purpose, Wanted};
use crate::console::screens::details::{self, Subject};
use crate::console::screens::{Offer, approval, logs, node_page, record, unfinished};
use crate::model::{Role, Text};
use crate::run::{Answer, Asked, Choice, Command, Ending, Question, RunView, StepStatus};

fn action_for(choice: Choice) -> Action {
    match choice {
        Choice::Approve => Action::Approve,
        Choice::ApproveNext => Action::ApproveNext,
        Choice::Defer => Action::Defer,
        Choice::Stop => Action::Stop,
        Choice::CheckAgain => Action::CheckAgain,
        Choice::Retry | Choice::RetryUnchecked => Action::Retry,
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
        (Choice::Approve, Asked::Approval(approval)) => return action.shown(approval::verb(&approval.step)),
        // On an approval prompt these are seldom wanted. The help has them.
        (Choice::SkipDrain | Choice::Keep, Asked::Approval(_)) => return action.hidden(),
        (Choice::Approve, _) => "agree and go on",
        (Choice::ApproveNext, _) => "next N while healthy",
        (Choice::Defer, _) => "defer",
        (Choice::Stop, _) => "stop",
        (Choice::CheckAgain, _) => "check again",
        (Choice::Retry | Choice::RetryUnchecked, _) => "retry the step",
        (Choice::RollBack, _) => "roll back",
        (Choice::Waive, _) => "waive",
        (Choice::Park, _) => "park",
        (Choice::SkipDrain, _) => "no drain",
        (Choice::Keep, _) => "exempt pods",
    })
}

fn node_asked_about(question: &Question) -> Option<&Text> {
    match &question.about {
        Asked::Approval(approval) => approval.step.node.as_ref().map(|node| &node.name),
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
        Asked::Approval(_) => offers.extend([Action::Commands.hidden(), Action::Approve.hidden()]),
        Asked::Hold(_) => {
            let failing = node_asked_about(question).and_then(|node| node_page::failing_on(app, node));
            offers.extend(failing.map(|_| Action::Logs.shown("log")));
            let has_fix = |finding: &Finding| finding.severity > Severity::Info && !finding.fix.is_empty();
            offers.extend(app.view.diagnosis.findings.iter().any(has_fix).then(|| Action::Findings.shown("fixes")));
        }
    }
    offers
}

/// Sends an answer that lets something happen to a node, or says why the key did not count.
pub fn consent(app: &mut App, question: u64, answer: Answer, stroke: Stroke) -> Result<(), String> {
    admit(app, question, stroke)?;
    app.gate.approved();
    app.run.unseen_caveats.clear();
    app.answer(question, answer);
    Ok(())
}

fn admit(app: &mut App, question: u64, stroke: Stroke) -> Result<(), String> {
    if app.question().is_none_or(|open| open.id != question) {
        Err("What is asked has changed. Press Esc and read it again.".into())
    } else if !seen(app, question, stroke)?.is_whole {
        app.run.scroll.slide(Action::PageDown);
        Err("The approval prompt lists more losses. Read on, then press it again.".into())
    } else {
        Ok(())
    }
}

fn seen(app: &mut App, question: u64, stroke: Stroke) -> Result<Sight, String> {
    stroke.saw.filter(|sight| sight.question == question).ok_or_else(|| {
        app.effects.extend(app.gate.asks_again().then_some(Effect::AskForReceipt));
        "That came before the question did. Read it, then press the key again.".into()
    })
}

/// The workers that are left, the current one included.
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
        (Action::Commands, Some(Question { about: Asked::Approval(approval), .. }), _) => {
            details::open(app, Subject::ApprovalPrompt(approval.clone()));
        }
        (Action::Logs, Some(question), _) => {
            let failing = node_asked_about(question).and_then(|node| node_page::failing_on(app, node));
            failing.into_iter().for_each(|pod| logs::open(app, &pod));
        }
        // Enter, pressed out of habit, must not hide an approval prompt.
        (Action::Open, Some(Question { about: Asked::Approval(_), .. }), _) => {
            app.say(format!("That approves nothing: only {} does.", app.key(Action::Approve)));
        }
        (Action::Open, ..) if app.view.run.is_some() => record::open(app),
        _ => {
            app.run.is_unfolded = action != Action::Back;
            app.run.scroll.slide(action);
        }
    }
}

fn choose(app: &mut App, question: &Question, choice: Choice, stroke: Stroke) -> Result<(), String> {
    let id = question.id;
    seen(app, id, stroke)?;
    let node = node_asked_about(question).unwrap_or(&app.view.identity.context).clone();
    let at_once = |app: &mut App, answer| {
        app.answer(id, answer);
        Ok(())
    };
    let wanted = match choice {
        Choice::Approve => return consent(app, id, Answer::Approve, stroke),
        Choice::Retry => return consent(app, id, Answer::Retry { typed: String::new() }, stroke),
        Choice::Defer => return at_once(app, Answer::Defer),
        Choice::Stop => return at_once(app, Answer::Stop),
        Choice::CheckAgain => return at_once(app, Answer::CheckAgain),
        Choice::ApproveNext => {
            admit(app, id, stroke)?;
            Wanted::Count(app.live_run().map_or(1, |run| workers_left(app, run)))
        }
        Choice::Waive => Wanted::Reason,
        Choice::Keep => Wanted::Selector,
        Choice::SkipDrain => Wanted::NameToSkipDrain(node),
        Choice::Park => Wanted::NameToPark(node),
        Choice::RetryUnchecked => Wanted::NameToRetry(node),
        Choice::RollBack => Wanted::NameToRollBack(node),
    };
    app.prompt = Some(Prompt::new(Purpose::Answer(id, wanted)));
    Ok(())
}
