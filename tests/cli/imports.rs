//! Imports run one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

use crate::support::files_under;

/// Each directory of `src/`, and the others that it may name.
const ALLOWED: [(&str, &[&str]); 10] = [
    ("model", &[]),
    ("cluster", &["model"]),
    ("checks", &["model"]),
    ("plan", &["model", "checks"]),
    ("drivers", &["model", "cluster", "checks", "plan"]),
    ("fixes", &["model", "cluster", "checks", "plan"]),
    ("run", &["model", "cluster", "checks", "plan", "drivers", "fixes"]),
    ("console", &["model", "cluster", "checks", "plan", "drivers", "fixes", "run"]),
    ("rehearsal", &["model", "cluster", "checks", "plan", "drivers"]),
    ("cli", &["model", "cluster", "checks", "plan", "drivers", "fixes", "run", "console", "rehearsal"]),
];

/// Crates that only some directories may use.
const CONFINED: [(&str, &[&str]); 3] =
    [("kube", &["cluster", "rehearsal"]), ("ratatui", &["console"]), ("crossterm", &["console", "cli"])];

/// The files under a directory of `src/`, by their paths in `src/`, without tests and comments.
fn sources(directory: &str) -> Vec<(String, String)> {
    let test_module = Regex::new(r"#\[cfg\(test\)\]\n(pub(\(\w+\))? )?mod \w+ \{").unwrap();
    let mut sources = Vec::new();
    for (path, code) in files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(directory)) {
        let name = path.rsplit_once("/src/").unwrap().1;
        if name.ends_with(".rs") && !name.contains("test") {
            let code = String::from_utf8(code).unwrap();
            let lines = test_module.split(&code).next().unwrap().lines();
            let code = lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
            sources.push((name.to_owned(), code));
        }
    }
    assert!(!sources.is_empty());
    sources
}

#[test]
fn each_module_names_only_those_below_it() {
    let in_crate = Regex::new(r"\bcrate::(\{[^;]*|\w+)").unwrap();
    let mut faults = Vec::new();
    for (module, allowed) in ALLOWED {
        for (name, code) in sources(module) {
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

#[test]
fn the_consoles_files_form_no_cycle() {
    let imports = Modules::of(&sources("console")).imports();
    assert!(imports["console::runner"].contains("console::app"), "{imports:#?}");
    assert_eq!(cycle(&imports), None);
}

/// Drawing takes shared references, so only a cell or a lock could let it change what has been seen.
#[test]
fn drawing_the_console_can_change_nothing() {
    let cell = Regex::new(r"\bcell::|\b(Mutex|RwLock|OnceLock|Atomic\w+)\b").unwrap();
    let files = sources("console").into_iter().filter(|(name, _)| !name.starts_with("console/tty/"));
    assert_eq!(Vec::from_iter(files.filter(|(_, code)| cell.is_match(code)).map(|(name, _)| name)), [""; 0]);
}

#[test]
fn a_cycle_is_found_however_its_imports_are_written() {
    let cycle_with = |leaf: &str| {
        let files = [
            ("top/mod.rs", "mod app; mod parts; pub use app::{App as Program}; use parts::Part;"),
            ("top/app.rs", "use super::parts::{self, Part};"),
            ("top/parts/mod.rs", "mod leaf; mod other; pub use leaf::Part; pub use other::Other; pub struct Shared;"),
            ("top/parts/other.rs", "pub struct Other;"),
            ("top/parts/leaf.rs", leaf),
        ];
        cycle(&Modules::of(&files.map(|(name, code)| (name.to_owned(), code.to_owned()))).imports())
    };
    assert_eq!(cycle_with("use super::Other; use std::fmt::{self, Display}; use anyhow::anyhow;"), None);
    for leaf in [
        "use crate::top::app::App;",
        "use super::super::{app::{App, run}};",
        "use crate::top::Program;",
        "fn f(_: &super::super::Program) {}",
        "use super::Shared;",
        "use super::*;",
    ] {
        assert!(cycle_with(leaf).is_some_and(|cycle| cycle.contains("top::parts::leaf")), "{leaf}");
    }
}

/// What each file names, by its module's path.
struct Modules(BTreeMap<String, Names>);

#[derive(Default)]
struct Names {
    /// The path behind each name that a `use` brings in.
    used: BTreeMap<String, String>,
    /// Those paths, and all that stand in the code.
    paths: Vec<String>,
}

impl Modules {
    fn of(sources: &[(String, String)]) -> Self {
        let statement = Regex::new(r"\buse ([\w:{},*\s]+);").unwrap();
        let path = Regex::new(r"\w+(::\w+)+").unwrap();
        let mut modules = BTreeMap::new();
        for (file, code) in sources {
            let mut names = Names::default();
            for leaf in statement.captures_iter(code).flat_map(|found| leaves(&found[1])) {
                let last = leaf.rsplit("::").next().unwrap();
                let (path, name) = leaf.split_once(" as ").unwrap_or((&leaf, last));
                names.used.insert(name.into(), path.into());
                names.paths.push(path.into());
            }
            names.paths.extend(path.find_iter(&statement.replace_all(code, "")).map(|found| found.as_str().into()));
            modules.insert(file.trim_end_matches(".rs").trim_end_matches("/mod").replace('/', "::"), names);
        }
        Self(modules)
    }

    /// The module that defines what `path` names in `module`, unless that is none of these.
    fn resolve(&self, module: &str, path: &str) -> Option<String> {
        let (first, rest) = path.split_once("::").unwrap_or((path, ""));
        let child = if module.is_empty() { first.to_owned() } else { format!("{module}::{first}") };
        match first {
            "crate" => self.resolve("", rest),
            "self" => self.resolve(module, rest),
            "super" => self.resolve(module.rsplit_once("::")?.0, rest),
            _ if self.0.contains_key(&child) => self.resolve(&child, rest),
            _ => match self.0.get(module)?.used.get(first) {
                // `use anyhow::anyhow` leads to no second import.
                Some(used) if used.split("::").next() == Some(first) => None,
                Some(used) if first != "*" => self.resolve(module, &format!("{used}::{rest}")),
                _ => Some(module.to_owned()),
            },
        }
    }

    fn imports(&self) -> BTreeMap<String, BTreeSet<String>> {
        let of = |module: &String, names: &Names| {
            names.paths.iter().filter_map(|path| self.resolve(module, path)).filter(|other| other != module).collect()
        };
        self.0.iter().map(|(module, names)| (module.clone(), of(module, names))).collect()
    }
}

/// `a::{self, b::{c, d}}` has `a`, `a::b::c` and `a::b::d`.
fn leaves(tree: &str) -> Vec<String> {
    let mut leaves = Vec::new();
    let mut prefixes = vec![String::new()];
    for piece in tree.split_inclusive(['{', '}', ',']) {
        let name = piece.trim_end_matches(['{', '}', ',']).trim();
        let path = format!("{}{name}", prefixes.last().unwrap());
        if piece.ends_with('{') {
            prefixes.push(path);
        } else if !name.is_empty() {
            leaves.push(path.replace("::self", ""));
        }
        if piece.ends_with('}') {
            prefixes.pop();
        }
    }
    leaves
}

/// One cycle, as `a -> b -> a`.
fn cycle(imports: &BTreeMap<String, BTreeSet<String>>) -> Option<String> {
    // What imports nothing that is left can be on no cycle. Any walk through the rest runs into one.
    let mut left: BTreeSet<&String> = imports.keys().collect();
    let next = |module: &String, left: &BTreeSet<&String>| imports[module].iter().find(|other| left.contains(other));
    while let Some(module) = left.iter().copied().find(|module| next(module, &left).is_none()) {
        left.remove(module);
    }
    let mut walk = vec![*left.first()?];
    loop {
        let module = next(walk.last()?, &left)?;
        let start = walk.iter().position(|earlier| *earlier == module);
        walk.push(module);
        if let Some(start) = start {
            return Some(Vec::from_iter(walk[start..].iter().map(|module| module.as_str())).join(" -> "));
        }
    }
}
