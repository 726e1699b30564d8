//! All that can change the console's state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ratatui::layout::Size;

use super::derived::Derived;
use super::effect::LogUpdate;
use super::keys::Key;
use super::lookups::{Found, Lookup};
use super::screen::Drawn;
use crate::cluster::ConnectionState;
use crate::model::Timestamp;
use crate::run::{Event, View};

pub enum UiInput {
    /// With the time at which it was read.
    Key(Key, Instant),
    Paste(String, Instant),
    /// No key has come up to this moment.
    KeyIsolation(Instant),
    /// The terminal has answered an [`super::effect::UiEffect::AskForReceipt`].
    Receipt,
    Resize(Size),
    View(Arc<View>, Arc<Derived>),
    Event(Event),
    /// Once a second: the link, and the API server's clock.
    Tick(ConnectionState, Timestamp),
    /// A frame has been written to the terminal. It is `None` if the window was too small for a screen.
    Drawn(Option<Drawn>, Instant),
    Log(LogUpdate),
    /// With the time that it took.
    Found(Lookup, Found, Duration),
    /// A credential plugin is about to be given the terminal.
    LoginExpired,
    /// Another program has had the terminal.
    TerminalRetaken,
    /// Something that the console itself tried has failed.
    Failed(String),
}
