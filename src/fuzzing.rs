//! Each of upkeel's own readers as a function of bytes that must not panic, hang or fill the memory.
//!
//! `tests/run-more fuzz` drives them with libFuzzer. The tests give them the inputs that it starts from.

use crate::checks::{self, CheckInputs, Settings};
use crate::model::{Labels, Quantity, Selector, Target, Version};
use crate::plan::{self, Request};
use crate::{cluster, run};

type Reader = fn(&[u8]);

pub const READERS: [(&str, Reader); 6] = [
    ("dump", dump),
    ("quantity", quantity),
    ("selector", selector),
    ("version", version),
    ("journal", run::fuzz_journal),
    ("lease", run::fuzz_lease),
];

/// What is read goes on through the checks and the forecast, as it would in `plan`.
fn dump(bytes: &[u8]) {
    let Ok(snapshot) = cluster::read_bytes(cluster::Limits::default(), bytes) else { return };
    let target = plan::resolve(&snapshot, &Target::Exact(Version::new(1, 34, 3))).ok();
    let inputs = CheckInputs { settings: &Settings::default(), target: target.as_ref(), replaces_nodes: false };
    checks::diagnose(&snapshot, inputs);
    let _ = plan::make(&snapshot, &Request { target, ..Request::default() });
}

fn quantity(bytes: &[u8]) {
    if let Ok(quantity) = String::from_utf8_lossy(bytes).parse::<Quantity>() {
        assert_eq!(quantity.to_string().parse(), Ok(quantity));
    }
}

fn selector(bytes: &[u8]) {
    if let Ok(selector) = String::from_utf8_lossy(bytes).parse::<Selector>() {
        selector.matches(&Labels::from_iter([("pool", "gpu".into())]));
        // A run's settings store it as text.
        assert_eq!(selector.to_string().parse(), Ok(selector));
    }
}

fn version(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    for version in text.parse::<Version>().ok().into_iter().chain(Version::of_image(&text)) {
        version.reaches(&Version::new(1, 34, 3));
        assert_eq!(version.to_string().parse::<Version>().ok(), Some(version));
    }
    if let Ok(target) = text.parse::<Target>() {
        assert_eq!(target.to_string().parse::<Target>().ok(), Some(target));
    }
}

#[test]
fn each_reader_takes_the_inputs_that_fuzzing_starts_from_or_has_found() {
    for (name, read) in READERS {
        let directory = format!("{}/tests/fuzz/{name}", env!("CARGO_MANIFEST_DIR"));
        let files = std::fs::read_dir(directory).unwrap().map(|entry| std::fs::read(entry.unwrap().path()).unwrap());
        assert_ne!(files.map(|bytes| read(&bytes)).count(), 0, "{name}");
    }
}
