//! The SSH layer against the lab's real sshd, sudo and systemd. `lab/scenarios ssh` runs these.

use std::fs;

use super::*;
use crate::drivers::artifacts::{self, Artifact};
use crate::drivers::{Preflight, Progress, TaskState};
use crate::model::{Role, Snapshot};

const WAIT: Duration = Duration::from_secs(60);
const SHELL: Script = Script::new("shell", &[r#"eval "$1""#]);

fn w1(name: &str) -> StepNode {
    let hosts = fs::read_to_string("/etc/hosts").unwrap();
    let address = hosts.lines().find_map(|line| line.strip_suffix(" w1")).expect("this is not the lab's bastion");
    StepNode { name: name.into(), role: Role::Worker, address: address.into(), from: Text::default() }
}

fn logins(directory: &Path, user: Option<&str>) -> Ssh {
    Ssh::new(SshSettings { user: user.map(String::from), ..SshSettings::default() }, None, directory)
}

fn new_id() -> Text {
    format!("test-{}", fastrand::u64(..)).into()
}

async fn sh(ssh: &Ssh, line: &str) -> String {
    let answer = ssh.run(&w1("w1"), &SHELL.arg(line), WAIT).await.unwrap();
    assert_eq!(answer.status, 0, "{answer:?}");
    answer.output
}

async fn until(ssh: &Ssh, id: &Text, done: impl Fn(&Progress) -> bool) -> Progress {
    let mut all = Progress::new(TaskState::Running, Vec::new(), 0);
    let wait = async {
        while !done(&all) {
            tokio::time::sleep(Duration::from_millis(50)).await;
            if let Ok(next) = ssh.poll(id, &w1("w1"), all.offset).await {
                all.lines.extend(next.lines);
                all.state = next.state;
                all.offset = next.offset;
            }
        }
    };
    tokio::time::timeout(WAIT, wait).await.unwrap();
    all
}

fn ended(progress: &Progress) -> bool {
    progress.state != TaskState::Running
}

async fn preflight(ssh: &Ssh) -> Preflight {
    ssh.preflight(&Snapshot::default(), vec![(w1("w1"), SHELL.arg("true"))]).await.0.into()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_task_runs_once_and_outlives_its_connections() {
    let directory = tempfile::tempdir().unwrap();
    let (first, id) = (logins(directory.path(), None), new_id());
    assert_eq!(first.poll(&id, &w1("w1"), 0).await.unwrap().state, TaskState::Unclaimed);
    let script = SHELL.arg(format!("id -u; until [ -e /run/{id} ]; do sleep 1; done; seq 100000; printf end; exit 3"));
    let node = w1("w1");
    futures::future::try_join_all((0..3).map(|_| first.start(&id, &node, &script, Vec::new()))).await.unwrap();
    until(&first, &id, |progress| !progress.lines.is_empty()).await;

    let cut = "for pid in $(ps -u ops -o pid=,comm= | awk '$2 == \"sshd\" { print $1 }'); do kill -9 $pid; done";
    sh(&logins(directory.path(), Some("root")), &format!("{cut}; touch /run/{id}")).await;
    for ssh in [first, logins(directory.path(), None)] {
        let progress = until(&ssh, &id, ended).await;
        assert_eq!(progress.state, TaskState::Exited(3));
        assert_eq!((progress.lines.len(), &*progress.lines[0], &*progress.lines[100_001]), (100_002, "0", "end"));
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_killed_task_has_vanished_and_a_new_boot_is_told() {
    let directory = tempfile::tempdir().unwrap();
    let (ssh, id) = (logins(directory.path(), None), new_id());
    // The lab's nodes share one kernel and its boot id, so the task's record of it is changed instead.
    let script = SHELL.arg(format!("echo earlier >$STATE/tasks/{id}/boot; kill -9 0"));
    ssh.start(&id, &w1("w1"), &script, Vec::new()).await.unwrap();
    assert_eq!(until(&ssh, &id, ended).await.state, TaskState::Vanished("the node restarted while it ran".into()));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn shell_syntax_in_a_name_or_value_stays_text_and_the_address_is_the_way_in() {
    let directory = tempfile::tempdir().unwrap();
    let ssh = logins(directory.path(), None);
    let hostile = "$(echo a)`echo b`;'\"\\ \n* é";
    for name in [hostile, "no-such-name"] {
        let script = Script::new("echo", &[r#"printf %s "$1""#]).arg(hostile);
        assert_eq!(ssh.run(&w1(name), &script, WAIT).await.unwrap().output, hostile);
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_sudo_password_is_asked_for_and_used_for_tasks_and_copies() {
    let directory = tempfile::tempdir().unwrap();
    let set_up = r#"id careful || useradd -m careful; echo 'careful:p a$$'\''w' | chpasswd
        printf 'Defaults:careful timestamp_timeout=0\ncareful ALL=(ALL) ALL\n' >/etc/sudoers.d/careful"#;
    sh(&logins(directory.path(), None), set_up).await;
    let ssh = logins(directory.path(), Some("careful"));
    let asked = preflight(&ssh).await;
    assert_eq!((asked.password_prompt.as_deref(), asked.findings[0].blocks()), (Some("sudo password for w1"), true));
    ssh.give_password("wrong".into());
    assert!(preflight(&ssh).await.password_prompt.unwrap().contains("refused"));
    ssh.give_password("p a$$'w".into());
    assert_eq!(preflight(&ssh).await, Preflight::default());

    let (id, path) = (new_id(), directory.path().join("file"));
    fs::write(&path, (0..3_000_000).map(|_| fastrand::u8(..)).collect::<Vec<_>>()).unwrap();
    let sum = artifacts::sha256(&path).await.unwrap();
    let file = Artifact::new(directory.path(), "file", &sum);
    let script = SHELL.arg("sum_of $ARTIFACTS/file; rm $ARTIFACTS/file");
    ssh.start(&id, &w1("w1"), &script, vec![file]).await.unwrap();
    let progress = until(&ssh, &id, ended).await;
    assert_eq!((progress.state, progress.lines.last().unwrap().as_str()), (TaskState::Exited(0), sum.as_str()));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_changed_host_key_is_refused_whatever_the_config_says() {
    let directory = tempfile::tempdir().unwrap();
    let lab = fs::read_to_string("/etc/ssh/ssh_config").unwrap();
    let real = lab.lines().find_map(|line| line.strip_prefix("UserKnownHostsFile ")).unwrap();
    let (known, config) = (directory.path().join("known"), directory.path().join("config"));
    // The address keeps its true key, so going on to the address would get in.
    let swapped = fs::read_to_string(real).unwrap().replace("\nw1,", "\nunused,").replacen("cp1,", "w1,", 1);
    fs::write(&known, swapped).unwrap();
    fs::write(&config, format!("StrictHostKeyChecking no\nUserKnownHostsFile {}\n{lab}", known.display())).unwrap();
    let found = preflight(&Ssh::new(SshSettings::default(), Some(config), directory.path())).await;
    assert_eq!(found.findings[0].id, "ssh-host-key-changed");
}
