//! How much `--from` takes, and why it gives up on a file. `docs/limits.md` sets each limit beside a large cluster.

use std::cell::Cell;
use std::io::{self, ErrorKind, Read, Write};

use serde::Serialize;

use crate::cluster::api::MAX_OBJECT;

/// Sizes are in bytes, after unpacking.
#[derive(Clone, Copy)]
pub struct Limits {
    pub file: u64,
    pub yaml: u64,
    pub log: u64,
    pub unpacked: u64,
    pub files: u64,
    /// Of all their paths together.
    pub names: u64,
    /// Archives and compression, one within another.
    pub layers: usize,
    /// A zip file's directory is at its end, so one that comes as a stream has to be held.
    pub held_zip: u64,
    pub object: usize,
    /// With those that are dropped at once.
    pub objects: u64,
    pub kept_objects: u64,
    /// Of those, as JSON.
    pub kept: u64,
    /// Of the items that wait for their list to name their kind.
    pub held_items: usize,
    pub held_logs: usize,
    /// How much of a YAML list is parsed at a time.
    pub yaml_batch: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            file: 4 << 30,
            yaml: 2 << 30,
            log: 256 << 20,
            unpacked: 32 << 30,
            files: 1_000_000,
            names: 256 << 20,
            layers: 8,
            held_zip: 256 << 20,
            object: MAX_OBJECT,
            objects: 5_000_000,
            kept_objects: 1_000_000,
            kept: 1 << 30,
            held_items: 512 << 20,
            held_logs: 128 << 20,
            yaml_batch: 2 << 20,
        }
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0x4000_0000.. => format!("{} GiB", bytes >> 30),
        0x10_0000.. => format!("{} MiB", bytes >> 20),
        _ => format!("{bytes} bytes"),
    }
}

/// Why a file was not read to its end. Each text goes on from the file's name.
#[derive(Clone, Debug, PartialEq)]
pub enum Unreadable {
    Cut,
    Invalid(String),
    /// Something in it is past a limit.
    TooLarge(String),
    /// Nothing more is read, of any file.
    Refused(String),
}

impl From<io::Error> for Unreadable {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof => Self::Cut,
            // An archive's reader may quote a damaged header.
            _ => Self::Invalid(format!("it cannot be read: {}", crate::model::text::excerpt(&error.to_string()))),
        }
    }
}

/// What all the files together have used of their limits.
#[derive(Default)]
pub struct Budget {
    pub limits: Limits,
    files: Cell<u64>,
    names: Cell<u64>,
    objects: Cell<u64>,
    /// What archives say that they hold, which refuses one before it is unpacked.
    declared: Cell<u64>,
    unpacked: Cell<u64>,
}

fn spend(spent: &Cell<u64>, more: u64, limit: u64) -> bool {
    spent.set(spent.get().saturating_add(more));
    spent.get() <= limit
}

const NAME_LESS: &str = "Name only the part that has the cluster's objects";

fn past(limit: &str) -> Unreadable {
    Unreadable::Refused(format!("the input is past the limit of {limit}. {NAME_LESS}"))
}

/// What stays in memory.
#[derive(Default)]
pub struct Kept {
    objects: u64,
    bytes: u64,
}

impl Kept {
    pub fn add(&mut self, object: &impl Serialize) {
        self.objects += 1;
        let _ = serde_json::to_writer(self, object);
    }
}

impl Write for Kept {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    pub fn count_file(&self, name_length: usize) -> Result<(), Unreadable> {
        let Limits { files, names, .. } = self.limits;
        if !spend(&self.files, 1, files) {
            return Err(past(&format!("{files} files")));
        }
        let is_within = spend(&self.names, name_length as u64, names);
        is_within.then_some(()).ok_or_else(|| past(&format!("{} for the names of its files", size(names))))
    }

    pub fn count_object(&self) -> Result<(), Unreadable> {
        let limit = self.limits.objects;
        spend(&self.objects, 1, limit).then_some(()).ok_or_else(|| past(&format!("{limit} objects")))
    }

    pub fn check_kept(&self, kept: &Kept) -> Result<(), Unreadable> {
        let limit = match () {
            () if kept.objects > self.limits.kept_objects => format!("{} objects", self.limits.kept_objects),
            () if kept.bytes > self.limits.kept => size(self.limits.kept),
            () => return Ok(()),
        };
        Err(past(&format!("{limit} that the checks read")))
    }

    pub fn declare(&self, bytes: u64) -> Result<(), Unreadable> {
        spend(&self.declared, bytes, self.limits.unpacked);
        self.check_unpacked()
    }

    pub fn check_unpacked(&self) -> Result<(), Unreadable> {
        if self.declared.get().max(self.unpacked.get()) <= self.limits.unpacked {
            return Ok(());
        }
        let limit = size(self.limits.unpacked);
        Err(Unreadable::Refused(format!("the input unpacks to more than the limit of {limit}. {NAME_LESS}")))
    }

    /// It fails past the limit, and [`Self::check_unpacked`] then says why.
    pub fn metered<R: Read>(&self, unpacking: R) -> Metered<'_, R> {
        Metered { budget: self, unpacking }
    }
}

pub struct Metered<'a, R> {
    budget: &'a Budget,
    unpacking: R,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.unpacking.read(buffer)?;
        let is_within = spend(&self.budget.unpacked, length as u64, self.budget.limits.unpacked);
        is_within.then_some(length).ok_or(ErrorKind::FileTooLarge.into())
    }
}
