//! A file for each screen. This one holds them all, and knows which is in front and how one leads to another.

mod add_ons;
mod demo_incident;
mod details;
mod event_log;
mod findings;
mod fixes;
mod help;
mod logs;
mod nodes;
mod picker;
mod plan;
mod reading;
mod run;

pub use run::unfinished;

use self::demo_incident::IncidentPage;
use self::event_log::EventLog;
use self::help::Help;
use self::picker::Picker;
use self::plan::{arming, target};
use super::effect::{LogUpdate, UiEffect};
use super::facts::Facts;
use super::key_guard::{KeyIsolation, KeyPress};
use super::keys::{Key, KeyAction, KeyGroup, TABLE, Tab};
use super::screen::{AvailableAction, Intent, Screen};
use crate::model::Text;
use crate::run::{Ending, Event, RequiredInput, View};

/// Gives each tab a field, and each field its tab.
macro_rules! tab_screens {
    ($($tab:ident => $field:ident: $screen:ty,)*) => {
        #[derive(Default)]
        struct TabScreens {$($field: $screen),*}

        impl TabScreens {
            fn get(&self, tab: Tab) -> &dyn Screen {
                match tab {$(Tab::$tab => &self.$field),*}
            }

            fn get_mut(&mut self, tab: Tab) -> &mut dyn Screen {
                match tab {$(Tab::$tab => &mut self.$field),*}
            }
        }
    };
}

tab_screens! {
    Nodes => nodes: nodes::NodesScreen,
    Findings => findings: findings::FindingsScreen,
    Plan => plan: plan::PlanScreen,
    Run => run: run::RunScreen,
    AddOns => add_ons: add_ons::AddOnsScreen,
}

/// What opens on top of a tab's screen, and closes back to it.
enum Overlay {
    /// With the action that opened it, if that is one that applies everywhere.
    Screen(Box<dyn Screen>, Option<KeyAction>),
    /// It is kept while it is closed, to take in events.
    EventLog,
}

#[derive(Default)]
pub struct Screens {
    tab: Tab,
    tabs: TabScreens,
    event_log: EventLog,
    /// The last is in front.
    overlays: Vec<Overlay>,
}

impl Screens {
    pub fn tab(&self) -> Tab {
        self.tab
    }

    pub fn of_tab(&self, tab: Tab) -> &dyn Screen {
        self.tabs.get(tab)
    }

    pub fn has_overlay(&self) -> bool {
        !self.overlays.is_empty()
    }

    fn is_in_front(&self, tab: Tab) -> bool {
        self.tab == tab && !self.has_overlay()
    }

    pub fn front(&self) -> &dyn Screen {
        match self.overlays.last() {
            Some(Overlay::Screen(screen, _)) => screen.as_ref(),
            Some(Overlay::EventLog) => &self.event_log,
            None => self.tabs.get(self.tab),
        }
    }

    pub fn front_mut(&mut self) -> &mut dyn Screen {
        match self.overlays.last_mut() {
            Some(Overlay::Screen(screen, _)) => screen.as_mut(),
            Some(Overlay::EventLog) => &mut self.event_log,
            None => self.tabs.get_mut(self.tab),
        }
    }

    pub fn open(&mut self, screen: Box<dyn Screen>) {
        self.overlays.push(Overlay::Screen(screen, None));
    }

    pub fn open_event_log(&mut self) {
        self.event_log.follow_the_end();
        self.overlays.push(Overlay::EventLog);
    }

    pub fn close(&mut self) -> Option<UiEffect> {
        match self.overlays.pop()? {
            Overlay::Screen(screen, _) => screen.on_close(),
            Overlay::EventLog => self.event_log.on_close(),
        }
    }

    pub fn show(&mut self, tab: Tab) -> Vec<UiEffect> {
        self.tab = tab;
        (0..self.overlays.len()).filter_map(|_| self.close()).collect()
    }

    pub fn offers(&self, facts: &Facts) -> Vec<AvailableAction> {
        let mut offers = self.front().offers(facts);
        if self.has_overlay() {
            offers.extend([KeyAction::Back.shown("back"), KeyAction::Help.shown("help")]);
        } else {
            offers.push(KeyAction::Fix.hidden());
            offers.extend(facts.options.incident.as_ref().map(|_| KeyAction::Story.shown("story")));
            offers.extend([KeyAction::Help.shown("help"), KeyAction::Quit.shown("quit")]);
        }
        let everywhere = TABLE.iter().filter(|entry| entry.groups.contains(&KeyGroup::Everywhere));
        offers.extend(everywhere.map(|entry| entry.action.hidden()));
        offers
    }

    pub fn action_of(&self, facts: &Facts, key: Key) -> Option<KeyAction> {
        self.offers(facts).into_iter().map(|offer| offer.action).find(|action| facts.is_bound(key, *action))
    }

    pub fn isolation_needed(&self, facts: &Facts, key: Key) -> KeyIsolation {
        let Some(action) = self.action_of(facts, key).filter(|_| !self.takes_as_text(facts, key)) else {
            return KeyIsolation::None;
        };
        match action {
            KeyAction::Resume if facts.live_run().is_none() => KeyIsolation::Around,
            KeyAction::Quit if !self.has_overlay() && facts.live_run().is_some() => KeyIsolation::Around,
            // The rest of a burst would be run on the node, or end one exemption after another.
            KeyAction::Shell | KeyAction::Remove => KeyIsolation::Around,
            // On the plan it only runs the preflight again.
            KeyAction::CheckAgain if self.tab != Tab::Run => KeyIsolation::None,
            _ => match action.choice().map(|choice| choice.spec().needs) {
                Some(RequiredInput::Nothing | RequiredInput::Consent | RequiredInput::Count) => KeyIsolation::Around,
                // The rest of a burst would pass for the text that is asked for.
                Some(RequiredInput::Reason | RequiredInput::Selector) => KeyIsolation::After,
                Some(RequiredInput::NodeName(_) | RequiredInput::SpellingOut(_)) | None => KeyIsolation::None,
            },
        }
    }

    pub fn act(&mut self, facts: &Facts, action: KeyAction, press: KeyPress) -> Vec<Intent> {
        if let Some(tab) = Tab::ALL.iter().copied().find(|tab| tab.action() == action) {
            if tab == Tab::Plan {
                // The digits are to go on switching screens, and not be typed as the name.
                self.tabs.plan.arming.set_focus(false);
            }
            return vec![Intent::Show(tab)];
        }
        match action {
            // As in a pager, quitting closes what was opened.
            KeyAction::Back | KeyAction::Quit if self.has_overlay() => vec![Intent::Close],
            KeyAction::Help | KeyAction::Story if self.front_opened_by() == Some(action) => vec![Intent::Close],
            KeyAction::Upgrade => target::begin_upgrade(facts),
            KeyAction::Roll => target::begin_roll(facts),
            KeyAction::Resume => unfinished::resume(facts, self.is_in_front(Tab::Run)),
            KeyAction::Abandon => unfinished::abandon(facts),
            KeyAction::Fix => fixes::open(facts, self.front().finding(facts)),
            KeyAction::Theme => self.open_picker(action, Ok(Picker::of_themes(facts))),
            KeyAction::Context => self.open_picker(action, Picker::of_contexts(facts)),
            KeyAction::Story => self.open_by(action, IncidentPage::new(facts)),
            KeyAction::Help => {
                let first = self.front().key_group(facts).or_else(|| self.of_tab(self.tab).key_group(facts));
                self.open_by(action, Ok(Help::new(first.unwrap_or(KeyGroup::Everywhere))))
            }
            _ => self.front_mut().act(facts, action, press),
        }
    }

    fn front_opened_by(&self) -> Option<KeyAction> {
        match self.overlays.last()? {
            Overlay::Screen(_, action) => *action,
            Overlay::EventLog => None,
        }
    }

    /// Opens a screen, or says why it cannot be.
    fn open_by(&mut self, action: KeyAction, screen: Result<impl Screen + 'static, &str>) -> Vec<Intent> {
        match screen {
            Ok(screen) => self.overlays.push(Overlay::Screen(Box::new(screen), Some(action))),
            Err(why) => return vec![Intent::say(why)],
        }
        Vec::new()
    }

    /// One picker takes the place of another.
    fn open_picker(&mut self, action: KeyAction, picker: Result<Picker, &str>) -> Vec<Intent> {
        if picker.is_ok() && matches!(self.front_opened_by(), Some(KeyAction::Theme | KeyAction::Context)) {
            self.overlays.pop();
        }
        self.open_by(action, picker)
    }

    /// Whether the context's name is being typed.
    pub fn is_typing(&self) -> bool {
        self.is_in_front(Tab::Plan) && self.tabs.plan.arming.has_focus()
    }

    pub fn takes_as_text(&self, facts: &Facts, key: Key) -> bool {
        self.is_typing() && arming::takes(facts, key)
    }

    /// The box that has the name, while that is being typed.
    pub fn typing(&mut self) -> Option<&mut arming::ArmingBox> {
        self.is_typing().then_some(&mut self.tabs.plan.arming)
    }

    /// Forgets the plan that was shown, and turns to the name for the next.
    pub fn begin_plan(&mut self) {
        self.tabs.plan = Default::default();
        self.tabs.plan.arming.set_focus(true);
    }

    /// Those that a new plan leaves out.
    pub fn unselected_workers(&self, facts: &Facts) -> Vec<Text> {
        self.tabs.nodes.unselected_workers(facts)
    }

    pub fn consented(&mut self) {
        self.tabs.run.set_unseen_caveats(Vec::new());
    }

    pub fn show_more_losses(&mut self) {
        self.tabs.run.page_down();
    }

    pub fn view_changed(&mut self, facts: &Facts, before: &View) -> Vec<Intent> {
        let hop_is_done = |view: &View| view.run.as_ref().is_some_and(|run| run.ending == Some(Ending::HopDone));
        if hop_is_done(&facts.view) && !hop_is_done(before) {
            self.tabs.plan = Default::default();
            if self.is_in_front(Tab::Run) {
                self.tab = Tab::Plan;
                self.tabs.plan.arming.set_focus(true);
            }
        }
        let mut intents = Vec::from_iter(self.tabs.plan.view_changed(facts, self.is_in_front(Tab::Plan)));
        self.tabs.run.view_changed(facts, before);
        let was_on = before.run.as_ref().is_some_and(|run| run.ending.is_none());
        if facts.live_run().is_some() && !was_on {
            let armed = std::mem::take(&mut self.tabs.plan);
            self.tabs.run.set_unseen_caveats(armed.arming.into_unseen_caveats());
            self.tabs.plan.view_changed(facts, false);
            self.tabs.nodes.clear_selection();
            intents.push(Intent::Show(Tab::Run));
        }
        intents
    }

    pub fn receive_event(&mut self, facts: &Facts, event: &Event) {
        self.event_log.receive(facts, event);
    }

    pub fn recall_events(&mut self, facts: &Facts, events: &[Event]) {
        self.event_log.recall(facts, events);
    }

    /// The log's viewer may lie under the help.
    pub fn receive_log(&mut self, update: &LogUpdate) {
        for overlay in &mut self.overlays {
            if let Overlay::Screen(screen, _) = overlay {
                screen.receive_log(update);
            }
        }
    }

    pub fn lay_out(&mut self, facts: &Facts) {
        self.tabs.get_mut(self.tab).lay_out(facts);
        if self.has_overlay() {
            self.front_mut().lay_out(facts);
        }
    }
}
