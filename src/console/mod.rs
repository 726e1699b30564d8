//! The full-screen console. It draws a session's views and sends it commands, and decides nothing about the run.
//!
//! A [`screen::Screen`] reads [`facts::Facts`] and returns [`screen::Intent`]s. [`app::App`] owns both, and turns
//! intents into effects. Only [`runner`] does IO, and drawing changes nothing.

mod alerts;
mod app;
mod chrome;
mod consent;
mod derived;
mod effect;
mod facts;
mod feeds;
mod filter;
mod history;
mod input;
mod key_guard;
mod keys;
mod lookups;
mod options;
mod panes;
mod prompt;
mod runner;
mod screen;
mod screens;
mod shell;
mod spelling;
#[cfg(test)]
mod tests;
mod theme;
mod tty;
mod widgets;

pub use options::{DemoIncident, Options, Settings};
pub use runner::run;
pub use tty::{ASK_FOR_RECEIPT, Keyboard, Typed, has_input, require as require_terminal};
