//! One stream of text, however its parts were printed and joined.

use super::*;

/// In block style with sorted keys, as kubectl prints it.
fn yaml(value: &Value) -> String {
    let below = |text: String, indent: &str| text.trim_end().replace('\n', &format!("\n{indent}"));
    let field = |(name, value): (&String, &Value)| match value {
        Value::Object(fields) if !fields.is_empty() => format!("{name}:\n  {}\n", below(yaml(value), "  ")),
        Value::Array(items) if !items.is_empty() => format!("{name}:\n{}", yaml(value)),
        scalar => format!("{name}: {scalar}\n"),
    };
    match value {
        Value::Object(fields) => fields.iter().map(field).collect(),
        Value::Array(items) => items.iter().map(|item| format!("- {}\n", below(yaml(item), "  "))).collect(),
        scalar => scalar.to_string(),
    }
}

fn kyaml(items: &[Value]) -> String {
    let fields = |item: &Value| {
        String::from_iter(item.as_object().unwrap().iter().map(|(name, value)| format!("    {name}: {value},\n")))
    };
    let items = Vec::from_iter(items.iter().map(fields)).join("  }, {\n");
    format!("---\n{{\n  apiVersion: \"v1\",\n  items: [{{\n{items}  }}],\n  kind: \"List\",\n}}\n")
}

fn in_batches(text: &str, yaml_batch: usize) -> anyhow::Result<Snapshot> {
    read_bytes(Limits { yaml_batch, ..Limits::default() }, text.as_bytes())
}

fn typed(kind: &str, api_version: &str, items: &[Value]) -> Value {
    let items = Vec::from_iter(items.iter().cloned().map(without_kind));
    json!({"apiVersion": api_version, "kind": format!("{kind}List"), "metadata": {}, "items": items})
}

/// The lists and logs of each namespace, in kubectl's order.
fn cluster_info(namespaces: &[&[Value]], print: fn(&Value) -> String) -> String {
    let mut text = print(&typed("Node", "v1", &[node("a")]));
    for pods in namespaces {
        for kind in ["Event", "ReplicationController", "Service", "DaemonSet", "Deployment", "ReplicaSet"] {
            text += &print(&typed(kind, "v1", &[]));
        }
        text += &print(&typed("Pod", "v1", pods));
        for pod in *pods {
            let key = Key::deserialize(&pod["metadata"]).unwrap();
            // A log may hold anything, and its last line need not end.
            let log = format!("---\n{}\nError from server (Forbidden)\n==== END logs\n{CAUSE}", node("logged"));
            for (container, log) in [("main", log.as_str()), ("sidecar", "all is well\n")] {
                let of = format!("logs for container {container} of pod {key} ====\n");
                text += &format!("==== START {of}{log}==== END {of}");
            }
        }
    }
    text
}

/// A later kubectl prints `null` for no items.
const PRINTERS: [fn(&Value) -> String; 4] = [
    |it| format!("{it:#}\n"),
    |it| format!("{it:#}\n").replace("\"items\": []", "\"items\": null"),
    |it| format!("---\n{}", yaml(it)),
    |it| format!("---\n{}", yaml(it).replace("items: []", "items: null")),
];

#[test]
fn a_printed_cluster_info_dump_gives_its_objects_and_the_log_of_the_failing_container() {
    for print in PRINTERS {
        let text =
            cluster_info(&[&[pod("default", "web")], &[], &[crashing("dns"), pod("kube-system", "well")]], print);
        for text in [text.replace('\n', "\r\n"), text] {
            let read = read_text(&text).unwrap();
            assert_eq!((read.nodes.len(), read.pods.len(), faults(&read)), (1, 3, String::new()));
            assert_eq!((read.logs.len(), last_logged(&read, "dns")), (1, CAUSE));
        }
    }
}

#[test]
fn a_cluster_info_dump_of_some_namespaces_is_a_gap() {
    let [system, default, shop] = ["kube-system", "default", "shop"].map(|namespace| [pod(namespace, "a")]);
    for namespaces in [&[&system[..], &default][..], &[&system, &[]], &[&system, &default, &shop]] {
        for print in PRINTERS {
            for copies in 1..=3 {
                let read = read_text(&cluster_info(namespaces, print).repeat(copies)).unwrap();
                assert!(faults(&read).contains("as without -A"), "{copies} of {namespaces:?}");
            }
        }
    }
}

#[test]
fn what_lies_beside_a_cluster_info_dump_does_not_make_it_whole_unless_it_is_a_list_of_all_pods() {
    let (system, default) = ([pod("kube-system", "a")], [pod("default", "a")]);
    let service = json!({"kind": "Service", "metadata": {"namespace": "shop", "name": "web"}});
    let namespaces = (0..4).map(|name| json!({"kind": "Namespace", "metadata": {"name": name}})).collect();
    for (dumped, beside, is_whole) in [
        (&[&system[..], &default][..], vec![service], false),
        (&[&system, &default, &[]], namespaces, false),
        (&[&system, &default], vec![pod("shop", "a")], false),
        (&[&system, &default], vec![pod("kube-system", "a"), pod("shop", "a")], true),
    ] {
        let text = format!("{}{}", cluster_info(dumped, PRINTERS[0]), list(&beside));
        assert_eq!(read_text(&text).unwrap().gaps.is_empty(), is_whole, "{beside:?}");
    }
}

#[test]
fn a_cluster_info_dump_is_judged_alike_wherever_its_neighbours_stand() {
    let system = [pod("kube-system", "a"), pod("kube-system", "b")];
    let [default, shop, mail] = ["default", "shop", "mail"].map(|namespace| [pod(namespace, "a")]);
    let dump = |namespaces: &[&[Value]]| cluster_info(namespaces, PRINTERS[0]);
    let (whole, part) = (dump(&[&default, &[], &[], &system, &mail, &shop]), dump(&[&system, &default]));
    let printed = |pods: &[Value]| list(pods).to_string();
    let cut = &whole[..whole.find("\"ServiceList\"").and_then(|at| whole[..at].rfind('{')).unwrap()];
    let (all, filtered) =
        (printed(&[&system[..], &default, &mail, &shop].concat()), printed(&[&system[..1], &shop].concat()));
    let (one_of_system, one_of_shop) = (system[0].to_string(), shop[0].to_string());
    let (raw, only_default) = (typed("Pod", "v1", &system).to_string(), dump(&[&default]));
    let cases: [(&[&str], &str); 9] = [
        (&[&whole, &part], ""),
        (&[&whole, &whole], ""),
        (&[&whole, &raw], ""),
        (&[&part, &all], ""),
        (&[&part, &filtered], "only 2 namespaces"),
        (&[&part, &only_default], "only 2 namespaces"),
        (&[&part, &one_of_system, &one_of_shop], "only 2 namespaces"),
        (&[&part, &one_of_system, &printed(&shop)], "only 2 namespaces"),
        (&[cut, &all], "stops short"),
    ];
    for (case, (texts, fault)) in cases.into_iter().enumerate() {
        let mut texts = texts.to_vec();
        for _ in 0..texts.len() {
            texts.rotate_left(1);
            let found = faults(&read_text(&texts.join("\n")).unwrap());
            assert!(found.contains(fault) && found.is_empty() == fault.is_empty(), "case {case}: {found}");
        }
    }
}

#[test]
fn raw_lists_beside_a_cluster_info_dump_neither_hide_a_gap_nor_make_one() {
    let object = |kind, namespace, name| json!({"kind": kind, "metadata": {"namespace": namespace, "name": name}});
    let on = |node: &str, mut pod: Value| {
        pod["spec"]["nodeName"] = node.into();
        pod
    };
    let mut objects = vec![on("a", pod("kube-system", "a")), on("a", pod("shop", "a")), on("b", pod("shop", "b"))];
    objects.extend(["default", "kube-system", "shop"].map(|namespace| object("Service", namespace, "a")));
    objects.extend(["default", "kube-system"].map(|namespace| object("Event", namespace, "a")));
    let kinds = ["Event", "ReplicationController", "Service", "DaemonSet", "Deployment", "ReplicaSet", "Pod"];
    let raw = |kind: &str, namespace: &str| {
        let is_listed =
            |it: &&Value| it["kind"] == kind && (namespace.is_empty() || it["metadata"]["namespace"] == namespace);
        PRINTERS[0](&typed(kind, "v1", &Vec::from_iter(objects.iter().filter(is_listed).cloned())))
    };
    let rows =
        |namespaces: &[&str]| String::from_iter(namespaces.iter().flat_map(|it| kinds.map(|kind| raw(kind, it))));
    let names = ["default", "kube-node-lease", "kube-public", "kube-system", "shop"];
    let (whole, part, of_the_cluster) = (rows(&names), rows(&["kube-system", "default"]), rows(&[""]));
    let cut = rows(&names[..4]) + &String::from_iter(kinds[..3].iter().map(|kind| raw(kind, "shop")));
    let namespaces = list(&names.map(|name| json!({"kind": "Namespace", "metadata": {"name": name}}))).to_string();
    let (system_pods, shop_pods) = (raw("Pod", "kube-system"), raw("Pod", "shop"));
    let without = |dump: &str, kind| dump.replace(&raw(kind, "kube-system"), &raw(kind, "kube-public"));
    let before_its_service = whole.replace(&raw("Service", "shop"), &raw("Service", "kube-public"));
    let (of_four, without_pods) = (rows(&[names[0], names[1], names[3], names[4]]), whole.replace(&shop_pods, ""));
    let cases: [(&[&str], &str); 19] = [
        (&[&whole, &before_its_service, &namespaces], ""),
        (&[&of_four, &of_four, &namespaces], "only 4 namespaces"),
        (&[&system_pods, &raw("Service", "kube-system"), &raw("Service", "default")], "as without -A"),
        (&[&without_pods, &raw("Service", "")], "stops short"),
        (&[&whole, &without(&whole, "Event"), &namespaces], ""),
        (&[&part, &without(&part, "Event")], "as without -A"),
        (&[&of_the_cluster, &of_the_cluster], ""),
        (&[&whole, &of_the_cluster], ""),
        (&[&whole, &raw("Event", "kube-system")], ""),
        (&[&whole, &system_pods, &shop_pods, &namespaces], ""),
        (&[&whole, &part, &namespaces], ""),
        (&[&part, &of_the_cluster], ""),
        (&[&part, &list(&objects[..3]).to_string()], ""),
        (&[&part, &list(&objects[..2]).to_string()], "as without -A"),
        (&[&part, &objects[0].to_string(), &raw("Event", "")], "as without -A"),
        (&[&part, &list(&[objects[0].clone(), objects[5].clone()]).to_string()], "as without -A"),
        (&[&part, &raw("ReplicationController", ""), &raw("Pod", "kube-public")], "as without -A"),
        (&[&cut, &system_pods], "stops short"),
        (&[&cut, &raw("Service", ""), &raw("Event", "")], "stops short"),
    ];
    let nodes = list(&[node("a"), node("b")]);
    for (case, (texts, fault)) in cases.into_iter().enumerate() {
        let mut texts = texts.to_vec();
        for _ in 0..texts.len() {
            texts.rotate_left(1);
            let found = faults(&read_text(&format!("{nodes}\n{}", texts.join("\n"))).unwrap());
            assert!(found.contains(fault) && found.is_empty() == fault.is_empty(), "case {case}: {found}");
        }
    }
}

#[test]
fn raw_lists_of_the_whole_cluster_are_no_cluster_info_dump() {
    let service = |namespace| json!({"kind": "Service", "metadata": {"namespace": namespace, "name": "a"}});
    for services in [&[service("default"), service("kube-system")][..], &[service("default")]] {
        let lists = [
            typed("Node", "v1", &[node("a")]),
            typed("ReplicationController", "v1", &[]),
            typed("Service", "v1", services),
            typed("Pod", "v1", &[pod("kube-system", "a")]),
        ];
        assert_eq!(faults(&read_text(&String::from_iter(lists.iter().map(PRINTERS[0]))).unwrap()), "");
    }
}

#[test]
fn ready_pods_on_nodes_that_the_dump_lacks_are_a_gap_unless_one_node_may_just_have_gone() {
    let on = |node: &str, owner: &str| {
        let mut pod = pod("kube-system", node);
        pod["spec"]["nodeName"] = node.into();
        pod["metadata"]["ownerReferences"] = json!([{"kind": owner, "name": "x", "controller": true}]);
        pod
    };
    for (pods, is_gap) in [
        (vec![on("b", "ReplicaSet")], false),
        (vec![on("b", "DaemonSet")], true),
        (vec![on("b", "Node")], true),
        (vec![on("b", "ReplicaSet"), on("c", "ReplicaSet")], true),
    ] {
        let read = of(&[vec![node("a")], pods].concat());
        assert_eq!((faults(&read).contains("and not the nodes"), !read.nodes.is_complete()), (is_gap, is_gap));
    }
}

#[test]
fn more_pods_may_follow_a_cluster_info_dump() {
    let dump = cluster_info(&[&[pod("default", "web")], &[], &[crashing("dns")]], PRINTERS[0]);
    let read = read_text(&format!("{dump}{}", list(&[pod("default", "late")]))).unwrap();
    assert_eq!((read.pods.len(), faults(&read).as_str()), (3, ""));
}

#[test]
fn a_paragraph_separator_ends_a_line_as_it_does_for_go() {
    let text = "kind: Node\nmetadata:\n  annotations:\n    note: |\n      a\n\u{2029}      b\u{2028}  name: a\n";
    assert!(read_text(text).unwrap().node("a").is_some());
}

#[test]
fn a_carriage_return_alone_ends_a_line_of_yaml() {
    let text = yaml(&list(&[node("a"), pod("kube-system", "dns")])) + &yaml(&list(&[node("b")]));
    let read = read_text(&text.replace('\n', "\r")).unwrap();
    assert_eq!((read.nodes.len(), faults(&read).as_str()), (2, ""));
}

#[test]
fn a_pdb_tells_of_pods_in_a_namespace_that_has_none() {
    let guarding = |pods: usize| {
        let metadata = json!({"namespace": "shop", "name": "web"});
        let pdb = json!({"kind": "PodDisruptionBudget", "metadata": metadata, "status": {"currentHealthy": pods}});
        faults(&of(&[node("a"), pod("kube-system", "dns"), pdb]))
    };
    assert!(guarding(3).contains("has no pods of shop") && guarding(0).is_empty());
}

#[test]
fn the_endpoints_of_one_namespace_do_not_say_that_anothers_service_has_none() {
    let in_shop = json!({"namespace": "shop", "name": "hook"});
    let service = json!({"kind": "Service", "metadata": in_shop, "spec": {"selector": {"app": "hook"}}});
    for kind in ["EndpointSlice", "Endpoints"] {
        for (namespace, ready) in [("default", None), ("shop", Some(0))] {
            let read = of(&[service.clone(), json!({"kind": kind, "metadata": {"namespace": namespace, "name": "b"}})]);
            let found = read.ready_endpoints(&Key::new("shop", "hook"), &read.slices_by_service());
            assert_eq!(found.map(|endpoints| endpoints.len()), ready, "{kind} of {namespace}");
        }
    }
}

#[test]
fn a_string_in_the_wrong_place_is_not_quoted() {
    let mut odd = pod("shop", "web");
    odd["spec"]["containers"][0]["command"] = "run \"hunter2\"".into();
    let why = of(&[odd]).pods.status.undecodable.values().next().unwrap().clone();
    assert!(why.contains("a string, expected") && !why.contains("hunter2"), "{why}");
}

#[test]
fn a_printed_cluster_info_dump_is_a_gap_wherever_a_namespace_is_cut() {
    for print in PRINTERS {
        let (default, system) = ([pod("default", "a")], [pod("kube-system", "a")]);
        let before = cluster_info(&[&default, &[], &system], print).len();
        let whole = cluster_info(&[&default, &[], &system, &[pod("shop", "a"), pod("shop", "b")]], print);
        let last_pods_log = whole.find("==== START logs for container main of pod shop/b").unwrap();
        for (end, _) in whole.match_indices('\n').filter(|(end, _)| (before + 4..=last_pods_log).contains(end)) {
            let is_clean = read_text(&whole[..=end]).is_ok_and(|read| read.gaps.is_empty());
            assert!(!is_clean, "{}", &whole[before..end]);
        }
    }
}

#[test]
fn what_go_prints_without_quotes_is_text() {
    for word in ["12e4567", "1e999", "-1.5E+400", "1_2e4567", "inf", "NaN", "0x1ffffffffffffffffff", "1.2.3", "tRuE"] {
        let node = format!(
            "- kind: Node\n  metadata:\n    labels:\n      commit: {word}\n      {word}: é\n    name: {word}\n"
        );
        let read = read_text(&format!("# é\nitems:\n{node}")).unwrap();
        let labels = &read.node(word).unwrap_or_else(|| panic!("{word}")).metadata.labels;
        assert!(labels.is("commit", word) && labels.is(word, "é"), "{word}: {labels:?}");
    }
}

#[test]
fn a_table_or_a_prompt_among_lists_is_named() {
    let nodes = list(&[node("a")]);
    for (text, line) in [
        (format!("$ kubectl get nodes -o json\n{nodes}"), 1),
        (format!("{nodes}\nNAME READY\ndns 0/1"), 2),
        (format!("{nodes}\nsudo: a password is required"), 2),
        (format!("{{\"message\": \"Unauthorized\"}}\n{nodes}"), 1),
    ] {
        let error = read_text(&text).unwrap_err().to_string();
        assert!(error.contains(&format!("line {line}: it is no Kubernetes object")), "{error}");
    }
}

#[test]
fn what_troubleshoot_has_redacted_is_still_yaml() {
    let text = "- kind: Node\n  metadata:\n    name: a\n  status:\n    addresses:\n    - address: ***HIDDEN***:80\n";
    assert_eq!(read_text(text).unwrap().node("a").unwrap().status.addresses[0].address, "HIDDEN:80");
}

#[test]
fn an_alias_reaches_an_earlier_item() {
    let text = "items:\n- kind: Node\n  metadata: {name: a, labels: &same {a: b}}\n- kind: Node\n  metadata: {name: b, labels: *same}\n";
    assert!(read_text(text).unwrap().node("b").unwrap().metadata.labels.is("a", "b"));
}

#[test]
fn pods_that_a_controller_counts_and_the_dump_lacks_are_a_gap() {
    for (kind, status) in [
        ("ReplicaSet", "replicas"),
        ("StatefulSet", "replicas"),
        ("DaemonSet", "currentNumberScheduled"),
        ("Job", "active"),
    ] {
        let mut owned = pod("kube-system", "web-0");
        owned["metadata"]["ownerReferences"] = json!([{"kind": kind, "name": "web", "controller": true}]);
        let counting = |pods: usize| {
            let metadata = json!({"namespace": "kube-system", "name": "web"});
            faults(&of(&[
                node("a"),
                owned.clone(),
                json!({"kind": kind, "metadata": metadata, "status": {status: pods}}),
            ]))
        };
        assert_eq!(counting(1), "");
        assert!(counting(2).contains(&format!("has 1 of the 2 pods that {kind} kube-system/web counts")));
    }
}

proptest! {
    #[test]
    fn documents_of_any_form_can_be_joined_in_any_order(
        forms in prop::collection::vec((0..9usize, "(---\n|\u{feff}|\n|Warning: old\n|WARNING: skew\n|\\.\\.\\.\n)?"), 1..6),
        batch in 0..900usize,
    ) {
        let (mut text, mut names, mut has_version) = (String::new(), Vec::new(), false);
        for (number, (form, between)) in forms.into_iter().enumerate() {
            let sets = ["a", "b", "c"].map(|name| {
                json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": format!("{number}{name}")}})
            });
            let version = json!({"clientVersion": {"gitVersion": "v1.31.0"}, "serverVersion": {"gitVersion": "v1.30.1"}});
            text += &between;
            text += &match form {
                0 => yaml(&list(&sets)),
                1 => yaml(&typed("ReplicaSet", "apps/v1", &sets)),
                2 => format!("{:#}\n", typed("ReplicaSet", "apps/v1", &sets)),
                3 => format!("{}\n", json!([list(&sets[..1]), list(&sets[1..])])),
                4 => sets.iter().map(yaml).collect(),
                5 => kyaml(&sets),
                6 => format!("kind: List\nitems:\n  {}\n", yaml(&json!(sets)).trim_end().replace('\n', "\n  ")),
                7 => sets.iter().map(|set| format!("{set} ")).collect::<String>() + "\n",
                _ => yaml(&version) + &yaml(&list(&sets)),
            };
            has_version |= form == 8;
            names.extend(sets.map(|set| set["metadata"]["name"].as_str().unwrap().to_owned()));
        }
        let read = in_batches(&text, batch).map_err(|error| TestCaseError::fail(format!("{error}\n{text}")))?;
        prop_assert!(read.replica_sets.keys().map(|key| key.name.as_str()).eq(&names), "{text}");
        prop_assert_eq!(read.server_version.is_some(), has_version);
        prop_assert!(!faults(&read).contains("cut"), "{text}");
    }

    #[test]
    fn a_bad_item_has_its_line_in_whichever_batch_it_is(bad in 0..8usize, batch in 0..900usize, is_flow: bool) {
        let nodes = Vec::from_iter((0..8).map(|number| node(&format!("n{number}"))));
        let text = format!("# saved\n\n{}", if is_flow { kyaml(&nodes) } else { yaml(&list(&nodes)) });
        let name = format!("\"n{bad}\"");
        let line = text.lines().position(|line| line.contains(&name)).unwrap() + 1;
        let error = in_batches(&text.replace(&name, "\"\\q\""), batch).unwrap_err().to_string();
        prop_assert_eq!(error, format!("dump, line {line}: it is not valid YAML"));
    }
}
