//! Clocks, and what the kernel says of a process.

use std::time::{Duration, Instant};

use crate::support::{PATIENCE, Terminal};

/// `field` is `VmRSS` for the resident memory now, or `VmHWM` for its peak.
pub fn mebibytes(process: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<f64>().unwrap() / 1024.0
}

/// The processor time of all its threads, those that have ended too.
pub fn processor_seconds(process: u32) -> f64 {
    const TICKS_PER_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
    after_name.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

/// The seconds from `since` until the screen is as wanted. It looks ever less often, to stay within 2%.
pub fn until_shown(terminal: &Terminal, since: Instant, wanted: impl Fn(&str) -> bool) -> f64 {
    while !wanted(&terminal.screen()) {
        assert!(since.elapsed() < PATIENCE, "the screen never came:\n{}", terminal.screen());
        std::thread::sleep((since.elapsed() / 50).max(Duration::from_micros(200)));
    }
    since.elapsed().as_secs_f64()
}

pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100) - 1]
}

/// The median of each, with the two taken in turns so that they meet the same conditions.
pub fn in_turns(mut ours: impl FnMut() -> f64, mut theirs: impl FnMut() -> f64) -> (f64, f64) {
    let (ours, theirs) = (0..5).map(|_| (ours(), theirs())).unzip();
    (percentile(ours, 50), percentile(theirs, 50))
}

pub fn pause(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}
