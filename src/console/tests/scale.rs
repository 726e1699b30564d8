//! What a large cluster and an idle one cost.

use super::*;
use crate::cluster::Link;
use crate::model::{Kind, ReadState};

#[test]
fn an_idle_cluster_writes_nothing() {
    let mut desk = Desk::new(views::looking());
    let mut painter = Painter::new(Charset::Unicode);
    painter.paint(desk.frame());
    for age in [0, 1, 2, 3].map(Duration::from_secs) {
        desk.receive(View { link: Link::Live { age }, ..views::looking() });
        assert_eq!(painter.paint(desk.frame()), "");
    }
    desk.give(Input::Tick(Link::Live { age: Duration::from_secs(7) }, desk.app.now));
    desk.sees("live 7s");
}

#[test]
fn every_screen_says_what_is_still_loading() {
    let mut view = views::looking();
    [Kind::Pod, Kind::Event, Kind::Job].into_iter().for_each(|kind| view.snapshot.set_state(kind, ReadState::Loading));
    let mut desk = Desk::new(view.clone());
    for screen in ["1", "2", "3", "4"] {
        desk.types(screen);
        desk.sees("loading pods: 38");
    }
    view.snapshot.set_state(Kind::Pod, ReadState::Live);
    desk.show(view);
    desk.sees("loading events +1");
    desk.show(views::looking());
    assert!(!desk.screen().contains("loading"));
}

#[test]
fn a_digest_is_made_again_only_of_what_has_changed() {
    let before = views::planned(|_| {});
    let digest = Digest::of(&before, None);
    let kept = |view: &View| {
        let next = Digest::of(view, Some((&before, &digest)));
        let outline = next.outline.as_ref().map(Arc::as_ptr) == digest.outline.as_ref().map(Arc::as_ptr);
        [Arc::ptr_eq(&next.fleet, &digest.fleet), Arc::ptr_eq(&next.index, &digest.index), outline]
    };
    let mut changed = before.clone();
    changed.snapshot.remove(Kind::Node, &crate::model::Key::new("", "worker-9"));
    assert_eq!(kept(&before), [true, true, true]);
    assert_eq!(kept(&changed), [false, true, true]);
    assert_eq!(kept(&View { diagnosis: Default::default(), ..before.clone() }), [false, false, true]);
    assert_eq!(kept(&View { proposal: views::planned(|_| {}).proposal, ..before.clone() }), [true, true, false]);
}
