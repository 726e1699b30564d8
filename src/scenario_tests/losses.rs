//! Pods that an eviction harms though they have a controller.

use serde_json::json;

use super::operator::*;
use crate::plan::Loss;
use crate::run::*;

#[tokio::test(start_paused = true)]
async fn a_protected_pod_is_asked_about_unless_a_flag_agrees_and_is_named_in_the_journal_either_way() {
    for evict_protected in [false, true] {
        let job = json!({"kind": "Job", "metadata": {"namespace": "shop", "name": "etl"}, "spec": {"backoffLimit": 0}});
        let pod = json!({"kind": "Pod", "spec": {"nodeName": "worker-1", "containers": [{"name": "etl"}]}, "metadata": {
            "namespace": "shop", "name": "etl-x2k", "ownerReferences": [{"kind": "Job", "name": "etl", "controller": true}],
            "annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
        }});
        let (cluster, mut settings) = (start(workers_to_do(1).with(job).with(pod)), brisk());
        settings.policy.evict_protected = evict_protected;
        let mut operator = Operator::armed(&cluster, settings).await;
        let both = [Loss::JobLastTry, Loss::NotSafeToEvict];
        let asked: Vec<Loss> = operator.approval().await.consents.iter().map(|consent| consent.loss).collect();
        assert_eq!(asked, if evict_protected { &[][..] } else { &both });
        assert_eq!(operator.ending().await, Ending::Finished);
        let (_, events) = history(operator.home.path(), None, None).unwrap();
        let evicted = EventKind::Evicted {
            pod: crate::model::Key::new("shop", "etl-x2k"),
            losses: both.into(),
            takes_down: None,
        };
        assert!(events.iter().any(|event| event.what == evicted), "{}", operator.log());
    }
}

#[tokio::test(start_paused = true)]
async fn a_loss_whose_eviction_was_never_answered_is_in_the_history_as_not_verified() {
    let pod = json!({"kind": "Pod", "metadata": {"namespace": "shop", "name": "bare"},
        "spec": {"nodeName": "worker-1", "containers": [{"name": "main"}]}});
    let unconfirmed = |operator: &Operator| {
        let (_, events) = history(operator.home.path(), None, None).unwrap();
        events.iter().any(|event| event.to_string().contains("shop/bare was asked for and never confirmed"))
    };
    for is_killed in [true, false] {
        let cluster = start(workers_to_do(1).with(pod.clone()));
        cluster.delay("/eviction", seconds(8));
        let mut operator = Operator::armed(&cluster, brisk()).await;
        operator.approve().await;
        if is_killed {
            pass(5).await;
            operator = operator.restart().await;
        } else {
            assert_eq!(operator.ending().await, Ending::Finished);
        }
        assert_eq!(unconfirmed(&operator), is_killed, "{}", operator.log());
    }
}
