//! Pictures of the real program's frames, as SVG.

#[path = "../../src/console/tests/svg.rs"]
mod svg;

use std::path::Path;
use std::thread::sleep;

use crate::console::PAUSE;
use crate::support::{Operator, Terminal};

#[test]
#[ignore = "tests/run-more pictures"]
fn for_the_readme() {
    let operator = Operator::new().env("COLORTERM", "truecolor");
    let mut console = Terminal::open(&operator.command(&["--demo", "--theme", "dark"]), 80, 24);
    let keep = |console: &Terminal, awaited: &str, settle, name: &str| {
        console.wait_for(awaited);
        sleep(settle);
        let (columns, rows) = if name == "console" { (140, 40) } else { (80, 24) };
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("assets/{name}.svg"));
        std::fs::write(file, svg::picture(&console.bytes(), columns, rows)).unwrap();
    };
    keep(&console, "failed to set up the pod network", PAUSE, "nodes");
    console.send("u\r");
    keep(&console, "Driver", PAUSE, "plan");
    console.send("demo\r");
    for node in ["cp-1", "cp-2", "cp-3"] {
        console.wait_for(&format!("[y] upgrade {node}"));
        sleep(PAUSE);
        console.send("y");
    }
    keep(&console, "[y] upgrade worker", PAUSE, "approval");
    console.send("y");
    keep(&console, "│ installing", PAUSE / 4, "working");

    let mut console = Terminal::open(&operator.command(&["--demo", "--theme", "dark"]), 140, 40);
    console.wait_for("Requested");
    console.send("jjjjjjjj");
    keep(&console, "moves as its PDB", PAUSE, "console");
}
