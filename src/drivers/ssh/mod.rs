//! Scripts on nodes, as root: short ones that answer, and tasks that outlive upkeel and its connection.

mod findings;
#[cfg(test)]
mod lab_tests;
mod login;
mod machines;
mod preflight;
mod shell;
mod tasks;

pub use findings::{NodeFacts, NodeFindings};

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt};

use self::login::{Connection, SshLogin};
use super::StepNode;
use super::script::{Script, quote};
use crate::model::Text;

/// The most that is read of a script's answer.
const MOST_OUTPUT: u64 = 4 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct SshSettings {
    /// The login, where ssh's own config is not to choose it.
    pub user: Option<String>,
    /// From a node's name or address to what ssh is given in its place.
    pub hosts: BTreeMap<String, String>,
    /// The node that upkeel runs on, where its host name and address do not tell.
    pub local_node: Option<String>,
}

/// What a short script answered.
#[derive(Debug)]
pub struct ScriptOutput {
    pub status: i32,
    /// Not yet made harmless.
    pub output: String,
    pub errors: Vec<Text>,
}

impl ScriptOutput {
    pub fn last_error(&self) -> String {
        self.errors.last().map_or_else(|| format!("exit status {}", self.status), ToString::to_string)
    }

    fn succeeded(self) -> anyhow::Result<()> {
        if self.status != 0 {
            bail!("{}", self.last_error());
        }
        Ok(())
    }
}

/// The logins to the cluster's machines. Copies share their connections and the sudo password.
#[derive(Clone)]
pub struct Ssh {
    login: Arc<SshLogin>,
    /// By task.
    watches: Arc<Mutex<HashMap<Text, Arc<tokio::sync::Mutex<tasks::TaskStream>>>>>,
    copies: Arc<Mutex<HashMap<Text, tasks::Copying>>>,
    /// A preparation waits for the copy that was begun ahead of it, and then finds its files there.
    copy_turn: Arc<tokio::sync::Mutex<()>>,
}

impl Ssh {
    /// It does no IO. `directory` is private, and takes the sockets of shared connections.
    pub fn new(settings: SshSettings, config: Option<PathBuf>, directory: &Path) -> Self {
        let login = Arc::new(SshLogin::new(settings, config, directory.join(".ssh")));
        Self { login, watches: Arc::default(), copies: Arc::default(), copy_turn: Arc::default() }
    }

    /// The answer to [`super::Preflight::password_prompt`]. It is kept only in memory.
    pub fn give_password(&self, password: String) {
        self.login.give_password(password);
    }

    /// Where and what will run, for the approval prompt.
    pub fn shown(&self, node: &StepNode, script: &Script) -> String {
        format!("{} {}", self.shown_login(node), script.shown())
    }

    pub fn shown_login(&self, node: &StepNode) -> String {
        if self.login.is_local(node) {
            return "sudo".into();
        }
        format!("ssh {} sudo", quote(self.login.destinations(node).first().map_or(node.name.as_str(), String::as_str)))
    }

    /// Runs a short script and waits for it. It ends with the connection, so it should change nothing.
    pub async fn run(&self, node: &StepNode, script: &Script, deadline: Duration) -> anyhow::Result<ScriptOutput> {
        self.ask(node, &script.text(), tokio::io::empty(), Connection::Shared, deadline).await
    }

    async fn ask(
        &self,
        node: &StepNode,
        script: &str,
        mut input: impl AsyncRead + Unpin,
        connection: Connection,
        deadline: Duration,
    ) -> anyhow::Result<ScriptOutput> {
        let mut shell = self.login.shell(node, script, connection).await?;
        let (mut output, pipe) = (Vec::new(), shell.input.take());
        let send = async {
            if let Some(mut pipe) = pipe {
                // A script that stops reading says why itself.
                let _ = tokio::io::copy(&mut input, &mut pipe).await;
            }
        };
        let mut limited = (&mut shell.output).take(MOST_OUTPUT);
        let exchange = async { tokio::join!(send, limited.read_to_end(&mut output)).1 };
        let too_slow = || format!("{} did not answer within {} s", node.name, deadline.as_secs());
        tokio::time::timeout(deadline, exchange).await.ok().with_context(too_slow)??;
        match shell.end().await {
            (Some(255) | None, errors) => {
                bail!(
                    "the connection to {} broke: {}",
                    node.name,
                    errors.last().map_or("no reason given", Text::as_str)
                )
            }
            (Some(status), errors) => {
                Ok(ScriptOutput { status, output: String::from_utf8_lossy(&output).into(), errors })
            }
        }
    }
}
