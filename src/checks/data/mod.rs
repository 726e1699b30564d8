//! The dated facts under `assets/data/`, embedded at build time.

mod releases;

pub use releases::*;

/// Reads an embedded file. A test reads each of them, so no build that passed its tests can fail here.
#[allow(clippy::panic)]
fn embedded<T: serde::de::DeserializeOwned>(text: &str) -> T {
    toml::from_str(text).unwrap_or_else(|error| panic!("a built-in data file is broken: {error}"))
}
