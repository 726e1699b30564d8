//! What was read of the files that a cluster came from, and what was not.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Text;
use super::text::{count, some_of};

/// A bundle may have a log for each of 150,000 pods.
const MOST_NAMED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct InputSummary {
    /// Those that something was taken from, inside archives too.
    pub files: usize,
    /// By kind.
    pub objects: BTreeMap<Text, usize>,
    pub logs: usize,
    pub files_passed_over: BTreeMap<PassedOver, SomeFiles>,
    /// By kind. No check reads them.
    pub objects_passed_over: BTreeMap<Text, usize>,
    /// Pods and workloads that were never on a server, among others that were.
    pub manifests_passed_over: usize,
}

/// Why a file was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PassedOver {
    OtherFormat,
    NoObjects,
    Hidden,
    NotOfTheApi,
    UnneededLog,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SomeFiles {
    pub count: usize,
    /// The first hundred.
    pub names: Vec<Text>,
}

impl PassedOver {
    fn words(self) -> &'static str {
        match self {
            Self::OtherFormat => "of another format",
            Self::NoObjects => "with no Kubernetes objects",
            Self::Hidden => "with a hidden name",
            Self::NotOfTheApi => "of a bundle, not from the API",
            Self::UnneededLog => "with the log of no failing pod",
        }
    }
}

impl InputSummary {
    pub fn pass_over(&mut self, file: Text, why: PassedOver) {
        let files = self.files_passed_over.entry(why).or_default();
        files.count += 1;
        if files.names.len() < MOST_NAMED {
            files.names.push(file);
        }
    }

    pub fn what_was_read(&self) -> String {
        let of = |kind: &str| self.objects.get(kind).copied().unwrap_or(0);
        let others = self.objects.values().sum::<usize>() - of("Node") - of("Pod");
        format!(
            "Read {}: {}, {}, {} and {}",
            count(self.files, "file"),
            count(of("Node"), "node"),
            count(of("Pod"), "pod"),
            count(others, "other object"),
            count(self.logs, "log")
        )
    }

    pub fn what_was_passed_over(&self) -> impl Iterator<Item = String> {
        let files = self.files_passed_over.iter().map(|(why, files)| {
            let first = some_of(files.names.iter().take(2), 2);
            let rest = if files.count > 2 { format!(" and {} more", files.count - 2) } else { String::new() };
            format!("{} {}: {first}{rest}", count(files.count, "file"), why.words())
        });
        let objects = Some(self.objects_passed_over.values().sum()).filter(|sum| *sum > 0).map(|sum| {
            format!("{} that no check reads: {}", count(sum, "object"), some_of(self.objects_passed_over.keys(), 4))
        });
        let manifests = Some(self.manifests_passed_over)
            .filter(|manifests| *manifests > 0)
            .map(|manifests| format!("{} with neither a UID nor a status", count(manifests, "manifest")));
        files.chain(objects).chain(manifests).map(|what| format!("Passed over {what}"))
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        std::iter::once(self.what_was_read()).chain(self.what_was_passed_over())
    }
}
