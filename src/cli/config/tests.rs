use super::*;

fn file(text: &str) -> ConfigFile {
    ConfigFile { path: Some("/etc/upkeel/config.toml".into()), layers: parse::layers(text).unwrap() }
}

#[test]
fn a_whole_name_beats_a_pattern_which_beats_the_top_level() {
    let file = file(
        "run = { soak = '1s', drain-timeout = '1s', step-timeout = '1s' }
             contexts.prod-eu.run = { soak = '3s' }
             contexts.'prod-*'.run = { soak = '2s', drain-timeout = '2s' }",
    );
    let seconds = |context| {
        let run = file.for_context(context).unwrap().run;
        [run.soak, run.drain_timeout, run.step_timeout].map(|duration| duration.as_secs())
    };
    assert_eq!(seconds(Some("prod-eu")), [3, 2, 1]);
    assert_eq!(seconds(Some("prod-us")), [2, 2, 1]);
    assert_eq!(seconds(Some("staging")), [1, 1, 1]);
    assert_eq!(seconds(None), [1, 1, 1]);
}

#[test]
fn paths_start_at_the_file() {
    let text = "drivers = { ssh-config = 'ssh/prod', ssh.hosts.artifacts = 'store.test', kops.terraform = '/out' }";
    let drivers = json!(file(text).for_context(None).unwrap().drivers);
    assert_eq!(drivers["ssh"]["hosts"]["artifacts"], "store.test");
    assert_eq!(drivers["ssh-config"], "/etc/upkeel/ssh/prod");
    assert_eq!(drivers["kops"]["terraform"], "/out");
}

#[test]
fn the_probe_is_switched_by_a_word_or_a_boolean() {
    use crate::run::ProbeMode::{Off, On};
    for (value, mode) in [("'on'", On), ("true", On), ("'off'", Off), ("false", Off)] {
        assert_eq!(file(&format!("run.probe = {value}")).for_context(None).unwrap().run.probe, mode);
    }
    for bad in ["run.probe = 'no'", "run.probe-image = ''", "run.probe-image = 'busy box'"] {
        assert!(parse::layers(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_resumed_run_takes_edits_and_keeps_its_first_flags() {
    let settings = |text| file(text).for_context(None).unwrap().settings();
    let mut stored = settings("run = { soak = '1m', step-timeout = '1m', outage-timeout = '1m' }");
    stored.policy.soak = Duration::from_secs(5);
    let policy = with_edits(stored, settings("run = { soak = '1m', step-timeout = '2m' }")).unwrap().policy;
    assert_eq!((policy.soak.as_secs(), policy.step_timeout.as_secs()), (5, 120));
    assert_eq!(policy.outage_timeout, RunPolicy::default().outage_timeout);
}

#[test]
fn the_example_changes_nothing_and_is_valid_with_every_line_switched_on() {
    assert_eq!(json!(file(EXAMPLE).for_context(Some("prod")).unwrap()), json!(Config::default()));
    let config = file(&switched_on()).for_context(Some("prod-eu")).unwrap();
    assert!(config.read_only && config.warnings.is_empty());
}

fn switched_on() -> String {
    let lines =
        EXAMPLE.lines().map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n")
}

/// The defaults show no key of a table in a list, or of a hook. The complaint about an unknown one names them.
fn keys_under(header: &str) -> Vec<String> {
    let fault = parse::layers(&format!("{header}\nzzzzzzzz = 1")).unwrap_err().to_string();
    fault.split_once("The keys here are ").unwrap().1.split(", ").map(String::from).collect()
}

#[test]
fn the_example_and_the_manual_have_every_key() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/config.md")).unwrap();
    let section = |title: &str| manual.split("\n## ").find(|section| section.starts_with(title)).unwrap_or_default();
    let example = file(&switched_on());
    let mut missing = Vec::new();
    for (mut path, _) in leaves(&settable(&Config::default())) {
        // The actions are the key table's to list.
        path.truncate(if path.starts_with(&["console".into(), "keys".into()]) { 2 } else { 3 });
        let (title, key) = match &path[..] {
            [key] => ("Top level".to_owned(), key.clone()),
            _ => (format!("`[{}]`", path[0]), path[1..].join(".")),
        };
        if !section(&title).contains(&format!("`{key}`")) {
            missing.push(format!("the manual lacks {}", path.join(".")));
        }
        if example.layers.iter().all(|layer| !layer.lines.contains_key(&path)) {
            missing.push(format!("the example lacks {}", path.join(".")));
        }
    }
    for (title, header, path) in [
        ("`[checks]`", "[[checks.waivers]]", "checks.waivers"),
        ("`[checks]`", "[[checks.storage]]", "checks.storage"),
        ("`[drivers]`", "[drivers.hooks.after-drain]", "drivers.hooks.after-drain"),
    ] {
        for key in keys_under(header) {
            let is_shown = example.layers[0].lines.keys().any(|set| set.join(".") == format!("{path}.{key}"));
            if !is_shown || !section(title).contains(&format!("`{key}`")) {
                missing.push(format!("the example or the manual lacks {path}.{key}"));
            }
        }
    }
    assert_eq!(missing, [""; 0]);
}

#[test]
fn what_is_shown_reads_back_the_same() {
    let first = file("[[checks.waivers]]\nid = 'x'\nreason = 'why'\nuntil = 2027-01-31\n[run]\nsoak = '90s'");
    let shown = first.explain(None).unwrap();
    assert_eq!(json!(file(&shown).for_context(None).unwrap()), json!(first.for_context(None).unwrap()), "{shown}");
}
