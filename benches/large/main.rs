//! upkeel beside k9s, kubectl and curl on large clusters. `benches/run` runs it; `docs/performance.md` has the method.

// A benchmark that cannot go on has only panic to say so.
#![allow(clippy::unwrap_used, clippy::panic)]

mod drain;
mod fleet;
mod growth;
mod look;
mod manifests;
mod meter;
mod scale;
mod site;
mod soak;
#[path = "../../tests/support/mod.rs"]
#[allow(dead_code, unused_imports, reason = "it uses a part; tests/control_plane finds what is dead")]
mod support;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use site::Site;
use table::Table;

#[derive(Parser)]
struct Args {
    #[arg(default_values = ["growth", "look", "drain", "scale", "soak"])]
    parts: Vec<Part>,
    /// The size of the cluster. It has 30 pods a node
    #[arg(long, default_value_t = 1000)]
    nodes: usize,
    /// Of `growth`, only the shapes with this in their names
    #[arg(long, default_value = "")]
    shape: String,
    /// Only write the shape of this very name to a file, with so many nodes
    #[arg(long, hide = true)]
    write: Option<PathBuf>,
    /// Cargo passes this when it wants measurements
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Growth,
    Look,
    Drain,
    Scale,
    Soak,
    /// Only build the cluster, and keep it up for a profiler
    Serve,
}

fn main() -> ExitCode {
    let Args { parts, nodes, shape, write, bench } = Args::parse();
    if let Some(dump) = write {
        growth::write(&shape, &dump, nodes);
        return ExitCode::SUCCESS;
    }
    if !bench {
        return ExitCode::SUCCESS;
    }
    let mut table = Table::default();
    // It goes first, while this process is small.
    if parts.contains(&Part::Growth) {
        growth::run(&shape, &mut table);
    }
    if parts.iter().any(|part| *part != Part::Growth) {
        on_a_control_plane(&parts, nodes, &mut table);
    }
    ExitCode::from(u8::from(table.missed > 0))
}

fn on_a_control_plane(parts: &[Part], nodes: usize, table: &mut Table) {
    // Each node listens for requests for its logs.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();

    let site = Site::build(nodes);
    let wanted = |part| parts.contains(&part);
    if wanted(Part::Serve) {
        println!("KUBECONFIG={}", site.cluster.kubeconfig().display());
        loop {
            std::thread::park();
        }
    }
    let looked = wanted(Part::Look).then(|| look::run(&site, table));
    let small = wanted(Part::Scale).then(|| looked.unwrap_or_else(|| scale::cost(&site)));
    if wanted(Part::Drain) {
        drain::run(&site, table);
    }
    drop(site);
    if let Some(small) = small {
        scale::run(&Site::build(nodes * 5), &small, table);
    }
    if wanted(Part::Soak) {
        soak::run(&Site::build(nodes), table);
    }
}
