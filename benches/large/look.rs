//! Looking at a cluster: start, memory, idling, the plan, and keys under churn.

use std::time::{Duration, Instant};

use crate::manifests;
use crate::meter::{in_turns, mebibytes, pause, percentile, processor_seconds, until_shown};
use crate::site::Site;
use crate::support::Terminal;
use crate::table::Table;
use crate::table::Target::{AtMost, None};

const IDLE_SECONDS: f64 = 60.0;
/// A kubelet with nothing new to say still writes its node's status this often.
const HEARTBEAT: Duration = Duration::from_secs(300);

/// What must grow no faster than the cluster.
pub struct Cost {
    pub first_screen: f64,
    pub plan: f64,
    /// The server's own time to send the pods.
    pub transfer: f64,
    pub memory: f64,
}

pub fn run(site: &Site, table: &mut Table) -> Cost {
    let (first_screen, k9s) = in_turns(|| site.console().1, || site.k9s("--namespace=kube-system").1);
    table.beside("Start to a crashlooping system pod", "s", first_screen, ("k9s, `kube-system`", k9s), AtMost(0.5));

    let (plan, transfer) = in_turns(|| site.plan(), || site.transfer().unwrap().0);
    let peer = format!("curl, {:.0} MB", site.transfer().unwrap().1 / 1e6);
    table.beside("`plan -o json`", "s", plan, (&peer, transfer), AtMost(2.0));

    let mut console = site.loaded_console();
    idle(site, &console, table);
    let memory = mebibytes(console.id(), "VmHWM");
    keys_under_churn(site, &mut console, table);
    drop(console);

    let (k9s, _) = site.k9s("--all-namespaces");
    pause(IDLE_SECONDS / 2.0);
    table.beside("Peak memory", "MiB", memory, ("k9s, all pods", mebibytes(k9s.id(), "VmHWM")), AtMost(1.0 / 30.0));
    Cost { first_screen, plan, transfer, memory }
}

fn idle(site: &Site, console: &Terminal, table: &mut Table) {
    let (requests, bytes, busy) = (site.cluster.audit().len(), console.bytes().len(), processor_seconds(console.id()));
    let nodes = site.cluster.api.nodes();
    let beat = |cluster: &crate::support::Cluster, _: &_, round: usize| {
        let mut node = nodes[round % nodes.len()].clone();
        for condition in node["status"]["conditions"].as_array_mut().unwrap() {
            condition["lastHeartbeatTime"] = crate::support::now().into();
        }
        (node["apiVersion"], node["kind"]) = ("v1".into(), "Node".into());
        cluster.store([node]);
    };
    site.while_changing(HEARTBEAT / u32::try_from(nodes.len()).unwrap(), beat, || pause(IDLE_SECONDS));
    let percent = (processor_seconds(console.id()) - busy) / IDLE_SECONDS * 100.0;
    table.alone("Idle: processor", "% of a core", percent, AtMost(1.0));
    table.alone("Idle: terminal", "bytes/s", (console.bytes().len() - bytes) as f64 / IDLE_SECONDS, AtMost(100.0));

    let asked = site.cluster.audit().split_off(requests);
    let lists = asked.iter().filter(|request| request.verb == "list").count();
    table.alone("Idle: requests", "a minute", asked.len() as f64 * 60.0 / IDLE_SECONDS, None);
    table.alone("Idle: lists among them", "", lists as f64, AtMost(0.0));
}

fn keys_under_churn(site: &Site, console: &mut Terminal, table: &mut Table) {
    const BATCH: usize = 25;
    let replicas = site.fleet.replicas();
    // Each pod fails a readiness probe, and recovers a round later.
    let flap = |cluster: &crate::support::Cluster, fleet: &crate::fleet::Fleet, round: usize| {
        cluster.store((0..BATCH).map(|at| {
            let (app, replica) = replicas[((round / 2 * BATCH + at) * 7919) % replicas.len()];
            let pod = fleet.pod(app, replica, 0);
            if round.is_multiple_of(2) { manifests::unready(pod) } else { pod }
        }));
    };
    let busy = (Instant::now(), processor_seconds(console.id()));
    let (slowest, rounds) = site.while_changing(Duration::from_millis(50), flap, || key_to_frame(console));
    let percent = (processor_seconds(console.id()) - busy.1) / busy.0.elapsed().as_secs_f64() * 100.0;
    let churn = format!("{:.0} pods changing a second", rounds * BATCH as f64);
    table.alone(&format!("Key to frame, 99th percentile, {churn}"), "ms", slowest, AtMost(16.0));
    table.alone("Processor meanwhile", "% of a core", percent, None);
}

/// The 99th percentile of the milliseconds from a key until the cursor is on another row.
pub fn key_to_frame(console: &mut Terminal) -> f64 {
    let cursor = |screen: &str| screen.lines().position(|line| line.contains('›'));
    let mut press = |key: &str| {
        pause(0.02 + fastrand::f64() * 0.04);
        let (before, pressed) = (cursor(&console.screen()), Instant::now());
        console.send(key);
        until_shown(console, pressed, |screen| cursor(screen).is_some_and(|row| Some(row) != before)) * 1e3
    };
    percentile(["j", "k"].into_iter().cycle().take(600).map(&mut press).collect(), 99)
}
