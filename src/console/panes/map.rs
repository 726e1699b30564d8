//! A cell for each node, or for each few.

use super::wording::Sign;
use crate::console::widgets::Line;

/// Where one cell stands for several nodes, it has the mark of the highest rank.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub rank: u8,
    pub sign: Sign,
    /// For the legend.
    pub word: &'static str,
}

/// How bands of so many marks each are drawn, to fit so many rows of a width.
#[derive(Clone, Copy)]
pub struct Scale {
    pub nodes_to_a_cell: usize,
    is_spaced: bool,
    width: usize,
}

impl Scale {
    pub fn fitting(bands: &[usize], width: usize, most_rows: usize) -> Self {
        let largest = bands.iter().copied().max().unwrap_or(0);
        let dense = |nodes_to_a_cell| Self { nodes_to_a_cell, is_spaced: false, width };
        let fits = |scale: &Self| {
            bands.iter().map(|nodes| nodes.div_ceil(scale.nodes_to_a_cell * scale.cells_to_a_row())).sum::<usize>()
                <= most_rows.max(bands.len())
        };
        let mut scales = [Self { is_spaced: true, ..dense(1) }].into_iter().chain((1..=largest).map(dense));
        scales.find(fits).unwrap_or(dense(1))
    }

    fn cells_to_a_row(self) -> usize {
        (self.width / (1 + usize::from(self.is_spaced))).max(1)
    }

    pub fn rows(self, marks: &[Mark]) -> Vec<Line> {
        let cells = marks.chunks(self.nodes_to_a_cell).filter_map(|nodes| nodes.iter().max_by_key(|mark| mark.rank));
        let gap = if self.is_spaced { " " } else { "" };
        let row = |cells: &[&Mark]| {
            let runs = cells.chunk_by(|a, b| a == b).filter_map(|run| Some((run.first()?.sign, run.len())));
            runs.fold(Line::default(), |line, ((tone, symbol), len)| {
                line.then(tone, format!("{symbol}{gap}").repeat(len))
            })
        };
        Vec::from_iter(cells).chunks(self.cells_to_a_row()).map(row).collect()
    }

    /// For the end of a legend.
    pub fn note(self) -> Line {
        Line::default().muted(if self.nodes_to_a_cell > 1 {
            format!("{} nodes a cell", self.nodes_to_a_cell)
        } else {
            String::new()
        })
    }
}

/// Each mark that occurs, with how often.
pub fn legend(marks: impl IntoIterator<Item = Mark>) -> Vec<Line> {
    let mut kinds: Vec<(Mark, usize)> = Vec::new();
    for mark in marks {
        match kinds.iter_mut().find(|(known, _)| *known == mark) {
            Some((_, nodes)) => *nodes += 1,
            None => kinds.push((mark, 1)),
        }
    }
    kinds.sort_by_key(|(mark, _)| mark.rank);
    kinds
        .into_iter()
        .map(|(mark, nodes)| Line::of(mark.sign.0, mark.sign.1).muted(format!(" {nodes} {}", mark.word)))
        .collect()
}
