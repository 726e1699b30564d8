//! Line mode: the console's run, as a log with questions. Like the console, it decides nothing about the cluster.

mod answers;
mod begin;
mod fixing;
mod input;
mod notifier;
mod pages;
mod session_io;

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;

use super::Exit;
use super::args::FixArgs;
use super::print::{self, safe};
use crate::model::Target;
use crate::run::{Answer, Asked, Choice, Command, Ending, Question, RunView, Session, View, unattended};
use answers::TypedAnswer;
pub use input::read_password;
use notifier::Notifier;
use session_io::{EarlyExit, SessionIo};

/// How long the session gets to free its lock. A signal must end upkeel within 5 s.
const QUIT_LIMIT: Duration = Duration::from_secs(3);

pub enum Goal {
    /// An upgrade, or a roll for `None`.
    Start(Option<Target>),
    Resume {
        expected: Option<Target>,
        retry: bool,
    },
    Abandon,
}

struct LineMode {
    io: SessionIo,
    yes: bool,
    /// `resume --retry`, until the first question.
    retry: bool,
    /// The approval prompt that was printed last. A hold is printed as an event.
    shown: Option<u64>,
}

pub async fn run(session: Session, goal: Goal, yes: bool, notify: Option<String>) -> Result<Exit> {
    let signalled = watch_signals()?;
    let notifier = Notifier::new(notify, &session.views.borrow(), yes);
    let mut line = LineMode { io: SessionIo::new(session, notifier), yes, retry: false, shown: None };
    let outcome = tokio::select! {
        outcome = line.pursue(goal) => outcome,
        name = signalled => Err(EarlyExit::Left(format!("Ended by {}.", name.unwrap_or("a signal")))),
    };
    let view = line.io.quit().await;
    let exit = conclude(outcome, &view);
    line.io.notifier.finish().await;
    exit
}

/// `upkeel fix`.
pub async fn fix(session: Session, args: FixArgs, login_flags: &str) -> Result<Exit> {
    let notifier = Notifier::new(None, &session.views.borrow(), false);
    let mut io = SessionIo::new(session, notifier);
    let outcome = fixing::command(&mut io, &args, login_flags).await;
    if io.quit().await.rehearsal {
        print::remark("This was a rehearsal: no real cluster was touched.");
    }
    match outcome {
        Ok(has_worked) => return Ok(Exit::fine_if(has_worked)),
        Err(EarlyExit::Unusable(why)) => bail!(why),
        Err(EarlyExit::Refused(why)) => print::remark(&format!("Refused: {why}")),
        Err(EarlyExit::Left(why)) => print::remark(&why),
    }
    Ok(Exit::Trouble)
}

/// Says how things were left.
fn conclude(outcome: Result<Option<Ending>, EarlyExit>, view: &View) -> Result<Exit> {
    match outcome {
        Ok(ending) => {
            if view.rehearsal {
                print::remark("This was a rehearsal: no real cluster was touched.");
            } else if matches!(ending, Some(Ending::Paused(_))) {
                print::remark("`upkeel resume` does the rest.");
            }
            return Ok(Exit::fine_if(ending.is_none_or(|ending| ending.is_success())));
        }
        Err(EarlyExit::Unusable(why)) => bail!(why),
        Err(EarlyExit::Refused(why)) => print::remark(&format!("Refused: {why}")),
        Err(EarlyExit::Left(why)) => print::remark(&format!("{why}{}", state_left(view))),
    }
    Ok(Exit::Trouble)
}

fn state_left(view: &View) -> String {
    if view.rehearsal {
        return " This was a rehearsal: nothing was changed.".into();
    }
    let Some(run) = &view.run else { return " Nothing was changed.".into() };
    let node = run.if_left.as_ref().map(|state| format!("\n{state}")).unwrap_or_default();
    format!("{node}\nGo on with `upkeel resume`, or undo what the run has set with `upkeel resume --abandon`.")
}

/// As under `nohup`. Only `unsafe` code could ask the kernel directly.
fn is_hangup_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|signals| signals & 1 == 1)
}

/// Finishes with the signal's name.
fn watch_signals() -> Result<JoinHandle<&'static str>> {
    let mut hangup = (!is_hangup_ignored()).then(|| signal(SignalKind::hangup())).transpose()?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(tokio::spawn(async move {
        let name = tokio::select! {
            Some(()) = async { hangup.as_mut()?.recv().await } => "SIGHUP",
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "Ctrl-C",
        };
        // A stalled terminal can block line mode in a write for ever. The journal is ready for a crash at any point.
        tokio::spawn(async {
            tokio::time::sleep(QUIT_LIMIT + Duration::from_secs(1)).await;
            std::process::exit(1);
        });
        name
    }))
}

impl LineMode {
    /// `None` when there was nothing to do.
    async fn pursue(&mut self, goal: Goal) -> Result<Option<Ending>, EarlyExit> {
        if !self.begin(goal).await? {
            return Ok(None);
        }
        loop {
            let view = self.io.view()?;
            match &self.io.ending {
                None | Some(Ending::HopDone) => {}
                ending => return Ok(ending.clone()),
            }
            let run = view.live_run();
            if let Some(error) = &view.error {
                if !self.io.driving {
                    return Err(EarlyExit::Refused(error.clone()));
                }
                self.io.say(&format!("{}\n", safe(error, 2)))?;
                self.io.send(Command::Dismiss).await?;
                if self.yes {
                    // The same answer would only be refused again at once.
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            } else if let Some((run, question)) = run.and_then(|run| Some((run, run.question.as_ref()?))) {
                self.answer(run, question).await?;
            } else if run.is_none() && view.proposal.is_some() {
                if !self.arm().await? {
                    return Ok(None);
                }
            } else {
                self.io.news().await?;
            }
        }
    }

    async fn answer(&mut self, run: &RunView, question: &Question) -> Result<(), EarlyExit> {
        if let Asked::Approval(approval) = &question.about
            && self.shown.replace(question.id) != Some(question.id)
        {
            self.io.say(&pages::approval(approval, run, self.io.colours))?;
        }
        let offers = |choice| question.choices.contains(&choice);
        let answer = match (&question.about, std::mem::take(&mut self.retry)) {
            (Asked::Hold(_), true) if offers(Choice::Retry) => Some(Answer::Retry { typed: String::new() }),
            _ if !self.yes => self.ask(question).await?,
            _ => match unattended::answer(question).map_err(|objection| EarlyExit::Left(objection.to_string()))? {
                None => return self.io.news().await,
                answer => answer,
            },
        };
        if let Some(answer) = answer {
            self.io.send(Command::Answer { question: question.id, answer }).await?;
        }
        self.io.notifier.will_retry = false;
        Ok(())
    }

    /// `None` if the question changed first, or the line was no answer to it.
    async fn ask(&mut self, question: &Question) -> Result<Option<Answer>, EarlyExit> {
        let waits_for_api =
            matches!(question.about, Asked::Approval(_)) && !question.choices.contains(&Choice::Approve);
        if waits_for_api && !self.io.is_attended() {
            // A piped `y` is meant for this approval prompt, and would be spent on a refusal.
            return self.io.news().await.map(|()| None);
        }
        let still_asked = |view: &View| {
            let now = view.run.as_ref().and_then(|run| run.question.as_ref());
            now.is_some_and(|now| now.id == question.id && now.choices == question.choices)
        };
        let has_fixes = fixing::has_any(&*self.io.view()?);
        let Some(line) =
            self.io.ask(&format!("{}? ", answers::menu(&question.choices, has_fixes)), still_asked).await?
        else {
            return Ok(None);
        };
        if line.trim().eq_ignore_ascii_case(answers::FIX) {
            return fixing::during_a_run(&mut self.io).await.map(|()| None);
        }
        match answers::parse(&line, &question.choices) {
            Ok(TypedAnswer::Answer(answer)) => Ok(Some(answer)),
            Ok(TypedAnswer::Quit) => Err(EarlyExit::Left("Left as asked.".into())),
            Err(why) if self.io.is_attended() => self.io.say(&format!("{}\n", safe(&why, 0))).map(|()| None),
            // The answers that follow were written for other questions.
            Err(why) => Err(EarlyExit::Left(why)),
        }
    }
}
