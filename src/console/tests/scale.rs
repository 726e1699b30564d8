//! What a large cluster and an idle one cost.

use super::*;
use crate::cluster::ConnectionState;
use crate::model::{Kind, ReadState};

#[test]
fn an_idle_cluster_writes_nothing() {
    let mut console = Harness::new(views::looking());
    let mut painter = Painter::new(Charset::Unicode);
    painter.paint(console.frame());
    for age in [0, 1, 2, 3].map(Duration::from_secs) {
        console.receive(View { link: ConnectionState::Live { age }, ..views::looking() });
        assert_eq!(painter.paint(console.frame()), "");
    }
    console.give(UiInput::Tick(ConnectionState::Live { age: Duration::from_secs(7) }, console.app.facts().now));
    console.sees("live 7s");
}

#[test]
fn every_screen_says_what_is_still_loading() {
    let mut view = views::looking();
    [Kind::Pod, Kind::Event, Kind::Job].into_iter().for_each(|kind| view.snapshot.set_state(kind, ReadState::Loading));
    let mut console = Harness::new(view.clone());
    for screen in ["1", "2", "3", "4"] {
        console.types(screen);
        console.sees("loading pods: 38");
    }
    view.snapshot.set_state(Kind::Pod, ReadState::Live);
    console.show(view);
    console.sees("loading events +1");
    console.show(views::looking());
    assert!(!console.screen().contains("loading"));
}

#[test]
fn facts_are_derived_again_only_from_what_has_changed() {
    let before = views::planned(|_| {});
    let derived = Derived::of(&before, None);
    let kept = |view: &View| {
        let next = Derived::of(view, Some((&before, &derived)));
        let plan_summary =
            next.plan_summary.as_ref().map(Arc::as_ptr) == derived.plan_summary.as_ref().map(Arc::as_ptr);
        [Arc::ptr_eq(&next.fleet, &derived.fleet), Arc::ptr_eq(&next.index, &derived.index), plan_summary]
    };
    let mut changed = before.clone();
    changed.snapshot.remove(Kind::Node, &crate::model::Key::new("", "worker-9"));
    assert_eq!(kept(&before), [true, true, true]);
    assert_eq!(kept(&changed), [false, true, true]);
    assert_eq!(kept(&View { diagnosis: Default::default(), ..before.clone() }), [false, false, true]);
    assert_eq!(kept(&View { proposal: views::planned(|_| {}).proposal, ..before.clone() }), [true, true, false]);
}

#[tokio::test(start_paused = true)]
async fn the_first_diagnosis_is_shown_at_once_and_later_views_are_paced() {
    let undiagnosed = View { diagnosis: Arc::default(), ..views::looking() };
    let (session, views) = tokio::sync::watch::channel(Arc::new(undiagnosed));
    let (sender, mut inputs) = tokio::sync::mpsc::channel(1);
    tokio::spawn(crate::console::feeds::views(views, sender));
    inputs.recv().await.unwrap();

    let mut waits = Vec::new();
    for _ in 0..2 {
        let sent = tokio::time::Instant::now();
        session.send_replace(Arc::new(views::looking()));
        assert!(matches!(inputs.recv().await, Some(UiInput::View(view, _)) if !view.diagnosis.findings.is_empty()));
        waits.push(sent.elapsed());
    }
    assert!(waits[0].is_zero() && waits[1] >= Duration::from_millis(100), "{waits:?}");
}
