//! Whether nodes are replaced is the driver's to say, for the checks and the run alike.

use std::path::PathBuf;

use crate::cluster::{WatchOptions, read_files};
use crate::drivers::{Settings, choose, replaces_nodes};
use crate::model::Snapshot;
use crate::plan::{Request, route};
use crate::rehearsal::Rehearsal;

#[tokio::test]
async fn the_checks_are_told_that_nodes_are_replaced_just_when_the_steps_replace_them() {
    let case = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/kops-flannel-in-two-namespaces");
    let snapshot = read_files(&[case.into()], &[]).unwrap();
    let next = format!("v1.{}.0", snapshot.api_range().unwrap().newest.minor + 1);
    let connection = Rehearsal::start(Snapshot::default()).connect(WatchOptions::default());
    for (settings, rolling, replaces) in [
        ("", false, true),
        ("driver = 'manual'", false, true),
        ("driver = 'kubeadm'", false, false),
        ("command = 'x'", false, false),
        ("driver = 'kops'", true, true),
        ("", true, false),
    ] {
        let parsed: Settings = toml::from_str(settings).unwrap();
        let request = Request { target: (!rolling).then(|| next.parse().unwrap()), ..Request::default() };
        let driver = choose(&connection, &snapshot, &parsed, PathBuf::new(), rolling).unwrap();
        let steps = driver.steps(&snapshot, route(&snapshot, &request).unwrap().hops.last().unwrap());
        assert_eq!(steps.iter().any(|step| step.replaced_node().is_some()), replaces, "{settings} {rolling}");
        assert_eq!(replaces_nodes(&snapshot, &parsed, rolling), replaces, "{settings} {rolling}");
    }
}
