//! Runs the `notify` hook.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;
use tokio::time::timeout;

use super::Alert;

const DEADLINE: Duration = Duration::from_secs(30);

/// Values reach the hook only as environment.
pub async fn notify(line: &str, context: &str, alert: &Alert) -> anyhow::Result<()> {
    let mut hook = (tokio::process::Command::new("sh").args(["-c", line]))
        .envs([("UPKEEL_CONTEXT", context), ("UPKEEL_EVENT", alert.kind.name()), ("UPKEEL_MESSAGE", &alert.message)])
        .env("UPKEEL_NODE", alert.node.as_deref().unwrap_or_default())
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()?;
    let Ok(status) = timeout(DEADLINE, hook.wait()).await else {
        if let Some(group) = hook.id().and_then(|id| rustix::process::Pid::from_raw(id.try_into().ok()?)) {
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        anyhow::bail!("it did not end within {} s", DEADLINE.as_secs());
    };
    let status = status?;
    anyhow::ensure!(status.success(), "{status}");
    Ok(())
}
