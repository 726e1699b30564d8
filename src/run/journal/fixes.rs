//! The record of applied fixes, a file for each. They are made with or without a run.

use std::fs;

use anyhow::Result;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::directory::{make_private, write_whole};
use super::{Header, StateDirectory, StoredRun};
use crate::cluster::Identity;
use crate::fixes::AppliedFix;
use crate::run::{Event, FixSummary};

const FORMAT: u32 = 1;
/// A fix that was made this close to a run, and in no other, is part of the same night.
const SAME_NIGHT: SignedDuration = SignedDuration::from_hours(12);

#[derive(Serialize, Deserialize)]
struct FixFile {
    format: u32,
    cluster: Header,
    fix: AppliedFix,
}

impl StateDirectory {
    pub fn store_fix(&self, fix: &AppliedFix, identity: &Identity) -> Result<()> {
        let directory = self.0.join("fixes");
        make_private(&directory)?;
        let file = FixFile { format: FORMAT, cluster: Header::new(&fix.id, identity), fix: fix.clone() };
        write_whole(&directory.join(format!("{}.json", fix.id)), &file)
    }

    /// Those on this cluster, the oldest first.
    pub fn fixes(&self, identity: &Identity) -> Vec<AppliedFix> {
        let paths = fs::read_dir(self.0.join("fixes")).into_iter().flatten().flatten().map(|entry| entry.path());
        let paths = paths.filter(|path| path.extension().is_some_and(|extension| extension == "json"));
        let files = paths.filter_map(|path| serde_json::from_slice::<FixFile>(&fs::read(path).ok()?).ok());
        let ours = files.filter(|file| file.format <= FORMAT && file.cluster.is_on(identity));
        let mut fixes = Vec::from_iter(ours.map(|file| file.fix));
        fixes.sort_by_key(|fix| fix.at);
        fixes
    }

    pub(super) fn fixes_around(&self, run: &StoredRun) -> Vec<Event> {
        let Some((first, last)) = run.events.first().zip(run.events.last()) else { return Vec::new() };
        let belongs = |fix: &AppliedFix| match &fix.run {
            Some(id) => *id == run.header.run,
            None => fix.at.duration_until(first.at) < SAME_NIGHT && last.at.duration_until(fix.at) < SAME_NIGHT,
        };
        self.fixes(&run.header.identity())
            .into_iter()
            .filter(belongs)
            .map(|fix| FixSummary::of(&fix).into_event())
            .collect()
    }
}
