//! Five times the cluster, and then a network plugin that fails on all of it.

use std::time::Instant;

use crate::fleet::NETWORK;
use crate::look::{Cost, key_to_frame};
use crate::meter::{mebibytes, pause, percentile, until_shown};
use crate::site::Site;
use crate::support::{items, text};
use crate::table::Table;
use crate::table::Target::{AtMost, None};

pub fn cost(site: &Site) -> Cost {
    let median = |measure: &dyn Fn() -> f64| percentile((0..3).map(|_| measure()).collect(), 50);
    let (plan, first_screen) = (median(&|| site.plan()), median(&|| site.console().1));
    let transfer = median(&|| site.transfer().unwrap().0);
    let console = site.loaded_console();
    pause(30.0);
    Cost { first_screen, plan, transfer, memory: mebibytes(console.id(), "VmHWM") }
}

pub fn run(site: &Site, small: &Cost, table: &mut Table) {
    let (large, nodes) = (cost(site), site.fleet.nodes);
    for (what, unit, large, small) in [
        ("start to a crashlooping system pod", "s", large.first_screen, small.first_screen),
        ("`plan -o json`", "s", large.plan, small.plan),
        ("peak memory", "MiB", large.memory, small.memory),
    ] {
        table.beside(&format!("{nodes} nodes: {what}"), unit, large, ("a fifth of them", small), AtMost(6.0));
    }
    table.beside(&format!("{nodes} nodes: `plan -o json`"), "s", large.plan, ("curl", large.transfer), None);

    let mut console = site.loaded_console();
    let (requests, began) = (site.cluster.audit().len(), Instant::now());
    let slowest = std::thread::scope(|scope| {
        let (cluster, fleet) = (&site.cluster, &site.fleet);
        // One revision each, as an API server writes. A watch that is cut within a shared revision loses the rest of it.
        scope.spawn(move || (0..nodes).for_each(|node| cluster.store([fleet.network_pod(node, true)])));
        key_to_frame(&mut console)
    });
    until_shown(&console, began, |screen| screen.replace(',', "").contains(&format!("pods {nodes}")));
    let logs = site.cluster.audit()[requests..].iter().filter(|request| request.resource == "pods/log").count();
    console.send("2");
    until_shown(&console, Instant::now(), |screen| screen.contains("┌ Findings"));
    eprintln!("{}", console.screen());

    let report = site.upkeel(&["check", "-o", "json"]).output().unwrap().stdout;
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    let names_it = |finding: &&serde_json::Value| {
        items(&finding["objects"]).iter().any(|object| object.to_string().contains(NETWORK))
            || text(&finding["title"]).contains(NETWORK)
    };
    let findings = items(&report["findings"]).iter().filter(names_it).count();
    assert_ne!(findings, 0, "the failure was not found");
    let failure = "A DaemonSet crashloops on all of them";
    table.alone(&format!("{failure}: key to frame, 99th percentile"), "ms", slowest, None);
    table.alone(&format!("{failure}: findings"), "", findings as f64, AtMost(1.0));
    table.alone(&format!("{failure}: logs fetched"), "", logs as f64, None);
}
