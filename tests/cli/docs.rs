//! The examples in the README and docs/ are true.

use std::path::Path;

use crate::support::{Operator, files_under};

/// Each fenced block of this language, with its page.
fn blocks(language: &str) -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut pages = files_under(&root.join("docs"));
    pages.extend(std::fs::read(root.join("README.md")).map(|readme| ("README.md".to_owned(), readme)));
    let mut blocks = Vec::new();
    for (name, page) in pages.into_iter().filter(|(name, _)| name.ends_with(".md")) {
        let page = String::from_utf8(page).unwrap();
        let fenced = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        blocks.extend(fenced.filter(|(tag, _)| *tag == language).map(|(_, text)| (name.clone(), text.to_owned())));
    }
    blocks
}

/// A command that needs a cluster or a terminal must get as far as asking for one.
#[test]
fn every_command_runs_or_lacks_only_a_cluster() {
    let mut ran = 0;
    for (page, block) in blocks("sh") {
        let operator = Operator::new();
        for line in block.replace("\\\n", " ").lines().filter(|line| line.starts_with("upkeel")) {
            // Only upkeel's own part of the line is run, never what its output is piped or written to.
            let words = shlex::split(line).unwrap_or_else(|| panic!("{page}: {line}"));
            let own = words.iter().map(String::as_str).take_while(|word| !word.starts_with(['|', '>', '<', '&', ';']));
            let finished = operator.run(&own.skip(1).collect::<Vec<_>>());
            let lacks = ["kubeconfig", "needs a terminal", "No such file", "no run"];
            let is_excused = lacks.iter().any(|lack| finished.stderr.contains(lack));
            let is_misspelt = finished.stderr.contains("Usage:");
            assert!(
                !is_misspelt && (matches!(finished.code, Some(0 | 1)) || is_excused),
                "{page}: {line}\n{}",
                finished.stderr
            );
            ran += 1;
        }
    }
    assert!(ran > 0);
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
        assert_eq!(finished.code, Some(0), "{page}:\n{example}\n{}", finished.stderr);
    }
}
