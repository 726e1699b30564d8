//! Gathers what the files hold, one after another, and makes a snapshot of it.

use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use anyhow::{bail, ensure};

use super::cluster_info::{ClusterInfo, Listed};
use super::collector_errors;
use super::file_record::{FileContents, FileRecord};
use super::gaps;
use super::index;
use super::layouts::{Bundles, LogFile, LogSource, Place, Role};
use super::limits::{Budget, Unreadable, size};
use super::logs::{self, Logs};
use super::objects::{Found, Objects};
use super::text::{self, Cursor, LogSection, Opening, Output, Piece};
use crate::model::{
    CustomKind, Gap, InputSummary, Key, Kind, LogTail, Origin, PassedOver, ReadState, Snapshot, Text, encoding,
};

const EXPECTED: &str = "--from takes what `kubectl get -o json`, `-o yaml` or `upkeel snapshot` wrote";

pub struct Dump<'a> {
    pub budget: &'a Budget,
    custom: &'a [CustomKind],
    objects: Objects<'a>,
    logs: Logs,
    /// Whether one was needed shows only once the pods are known.
    log_files: Vec<(Key, Text)>,
    summary: InputSummary,
    bundles: Bundles,
    cluster_info: ClusterInfo,
    /// The files that may lack something. Whether that matters can depend on the others.
    doubtful: Vec<FileRecord>,
    /// Of the items since the last list ended.
    kinds_in_list: BTreeSet<Kind>,
}

impl<'a> Dump<'a> {
    pub fn new(budget: &'a Budget, custom: &'a [CustomKind]) -> Self {
        Self {
            budget,
            custom,
            objects: Objects::new(custom),
            logs: Logs::within(budget.limits.held_logs),
            log_files: Vec::new(),
            summary: InputSummary::default(),
            bundles: Bundles::default(),
            cluster_info: ClusterInfo::default(),
            doubtful: Vec::new(),
            kinds_in_list: BTreeSet::new(),
        }
    }

    /// `None` for a file that need not be opened.
    pub fn role_of(&mut self, place: &Place) -> Option<Role> {
        self.bundles.note(place);
        let why = match place.role() {
            Role::None(why) => why,
            Role::Log(log) if !logs::may_be_wanted(&self.objects.snapshot, &log.pod, &log.source) => {
                PassedOver::UnneededLog
            }
            role => return Some(role),
        };
        self.pass_over(place, why);
        None
    }

    pub fn pass_over(&mut self, place: &Place, why: PassedOver) {
        self.summary.pass_over(place.shown(), why);
    }

    /// For a file that could not be opened or unpacked.
    pub fn failed(&mut self, place: &Place, role: &Role, why: Unreadable) -> anyhow::Result<()> {
        match (role, why) {
            (Role::Log(log), Unreadable::Cut) => self.no_log(log, place, "it is cut off"),
            (Role::Log(log), Unreadable::Invalid(why)) => self.no_log(log, place, &why),
            (Role::PerhapsObjects, Unreadable::Invalid(_)) => self.pass_over(place, PassedOver::OtherFormat),
            (_, why) => {
                let mut file = FileRecord::new(place);
                file.failure = Some(why);
                return self.close(file);
            }
        }
        Ok(())
    }

    fn no_log(&mut self, log: &LogFile, place: &Place, why: &str) {
        let why = Err(format!("{}: {why}", place.shown()).into());
        self.logs.add(&self.objects.snapshot, log.pod.clone(), log.source.clone(), why);
    }

    /// `head` is how `bytes` begin.
    pub fn read(
        &mut self,
        bytes: &mut dyn Read,
        head: &[u8],
        length: Option<u64>,
        place: &Place,
        role: &Role,
    ) -> anyhow::Result<()> {
        let (limits, mut decoded) = (self.budget.limits, encoding::decoding(head, bytes));
        if let Role::Log(log) = role {
            self.read_log(&mut Cursor::new(&mut decoded, limits.log), length, log, place);
            return Ok(());
        }
        let (mut cursor, mut file) = (Cursor::new(&mut decoded, limits.file), FileRecord::new(place));
        if matches!(role, Role::PerhapsObjects) && !is_kubectls(text::opening(&mut cursor), place) {
            self.pass_over(place, PassedOver::OtherFormat);
            return Ok(());
        }
        if length.is_some_and(|length| length > limits.file) {
            return self.failed(place, role, text::past_the_limit(limits.file));
        }
        self.kinds_in_list.clear();
        self.cluster_info.begin_file();
        let (budget, custom) = (self.budget, self.custom);
        let take = &mut |piece: Piece| match role {
            Role::Errors => {
                collector_errors::note_troubleshoots(piece, custom, &mut file);
                Ok(())
            }
            _ => self.take(piece, &mut file),
        };
        let outcome = match role {
            Role::ErrorLog => collector_errors::note_ranchers(&mut cursor, custom, &mut file),
            _ => text::take_apart(&mut cursor, length, &mut Output { budget, take }),
        };
        file.failure = budget.check_unpacked().and(outcome).err().or(file.failure);
        file.close();
        let is_refused = matches!(file.failure, Some(Unreadable::Refused(_)));
        if file.error.is_none() && !is_refused && matches!(role, Role::Errors | Role::ErrorLog) {
            self.pass_over(place, PassedOver::NoObjects);
            return Ok(());
        }
        self.close(file)
    }

    fn read_log(&mut self, cursor: &mut Cursor, length: Option<u64>, log: &LogFile, place: &Place) {
        let limit = self.budget.limits.log;
        let has_sections =
            cursor.peek(text::LOG_START.len()).is_ok_and(|it| it.starts_with(text::LOG_START.as_bytes()));
        let outcome = if length.is_some_and(|length| length > limit) {
            Err(text::past_the_limit(limit))
        } else if has_sections && log.source == LogSource::Pod {
            text::each_log_section(cursor, |section| {
                if section.pod == log.pod {
                    self.add_section(section);
                }
            })
        } else {
            let tail = text::tail(cursor, None);
            tail.map(|tail| self.logs.add(&self.objects.snapshot, log.pod.clone(), log.source.clone(), Ok(tail)))
        };
        self.log_files.push((log.pod.clone(), place.shown()));
        match outcome {
            Ok(()) => {}
            Err(Unreadable::Cut) => self.no_log(log, place, "it is cut off"),
            Err(Unreadable::Invalid(why)) => self.no_log(log, place, &why),
            Err(_) => self.no_log(log, place, &format!("it is larger than the limit of {}", size(limit))),
        }
    }

    fn add_section(&mut self, LogSection { pod, container, tail }: LogSection) {
        self.logs.add(&self.objects.snapshot, pod, LogSource::Current(container), Ok(tail));
    }

    fn take(&mut self, piece: Piece, file: &mut FileRecord) -> Result<(), Unreadable> {
        match piece {
            Piece::Item(item) => {
                let (line, listed) = (item.line, Listed::of(&item));
                let found = self.objects.add(item, &file.place)?;
                if let Some(listed) = listed {
                    self.cluster_info.note_item(&listed, matches!(found, Found::Object(Kind::Pod, _)));
                }
                if matches!(found, Found::Foreign) {
                    file.stray = file.stray.or(Some(line));
                }
                self.note(found, file);
                self.budget.check_kept(&self.objects.kept)?;
            }
            Piece::List { head, items } => {
                self.cluster_info.end_list(&head.kind);
                file.note_list(head, items, &std::mem::take(&mut self.kinds_in_list));
            }
            Piece::Log(section) => {
                file.holds(FileContents::Kubernetes);
                file.last_logged = Some(section.pod.clone());
                self.add_section(section);
            }
            Piece::Cut => file.failure = Some(Unreadable::Cut),
            Piece::ServerError(error) => self.note(Found::ServerError(error), file),
            Piece::NoResources => file.holds(FileContents::Kubernetes),
            Piece::Prose { line } => {
                file.holds(FileContents::Prose);
                file.stray.get_or_insert(line);
            }
        }
        Ok(())
    }

    fn note(&mut self, found: Found, file: &mut FileRecord) {
        let is_foreign = matches!(found, Found::Foreign | Found::Nameless);
        file.holds(if is_foreign { FileContents::Foreign } else { FileContents::Kubernetes });
        match found {
            Found::Object(kind, key) => {
                file.kinds.insert(kind);
                self.kinds_in_list.insert(kind);
                if kind == Kind::Pod {
                    file.last_pod = Some(key);
                }
            }
            Found::ServerError(error) => drop(file.error.get_or_insert(error)),
            Found::Other | Found::Nameless | Found::Foreign => {}
        }
    }

    fn close(&mut self, file: FileRecord) -> anyhow::Result<()> {
        let (name, is_named) = (file.place.shown(), file.place.is_named());
        match &file.failure {
            Some(Unreadable::Refused(why)) => bail!("{name}{}", after_a_name(why)),
            Some(Unreadable::Invalid(why) | Unreadable::TooLarge(why)) if is_named => {
                bail!("{name}{}", after_a_name(why))
            }
            None if matches!(file.contents, FileContents::Foreign | FileContents::Prose) && file.error.is_none() => {
                ensure!(!is_named, "{name} holds no Kubernetes objects. {EXPECTED}");
                if !file.should_hold_a_list() {
                    self.pass_over(&file.place, PassedOver::NoObjects);
                    return Ok(());
                }
            }
            _ => {}
        }
        self.summary.files += usize::from(file.contents == FileContents::Kubernetes);
        if !file.is_plainly_whole() {
            self.doubtful.push(file);
        }
        Ok(())
    }

    /// The absence of an object proves nothing where its kind is not all there.
    fn gaps_in_files(&mut self) -> anyhow::Result<Vec<Gap>> {
        let mut gaps = Vec::new();
        for file in std::mem::take(&mut self.doubtful) {
            let Some(gap) = file.gap(|kind| self.objects.seen(kind)) else { continue };
            if !file.was_a_list() && self.bundles.is_beside_the_api(&file.place) {
                self.summary.files -= usize::from(file.contents == FileContents::Kubernetes);
                self.pass_over(&file.place, PassedOver::NotOfTheApi);
                continue;
            }
            match &file.failure {
                // A file in an archive cannot be mended, and should not hide the rest.
                Some(Unreadable::Invalid(_)) if file.place.is_in_archive => {}
                Some(Unreadable::Invalid(why) | Unreadable::TooLarge(why)) => {
                    bail!("{}{}. If it is no part of the dump, move it away", gap.place, after_a_name(why))
                }
                _ => {}
            }
            file.partial_kinds().for_each(|kind| self.objects.snapshot.set_state(kind, ReadState::NotCollected));
            gaps.push(gap);
        }
        Ok(gaps)
    }

    /// `named` is what the user gave.
    pub fn finish(mut self, named: &Text) -> anyhow::Result<Snapshot> {
        self.objects.settle(&mut self.summary);
        let mut gaps = self.gaps_in_files()?;
        let (mut snapshot, index) = (std::mem::take(&mut self.objects.snapshot), self.objects.index.take());
        if self.objects.count == 0 && index.is_none() && gaps.is_empty() {
            let passed_over = String::from_iter(self.summary.what_was_passed_over().map(|line| line + ". "));
            bail!("no Kubernetes objects in {named}. {passed_over}{EXPECTED}");
        }
        self.logs.put_into(&mut snapshot);
        for (pod, file) in self.log_files {
            match snapshot.logs.contains_key(&pod) {
                true => self.summary.files += 1,
                false => self.summary.pass_over(file, PassedOver::UnneededLog),
            }
        }
        self.summary.logs = snapshot.logs.values().filter(|tail| matches!(tail, LogTail::Lines(_))).count();
        let mut others = match index {
            Some(index) => index::apply(&mut snapshot, index, |kind| self.objects.seen(kind))?,
            None => {
                for kind in gaps::kinds_of_some_namespaces(&snapshot) {
                    snapshot.set_state(kind, ReadState::NotCollected);
                }
                snapshot.origin = Origin::Dump;
                gaps::of_whole_dump(&snapshot, &self.bundles, &self.cluster_info, named)
            }
        };
        if others.iter().any(|gap| gap.kind == Some(Kind::Node)) {
            // Or the pods of the nodes that are left out would be offered for deletion.
            snapshot.set_state(Kind::Node, ReadState::NotCollected);
        }
        others.retain(|other| gaps.iter().all(|gap| gap.kind != other.kind));
        gaps.append(&mut others);
        snapshot.gaps = gaps.into();
        snapshot.input = Some(Arc::new(self.summary));
        Ok(snapshot)
    }
}

fn is_kubectls(opening: Opening, place: &Place) -> bool {
    match opening {
        Opening::Kubectls => true,
        Opening::Error => place.named_kind().is_some(),
        Opening::Nothing => place.is_named_for_a_kind(),
        Opening::Other => false,
    }
}

fn after_a_name(why: &str) -> String {
    format!("{} {why}", if why.starts_with("line ") { "," } else { ":" })
}
