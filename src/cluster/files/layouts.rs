//! What a file's path says of it, by the layouts of the tools that collect a cluster.

use std::collections::BTreeSet;

use super::normalize;
use crate::model::{Key, Kind, PassedOver, Text};

/// Where a file is. One inside an archive has the archive's path before its own.
#[derive(Clone)]
pub struct Place {
    path: String,
    /// How much of the path the user gave.
    named: usize,
    pub is_in_archive: bool,
}

pub enum Role {
    Objects,
    /// Its name does not say, as with `dump.txt`.
    PerhapsObjects,
    Log(LogFile),
    /// In which troubleshoot says why it could not list a kind.
    Errors,
    /// In which Rancher's kit does.
    ErrorLog,
    None(PassedOver),
}

pub struct LogFile {
    pub pod: Key,
    pub source: LogSource,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum LogSource {
    /// Saved for this pod on purpose, so it is kept though the pod is well.
    Chosen,
    /// `kubectl cluster-info dump` has one file for all of a pod's containers.
    Pod,
    Current(Text),
    Previous(Text),
}

/// The directories of a bundle that hold what the API server gave.
const FROM_THE_API: [&str; 5] =
    ["cluster-info", "cluster-resources", "cluster-scoped-resources", "namespaces", "yamls"];
/// Compression that is not read. A list that has it is an error, and no absent kind.
const OTHER_PACKING: [&str; 3] = ["xz", "zst", "bz2"];

impl Place {
    pub fn named(path: &str) -> Self {
        let path = path.strip_suffix('/').unwrap_or(path);
        Self { path: path.to_owned(), named: path.len(), is_in_archive: false }
    }

    /// `own_name` is the directory's, which `.` does not show. One of a bundle's is judged as if from the bundle's top.
    pub fn of_directory(path: &str, own_name: &str) -> Self {
        let named = Self::named(path);
        if !["cluster-resources", "yamls"].contains(&own_name) {
            return named;
        }
        let above = match named.path.strip_suffix(own_name) {
            Some("") => ".".to_owned(),
            Some(above) if above.ends_with('/') => above.to_owned(),
            _ => format!("{}/..", named.path),
        };
        Self::named(&above).join(own_name)
    }

    pub fn length(&self) -> usize {
        self.path.len()
    }

    pub fn join(&self, below: &str) -> Self {
        let parts = below.split('/').filter(|part| !matches!(*part, "" | "."));
        Self { path: parts.fold(self.path.clone(), |path, part| path + "/" + part), ..*self }
    }

    pub fn member(&self, name: &[u8]) -> Self {
        // Windows' own tools write its separator into zip files.
        Self { is_in_archive: true, ..self.join(&String::from_utf8_lossy(name).replace('\\', "/")) }
    }

    pub fn is_named(&self) -> bool {
        self.named == self.path.len() && !self.is_in_archive
    }

    pub fn shown(&self) -> Text {
        Text::new(&self.path)
    }

    pub fn file_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The kind that the file is meant to hold. troubleshoot names it in the directory, and the namespace in the file.
    pub fn named_kind(&self) -> Option<Kind> {
        normalize::kind_in_name(&self.telling_name())
    }

    /// Whether its name says that and nothing more.
    pub fn is_named_for_a_kind(&self) -> bool {
        self.telling_name().to_lowercase().split('.').next().and_then(normalize::kind_called).is_some()
    }

    fn telling_name(&self) -> String {
        match self.path.rsplit('/').take(3).collect::<Vec<_>>()[..] {
            [_, name, "cluster-resources"] | [name, "cluster-resources", ..] => {
                name.trim_end_matches(".json").trim_end_matches("-errors").replace('-', "")
            }
            _ => self.file_name().to_owned(),
        }
    }

    /// troubleshoot has saved objects of many kinds there without naming them.
    pub fn is_in_a_bundles_resources(&self) -> bool {
        self.path.split('/').any(|part| part == "cluster-resources")
    }

    pub fn is_in_ranchers_bundle(&self) -> bool {
        ["yamls/cluster/", "yamls/namespaced/"].iter().any(|directory| self.path.contains(directory))
    }

    fn found_parts(&self) -> Vec<&str> {
        self.path.get(self.named..).unwrap_or_default().split('/').skip(1).collect()
    }

    /// Of a file that was found. One that the user named holds objects, whatever it is called.
    pub fn role(&self) -> Role {
        let found = self.found_parts();
        // An archive may have been made of a hidden directory.
        let top = usize::from(self.is_in_archive && found.len() > 1);
        if found.iter().skip(top).any(|part| part.starts_with('.') && *part != "..") {
            return Role::None(PassedOver::Hidden);
        }
        if let Some(log) = self.log() {
            return Role::Log(log);
        }
        let name = self.file_name().to_lowercase();
        let (unpacked, packing) = match name.rsplit_once('.') {
            Some((stem, packing)) if packing == "gz" || OTHER_PACKING.contains(&packing) => (stem, packing),
            _ => (name.as_str(), "gz"),
        };
        let extension = unpacked.rsplit_once('.').map_or("", |(_, extension)| extension);
        match (extension, &found[..]) {
            (_, [.., "cluster-resources", "auth-cani-list", _]) => Role::None(PassedOver::NoObjects),
            ("json", [.., "cluster-resources", _] | [.., "cluster-resources", "custom-resources", _])
                if name.ends_with("-errors.json") =>
            {
                Role::Errors
            }
            (_, [.., "bundleGenerationError.log"]) => Role::ErrorLog,
            ("json" | "yaml" | "yml" | "kyaml", _) => Role::Objects,
            _ if packing != "gz" => Role::None(PassedOver::OtherFormat),
            // A node's own files, and what Insights gathered on earlier days.
            ("tar" | "tgz" | "zip", [.., "nodes" | "insights-data", _] | [.., "static-pods", _, _]) => {
                Role::None(PassedOver::NotOfTheApi)
            }
            ("tar" | "tgz" | "zip", _) => Role::Objects,
            ("" | "txt" | "log" | "out" | "dump" | "jsonl" | "ndjson", _) => Role::PerhapsObjects,
            _ => Role::None(PassedOver::OtherFormat),
        }
    }

    fn log(&self) -> Option<LogFile> {
        let parts = Vec::from_iter(self.path.strip_suffix(".gz").unwrap_or(&self.path).split('/'));
        let (namespace, pod, source) = match parts[..] {
            [.., namespace, pod, "logs.txt"] => (namespace, pod, LogSource::Pod),
            [.., "namespaces", namespace, "pods", pod, _, container, "logs", file] => match file {
                "current.log" | "current.insecure.log" => (namespace, pod, LogSource::Current(container.into())),
                "previous.log" | "previous.insecure.log" => (namespace, pod, LogSource::Previous(container.into())),
                _ => return None,
            },
            [.., "logs", namespace, file] => (namespace, file.strip_suffix(".log")?, LogSource::Chosen),
            [.., "logs", namespace, pod, file] => {
                match file.strip_suffix("-previous.log").or(file.strip_suffix(".log.1")) {
                    Some(container) => (namespace, pod, LogSource::Previous(container.into())),
                    None => (namespace, pod, LogSource::Current(file.strip_suffix(".log")?.into())),
                }
            }
            _ => return None,
        };
        Some(LogFile { pod: Key::new(namespace, pod), source })
    }
}

/// The support bundles and must-gathers that the paths have shown.
#[derive(Default)]
pub struct Bundles {
    /// Each with its closing slash.
    roots: BTreeSet<String>,
    /// Those that they have files for.
    pub namespaces: BTreeSet<Text>,
    pub has_must_gather: bool,
}

impl Bundles {
    pub fn note(&mut self, place: &Place) {
        let (found, mut offset) = (place.found_parts(), place.named + 1);
        for (at, part) in found.iter().enumerate() {
            let rest = found.split_at(at).1;
            let namespace = match rest {
                ["cluster-resources", "pods", file] => file.strip_suffix(".json"),
                ["yamls", "namespaced", namespace, _, ..]
                | ["namespaces", namespace, "core", _, ..]
                | ["namespaces", namespace, "pods", _, _, ..] => Some(*namespace),
                _ => None,
            };
            self.namespaces.extend(namespace.map(Text::new));
            if let ["cluster-resources" | "cluster-scoped-resources", _, ..] | ["yamls", "cluster", _, ..] = rest {
                self.has_must_gather |= *part == "cluster-scoped-resources";
                self.roots.extend(place.path.get(..offset).map(str::to_owned));
            }
            offset += part.len() + 1;
        }
    }

    /// Whether the file is a bundle's, from a node or a collector of its own. Those may hold anything.
    pub fn is_beside_the_api(&self, place: &Place) -> bool {
        let mut below_roots = place.path.rmatch_indices('/').map(|(at, _)| place.path.split_at(at + 1));
        let below = below_roots.find(|(root, _)| self.roots.contains(*root));
        let directory = below.and_then(|(_, below)| below.split_once('/'));
        directory.is_some_and(|(directory, _)| !FROM_THE_API.contains(&directory)) && !place.is_named()
    }
}
