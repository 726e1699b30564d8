//! Memory over twenty minutes of replaced pods and restarted API servers.

use std::time::{Duration, Instant};

use crate::meter::{mebibytes, pause, until_shown};
use crate::site::Site;
use crate::support::{Cluster, OLD};
use crate::table::Table;
use crate::table::Target::{AtMost, None};

const PERIODS: usize = 5;
const PERIOD: Duration = Duration::from_secs(240);
const REPLACED_A_SECOND: usize = 50;

pub fn run(site: &Site, table: &mut Table) {
    let console = site.loaded_console();
    let replicas = site.fleet.replicas();
    let replace = |cluster: &Cluster, fleet: &crate::fleet::Fleet, round: usize| {
        let pods = |step| {
            (round * REPLACED_A_SECOND..).take(REPLACED_A_SECOND).map({
                let replicas = &replicas;
                move |count| {
                    let (app, replica) = replicas[count % replicas.len()];
                    fleet.pod(app, replica, count / replicas.len() + step)
                }
            })
        };
        cluster.store(pods(1));
        cluster.erase(pods(0));
    };
    // Each period has a restart, and ends with a reading.
    let period = |_| {
        let (began, requests) = (Instant::now(), site.cluster.audit().len());
        site.cluster.start_api(OLD);
        until_shown(&console, Instant::now(), |screen| screen.contains("● live"));
        pause(PERIOD.saturating_sub(began.elapsed()).as_secs_f64());
        let asked = site.cluster.audit().split_off(requests);
        let lists = asked.iter().filter(|request| request.verb == "list" && request.status == 200).count();
        let memory = mebibytes(console.id(), "VmRSS");
        eprintln!("{memory:.1} MiB, {} requests, {lists} lists answered", asked.len());
        (memory, lists)
    };
    let (readings, _) =
        site.while_changing(Duration::from_secs(1), replace, || (0..PERIODS).map(period).collect::<Vec<_>>());
    let what =
        format!("Memory after 20 minutes, with {REPLACED_A_SECOND} pods replaced a second and {PERIODS} restarts");
    table.beside(&what, "MiB", readings[PERIODS - 1].0, ("after 4 minutes", readings[0].0), AtMost(1.1));
    let lists = readings.iter().map(|(_, lists)| *lists).max().unwrap();
    table.alone("Most lists answered after one restart", "", lists as f64, None);
}
