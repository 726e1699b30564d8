//! What the real kubectl prints is read as the cluster that it came from.

use serde_json::json;

use crate::support::{Cluster, NEW, OLD, Operator, items, objects};

fn printed(cluster: &Cluster, arguments: &str) -> Vec<u8> {
    let output = cluster.kubectl().env("KUBECTL_KYAML", "true").args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Label values that look like something else to one YAML parser or another.
const WORDS: &str = "12e4567 1e3 1e-999 1_0e999 0x1f 0xfffffffffffffffff 0o17 017 089 0b11 1_000 1.0 1. y No on tRue \
    null nULL inf Infinity NaN 2024-01-01 18446744073709551616 1.2.3";
const TEXTS: [&str; 12] = [
    "a: b",
    "- c",
    "# d",
    " e ",
    "f\n",
    "\n\tg\n\n",
    "h\n---\nkind: List\nWarning: i",
    "\u{1b}[0mé🙂",
    "<<",
    "=",
    "+.inf",
    "1:30",
];

#[test]
fn kubectls_yaml_gives_what_its_json_does() {
    let long = "word ".repeat(60);
    let texts = WORDS.split(' ').chain(TEXTS).chain([long.as_str()]);
    let nodes = texts.enumerate().map(|(number, text)| objects::worker(&format!("worker-{number}"), text));
    // In YAML these two come back as plain line ends, and must spoil nothing after them.
    let separated = json!({"metadata": {"annotations": {"note": "j\n\u{2029}k\u{2028}"}}});
    let nodes = nodes.map(|node| objects::merged(node, separated.clone()));
    let cluster = Cluster::at(NEW).seed(nodes.collect::<Vec<_>>()).start();
    let versions = |format: &str| {
        let operator = Operator::new();
        operator.write("nodes", printed(&cluster, &format!("get nodes -o {format}")));
        let report = operator.run(&["check", "--from", "nodes", "-o", "json"]).json();
        Vec::from_iter(items(&report["nodes"]).iter().map(|node| node["version"].clone()))
    };
    let of_json = versions("json");
    assert!(of_json.contains(&json!("12e4567")), "{of_json:?}");
    assert_eq!(versions("yaml"), of_json);
    assert_eq!(versions("kyaml"), of_json);
}

#[test]
fn each_form_of_cluster_info_dump_has_every_pod_and_is_a_gap_without_all_namespaces() {
    let pods = [("kube-system", "dns"), ("default", "web"), ("shop", "till")];
    let objects = [
        objects::worker("worker-1", OLD),
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}),
    ];
    let pods = pods.map(|(namespace, name)| objects::pod(namespace, name, "worker-1"));
    let cluster = Cluster::at(OLD).seed(objects.into_iter().chain(pods).collect::<Vec<_>>()).start();
    for (format, is_printed) in [("json", true), ("json", false), ("yaml", true), ("yaml", false)] {
        let operator = Operator::new();
        for (name, scope) in [("whole", "-A"), ("whole-again", "-A"), ("part", "-n default"), ("again", "-n default")] {
            let command = format!("cluster-info dump {scope} -o {format}");
            if is_printed {
                operator.write(name, printed(&cluster, &command));
            } else {
                printed(&cluster, &format!("{command} --output-directory {}/{name}", operator.home().display()));
            }
        }
        operator.write("one.json", printed(&cluster, "get pod till -n shop -o json"));
        operator.write("all.json", printed(&cluster, "get pods -A -o json"));
        let report = |from: &[&str]| operator.run(&[&["check", "-o", "json", "--from"], from].concat()).json();
        for from in [&["whole"][..], &["whole", "whole-again"], &["whole", "part"], &["part", "all.json"]] {
            let whole = report(from);
            assert_eq!(whole["input"]["objects"]["Pod"], 3, "{from:?}: {whole}");
            assert!(!whole.to_string().contains("incomplete-input"), "{from:?}: {whole}");
        }
        for from in [&["part"][..], &["part", "again"], &["part", "one.json"]] {
            let part = report(from).to_string();
            assert!(part.contains("a cluster-info dump of only 2 namespaces"), "{from:?}: {part}");
        }
    }
}
