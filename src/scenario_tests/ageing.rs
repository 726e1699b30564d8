//! Time passes over a cluster in which nothing else changes.

use crate::checks::{CheckInputs, Checker, Settings, diagnose};
use crate::cluster::read_files;

/// The cache runs again only the families that have looked at the clock.
#[test]
fn the_cache_of_the_checks_misses_nothing_that_time_alone_changes() {
    let cases = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap();
    let mut changes = 0;
    for case in cases.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
        let mut snapshot = read_files(std::slice::from_ref(&case), &[]).unwrap();
        let (mut checker, settings, now) = (Checker::default(), Settings::default(), snapshot.now);
        // In steps too short for the cache to start over.
        let diagnoses = Vec::from_iter((-20..20).map(|step| {
            snapshot.now = now + jiff::SignedDuration::from_secs(step * 25);
            let cached = checker.diagnose(&snapshot, CheckInputs::in_place(&settings, None));
            assert_eq!(
                cached,
                diagnose(&snapshot, CheckInputs::in_place(&settings, None)),
                "{} at step {step}",
                case.display()
            );
            cached
        }));
        changes += diagnoses.windows(2).filter(|pair| pair[0] != pair[1]).count();
    }
    assert!(changes > 10, "time changed only {changes} diagnoses");
}
