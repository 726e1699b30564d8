//! However a dump is split, joined, ordered and packed, the checks find the same. With a part lost, they do not pass.

use std::path::PathBuf;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::checks::{CheckInputs, Finding, Settings, Severity, diagnose};
use crate::cluster::packing::{gzip, tar, zip};
use crate::cluster::read_files;

type Files = Vec<(String, Vec<u8>)>;

/// The objects of each case, with its version.
fn cases() -> Vec<Vec<Value>> {
    let directories = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases")).unwrap();
    let mut directories = Vec::from_iter(directories.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()));
    directories.sort();
    let objects = |directory: &PathBuf| {
        let read = |name| serde_json::from_slice::<Value>(&std::fs::read(directory.join(name)).ok()?).ok();
        let items = read("objects.json")?["items"].as_array()?.clone();
        Some(items.into_iter().chain(read("version.json")).collect())
    };
    directories.iter().filter_map(objects).collect()
}

fn printed(rng: &mut fastrand::Rng, objects: &[Value]) -> String {
    let each = |before: &str| String::from_iter(objects.iter().map(|object| format!("{before}{object}\n")));
    match rng.u8(..5) {
        0 => format!("{:#}\n", json!({"apiVersion": "v1", "items": objects, "kind": "List"})),
        1 => format!("apiVersion: v1\nitems:\n{}kind: List\n", each("- ")),
        2 => format!("{}\n", json!(objects)),
        3 => each("---\n"),
        _ => each(""),
    }
}

/// Lists of a few objects, joined into files, some of which are packed, perhaps more than once.
fn scattered(rng: &mut fastrand::Rng, mut objects: Vec<Value>) -> Files {
    rng.shuffle(&mut objects);
    let mut files = Files::new();
    while !objects.is_empty() {
        let some = objects.split_off(objects.len().saturating_sub(rng.usize(1..12)));
        let text = printed(rng, &some).into_bytes();
        match files.last_mut() {
            Some((_, joined)) if rng.bool() => joined.extend(text),
            _ => files.push((format!("{}{}.json", "deep/".repeat(rng.usize(..7)), files.len()), text)),
        }
    }
    for round in 0..rng.usize(..4) {
        rng.shuffle(&mut files);
        let some = files.split_off(rng.usize(..files.len()));
        match rng.u8(..4) {
            0 => files.push((format!("{round}.tar"), tar(&some))),
            1 => files.push((format!("{round}.tgz"), gzip(&tar(&some)))),
            2 => files.push((format!("{round}.zip"), zip(&some))),
            _ => files.extend(some.into_iter().map(|(name, bytes)| match name.ends_with("gz") {
                true => (name, bytes),
                false => (name + ".gz", gzip(&bytes)),
            })),
        }
    }
    files
}

fn findings(files: &Files) -> anyhow::Result<Vec<Finding>> {
    let directory = tempfile::tempdir()?;
    for (name, contents) in files {
        let path = directory.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap())?;
        std::fs::write(path, contents)?;
    }
    let snapshot = read_files(&[directory.path().into()], &[])?;
    let mut findings = diagnose(&snapshot, CheckInputs::in_place(&Settings::default(), None)).findings;
    // A case with no pods has a gap, which is named by its directory.
    let name = directory.path().to_string_lossy();
    findings.iter_mut().for_each(|finding| finding.title = finding.title.replace(&*name, "dump"));
    Ok(findings)
}

fn in_one_list(objects: &[Value]) -> Files {
    vec![("all.json".into(), json!({"kind": "List", "items": objects}).to_string().into())]
}

fn passes(files: &Files) -> bool {
    findings(files).is_ok_and(|findings| !findings.iter().any(|it| it.severity == Severity::Blocker || it.is_unread()))
}

/// A healthy cluster whose controllers count their pods, as real ones do.
fn counted_cluster() -> Vec<Value> {
    let ready = json!([{"type": "Ready", "status": "True"}]);
    let status = json!({"conditions": ready, "nodeInfo": {"kubeletVersion": "v1.33.4"}});
    let mut objects =
        Vec::from_iter((0..3).map(|node| json!({"kind": "Node", "metadata": {"name": node}, "status": status})));
    objects.push(json!({"gitVersion": "v1.33.4"}));
    for (kind, namespace, status) in [
        ("DaemonSet", "kube-system", json!({"currentNumberScheduled": 3, "desiredNumberScheduled": 3})),
        ("ReplicaSet", "shop", json!({"replicas": 3})),
        ("StatefulSet", "shop", json!({"replicas": 3})),
        ("Job", "batch", json!({"active": 3})),
    ] {
        let name = kind.to_lowercase();
        objects.push(json!({"kind": kind, "metadata": {"namespace": namespace, "name": name}, "spec": {"replicas": 3}, "status": status}));
        objects.extend((0..3).map(|node| {
            let owner = json!([{"kind": kind, "name": name, "controller": true}]);
            json!({"kind": "Pod", "metadata": {"namespace": namespace, "name": format!("{name}-{node}"), "ownerReferences": owner},
                   "spec": {"nodeName": node}, "status": {"phase": "Running", "conditions": ready}})
        }));
    }
    objects
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(19), ..ProptestConfig::with_cases(64) })]

    #[test]
    fn a_dump_gives_the_same_findings_in_any_form(objects in prop::sample::select(cases()), seed: u64) {
        let files = scattered(&mut fastrand::Rng::with_seed(seed), objects.clone());
        prop_assert_eq!(findings(&files).unwrap(), findings(&in_one_list(&objects)).unwrap());
    }

    #[test]
    fn a_dump_with_its_pods_thinned_does_not_pass(seed: u64, lost in prop::collection::btree_set(0..12usize, 1..12)) {
        let (rng, mut objects, mut pods) = (&mut fastrand::Rng::with_seed(seed), counted_cluster(), 0..);
        prop_assert!(passes(&scattered(rng, objects.clone())));
        objects.retain(|object| object["kind"] != "Pod" || !lost.contains(&pods.next().unwrap()));
        prop_assert!(!passes(&scattered(rng, objects)));
    }

    #[test]
    fn a_dump_that_is_cut_short_does_not_pass(seed: u64, cut: prop::sample::Index, form in 0..6u8) {
        let (rng, objects) = (&mut fastrand::Rng::with_seed(seed), counted_cluster());
        let items = String::from_iter(objects.iter().map(|object| format!("- {object}\n")));
        // What follows the last file of a tar, or the `kind` of a YAML list, says nothing more.
        let (name, bytes, spare) = match form {
            0 => ("all.json", in_one_list(&objects).remove(0).1, 0),
            1 => ("all.yaml", format!("apiVersion: v1\nitems:\n{items}kind: List").into(), 0),
            2 => ("all.json.gz", gzip(printed(rng, &objects).as_bytes()), 0),
            3 => ("all.tar", tar(&scattered(rng, objects)), 512),
            4 => ("all.tgz", gzip(&tar(&scattered(rng, objects))), 0),
            _ => ("all.zip", zip(&scattered(rng, objects)), 0),
        };
        // The rest is there twice over, so that nothing but the cut can tell.
        let with = |bytes: &[u8]| [in_one_list(&counted_cluster()), vec![(format!("more/{name}"), bytes.to_vec())]].concat();
        prop_assert!(passes(&with(&bytes)));
        prop_assert!(!passes(&with(&bytes[..cut.index(bytes.len() - spare)])));
    }
}
