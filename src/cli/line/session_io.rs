//! Line mode's side of a session: it sends commands, prints events and reads answers.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::input::{Modes, StandardInput};
use super::notifier::Notifier;
use super::pages;
use crate::cli::print::{self, Colours};
use crate::model::Timestamp;
use crate::run::{Alert, Command, Ending, Event, EventKind, Session, View};

/// A wait that is over sooner is not worth a line.
const NOTABLE_WAIT: Duration = Duration::from_millis(700);

/// Why line mode ends without the run having come to an ending.
#[derive(Debug)]
pub enum EarlyExit {
    /// Nothing was armed or changed.
    Refused(String),
    /// The command itself is at fault, as with an unknown driver.
    Unusable(String),
    /// The run, if there is one, stays to be resumed.
    Left(String),
}

pub struct SessionIo {
    session: Session,
    sent: u64,
    input: StandardInput,
    /// The present wait and when it began, until it is printed.
    wait: Option<(Instant, Event)>,
    pub notifier: Notifier,
    pub colours: Colours,
    /// Set once a hop has been armed or resumed, until it ends.
    pub driving: bool,
    pub ending: Option<Ending>,
}

impl SessionIo {
    pub fn new(session: Session, notifier: Notifier) -> Self {
        Self {
            session,
            sent: 0,
            input: StandardInput::default(),
            wait: None,
            notifier,
            colours: Colours::for_stdout(),
            driving: false,
            ending: None,
        }
    }

    /// With nobody to read it, a run must not go on unseen.
    pub fn say(&self, text: &str) -> Result<(), EarlyExit> {
        let mut out = io::stdout().lock();
        let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
        written.map_err(|error| EarlyExit::Left(format!("Cannot write the output: {error}.")))
    }

    /// The latest view, once every event before it has been printed.
    pub fn view(&mut self) -> Result<Arc<View>, EarlyExit> {
        let view = self.session.views.borrow_and_update().clone();
        while let Ok(event) = self.session.events.try_recv() {
            self.take(event)?;
        }
        if let Some((_, wait)) = self.wait.take_if(|(since, _)| since.elapsed() >= NOTABLE_WAIT) {
            self.say(&pages::event(&Event { at: Timestamp::now(), ..wait }, self.colours))?;
        }
        self.notifier.review(&view);
        Ok(view)
    }

    /// Waits for an event or a new view.
    pub async fn news(&mut self) -> Result<(), EarlyExit> {
        if self.session.cluster.needs_terminal() && self.input.is_terminal() {
            print::remark("The login has expired, and its plugin needs the terminal.");
            let alert = self.session.views.borrow().run.as_ref().filter(|_| self.driving).map(Alert::login_expired);
            alert.into_iter().for_each(|alert| self.notifier.send(alert));
            if let Err(error) = self.session.cluster.log_in_again().await {
                return Err(EarlyExit::Left(format!("{error:#}")));
            }
        }
        match next(&mut self.session).await? {
            Some(event) => self.take(event),
            None => Ok(()),
        }
    }

    /// Sends a command, and gives the first view that reflects it.
    pub async fn send(&mut self, command: Command) -> Result<Arc<View>, EarlyExit> {
        self.session.commands.send(command).map_err(|_| ended())?;
        self.sent += 1;
        loop {
            let view = self.view()?;
            if view.commands_seen >= self.sent {
                return Ok(view);
            }
            self.news().await?;
        }
    }

    /// A line of input, or `None` once `still_asked` no longer holds.
    pub async fn ask(
        &mut self,
        prompt: &str,
        still_asked: impl Fn(&View) -> bool,
    ) -> Result<Option<String>, EarlyExit> {
        self.input.drop_typeahead().await;
        self.say(prompt)?;
        loop {
            if !still_asked(&self.session.views.borrow()) {
                return self.say("\n").map(|()| None);
            }
            tokio::select! {
                line = self.input.line() => {
                    if line.is_some() && self.input.is_in_a_burst().await {
                        self.say("\nThat did not count: more came right after it.\n")?;
                        self.input.drop_typeahead().await;
                        self.say(prompt)?;
                        continue;
                    }
                    // A terminal has echoed the Enter.
                    if line.is_none() || !self.input.is_terminal() {
                        self.say("\n")?;
                    }
                    return line.map(Some).ok_or_else(|| EarlyExit::Left("The input ended with no answer.".into()));
                }
                news = next(&mut self.session) => {
                    if let Some(event) = news? {
                        self.say("\n")?;
                        self.take(event)?;
                        self.view()?;
                        self.say(prompt)?;
                    }
                }
            }
        }
    }

    pub async fn type_name(&mut self, context: &str, purpose: &str) -> Result<String, EarlyExit> {
        match self.ask(&name_prompt(context, purpose), |_| true).await? {
            Some(typed) if typed.trim() == context => Ok(context.into()),
            _ => Err(not_the_name()),
        }
    }

    pub async fn ask_password(&mut self, question: &str) -> Result<String, EarlyExit> {
        let _hidden = Modes::hide_typing();
        let prompt = format!("{} ", print::safe(question, 0));
        Ok(self.ask(&prompt, |_| true).await?.unwrap_or_default())
    }

    pub fn is_attended(&self) -> bool {
        self.input.is_terminal()
    }

    /// Ends the session, printing its last events. Gives the last view from before that.
    pub async fn quit(&mut self) -> Arc<View> {
        let view = self.session.views.borrow().clone();
        let _ = self.session.commands.send(Command::Quit);
        let last_events = async {
            while let Some(event) = self.session.events.recv().await {
                let _ = self.take(event);
            }
        };
        let _ = tokio::time::timeout(super::QUIT_LIMIT, last_events).await;
        view
    }

    fn take(&mut self, event: Event) -> Result<(), EarlyExit> {
        if !matches!(
            event.what,
            EventKind::Output { .. } | EventKind::Note { .. } | EventKind::Unchecked { .. } | EventKind::Evicted { .. }
        ) {
            self.wait = None;
        }
        match &event.what {
            EventKind::Waiting { .. } => {
                self.wait = Some((Instant::now(), event));
                return Ok(());
            }
            EventKind::Armed { .. } | EventKind::Resumed { .. } => {
                self.driving = true;
                self.ending = None;
            }
            EventKind::Ended { ending, .. } => {
                self.driving = false;
                self.ending = Some(ending.clone());
                self.notifier.ended(ending);
            }
            _ => {}
        }
        self.say(&pages::event(&event, self.colours))
    }
}

pub fn name_prompt(context: &str, purpose: &str) -> String {
    format!("To {purpose}, type the context's name ({context}): ")
}

pub fn not_the_name() -> EarlyExit {
    EarlyExit::Refused("that is not the context's name.".into())
}

/// The next event, or `None` for a new view.
async fn next(session: &mut Session) -> Result<Option<Event>, EarlyExit> {
    tokio::select! {
        biased;
        event = session.events.recv() => event.map(Some).ok_or_else(ended),
        changed = session.views.changed() => changed.map(|()| None).map_err(|_| ended()),
    }
}

fn ended() -> EarlyExit {
    EarlyExit::Left("The run's engine has stopped.".into())
}
