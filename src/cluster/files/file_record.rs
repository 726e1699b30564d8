//! What one file turned out to be, and what it lacks.

use std::collections::BTreeSet;

use super::layouts::Place;
use super::limits::Unreadable;
use super::text::ListHead;
use crate::model::text::count;
use crate::model::{Gap, Key, Kind, Text};

pub struct FileRecord {
    pub place: Place,
    /// Of its objects.
    pub kinds: BTreeSet<Kind>,
    pub contents: FileContents,
    /// What kubectl or the API server said in place of a list.
    pub error: Option<Text>,
    pub failure: Option<Unreadable>,
    /// Where the first text is that is no object.
    pub stray: Option<u64>,
    /// The lists that go on elsewhere.
    pages: Vec<Page>,
    pub last_pod: Option<Key>,
    last_list_kind: Option<String>,
    /// The printed `kubectl cluster-info dump` ends with the log of the last pod in a `PodList`.
    last_to_log: Option<Key>,
    pub last_logged: Option<Key>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum FileContents {
    Nothing,
    /// JSON or YAML of something else.
    Foreign,
    /// Such as a table.
    Prose,
    Kubernetes,
}

struct Page {
    /// Of its objects, if they are of one.
    kind: Option<Kind>,
    items: usize,
    remaining: Option<usize>,
}

impl FileRecord {
    pub fn new(place: &Place) -> Self {
        Self {
            place: place.clone(),
            kinds: BTreeSet::new(),
            contents: FileContents::Nothing,
            error: None,
            failure: None,
            stray: None,
            pages: Vec::new(),
            last_pod: None,
            last_list_kind: None,
            last_to_log: None,
            last_logged: None,
        }
    }

    pub fn holds(&mut self, contents: FileContents) {
        self.contents = self.contents.max(contents);
    }

    /// `kinds` are those of the list's items.
    pub fn note_list(&mut self, head: &ListHead, items: usize, kinds: &BTreeSet<Kind>) {
        if items == 0 || !head.kind.is_empty() {
            self.holds(FileContents::Kubernetes);
        }
        let is_of_cluster_info = self.last_list_kind.as_deref() == Some("ReplicaSetList") && head.kind == "PodList";
        self.last_list_kind = Some(head.kind.clone());
        if let Some(pod) = self.last_pod.take().filter(|_| is_of_cluster_info && items > 0) {
            self.last_to_log = Some(pod);
        }
        if head.is_continued {
            let kind = kinds.first().copied().filter(|_| kinds.len() == 1);
            self.pages.push(Page { kind, items, remaining: head.remaining });
        }
    }

    /// Draws the conclusions that need the whole file.
    pub fn close(&mut self) {
        let stray = self.stray.filter(|_| self.contents == FileContents::Kubernetes && self.error.is_none());
        let among_objects =
            |line| Unreadable::Invalid(format!("line {line}: it is no Kubernetes object, and stands among some"));
        let lacks_logs =
            self.last_logged.is_some() && self.last_to_log.is_some() && self.last_logged != self.last_to_log;
        self.failure = self.failure.take().or(stray.map(among_objects)).or(lacks_logs.then_some(Unreadable::Cut));
    }

    /// Of a file without objects. A playbook may well be `upgrade-nodes.yaml`, and a table `prod-nodes.yaml`.
    pub fn should_hold_a_list(&self) -> bool {
        match self.contents {
            FileContents::Prose => self.place.named_kind().is_some(),
            _ => self.place.is_named_for_a_kind(),
        }
    }

    /// When it is refused a kind, kubectl prints a list all the same, which may be empty.
    pub fn was_a_list(&self) -> bool {
        let has_kubectls_list = self.last_list_kind.as_deref() == Some("List");
        !self.kinds.is_empty() || (self.error.is_some() && (has_kubectls_list || self.place.named_kind().is_some()))
    }

    pub fn is_plainly_whole(&self) -> bool {
        self.contents == FileContents::Kubernetes
            && self.error.is_none()
            && self.failure.is_none()
            && self.pages.is_empty()
    }

    /// The kinds of which there are more objects than were read.
    pub fn partial_kinds(&self) -> impl Iterator<Item = Kind> {
        self.kinds.iter().copied().chain(self.place.named_kind().filter(|_| self.kinds.is_empty()))
    }

    /// `seen` counts a kind's objects in all files, since the other pages of a list may be there too.
    pub fn gap(&self, seen: impl Fn(Kind) -> usize) -> Option<Gap> {
        let missing = |page: &Page| {
            Some(page.items.saturating_add(page.remaining?).saturating_sub(page.kind.map_or(page.items, &seen)))
        };
        let lacking_page = self.pages.iter().map(missing).find(|missing| *missing != Some(0));
        let fault = match (&self.error, &self.failure, lacking_page) {
            (Some(error), ..) => format!("holds an error in place of a list: {error}"),
            (_, Some(Unreadable::Cut), _) => "is cut off".to_owned(),
            (_, Some(Unreadable::Invalid(why) | Unreadable::TooLarge(why) | Unreadable::Refused(why)), _) => {
                format!("was not read to its end: {why}")
            }
            (.., Some(Some(missing))) => format!("is one page of a list, with {} missing", count(missing, "object")),
            (.., Some(None)) => "is one page of a longer list".to_owned(),
            _ if self.contents == FileContents::Nothing => "is empty".to_owned(),
            _ if self.contents == FileContents::Prose => "holds no list, as when -o json is left out".to_owned(),
            _ if self.contents == FileContents::Foreign => "holds no list".to_owned(),
            _ => return None,
        };
        let kind = self.partial_kinds().next().filter(|_| self.kinds.len() < 2);
        Some(Gap { place: self.place.shown(), fault: fault.into(), kind })
    }
}
