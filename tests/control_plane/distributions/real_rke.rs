//! The real rke, which has no Docker to upgrade here. It reads each cluster file, and takes each command as far as SSH.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::rke1::STATE;
use super::upgrade;
use crate::support::objects::{self, merged};
use crate::support::{Cluster, Operator, free_port, real_program};

const VARIABLE: &str = "UPKEEL_TEST_RKE";

struct Site {
    cluster: Cluster,
    operator: Operator,
    rke: PathBuf,
    /// As rke names it.
    version: String,
}

fn output_of(rke: &Path, arguments: &[&str], directory: &Path) -> (bool, String) {
    let done = std::process::Command::new(rke).args(arguments).env_clear().current_dir(directory).output().unwrap();
    (done.status.success(), String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned())
}

impl Site {
    /// A cluster with a pod that only `force` and `delete_local_data` together let go, and a DaemonSet's.
    fn start() -> Option<Self> {
        let rke = real_program(VARIABLE, "is SKIPPED")?;
        let (_, listed) = output_of(&rke, &["config", "--list-version", "--all"], Path::new("/"));
        let of_minor = |from: &'static str| Some((from, listed.lines().find(|it| it.starts_with(&from[..6]))?));
        let (from, version) = ["v1.23.5", "v1.24.3", "v1.25.3"].into_iter().find_map(of_minor).expect(&listed);
        let cluster = Cluster::at(from).controllers().start();
        let roles = json!({"node-role.kubernetes.io/controlplane": "true", "node-role.kubernetes.io/etcd": "true"});
        cluster.kubelets.join(merged(objects::worker("server-1", from), json!({"metadata": {"labels": roles}})));
        cluster.add_nodes(0, 2, from);
        let scratch = json!({"spec": {"volumes": [{"name": "scratch", "emptyDir": {}}]}});
        cluster.deploy(&merged(objects::pod("default", "debug", "worker-1"), scratch));
        cluster.deploy(&objects::daemon_set("default", "agent"));
        let operator = cluster.operator();
        operator.configure(&format!("[drivers.rke1]\nprogram = '{}'", rke.display()));
        operator.write("cluster.rkestate", STATE);
        Some(Self { cluster, operator, rke, version: version.to_owned() })
    }

    fn target(&self) -> &str {
        self.version.split('-').next().unwrap()
    }

    /// Nothing listens at its hosts.
    fn file(&self, rest: &str) -> String {
        let host = |(n, name, role)| {
            format!(
                "- {{address: 127.0.0.{n}, port: {}, user: ops, hostname_override: {name}, role: [{role}]}}\n",
                free_port()
            )
        };
        let hosts = [(1, "server-1", "controlplane, etcd"), (2, "worker-1", "worker"), (3, "worker-2", "worker")];
        format!("nodes:\n{}kubernetes_version: {}\n{rest}\n", hosts.map(host).concat(), self.version)
    }

    /// With no input, a run that could be armed ends at the question for the context's name.
    fn propose(&self, file: &[u8]) -> String {
        self.operator.write("cluster.yml", file);
        self.operator.run(&["upgrade", "--to", self.target()]).output()
    }

    /// The state that rke would work from, unless it refuses the file.
    fn state_for(&self, file: &[u8]) -> Result<Value, String> {
        let copy = self.operator.write("copy/cluster.yml", file);
        let (is_read, said) =
            output_of(&self.rke, &["up", "--init", "--config", "cluster.yml"], copy.parent().unwrap());
        let state = || serde_json::from_slice(&std::fs::read(copy.with_extension("rkestate")).unwrap()).unwrap();
        if is_read { Ok(state()) } else { Err(said) }
    }
}

/// Whether, as rke has read the file, it upgrades the two workers in turn and no drain of this cluster is refused.
fn would_go_well(state: &Value) -> bool {
    let config = &state["desiredState"]["rkeConfig"];
    let (strategy, input) = (&config["upgradeStrategy"], &config["upgradeStrategy"]["nodeDrainInput"]);
    let drains_all = input["force"] == true && input["deleteLocalData"] == true && input["ignoreDaemonSets"] != false;
    let is_in_turn = matches!(strategy["maxUnavailableWorker"].as_str(), None | Some("1" | "10%" | "50%"));
    is_in_turn && (strategy["drain"] != true || drains_all) && config["rotateCertificates"].is_null()
}

/// The lines of a fix from `first` on, without what marks them as advice.
fn advised(said: &str, first: &str) -> String {
    let (before, _) = said.split_once(first).expect(said);
    let margin = before.rsplit('\n').next().unwrap();
    let lines = said[before.len() - margin.len()..].lines().map_while(|line| line.strip_prefix(margin));
    lines.map(|line| format!("{line}\n")).collect()
}

#[test]
#[ignore = "tests/run-more real"]
fn real_rke_goes_well_with_just_the_files_that_upkeel_accepts_and_with_those_that_it_advises() {
    let Some(site) = Site::start() else { return };
    let advice = advised(&site.propose(site.file("").as_bytes()), "upgrade_strategy:");
    let manual = include_str!("../../../docs/drivers/rke1.md");
    let documented = manual[manual.find("upgrade_strategy:").unwrap()..].split("```").next().unwrap();
    for recommended in [&advice, documented] {
        let state = site.state_for(site.file(recommended).as_bytes()).unwrap();
        let strategy = &state["desiredState"]["rkeConfig"]["upgradeStrategy"];
        assert!(would_go_well(&state) && strategy["drain"] == true, "{recommended}\nis read as {strategy}");
        assert_eq!(strategy["nodeDrainInput"]["gracePeriod"], -1);
    }

    let draining = |input: &str| format!("upgrade_strategy: {{drain: true, node_drain_input: {{{input}}}}}");
    let whole = |rest: &str| draining(&format!("grace_period: -1, timeout: 60, {rest}"));
    let pace = |value: &str| format!("upgrade_strategy:\n  max_unavailable_worker: {value}");
    let mut endings = vec![String::new(), advice.clone(), documented.to_owned(), advice.replace("true", "yes")];
    endings.extend(["", "force: true", "force: true, delete_local_data: true"].map(draining));
    endings.push(draining("force: true, delete_local_data: true, ignore_daemonsets: false"));
    endings.extend(
        ["true", "false"].map(|it| whole(&format!("force: true, delete_local_data: true, ignore_daemonsets: {it}"))),
    );
    endings.extend(["1", "'1'", "2", "50%", "100%", "''", "~"].map(pace));
    endings.extend(
        [
            "upgrade_strategy:",
            "upgrade_strategy: {drain: true}",
            "upgrade_strategy: {drain: on}",
            "upgrade_strategy: {drain: no}",
            "upgrade_strategy: {drain: true, node_drain_input: null}",
            "mine: &mine {max_unavailable_worker: 2}\nupgrade_strategy: {<<: *mine}",
            "upgrade_strategy: {max_unavailable_worker: 1}\nupgrade_strategy: {max_unavailable_worker: 2}",
            "upgrade_strategy: {max_unavailable_worker: 2}\n---\nupgrade_strategy: {max_unavailable_worker: 1}",
            "cluster_name: a\ncluster_name: b",
            "---",
            "rotate_certificates: null",
            "rotate_certificates: {services: [kubelet]}",
            "addons: |-\n  ---\n  kind: ConfigMap\n  data: {a: \"{{ b }}\"}",
        ]
        .map(String::from),
    );
    let mut files = Vec::from_iter(endings.iter().map(|ending| site.file(ending).into_bytes()));
    files.push(format!("\u{feff}{}", site.file(&advice).replace('\n', "\r\n")).into_bytes());

    // These work only by the way in which rke fills in its defaults, and its manual has neither.
    for input in
        ["deleteLocalData: true", "grace_period: -1, timeout: 60, delete_local_data: true, ignore_daemonsets: ~"]
    {
        let said = site.propose(site.file(&draining(&format!("force: true, {input}"))).as_bytes());
        assert!(said.contains("context's name") || advised(&said, "upgrade_strategy:") == advice, "{said}");
    }

    let mut disagreements = Vec::new();
    for file in files {
        let (said, state) = (site.propose(&file), site.state_for(&file));
        let is_accepted = said.contains("context's name") && !said.contains("warning rke1-");
        if is_accepted != state.as_ref().is_ok_and(would_go_well) {
            let ours =
                Vec::from_iter(said.lines().filter(|line| line.contains("rke1-") || line.contains("cluster.yml")));
            let theirs = state.map(|state| state["desiredState"]["rkeConfig"]["upgradeStrategy"].to_string());
            let file = String::from_utf8_lossy(&file).split_once("kubernetes_version").unwrap().1.to_owned();
            disagreements.push(format!("{file}\nupkeel: {ours:?}\nrke: {theirs:?}\n"));
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
#[ignore = "tests/run-more real"]
fn real_rke_makes_new_certificates_for_a_state_file_that_upkeel_refuses() {
    let Some(site) = Site::start() else { return };
    let file = site.file("");
    for contents in ["", "{\"desiredState\": {"] {
        for name in ["cluster.rkestate", "copy/cluster.rkestate"] {
            site.operator.write(name, contents);
        }
        let state = site.state_for(file.as_bytes()).unwrap();
        assert!(state["desiredState"]["certificatesBundle"]["kube-ca"]["keyPEM"].is_string());
        assert!(site.propose(file.as_bytes()).contains("blocker rke1-files"), "{contents:?}");
    }
}

#[test]
#[ignore = "tests/run-more real"]
fn real_rke_takes_each_command_and_names_its_versions() {
    let Some(site) = Site::start() else { return };
    let (operator, file) = (&site.operator, site.file(""));
    let mut state = site.state_for(file.as_bytes()).unwrap();
    state["currentState"] = state["desiredState"].clone();
    operator.write("cluster.rkestate", state.to_string());
    let minor = site.target().rsplit_once('.').unwrap().0;

    operator.write("cluster.yml", file.replace(&site.version, site.target()));
    let fix = format!("kubernetes_version: {}", site.version);
    operator.run(&upgrade(minor, &[])).exits(1).says("which this rke does not have").says(&fix);

    operator.write("cluster.yml", &file);
    operator.run(&upgrade(minor, &[])).exits(1).says("Failed to set up SSH tunneling").never_says("restore:");
    let mut resumed = operator.spawn(&["resume"]);
    resumed.send("y\nwaive there is no host\ny\n");
    resumed.finish().exits(1).says("Building Kubernetes cluster").says("must have at least one etcd plane host");
    assert_eq!(site.cluster.api.cordoned(), [""; 0]);
}
