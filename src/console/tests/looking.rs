//! What the console shows of versions, nodes and pools, and how it cuts text.

use serde_json::json;

use super::site::{CAUSE, LARGE, SMALL};
use super::*;
use crate::model::{Kind, Object, Text};
use crate::rehearsal::testing::Sample;
use crate::run::Amendment;

fn row(console: &mut Harness, with: &str) -> String {
    let screen = console.screen();
    screen.lines().find(|row| row.contains(with)).unwrap_or_else(|| panic!("no {with:?} on\n{screen}")).into()
}

/// The screen's words, as if nothing were wrapped or boxed.
fn prose(console: &mut Harness) -> String {
    Vec::from_iter(console.screen().split(|c: char| c.is_whitespace() || c == '│').filter(|word| !word.is_empty()))
        .join(" ")
}

#[test]
fn the_quorum_is_on_every_screen_while_the_control_plane_is_on_two_versions() {
    for (is_a_member_down, quorum, without) in [
        (false, "etcd 3/3", "2/3 without this node: quorum holds"),
        (true, "▲ etcd 2/3", "✖ 1/3 without this node: no quorum"),
    ] {
        let mut console = Harness::new(SMALL.second_server(is_a_member_down));
        console.sees(without);
        for size in [Size::new(40, 12), Size::new(80, 24), Size::new(200, 50)] {
            console.give(UiInput::Resize(size));
            for key in ["1", "2", "3", "4", "?"] {
                console.types(key);
                assert!(console.screen().lines().next().unwrap().contains(quorum), "{}", console.screen());
            }
        }
    }
}

#[test]
fn nodes_that_are_behind_have_their_own_shape_and_the_grid_says_how_much_skew_is_used() {
    let mut console = Harness::new(LARGE.view.clone());
    assert!(
        row(&mut console, "kubelet ").contains("v1.33.4 ×124")
            && row(&mut console, "kubelet ").contains("1 minor behind, 3 allowed")
    );
    console.sees("□ 124 a minor behind");
    assert!(row(&mut console, "124/124 ready").contains("behind by 1 minor  batch, gpu"));
    console.give(UiInput::Resize(Size::new(200, 50)));
    // The legend has one of each.
    assert_eq!(["□", "■"].map(|shape| console.screen().matches(shape).count() - 1), [124, 375]);
}

#[test]
fn the_preview_follows_the_cursor_and_lies_right_below_the_list() {
    for size in [Size::new(80, 24), Size::new(200, 50)] {
        let mut console = Harness::new(SMALL.view.clone());
        console.give(UiInput::Resize(size));
        console.go_to("worker-3");
        let rows = Vec::from_iter(console.screen().lines().map(String::from));
        let at = |text: &str| rows.iter().position(|row| row.contains(text)).unwrap();
        assert!(at("SubnetManager") - at("│›") < 12, "{}", console.screen());
        console.go_to("worker-1");
        // Its DaemonSets' two pods and three applications request 100m each, and `search` 700m, of four cores.
        assert!(row(&mut console, "Requested").contains(" 30% of 4"), "{}", console.screen());
        console.sees("shop/wiki: only replica");
    }
}

#[test]
fn a_forecast_is_made_once_for_a_cluster_that_does_not_change() {
    let mut console = Harness::new(SMALL.view.clone());
    console.forecasts = false;
    console.types("j");
    console.sees("Forecasting…");
    let mut asked = |view: View| {
        console.show(view);
        let Some(UiEffect::LookUp(lookup)) = console.effects.pop_if(|it| matches!(it, UiEffect::LookUp(_))) else {
            return false;
        };
        console.give(UiInput::Found(lookup.clone(), lookups::forecast(&lookup, &SMALL.view), Duration::ZERO));
        true
    };
    let mut view = SMALL.view.clone();
    assert!(asked(view.clone()));
    view.snapshot.now += Duration::from_secs(600);
    assert!(!asked(view.clone()));
    view.snapshot.remove(Kind::Node, &crate::model::Key::new("", "worker-1"));
    assert!(asked(view));
}

#[test]
fn a_pool_is_grouped_filtered_and_selected_for_a_plan() {
    let mut console =
        Harness::with(LARGE.view.clone(), Options { target: "1.34.3".parse().ok(), ..Options::default() });
    console.types("b");
    console.go_to("gpu");
    assert!(row(&mut console, "gpu ").contains("24/24 ready"));
    console.types("m");
    console.sees("[u] upgrade the 24 selected");
    console.types("\x1b/pool=gpu zone=zone-a\rm");
    console.sees("8 selected");
    console.types("u");
    let [Command::Propose(_), Command::Amend(Amendment::LeaveOut(out, true))] = &console.sent()[..] else { panic!() };
    let is_in = |node: &&crate::model::Node| !out.contains(node.name()) && !node.name().starts_with("cp-");
    let places = Vec::from_iter(
        LARGE.view.snapshot.nodes.iter().filter(is_in).map(|it| (it.pool().cloned(), it.zone().cloned())),
    );
    assert_eq!(places, vec![(Some("gpu".into()), Some("zone-a".into())); 8]);
}

#[test]
fn the_system_kernel_and_runtime_show_as_the_width_allows() {
    let mut console = Harness::new(SMALL.view.clone());
    assert!(row(&mut console, "worker-1 ").contains("batch") && !row(&mut console, "worker-1 ").contains("containerd"));
    console.give(UiInput::Resize(Size::new(120, 40)));
    assert!(
        ["Ubuntu 24.04.3", "6.8.0", "containerd 2.1.4"].iter().all(|it| row(&mut console, "worker-1 ").contains(it))
    );
}

#[test]
fn long_names_keep_what_tells_them_apart() {
    for (view, keys) in [(LARGE.view.clone(), "/behind\r"), (LARGE.working(), ""), (LARGE.planned(|_| {}), "3/batch\r")]
    {
        let mut console = Harness::new(view);
        console.types(keys);
        let screen = console.screen();
        let listed = screen.lines().filter(|row| row.starts_with('│') && row.find("ip-10").is_some_and(|at| at < 24));
        let names = Vec::from_iter(listed.filter_map(|row| row.split(' ').find(|word| word.starts_with("ip-10"))));
        assert!(names.len() >= 2 && std::collections::BTreeSet::from_iter(&names).len() == names.len(), "{screen}");
    }
}

#[test]
fn a_cause_is_whole_where_there_is_room_and_otherwise_ends_in_an_ellipsis() {
    let mut console = Harness::new(SMALL.view.clone());
    assert!(prose(&mut console).contains(CAUSE), "{}", console.screen());
    let mut view = SMALL.view.clone();
    Arc::make_mut(&mut view.diagnosis).failing_pods[0].error_line = Some(Text::new("word ".repeat(400)));
    console.show(view);
    assert!(console.screen().lines().rfind(|row| row.contains("word")).unwrap().contains('…'));
}

#[test]
fn the_progress_line_leaves_out_whole_what_does_not_fit() {
    for width in 40..120 {
        let mut console = Harness::new(LARGE.working());
        console.give(UiInput::Resize(Size::new(width, 12)));
        let line = row(&mut console, "4/124 nodes");
        assert!(line.contains("Pauses") && line.contains("04:58") && !line.contains('…'), "{line}");
    }
}

#[test]
fn a_large_paste_is_not_echoed_whole() {
    let mut console = Harness::new(SMALL.view.clone());
    console.types("u");
    console.give(UiInput::Paste("lorem ipsum ".repeat(1000), console.clock));
    console.types("\r");
    assert!(prose(&mut console).contains("…` is not a Kubernetes version: write it as"), "{}", console.screen());
    assert!(console.screen().matches("lorem").count() < 15);
}

#[test]
fn the_quorum_of_old_data_is_in_the_past_tense() {
    let mut view = SMALL.view.clone();
    let mut node = view.snapshot.node("cp-3").unwrap().clone();
    node.status.conditions = Default::default();
    view.snapshot.apply(Object::Node(node));
    let mut console = Harness::new(view.clone());
    console.sees("etcd 2/3 up, can lose none, cp-3 down");
    console.show(View {
        link: crate::cluster::ConnectionState::Stale { age: Duration::from_secs(9), why: "".into() },
        ..view
    });
    assert!(console.screen().contains("etcd was 2/3") && !console.screen().contains("can lose"));
}

fn view_of(sample: Sample) -> View {
    super::views::of(sample.build().unwrap(), Vec::new())
}

#[test]
fn a_quorum_that_rests_on_unseen_members_is_not_called_sound() {
    let mut view = SMALL.second_server(false);
    for n in 1..=3 {
        view.snapshot.remove(Kind::Pod, &crate::model::Key::new("kube-system", format!("etcd-cp-{n}")));
        let mut node = view.snapshot.node(&format!("cp-{n}")).unwrap().clone();
        let labels = json!({"node-role.kubernetes.io/control-plane": "", "node-role.kubernetes.io/etcd": "true"});
        node.metadata.labels = serde_json::from_value(labels).unwrap();
        view.snapshot.apply(Object::Node(node));
    }
    let mut console = Harness::new(view);
    console.sees("etcd 3/3? 3 unseen");
    console.sees("2/3 without this node: quorum rests on unseen members");
}

#[test]
fn a_learner_is_no_part_of_the_quorum() {
    let learner = json!({"type": "EtcdIsVoter", "status": "False", "reason": "MemberIsLearner"});
    let conditions = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}, learner]}});
    let mut console = Harness::new(view_of(Sample::kubeadm(4, 1, "v1.33.4").patch("Node", "cp-4", conditions)));
    console.sees("etcd 3/3 up, can lose 1, cp-4 has no vote");
}

#[test]
fn an_api_server_that_is_down_and_a_proxy_that_is_ahead_of_one_show_in_the_grid() {
    let mut view = SMALL.second_server(false);
    let pod = |view: &View, node: &str, name| view.snapshot.component_on(node, name).unwrap().clone();
    let mut server = pod(&view, "cp-3", "kube-apiserver");
    server.status.conditions = Default::default();
    view.snapshot.apply(Object::Pod(server));
    for node in ["cp-1", "worker-1"] {
        view.snapshot.apply(Object::Pod(pod(&SMALL.view, node, "kube-proxy")));
    }
    let mut console = Harness::new(view);
    console.sees("v1.34.3 ×1  ✖ 1 not ready");
    console.types("1");
    assert!(row(&mut console, "API server").contains("✖ 1 not ready"));
    assert!(row(&mut console, "kube-proxy ").contains("✖ 1 ahead"));
}

#[test]
fn a_pool_is_matched_by_its_whole_name_and_a_patch_counts_as_behind() {
    let pool = |name| json!({"metadata": {"labels": {"pool": name}}});
    let sample = Sample::kubeadm(1, 2, "v1.33.4").kubelet("worker-2", "v1.33.1");
    let view = view_of(sample.patch("Node", "worker-1", pool("web")).patch("Node", "worker-2", pool("web-db")));
    for (filter, shown) in [("pool=web", [true, false]), ("web", [true, true]), ("behind", [false, true])] {
        let mut console = Harness::new(view.clone());
        console.types(&format!("/{filter}\r"));
        assert_eq!(["worker-1", "worker-2"].map(|node| console.screen().contains(node)), shown, "{filter}");
    }
}

#[test]
fn an_open_plan_follows_the_selection() {
    let mut console = Harness::new(SMALL.view.clone());
    console.show(SMALL.planned(|_| {}));
    console.go_to("worker-1");
    console.types("m");
    let leave = |names: &[&str], out| Command::Amend(Amendment::LeaveOut(names.iter().map(Text::new).collect(), out));
    assert_eq!(console.sent(), [leave(&["worker-2", "worker-3"], true), leave(&["worker-1"], false)]);
    console.types("\x1b");
    assert_eq!(console.sent(), [leave(&[], true), leave(&["worker-1", "worker-2", "worker-3"], false)]);
}
