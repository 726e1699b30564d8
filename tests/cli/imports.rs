//! Imports run one way.

use std::path::Path;

use regex::Regex;

use crate::support::files_under;

/// Each directory of `src/`, and the others that it may name.
const ALLOWED: [(&str, &[&str]); 9] = [
    ("model", &[]),
    ("cluster", &["model"]),
    ("checks", &["model"]),
    ("plan", &["model", "checks"]),
    ("drivers", &["model", "cluster", "checks", "plan"]),
    ("run", &["model", "cluster", "checks", "plan", "drivers"]),
    ("console", &["model", "cluster", "checks", "plan", "drivers", "run"]),
    ("rehearsal", &["model", "cluster", "checks", "plan", "drivers"]),
    ("cli", &["model", "cluster", "checks", "plan", "drivers", "run", "console", "rehearsal"]),
];

/// Crates that only some directories may use.
const CONFINED: [(&str, &[&str]); 3] =
    [("kube", &["cluster", "rehearsal"]), ("ratatui", &["console"]), ("crossterm", &["console", "cli"])];

#[test]
fn each_module_names_only_those_below_it() {
    let in_crate = Regex::new(r"\bcrate::(\{[^;]*|\w+)").unwrap();
    let test_module = Regex::new(r"#\[cfg\(test\)\]\n(pub(\(\w+\))? )?mod \w+ \{").unwrap();
    let mut faults = Vec::new();
    for (module, allowed) in ALLOWED {
        let files = files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
        assert!(!files.is_empty());
        for (path, code) in files {
            let name = path.rsplit_once("/src/").unwrap().1;
            if !name.ends_with(".rs") || name.contains("test") {
                continue;
            }
            let code = String::from_utf8(code).unwrap();
            let lines = test_module.split(&code).next().unwrap().lines();
            let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
            let named: Vec<&str> =
                in_crate.find_iter(&code).flat_map(|it| it.as_str().split(|c: char| !c.is_alphanumeric())).collect();
            let is_forbidden = |other: &&str| *other != module && !allowed.contains(other) && named.contains(other);
            faults.extend(
                ALLOWED.iter().map(|(other, _)| *other).filter(is_forbidden).map(|it| format!("{name} uses {it}")),
            );
            for (library, users) in CONFINED {
                if !users.contains(&module) && Regex::new(&format!(r"\b{library}::")).unwrap().is_match(&code) {
                    faults.push(format!("{name} uses {library}"));
                }
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}
