//! The lab's two nodes, joined to a real API server by stand-in kubelets that report what runs on them.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::json;

use crate::support::objects::{self, merged};
use crate::support::{Cluster, Finished, NEW, Operator, Running, text};

pub const NODES: [&str; 2] = ["cp1", "w1"];

/// Runs shell as root on a node, and gives its output.
#[track_caller]
pub fn on(node: &str, line: &str) -> String {
    try_on(node, line, "").unwrap_or_else(|errors| panic!("on {node}: {line}\n{errors}"))
}

pub fn try_on(node: &str, line: &str, input: &str) -> Result<String, String> {
    let mut ssh = Command::new("ssh");
    ssh.args([&format!("root@{node}"), line]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut ssh = ssh.spawn().unwrap();
    ssh.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let done = ssh.wait_with_output().unwrap();
    let [output, errors] = [done.stdout, done.stderr].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    if done.status.success() { Ok(output) } else { Err(output + &errors) }
}

#[track_caller]
pub fn write(node: &str, path: &str, text: &str) {
    try_on(node, &format!("install -D /dev/stdin {path}"), text).unwrap();
}

/// Calls the functions of `node.sh`.
#[track_caller]
pub fn set_up(node: &str, calls: &str) {
    on(node, &format!("sh /root/node.sh '{calls}'"));
}

pub struct Lab {
    pub cluster: Arc<Cluster>,
    pub operator: Operator,
    reporting: Arc<AtomicBool>,
}

impl Lab {
    /// Empty nodes, which report `versions` until a stand-in starts on them.
    pub fn start(versions: [&str; 2], etcd: bool) -> Self {
        Self::on(Cluster::at(NEW).start(), versions, etcd)
    }

    pub fn on(cluster: Cluster, versions: [&str; 2], etcd: bool) -> Self {
        assert!(std::env::var_os("K3S_LAB").is_some(), "these tests change the lab's nodes: run lab/k3s-tests");
        let cluster = Arc::new(cluster);
        let member = json!({"metadata": {"labels": {"node-role.kubernetes.io/etcd": etcd.then_some("true")}}});
        cluster.kubelets.join(merged(objects::server(NODES[0], versions[0]), member));
        cluster.kubelets.join(objects::worker(NODES[1], versions[1]));
        for node in NODES {
            try_on(node, "cat >/root/node.sh", include_str!("node.sh")).unwrap();
            try_on(node, "cat >/root/program.sh", include_str!("program.sh")).unwrap();
            set_up(node, &format!("reset {}", text(&cluster.api.node(node)["status"]["addresses"][0]["address"])));
        }

        let reporting = Arc::new(AtomicBool::new(true));
        let (going, steps) = (reporting.clone(), cluster.kubelets.steps_file().to_owned());
        let mut reported = versions.map(String::from);
        std::thread::spawn(move || {
            while going.load(Ordering::Relaxed) {
                for (node, reported) in NODES.iter().zip(&mut reported) {
                    let running = try_on(node, "cat /run/stand-in.version", "").unwrap_or_default();
                    if !running.is_empty()
                        && running != *reported
                        && let Ok(mut file) = std::fs::File::options().append(true).open(&steps)
                    {
                        file.write_all(format!("{node} {running}\n").as_bytes()).unwrap();
                        *reported = running;
                    }
                }
                std::thread::sleep(Duration::from_secs(2));
            }
        });
        let lab = Self { operator: cluster.operator(), cluster, reporting };
        lab.configure("");
        lab
    }

    /// Writes the config, with `more` under `[drivers]`. Each node's loopback is its mirror.
    pub fn configure(&self, more: &str) {
        let mirror = "{channel = '', download = 'http://127.0.0.1:8080', restart-timeout = '25s'}";
        self.operator.configure(&format!("[drivers]\nk3s = {mirror}\nrke2 = {mirror}\n{more}"));
    }

    #[track_caller]
    pub fn upgrade(&self, to: &str, more: &[&str]) -> Finished {
        let finished = self.operator.run(&[&["upgrade", "--to", to, "--yes", "--soak", "0s"], more].concat());
        println!("{}", finished.output());
        finished.never_says("planted-secret")
    }

    /// Resumes the held run and asks for the node's rollback.
    pub fn roll_back(&self, node: &str) -> Running {
        let mut run = self.operator.spawn(&["resume"]);
        run.wait_for("Resume it?");
        run.send("y\n");
        run.wait_for("rollback NODE");
        run.send(&format!("rollback {node}\n"));
        run
    }

    pub fn abandon(&self) {
        self.operator.run(&["resume", "--abandon", "--yes"]).exits(0);
    }

    pub fn versions(&self) -> [String; 2] {
        NODES.map(|node| text(&self.cluster.api.node(node)["status"]["nodeInfo"]["kubeletVersion"]).to_owned())
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.reporting.store(false, Ordering::Relaxed);
    }
}
