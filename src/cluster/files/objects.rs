//! Puts the items of a dump into a snapshot.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use serde::Deserialize;
use serde_json::Value;

use super::layouts::Place;
use super::limits::{Kept, Unreadable};
use super::text::Item;
use super::{INDEX_KIND, OURS, SCHEMA, SnapshotIndex, normalize};
use crate::cluster::{usage, watch};
use crate::model::{
    Custom, CustomKind, HelmRelease, InputSummary, Key, Kind, Meta, NamedKind, Object, ReadState, Snapshot, Text,
    Timestamp, is_plural_of,
};

/// In `kubectl version`, `/version`, troubleshoot's bundles and Rancher's.
const VERSION_FIELDS: [&str; 4] =
    ["/serverVersion/gitVersion", "/gitVersion", "/info/gitVersion", "/kubernetesversion"];
/// A server gives each of these a status.
const WITH_STATUS: [Kind; 6] =
    [Kind::Pod, Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet, Kind::DaemonSet, Kind::Job];
/// The largest clusters serve about a thousand.
const MOST_KINDS: usize = 5000;

/// What an item turned out to be.
pub enum Found {
    Object(Kind, Key),
    /// Of Kubernetes too: a version, an empty list, an object of another kind.
    Other,
    ServerError(Text),
    /// It has a `kind` or is in a list, but is no object of a cluster's: a Kustomization, say.
    Nameless,
    Foreign,
}

#[derive(Default)]
pub struct Objects<'a> {
    custom: &'a [CustomKind],
    pub snapshot: Snapshot,
    /// With those that are dropped.
    pub count: usize,
    pub kept: Kept,
    pub index: Option<(Text, SnapshotIndex)>,
    newest: Option<Timestamp>,
    /// The digests of their keys, with those of objects that are dropped, such as normal events.
    seen: BTreeMap<Kind, HashSet<u64>>,
    digests: RandomState,
    /// What tells one cluster from another, each with its file.
    identity: BTreeMap<&'static str, (Text, Text)>,
    /// By the name of its Secret.
    helm_releases: BTreeMap<Key, HelmRelease>,
    /// Documents that no server seems to have had, such as the static pods' in a bundle.
    manifests: Vec<(Kind, Key)>,
    other_kinds: BTreeMap<Text, usize>,
}

/// Two files may hold one object, as it was at two moments.
fn is_older(new: &Meta, known: Option<&Meta>) -> bool {
    let age = |meta: &Meta| meta.resource_version.parse::<u64>().ok();
    known.is_some_and(|known| age(new) < age(known))
}

/// A string in the place of a list or an object may be a command line or a setting, with a secret in it.
fn without_the_value(error: &impl ToString) -> String {
    let said = error.to_string();
    match said.split_once("invalid type: string \"").zip(said.rsplit_once("\", expected ")) {
        Some(((before, _), (_, expected))) if !["u16", "u32", "u64", "i32", "i64", "a boolean"].contains(&expected) => {
            format!("{before}invalid type: a string, expected {expected}")
        }
        _ => said,
    }
}

fn key_of(value: &Value) -> Key {
    Key::deserialize(&value["metadata"]).unwrap_or_default()
}

impl<'a> Objects<'a> {
    pub fn new(custom: &'a [CustomKind]) -> Self {
        Self { custom, ..Self::default() }
    }

    pub fn seen(&self, kind: Kind) -> usize {
        self.seen.get(&kind).map_or(0, HashSet::len)
    }

    pub fn add(&mut self, Item { mut value, list, line }: Item, place: &Place) -> Result<Found, Unreadable> {
        let invalid = |why: &str| Unreadable::Invalid(format!("line {line}: {why}"));
        if place.is_in_ranchers_bundle() {
            normalize::restore_empty_strings(&mut value);
        }
        if value["kind"] == INDEX_KIND {
            let refused = |why| Unreadable::Refused(format!("line {line}: {why}"));
            return self.note_index(&value, place).map_err(refused).map(|()| Found::Other);
        }
        if let Some(version) = VERSION_FIELDS.iter().find_map(|field| value.pointer(field)?.as_str()) {
            self.snapshot.server_version = Some(version.parse().map_err(|bad| invalid(&format!("{bad}")))?);
            return self.note_identity("server's version", version, place).map(|()| Found::Other);
        }
        if value["kind"] == "Status" && value["status"] == "Failure" {
            return Ok(Found::ServerError(Text::redacted(value["message"].as_str().unwrap_or("the request failed"))));
        }

        let own_or_lists = |own: &Value, lists: Option<&str>| {
            own.as_str().filter(|own| !own.is_empty()).or(lists).unwrap_or_default().to_owned()
        };
        let listed_kind = list.and_then(|list| list.kind.strip_suffix("List"));
        // A plain `List` is of `v1`, whatever it holds.
        let typed_list = list.filter(|_| listed_kind.is_some_and(|kind| !kind.is_empty()));
        let api_version = own_or_lists(&value["apiVersion"], typed_list.map(|list| list.api_version.as_str()));
        let mut kind = own_or_lists(&value["kind"], listed_kind);
        let has_name = !value["metadata"]["name"].is_null();
        if kind.is_empty() && has_name {
            match normalize::guess_kind(&value, place.named_kind()) {
                Some(guess) => kind = guess.name().into(),
                None if !value["metadata"]["selfLink"].is_null() || place.is_in_a_bundles_resources() => {
                    kind = "unknown".into();
                }
                None => return Err(invalid("the object has no `kind`, and nothing else tells it. Add one")),
            }
        }
        let built_in = Kind::named(&kind).filter(|kind| normalize::is_ours(*kind, &api_version));
        if !has_name {
            let is_list = kind.ends_with("List");
            return match () {
                () if list.is_none() && !value["metadata"]["generateName"].is_null() => Ok(Found::Nameless),
                () if built_in.is_some() => Err(invalid(&format!("the {kind} has no `metadata.name`"))),
                () if listed_kind.is_some() && !value.is_object() => Err(invalid("the item is not an object")),
                () if is_list && !value["items"].is_null() => Err(invalid("`items` is not a list")),
                () if is_list || !value["clientVersion"].is_null() => Ok(Found::Other),
                () if !kind.is_empty() || list.is_some() => Ok(Found::Nameless),
                () => Ok(Found::Foreign),
            };
        }

        let (name, uid) = (&value["metadata"]["name"], value["metadata"]["uid"].as_str());
        if let Some(uid) = uid.filter(|_| built_in == Some(Kind::Namespace) && name == "kube-system") {
            self.note_identity("UID of kube-system", uid, place)?;
        }
        self.count += 1;
        normalize::tidy(&mut value, &mut self.newest);
        let is_named = self.name(&kind, &api_version, &value);
        let Some(kind) = built_in else {
            let is_read = match kind.as_str() {
                "Secret" => self.helm_release(&value),
                _ => self.custom_object(&kind, &api_version, &value),
            };
            if !is_read && !is_named && self.other_kinds.len() < MOST_KINDS {
                *self.other_kinds.entry(crate::model::text::excerpt(&kind)).or_default() += 1;
            }
            return Ok(Found::Other);
        };
        let key = key_of(&value);
        let has_status = value["status"].as_object().is_some_and(|status| !status.is_empty());
        if list.is_none() && !place.is_named() && !has_status && WITH_STATUS.contains(&kind) {
            self.manifests.push((kind, key.clone()));
        }
        self.object(kind, &key, &api_version, value, || format!("{}, line {line}", place.shown()));
        Ok(Found::Object(kind, key))
    }

    fn note_index(&mut self, value: &Value, place: &Place) -> Result<(), &'static str> {
        if value["schema"] != SCHEMA {
            return Err("a later upkeel wrote it. Read it with that one");
        }
        let index = SnapshotIndex::deserialize(value).map_err(|_| "the index is damaged")?;
        // A snapshot may lie beside an archive of itself.
        if self.index.as_ref().is_some_and(|(_, known)| known.taken != index.taken) {
            return Err("it is a second snapshot. Name one at a time");
        }
        self.index = Some((place.shown(), index));
        Ok(())
    }

    /// Refuses a second value for something of which a cluster has one.
    fn note_identity(&mut self, what: &'static str, value: &str, place: &Place) -> Result<(), Unreadable> {
        let value = Text::new(value);
        match self.identity.entry(what).or_insert_with(|| (value.clone(), place.shown())) {
            (known, _) if *known == value => Ok(()),
            (known, other) => Err(Unreadable::Refused(format!(
                "its {what} is {value}, and that of {other} is {known}. These are two clusters: name one at a time"
            ))),
        }
    }

    fn object(&mut self, kind: Kind, key: &Key, api_version: &str, mut value: Value, place: impl Fn() -> String) {
        self.snapshot.set_state(kind, ReadState::Live);
        self.seen.entry(kind).or_default().insert(self.digests.hash_one(key));
        if !watch::is_watched(kind, key) || (kind == Kind::Event && value["type"] == "Normal") {
            return;
        }
        normalize::to_current_form(kind, &mut value);
        match kind.decode_value(&value) {
            Ok(object) if is_older(object.meta(), self.snapshot.meta(kind, key)) => {}
            Ok(mut object) => {
                if let (Object::PodDisruptionBudget(pdb), "policy/v1beta1") = (&mut object, api_version) {
                    pdb.translate_from_v1beta1();
                }
                self.kept.add(&object);
                self.snapshot.apply(object);
            }
            Err(error) => {
                let why = Text::redacted(format!("{}: {}", place(), without_the_value(&error)));
                self.kept.add(&(key, &why));
                self.snapshot.status_mut(kind).undecodable.insert(key.clone(), why);
            }
        }
    }

    /// Helm's records are often saved by themselves, and then say nothing of the other Secrets.
    fn name(&mut self, kind: &str, api_version: &str, value: &Value) -> bool {
        let is_it =
            |it: &NamedKind| (it.resource().kind, it.resource().group) == (kind, normalize::group_of(api_version));
        let kind = NamedKind::ALL.into_iter().find(is_it).filter(|_| value["metadata"]["labels"]["owner"] != "helm");
        let Some(kind) = kind else { return false };
        let names = self.snapshot.names.entry(kind).or_default();
        let key = key_of(value);
        self.kept.add(&key);
        names.insert(key, ());
        names.status.state = ReadState::Live;
        true
    }

    fn helm_release(&mut self, secret: &Value) -> bool {
        let Some(release) = usage::helm_release(&secret.to_string()) else { return false };
        self.kept.add(&release);
        self.helm_releases.insert(key_of(secret), release);
        true
    }

    fn custom_object(&mut self, kind: &str, api_version: &str, value: &Value) -> bool {
        let (resource, object) = if api_version == OURS {
            (Text::new(value["resource"].as_str().unwrap_or_default()), Custom::deserialize(value))
        } else {
            let is_it = |custom: &&CustomKind| {
                let (plural, group) = custom.resource.split_once('.').unwrap_or_default();
                group == normalize::group_of(api_version)
                    && is_plural_of(plural, kind)
                    && custom.name.is_none_or(|name| value["metadata"]["name"] == name)
            };
            let Some(custom) = self.custom.iter().find(is_it) else { return false };
            (custom.resource.clone(), Custom::extract(value, &custom.fields))
        };
        let (table, key) = (self.snapshot.custom.entry(resource).or_default(), key_of(value));
        table.status.state = ReadState::Live;
        self.kept.add(&(&key, object.as_ref().ok()));
        match object {
            Ok(object) if is_older(&object.metadata, table.get(&key).map(|known| &known.metadata)) => {}
            Ok(object) => drop(table.insert(key, object)),
            Err(error) => drop(table.status.undecodable.insert(key, Text::redacted(without_the_value(&error)))),
        }
        true
    }

    /// Does what had to wait until every file was read.
    pub fn settle(&mut self, summary: &mut InputSummary) {
        let snapshot = &mut self.snapshot;
        let taken = self.index.as_ref().and_then(|(_, index)| index.taken);
        snapshot.now = taken.or(self.newest).unwrap_or_else(Timestamp::now);
        let was_stored = |meta: &Meta| !meta.uid.is_empty() || !meta.resource_version.is_empty();
        if self.index.is_none() && snapshot.pods.iter().any(|pod| was_stored(&pod.metadata)) {
            for (kind, key) in &self.manifests {
                if snapshot.meta(*kind, key).is_some_and(|meta| !was_stored(meta)) {
                    snapshot.remove(*kind, key);
                    summary.manifests_passed_over += 1;
                }
            }
            for kind in WITH_STATUS {
                if snapshot.metas(kind).next().is_none() && snapshot.status(kind).undecodable.is_empty() {
                    snapshot.set_state(kind, ReadState::NotCollected);
                }
            }
        }
        let built_in = Kind::ALL.iter().map(|kind| (kind.name().into(), snapshot.metas(*kind).count()));
        let names = snapshot.names.iter().map(|(kind, names)| (kind.resource().kind.into(), names.len()));
        let custom = snapshot.custom.iter().map(|(resource, table)| (resource.clone(), table.len()));
        let helm = [("HelmRelease".into(), self.helm_releases.len())];
        summary.objects = built_in.chain(names).chain(custom).chain(helm).filter(|(_, count)| *count > 0).collect();
        summary.objects_passed_over = std::mem::take(&mut self.other_kinds);
        if !self.helm_releases.is_empty() {
            snapshot.helm_releases.value = std::mem::take(&mut self.helm_releases).into_values().collect();
            snapshot.helm_releases.state = ReadState::Live;
        }
    }
}
