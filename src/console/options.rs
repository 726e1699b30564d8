//! What the console is started with, and what it ends with.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{keys, theme};
use crate::model::{Target, Text};
use crate::run::Ending;

/// The config's `[console]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub theme: String,
    pub production: bool,
    pub bell: bool,
    /// A shell line that is run whenever a run needs its operator.
    pub notify: Option<String>,
    pub keys: keys::Keymap,
}

impl Default for Settings {
    fn default() -> Self {
        Self { theme: theme::DEFAULT.into(), production: false, bell: true, notify: None, keys: Default::default() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub settings: Settings,
    /// `--to`: `u` then does not ask for the version.
    pub target: Option<Target>,
    /// What the prompt for a version offers, where the cluster itself does not tell.
    pub suggested: Option<Target>,
    /// Where the user's own themes are.
    pub theme_directory: Option<PathBuf>,
    /// The kubeconfig's, for the picker.
    pub contexts: Vec<Text>,
    /// Shown at once, as when the context that was picked could not be opened.
    pub error: Option<String>,
    pub incident: Option<DemoIncident>,
    /// What a copied command needs to reach this cluster.
    pub login_flags: String,
}

/// The incident that a demo replays.
#[derive(Clone, Debug)]
pub struct DemoIncident {
    pub happened: &'static str,
    pub way_out: &'static str,
}

impl Options {
    /// Fails if the theme is unknown or its file is broken.
    pub fn check(&self) -> anyhow::Result<()> {
        let themes = theme::Themes::load(self.theme_directory.as_deref(), theme::Depth::True);
        themes.get(&self.settings.theme).map(drop).map_err(anyhow::Error::msg)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit {
    /// How the last run ended, if there was one.
    pub ending: Option<Ending>,
    /// The operator picked this context, and the console is to be opened on it.
    pub next_context: Option<Text>,
}
