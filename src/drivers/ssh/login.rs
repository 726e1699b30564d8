//! Getting a root shell on a node: by the system's `ssh`, or directly if the node is this machine.

use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{SshSettings, locked};
use crate::drivers::local::{detached, private_folder};
use crate::drivers::{StepNode, output};
use crate::model::Text;

static LOG_IN: LazyLock<String> = LazyLock::new(|| {
    let lines = include_str!("../../../assets/scripts/log-in.sh").lines();
    lines.filter(|line| !line.starts_with('#')).collect::<Vec<_>>().join(" ")
});

/// Printed once the login has worked, and once the shell is root's. Anything before them is a banner.
const LOGGED_IN: &[u8] = b"upkeel:logged-in\n";
const ROOT: &str = "upkeel:root";

const LOGIN_DEADLINE: Duration = Duration::from_secs(60);
const MOST_ERROR_OUTPUT: usize = 64 * 1024;
/// A socket's path holds 104 bytes on macOS, of which ssh needs 17 while it sets up.
const LONGEST_SOCKET_PATH: usize = 86;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LoginError {
    #[error("cannot log in: {0}")]
    Unreachable(String),
    #[error("the host key of {0} has changed")]
    HostKeyChanged(String),
    #[error("sudo needs a password")]
    NeedsPassword,
    #[error("sudo refused the password")]
    WrongPassword,
    #[error("cannot become root: {0}")]
    NotRoot(String),
}

/// Whether a connection is kept open for the next command. A preflight wants a new one: it is what it tests.
#[derive(Clone, Copy, PartialEq)]
pub enum Connection {
    Fresh,
    Shared,
}

/// A script running as root on a node. Dropping it ends the connection.
pub struct Shell {
    child: Child,
    pub input: Option<ChildStdin>,
    pub output: BufReader<ChildStdout>,
    errors: JoinHandle<Vec<u8>>,
}

impl Shell {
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

pub struct Login {
    settings: SshSettings,
    config: Option<PathBuf>,
    sockets: PathBuf,
    password: Mutex<Option<String>>,
    /// By node, the destination that last worked.
    routes: Mutex<HashMap<Text, String>>,
}

impl Login {
    pub fn new(settings: SshSettings, config: Option<PathBuf>, sockets: PathBuf) -> Self {
        Self { settings, config, sockets, password: Mutex::default(), routes: Mutex::default() }
    }

    pub fn give_password(&self, password: String) {
        *locked(&self.password) = password.lines().next().map(String::from);
    }

    pub fn is_local(&self, node: &StepNode) -> bool {
        if let Some(local) = &self.settings.local_node {
            return node.name == local.as_str();
        }
        let system = rustix::system::uname();
        is_same_host(&system.nodename().to_string_lossy(), &node.name) && is_own_address(&node.address)
    }

    /// Where to try, in order. A mapping in the config is the operator's word, so nothing else is tried beside it.
    pub fn destinations(&self, node: &StepNode) -> Vec<String> {
        let known = [&node.name, &node.address];
        if let Some(mapped) = known.iter().find_map(|key| self.settings.hosts.get(key.as_str())) {
            return vec![mapped.clone()];
        }
        let mut found: Vec<String> = known.iter().filter(|host| is_host(host)).map(ToString::to_string).collect();
        found.dedup();
        let last = locked(&self.routes).get(&node.name).cloned();
        found.sort_by_key(|destination| Some(destination) != last.as_ref());
        found
    }

    /// Returns once `script` has begun.
    pub async fn shell(&self, node: &StepNode, script: &str, connection: Connection) -> Result<Shell, LoginError> {
        if self.is_local(node) {
            let mut command = detached("sh");
            command.args(["-c", &LOG_IN]);
            return self.begin(command, script, &node.name).await;
        }
        let mut failures = Vec::new();
        for destination in self.destinations(node) {
            match self.begin(self.ssh(&destination, connection).await, script, &destination).await {
                Err(LoginError::Unreachable(why)) => failures.push(why),
                reached => {
                    if !matches!(reached, Err(LoginError::HostKeyChanged(_))) {
                        locked(&self.routes).insert(node.name.clone(), destination);
                    }
                    return reached;
                }
            }
        }
        if failures.is_empty() {
            failures.push("neither the node's name nor its address can be given to ssh".into());
        }
        failures.dedup();
        Err(LoginError::Unreachable(failures.join("; ")))
    }

    fn base(&self, destination: &str) -> Command {
        let mut command = detached("ssh");
        if let Some(config) = &self.config {
            command.arg("-F").arg(config);
        }
        if let Some(user) = self.settings.user.as_ref().filter(|_| !destination.contains('@')) {
            command.args(["-l", user]);
        }
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    /// The first value given for an option wins, so ours are added only where the operator's config leaves a gap.
    async fn ssh(&self, destination: &str, connection: Connection) -> Command {
        let theirs = timeout(LOGIN_DEADLINE, self.base(destination).args(["-G", "--", destination]).output()).await;
        let theirs = theirs.ok().and_then(Result::ok).map(|output| output.stdout).unwrap_or_default();
        let theirs = String::from_utf8_lossy(&theirs);
        let mut options = options_beside(&theirs);
        if connection == Connection::Shared && !theirs.lines().any(|line| line.starts_with("controlpath ")) {
            options.extend(self.sharing(&theirs).into_iter().flatten());
        }
        let mut command = self.base(destination);
        for option in options {
            command.args(["-o", &option]);
        }
        command.args(["-T", "--", destination]).arg(format!("sh -c '{}'", *LOG_IN));
        command
    }

    fn sharing(&self, resolved_config: &str) -> Option<[String; 3]> {
        let name: String = Sha256::digest(resolved_config).iter().take(6).map(|byte| format!("{byte:02x}")).collect();
        let socket = self.sockets.join(name).into_os_string().into_string().ok()?;
        let usable = socket.len() <= LONGEST_SOCKET_PATH && !socket.contains([' ', '"', '\'', '%', '$', '\\']);
        (usable && private_folder(&self.sockets).is_ok())
            .then(|| ["ControlMaster=auto".into(), "ControlPersist=30".into(), format!("ControlPath={socket}")])
    }

    async fn begin(&self, mut command: Command, script: &str, destination: &str) -> Result<Shell, LoginError> {
        let cannot_run = |error: String| LoginError::Unreachable(format!("cannot run ssh: {error}"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().map_err(|error| cannot_run(error.to_string()))?;
        let (Some(mut input), Some(output), Some(mut errors)) =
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
        let mut shell = Shell { child, input: None, output: BufReader::new(output), errors };
        match timeout(LOGIN_DEADLINE, shell.reaches(LOGGED_IN)).await {
            Ok(true) => {}
            Ok(false) => return Err(refused_login(destination, &shell.end().await.1)),
            Err(_) => return Err(LoginError::Unreachable(format!("{destination} gave no shell within a minute"))),
        }

        let password = locked(&self.password).clone().unwrap_or_default();
        // The braces make a script that was cut short a syntax error, so that no part of it runs.
        let script = format!("{{\necho {ROOT}\n{script}\n}}");
        let request = format!("{password}\n{}\n{script}", script.len());
        let became_root = async {
            // A failed write shows as the marker not coming.
            let _ = input.write_all(request.as_bytes()).await;
            shell.reaches(format!("{ROOT}\n").as_bytes()).await
        };
        match timeout(LOGIN_DEADLINE, became_root).await {
            Ok(true) => Ok(Shell { input: Some(input), ..shell }),
            Ok(false) => {
                drop(input);
                let error = refused_root(&shell.end().await.1);
                if error == LoginError::WrongPassword {
                    // Trying it again and again would lock the account.
                    locked(&self.password).take_if(|kept| *kept == password);
                }
                Err(error)
            }
            Err(_) => Err(LoginError::NotRoot("sudo did not answer within a minute".into())),
        }
    }
}

fn options_beside(resolved_config: &str) -> Vec<String> {
    let always = ["BatchMode=yes", "RemoteCommand=none", "ClearAllForwardings=yes"];
    let gaps = [
        ("connecttimeout none", "ConnectTimeout=10"),
        ("serveraliveinterval 0", "ServerAliveInterval=5"),
        // `no` would let a changed key through. This keeps the rest of its meaning.
        ("stricthostkeychecking false", "StrictHostKeyChecking=accept-new"),
        // The reason for a refusal must be heard.
        ("loglevel silent", "LogLevel=ERROR"),
    ];
    let open = |(theirs, _): &(&str, &str)| resolved_config.lines().any(|line| line.eq_ignore_ascii_case(theirs));
    always.into_iter().chain(gaps.into_iter().filter(open).map(|(_, ours)| ours)).map(String::from).collect()
}

fn refused_login(destination: &str, errors: &[Text]) -> LoginError {
    if errors.iter().any(|line| line.contains("IDENTIFICATION HAS CHANGED") || line.contains("REVOKED HOST KEY")) {
        return LoginError::HostKeyChanged(destination.into());
    }
    let last = errors.last().map_or("the connection closed", Text::as_str);
    LoginError::Unreachable(if last.contains(destination) { last.into() } else { format!("{destination}: {last}") })
}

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

/// ssh hands the host to a shell in `ProxyCommand` and `Match exec`, so a name from the cluster must be only a name.
fn is_host(host: &str) -> bool {
    !host.is_empty() && !host.starts_with('-') && host.chars().all(|c| c.is_ascii_alphanumeric() || "._:-".contains(c))
}

/// Either may lack the domain.
pub fn is_same_host(one: &str, other: &str) -> bool {
    let short = |name: &str| name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    one.eq_ignore_ascii_case(other) || ((!one.contains('.') || !other.contains('.')) && short(one) == short(other))
}

/// Asks the routing table which address would be the source. No packet is sent.
fn is_own_address(address: &str) -> bool {
    let Ok(address) = address.parse::<IpAddr>() else { return false };
    let source = || {
        let socket = UdpSocket::bind(if address.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
        socket.connect((address, 9))?;
        socket.local_addr()
    };
    !address.is_loopback() && source().is_ok_and(|source| source.ip() == address)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Role;

    fn destinations(name: &str, hosts: &[(&str, &str)]) -> Vec<String> {
        let hosts = hosts.iter().map(|(from, to)| (from.to_string(), to.to_string())).collect();
        let login = Login::new(SshSettings { hosts, ..SshSettings::default() }, None, PathBuf::new());
        let (name, address) = (name.into(), "127.0.0.5".into());
        login.destinations(&StepNode { name, role: Role::Worker, address, from: Text::default() })
    }

    #[test]
    fn the_name_is_tried_before_the_address_unless_the_config_maps_either() {
        assert_eq!(destinations("w1", &[]), ["w1", "127.0.0.5"]);
        assert_eq!(destinations("w1", &[("w1", "me@a")]), ["me@a"]);
        assert_eq!(destinations("w1", &[("127.0.0.5", "b")]), ["b"]);
    }

    #[test]
    fn a_name_that_is_more_than_a_name_is_never_given_to_ssh() {
        for name in ["-oProxyCommand=id", "$(id)", "a;b", "a b", "root@a", "`id`", ""] {
            assert_eq!(destinations(name, &[]), ["127.0.0.5"], "{name}");
        }
    }

    #[test]
    fn host_key_checking_is_only_ever_tightened() {
        let checking = |theirs| options_beside(theirs).into_iter().find(|option| option.starts_with("Strict"));
        assert_eq!(checking("stricthostkeychecking false").unwrap(), "StrictHostKeyChecking=accept-new");
        assert_eq!(checking("stricthostkeychecking ask"), None);
        assert_eq!(checking("stricthostkeychecking true"), None);
    }

    #[test]
    fn the_login_line_is_one_quoted_word_to_any_shell() {
        assert!(!LOG_IN.contains(['\'', '\n', '!']) && !LOG_IN.contains(r"\\"), "{}", *LOG_IN);
    }

    #[test]
    fn hosts_in_different_domains_differ() {
        assert!(is_same_host("CP1", "cp1.example.org"));
        assert!(!is_same_host("cp1.staging.example.org", "cp1.example.org"));
    }
}
