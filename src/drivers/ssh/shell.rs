//! The exchange with `log-in.sh`, which ends in a script running as root.

use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::drivers::output;
use crate::model::Text;

pub static LOG_IN: LazyLock<String> = LazyLock::new(|| {
    let lines = include_str!("../../../assets/scripts/log-in.sh").lines();
    lines.filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join(" ")
});

/// Printed once the login has worked, and once the shell is root's. Anything before them is a banner.
const LOGGED_IN: &[u8] = b"upkeel:logged-in\n";
const ROOT: &str = "upkeel:root";

/// How ssh begins the lines which say only that a connection has ended.
const CLOSINGS: [&str; 5] = [
    "kex_exchange_identification:",
    "ssh_exchange_identification:",
    "Connection closed by",
    "Connection reset by",
    "stdio forwarding failed",
];

pub const LOGIN_DEADLINE: Duration = Duration::from_secs(60);
const MOST_ERROR_OUTPUT: usize = 64 * 1024;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LoginError {
    #[error("cannot log in: {0}")]
    Unreachable(String),
    /// By a busy sshd, before anything was said.
    #[error("cannot log in: {0}")]
    Dropped(String),
    /// From OpenSSH 9.5 a drop can read so. It may also be a refusal that came after the key was tried.
    #[error("cannot log in: {0}")]
    Closed(String),
    #[error("the host key of {0} has changed")]
    HostKeyChanged(String),
    #[error("sudo needs a password")]
    NeedsPassword,
    #[error("sudo refused the password")]
    WrongPassword,
    #[error("cannot become root: {0}")]
    NotRoot(String),
}

/// A script running as root on a node. Dropping it ends the connection.
pub struct Shell {
    child: Child,
    pub input: Option<ChildStdin>,
    pub output: BufReader<ChildStdout>,
    errors: JoinHandle<Vec<u8>>,
}

impl Shell {
    /// Starts a command that runs [`LOG_IN`], and returns once that waits for its input.
    pub async fn log_in(mut command: Command, destination: &str) -> Result<Self, LoginError> {
        let cannot_run = |error: String| LoginError::Unreachable(format!("cannot run ssh: {error}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().map_err(|error| cannot_run(error.to_string()))?;
        let (Some(input), Some(output), Some(mut errors)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(cannot_run("it has no pipes".into()));
        };
        let errors = tokio::spawn(async move {
            let mut kept = Vec::new();
            let _ = (&mut errors).take(MOST_ERROR_OUTPUT as u64).read_to_end(&mut kept).await;
            let _ = tokio::io::copy(&mut errors, &mut tokio::io::sink()).await;
            kept
        });
        let mut shell = Self { child, input: Some(input), output: BufReader::new(output), errors };
        match timeout(LOGIN_DEADLINE, shell.reaches(LOGGED_IN)).await {
            Ok(true) => Ok(shell),
            Ok(false) => Err(refused_login(destination, &shell.end().await.1)),
            Err(_) => Err(LoginError::Unreachable(format!("{destination} gave no shell within a minute"))),
        }
    }

    /// Returns once `script` has begun as root.
    pub async fn become_root(mut self, password: &str, script: &str) -> Result<Self, LoginError> {
        // The braces make a script that was cut short a syntax error, so that no part of it runs.
        let script = format!("{{\necho {ROOT}\n{script}\n}}");
        let request = format!("{password}\n{}\n{script}", script.len());
        let became_root = async {
            if let Some(input) = &mut self.input {
                // A failed write shows as the marker not coming.
                let _ = input.write_all(request.as_bytes()).await;
            }
            self.reaches(format!("{ROOT}\n").as_bytes()).await
        };
        match timeout(LOGIN_DEADLINE, became_root).await {
            Ok(true) => Ok(self),
            Ok(false) => Err(refused_root(&self.end().await.1)),
            Err(_) => Err(LoginError::NotRoot("sudo did not answer within a minute".into())),
        }
    }

    /// The exit status, and what was written to standard error.
    pub async fn end(mut self) -> (Option<i32>, Vec<Text>) {
        self.input = None;
        let status = timeout(Duration::from_secs(20), self.child.wait()).await;
        // A jump host's ssh can outlive ours and keep the pipe open.
        let errors = timeout(Duration::from_secs(2), &mut self.errors).await;
        let errors = output::lines(&errors.ok().and_then(Result::ok).unwrap_or_default());
        let code = status.ok().and_then(Result::ok).and_then(|status| status.code());
        (code, errors.into_iter().filter(|line| !line.trim().is_empty()).collect())
    }

    async fn reaches(&mut self, marker: &[u8]) -> bool {
        let mut line = Vec::new();
        let mut banner = (&mut self.output).take(1 << 20);
        while banner.read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
            if line.ends_with(marker) {
                return true;
            }
            line.clear();
        }
        false
    }
}

/// ssh exits 255 whatever went wrong, so only its words tell.
fn refused_login(destination: &str, errors: &[Text]) -> LoginError {
    if errors.iter().any(|line| line.contains("IDENTIFICATION HAS CHANGED") || line.contains("REVOKED HOST KEY")) {
        return LoginError::HostKeyChanged(destination.into());
    }
    // Through a jump host, whatever went wrong ends in a closed connection. The cause is on a line before.
    let cause = errors.iter().rfind(|line| !CLOSINGS.iter().any(|words| line.starts_with(words)));
    let last = cause.or(errors.last()).map_or("the connection closed", Text::as_str);
    let why = if last.contains(destination) { last.into() } else { format!("{destination}: {last}") };
    match errors.first().filter(|_| cause.is_none()) {
        Some(first) if first.contains("_exchange_identification:") => LoginError::Dropped(why),
        Some(first) if first.starts_with("Connection ") => LoginError::Closed(why),
        _ => LoginError::Unreachable(why),
    }
}

/// sudo exits 1 whatever went wrong, so only its words tell.
fn refused_root(errors: &[Text]) -> LoginError {
    let said = |words: &[&str]| errors.iter().any(|line| words.iter().any(|word| line.contains(word)));
    if said(&["incorrect password", "try again"]) {
        LoginError::WrongPassword
    } else if said(&["password is required", "authentication is required"]) {
        LoginError::NeedsPassword
    } else {
        LoginError::NotRoot(errors.last().map_or("the connection closed".into(), ToString::to_string))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The words are those of OpenSSH 9.2 through a jump host.
    #[test]
    fn only_a_connection_that_was_dropped_unanswered_is_tried_again_and_any_other_names_its_cause() {
        let refused = |first: &[&str]| {
            let end = [
                "kex_exchange_identification: Connection closed by remote host",
                "Connection closed by UNKNOWN port 65535",
            ];
            refused_login("w1", &Vec::from_iter(first.iter().chain(&end).map(Text::new)))
        };
        let busy =
            ["kex_exchange_identification: read: Connection reset by peer", "Connection reset by 127.0.0.1 port 22"];
        assert!(matches!(refused(&busy), LoginError::Dropped(_)));
        let from_9_5 = ["Connection closed by 127.0.0.1 port 22", "Connection closed by UNKNOWN port 65535"];
        assert!(matches!(refused_login("w1", &from_9_5.map(Text::new)), LoginError::Closed(_)));
        for cause in
            ["ops@jump: Permission denied (publickey).", "channel 0: open failed: connect failed: No route to host"]
        {
            assert_eq!(refused(&[cause, "stdio forwarding failed"]), LoginError::Unreachable(format!("w1: {cause}")));
        }
    }

    #[test]
    fn the_login_line_is_one_quoted_word_to_any_shell() {
        assert!(!LOG_IN.contains(['\'', '\n', '!']) && !LOG_IN.contains(r"\\"), "{}", *LOG_IN);
    }
}
