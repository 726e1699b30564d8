//! Archives, and the bundles that come in them.

use super::packing::{gzip, tar, zip};
use super::*;

type Files = Vec<(String, Vec<u8>)>;

fn files(more: &[(&str, &str)]) -> Files {
    let objects = [("nodes.json", list(&[node("a")]).to_string()), ("pods.json", list(&[crashing("dns")]).to_string())];
    let more = more.iter().map(|(name, text)| (*name, (*text).to_owned()));
    more.chain(objects).map(|(name, text)| (name.to_owned(), text.into_bytes())).collect()
}

/// As a directory, and as each archive: named, and through a pipe.
fn in_every_form(files: &Files) -> Vec<Snapshot> {
    let loose = Vec::from_iter(files.iter().map(|(name, contents)| (name.as_str(), &contents[..])));
    let mut read = vec![read_directory(&loose).unwrap()];
    for archive in [tar(files), gzip(&tar(files)), zip(files), zip(&[("inner.tgz", gzip(&tar(files)))])] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &archive).unwrap();
        read.push(read_files(&[file.path().into()], &[]).unwrap());
        read.push(read_bytes(Limits::default(), &archive).unwrap());
    }
    read
}

#[test]
fn the_log_is_found_in_each_tools_layout_though_it_comes_before_its_pod() {
    let must_gather = "x/namespaces/kube-system/pods/dns";
    let section = |name, log| {
        format!(
            "==== START logs for container {name} of pod kube-system/dns ====\n{log}\n==== END logs for container {name} of pod kube-system/dns ====\n"
        )
    };
    let sections = section("main", CAUSE) + &section("sidecar", "well");
    for logs in [
        vec![("logs/kube-system/dns.log".to_owned(), CAUSE)],
        vec![("kube-system/dns/logs.txt".into(), &sections)],
        vec![("logs/kube-system/dns/main.log".into(), CAUSE), ("logs/kube-system/dns/sidecar.log".into(), "well")],
        vec![("logs/kube-system/dns/main.log".into(), "starting"), ("logs/kube-system/dns/main.log.1".into(), CAUSE)],
        vec![
            ("cluster-resources/pods/logs/kube-system/dns/main.log".into(), "starting"),
            ("cluster-resources/pods/logs/kube-system/dns/main-previous.log".into(), CAUSE),
        ],
        vec![
            ("x/namespaces/kube-public/core/pods.yaml".into(), "[]"),
            (format!("{must_gather}/main/main/logs/current.log"), "starting"),
            (format!("{must_gather}/main/main/logs/previous.log"), ""),
            (format!("{must_gather}/main/main/logs/previous.insecure.log"), CAUSE),
        ],
    ] {
        let logs = Vec::from_iter(logs.iter().map(|(name, text)| (name.as_str(), *text)));
        for read in in_every_form(&files(&logs)) {
            assert_eq!((last_logged(&read, "dns"), faults(&read).as_str()), (CAUSE, ""), "{logs:?}");
        }
    }
}

#[test]
fn what_was_read_and_what_was_passed_over_is_the_same_in_every_form() {
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "a"}});
    let (roles, worker) = (list(&[role]).to_string(), list(&[node("b")]).to_string());
    let manifest = "apiVersion: v1\nkind: Pod\nmetadata: {name: etcd, namespace: kube-system}\n";
    let files = files(&[
        ("notes.txt", "{"),
        ("package.json", "{}"),
        ("a/._pods.json", "\0\u{5}"),
        ("roles.json", &roles),
        ("more.txt", &worker),
        ("manifests/etcd.yaml", manifest),
    ]);
    for read in in_every_form(&files) {
        let lines = Vec::from_iter(read.input.unwrap().lines());
        let expected = [
            ("Read 5 files: 2 nodes, 1 pod, 0 other objects and 0 logs", ""),
            ("Passed over 1 file of another format: ", "/notes.txt"),
            ("Passed over 1 file with no Kubernetes objects: ", "/package.json"),
            ("Passed over 1 file with a hidden name: ", "/a/._pods.json"),
            ("Passed over 1 object that no check reads: Role", ""),
            ("Passed over 1 manifest with", ""),
        ];
        assert_eq!(lines.len(), expected.len(), "{lines:?}");
        assert!(
            lines.iter().zip(expected).all(|(line, it)| line.starts_with(it.0) && line.ends_with(it.1)),
            "{lines:?}"
        );
    }
}

#[test]
fn a_bundle_is_judged_by_what_it_has_from_the_api() {
    let namespaces = list(
        &["kube-system", "kube-public", "shop"].map(|name| json!({"kind": "Namespace", "metadata": {"name": name}})),
    );
    let namespaces = namespaces.to_string();
    for (more, fault) in [
        (
            &[("host/services.json", "not: [valid"), ("monitoring/rules.json", ""), ("nodes/a.zip", "PK\u{3}\u{4}")][..],
            "",
        ),
        (&[("cluster-resources/pods-errors.json", "null"), ("cluster-resources/roles-errors.json", "[\"no\"]")], ""),
        (&[("cluster-resources/pod-disruption-budgets-errors.json", "{\"shop\": \"forbidden\"}")], "list: forbidden"),
        (&[("host-collectors/curl.json", r#"{"kind": "Status", "status": "Failure"}"#)], ""),
        (&[("more/pdb.json", r#"{"kind": "Status", "status": "Failure"}"#)], "pdb.json holds an error"),
        (&[("more/all.json", "{\"kind\": \"List\", \"items\": []}\nerror: forbidden")], "all.json holds an error"),
        (&[("cluster-resources/pvcs/shop.json", "")], "pvcs/shop.json is empty"),
        (&[("cluster-resources/namespaces.json", &namespaces)], "a bundle without the pods of shop"),
        (&[("cluster-resources/namespaces.json", &namespaces), ("cluster-resources/pods/shop.json", "[]")], ""),
        (&[("cluster-scoped-resources/core/pvs.yaml", "[]")], "is a must-gather"),
        (&[("bundleGenerationError.log", "Failed to get /api/v1/namespaces/shop/bindings: not allowed\n")], ""),
        (&[("bundleGenerationError.log", "Failed to get /apis/longhorn.io/v1beta2/nodes: forbidden\n")], ""),
        (
            &[("bundleGenerationError.log", "Failed to get /apis/apps/v1/namespaces/a/daemonsets: no\n")],
            "daemonsets: no",
        ),
    ] {
        let pods =
            [("cluster-resources/pods/kube-system.json", "[]"), ("cluster-resources/pods/kube-public.json", "[]")];
        for read in in_every_form(&files(&[more, &pods].concat())) {
            let faults = faults(&read);
            assert!(faults.contains(fault) && faults.is_empty() == fault.is_empty(), "{more:?}: {faults}");
        }
    }
}

#[test]
fn a_bundle_that_lists_only_the_namespaces_that_it_was_given_is_a_gap() {
    let given = json!([{"kind": "Namespace", "metadata": {"name": "kube-system"}}]).to_string();
    let bundle = [("cluster-resources/namespaces.json", &*given), ("cluster-resources/pods/kube-system.json", "[]")];
    for read in in_every_form(&files(&bundle)) {
        assert!(faults(&read).contains("is a bundle of only kube-system"), "{}", faults(&read));
    }
}

#[test]
fn a_custom_resource_that_a_bundle_could_not_list_is_a_gap_if_a_check_reads_it() {
    let custom = crate::checks::custom_kinds(&crate::checks::Settings::default());
    for (name, text, is_gap) in [
        ("cluster-resources/custom-resources/custom-resources-errors.json", r#"{"volumes.longhorn.io": "no"}"#, true),
        ("cluster-resources/custom-resources/custom-resources-errors.json", r#"{"pets.example.com": "no"}"#, false),
        ("bundleGenerationError.log", "Failed to get /apis/longhorn.io/v1beta2/namespaces/a/volumes: no", true),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, tar(&files(&[(name, text)]))).unwrap();
        let faults = faults(&read_files(&[file.path().into()], &custom).unwrap());
        assert_eq!(faults.contains(name), is_gap, "{text}: {faults}");
    }
}

#[test]
fn a_file_beside_a_dump_is_read_or_missed_or_passed_over() {
    let worker = list(&[node("b")]);
    let (warned, kyaml) =
        (format!("Warning: old\n{worker}"), format!("---\n{{\n  apiVersion: v1,\n  items: [{}],\n}}\n", node("b")));
    let refused = format!("Error from server (Forbidden): jobs.batch is forbidden\n{worker}");
    let generated = "apiVersion: batch/v1\nkind: Job\nmetadata: {generateName: migrate-}\n";
    for (name, text, (nodes, fault, passed_over)) in [
        ("more.txt", &*warned, (2, "", 0)),
        ("more.txt", &kyaml, (2, "", 0)),
        ("namespaces/shop/pods/b.json", &warned, (2, "", 0)),
        ("more.kyaml", &kyaml, (2, "", 0)),
        ("pdb.json", "NAME MIN\nweb 1\n", (1, "pdb.json holds no list", 0)),
        ("prod-services.yaml", "NAME TYPE\nweb ClusterIP\n", (1, "prod-services.yaml holds no list", 0)),
        ("services.json", "{\"message\": \"Unauthorized\"}", (1, "services.json holds no list", 0)),
        ("services.txt", "", (1, "services.txt is empty", 0)),
        ("services.txt", "error: You must be logged in", (1, "services.txt holds an error", 0)),
        ("services.txt", r#"{"kind": "Status", "status": "Failure"}"#, (1, "services.txt holds an error", 0)),
        ("curl.txt", r#"{"kind": "Status", "status": "Failure"}"#, (1, "curl.txt holds an error", 0)),
        ("budgets.txt", "Error from server (Forbidden): no", (1, "budgets.txt holds an error", 0)),
        ("prod-pdb.txt", "error: You must be logged in", (1, "prod-pdb.txt holds an error", 0)),
        ("prod-services.txt", "error: unexpected EOF", (1, "prod-services.txt holds an error", 0)),
        ("more.txt", &refused, (2, "more.txt holds an error", 0)),
        ("more.txt", "error: disk full\nretrying\n", (1, "", 1)),
        ("services.txt", "NAME TYPE\nweb ClusterIP\n", (1, "", 1)),
        ("upgrade-nodes.yml", "- hosts: all\n", (1, "", 1)),
        ("migrate.yaml", generated, (1, "", 1)),
        ("logs/kube-system/gone.log", "well", (1, "", 1)),
    ] {
        for read in in_every_form(&files(&[(name, text)])) {
            let (faults, passed) = (faults(&read), read.input.as_ref().unwrap().files_passed_over.len());
            assert!(faults.contains(fault) && faults.is_empty() == fault.is_empty(), "{name}: {faults}");
            assert_eq!((read.nodes.len(), passed), (nodes, passed_over), "{name}: {text}");
        }
    }
}

#[test]
fn zeros_may_follow_gzip_as_they_do_from_the_tar_of_macos() {
    let packed = gzip(&tar(&files(&[])));
    let padded = [packed.clone(), vec![0; 10_240]].concat();
    for bytes in [padded.clone(), [padded, packed].concat()] {
        let read = read_bytes(Limits::default(), &bytes).unwrap();
        assert_eq!((read.pods.len(), faults(&read).as_str()), (1, ""));
    }
}

#[test]
fn null_in_ranchers_bundle_is_an_empty_string_and_no_further_page() {
    let labelled = "apiVersion: v1\nitems:\n- kind: Node\n  metadata:\n    labels: {role: \"null\"}\n    name: b\nkind: List\n\
                    metadata:\n  continue: \"null\"\n";
    for read in in_every_form(&files(&[("yamls/cluster/v1/nodes.yaml", labelled)])) {
        assert!(read.node("b").unwrap().metadata.labels.is("role", "") && read.gaps.is_empty(), "{}", faults(&read));
    }
}

#[test]
fn a_file_that_cannot_be_read_in_an_archive_is_a_gap_and_hides_nothing() {
    let linked = |kind, name, target| {
        let (mut archive, mut header) = (tar::Builder::new(Vec::new()), tar::Header::new_gnu());
        header.set_entry_type(kind);
        header.set_size(0);
        archive.append_link(&mut header, name, target).unwrap();
        [archive.into_inner().unwrap(), tar(&files(&[]))].concat()
    };
    for (archive, fault) in [
        (
            zip(&files(&[("jobs.json", "{\"items\": [oops]}")])),
            "jobs.json was not read to its end: line 1: it is not valid",
        ),
        (tar(&files(&[("jobs.json.bz2", "BZh91AY&SY")])), "only gzip, tar and zip"),
        (tar(&files(&[("jobs.json", "a\0: [")])), "neither text nor an archive"),
        (linked(tar::EntryType::Symlink, "jobs.json", "/etc/jobs.json"), "it is a link"),
        (linked(tar::EntryType::Symlink, "more", "../elsewhere"), "it is a link"),
        (linked(tar::EntryType::Link, "jobs.json", "jobs.bak"), "it is a link"),
    ] {
        let read = read_bytes(Limits::default(), &archive).unwrap();
        assert!(faults(&read).contains(fault) && read.pods.len() == 1, "{}", faults(&read));
    }
}

#[test]
fn of_two_zips_that_were_joined_the_last_does_not_pass_for_both() {
    let joined = [zip(&[("jobs.json", b"[]".to_vec())]), zip(&files(&[]))].concat();
    assert!(faults(&read_bytes(Limits::default(), &joined).unwrap()).contains("dump is cut off"));
}

#[test]
fn an_archive_is_a_gap_wherever_it_is_cut() {
    let mut files = files(&[]);
    files.push(("notes.txt".into(), b"last".to_vec()));
    // Its second block of zeros says nothing more.
    let plain = tar(&files);
    for (archive, needed) in [(&plain, plain.len() - 512), (&gzip(&plain), usize::MAX), (&zip(&files), usize::MAX)] {
        for end in (0..archive.len().min(needed)).filter(|end| end % 16 == 0 || archive.len() - end < 30) {
            let read = read_bytes(Limits::default(), &archive[..end]);
            assert!(!read.is_ok_and(|read| read.gaps.is_empty()), "{end} of {}", archive.len());
        }
    }
}

proptest! {
    #[test]
    fn a_changed_byte_never_changes_the_cluster_unnoticed(at: prop::sample::Index, change in 1..=255u8, as_zip: bool) {
        let mut archive = if as_zip { zip(&files(&[])) } else { gzip(&tar(&files(&[]))) };
        let (whole, at) = (read_bytes(Limits::default(), &archive).unwrap(), at.index(archive.len()));
        archive[at] ^= change;
        if let Some(read) = read_bytes(Limits::default(), &archive).ok().filter(|read| read.gaps.is_empty()) {
            prop_assert!(read.nodes.iter().eq(whole.nodes.iter()) && read.pods.iter().eq(whole.pods.iter()));
        }
    }
}
