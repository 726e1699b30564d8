mod archives;
pub mod packing;
mod past_limits;
mod streams;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::read::read_within;
use super::*;
use crate::model::{Kind, LogTail, Snapshot};

fn node(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "creationTimestamp": "2024-01-01T00:00:00Z"},
           "status": {"nodeInfo": {"kubeletVersion": "v1.30.1"}, "conditions": [{"type": "Ready", "status": "True"}]}})
}

const CAUSE: &str = "fatal: no route to the datastore";

fn pod(namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name, "uid": name},
           "spec": {"containers": [{"name": "main"}]},
           "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
}

fn crashing(name: &str) -> Value {
    let mut pod = pod("kube-system", name);
    pod["status"] =
        json!({"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]});
    pod
}

fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

fn faults(snapshot: &Snapshot) -> String {
    snapshot.gaps.iter().map(|gap| format!("{} {}\n", gap.place, gap.fault)).collect()
}

fn last_logged<'a>(snapshot: &'a Snapshot, pod: &str) -> &'a str {
    match snapshot.logs.get(&Key::new("kube-system", pod)) {
        Some(LogTail::Lines(lines)) => lines.last().map_or("", |line| line),
        other => panic!("{other:?}"),
    }
}

fn without_kind(mut object: Value) -> Value {
    object.as_object_mut().unwrap().retain(|field, _| field != "kind" && field != "apiVersion");
    object
}

fn read_directory(files: &[(&str, &[u8])]) -> anyhow::Result<Snapshot> {
    let directory = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    read_files(&[directory.path().to_owned()], &[])
}

fn read_text(text: &str) -> anyhow::Result<Snapshot> {
    read_bytes(Limits::default(), text.as_bytes())
}

fn of(objects: &[Value]) -> Snapshot {
    read_text(&json!({"kind": "List", "items": objects}).to_string()).unwrap()
}

#[test]
fn the_daemon_sets_of_one_namespace_do_not_pass_for_all() {
    let set = json!({"kind": "DaemonSet", "metadata": {"namespace": "kube-system", "name": "proxy"}});
    let is_complete = |namespace| {
        let owner = json!([{"kind": "DaemonSet", "name": "agent", "controller": true}]);
        let pod = json!({"kind": "Pod", "metadata": {"namespace": namespace, "name": "a", "ownerReferences": owner}});
        of(&[set.clone(), pod]).daemon_sets.is_complete()
    };
    assert!(is_complete("kube-system") && !is_complete("logging"));
}

#[test]
fn every_way_of_listing_and_saving_gives_the_same_nodes() {
    let (a, b) = (node("a"), node("no"));
    let bare = [without_kind(a.clone()), without_kind(b.clone())];
    let yaml = |name| {
        format!(
            "kind: Node\nmetadata:\n  name: {name}\n  creationTimestamp: 2024-01-01T00:00:00Z\n  labels:\nspec:\n  \
             unschedulable: null\nstatus:\n  nodeInfo: {{kubeletVersion: v1.30.1}}\n  conditions:\n  - type: Ready\n    \
             status: True\n"
        )
    };
    let forms = [
        format!("{:#}", json!({"apiVersion": "v1", "items": [a, b], "kind": "List"})),
        json!({"apiVersion": "v1", "kind": "NodeList", "items": bare}).to_string(),
        json!({"items": bare}).to_string(),
        json!([a, b]).to_string(),
        json!({"kind": "List", "items": [{"kind": "NodeList", "items": bare}]}).to_string(),
        format!("{a}\n{b}\n"),
        format!("{a}\n---\n{b}\n"),
        format!("# saved by hand\n---\n{}---\n---\n{}...\n", yaml("a"), yaml("no")),
    ];
    let expected = of(&[node("a"), node("no")]);
    assert!(expected.nodes.iter().all(|node| node.is_ready()) && expected.nodes.len() == 2);
    for form in forms {
        let marked = format!("\u{feff}{}", form.replace('\n', "\r\n"));
        let little: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [form.as_bytes(), marked.as_bytes(), &little, &big, &little[2..]] {
            let found = read_directory(&[("dump.YAML", bytes), ("notes.txt", b"{"), ("package.json", b"{\"a\": 1}")]);
            let found = found.unwrap_or_else(|error| panic!("{error}\n{form}"));
            assert!(found.nodes.iter().eq(expected.nodes.iter()), "{form}");
            assert_eq!(found.pods.status.state, ReadState::NotCollected);
        }
    }
}

#[test]
fn a_bad_file_is_named_with_its_line_and_not_quoted() {
    let deep = format!("{{\"kind\": \"Node\",\n\"a\": {}{}}}", "[".repeat(5000), "]".repeat(5000));
    let laughs = (1..12).fold("a0: &a0 [hunter2]\n".to_owned(), |text, n| {
        format!("{text}a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))
    });
    for (contents, complaint) in [
        (
            "{\"items\": [\n{\"kind\": \"Node\", \"metadata\": {\"name\": 1}},\nhunter2]}",
            "line 3: it is not valid JSON",
        ),
        ("kind: List\nitems: []\nkind: Node\nmetadata:\n  name: a\n bad: hunter2\n", "line 6: it is not valid YAML"),
        ("{\"items\": [\n\n{\"kind\": \"Node\"}]}", "line 3: the Node has no `metadata.name`"),
        ("kind: Node\nmetadata:\n  name: a\n bad: hunter2\n", "line 4: it is not valid YAML"),
        ("items:\n- {kind: Pod, metadata: {name: a}}\n- metadata: {name: hunter2}\n", "line 3: the object has no"),
        ("{\"gitVersion\": \"soon\"}", "not a Kubernetes version"),
        ("{\"kind\": \"UpkeelSnapshot\", \"schema\": 2}", "a later upkeel"),
        (&deep, "line 2: it nests deeper"),
        (&laughs, "aliases multiply"),
    ] {
        let error = read_directory(&[("dump.json", contents.as_bytes())]).unwrap_err().to_string();
        assert!(
            error.contains("dump.json, line") && error.contains(complaint) && !error.contains("hunter2"),
            "{error}"
        );
    }
    assert!(read_files(&[Path::new("/no/such.json").into()], &[]).unwrap_err().to_string().contains("/no/such.json"));
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(5 << 30).unwrap();
    assert!(read_files(&[file.path().into()], &[]).unwrap_err().to_string().contains("limit of 4 GiB"));
}

#[test]
fn an_odd_object_hides_nothing_and_a_namesake_of_another_group_is_no_node() {
    let (mut odd, mut namesake) = (node("odd"), node("namesake"));
    odd["status"]["allocatable"] = json!({"cpu": "plenty"});
    namesake["apiVersion"] = json!("longhorn.io/v1beta2");
    let snapshot = of(&[odd, namesake, node("a")]);
    assert_eq!(snapshot.nodes.keys().collect::<Vec<_>>(), [&Key::new("", "a")]);
    assert!(snapshot.nodes.status.undecodable[&Key::new("", "odd")].contains("not a quantity"));
}

#[test]
fn now_is_the_newest_time_that_has_passed() {
    let pod = json!({"kind": "Pod", "metadata": {"name": "p", "annotations": {"time": "2030-01-01T00:00:00Z"},
        "deletionTimestamp": "2024-02-01T01:00:00Z", "deletionGracePeriodSeconds": 3600}});
    let certificate =
        json!({"kind": "Certificate", "metadata": {"name": "c"}, "status": {"notAfter": "2031-01-01T00:00:00Z"}});
    assert_eq!(of(&[node("a"), pod, certificate]).now.to_string(), "2024-02-01T00:00:00Z");
}

#[test]
fn a_snapshot_reads_back_as_it_was_written() {
    let pod = json!({"kind": "Pod", "metadata": {"namespace": "kube-system", "name": "dns.1"},
        "spec": {"containers": [{"name": "c", "env": [{"name": "A", "value": "hunter2"}]}], "volumes": [{"emptyDir": {}}]}});
    let pdb =
        json!({"kind": "PodDisruptionBudget", "metadata": {"namespace": "a", "name": "all"}, "spec": {"selector": {}}});
    let mut written = of(&[node("a"), pod, pdb]);
    written.now = "2024-05-05T05:05:05Z".parse().unwrap();
    written.server_version = "v1.30.1+k3s1".parse().ok();
    written.set_state(Kind::Job, ReadState::Forbidden);
    written.set_state(Kind::Service, ReadState::Live);
    written.status_mut(Kind::Node).undecodable.insert(Key::new("", "odd"), "why".into());
    written.logs.insert(Key::new("kube-system", "dns.1"), LogTail::Lines(vec!["one".into(), "two".into()].into()));
    written.logs.insert(Key::new("kube-system", "far"), LogTail::Unavailable("no route".into()));
    let volume = Custom::extract(&json!({"metadata": {"name": "v"}, "state": "degraded"}), &["state".into()]).unwrap();
    let volumes = written.custom.entry("volumes.longhorn.io".into()).or_default();
    volumes.insert(Key::new("", "v"), volume.clone());

    let directory = tempfile::tempdir().unwrap();
    write_files(&written, directory.path()).unwrap();
    let read = read_files(&[directory.path().into()], &[]).unwrap();
    for &kind in Kind::ALL {
        let contents = |snapshot: &Snapshot| {
            let objects: Vec<_> = snapshot.metas(kind).map(|meta| snapshot.object(kind, &meta.key())).collect();
            (json!(objects), snapshot.status(kind).state.clone(), snapshot.status(kind).undecodable.clone())
        };
        assert_eq!(contents(&read), contents(&written), "{kind:?}");
    }
    assert_eq!((read.now, &read.server_version, &read.logs), (written.now, &written.server_version, &written.logs));
    assert!(read.custom["volumes.longhorn.io"].iter().eq([&volume]));
    assert!(!fs::read_to_string(directory.path().join("pods.json")).unwrap().contains("hunter2"));

    for file in ["snapshot.json", "pods.json", "logs", "logs/kube-system/dns.1.log"] {
        assert_eq!(fs::metadata(directory.path().join(file)).unwrap().mode() & 0o077, 0, "{file}");
    }

    assert!(write_files(&written, directory.path()).unwrap_err().to_string().contains("not empty"));
    let mut index: Value = serde_json::from_slice(&fs::read(directory.path().join(INDEX_FILE)).unwrap()).unwrap();
    index["kinds"]["Pod"]["count"] = json!(2);
    fs::write(directory.path().join(INDEX_FILE), index.to_string()).unwrap();
    assert!(
        faults(&read_files(&[directory.path().into()], &[]).unwrap()).contains("counts 2 pods, and the files have 1")
    );
    fs::remove_file(directory.path().join("pods.json")).unwrap();
    assert!(read_files(&[directory.path().into()], &[]).unwrap_err().to_string().contains("pods.json is missing"));
}

#[test]
fn a_log_is_read_from_its_end_and_made_harmless() {
    let key = "-----BEGIN EC PRIVATE KEY-----\nMHcCAQEEIhunter2\n-----END EC PRIVATE KEY-----\n";
    let log = [b"early\n".repeat(9000), key.into(), vec![b'x'; 2 << 20], b"\n\xff\x1b[31mlast\r\n".to_vec()].concat();
    let pod = pod("ns", "pod").to_string();
    let snapshot = read_directory(&[("a.json", pod.as_bytes()), ("logs/ns/pod.log", &log)]).unwrap();
    let LogTail::Lines(lines) = &snapshot.logs[&Key::new("ns", "pod")] else { panic!("no lines") };
    assert_eq!(lines.last().unwrap(), "\u{fffd}last");
    assert!(lines.len() == 500 && lines.iter().all(|line| line.len() <= 4096 && !line.contains("hunter2")));
}

#[test]
fn a_number_that_is_no_number_is_refused_by_its_objects_name() {
    let snapshot = of(&[json!({"kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": "3,0"}})]);
    let why = &snapshot.status(Kind::Deployment).undecodable[&Key::new("", "web")];
    assert!(why.contains("line 1") && why.contains("3,0"), "{why}");
}

proptest! {
    #[test]
    fn quotes_change_neither_a_number_nor_text(n in 0..60_000u16, on: bool, text in "[+-]?0?[0-9]{1,20}(\\.0)?|true|False") {
        let objects = |number: Value, on: Value| {
            let container = json!({"name": text, "args": [text], "ports": [{"hostPort": number}]});
            of(&[
                json!({"kind": "Pod", "metadata": {"name": text, "generation": number},
                    "spec": {"hostNetwork": on, "nodeSelector": {"a": text}, "containers": [container]}}),
                json!({"kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": {"minAvailable": number}}),
            ])
        };
        let (plain, quoted) = (objects(json!(n), json!(on)), objects(json!(n.to_string()), json!(on.to_string())));
        prop_assert!(quoted.pods.iter().eq(plain.pods.iter()) && quoted.pdbs.iter().eq(plain.pdbs.iter()));
        prop_assert!(quoted.pods.find("", &text).is_some_and(|pod| pod.spec.node_selector.is("a", &text)));
    }

    #[test]
    fn any_text_is_read_or_refused(text in r#"(items|kind|List|Node|metadata|name|[-:,"\[\]{}&*!|> \n1é]){0,24}"#) {
        if let Err(error) = read_text(&text) {
            prop_assert!(["dump, line ", "holds no Kubernetes", "no Kubernetes objects in"].iter().any(|words| error.to_string().contains(words)), "{error}");
        }
    }

    #[test]
    fn a_list_that_is_cut_off_is_a_gap_and_gives_no_half_of_an_object(cut: prop::sample::Index, as_yaml: bool) {
        let item = |name| format!("- kind: Node\n  metadata:\n    name: \"{name}\"\n  status:\n    conditions:\n    - type: Ready\n      status: \"True\"\n");
        let (start, rest) = match as_yaml {
            true => ("apiVersion: v1\nitems:", format!("\n{}{}kind:", item("a"), item("b"))),
            false => ("{", format!("{:#}", json!({"kind": "List", "items": [node("a"), node("b")]}))[1..].to_owned()),
        };
        let text = format!("{start}{}", &rest[..cut.index(rest.len())]);
        let read = read_directory(&[("dump.yaml", text.as_bytes())]).unwrap();
        prop_assert!(read.gaps.iter().any(|gap| gap.fault == "is cut off" && gap.place.ends_with("dump.yaml")));
        prop_assert!(read.nodes.iter().all(|node| node.is_ready()) && !read.nodes.is_complete());
    }
}
