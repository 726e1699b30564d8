//! Getting a run going in line mode: arming a hop, or taking up an unfinished run.

use std::sync::Arc;

use super::session_io::{EarlyExit, name_prompt, not_the_name};
use super::{Goal, LineMode, answers, fixing, pages};
use crate::checks::Severity;
use crate::cli::print::{safe, text};
use crate::model::{Target, Version};
use crate::run::{Amendment, Command, Ownership, Password, Proposal, Proposing, Unfinished, unattended};

const PASSWORD_TRIES: usize = 3;

impl LineMode {
    /// Sends the first command. False when there is nothing to do.
    pub(super) async fn begin(&mut self, goal: Goal) -> Result<bool, EarlyExit> {
        // Any command will do: the view that reflects it has looked for an unfinished run.
        let view = self.io.send(Command::Withdraw).await?;
        self.io.say(&pages::heading(&view, self.io.colours))?;
        if let Some(error) = &view.error {
            return Err(EarlyExit::Unusable(error.clone()));
        }
        let context = view.identity.context.as_str();
        let in_the_way = view.unfinished.as_ref().filter(|run| !(run.replaceable && matches!(goal, Goal::Start(_))));
        let Some(run) = in_the_way else {
            if let Some(run) = view.unfinished.as_ref().filter(|run| run.ownership == Ownership::MarksOnly) {
                self.io.say(&format!("{}A new run takes its place.\n", pages::unfinished(run)))?;
            }
            return match goal {
                Goal::Start(target) => self.io.send(Command::Propose(target)).await.map(|_| true),
                _ => self.io.say("Nothing to resume: this cluster has no unfinished run.\n").map(|()| false),
            };
        };
        self.io.say(&pages::unfinished(run))?;
        let command = match goal {
            _ if run.ownership == Ownership::Held => {
                return Err(EarlyExit::Refused(format!(
                    "{} holds this cluster. `upkeel` shows their run live.",
                    run.operator
                )));
            }
            Goal::Start(_) => {
                let ways = "Go on with `upkeel resume`, or end it with `upkeel resume --abandon`.";
                return Err(EarlyExit::Refused(format!(
                    "{} has an unfinished run on this cluster. {ways}",
                    run.operator
                )));
            }
            Goal::Abandon => self.abandon(run, context).await?,
            Goal::Resume { .. } if run.ownership == Ownership::MarksOnly => {
                let ways = "Take its marks off with `upkeel resume --abandon`, or start anew with `upkeel upgrade`.";
                return Err(EarlyExit::Refused(format!("the run's record is gone, so it cannot be resumed. {ways}")));
            }
            Goal::Resume { expected: Some(target), .. } if !means(&target, run.target.as_ref()) => {
                return Err(EarlyExit::Refused(format!("the unfinished run is not for {target}.")));
            }
            Goal::Resume { retry, .. } => {
                self.retry = retry;
                self.io.notifier.will_retry = retry;
                self.resume(run, context).await?
            }
        };
        let mut view = self.io.send(command.clone()).await?;
        for _ in 0..PASSWORD_TRIES {
            let Some(question) = view.unfinished.as_ref().and_then(|run| run.asks.clone()) else { return Ok(true) };
            let password = Password(self.io.ask_password(&question).await?);
            self.io.send(Command::Amend(Amendment::Password(password))).await?;
            view = self.io.send(command.clone()).await?;
        }
        view.unfinished.as_ref().map_or(Ok(true), |_| Err(EarlyExit::Refused("the password was not accepted.".into())))
    }

    async fn resume(&mut self, run: &Unfinished, context: &str) -> Result<Command, EarlyExit> {
        if self.yes && unattended::may_resume(run) {
            return Ok(Command::Resume { typed: context.into() });
        }
        if run.ownership != Ownership::Ours {
            let typed = self.io.type_name(context, &format!("take the run over from {}", run.operator)).await?;
            return Ok(Command::Resume { typed });
        }
        let answer = self.io.ask("Resume it? [y]es, abandon, [q]uit? ", |_| true).await?.unwrap_or_default();
        match answer.trim() {
            "abandon" => self.abandon(run, context).await,
            word if word == context || ["y", "yes"].contains(&word.to_lowercase().as_str()) => {
                Ok(Command::Resume { typed: context.into() })
            }
            _ => Err(EarlyExit::Left("Not resumed.".into())),
        }
    }

    async fn abandon(&mut self, run: &Unfinished, context: &str) -> Result<Command, EarlyExit> {
        let typed = if self.yes && unattended::may_abandon(run) {
            context.into()
        } else {
            self.io.type_name(context, "abandon the run").await?
        };
        Ok(Command::Abandon { typed })
    }

    /// Shows the proposal and arms its first hop. False when it has none.
    pub(super) async fn arm(&mut self) -> Result<bool, EarlyExit> {
        let mut proposal = self.proposal().await?;
        for _ in 0..PASSWORD_TRIES {
            let Some(question) = &proposal.asks else { break };
            let password = Password(self.io.ask_password(question).await?);
            self.io.send(Command::Amend(Amendment::Password(password))).await?;
            proposal = self.proposal().await?;
        }
        if proposal.plan.hops.is_empty() {
            return self.io.say("Nothing to do: no node is behind the target.\n").map(|()| false);
        }
        self.io.say(&pages::proposal(&proposal, self.io.colours))?;
        if !proposal.obstacles.is_empty() {
            let lines: String = proposal.obstacles.iter().map(|obstacle| format!("\n  {obstacle}")).collect();
            let has_fix = proposal.findings.iter().any(|finding| finding.blocks() && !finding.remedies.is_empty());
            let hint = if has_fix { "\n`upkeel fix` lists what upkeel can put right itself." } else { "" };
            return Err(EarlyExit::Refused(format!("the run cannot be armed.{lines}{hint}")));
        }
        if self.yes {
            unattended::arm(&proposal).map_err(|objection| EarlyExit::Refused(objection.to_string()))?;
        }
        let context = self.io.view()?.identity.context.clone();
        if !self.yes {
            if self.io.view()?.fix_offers().iter().any(|offer| offer.finding.severity > Severity::Info) {
                self.io.say("To apply a fix first, or get past a PDB, type `fix`.\n")?;
            }
            match self.io.ask(&name_prompt(&context, "arm the run"), |_| true).await?.as_deref().map(str::trim) {
                Some(typed) if context == typed => {}
                // The plan is then shown again, as it has become.
                Some(answers::FIX) => return fixing::during_a_run(&mut self.io).await.map(|()| true),
                _ => return Err(not_the_name()),
            }
        }
        let mut view = self.io.send(Command::Arm { typed: context.to_string() }).await?;
        // Taking the lock takes a moment, and until then the proposal still stands.
        while view.error.is_none() && view.proposal.is_some() && !self.io.driving {
            self.io.news().await?;
            view = self.io.view()?;
        }
        Ok(true)
    }

    async fn proposal(&mut self) -> Result<Arc<Proposal>, EarlyExit> {
        let mut doing = String::new();
        loop {
            let view = self.io.view()?;
            match (&view.error, &view.proposal) {
                (Some(error), _) => return Err(EarlyExit::Refused(error.clone())),
                (_, Some(Proposing::Ready(proposal))) => return Ok(proposal.clone()),
                (_, Some(Proposing::Failed(why))) => return Err(EarlyExit::Unusable(why.clone())),
                (_, Some(Proposing::Refused(finding))) => {
                    self.io.say(&format!("{}\n", text::finding(finding, self.io.colours)))?;
                    return Err(EarlyExit::Refused(finding.title.clone()));
                }
                (_, Some(Proposing::Working(what))) if *what != doing => {
                    self.io.say(&format!("{}...\n", safe(what, 0)))?;
                    doing.clone_from(what);
                }
                _ => self.io.news().await?,
            }
        }
    }
}

/// Whether a target as typed can mean a run's version.
fn means(typed: &Target, version: Option<&Version>) -> bool {
    version.is_some_and(|version| match typed {
        Target::Exact(exact) => exact.reaches(version) && version.reaches(exact),
        Target::Minor { major, minor } => (version.major, version.minor) == (*major, *minor),
    })
}
