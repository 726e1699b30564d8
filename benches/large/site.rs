//! A large cluster on a real control plane, and the programs that look at it.

use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::fleet::Fleet;
use crate::meter::{pause, processor_seconds, until_shown};
use crate::support::{Cluster, NEW, OLD, Operator, Terminal, program, wait_until};

pub const CRASHLOOP: &str = "CrashLoopBackOff";
const COLUMNS_AND_ROWS: (u16, u16) = (160, 48);

pub struct Site {
    pub fleet: Fleet,
    pub cluster: Cluster,
    pub operator: Operator,
}

impl Site {
    /// The network pod of its last node is crashlooping.
    pub fn build(nodes: usize) -> Self {
        let fleet = Fleet::of(nodes);
        eprintln!("building a cluster of {nodes} nodes and {} pods", fleet.pods());
        let cluster = Cluster::at(OLD).seed(fleet.node_objects()).seed_in_bulk(fleet.clone().into_objects()).start();
        cluster.store([fleet.network_pod(nodes - 1, true)]);
        let operator = cluster.operator();
        operator.write("config/k9s/config.yaml", "k9s:\n  skipLatestRevCheck: true\n");
        let site = Self { fleet, cluster, operator };
        // Until its cache is full the server reads etcd for every list, which would slow whoever came first.
        wait_until("the pods' cache", || site.transfer().is_some());
        site.plan();
        site
    }

    pub fn upkeel(&self, arguments: &[&str]) -> Command {
        self.operator.other_command(measured_binary(), arguments)
    }

    /// The console, and the seconds until it showed a crashlooping pod.
    pub fn console(&self) -> (Terminal, f64) {
        open(&self.upkeel(&[]), CRASHLOOP)
    }

    /// The console once it has read the whole cluster.
    pub fn loaded_console(&self) -> Terminal {
        let (console, _) = self.console();
        until_shown(&console, Instant::now(), |screen| screen.contains("● live"));
        wait_until("the console to rest", || {
            let before = processor_seconds(console.id());
            pause(2.0);
            processor_seconds(console.id()) - before < 0.5
        });
        console
    }

    /// k9s on the pods of `scope`, and the seconds until it showed its first rows.
    pub fn k9s(&self, scope: &str) -> (Terminal, f64) {
        let arguments = ["--splashless", "--readonly", "--command=pods", scope];
        open(&self.operator.other_command(program("k9s", "k9s"), &arguments), "Running")
    }

    /// The seconds that `plan -o json` takes.
    pub fn plan(&self) -> f64 {
        let began = Instant::now();
        let output = self.upkeel(&["plan", "--to", NEW, "-o", "json"]).stderr(Stdio::inherit()).output().unwrap();
        let seconds = began.elapsed().as_secs_f64();
        let forecasts = memchr::memmem::find_iter(&output.stdout, b"\"outcome\"").count();
        assert!(forecasts >= self.fleet.pods(), "the plan has only {forecasts} pods");
        seconds
    }

    /// The seconds and the bytes of a bare transfer of all pods.
    pub fn transfer(&self) -> Option<(f64, f64)> {
        let output = (self.operator.other_command("curl", &["--silent", "--fail", "--output", "/dev/null"]))
            .args(["--write-out", "%{time_total} %{size_download}", "--http1.1", "--oauth2-bearer", Cluster::TOKEN])
            // The server indents its answer for a client that calls itself curl, which doubles the size.
            .args(["--user-agent", "transfer", "--cacert"])
            .arg(self.cluster.directory().join("ca.crt"))
            .arg(format!("{}/api/v1/pods?resourceVersion=0", self.cluster.url()))
            .output()
            .unwrap();
        let figures = String::from_utf8(output.stdout).unwrap();
        let (seconds, bytes) = figures.split_once(' ').filter(|_| output.status.success())?;
        Some((seconds.parse().unwrap(), bytes.parse().unwrap()))
    }

    /// Runs `measure` while `change` is called with 0, 1, 2 and so on, once each `period`. Also gives the calls a second.
    pub fn while_changing<T>(
        &self,
        period: Duration,
        change: impl Fn(&Cluster, &Fleet, usize) + Sync,
        measure: impl FnOnce() -> T,
    ) -> (T, f64) {
        let (done, began) = (AtomicBool::new(false), Instant::now());
        let (cluster, fleet) = (&self.cluster, &self.fleet);
        std::thread::scope(|scope| {
            let changing = scope.spawn(|| {
                let mut round = 0;
                while !done.load(Ordering::Relaxed) {
                    change(cluster, fleet, round);
                    round += 1;
                    std::thread::sleep((period * u32::try_from(round).unwrap()).saturating_sub(began.elapsed()));
                }
                round as f64 / began.elapsed().as_secs_f64()
            });
            let measured = std::panic::catch_unwind(std::panic::AssertUnwindSafe(measure));
            done.store(true, Ordering::Relaxed);
            (measured.unwrap(), changing.join().unwrap())
        })
    }
}

pub fn measured_binary() -> std::ffi::OsString {
    std::env::var_os("UPKEEL_BENCH_BINARY").expect("benches/run names the build to measure")
}

fn open(command: &Command, sign: &str) -> (Terminal, f64) {
    let began = Instant::now();
    let terminal = Terminal::open(command, COLUMNS_AND_ROWS.0, COLUMNS_AND_ROWS.1);
    let seconds = until_shown(&terminal, began, |screen| screen.contains(sign));
    (terminal, seconds)
}
