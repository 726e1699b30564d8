//! Lends the terminal to a shell on a node.

use anyhow::{Context, Result};
use crossterm::event::KeyCode;
use tokio::process::Command;

use super::tty::{self, Keyboard, Typed};
use crate::model::Text;

/// What ssh exits with when it cannot connect, or loses the connection.
const SSH_FAILED: i32 = 255;

/// Each of `logins` ends with its destination. The terminal must have been given back.
pub async fn visit(node: &Text, logins: &[Vec<String>]) -> Result<()> {
    let _lent = tty::NoSuspending::begin();
    tty::write(&format!(
        "upkeel: a shell on {node}.\nNo other node begins meanwhile, and `exit` leads back to the run.\n"
    ))?;
    let mut logins = logins.iter().filter_map(|login| login.split_first()).peekable();
    while let Some((program, arguments)) = logins.next() {
        let status = Command::new(program).args(arguments).kill_on_drop(true).status().await;
        if status.with_context(|| format!("cannot start {program}"))?.code() != Some(SSH_FAILED) {
            break;
        }
        // It may have failed on a changed host key, so no other way is tried before the operator has read why.
        let other = logins.peek().and_then(|(_, arguments)| arguments.last());
        let offer = other.map(|other| format!(", or y and Enter to try {other}")).unwrap_or_default();
        tty::write(&format!("upkeel: ssh has failed. Press Enter to go back{offer}.\n"))?;
        if line().await != "y" {
            break;
        }
    }
    Ok(())
}

async fn line() -> String {
    let (mut keyboard, mut line) = (Keyboard::listen(), String::new());
    while let Some((Typed::Key(key), _)) = keyboard.next().await {
        match key.code {
            KeyCode::Char(letter) if key.modifiers.is_empty() => line.push(letter),
            _ => break,
        }
    }
    keyboard.stop().await;
    line
}
