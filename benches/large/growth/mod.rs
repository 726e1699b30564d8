//! How processor time and memory grow with the cluster, shape by shape. The clusters are files, so no server runs.

mod lean;
mod scheduling;
mod shapes;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use wait4::{ResUse, Wait4};

use crate::meter::{self, percentile};
use crate::support::{NEW, Operator};
use crate::table::Table;
use crate::table::Target::AtMost;
use shapes::{SHAPES, Shape, Work};

const SIZES: [usize; 3] = [100, 1000, 5000];
/// For ten times the nodes.
const MOST: f64 = 15.0;
const FEWEST_ROUNDS: usize = 3;
/// Short runs are the noisy ones, so a shape gets more rounds until it has had this long.
const LEAST_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    mebibytes: f64,
}

/// `only` is a part of the names of the shapes to measure.
pub fn run(only: &str, table: &mut Table) {
    let shapes: Vec<_> = SHAPES.iter().filter(|shape| shape.name.contains(only)).collect();
    assert!(!shapes.is_empty(), "no shape has {only:?} in its name");
    for shape in shapes {
        let costs = median_costs(shape);
        for (sizes, costs) in SIZES.windows(2).zip(costs.windows(2)) {
            let (what, fewer) = (format!("{}, {} nodes", shape.name, sizes[1]), format!("{} nodes", sizes[0]));
            let most = MOST.powf((sizes[1] as f64 / sizes[0] as f64).log10());
            let (large, small) = (costs[1], costs[0]);
            table.beside(&format!("{what}: processor"), "s", large.seconds, (&fewer, small.seconds), AtMost(most));
            table.beside(&format!("{what}: memory"), "MiB", large.mebibytes, (&fewer, small.mebibytes), AtMost(most));
        }
    }
}

pub fn write(name: &str, dump: &Path, nodes: usize) {
    let shape = SHAPES.iter().find(|shape| shape.name == name).unwrap();
    (shape.write)(dump, nodes);
}

/// Linux starts a child's peak memory at its parent's, so this process has to stay small.
fn write_in_another_process(shape: &Shape, dump: &Path, nodes: usize) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--shape", shape.name, "--nodes", &nodes.to_string(), "--write"]).arg(dump);
    assert!(command.status().unwrap().success(), "{}: the dump was not written", shape.name);
}

/// At each size. A round takes the sizes in turn, so that they meet the same conditions.
fn median_costs(shape: &Shape) -> Vec<Cost> {
    let dumps = tempfile::tempdir().unwrap();
    let dump = |nodes: usize| dumps.path().join(nodes.to_string());
    for nodes in SIZES {
        write_in_another_process(shape, &dump(nodes), nodes);
    }
    let (began, mut rounds) = (Instant::now(), Vec::new());
    while rounds.len() < FEWEST_ROUNDS || began.elapsed() < LEAST_TIME {
        rounds.push(SIZES.map(|nodes| cost(shape, &dump(nodes), nodes)));
    }
    let median_at = |size: usize| {
        let median = |of: fn(Cost) -> f64| percentile(rounds.iter().map(|round| of(round[size])).collect(), 50);
        Cost { seconds: median(|cost| cost.seconds), mebibytes: median(|cost| cost.mebibytes) }
    };
    (0..SIZES.len()).map(median_at).collect()
}

fn cost(shape: &Shape, dump: &Path, nodes: usize) -> Cost {
    let (arguments, to, sign, times): (&[&str], _, _, _) = match shape.work {
        // In one shape, half of the nodes are done.
        Work::Plan { to } => (&["plan", "-o", "json"], to, "\"role\":", nodes / 2),
        Work::Run { nodes } => (&["upgrade", "--yes", "--soak", "0"], NEW, " done in ", nodes),
    };
    let operator = Operator::new();
    let mut command = operator.other_command(crate::site::measured_binary(), arguments);
    command.args(["--to", to, "--from"]).arg(dump).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let (mut child, mut is_shown) = (command.spawn().unwrap(), false);
    let lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut lines = lines.inspect(|line| is_shown |= line.contains(shape.shows));
    let seen = lines.by_ref().filter(|line| line.contains(sign)).take(times).count();
    assert_eq!(seen, times, "{}: upkeel stopped early", shape.name);
    match shape.work {
        Work::Plan { .. } => lines.by_ref().for_each(drop),
        Work::Run { .. } => child.kill().unwrap(),
    }
    drop(lines);
    assert!(is_shown, "{}: the output lacks {}", shape.name, shape.shows);
    let ResUse { status, rusage: used } = child.wait4().unwrap();
    let has_judged = matches!(status.code(), Some(0 | 1 | 3));
    assert!(has_judged || matches!(shape.work, Work::Run { .. }), "{}: {status}", shape.name);
    let mebibytes = used.maxrss as f64 / f64::from(1 << 20);
    let inherited = meter::mebibytes(std::process::id(), "VmHWM");
    assert!(mebibytes > inherited, "{}: the benchmark's own peak of {inherited} MiB hides upkeel's", shape.name);
    Cost { seconds: (used.utime + used.stime).as_secs_f64(), mebibytes }
}
