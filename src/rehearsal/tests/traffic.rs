//! The traffic probe against the rehearsal server, in paused time.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::{connected, small};
use crate::cluster::{Cluster, read_files, write_files};
use crate::model::{Key, Kind, ProbeOutcome, ProbeSpec, TrafficCheck, TrafficResult};
use crate::rehearsal::testing::{ApiState, TestCluster};

const PATIENCE: Duration = Duration::from_secs(25);

fn spec() -> ProbeSpec {
    let (node, peer) = ("worker-1".into(), Some("worker-2".into()));
    ProbeSpec { id: "t".into(), node, peer, image: "busybox:1.37.0".into(), patience: PATIENCE }
}

fn ran(message: &str) -> ProbeOutcome {
    ProbeOutcome::Ran(TrafficResult::parse(message).unwrap())
}

/// Runs a probe, with `meanwhile` this many milliseconds into it. It must keep its time and leave no pod.
async fn probe(
    rehearsal: &TestCluster,
    cluster: &Cluster,
    at: u64,
    meanwhile: impl FnOnce(),
) -> (ProbeOutcome, Duration) {
    let probing = async {
        let began = Instant::now();
        (cluster.probe_traffic(&spec()).await, began.elapsed())
    };
    let ((outcome, took), ()) = tokio::join!(probing, async {
        sleep(Duration::from_millis(at)).await;
        meanwhile();
    });
    assert!(took <= PATIENCE + Duration::from_millis(2), "{took:?}");
    rehearsal.set_api(ApiState::Up);
    sleep(Duration::from_secs(40)).await;
    assert!(rehearsal.state().probes.is_empty());
    (outcome, took)
}

fn probe_pod(name: &str, labels: Value) -> Value {
    json!({"kind": "Pod", "metadata": {"namespace": "default", "name": name, "labels": labels},
        "spec": {"nodeName": "worker-1"}})
}

#[tokio::test(start_paused = true)]
async fn a_healthy_probe_is_quick_and_deletes_its_own_pods_by_uid() {
    let own = json!({"kind": "Namespace", "metadata": {"name": "upkeel-probe"}});
    for (sample, namespace) in [(small(), "default"), (small().with(own), "upkeel-probe")] {
        let (rehearsal, cluster) = connected(sample).await;
        rehearsal.stall_pod_watches(true);
        let (outcome, took) = probe(&rehearsal, &cluster, 0, || {}).await;
        assert_eq!(outcome, ran("dns=ok service=ok pod=ok"));
        assert!(took < Duration::from_secs(1));
        let writes = rehearsal.writes();
        assert_eq!(Vec::from_iter(writes.iter().map(|write| &*write.method)), ["POST", "POST", "DELETE", "DELETE"]);
        assert!(writes.iter().all(|write| write.path.starts_with(&format!("/api/v1/namespaces/{namespace}/pods"))));
        assert_eq!([0, 1].map(|n| writes[n].body["spec"]["nodeName"].clone()), ["worker-2", "worker-1"]);
        let is_pinned = |body: &Value| body["preconditions"]["uid"].is_string() && body["gracePeriodSeconds"] == 0;
        assert!(writes[2..].iter().all(|write| is_pinned(&write.body)));
    }
}

#[tokio::test(start_paused = true)]
async fn broken_traffic_fails_and_a_lost_peer_does_not() {
    let (rehearsal, cluster) = connected(small()).await;
    rehearsal.break_traffic("worker-1", &[TrafficCheck::Dns, TrafficCheck::Pod]);
    assert_eq!(probe(&rehearsal, &cluster, 0, || {}).await.0, ran("dns=failed service=ok pod=failed"));
    rehearsal.break_traffic("worker-1", &[]);

    let vanish = || rehearsal.remove(Kind::Pod, &Key::new("default", spec().peer_name()));
    assert_eq!(probe(&rehearsal, &cluster, 250, vanish).await.0, ran("dns=ok service=ok"));
    rehearsal.kill_kubelet("worker-2");
    assert_eq!(probe(&rehearsal, &cluster, 0, || {}).await.0, ran("dns=ok service=ok"));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_never_starts_is_explained_as_well_as_is_known() {
    let (rehearsal, cluster) = connected(small()).await;
    rehearsal.silence_probes();
    assert_eq!(probe(&rehearsal, &cluster, 0, || {}).await.0, ProbeOutcome::NotStarted("no answer in 25s".into()));
    let event = json!({"kind": "Event", "metadata": {"namespace": "default", "name": "e"}, "type": "Warning",
        "involvedObject": {"kind": "Pod", "namespace": "default", "name": spec().client_name()},
        "reason": "FailedCreatePodSandBox", "message": "no CNI"});
    let (outcome, _) = probe(&rehearsal, &cluster, 12_000, || rehearsal.apply(event)).await;
    assert_eq!(outcome, ProbeOutcome::NotStarted("FailedCreatePodSandBox: no CNI".into()));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_told_at_once_and_a_lost_answer_is_made_up_for() {
    let (rehearsal, cluster) = connected(small()).await;
    rehearsal.refuse("POST /api/v1/namespaces/default/pods", 403, 2);
    let (outcome, took) = probe(&rehearsal, &cluster, 0, || {}).await;
    assert_eq!((outcome, took.as_millis()), (ProbeOutcome::Refused("refused by the test (HTTP 403)".into()), 0));
    rehearsal.lose_answer("POST /api/v1/namespaces/default/pods");
    rehearsal.refuse("DELETE", 503, 2);
    assert_eq!(probe(&rehearsal, &cluster, 0, || {}).await.0, ran("dns=ok service=ok pod=ok"));
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_no_verdict_on_the_node() {
    for (outage, at) in [ApiState::Refusing, ApiState::Hanging].into_iter().flat_map(|it| [(it, 50), (it, 250)]) {
        let (rehearsal, cluster) = connected(small()).await;
        let (outcome, _) = probe(&rehearsal, &cluster, at, || rehearsal.set_api(outage)).await;
        assert!(matches!(outcome, ProbeOutcome::Interrupted(_)), "{outage:?} at {at}: {outcome:?}");
    }
    let (rehearsal, cluster) = connected(small()).await;
    rehearsal.break_traffic("worker-1", &[TrafficCheck::Service]);
    rehearsal.refuse("GET /api/v1/namespaces/default/pods/upkeel-probe-t-client", 503, 3);
    assert!(matches!(probe(&rehearsal, &cluster, 0, || {}).await.0, ProbeOutcome::Interrupted(_)));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_given_up_removes_its_pods() {
    let (rehearsal, cluster) = connected(small()).await;
    timeout(Duration::from_millis(300), cluster.probe_traffic(&spec())).await.unwrap_err();
    assert_eq!(rehearsal.state().probes.len(), 2);
    sleep(Duration::from_secs(1)).await;
    assert!(rehearsal.state().probes.is_empty());
}

#[tokio::test(start_paused = true)]
async fn probes_are_kept_apart_in_lists_watches_and_files() {
    let label = json!({"upkeel.io/probe": "a"});
    let sample = small().with(probe_pod("upkeel-probe-a", label.clone())).with(probe_pod("other", label.clone()));
    let (rehearsal, cluster) = connected(sample.with(probe_pod("upkeel-probe-b", json!({})))).await;
    let names = |snapshot: crate::model::Snapshot| {
        let pods = snapshot.pods_on("worker-1").filter(|pod| pod.metadata.namespace == "default");
        let pods = Vec::from_iter(pods.map(|pod| pod.metadata.name.as_str())).join(" ");
        format!("{pods} | {}", Vec::from_iter(snapshot.probes.keys().map(|key| key.name.as_str())).join(" "))
    };
    assert_eq!(names(cluster.snapshot()), "other upkeel-probe-b | upkeel-probe-a");
    let directory = tempfile::tempdir().unwrap();
    write_files(&cluster.snapshot(), directory.path()).unwrap();
    assert_eq!(names(read_files(&[directory.path().into()], &[]).unwrap()), names(cluster.snapshot()));

    rehearsal.apply(probe_pod("upkeel-probe-a", json!({})));
    rehearsal.apply(probe_pod("upkeel-probe-b", label));
    sleep(Duration::from_secs(1)).await;
    assert_eq!(names(cluster.snapshot()), "other upkeel-probe-a | upkeel-probe-b");

    let key = Key::new("default", "upkeel-probe-b");
    cluster.remove_probe(&key, "another").await.unwrap();
    assert_eq!(rehearsal.state().probes.len(), 1);
    rehearsal.set_api(ApiState::Refusing);
    rehearsal.remove(Kind::Pod, &key);
    rehearsal.forget_history();
    rehearsal.set_api(ApiState::Up);
    sleep(Duration::from_secs(10)).await;
    assert_eq!(names(cluster.snapshot()), "other upkeel-probe-a | ");
}

#[tokio::test(start_paused = true)]
async fn the_calls_can_run_in_tasks_of_their_own() {
    let (_rehearsal, cluster) = connected(small()).await;
    let task = async move { (cluster.probe_traffic(&spec()).await, cluster.check_view(&[spec().node]).await) };
    assert_eq!(tokio::spawn(task).await.unwrap(), (ran("dns=ok service=ok pod=ok"), Ok(true)));
}
