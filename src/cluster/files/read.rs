//! Builds a snapshot from files and folders.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::documents::{Entry, each_entry};
use super::{INDEX_KIND, Index, OURS, SCHEMA, shape};
use crate::cluster::logs::Redactor;
use crate::cluster::{usage, watch, yaml};
use crate::model::{
    Custom, CustomKind, Key, Kind, LogTail, Object, ReadState, Snapshot, Text, Timestamp, is_plural_of,
};

/// The pods of the largest cluster that Kubernetes supports come to about 2 GiB as `kubectl` prints them.
const MAX_FILE: u64 = 4 << 30;
const MAX_LOG: u64 = 256 << 20;
const LOG_LINES: usize = 500;
/// Enough for a support bundle.
const MAX_FOLDER_DEPTH: usize = 4;

/// What `--from` reads. Of custom resources it takes in only these kinds.
pub fn read_files(paths: &[PathBuf], custom: &[CustomKind]) -> anyhow::Result<Snapshot> {
    let mut reader = Reader { custom, ..Reader::default() };
    for path in paths {
        if path.is_dir() {
            reader.folder(path, 0)?;
        } else {
            let held_any = reader.file(path)?;
            ensure!(held_any, "{} holds no Kubernetes objects. {EXPECTED}", shown(path));
        }
    }
    let named = crate::model::text::some_of(paths.iter().map(|path| shown(path)), 4);
    ensure!(reader.objects > 0 || reader.index.is_some(), "no Kubernetes objects in {named}. {EXPECTED}");
    reader.finish()
}

/// A cluster from the text of one file.
#[cfg(test)]
pub fn read_text(text: &str) -> anyhow::Result<Snapshot> {
    let mut reader = Reader::default();
    each_entry(text, &mut |entry| reader.entry(entry, Path::new("")).map(drop))?;
    reader.finish()
}

const EXPECTED: &str = "--from takes what `kubectl get -o json`, `-o yaml` or `upkeel snapshot` wrote";

fn shown(path: &Path) -> Text {
    Text::new(path.to_string_lossy())
}

#[derive(Default)]
struct Reader<'a> {
    custom: &'a [CustomKind],
    snapshot: Snapshot,
    objects: usize,
    newest: Option<Timestamp>,
    index: Option<(Text, Index)>,
    /// Links can lead to one folder by several ways.
    visited: HashSet<PathBuf>,
}

fn children(folder: &Path) -> anyhow::Result<BTreeSet<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: BTreeSet<PathBuf> = entries.with_context(|| format!("cannot read {}", shown(folder)))?;
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    Ok(paths)
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.is_file() && path.extension().is_some_and(|found| extensions.iter().any(|e| found.eq_ignore_ascii_case(e)))
}

impl Reader<'_> {
    fn folder(&mut self, folder: &Path, depth: usize) -> anyhow::Result<()> {
        if !self.visited.insert(folder.canonicalize()?) {
            return Ok(());
        }
        let holds_logs = folder.file_name().is_some_and(|name| name == "logs");
        for path in children(folder)? {
            if path.is_dir() && holds_logs {
                self.logs(&path)?;
            } else if path.is_dir() && depth < MAX_FOLDER_DEPTH {
                self.folder(&path, depth + 1)?;
            } else if has_extension(&path, &["json", "yaml", "yml"]) {
                self.file(&path)?;
            }
        }
        Ok(())
    }

    fn logs(&mut self, namespace: &Path) -> anyhow::Result<()> {
        for path in children(namespace)?.iter().filter(|path| has_extension(path, &["log"])) {
            let name = |part: Option<&std::ffi::OsStr>| Text::new(part.unwrap_or_default().to_string_lossy());
            let tail = match yaml::read_text(path, MAX_LOG) {
                Ok(text) => {
                    let (last, mut redactor) = (text.lines().rev().take(LOG_LINES), Redactor::default());
                    LogTail::Lines(Vec::from_iter(last).iter().rev().map(|line| redactor.line(line)).collect())
                }
                Err(error) => LogTail::Unavailable(format!("cannot read {}: {error}", shown(path)).into()),
            };
            self.snapshot.logs.insert(Key::new(name(namespace.file_name()), name(path.file_stem())), tail);
        }
        Ok(())
    }

    /// Returns whether the file had anything to do with Kubernetes.
    fn file(&mut self, path: &Path) -> anyhow::Result<bool> {
        let text = yaml::read_text(path, MAX_FILE).map_err(|error| anyhow!("cannot read {}: {error}", shown(path)))?;
        let mut known = false;
        let listed = each_entry(&text, &mut |entry| self.entry(entry, path).map(|found| known |= found));
        Ok(listed.map_err(|error| anyhow!("{}, {error}", shown(path)))? || known)
    }

    fn entry(&mut self, entry: Entry, path: &Path) -> anyhow::Result<bool> {
        let Entry { mut value, list, line } = entry;
        if value["kind"] == INDEX_KIND {
            ensure!(value["schema"] == SCHEMA, "line {}: a later upkeel wrote it. Read it with that one", line());
            ensure!(self.index.is_none(), "line {}: it is a second snapshot. Name one at a time", line());
            let index = Index::deserialize(&value).map_err(|_| anyhow!("line {}: the index is damaged", line()))?;
            self.index = Some((shown(path), index));
            return Ok(true);
        }
        let versions = ["/serverVersion/gitVersion", "/gitVersion", "/info/gitVersion"];
        if let Some(version) = versions.iter().find_map(|field| value.pointer(field)?.as_str()) {
            self.snapshot.server_version = Some(version.parse().map_err(|bad| anyhow!("line {}: {bad}", line()))?);
            return Ok(true);
        }

        let own_or_lists = |own: &Value, lists: Option<&str>| {
            own.as_str().filter(|own| !own.is_empty()).or(lists).unwrap_or_default().to_owned()
        };
        let listed_kind = list.and_then(|list| list.kind.as_str()?.strip_suffix("List"));
        let typed_list = list.filter(|_| listed_kind.is_some_and(|kind| !kind.is_empty()));
        let api_version = own_or_lists(&value["apiVersion"], typed_list.and_then(|list| list.api_version.as_str()));
        let mut kind = own_or_lists(&value["kind"], listed_kind);
        let has_name = !value["metadata"]["name"].is_null();
        if kind.is_empty() && has_name {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            match shape::guess_kind(&value, &stem) {
                Some(guess) => kind = guess.name().into(),
                None if !value["metadata"]["selfLink"].is_null() => return Ok(true),
                None => bail!("line {}: the object has no `kind`, and nothing else tells it. Add one", line()),
            }
        }
        if kind.ends_with("List") && value["items"].is_array() {
            let whole = value.to_string();
            return each_entry(&whole, &mut |inner| self.entry(Entry { line, ..inner }, path).map(drop));
        }
        let built_in = Kind::named(&kind).filter(|kind| shape::is_ours(*kind, &api_version));
        if !has_name {
            ensure!(built_in.is_none(), "line {}: the {kind} has no `metadata.name`", line());
            ensure!(listed_kind.is_none() || value.is_object(), "line {}: the item is not an object", line());
            ensure!(!kind.ends_with("List") || value["items"].is_null(), "line {}: `items` is not a list", line());
            return Ok(kind.ends_with("List") || !value["clientVersion"].is_null());
        }

        self.objects += 1;
        shape::tidy(&mut value, &mut self.newest);
        match built_in {
            Some(kind) => self.object(kind, &api_version, value, || format!("{}, line {}", shown(path), line())),
            None if kind == "Secret" => self.helm_release(&value),
            None => self.custom_object(&kind, &api_version, &value),
        }
        Ok(true)
    }

    fn object(&mut self, kind: Kind, api_version: &str, mut value: Value, place: impl Fn() -> String) {
        self.snapshot.set_state(kind, ReadState::Live);
        let key = Key::deserialize(&value["metadata"]).unwrap_or_default();
        if !watch::is_watched(kind, &key) || (kind == Kind::Event && value["type"] == "Normal") {
            return;
        }
        shape::modernise(kind, &mut value);
        match kind.decode(&value) {
            Ok(mut object) => {
                if let (Object::PodDisruptionBudget(budget), "policy/v1beta1") = (&mut object, api_version) {
                    budget.translate_from_v1beta1();
                }
                // Two files may hold one object, as it was at two moments.
                let age = |object: &Object| object.meta().resource_version.parse::<u64>().ok();
                if self.snapshot.object(kind, &key).is_none_or(|known| age(&known) <= age(&object)) {
                    self.snapshot.apply(object);
                }
            }
            Err(error) => {
                let why = Text::redacted(format!("{}: {error}", place()));
                self.snapshot.status_mut(kind).undecodable.insert(key, why);
            }
        }
    }

    fn helm_release(&mut self, secret: &Value) {
        if let Some(release) = usage::helm_release(&secret.to_string()) {
            let releases = &mut self.snapshot.helm_releases;
            releases.value = releases.value.iter().cloned().chain([release]).collect();
            releases.state = ReadState::Live;
        }
    }

    fn custom_object(&mut self, kind: &str, api_version: &str, value: &Value) {
        let (resource, object) = if api_version == OURS {
            (Text::new(value["resource"].as_str().unwrap_or_default()), Custom::deserialize(value))
        } else {
            let is_it = |custom: &&CustomKind| {
                let (plural, group) = custom.resource.split_once('.').unwrap_or_default();
                group == shape::group_of(api_version) && is_plural_of(plural, kind)
            };
            let Some(custom) = self.custom.iter().find(is_it) else { return };
            (custom.resource.clone(), Custom::extract(value, &custom.fields))
        };
        let table = self.snapshot.custom.entry(resource).or_default();
        let key = Key::deserialize(&value["metadata"]).unwrap_or_default();
        table.status.state = ReadState::Live;
        match object {
            Ok(object) => drop(table.insert(key, object)),
            Err(error) => drop(table.status.undecodable.insert(key, Text::redacted(error.to_string()))),
        }
    }

    fn finish(self) -> anyhow::Result<Snapshot> {
        let mut snapshot = self.snapshot;
        let taken = self.index.as_ref().and_then(|(_, index)| index.taken);
        snapshot.now = taken.or(self.newest).unwrap_or_else(Timestamp::now);
        let Some((path, index)) = self.index else {
            if lacks_some_daemon_sets(&snapshot) {
                snapshot.set_state(Kind::DaemonSet, ReadState::NotCollected);
            }
            return Ok(snapshot);
        };
        for (name, coverage) in index.kinds {
            let Some(kind) = Kind::named(&name) else { continue };
            let found = snapshot.metas(kind).count() + snapshot.status(kind).undecodable.len();
            let (count, plural) = (coverage.count, kind.resource().plural);
            ensure!(found > 0 || count == 0, "{path} counts {count} {plural}, but {plural}.json is missing beside it");
            let status = snapshot.status_mut(kind);
            // Files that were added to a snapshot count, too.
            if coverage.state.is_complete() || found == 0 {
                status.state = coverage.state;
            }
            status.undecodable.extend(coverage.undecodable);
        }
        for (resource, coverage) in index.custom {
            let status = &mut snapshot.custom.entry(resource).or_default().status;
            status.state = coverage.state;
            status.undecodable.extend(coverage.undecodable);
        }
        snapshot.logs.extend(index.unavailable_logs.into_iter().map(|(pod, why)| (pod, LogTail::Unavailable(why))));
        snapshot.failing_readyz = index.failing_readyz;
        snapshot.deprecated_calls = index.deprecated_calls;
        snapshot.helm_releases = index.helm_releases;
        Ok(snapshot)
    }
}

/// A dump often has the pods of every namespace and the DaemonSets of one. The others' pods are no orphans.
fn lacks_some_daemon_sets(snapshot: &Snapshot) -> bool {
    let mut daemons = snapshot.pods.iter().filter(|pod| pod.is_daemon());
    daemons.any(|pod| snapshot.daemon_sets.in_namespace(&pod.metadata.namespace).next().is_none())
}
