//! Asking a program on this machine a question, such as `kops version`.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};

use super::local::detached;
use super::output;
use super::script::shown;

const DEADLINE: Duration = Duration::from_secs(90);

/// What the command prints. If it fails, the error quotes the end of what it said.
pub async fn ask(argv: &[String]) -> anyhow::Result<String> {
    Ok(ask_with_log(argv).await?.0)
}

/// What it prints, and what it writes to standard error.
pub async fn ask_with_log(argv: &[String]) -> anyhow::Result<(String, String)> {
    let (program, args) = argv.split_first().context("no program was given")?;
    let mut command = detached(program);
    let run = command.args(args).stdin(Stdio::null()).kill_on_drop(true).output();
    let done = (tokio::time::timeout(DEADLINE, run).await)
        .map_err(|_| anyhow!("`{}` gave no answer in {} s", shown(argv), DEADLINE.as_secs()))?
        .with_context(|| format!("cannot start {program}"))?;
    let said = output::lines(if done.stderr.is_empty() { &done.stdout } else { &done.stderr });
    let last = said.iter().rfind(|line| !line.trim().is_empty()).cloned().unwrap_or_default();
    ensure!(done.status.success(), "`{}` failed: {last}", shown(argv));
    Ok((String::from_utf8_lossy(&done.stdout).into(), String::from_utf8_lossy(&done.stderr).into()))
}
