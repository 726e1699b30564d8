//! The examples in the README and docs/ are true.

use std::path::Path;

use crate::support::{Operator, Running, files_under};
use crate::with_snapshot;

fn pages() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = files_under(&root.join("docs"));
    pages.extend(std::fs::read(root.join("README.md")).map(|readme| ("README.md".to_owned(), readme)));
    pages.retain(|(name, _)| name.ends_with(".md"));
    pages.into_iter().map(|(name, page)| (name, String::from_utf8(page).unwrap())).collect()
}

/// Each fenced block of this language, with its page.
fn blocks(language: &str) -> Vec<(String, String)> {
    let mut blocks = Vec::new();
    for (name, page) in pages() {
        let fenced = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        blocks.extend(fenced.filter(|(tag, _)| *tag == language).map(|(_, text)| (name.clone(), text.to_owned())));
    }
    blocks
}

/// Someone with upkeel installed, no kubeconfig, and the files that the examples name.
fn reader() -> Operator {
    let operator = with_snapshot(Vec::new());
    let home = operator.home().to_owned();
    for (name, target) in [("prod-eu", "cluster"), ("releases", "cluster"), ("nodes.json", "cluster/objects.json")] {
        std::os::unix::fs::symlink(target, home.join(name)).unwrap();
    }
    operator.write("pods.yaml", "kind: List\nitems: []\n");
    let packing = operator.other_command("tar", &["-czf", "support-bundle.tar.gz", "cluster"]);
    Running::start(packing).finish().exits(0);
    std::fs::create_dir(home.join("bin")).unwrap();
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_upkeel"), home.join("bin/upkeel")).unwrap();
    // `--until 05:00` is refused in the hours after it, so the reader lives where it is now 22:00.
    let hour = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 % 24;
    let operator = operator.env("TZ", format!("NIGHT{}", i64::try_from((hour + 14) % 24).unwrap() - 12));
    operator.env("PATH", format!("{}/bin:{}", home.display(), std::env::var("PATH").unwrap()))
}

#[track_caller]
fn opens_the_console(operator: &Operator, arguments: &[&str]) {
    let mut console = operator.terminal(arguments);
    console.wait_for("1 Nodes");
    console.send("q");
    assert_eq!(console.exit_code(), 0, "{arguments:?}");
}

/// A command that needs a cluster must get as far as asking for one. Other programs' lines are not run.
#[test]
fn every_command_runs_or_lacks_only_a_cluster() {
    let (mut ran, mut consoles) = (0, 0);
    for (page, block) in blocks("sh") {
        let operator = reader();
        for line in block.replace("\\\n", " ").lines() {
            let line = line.replace("cargo run --", "upkeel");
            if !["upkeel", "mkdir -p ~/.local/", "ln -s \"$(command -v upkeel)\""]
                .iter()
                .any(|start| line.starts_with(start))
            {
                continue;
            }
            let finished = Running::start(operator.other_command("sh", &["-c", &line])).finish();
            if finished.stderr.contains("needs a terminal") {
                let words = shlex::split(&line).unwrap();
                opens_the_console(&operator, &words.iter().skip(1).map(String::as_str).collect::<Vec<_>>());
                consoles += 1;
            } else if !["upkeel: no kubeconfig", "upkeel: no run"].iter().any(|lack| finished.stderr.starts_with(lack))
            {
                assert!(
                    matches!(finished.code, Some(0 | 1)) && finished.stderr.is_empty(),
                    "{page}: {line}\n{}",
                    finished.stderr
                );
                ran += 1;
            }
        }
    }
    assert!(ran > 0 && consoles > 0);
}

#[test]
fn every_command_and_flag_in_the_prose_exists() {
    let operator = Operator::new();
    let mut commands = std::collections::BTreeSet::new();
    for (_, page) in pages() {
        let spans = page.split("```").step_by(2).flat_map(|prose| prose.split('`').skip(1).step_by(2));
        commands.extend(spans.filter_map(|span| span.strip_prefix("upkeel ")).map(String::from));
    }
    assert!(!commands.is_empty());
    for command in commands {
        let action = command.split_whitespace().next().filter(|word| !word.starts_with('-'));
        let help = operator.run(&action.into_iter().chain(["--help"]).collect::<Vec<_>>()).exits(0).stdout;
        for flag in command.split_whitespace().filter(|word| word.starts_with("--")) {
            assert!(help.split_whitespace().any(|word| word == flag), "upkeel {command}");
        }
    }
}

#[test]
fn every_theme_example_opens() {
    let examples = blocks("toml theme");
    assert!(!examples.is_empty());
    for (_, example) in examples {
        let operator = Operator::new();
        operator.write("config/upkeel/themes/mine.toml", example);
        opens_the_console(&operator, &["--demo", "--theme", "mine"]);
    }
}

#[test]
fn the_example_of_add_ons_loads() {
    let [(_, example)] = blocks("toml add-ons").try_into().unwrap();
    let operator = Operator::new();
    operator.write("add-ons.toml", example);
    operator.write("config.toml", "");
    operator.run(&["check", "--demo", "hold", "--config", "config.toml"]).exits(0);
}

/// Other TOML, such as a theme, is fenced with a second word: ```` ```toml theme ````.
#[test]
fn every_config_example_loads() {
    let examples = blocks("toml");
    assert!(!examples.is_empty());
    for (page, example) in examples {
        let operator = Operator::new();
        operator.configure(&example);
        let finished = operator.run(&["config"]);
        assert_eq!((finished.code, &*finished.stderr), (Some(0), ""), "{page}:\n{example}");
    }
}
