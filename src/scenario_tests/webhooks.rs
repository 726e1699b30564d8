//! Writes that an admission webhook slows down.

use tokio::time::Instant;

use super::operator::*;
use crate::cluster::{Eviction, WatchOptions};
use crate::model::Mark;

#[tokio::test(start_paused = true)]
async fn a_write_outlasts_the_slowest_webhook_and_a_timeout_points_at_one() {
    let cluster = start(workers_to_do(2).app("shop", "web", &["worker-1", "worker-2"]));
    let (connection, run) = (cluster.connect(WatchOptions::default()), "run".into());
    let pod = cluster.state().pods.get(&pod_of(&cluster.state(), "web")).unwrap().metadata.clone();
    for delay in [100, 31] {
        ["PATCH /api/v1/nodes", "/eviction"].into_iter().for_each(|write| cluster.delay(write, seconds(delay)));
        let cordon = connection.set_mark("worker-1", Mark::Cordon, Some(&run)).await;
        let eviction = connection.evict(&pod.key(), &pod.uid).await;
        if delay == 31 {
            assert_eq!((cordon, eviction), (Ok(()), Eviction::Accepted));
        } else {
            says(&format!("{cordon:?}"), &["no answer", "admission webhook"]);
            says(&format!("{eviction:?}"), &["no answer", "admission webhook"]);
        }
    }
    cluster.refuse("PATCH /api/v1/nodes", 504, 1);
    says(&format!("{:?}", connection.set_mark("worker-1", Mark::Cordon, None).await), &["504", "admission webhook"]);

    cluster.delay("/leases/upkeel", seconds(100));
    let (lease, began) = (&crate::cluster::ApiPath::run_lease(), Instant::now());
    assert!(connection.get(lease).await.is_err() && connection.replace(lease, &serde_json::json!({})).await.is_err());
    assert_eq!(began.elapsed().as_secs(), 2 * 15);
}

#[tokio::test(start_paused = true)]
async fn a_slow_cordon_gets_past_a_busy_kubelet_and_a_slow_taint_drops_no_other() {
    let cluster = start(workers_to_do(1));
    cluster.delay("PATCH /api/v1/nodes", seconds(12));
    let busy = cluster.clone();
    tokio::spawn(async move {
        for beat in 0.. {
            let taint = crate::model::Taint::new(&format!("beat-{beat}"), "PreferNoSchedule");
            busy.edit_node("worker-1", |node| {
                node.spec.taints = node.spec.taints.iter().cloned().chain([taint]).collect()
            });
            pass(10).await;
        }
    });
    let (connection, run) = (cluster.connect(WatchOptions::default()), "run".into());
    assert_eq!(connection.set_mark("worker-1", Mark::Cordon, Some(&run)).await, Ok(()));
    assert_eq!(cordoned(&cluster.state()), ["worker-1"]);
    assert_eq!(connection.set_mark("worker-1", Mark::Avoid, Some(&run)).await.unwrap_err().code(), Some(409));
}
