//! A Lease that is damaged or deleted, and what the journal and the marks still tell.

use serde_json::{Value, json};

use super::operator::*;
use crate::cluster::{ApiPath, WatchOptions};
use crate::model::{Text, kured};
use crate::rehearsal::testing::{StepScript, TestCluster};
use crate::run::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Deleted,
    Annotations,
    Record,
}

const MISHAPS: [Mishap; 3] = [Mishap::Deleted, Mishap::Annotations, Mishap::Record];

async fn suffer(cluster: &TestCluster, mishap: Mishap) {
    let connection = cluster.connect(WatchOptions::default());
    let annotations = match mishap {
        Mishap::Deleted => return connection.delete(&ApiPath::run_lease(), &Value::Null).await.unwrap(),
        Mishap::Annotations => json!({"upkeel.io/run": "{\"ru", "upkeel.io/record": null}),
        Mishap::Record => json!({"upkeel.io/record": "{\"id"}),
    };
    connection.merge_patch(&ApiPath::run_lease(), &json!({"metadata": {"annotations": annotations}})).await.unwrap();
}

fn ownership(operator: &Operator) -> Option<Ownership> {
    operator.view().unfinished.as_ref().map(|run| run.ownership)
}

fn typed() -> String {
    "rehearsal".into()
}

async fn held_on_a_failed_step(cluster: &TestCluster) -> Operator {
    cluster.script("worker-1", StepScript::Fail(1));
    let mut operator = Operator::armed(cluster, brisk()).await;
    operator.hold().await;
    operator
}

async fn paused_after_one(cluster: &TestCluster) -> Operator {
    let mut settings = brisk();
    settings.policy.scope.skip = vec!["worker-2".into()];
    let mut operator = Operator::armed(cluster, settings).await;
    assert!(matches!(operator.ending().await, Ending::Paused(_)));
    operator.quit().await;
    operator
}

#[tokio::test(start_paused = true)]
async fn a_live_holder_writes_its_lease_anew_and_nobody_gets_in_meanwhile() {
    for mishap in MISHAPS {
        let cluster = start(workers_to_do(2));
        let mut first = held_on_a_failed_step(&cluster).await;
        let mut second = Operator::new(&cluster, brisk()).await;
        suffer(&cluster, mishap).await;
        says(&second.refused(Command::Abandon { typed: typed() }).await, &["holds this cluster"]);
        pass(10).await;
        says(&second.view().unfinished.as_ref().unwrap().doing, &["held"]);
        first.answer(Answer::Retry { typed: String::new() }).await;
        assert_eq!(first.ending().await, Ending::Finished, "{mishap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_journal_is_enough_to_resume_a_held_run_at_once_or_later() {
    for (mishap, later) in MISHAPS.into_iter().flat_map(|mishap| [(mishap, 0), (mishap, 40)]) {
        let cluster = start(workers_to_do(2));
        let mut operator = held_on_a_failed_step(&cluster).await;
        operator.quit().await;
        suffer(&cluster, mishap).await;
        pass(later).await;
        let mut operator = Operator::at(operator.home.clone(), &cluster, brisk(), false).await;
        assert_eq!(ownership(&operator), Some(Ownership::Ours), "{mishap:?} {later}");
        operator.resume().await;
        operator.hold().await;
        operator.answer(Answer::Retry { typed: String::new() }).await;
        assert_eq!(operator.ending().await, Ending::Finished);
    }
}

#[tokio::test(start_paused = true)]
async fn the_journal_is_enough_to_resume_a_paused_run_that_has_no_marks() {
    for mishap in MISHAPS {
        let cluster = start(workers_to_do(2));
        let home = paused_after_one(&cluster).await.home;
        suffer(&cluster, mishap).await;
        assert!(marked(&cluster.state()).is_empty());
        let mut operator = Operator::at(home, &cluster, brisk(), false).await;
        operator.resume().await;
        assert_eq!((operator.ending().await, cluster.acts().len()), (Ending::Finished, 2), "{mishap:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_another_operator_has_ended_is_not_offered_again() {
    for was_paused in [true, false] {
        let cluster = start(workers_to_do(2));
        let mut first =
            if was_paused { paused_after_one(&cluster).await } else { held_on_a_failed_step(&cluster).await };
        if !was_paused {
            first.quit().await;
        }
        pass(40).await;
        let mut second = Operator::new(&cluster, brisk()).await;
        second
            .send(if was_paused { Command::Resume { typed: typed() } } else { Command::Abandon { typed: typed() } })
            .await;
        assert!(second.ending().await.is_success());
        assert_eq!(ownership(&Operator::at(first.home, &cluster, brisk(), false).await), None);
    }
}

#[tokio::test(start_paused = true)]
async fn with_only_its_marks_left_a_run_can_be_abandoned_or_replaced() {
    for (mishap, abandon) in MISHAPS.into_iter().flat_map(|mishap| [(mishap, true), (mishap, false)]) {
        let cluster = start(workers_to_do(2));
        held_on_a_failed_step(&cluster).await.quit().await;
        suffer(&cluster, mishap).await;
        pass(40).await;
        let mut second = Operator::new(&cluster, brisk()).await;
        assert_eq!(ownership(&second), Some(Ownership::MarksOnly), "{mishap:?}");
        says(&second.view().unfinished.as_ref().unwrap().doing, &["worker-1 cordoned"]);
        says(&second.refused(Command::Resume { typed: typed() }).await, &["record is gone"]);
        if abandon {
            assert_eq!(second.send(Command::Abandon { typed: typed() }).await.error, None);
        } else {
            second.propose(NEW).await;
            second.arm().await;
        }
        assert_eq!(second.ending().await, if abandon { Ending::Abandoned } else { Ending::Finished });
        assert!(marked(&cluster.state()).is_empty() && cluster.state().leases.is_empty());
        assert_eq!(ownership(&second.restart().await), None);
    }
}

#[tokio::test(start_paused = true)]
async fn kureds_lock_alone_shows_a_run_and_is_given_back() {
    let cluster = start(workers_to_do(1).daemon_set("kube-system", "kured", "kured:1", &[]));
    let set = || cluster.state().daemon_sets.find("kube-system", "kured").unwrap().clone();
    let patch = kured::patch(&set(), Some(&Text::new("20260601-020000-00aa")), cluster.state().now).unwrap();
    let path = &ApiPath::collection(crate::model::Kind::DaemonSet, "kube-system").join("kured");
    cluster.connect(WatchOptions::default()).merge_patch(path, &patch).await.unwrap();
    let mut operator = Operator::new(&cluster, brisk()).await;
    assert_eq!(operator.view().unfinished.as_ref().unwrap().id, "20260601-020000-00aa");
    operator.send(Command::Abandon { typed: typed() }).await;
    assert_eq!((operator.ending().await, kured::is_marked(&set())), (Ending::Abandoned, false));
}

#[tokio::test(start_paused = true)]
async fn a_journal_does_not_override_a_rival_whose_lease_is_damaged() {
    for mishap in MISHAPS {
        let cluster = start(workers_to_do(2));
        let home = paused_after_one(&cluster).await.home;
        let mut second = Operator::new(&cluster, brisk()).await;
        second.resume().await;
        second.approval().await;
        suffer(&cluster, mishap).await;
        let mut first = Operator::at(home, &cluster, brisk(), false).await;
        says(&first.refused(Command::Resume { typed: typed() }).await, &["holds this cluster"]);
        assert_eq!(second.ending().await, Ending::Finished, "{mishap:?}");
    }
}
