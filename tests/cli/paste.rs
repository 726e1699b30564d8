//! Every fix is pasted into bash, in each form that it is printed in.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::support::{Case, Operator, Running, files_under, items, text};

const STUBBED: [&str; 4] = ["kubectl", "upkeel", "grep", "cut"];
const READING_VERBS: [&str; 7] = ["get", "describe", "logs", "version", "api-resources", "status", "history"];

/// The calls that it makes, a word to each element. Any other program is not found, which fails the test.
fn paste(fix: &str) -> Vec<Vec<String>> {
    let operator = Operator::new();
    for name in STUBBED {
        let stub = format!("#!/bin/bash\nIFS=$'\\t'; echo \"{name}\t$*\" >>\"$HOME/calls\"\n");
        std::fs::set_permissions(operator.write(&format!("bin/{name}"), stub), PermissionsExt::from_mode(0o755))
            .unwrap();
    }
    // With history expansion, as at a prompt.
    let script = operator.write("paste", format!("PATH=$HOME/bin; set -e -o pipefail -o history -H\n{fix}\n"));
    let pasted = Running::start(operator.other_command("/bin/bash", &[script.to_str().unwrap()])).finish();
    assert_eq!(pasted.output(), "", "{fix}");
    pasted.exits(0);
    for (path, _) in files_under(operator.home()) {
        let is_expected = ["/calls", "/paste", ".json"].iter().any(|end| path.ends_with(end)) || path.contains("/bin/");
        assert!(is_expected, "{path} came of:\n{fix}");
    }
    let calls = std::fs::read_to_string(operator.home().join("calls")).unwrap_or_default();
    calls.lines().map(|call| call.split('\t').map(String::from).collect()).collect()
}

fn fixes_in_each_form(arguments: &[&str]) -> Vec<String> {
    let run = |command: &[&str]| Operator::new().run(&[command, arguments].concat());
    let findings = run(&["check", "-o", "json"]).json()["findings"].clone();
    let mut fixes =
        Vec::from_iter(items(&findings).iter().map(|it| text(&it["fix"]).to_owned()).filter(|it| !it.is_empty()));
    let printed = run(&["check"]).stdout;
    let blocks =
        Vec::from_iter(printed.split(" fix:\n").skip(1).map(|rest| rest.split("\n\n").next().unwrap().to_owned()));
    assert_eq!(blocks.len(), fixes.len());
    fixes.extend(blocks);
    let ticket = run(&["plan", "-o", "markdown"]).stdout;
    fixes.extend(ticket.split("```sh\n").skip(1).map(|rest| rest.split("\n```").next().unwrap().to_owned()));
    fixes
}

fn next_minor(case: &Case) -> String {
    format!("1.{}", case.server_version().split('.').nth(1).unwrap().parse::<u32>().unwrap() + 1)
}

#[test]
fn every_fix_of_every_case_runs_only_its_commands_and_changes_nothing_after_a_reading() {
    let (mut seen, mut changes) = (std::collections::BTreeSet::new(), 0);
    for case in Case::all() {
        let fixes = fixes_in_each_form(&["--from", case.directory().to_str().unwrap(), "--to", &next_minor(&case)]);
        for fix in fixes.into_iter().filter(|fix| seen.insert(fix.clone())) {
            let calls = paste(&fix);
            assert!(!calls.concat().iter().any(|word| word.contains("preserveUnknownFields")), "it prunes: {fix}");
            let reads = |call: &Vec<String>| {
                call[0] != "kubectl" || call.iter().any(|word| READING_VERBS.contains(&word.as_str()))
            };
            // A pipeline that reads in order to write is one command.
            let is_pipeline = fix.lines().any(|line| !line.trim().starts_with('#') && line.contains("| kubectl"));
            assert!(is_pipeline || calls.iter().map(reads).is_sorted(), "{}: {fix}", case.name);
            if !calls.iter().all(reads) {
                assert!(fix.contains("# This makes a change:"), "{}: {fix}", case.name);
                changes += 1;
            }
        }
    }
    assert!(seen.len() > 50 && changes > 5, "{} fixes, {changes} with a change", seen.len());
}

#[test]
fn names_stay_words_whatever_a_dump_has_in_them() {
    const NASTY: &str = "x'; rm -r \"$HOME\" `id` $(id) !! >out <in\nid #\\";
    fn spoil(value: &mut Value) {
        match value {
            Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| match field {
                Value::String(name) if ["name", "nodeName", "message", "image"].contains(&key.as_str()) => {
                    *name += NASTY
                }
                field => spoil(field),
            }),
            Value::Array(all) => all.iter_mut().for_each(spoil),
            _ => {}
        }
    }
    let mut whole = 0;
    for case in Case::all() {
        let mut objects: Value =
            serde_json::from_slice(&std::fs::read(case.directory().join("objects.json")).unwrap()).unwrap();
        spoil(&mut objects);
        let operator = Operator::new();
        let (file, version) =
            (operator.write("objects.json", objects.to_string()), case.directory().join("version.json"));
        let arguments = [
            "check",
            "-o",
            "json",
            "--to",
            &next_minor(&case),
            "--from",
            file.to_str().unwrap(),
            version.to_str().unwrap(),
        ];
        let report = operator.run(&arguments).json();
        let fixes = Vec::from_iter(items(&report["findings"]).iter().map(|finding| text(&finding["fix"])));
        whole +=
            paste(&fixes.join("\n")).concat().iter().filter(|word| word.contains(&NASTY.replace('\n', " "))).count();
    }
    assert!(whole > 10, "{whole}");
}
