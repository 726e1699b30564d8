//! Runs a kubeconfig's credential plugin. Its output is a secret, and goes into no error.
//!
//! kube's own runner has no deadline, quotes that output, and cannot be told that the console has the terminal.

use std::io::{ErrorKind, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use kube::config::{AuthInfo, Cluster, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use crate::cluster::yaml;
use crate::model::credentials::REDACTED;
use crate::model::time::{brief, elapsed};
use crate::model::{Text, Timestamp};

const UNATTENDED: Duration = Duration::from_secs(30);
/// Time to find a phone and type a code.
const ATTENDED: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
pub enum Terminal {
    Offered,
    /// The console is drawing on it.
    Withheld,
}

/// The plugin failed without the terminal, and might succeed with it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct MayNeedTerminal(String);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

impl Credential {
    /// Returns how long it lasts, if the plugin said.
    pub fn give_to(self, user: &mut AuthInfo) -> Option<Duration> {
        user.token = self.token.filter(|token| !token.is_empty()).map(|token| token.trim().into());
        if let (Some(certificate), Some(key)) = (self.client_certificate_data, self.client_key_data)
            && !key.is_empty()
        {
            user.client_certificate_data = Some(BASE64.encode(certificate));
            user.client_key_data = Some(BASE64.encode(key).into());
        }
        self.expiration_timestamp.map(|end| elapsed(Timestamp::now(), end))
    }
}

pub async fn run(exec: &ExecConfig, cluster: &Cluster, terminal: Terminal) -> anyhow::Result<Credential> {
    let program = exec.command.as_deref().context("the kubeconfig's `exec` has no `command`")?;
    let may_ask = exec.interactive_mode != Some(ExecInteractiveMode::Never) && std::io::stdin().is_terminal();
    let interactive = may_ask && terminal == Terminal::Offered;
    let failed = |how: String| {
        let message = format!("the credential plugin {} {how}", Text::new(program));
        if may_ask && !interactive { MayNeedTerminal(message).into() } else { anyhow!(message) }
    };
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) && !interactive {
        return Err(failed("needs a terminal".into()));
    }

    let deadline = if interactive { ATTENDED } else { UNATTENDED };
    let child = command(program, exec, cluster, interactive, terminal).spawn().map_err(|error| {
        let hint = exec.install_hint.as_ref().map_or_else(|| "Install it, or fix PATH".into(), Text::redacted);
        match error.kind() {
            ErrorKind::NotFound => anyhow!("the credential plugin {} is not installed. {hint}", Text::new(program)),
            _ => anyhow!("the credential plugin {} cannot be run: {error}", Text::new(program)),
        }
    })?;
    let output = (tokio::time::timeout(deadline, child.wait_with_output()).await)
        .map_err(|_| failed(format!("gave no answer in {}", brief(deadline))))??;
    let printed = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() {
        let complaint = complaint(&String::from_utf8_lossy(&output.stderr), &printed);
        return Err(failed(format!("failed ({}){complaint}", output.status)));
    }
    credential_in(&printed).ok_or_else(|| failed("printed no ExecCredential with a token or a certificate".into()))
}

fn credential_in(printed: &str) -> Option<Credential> {
    #[derive(Deserialize)]
    struct Printed {
        status: Credential,
    }
    let credential = yaml::documents::<Printed>(printed).ok()?.into_iter().next()?.status;
    (credential.token.is_some() || credential.client_key_data.is_some()).then_some(credential)
}

fn command(program: &str, exec: &ExecConfig, cluster: &Cluster, interactive: bool, terminal: Terminal) -> Command {
    let mut info =
        json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": interactive}});
    if exec.provide_cluster_info {
        let config = cluster.extensions.iter().flatten().find(|e| e.name == "client.authentication.k8s.io/exec");
        info["spec"]["cluster"] = json!({
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": cluster.certificate_authority_data,
            "proxy-url": cluster.proxy_url,
            "config": config.map(|extension| &extension.extension),
        });
    }
    let mut command = Command::new(program);
    command.args(exec.args.iter().flatten()).stdout(Stdio::piped()).kill_on_drop(true);
    command.envs(exec.env.iter().flatten().filter_map(|entry| Some((entry.get("name")?, entry.get("value")?))));
    command.env("KUBERNETES_EXEC_INFO", info.to_string());
    if !interactive {
        command.stdin(Stdio::null()).stderr(Stdio::piped());
    }
    if terminal == Terminal::Withheld {
        // Outside the foreground group, a plugin that opens the terminal anyway cannot take the operator's keys.
        command.process_group(0);
    }
    command
}

/// The last line of the plugin's errors often says how to log in. Words that could be a secret are masked.
fn complaint(errors: &str, printed: &str) -> String {
    let Some(line) = errors.lines().rfind(|line| !line.trim().is_empty()) else { return String::new() };
    let is_plain = |word: &str| {
        let word = word.trim_matches(|c: char| !c.is_alphanumeric());
        let prose = word.len() < 16 && word.chars().skip(1).all(|c| c.is_ascii_lowercase() || c == '\'');
        word.len() < 6 || (prose && !printed.contains(word))
    };
    let line = Text::redacted(line);
    let words: Vec<&str> = line.split(' ').take(60).map(|word| if is_plain(word) { word } else { REDACTED }).collect();
    format!(": {}", words.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_complaint_keeps_its_prose_and_no_token(token in "[a-z]{1,8}[0-9A-Z][a-zA-Z0-9._-]{8,30}[a-z]", quote in "['\"]?") {
            let errors = format!("earlier {token}\nthe session {quote}{token}{quote} has expired\n\n");
            prop_assert_eq!(complaint(&errors, ""), format!(": the session {REDACTED} has expired"));
        }

        #[test]
        fn a_token_is_read_from_json_or_yaml_and_never_from_json_cut_short(token in "t[!-~]{1,30}", cut: prop::sample::Index) {
            let json = serde_json::json!({"kind": "ExecCredential", "status": {"token": token}}).to_string();
            let yaml = format!("kind: ExecCredential\nstatus:\n  token: '{}'\n", token.replace('\'', "''"));
            for printed in [&json, &yaml] {
                prop_assert_eq!(credential_in(printed).and_then(|credential| credential.token), Some(token.clone()));
            }
            prop_assert!(credential_in(&json[..cut.index(json.len())]).is_none());
        }
    }
}
