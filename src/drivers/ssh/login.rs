//! Which way leads to a node: the system's `ssh`, or no connection at all if the node is this machine.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::net::{IpAddr, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::SshSettings;
use super::shell::{LOG_IN, LOGIN_DEADLINE, LoginError, Shell};
use crate::drivers::local::{detached, private_directory};
use crate::drivers::{StepNode, locked, short_digest};
use crate::model::Text;

/// A socket's path holds 104 bytes on macOS, of which ssh needs 17 while it sets up.
const LONGEST_SOCKET_PATH: usize = 86;
/// By its default `MaxStartups`, a jump host's sshd starts dropping connections at ten that have not yet logged in.
const LOGINS_AT_ONCE: usize = 8;
/// In milliseconds. Other people's logins count against those ten too, and a dropped one has tried no key.
const PAUSES_AFTER_A_DROP: [u64; 7] = [500, 1000, 2000, 4000, 4000, 4000, 4000];
/// Few enough to stay under a limit on failed logins.
const RETRIES_AFTER_A_CLOSE: usize = 2;

/// Whether a connection is kept open for the next command. A preflight wants a new one: it is what it tests.
#[derive(Clone, Copy, PartialEq)]
pub enum Connection {
    Fresh,
    Shared,
}

#[derive(Default)]
struct SudoPassword {
    text: Option<String>,
    /// The destinations whose sudo has asked for it. Getting in elsewhere proves nothing.
    wanted_by: HashSet<String>,
    proven: bool,
}

pub struct SshLogin {
    settings: SshSettings,
    config: Option<PathBuf>,
    sockets: PathBuf,
    password: Mutex<SudoPassword>,
    /// Held while an unproven password is tried: 32 refusals at once would lock an account that the nodes share.
    trial: tokio::sync::Mutex<()>,
    logins: Semaphore,
    /// By node, the destination that last worked.
    routes: Mutex<HashMap<Text, String>>,
}

impl SshLogin {
    pub fn new(settings: SshSettings, config: Option<PathBuf>, sockets: PathBuf) -> Self {
        Self {
            settings,
            config,
            sockets,
            password: Mutex::default(),
            trial: Default::default(),
            logins: Semaphore::new(LOGINS_AT_ONCE),
            routes: Mutex::default(),
        }
    }

    pub fn give_password(&self, password: String) {
        let mut kept = locked(&self.password);
        kept.text = password.lines().next().map(String::from);
        kept.proven = false;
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
            match self.begin_patiently(&destination, script, connection).await {
                Err(LoginError::Unreachable(why) | LoginError::Dropped(why) | LoginError::Closed(why)) => {
                    failures.push(why)
                }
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

    /// For each destination, the command line of a login at which a person can answer ssh's questions.
    pub async fn interactive(&self, node: &StepNode) -> Vec<Vec<String>> {
        if self.is_local(node) {
            return vec![vec![std::env::var("SHELL").unwrap_or("sh".into())]];
        }
        let mut lines = Vec::new();
        for destination in self.destinations(node) {
            let own = self.own_arguments(&destination, self.config.as_deref());
            let mut line = vec!["ssh".to_owned()];
            line.extend(own.iter().map(|word| word.to_string_lossy().into_owned()));
            for option in options_beside(&self.resolved_config(&destination).await) {
                line.extend(["-o".into(), option]);
            }
            line.extend(["-t".into(), "--".into(), destination]);
            lines.push(line);
        }
        lines
    }

    fn own_arguments(&self, destination: &str, config: Option<&Path>) -> Vec<OsString> {
        let mut arguments = Vec::new();
        if let Some(config) = config {
            arguments.extend(["-F".into(), config.into()]);
        }
        if let Some(user) = self.settings.user.as_ref().filter(|_| !destination.contains('@')) {
            arguments.extend(["-l".into(), user.into()]);
        }
        arguments
    }

    fn base(&self, destination: &str, config: Option<&Path>) -> Command {
        let mut command = detached("ssh");
        command.args(self.own_arguments(destination, config)).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn resolved_config(&self, destination: &str) -> String {
        let mut command = self.base(destination, self.config.as_deref());
        let answer = timeout(LOGIN_DEADLINE, command.args(["-G", "--", destination]).output()).await;
        String::from_utf8_lossy(&answer.ok().and_then(Result::ok).map(|it| it.stdout).unwrap_or_default()).into()
    }

    /// The first value given for an option wins, so ours are added only where the operator's config leaves a gap.
    async fn ssh(&self, destination: &str, connection: Connection) -> Command {
        let theirs = self.resolved_config(destination).await;
        let mut options = vec!["BatchMode=yes".to_owned()];
        options.extend(options_beside(&theirs));
        let has_own_path = theirs.lines().any(|line| line.starts_with("controlpath "));
        if connection == Connection::Shared && !has_own_path && self.may_share(destination).await == Some(true) {
            options.extend(self.sharing(&theirs).into_iter().flatten());
        }
        let mut command = self.base(destination, self.config.as_deref());
        for option in options {
            command.args(["-o", &option]);
        }
        command.args(["-T", "--", destination]).arg(format!("sh -c '{}'", *LOG_IN));
        command
    }

    /// `ssh -G` prints the same for `ControlPath none` or `ControlMaster no` as for neither. So it is asked again, with
    /// other values after the operator's config, which count only where that gave none.
    async fn may_share(&self, destination: &str) -> Option<bool> {
        let files = match &self.config {
            Some(file) => {
                let file = std::path::absolute(file).ok()?;
                format!("\"{}\"", file.to_str().filter(|it| !it.contains(['"', '\\', '*', '?', '[', '\n']))?)
            }
            None => "~/.ssh/config /etc/ssh/ssh_config".into(),
        };
        let config = format!("Include {files}\nControlMaster auto\nControlPath /unset\n");
        let mut command = self.base(destination, Some(Path::new("/dev/stdin")));
        command.args(["-G", "--", destination]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut ssh = command.spawn().ok()?;
        ssh.stdin.take()?.write_all(config.as_bytes()).await.ok()?;
        let resolved = timeout(LOGIN_DEADLINE, ssh.wait_with_output()).await.ok()?.ok()?.stdout;
        let has = |wanted| String::from_utf8_lossy(&resolved).lines().any(|line| line == wanted);
        Some(has("controlpath /unset") && !has("controlmaster false"))
    }

    fn sharing(&self, resolved_config: &str) -> Option<[String; 3]> {
        let socket = self.sockets.join(short_digest(resolved_config)).into_os_string().into_string().ok()?;
        let usable = socket.len() <= LONGEST_SOCKET_PATH && !socket.contains([' ', '"', '\'', '%', '$', '\\']);
        (usable && private_directory(&self.sockets).is_ok())
            .then(|| ["ControlMaster=auto".into(), "ControlPersist=30".into(), format!("ControlPath={socket}")])
    }

    async fn begin_patiently(
        &self,
        destination: &str,
        script: &str,
        connection: Connection,
    ) -> Result<Shell, LoginError> {
        let (mut pauses, mut closes) = (PAUSES_AFTER_A_DROP.into_iter(), 0);
        loop {
            let outcome = self.begin(self.ssh(destination, connection).await, script, destination).await;
            closes += usize::from(matches!(outcome, Err(LoginError::Closed(_))));
            let may_be_busy = matches!(outcome, Err(LoginError::Dropped(_) | LoginError::Closed(_)));
            match pauses.next().filter(|_| may_be_busy && closes <= RETRIES_AFTER_A_CLOSE) {
                Some(millis) => tokio::time::sleep(Duration::from_millis(fastrand::u64(millis / 2..=millis))).await,
                None => return outcome,
            }
        }
    }

    async fn begin(&self, command: Command, script: &str, destination: &str) -> Result<Shell, LoginError> {
        let shell = {
            let _turn = self.logins.acquire().await;
            Shell::log_in(command, destination).await?
        };
        let is_unproven = || matches!(*locked(&self.password), SudoPassword { text: Some(_), proven: false, .. });
        let _alone = Some(self.trial.lock().await).filter(|_| is_unproven());
        let tried = locked(&self.password).text.clone();
        let root = shell.become_root(tried.as_deref().unwrap_or_default(), script).await;

        let mut password = locked(&self.password);
        match root {
            Err(LoginError::NeedsPassword) => {
                password.wanted_by.insert(destination.into());
            }
            _ if password.text != tried => {}
            // Trying it again and again would lock the account too.
            Err(LoginError::WrongPassword) => password.text = None,
            Ok(_) => password.proven |= password.wanted_by.contains(destination),
            Err(_) => {}
        }
        root
    }
}

fn options_beside(resolved_config: &str) -> Vec<String> {
    let always = ["RemoteCommand=none", "ClearAllForwardings=yes"];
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
    use proptest::prelude::*;

    fn destinations(name: &str, hosts: &[(&str, &str)]) -> Vec<String> {
        let hosts = hosts.iter().map(|(from, to)| (from.to_string(), to.to_string())).collect();
        let login = SshLogin::new(SshSettings { hosts, ..SshSettings::default() }, None, PathBuf::new());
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

    /// The real ssh reads the config, and connects to nothing.
    #[tokio::test]
    async fn connections_are_shared_unless_the_config_says_otherwise() {
        let directory = tempfile::tempdir().unwrap();
        let config = directory.path().join("my config");
        let lines =
            "Host a\n ControlPath none\nHost b\n ControlMaster no\nHost c\n ControlPath /mine\nHost e\n Port 2\n";
        std::fs::write(&config, lines).unwrap();
        let login = SshLogin::new(SshSettings::default(), Some(config), directory.path().join("s"));
        let mut shared = Vec::new();
        for host in ["a", "b", "c", "d", "e"] {
            let command = login.ssh(host, Connection::Shared).await;
            shared.extend(command.as_std().get_args().any(|arg| arg == "ControlMaster=auto").then_some(host));
        }
        assert_eq!(shared, ["d", "e"]);
    }

    #[test]
    fn hosts_in_different_domains_differ() {
        assert!(is_same_host("CP1", "cp1.example.org"));
        assert!(!is_same_host("cp1.staging.example.org", "cp1.example.org"));
    }

    proptest! {
        /// `theirs` is what `ssh -G` prints, where a setting's value may quote another setting.
        #[test]
        fn an_option_is_added_exactly_where_the_operators_config_has_none(
            connect in prop::option::of(1..99u32),
            alive in 0..3u32,
            proxy in "(connecttimeout none|serveraliveinterval 0|[a-z ]){0,4}",
        ) {
            let timeout = connect.map_or("none".into(), |seconds| seconds.to_string());
            let theirs = format!("proxycommand {proxy}\nconnecttimeout {timeout}\nserveraliveinterval {alive}\n");
            let adds = |name| options_beside(&theirs).iter().any(|option| option.starts_with(name));
            prop_assert_eq!((adds("ConnectTimeout="), adds("ServerAliveInterval=")), (connect.is_none(), alive == 0));
        }

        #[test]
        fn a_host_is_one_word_to_a_shell_and_no_option(host in r"[a1._:-]{0,3}[ -~\n]?[a1.]{0,2}") {
            prop_assert!(!is_host(&host) || (shlex::try_quote(&host).unwrap() == host && !host.starts_with('-')));
        }

        #[test]
        fn two_names_are_one_host_if_they_agree_as_far_as_both_go(
            [one, other] in prop::array::uniform2(("[ab]{1,2}", r"|\.x|\.y\.x")),
        ) {
            let same = one.0 == other.0 && (one.1 == other.1 || one.1.is_empty() || other.1.is_empty());
            prop_assert_eq!(is_same_host(&(one.0 + &one.1), &(other.0 + &other.1).to_uppercase()), same);
        }
    }
}
