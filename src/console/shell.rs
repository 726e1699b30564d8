//! Lends the terminal to a shell on a node.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::process::Command;

use super::tty::{self, Keyboard};
use crate::model::Text;

/// What ssh exits with when it cannot connect, or loses the connection.
const SSH_FAILED: i32 = 255;
/// After this long it was a session that broke, and no other way to the node is tried unasked.
const LOGIN_TAKES: Duration = Duration::from_secs(15);

/// `logins` are tried in turn. The terminal must have been given back.
pub async fn visit(node: &Text, logins: &[Vec<String>]) -> Result<()> {
    tty::write(&format!("upkeel: a shell on {node}. The run waits meanwhile, and `exit` leads back to it.\n"))?;
    for (program, arguments) in logins.iter().filter_map(|login| login.split_first()) {
        let began = Instant::now();
        let status = Command::new(program).args(arguments).kill_on_drop(true).status().await;
        if status.with_context(|| format!("cannot start {program}"))?.code() != Some(SSH_FAILED) {
            return Ok(());
        }
        if began.elapsed() > LOGIN_TAKES {
            break;
        }
    }
    // The console's next frame would hide what ssh has said.
    tty::write("upkeel: ssh has failed. Press Enter to go back.\n")?;
    let mut keyboard = Keyboard::listen();
    keyboard.next().await;
    keyboard.stop().await;
    Ok(())
}
