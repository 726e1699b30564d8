//! Builds a snapshot from files, directories, archives and standard input.

use std::path::PathBuf;

use super::dump::Dump;
use super::limits::{Budget, Limits};
use super::walk::{place_of, walk};
use crate::model::text::some_of;
use crate::model::{CustomKind, Snapshot};

/// What `--from` reads. Of custom resources it takes in only these kinds.
pub fn read_files(paths: &[PathBuf], custom: &[CustomKind]) -> anyhow::Result<Snapshot> {
    read_within(Limits::default(), paths, custom)
}

pub fn read_within(limits: Limits, paths: &[PathBuf], custom: &[CustomKind]) -> anyhow::Result<Snapshot> {
    let budget = Budget::new(limits);
    let mut dump = Dump::new(&budget, custom);
    walk(paths, &mut dump)?;
    dump.finish(&some_of(paths.iter().map(|path| place_of(path).shown()), 4).into())
}

/// A cluster from what might come through a pipe.
#[cfg(any(test, fuzzing))]
pub fn read_bytes(limits: Limits, bytes: &[u8]) -> anyhow::Result<Snapshot> {
    let (budget, place) = (Budget::new(limits), super::layouts::Place::named("dump"));
    let mut dump = Dump::new(&budget, &[]);
    super::unpack::Unpacker::new(&mut dump).bytes(bytes, &place)?;
    dump.finish(&place.shown())
}
