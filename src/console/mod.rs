//! The full-screen console. It draws a session's views and sends it commands, and decides nothing about the run.
//!
//! [`app::App`] is all of its state, [`update::update`] changes that, and [`screens::draw`] shows it. None of them does
//! IO: [`runner`] does.

mod app;
mod attention;
mod consent;
mod digest;
mod fleet;
mod keys;
mod notify;
mod prompt;
mod relay;
mod runner;
mod screens;
mod sieve;
#[cfg(test)]
mod tests;
mod theme;
mod tty;
mod update;
mod widgets;

pub use runner::run;
pub use tty::{ASK_FOR_RECEIPT, Keyboard, Typed, has_input, require as require_terminal};

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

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
    pub story: Option<Story>,
}

/// The incident that a demo replays.
#[derive(Clone, Debug)]
pub struct Story {
    pub happened: &'static str,
    pub way_out: &'static str,
    /// Tells the rehearsal to make the fix that the operator would.
    pub fix: Option<std::sync::Arc<tokio::sync::Notify>>,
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

/// The end of a sentence about a name that is not among the known ones.
fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let nearest = known.into_iter().min_by_key(|known| strsim::damerau_levenshtein(&name.to_lowercase(), known));
    nearest.map(|nearest| format!(": did you mean `{nearest}`?")).unwrap_or_default()
}
