//! A frame of every screen, small and large, with 6 nodes and with 500.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;

use super::super::DemoIncident;
use super::super::lookups::Found;
use super::site::{self, Site};
use super::views::{self, CONTEXT};
use super::*;
use crate::checks::tests::builder::ClusterBuilder;
use crate::checks::{CheckInputs, Diagnosis, Finding, Fix, Id, Severity, diagnose};
use crate::cluster::ConnectionState;
use crate::model::{Event, Kind, ReadState};
use crate::run::{Ending, Ownership, Proposing};

const SIZES: [Size; 2] = [Size::new(80, 24), Size::new(200, 50)];
const THEMES: [&str; 2] = ["dark", "light"];

/// With its name, and the keys that lead to it.
type Scene = (&'static str, fn(&Site) -> View, &'static str);

const SCENES: &[Scene] = &[
    ("nodes", looking, ""),
    ("preview", looking, "j"),
    ("pools", looking, "bjjmj"),
    ("behind", looking, "/behind\rj"),
    ("two-versions", |site| View { run: None, armed: None, ..site.second_server(true) }, ""),
    ("loading", loading, ""),
    ("stale", stale, ""),
    ("outlandish", Site::outlandish, ""),
    ("node", looking, "j\r"),
    ("pod", looking, "\t\r"),
    ("log", looking, "l/network\r"),
    ("findings", looking, "2"),
    ("fixes", with_a_strict_pdb, "f"),
    ("add-ons", with_add_ons, "5j"),
    ("add-on", with_add_ons, "5\r"),
    ("plan-add-ons", with_add_ons, "3"),
    ("version", looking, "u"),
    ("refused", refused, "3"),
    ("plan", |site| site.planned(|_| {}), "3\tq1"),
    ("plan-order", |site| site.planned(|_| {}), "3G"),
    ("plan-search", |site| site.planned(|_| {}), "3/wiki\r"),
    ("plan-armed", Site::working, "3G"),
    ("password", |site| site.planned(|it| it.asks = Some("sudo password for cp-1".into())), "3phunter2"),
    ("approval", Site::approval, ""),
    ("approval-server", |site| site.second_server(false), ""),
    ("commands", Site::approval, "c"),
    ("ahead", Site::approval, "a"),
    ("exemptions", Site::with_exemptions, "E"),
    ("record", Site::approval, "H"),
    ("draining", Site::draining, ""),
    ("working", Site::working, ""),
    ("quit", Site::working, "q"),
    ("hold", Site::held, ""),
    ("hold-pods", Site::held, "P"),
    ("hold-kubelet", Site::held, "K"),
    ("journal", Site::held_with_journal, ""),
    ("between-hops", Site::between_hops, "3\t"),
    ("finished", |site| site.ended(Ending::Finished), "4"),
    ("unfinished", |site| site.unfinished(Ownership::Ours), "4"),
    ("banner", |site| site.unfinished(Ownership::Lapsed), ""),
    ("contexts", looking, "C"),
    ("themes", looking, "T"),
    ("help", looking, "?"),
    ("story", looking, "i"),
];

fn looking(site: &Site) -> View {
    site.view.clone()
}

fn with_add_ons(site: &Site) -> View {
    let images = [
        "quay.io/cilium/cilium:v1.18.1",
        "quay.io/strimzi/operator:0.44.0",
        "quay.io/jetstack/cert-manager-controller:v1.19.1",
        "registry.k8s.io/ingress-nginx/controller:v1.14.0",
        "docker.io/traefik:v3.5.2",
    ];
    let add = |cluster: ClusterBuilder, (index, image)| cluster.program(&format!("platform/part-{index}"), image);
    let add_ons = images.into_iter().enumerate().fold(ClusterBuilder::new(), add).to("v1.34.3").diagnosis().add_ons;
    let view = site.planned(|_| {});
    View { diagnosis: Diagnosis { add_ons, ..Diagnosis::clone(&view.diagnosis) }.into(), ..view }
}

fn with_a_strict_pdb(site: &Site) -> View {
    let mut view = site.planned(|_| {});
    let mut pdb = view.snapshot.pdbs.find("shop", "web").unwrap().clone();
    (pdb.spec.min_available, pdb.spec.max_unavailable) = (None, serde_json::from_str("0").unwrap());
    (pdb.status.desired_healthy, pdb.status.disruptions_allowed) = (pdb.status.expected_pods, 0);
    view.snapshot.apply(crate::model::Object::PodDisruptionBudget(pdb));
    let diagnosis = diagnose(&view.snapshot, CheckInputs::in_place(&Default::default(), None));
    View { diagnosis: diagnosis.into(), ..view }
}

fn loading(site: &Site) -> View {
    let mut view = View { link: ConnectionState::Connecting, diagnosis: Default::default(), ..looking(site) };
    view.snapshot.set_state(Kind::Pod, ReadState::Loading);
    view
}

fn stale(site: &Site) -> View {
    let link = ConnectionState::Stale { age: Duration::from_secs(75), why: "connection refused".into() };
    View { link, error: Some("the Lease could not be read".into()), ..looking(site) }
}

fn refused(site: &Site) -> View {
    let refusal = Finding {
        fix: Fix::advice("Ask for v1.34.3 or later."),
        ..Finding::new(Id::named("downgrade"), Severity::Blocker, "v1.30.2 is older than the API server")
    };
    View { proposal: Some(Proposing::Refused(refusal.into())), ..looking(site) }
}

fn stage((name, view, keys): &Scene, site: &Site, size: Size) -> Harness {
    let incident = DemoIncident { happened: "A worker ran ahead.", way_out: "Upgrade the servers." };
    let contexts = vec![CONTEXT.into(), "staging".into()];
    let mut options = Options { contexts, incident: Some(incident).filter(|_| *name == "story"), ..Options::default() };
    options.settings.production = *name == "outlandish";
    let mut console = Harness::with(view(site), options);
    console.give(UiInput::Resize(size));
    views::events().into_iter().for_each(|event| console.give(UiInput::Event(event)));
    console.frame();
    console.types(keys);
    console.let_a_key_count();
    let line = |n| format!("E0601 01:58:{n:02}.502 main.go:343] failed to set up the pod network: no address range");
    console.give(UiInput::Log(LogUpdate::Lines((0..30).map(|n| line(n).into()).collect())));
    let now = console.app.facts().now;
    let event = |r#type: &str, reason: &str, message: &str, age| Event {
        r#type: r#type.into(),
        reason: reason.into(),
        message: message.into(),
        last_timestamp: Some(now - Duration::from_secs(age)),
        ..Event::default()
    };
    for effect in std::mem::take(&mut console.effects) {
        if let UiEffect::LookUp(Lookup::Events(object)) = effect {
            let pulled = event("Normal", "Pulled", "Container image is already present on the machine", 95);
            let events = [pulled, event("Warning", "BackOff", "Back-off restarting failed container", 20)];
            let found = Found::Events(Ok(events.into_iter().filter(|_| object.kind == "Pod").collect()));
            console.give(UiInput::Found(Lookup::Events(object), found, Duration::ZERO));
        }
    }
    console
}

fn stagings(scene: &Scene) -> impl Iterator<Item = (usize, Size, Harness)> {
    let sites = [&*site::SMALL, &*site::LARGE].into_iter();
    let each = sites.flat_map(|site| SIZES.map(|size| (site, size)));
    each.map(|(site, size)| (site.view.snapshot.nodes.len(), size, stage(scene, site, size)))
}

fn in_theme(console: &mut Harness, theme: &str, depth: Depth) -> Buffer {
    console.app.use_theme(Themes::load(None, depth).get(theme).unwrap());
    console.frame()
}

fn text(frame: &Buffer) -> String {
    frame.content.iter().map(|cell| cell.symbol()).collect()
}

/// Each row's colours, folded into a few characters, so that a snapshot changes when a colour does.
fn inks(frame: &Buffer) -> String {
    let digest = |row: &[ratatui::buffer::Cell]| {
        let runs = row.chunk_by(|a, b| a.style() == b.style()).map(|run| format!("{:?}{}", run[0].style(), run.len()));
        crate::model::text::hex(&<sha2::Sha256 as sha2::Digest>::digest(String::from_iter(runs))[..1])
    };
    frame.content.chunks(frame.area.width.into()).map(digest).collect()
}

#[test]
fn every_screen() {
    let mut settings = insta::Settings::clone_current();
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    let _bound = settings.bind_to_scope();
    for scene in SCENES {
        let mut frames = String::new();
        for (nodes, size, mut console) in stagings(scene) {
            writeln!(frames, "{nodes} nodes at {size}\n{}", console.screen()).unwrap();
            for theme in THEMES {
                writeln!(frames, "{theme}: {}", inks(&in_theme(&mut console, theme, Depth::True))).unwrap();
            }
            frames.push('\n');
        }
        insta::assert_snapshot!(scene.0, frames);
    }
}

#[test]
fn no_theme_loses_a_word_or_a_sign_and_neither_does_having_no_colour_or_no_unicode() {
    let themes = [Depth::True, Depth::None].map(|depth| Themes::load(None, depth));
    for scene in SCENES.iter().filter(|(name, ..)| *name != "outlandish") {
        let mut console = stage(scene, &site::SMALL, SIZES[0]);
        let mut texts = BTreeSet::new();
        for theme in themes.iter().flat_map(|all| all.names().into_iter().map(|name| all.get(&name).unwrap())) {
            console.app.use_theme(theme);
            let frame = console.frame();
            let is_invisible =
                |cell: &&ratatui::buffer::Cell| cell.fg == cell.bg && cell.fg != ratatui::style::Color::Reset;
            assert_eq!(frame.content.iter().find(is_invisible), None, "{}", scene.0);
            texts.insert(text(&frame));
        }
        let [text] = &Vec::from_iter(texts)[..] else { panic!("{} differs between themes", scene.0) };
        let is_lost = |letter: &char| *letter != '?' && Charset::Ascii.printable(&letter.to_string()) == "?";
        assert_eq!(text.chars().find(is_lost), None, "{}", scene.0);
    }
}

/// `cargo test --lib pictures_of_every_screen -- --ignored`
#[test]
#[ignore = "it writes pictures to look at, in target/pictures"]
fn pictures_of_every_screen() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/pictures");
    std::fs::create_dir_all(&directory).unwrap();
    for scene in SCENES {
        for (nodes, size, mut console) in stagings(scene) {
            for theme in THEMES {
                let bytes = Painter::new(Charset::Unicode).paint(in_theme(&mut console, theme, Depth::True));
                let picture = svg::picture(bytes.as_bytes(), size.width, size.height);
                std::fs::write(directory.join(format!("{}-{nodes}-{}-{theme}.svg", scene.0, size.width)), picture)
                    .unwrap();
            }
        }
    }
}
