//! Whose settings a session goes by: this command's, or those that an unfinished run was armed with.

use crate::model::Text;
use crate::run::engine::Record;
use crate::run::journal::StoredSettings;
use crate::run::{DrainFlags, Settings};

#[derive(Clone, Debug)]
pub struct SessionSettings {
    /// This command's config and flags. A new run inherits no consent, waiver or command from an old one.
    own: Settings,
    /// In force until a new run is planned.
    stored: Option<StoredSettings>,
    pub drain_flags: DrainFlags,
}

impl SessionSettings {
    pub fn new(own: Settings, stored: Option<StoredSettings>, drain_flags: DrainFlags) -> Self {
        Self { own, stored, drain_flags }
    }

    /// The run whose settings are in force.
    pub fn stored_for(&self) -> Option<&Text> {
        self.stored.as_ref().map(|stored| &stored.run)
    }

    /// Takes up a run that was found after the command began. This command's `--only`, `--skip` and `--until` count.
    pub(super) fn adopt(&mut self, mut stored: StoredSettings) {
        stored.settings.policy.scope.override_with(self.policy.scope.clone());
        self.stored = Some(stored);
    }

    pub(super) fn begin_new_run(&mut self) {
        self.stored = None;
    }

    pub(super) fn run_has_ended(&mut self, record: &Record) {
        let in_force = self.stored.as_mut().map_or(&mut self.own, |stored| &mut stored.settings);
        if let Some(ending) = &record.ending {
            in_force.policy.scope.lift_at(ending, record.is_out_of_time);
        }
    }
}

impl From<Settings> for SessionSettings {
    fn from(own: Settings) -> Self {
        Self::new(own, None, DrainFlags::default())
    }
}

/// The settings in force.
impl std::ops::Deref for SessionSettings {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        self.stored.as_ref().map_or(&self.own, |stored| &stored.settings)
    }
}
