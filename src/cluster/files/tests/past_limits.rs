//! Each limit, made small. `tests/cli/large_input.rs` has them at their real size.

use super::packing::{gzip, tar, zip};
use super::*;

#[test]
fn each_limit_refuses_by_its_name_in_a_file_and_in_a_pipe() {
    let nodes = Vec::from_iter((0..20).map(|number| node(&format!("n{number}"))));
    let json = list(&nodes).to_string().into_bytes();
    let yaml = String::from_iter(nodes.iter().map(|node| format!("- {node}\n"))).into_bytes();
    let three = ["a.json", "b.json", "c.json"].map(|name| (name, json.clone()));
    let unnamed = json!({"items": vec![json!({"metadata": {"name": "a"}}); 99], "kind": "JobList"}).to_string();
    let all = Limits::default();
    for (limits, inputs, refusal) in [
        (Limits { file: 999, ..all }, vec![json.clone(), gzip(&json), tar(&three), zip(&three)], "limit of 999 bytes"),
        (Limits { yaml: 999, ..all }, vec![yaml.clone(), gzip(&yaml)], "limit of 999 bytes for YAML"),
        (Limits { unpacked: 9999, ..all }, vec![tar(&three), zip(&three), gzip(&json.repeat(3))], "unpacks to more"),
        (Limits { files: 2, ..all }, vec![tar(&three), zip(&three)], "limit of 2 files"),
        (
            Limits { layers: 2, ..all },
            vec![gzip(&gzip(&gzip(&json))), tar(&[("a.tgz", gzip(&tar(&three)))])],
            "2 times",
        ),
        (Limits { held_zip: 99, ..all }, vec![gzip(&zip(&three))], "Name its own file"),
        (Limits { object: 99, ..all }, vec![json.clone(), yaml.clone(), tar(&three)], "an object is larger than"),
        (Limits { objects: 19, ..all }, vec![json.clone(), yaml.clone(), b"---\n".repeat(20)], "limit of 19 objects"),
        (Limits { kept_objects: 19, ..all }, vec![json.clone()], "19 objects that the checks read"),
        (Limits { kept: 999, ..all }, vec![json.clone()], "999 bytes that the checks read"),
        (Limits { names: 20, ..all }, vec![tar(&three), zip(&three)], "20 bytes for the names"),
        (Limits { held_items: 999, ..all }, vec![unnamed.into()], "come before their `kind`"),
    ] {
        for input in inputs {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, &input).unwrap();
            for read in [read_within(limits, &[file.path().into()], &[]), read_bytes(limits, &input)] {
                let error = read.map(drop).expect_err(refusal).to_string();
                assert!(error.contains(refusal), "{refusal}: {error}");
            }
        }
    }
}

#[test]
fn a_list_may_be_far_larger_than_what_is_held_of_it() {
    let pods = Vec::from_iter((0..200).map(|number| without_kind(pod("kube-system", &format!("p{number}")))));
    let yaml = format!(
        "apiVersion: v1\nitems:\n{}kind: PodList\n",
        String::from_iter(pods.iter().map(|pod| format!("- {pod}\n")))
    );
    let limits = Limits { object: 2000, yaml_batch: 1000, held_items: 0, ..Limits::default() };
    for text in [json!([{"items": pods, "kind": "PodList"}]).to_string(), yaml] {
        assert_eq!(read_bytes(limits, text.as_bytes()).unwrap().pods.len(), 200);
    }
}

#[test]
fn logs_that_come_before_their_pods_are_shortened_and_none_is_lost() {
    let names = Vec::from_iter((0..40).map(|number| format!("p{number}")));
    let log = format!("{}{CAUSE}", "starting\n".repeat(600)).into_bytes();
    let mut files = Vec::from_iter(names.iter().map(|name| (format!("logs/kube-system/{name}/main.log"), log.clone())));
    files.push(("pods.json".into(), list(&Vec::from_iter(names.iter().map(|name| crashing(name)))).to_string().into()));
    let read = read_bytes(Limits { held_logs: 50_000, ..Limits::default() }, &tar(&files)).unwrap();
    assert!(names.iter().all(|name| last_logged(&read, name) == CAUSE));
    assert!(read.logs.values().all(|tail| matches!(tail, LogTail::Lines(lines) if lines.len() < 40)));
}
