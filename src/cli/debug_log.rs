//! The debug log.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::model::Text;

pub fn start(path: &Path) -> Result<()> {
    let file = File::options().create(true).append(true).mode(0o600).open(path);
    let file = file.with_context(|| format!("cannot write the debug log {}", path.display()))?;
    // Only our own lines: kube logs whole response bodies.
    let ours = Targets::new().with_target("upkeel", Level::DEBUG);
    let lines = tracing_subscriber::fmt::layer().log_internal_errors(false).with_writer(Mutex::new(Redacting(file)));
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(lines).with(ours))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");
    Ok(())
}

/// The subscriber writes each entry in one call, so no credential is split across two.
struct Redacting(File);

impl Write for Redacting {
    fn write(&mut self, entry: &[u8]) -> io::Result<usize> {
        self.0.write_all(format!("{}\n", Text::redacted(String::from_utf8_lossy(entry))).as_bytes())?;
        Ok(entry.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
