//! The watches, on an old server that is then upgraded under them.

use serde_json::{Value, json};

use crate::support::{Cluster, items, objects, seed, wait_until};

const OLDEST: &str = "v1.20.3";
const NEXT: &str = "v1.21.2";

fn findings(cluster: &Cluster, arguments: &[&str]) -> Vec<Value> {
    items(&cluster.operator().run(&[&["check", "-o", "json"], arguments].concat()).json()["findings"]).to_vec()
}

fn crashlooping(name: &str) -> Value {
    let container = json!({"name": "main", "image": "x", "imageID": "", "ready": false, "restartCount": 9,
        "state": {"waiting": {"reason": "CrashLoopBackOff", "message": "back-off \u{1b}[2J\u{202e}"}}});
    let status = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
    objects::merged(objects::pod("kube-system", name, "worker-1"), status)
}

#[test]
#[ignore = "tests/run-more older"]
fn on_older_versions_an_old_server_is_read_in_its_own_versions_and_followed_through_its_upgrade() {
    let plan = |name: &str, concurrency: Value| {
        json!({"apiVersion": "upgrade.cattle.io/v1", "kind": "Plan", "metadata": {"namespace": "up", "name": name},
               "spec": {"concurrency": concurrency}})
    };
    let pdb = json!({"apiVersion": "policy/v1beta1", "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "shop", "name": "of-nothing"}, "spec": {"selector": {}, "maxUnavailable": 0}});
    let web = objects::merged(objects::pod("shop", "web", "worker-1"), json!({"status": {"phase": "Running"}}));
    let mut seeds = vec![objects::worker("worker-1", OLDEST), objects::worker("worker-2", OLDEST), web, pdb];
    seeds.extend([crashlooping("agent"), plan("sound", json!(1)), plan("odd", json!("many"))]);
    // More than one page of a kind that the server does not cache.
    seeds.extend((0..1100).map(|n| {
        json!({"apiVersion": "v1", "kind": "Event", "metadata": {"namespace": "shop", "name": format!("e{n}")},
               "type": if n % 10 == 0 { "Normal" } else { "Warning" }, "involvedObject": {"namespace": "shop"}})
    }));
    seed::shift_to_now(&mut seeds);
    let cluster = Cluster::at(OLDEST).seed(seeds).start();
    let log = [&b"\xff\xfe"[..], &vec![b'x'; 2 << 20], b"\nfatal: no route \x1b]0;title\x07\n"].concat();
    cluster.kubelets.set_log("kube-system/agent", log);

    let live = findings(&cluster, &[]);
    let said = json!(live).to_string();
    assert!(said.contains("fatal: no route") && !said.contains("\\u001b") && !said.contains('\u{202e}'), "{said}");
    let unknown: Vec<_> = live.iter().filter(|finding| finding["severity"] == "unknown").collect();
    assert!(matches!(unknown[..], [only] if only.to_string().contains("odd")), "{unknown:#?}");
    assert!(!said.contains("of-nothing"), "an empty selector of v1beta1 covers no pod");

    let directory = cluster.directory().join("snapshot").display().to_string();
    cluster.operator().run(&["snapshot", &directory]).exits(0);
    let saved = |plural| seed::read_list(format!("{directory}/{plural}.json").as_ref()).len();
    assert_eq!(["events", "plans", "poddisruptionbudgets"].map(saved), [990, 1, 1]);
    let gist = |findings: &[Value]| findings.iter().map(|it| json!([it["id"], it["objects"]])).collect::<Vec<_>>();
    assert_eq!(gist(&findings(&cluster, &["--from", &directory])), gist(&live));

    let operator = cluster.operator();
    let console = operator.terminal(&[]);
    console.wait_for("kube-system/agent");
    cluster.kill_api();
    console.wait_for("stale");
    let before = cluster.audit().len();
    cluster.start_api(NEXT);
    cluster.api.delete("/api/v1/namespaces/kube-system/pods/agent?gracePeriodSeconds=0");
    console.wait_until("the new server, live, without the pod", |screen| {
        screen.contains(NEXT) && !screen.contains("stale") && !screen.contains("kube-system/agent")
    });
    let watches =
        |path: &str| cluster.audit()[before..].iter().any(|it| it.verb == "watch" && it.uri.starts_with(path));
    wait_until("a watch of what is newly served", || watches("/apis/discovery.k8s.io/v1/"));
    let served = cluster.audit().split_off(before).into_iter().filter(|it| it.verb == "list" && it.status == 200);
    // A page of one only counts them.
    let pod_lists = served.filter(|it| it.resource == "pods" && !it.uri.contains("?limit=1&")).count();
    assert!(pod_lists <= 2, "the pods were listed {pod_lists} times");
}
