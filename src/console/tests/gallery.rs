//! A frame of every screen.

use std::path::Path;

use super::super::DemoIncident;
use super::views::{self, CONTEXT};
use super::*;
use crate::checks::{Finding, Fix, Id, Severity};
use crate::cluster::ConnectionState;
use crate::model::{Kind, ReadState};
use crate::run::{Ending, Ownership, Proposing};

const SMALL: Size = Size::new(80, 24);
const LARGE: Size = Size::new(200, 60);

/// Those that have a second column on a large screen.
const TWO_COLUMNS: [&str; 8] = ["nodes", "findings", "plan", "approval", "working", "journal", "finished", "help"];

fn scenes() -> Vec<(&'static str, View, &'static str)> {
    let mut loading = View { link: ConnectionState::Connecting, diagnosis: Default::default(), ..views::looking() };
    loading.snapshot.set_state(Kind::Pod, ReadState::Loading);
    let link = ConnectionState::Stale { age: Duration::from_secs(75), why: "connection refused".into() };
    let refusal = Finding {
        fix: Fix::advice("Ask for v1.33.4 or later."),
        ..Finding::new(Id::named("downgrade"), Severity::Blocker, "v1.30.2 is older than the API server")
    };
    let refused = View { proposal: Some(Proposing::Refused(refusal.into())), ..views::looking() };
    let asking = views::planned(|proposal| proposal.asks = Some("sudo password for cp-1".into()));
    vec![
        ("nodes", views::looking(), ""),
        ("loading", loading, ""),
        ("stale", View { link, error: Some("the Lease could not be read".into()), ..views::looking() }, ""),
        ("outlandish", views::outlandish(), ""),
        ("node", views::looking(), "j\r"),
        ("pod", views::looking(), "\t\r"),
        ("log", views::looking(), "l/network\r"),
        ("findings", views::looking(), "2"),
        ("version", views::looking(), "u"),
        ("refused", refused, "3"),
        ("plan", views::planned(|_| {}), "3\tq1"),
        ("password", asking, "3phunter2"),
        ("approval", views::approval(2, 1), ""),
        ("commands", views::approval(2, 1), "c"),
        ("ahead", views::approval(2, 0), "a"),
        ("working", views::working(2), ""),
        ("quit", views::working(2), "q"),
        ("hold", views::held(2), ""),
        ("journal", views::held_with_journal(), ""),
        ("record", views::working(2), "\r"),
        ("between-hops", views::between_hops(), "3\t"),
        ("finished", views::ended(Ending::Finished), "4"),
        ("unfinished", views::unfinished(Ownership::Ours), "4"),
        ("banner", views::unfinished(Ownership::Lapsed), ""),
        ("contexts", views::looking(), "C"),
        ("themes", views::looking(), "T"),
        ("help", views::looking(), "?"),
        ("story", views::looking(), "i"),
    ]
}

fn stage(name: &str, view: View, keys: &str, theme: &str, size: Size) -> Harness {
    let incident = DemoIncident { happened: "A worker ran ahead.", way_out: "Upgrade the servers.", fix: None };
    let contexts = vec![CONTEXT.into(), "staging".into()];
    let mut options = Options { contexts, incident: Some(incident).filter(|_| name == "story"), ..Options::default() };
    options.settings.theme = theme.into();
    options.settings.production = name == "outlandish";
    let mut console = Harness::with(view, options);
    console.give(UiInput::Resize(size));
    views::events().into_iter().for_each(|event| console.give(UiInput::Event(event)));
    console.types(keys);
    let line = |n| format!("E0601 01:58:{n:02}.502 main.go:343] failed to set up the pod network: no address range");
    console.give(UiInput::Log(LogUpdate::Lines((0..30).map(|n| line(n).into()).collect())));
    console
}

#[test]
fn every_screen() {
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let _bound = settings.bind_to_scope();
    for (name, view, keys) in scenes() {
        insta::assert_snapshot!(name, stage(name, view.clone(), keys, "default", SMALL).screen());
        if TWO_COLUMNS.contains(&name) {
            insta::assert_snapshot!(format!("{name}-large"), stage(name, view, keys, "default", LARGE).screen());
        }
    }
}

/// `cargo test --lib pictures_of_every_screen -- --ignored`
#[test]
#[ignore = "it writes pictures to look at, in target/pictures"]
fn pictures_of_every_screen() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/pictures");
    std::fs::create_dir_all(&directory).unwrap();
    for (name, view, keys) in scenes() {
        for (theme, size) in ["dark", "light"].into_iter().flat_map(|theme| [(theme, SMALL), (theme, LARGE)]) {
            let bytes = Painter::new(Charset::Unicode).paint(stage(name, view.clone(), keys, theme, size).frame());
            let picture = svg::picture(bytes.as_bytes(), size.width, size.height);
            std::fs::write(directory.join(format!("{theme}-{}-{name}.svg", size.width)), picture).unwrap();
        }
    }
}
