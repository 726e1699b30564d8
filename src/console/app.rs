//! The console's whole state. Inputs change it, and it answers with effects.

use std::sync::Arc;
use std::time::Instant;

use crossterm::event::KeyCode;
use ratatui::buffer::Buffer;
use ratatui::layout::Size;

use super::alerts::{self, Alerts};
use super::chrome::{self, Messages};
use super::effect::UiEffect;
use super::facts::Facts;
use super::input::UiInput;
use super::key_guard::{KeyGuard, KeyIsolation, KeyPress, KeyVerdict};
use super::keys::{Key, KeyAction, Tab};
use super::prompt::{Prompt, PromptKind, PromptOutcome};
use super::screen::{Drawn, Intent};
use super::screens::{Screens, unfinished};
use super::theme::{Theme, Tone};
use super::widgets::{Canvas, Page};
use crate::model::Text;
use crate::run::Alert;
use crate::run::{Amendment, Answer, Command, View};

const SMALLEST: Size = Size::new(40, 12);

pub struct App {
    facts: Facts,
    screens: Screens,
    theme: Theme,
    prompt: Option<Prompt>,
    /// A remark on the last key. The next key clears it.
    notice: Option<String>,
    /// The console's own. The session's is in the view.
    error: Option<String>,
    /// The command to resume or abandon a run, until the session has taken it in.
    resuming: Option<Command>,
    key_guard: KeyGuard,
    alerts: Alerts,
    effects: Vec<UiEffect>,
}

impl App {
    pub fn new(facts: Facts) -> Result<Self, String> {
        Ok(Self {
            theme: facts.themes.get(&facts.options.settings.theme)?,
            error: facts.options.error.clone(),
            facts,
            screens: Screens::default(),
            prompt: None,
            notice: None,
            resuming: None,
            key_guard: KeyGuard::default(),
            alerts: Alerts::default(),
            effects: Vec::new(),
        })
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn has_own_error(&self) -> bool {
        self.error.is_some()
    }

    #[cfg(test)]
    pub fn has_prompt(&self) -> bool {
        self.prompt.is_some()
    }

    #[cfg(test)]
    pub fn use_theme(&mut self, theme: Theme) {
        self.theme = theme;
    }

    pub fn awaits_a_receipt(&self) -> bool {
        self.key_guard.awaits_a_receipt()
    }

    /// When the key that waits for quiet will count.
    pub fn key_due(&self) -> Option<Instant> {
        self.key_guard.due()
    }

    /// What it returns is to come back as [`UiInput::Drawn`], before any other input.
    pub fn draw(&self, buffer: &mut Buffer) -> Option<Drawn> {
        let mut area = buffer.area;
        let screen = self.screens.front();
        let preview = screen.theme(&self.facts);
        let theme = preview.as_ref().unwrap_or(&self.theme);
        let canvas =
            &mut Canvas { buffer, theme, is_current: self.facts.link.is_live(), has_prompt: self.prompt.is_some() };
        canvas.fill(area, Tone::Plain);
        if area.width < SMALLEST.width || area.height < SMALLEST.height {
            let mut page: Page = Page::new(area.width);
            page.text(Tone::Plain, format!("upkeel needs a window of at least {SMALLEST}. It goes on meanwhile."));
            canvas.lines(area, page.into_lines());
            return None;
        }
        let error = self.error.as_deref().or(self.facts.view.error.as_deref());
        let messages = Messages { notice: self.notice.as_deref(), error, prompt: self.prompt.as_ref() };
        chrome::draw(&self.facts, &self.screens, messages, canvas, &mut area);
        let prompt = self.prompt.as_ref().and_then(|prompt| prompt.draw(&self.facts, canvas, &mut area));
        let drawn = screen.draw(&self.facts, canvas, area);
        // A prompt that lists losses of its own says what has been seen of the question.
        Some(prompt.map_or(drawn, |prompt| Drawn { prompt_scroll: prompt.scroll, question: prompt.question, ..drawn }))
    }

    pub fn update(&mut self, input: UiInput) -> Vec<UiEffect> {
        let changes_pages = matches!(
            input,
            UiInput::Key(..)
                | UiInput::Paste(..)
                | UiInput::KeyIsolation(_)
                | UiInput::Resize(_)
                | UiInput::View(..)
                | UiInput::Found(..)
        );
        match input {
            UiInput::Key(key, at) => self.key_read(key, at),
            UiInput::KeyIsolation(at) => self.take_waiting_key(at),
            UiInput::Receipt => self.key_guard.received(),
            UiInput::Paste(text, at) => self.paste(&text, at),
            UiInput::Resize(size) => self.facts.size = size,
            UiInput::View(view, derived) => {
                let before = self.facts.replace_view(view, derived);
                self.view_changed(&before);
            }
            UiInput::Event(event) => {
                self.screens.receive_event(&self.facts, &event);
                self.facts.history.receive(event);
            }
            UiInput::Tick(link, now) => {
                self.facts.link = link;
                self.facts.now = now;
            }
            UiInput::Drawn(drawn, at) => {
                drawn.into_iter().for_each(|drawn| self.screens.front_mut().drawn(drawn));
                drawn.zip(self.prompt.as_mut()).into_iter().for_each(|(drawn, prompt)| prompt.drawn(drawn));
                let asks = self.key_guard.drawn(drawn.and_then(|drawn| drawn.question), at);
                self.effects.extend(asks.then_some(UiEffect::AskForReceipt));
            }
            UiInput::Log(update) => self.screens.receive_log(&update),
            UiInput::Found(lookup, found, took) => self.facts.lookups.receive(lookup, found, took, self.facts.now),
            UiInput::LoginExpired => self.ring(alerts::login_expired(&self.facts)),
            UiInput::TerminalRetaken => {
                self.alerts.forget_title();
                self.key_guard.start_afresh();
            }
            UiInput::Failed(error) => self.error = Some(error),
        }
        if changes_pages {
            self.screens.lay_out(&self.facts);
            self.look_up();
        }
        std::mem::take(&mut self.effects)
    }

    fn look_up(&mut self) {
        let mut wanted = self.screens.front().wants(&self.facts);
        wanted.extend(self.prompt.as_ref().and_then(Prompt::wants));
        let Facts { lookups, view, now, .. } = &mut self.facts;
        self.effects.extend(lookups.begin(wanted, view, *now).into_iter().map(UiEffect::LookUp));
    }

    fn view_changed(&mut self, before: &View) {
        if !Arc::ptr_eq(&before.earlier_events, &self.facts.view.earlier_events) {
            let unheard = self.facts.history.recall(&self.facts.view.earlier_events);
            self.screens.recall_events(&self.facts, &unheard);
        }
        let intents = self.screens.view_changed(&self.facts, before);
        self.apply_all(intents);
        if self.facts.is_settled()
            && let Some(command) = self.resuming.take()
            && let Some(asked) = unfinished::password_needed(&self.facts)
        {
            self.apply(Intent::Prompt(PromptKind::Password(asked, Some(command))));
        }
        self.effects.extend(self.alerts.new_title(&self.facts).map(UiEffect::Title));
        if let Some(alert) = self.alerts.new_alert(&self.facts) {
            self.ring(Some(alert));
        }
    }

    fn ring(&mut self, alert: Option<Alert>) {
        let settings = &self.facts.options.settings;
        let has_hook = settings.notify.is_some() && !self.facts.view.rehearsal;
        self.effects.extend(settings.bell.then_some(UiEffect::Bell));
        self.effects.extend(alert.filter(|_| has_hook).map(UiEffect::Notify));
    }

    fn paste(&mut self, text: &str, at: Instant) {
        self.take_waiting_key(at);
        self.key_guard.pasted(at);
        if let Some(prompt) = &mut self.prompt {
            let intent = prompt.edit(|field| field.paste(text));
            self.apply_all(intent);
        } else if let Some(arming) = self.screens.typing() {
            arming.edit(|field| field.paste(text));
        } else {
            self.say("A paste is taken only where text is asked for.");
        }
    }

    fn key_read(&mut self, key: Key, at: Instant) {
        self.take_waiting_key(at);
        match self.key_guard.judge(key, self.isolation_needed(key), at) {
            _ if key == Key::INTERRUPT => self.quit(),
            KeyVerdict::Take(press) => self.key_counts(key, press),
            KeyVerdict::Wait => self.notice = None,
            KeyVerdict::TooSoon => self.say("That came too soon to count. Pause for a moment, then press it again."),
            KeyVerdict::Interrupts(first) => {
                self.say(format!("{first} did not count: other keys came right after it."))
            }
            KeyVerdict::RestOfBurst => {}
        }
    }

    fn take_waiting_key(&mut self, now: Instant) {
        if let Some((key, press)) = self.key_guard.take_if_due(now) {
            self.key_counts(key, press);
        }
    }

    /// Text that was meant for a shell arrives as keys, and must not pass for an answer.
    fn isolation_needed(&self, key: Key) -> KeyIsolation {
        match &self.prompt {
            Some(prompt) => prompt.isolation_needed(&self.facts, key),
            None => self.screens.isolation_needed(&self.facts, key),
        }
    }

    fn key_counts(&mut self, key: Key, press: KeyPress) {
        self.notice = None;
        if key == Key::SUSPEND {
            return self.suspend();
        }
        if let Some(prompt) = &mut self.prompt {
            return match prompt.press(&self.facts, key, press) {
                PromptOutcome::Stays(intent) => self.apply_all(intent),
                PromptOutcome::Closes(intents) => {
                    self.prompt = None;
                    self.apply_all(intents);
                }
            };
        }
        let is_text = self.screens.takes_as_text(&self.facts, key);
        match self.screens.typing() {
            Some(arming) if is_text => {
                let intent = arming.type_key(&self.facts, key);
                return self.apply_all(intent);
            }
            // Whatever else this key does, such as dismiss an error, it takes the name back.
            Some(arming) if key == Key::ESC => arming.cancel(),
            _ => {}
        }
        match self.screens.action_of(&self.facts, key) {
            Some(KeyAction::Back) if self.error.is_some() => self.error = None,
            Some(KeyAction::Back) if self.facts.view.error.is_some() => self.perform(UiEffect::Send(Command::Dismiss)),
            Some(KeyAction::Redraw) => self.perform(UiEffect::Redraw),
            Some(KeyAction::Quit) if !self.screens.has_overlay() => self.quit(),
            Some(action) => {
                let intents = self.screens.act(&self.facts, action, press);
                self.apply_all(intents);
            }
            None if key.code == KeyCode::Char(':') => {
                self.say(format!("There is no command line here: {} lists the keys.", self.facts.key(KeyAction::Help)));
            }
            None => {}
        }
    }

    fn quit(&mut self) {
        if self.facts.is_mid_node() && !self.prompt.as_ref().is_some_and(Prompt::is_about_quitting) {
            self.apply(Intent::Prompt(PromptKind::Quit));
        } else {
            self.perform(UiEffect::Quit { next_context: None });
        }
    }

    fn suspend(&mut self) {
        if self.facts.is_mid_node() {
            self.say("Not suspended: that would freeze the run with a node in progress.");
        } else {
            self.perform(UiEffect::Suspend);
        }
    }

    fn apply_all(&mut self, intents: impl IntoIterator<Item = Intent>) {
        intents.into_iter().for_each(|intent| self.apply(intent));
    }

    fn apply(&mut self, intent: Intent) {
        match intent {
            Intent::Show(tab) => self.effects.extend(self.screens.show(tab)),
            Intent::Open(screen) => self.screens.open(screen),
            Intent::OpenEventLog => self.screens.open_event_log(),
            Intent::Close => self.effects.extend(self.screens.close()),
            Intent::Prompt(kind) => self.prompt = Some(Prompt::new(kind)),
            Intent::Filter(text) => self.screens.front_mut().filter(&text),
            Intent::Say(notice) => self.say(notice),
            Intent::Copy { what, text } => {
                let lines: Vec<String> = text.lines().map(|line| Text::new(line).to_string()).collect();
                self.perform(UiEffect::Copy(lines.join("\n")));
                self.say(format!("Sent {what} to the terminal's clipboard."));
            }
            Intent::UseTheme(name) => match self.facts.themes.get(&name) {
                Ok(theme) => {
                    self.theme = theme;
                    self.facts.options.settings.theme = name.to_string();
                }
                Err(error) => self.error = Some(error),
            },
            Intent::Propose(target) => {
                self.apply(Intent::Show(Tab::Plan));
                self.screens.begin_plan();
                self.perform(UiEffect::Send(Command::Propose(target)));
                let unselected = self.screens.unselected_workers(&self.facts);
                if !unselected.is_empty() {
                    self.perform(UiEffect::Send(Command::Amend(Amendment::LeaveOut(unselected, true))));
                }
            }
            Intent::Answer(question, answer) => self.answer(question, answer),
            Intent::Consent(question, answer) => {
                self.key_guard.approved();
                self.screens.consented();
                self.answer(question, answer);
            }
            Intent::ShowMoreLosses => self.screens.show_more_losses(),
            Intent::AskForReceiptAgain => {
                self.effects.extend(self.key_guard.asks_again().then_some(UiEffect::AskForReceipt))
            }
            Intent::ResumeOrAbandon(command) => {
                // With a plan open, a password would go to that.
                if self.facts.view.proposal.is_some() {
                    self.perform(UiEffect::Send(Command::Withdraw));
                }
                self.perform(UiEffect::Send(command.clone()));
                self.resuming = Some(command);
            }
            Intent::Perform(effect) => self.perform(effect),
        }
    }

    fn answer(&mut self, question: u64, answer: Answer) {
        if self.facts.question().is_some_and(|open| open.id == question) {
            self.perform(UiEffect::Send(Command::Answer { question, answer }));
        } else {
            self.say("The run has moved on meanwhile, so that answer was not sent.");
        }
    }

    fn perform(&mut self, effect: UiEffect) {
        if let UiEffect::Send(command) = &effect {
            self.facts.count_sent(command);
        }
        self.effects.push(effect);
    }

    fn say(&mut self, notice: impl Into<String>) {
        self.notice = Some(notice.into());
    }
}
