//! Pictures of the real program's frames, as SVG.

use std::fmt::Write;
use std::path::Path;
use std::thread::sleep;

use vt100::{Cell, Color};

use crate::console::PAUSE;
use crate::support::{Operator, Terminal};

const CELL: (u16, u16) = (9, 18);
const MARGIN: u16 = 8;

/// `cargo test --test cli pictures::for_the_readme -- --ignored`
#[test]
#[ignore = "it rewrites the pictures in assets/"]
fn for_the_readme() {
    let assets = Path::new(env!("CARGO_MANIFEST_DIR")).join("assets");
    tour("dark", (80, 24), |screen, picture| {
        if ["nodes", "plan", "card", "working"].contains(&screen) {
            std::fs::write(assets.join(format!("{screen}.svg")), picture).unwrap();
        }
    });
}

/// `cargo test --test cli pictures::of_every_screen -- --ignored --nocapture`
#[test]
#[ignore = "it writes pictures to look at"]
fn of_every_screen() {
    let folder = &Path::new(env!("CARGO_TARGET_TMPDIR")).join("pictures");
    std::fs::create_dir_all(folder).unwrap();
    std::thread::scope(|scope| {
        for (theme, size) in ["dark", "light"].into_iter().flat_map(|theme| [(theme, (80, 24)), (theme, (200, 60))]) {
            let file = move |screen: &str| folder.join(format!("{theme}-{}-{screen}.svg", size.0));
            scope.spawn(move || tour(theme, size, |screen, picture| std::fs::write(file(screen), picture).unwrap()));
        }
    });
    println!("the pictures are in {}", folder.display());
}

fn tour(theme: &str, (columns, rows): (u16, u16), keep: impl Fn(&str, String)) {
    let operator = Operator::new().env("COLORTERM", "truecolor");
    let open = |arguments: &[&str]| {
        Terminal::open(&operator.command(&[arguments, &["--theme", theme]].concat()), columns, rows)
    };
    let visit = |console: &mut Terminal, keys: &str, awaited: &str, screen: &str| {
        console.send(keys);
        console.wait_for(awaited);
        sleep(if screen == "working" { PAUSE / 4 } else { PAUSE });
        keep(screen, picture(&console.bytes(), columns, rows));
    };
    let console = &mut open(&["--demo"]);
    visit(console, "", "failed to set up the pod network", "nodes");
    visit(console, "j\r", "Runtime", "node");
    visit(console, "l", "[w] unwrap", "log");
    visit(console, "2", "Fix", "findings");
    visit(console, "?", "Everywhere", "help");
    visit(console, "1u", "which version", "version");
    visit(console, "\r", "Driver", "plan");
    console.send("demo\r");
    for node in ["cp-1", "cp-2", "cp-3"] {
        console.wait_for(&format!("[y] upgrade {node}"));
        sleep(PAUSE);
        console.send("y");
    }
    visit(console, "", "[y] upgrade worker", "card");
    visit(console, "a", "how many", "ahead");
    visit(console, "y", "│ installing", "working");
    visit(console, "", "Finished", "finished");
    visit(console, "\r", "The run so far", "record");

    let case = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/budget-never-allows-eviction");
    let console = &mut open(&["--from", case, "--to", "1.34", "--drain-timeout", "1s", "--soak", "0s"]);
    console.wait_for("Nodes");
    console.send("urehearsal\r");
    loop {
        console.wait_until("a card or a hold", |screen| screen.contains("[y] upgrade") || screen.contains("HELD"));
        if console.screen().contains("HELD") {
            break;
        }
        sleep(PAUSE);
        console.send("y");
    }
    visit(console, "", "HELD", "hold");
    visit(console, "q", "Quit now?", "quit");
}

fn colours(cell: &Cell) -> (String, String) {
    let hex = |colour, otherwise: &str| match colour {
        Color::Rgb(r, g, b) => format!("#{r:02x}{g:02x}{b:02x}"),
        _ => otherwise.to_owned(),
    };
    let (ink, ground) = (hex(cell.fgcolor(), "#ccc"), hex(cell.bgcolor(), "#000"));
    if cell.inverse() { (ground, ink) } else { (ink, ground) }
}

/// Each character is placed by its cell, and borders and bars are shapes, so that any font lines up.
fn picture(bytes: &[u8], columns: u16, rows: u16) -> String {
    let mut terminal = vt100::Parser::new(rows, columns, 0);
    terminal.process(bytes);
    let cell = |row, column| terminal.screen().cell(row, column).unwrap();
    let (width, height, base) =
        (columns * CELL.0 + 2 * MARGIN, rows * CELL.1 + 2 * MARGIN, colours(cell(rows - 1, 0)).1);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
         font-family=\"DejaVu Sans Mono, Menlo, Consolas, monospace\" font-size=\"15\">\n\
         <rect width=\"{width}\" height=\"{height}\" rx=\"6\" fill=\"{base}\"/>\n"
    );
    for row in 0..rows {
        let cells: Vec<&Cell> = (0..columns).map(|column| cell(row, column)).collect();
        let is_word = |cell: &Cell| cell.contents().chars().next().is_some_and(|c| c.is_ascii_graphic());
        let alike = |a: &&Cell, b: &&Cell| {
            let repeats = a.contents() == b.contents() && " ─█▓▒░".contains(&a.contents());
            (colours(a), a.bold()) == (colours(b), b.bold()) && (repeats || (is_word(a) && is_word(b)))
        };
        let (mut x, y) = (MARGIN, MARGIN + row * CELL.1);
        for run in cells.chunk_by(alike) {
            let (span, (ink, ground)) = (u16::try_from(run.len()).unwrap() * CELL.0, colours(run[0]));
            let block = |fill: &str, opacity: f32| {
                format!("<path d=\"M{x} {y}h{span}v{}h-{span}z\" fill=\"{fill}\" opacity=\"{opacity}\"/>", CELL.1)
            };
            let bar = |opacity: f32| {
                format!("<path d=\"M{x} {}h{span}v14h-{span}z\" fill=\"{ink}\" opacity=\"{opacity}\"/>", y + 2)
            };
            let line =
                |path: &str| format!("<path d=\"M{}.5 {}.5{path}\" fill=\"none\" stroke=\"{ink}\"/>", x + 4, y + 8);
            if ground != base {
                svg += &block(&ground, 1.0);
            }
            let text = String::from_iter(run.iter().map(|cell| cell.contents()));
            svg += &match text.chars().next().unwrap_or(' ') {
                ' ' => String::new(),
                '─' => line(&format!("m-4.5 0h{span}")),
                '│' => line("m0-8.5v18"),
                '┌' => line("m4.5 0h-4.5v9.5"),
                '┐' => line("m-4.5 0h4.5v9.5"),
                '└' => line("m4.5 0h-4.5v-8.5"),
                '┘' => line("m-4.5 0h4.5v-8.5"),
                '█' => bar(1.0),
                '▓' => bar(0.75),
                '▒' => bar(0.55),
                '░' => bar(0.35),
                _ => format!(
                    "<text x=\"{x}\" y=\"{}\" textLength=\"{span}\" fill=\"{ink}\"{}>{}</text>",
                    y + 14,
                    if run[0].bold() { " font-weight=\"bold\"" } else { "" },
                    text.replace('&', "&amp;").replace('<', "&lt;")
                ),
            };
            x += span;
        }
        writeln!(svg).unwrap();
    }
    svg + "</svg>\n"
}
