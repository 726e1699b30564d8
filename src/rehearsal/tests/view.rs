//! Evidence that expires: the check of our view, and the kubelets' Leases.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{connected, small};
use crate::cluster::{Cluster, Eviction};
use crate::model::{Key, Kind, Object, Pod};
use crate::rehearsal::testing::TestCluster;

fn pod(name: &str, node: &str) -> Value {
    json!({"kind": "Pod", "metadata": {"namespace": "shop", "name": name}, "spec": {"nodeName": node}})
}

async fn agrees(cluster: &Cluster) -> bool {
    cluster.check_view(&["worker-1".into(), "no-such-node".into()]).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn each_change_that_a_stalled_watch_hides_is_noticed_and_fixed() {
    let (rehearsal, cluster) = connected(small()).await;
    rehearsal.stall_pod_watches(true);
    let changes: [fn(&TestCluster); 3] = [
        |rehearsal| drop(rehearsal.crashloop("worker-1")),
        |rehearsal| rehearsal.apply(pod("new", "worker-1")),
        |rehearsal| rehearsal.remove(Kind::Pod, &Key::new("shop", "new")),
    ];
    for change in changes {
        change(&rehearsal);
        let began = Instant::now();
        assert!(!agrees(&cluster).await);
        assert_eq!(began.elapsed().as_secs(), 2);
        assert!(agrees(&cluster).await && cluster.link().is_live());
        assert!(cluster.snapshot().pods.iter().eq(rehearsal.state().pods.iter()));
    }
}

#[tokio::test(start_paused = true)]
async fn what_does_not_change_the_view_of_these_nodes_is_no_disagreement() {
    let (rehearsal, cluster) = connected(small()).await;
    rehearsal.stall_pod_watches(true);
    rehearsal.apply(pod("elsewhere", "worker-2"));
    let same = rehearsal.state().pods_on("worker-1").next().unwrap().clone();
    rehearsal.shared.act(|simulator| simulator.put(Object::Pod(same)));
    assert!(agrees(&cluster).await);
    assert!(cluster.snapshot().pods.find("shop", "elsewhere").is_none(), "it listed again");
}

#[tokio::test(start_paused = true)]
async fn a_late_watch_of_busy_pods_agrees() {
    let (rehearsal, cluster) = connected(small()).await;
    let busy = rehearsal.clone();
    tokio::spawn(async move {
        for n in 0u32.. {
            busy.stall_pod_watches(n % 70 != 0);
            busy.apply(pod(&format!("job-{n}"), "worker-1"));
            busy.remove(Kind::Pod, &Key::new("shop", format!("job-{}", n.wrapping_sub(3))));
            let key = busy.state().pods_on("worker-1").next().unwrap().metadata.key();
            busy.edit_pod(&key, |pod| pod.metadata.generation += 1);
            sleep(Duration::from_millis(10)).await;
        }
    });
    for _ in 0..10 {
        sleep(Duration::from_millis(130)).await;
        assert!(agrees(&cluster).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_read_that_fails_is_no_answer_either_way() {
    let (rehearsal, cluster) = connected(small()).await;
    rehearsal.refuse("spec.nodeName", 503, 1);
    assert_eq!(cluster.check_view(&["worker-1".into()]).await.unwrap_err().code(), Some(503));
}

async fn evict_web(rehearsal: &TestCluster, cluster: &Cluster) -> Key {
    let pod = rehearsal.state().pods.in_namespace("shop").min_by_key(|pod| pod.is_ready()).unwrap().clone();
    assert_eq!(cluster.evict(&pod.metadata.key(), &pod.metadata.uid).await, Eviction::Accepted);
    sleep(Duration::from_secs(5)).await;
    pod.metadata.key()
}

#[tokio::test(start_paused = true)]
async fn a_dead_kubelet_renews_nothing_and_ends_no_pod() {
    let (rehearsal, cluster) = connected(small()).await;
    rehearsal.set_lease_pace(Duration::from_secs(10));
    let renewals = async || {
        let mut seen = std::collections::BTreeSet::new();
        for _ in 0..=30 {
            seen.insert(cluster.node_heartbeat("worker-1").await.unwrap());
            sleep(Duration::from_secs(1)).await;
        }
        seen.len() - 1
    };
    assert_eq!(renewals().await, 3);
    rehearsal.kill_kubelet("worker-1");
    let evicted = evict_web(&rehearsal, &cluster).await;
    assert_eq!(renewals().await, 0);
    assert!(rehearsal.state().node("worker-1").unwrap().is_ready() && rehearsal.state().pods.get(&evicted).is_some());
    rehearsal.revive_kubelet("worker-1");
    assert!(rehearsal.state().pods.get(&evicted).is_none());
    assert_eq!(renewals().await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_pod_fails_only_under_the_version_that_is_fatal_to_it() {
    let (rehearsal, cluster) = connected(small()).await;
    let failing = || {
        let state = rehearsal.state();
        let failing = state.pods.iter().filter(|pod: &&Pod| !pod.is_ready());
        Vec::from_iter(failing.map(|pod| format!("{} {}", state.workload_of(pod).name, pod.spec.node_name)))
    };
    ["web", "kube-flannel"].into_iter().for_each(|app| rehearsal.fail_on_version(app, "v1.33.5"));
    rehearsal.shared.act(|simulator| simulator.boot("worker-2", Some(&"v1.33.5".parse().unwrap())));
    rehearsal.edit_node("worker-1", |node| node.spec.unschedulable = true);
    evict_web(&rehearsal, &cluster).await;
    assert_eq!(failing(), ["kube-flannel worker-2", "web worker-2"]);

    rehearsal.edit_node("worker-1", |node| node.spec.unschedulable = false);
    rehearsal.edit_node("worker-2", |node| node.spec.unschedulable = true);
    evict_web(&rehearsal, &cluster).await;
    assert_eq!(failing(), ["kube-flannel worker-2"]);
    rehearsal.stop_failing("kube-flannel");
    assert_eq!(failing(), [""; 0]);
}
