//! A busy cluster in which nothing is wrong.

use std::time::Duration;

use serde_json::json;

use super::scene::{
    collect_orphans, let_pods_age, meanwhile, on_each_worker, on_the_server, pods_of, scale, take_away, unattended,
    with_workers,
};
use crate::support::objects::{self, slow_to_start, with_pod};
use crate::support::{Cluster, Fault, NEW, On, key_of, path_of};

#[test]
fn heavy_harmless_churn_does_not_hold_a_run() {
    finishes_under_churn(std::env::var("UPKEEL_TEST_SEED").map_or(1, |seed| seed.parse().unwrap()));
}

#[test]
#[ignore = "tests/run-more long"]
fn heavy_harmless_churn_holds_none_of_twenty_runs() {
    let seeds = std::sync::Mutex::new(1..=20);
    let next = || seeds.lock().unwrap().next();
    let fails = |seed: &u64| std::panic::catch_unwind(|| finishes_under_churn(*seed)).is_err();
    let failed: Vec<u64> = std::thread::scope(|scope| {
        let lanes = [(); 4].map(|()| scope.spawn(|| std::iter::from_fn(next).filter(fails).collect::<Vec<_>>()));
        lanes.into_iter().flat_map(|lane| lane.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

fn finishes_under_churn(seed: u64) {
    let cluster = with_workers(3);
    cluster.deploy(&on_each_worker("kube-system", "proxy"));
    cluster.deploy(&slow_to_start(on_each_worker("edge", "ingress"), 1.0));
    for app in ["web", "api"] {
        cluster.deploy(&slow_to_start(objects::deployment("shop", app, 4), 1.0));
    }
    cluster.protect(&objects::pdb("shop", "api", json!({"maxUnavailable": 1})));
    cluster.deploy(&on_the_server(objects::deployment("shop", "search", 3)));
    cluster.kubelets.fail("batch/", Fault::Exit(0), On::EveryNode);
    let_pods_age(&cluster, 5);
    let (observer, operator, step) = (cluster.observe(), cluster.operator(), cluster.kubelets.upgrade_command());

    let mut running = operator.spawn(&unattended(&step, "5s", &["--verify-timeout", "2m", "--drain-timeout", "2m"]));
    running.wait_for("armed");
    cluster.kubelets.fail(&key_of(&pods_of(&cluster, "search")[0]), Fault::Flapping, On::EveryNode);
    let mut churn = Churn { cluster: &cluster, random: fastrand::Rng::with_seed(seed), spot: None, log: Vec::new() };
    let ended = meanwhile(Duration::from_millis(1500), || churn.act(), || running.finish());

    assert_eq!(ended.code, Some(0), "seed {seed}:\n{}\n{}", ended.output(), churn.log.join("\n"));
    assert_eq!(cluster.kubelets.stepped(), ["worker-1", "worker-2", "worker-3"], "seed {seed}");
    assert_eq!(observer.most_cordoned().len(), 1, "seed {seed}");
    println!("seed {seed}: finished through {} changes", churn.log.len());
}

struct Churn<'a> {
    cluster: &'a Cluster,
    random: fastrand::Rng,
    spot: Option<String>,
    log: Vec<String>,
}

impl Churn<'_> {
    fn act(&mut self) {
        let (cluster, serial) = (self.cluster, self.log.len());
        let app = if self.random.bool() { "web" } else { "api" };
        let done = match self.random.u8(..10) {
            0 | 1 => {
                let revision = json!({"metadata": {"annotations": {"revision": serial.to_string()}}});
                cluster.api.patch(&path_of(&objects::deployment("shop", app, 0)), &with_pod(json!({}), revision));
                format!("rolled {app} out")
            }
            2..=4 => {
                let replicas = self.random.usize(2..=7);
                scale(cluster, app, replicas);
                format!("scaled {app} to {replicas}")
            }
            5 | 6 => {
                let pod = objects::deployment("batch", "report", 1)["spec"]["template"].clone();
                let job = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": pod},
                                 "metadata": {"namespace": "batch", "name": format!("report-{serial}")}});
                let job = slow_to_start(job, self.random.f64() * 5.0);
                cluster.api.create(&with_pod(job, json!({"spec": {"restartPolicy": "Never"}})));
                "started a Job".into()
            }
            7 => match self.spot.take() {
                Some(spot) => {
                    take_away(cluster, &spot);
                    format!("deleted {spot}")
                }
                None => {
                    let spot = self.spot.insert(format!("spot-{serial}"));
                    cluster.kubelets.join(objects::worker(spot, NEW));
                    format!("joined {spot}")
                }
            },
            _ => {
                collect_orphans(cluster);
                "collected the pods of deleted nodes".into()
            }
        };
        self.log.push(format!("{} {done}", crate::support::now()));
    }
}
