//! A picture of what a terminal shows after some bytes. The tests of the real program use it too.

use std::fmt::Write;

use vt100::{Cell, Color};

const CELL: (u16, u16) = (9, 18);
const MARGIN: u16 = 8;

fn colours(cell: &Cell) -> (String, String) {
    let hex = |colour, otherwise: &str| match colour {
        Color::Rgb(r, g, b) => format!("#{r:02x}{g:02x}{b:02x}"),
        _ => otherwise.to_owned(),
    };
    let (ink, ground) = (hex(cell.fgcolor(), "#ccc"), hex(cell.bgcolor(), "#000"));
    if cell.inverse() { (ground, ink) } else { (ink, ground) }
}

/// Each character is placed by its cell, and borders and bars are shapes, so that any font lines up.
pub fn picture(bytes: &[u8], columns: u16, rows: u16) -> String {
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
        let cells: Vec<&Cell> =
            (0..columns).map(|column| cell(row, column)).filter(|cell| !cell.is_wide_continuation()).collect();
        let is_word = |cell: &Cell| cell.contents().chars().next().is_some_and(|c| c.is_ascii_graphic());
        let alike = |a: &&Cell, b: &&Cell| {
            let repeats = a.contents() == b.contents() && " ─█▓▒░".contains(&a.contents());
            (colours(a), a.bold()) == (colours(b), b.bold()) && (repeats || (is_word(a) && is_word(b)))
        };
        let (mut x, y) = (MARGIN, MARGIN + row * CELL.1);
        for run in cells.chunk_by(alike) {
            let span = run.iter().map(|cell| CELL.0 << u16::from(cell.is_wide())).sum::<u16>();
            let (ink, ground) = colours(run[0]);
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
