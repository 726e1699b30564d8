//! How processor time and memory grow with the cluster, shape by shape. The clusters are files, so no server runs.

mod lean;
mod scheduling;
mod shapes;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use wait4::Wait4;

use crate::meter::percentile;
use crate::support::{NEW, Operator};
use crate::table::Table;
use crate::table::Target::AtMost;
use shapes::{SHAPES, Shape, Work};

const SIZES: [usize; 3] = [100, 1000, 5000];
/// For ten times the nodes.
const MOST: f64 = 15.0;
/// A run of so many seconds is not repeated.
const STEADY_FROM: f64 = 10.0;

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    mebibytes: f64,
}

/// `only` is a part of the names of the shapes to measure.
pub fn run(only: &str, table: &mut Table) {
    for shape in SHAPES.iter().filter(|shape| shape.name.contains(only)) {
        let costs = SIZES.map(|nodes| {
            let operator = Operator::new();
            let dump = operator.home().join("dump");
            (shape.write)(&dump, nodes);
            let mut runs = vec![cost(&operator, &dump, shape, nodes)];
            if runs[0].seconds < STEADY_FROM {
                runs.extend([(); 2].map(|()| cost(&operator, &dump, shape, nodes)));
            }
            let median = |of: fn(Cost) -> f64| percentile(runs.iter().copied().map(of).collect(), 50);
            Cost { seconds: median(|cost| cost.seconds), mebibytes: median(|cost| cost.mebibytes) }
        });
        for (sizes, costs) in SIZES.windows(2).zip(costs.windows(2)) {
            let (what, fewer) = (format!("{}, {} nodes", shape.name, sizes[1]), format!("{} nodes", sizes[0]));
            let most = MOST.powf((sizes[1] as f64 / sizes[0] as f64).log10());
            let (large, small) = (costs[1], costs[0]);
            table.beside(&format!("{what}: processor"), "s", large.seconds, (&fewer, small.seconds), AtMost(most));
            table.beside(&format!("{what}: memory"), "MiB", large.mebibytes, (&fewer, small.mebibytes), AtMost(most));
        }
    }
}

fn cost(operator: &Operator, dump: &Path, shape: &Shape, nodes: usize) -> Cost {
    let (arguments, to, sign, times): (&[&str], _, _, _) = match shape.work {
        // In one shape, half of the nodes are done.
        Work::Plan { to } => (&["plan", "-o", "json"], to, "\"role\":", nodes / 2),
        Work::Run { nodes } => (&["upgrade", "--yes", "--soak", "0"], NEW, " done in ", nodes),
    };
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
    let used = child.wait4().unwrap().rusage;
    Cost { seconds: (used.utime + used.stime).as_secs_f64(), mebibytes: used.maxrss as f64 / f64::from(1 << 20) }
}
