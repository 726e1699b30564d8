//! gzip, tar and zip, each read as a stream. Nothing is written anywhere.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};

use flate2::read::DeflateDecoder;
use infer::archive::{is_7z, is_bz2, is_gz, is_rar, is_tar, is_xz, is_zip, is_zst};
use rawzip::{CompressionMethod, ZipArchive};

use super::dump::Dump;
use super::gzip::{Gzip, skip_padding};
use super::layouts::{Place, Role};
use super::limits::{Unreadable, size};

/// A tar file's first header, which has the latest of the signs.
const HEAD: u64 = 512;
/// Deflate cannot pack tighter.
const BEST_RATIO: u64 = 1032;
/// A tar file's long names and attributes are read into memory.
const LONGEST_HEADERS: u64 = 1 << 20;

enum Stop {
    /// The file at hand has failed, and the next may be read.
    File(Unreadable),
    All(anyhow::Error),
}

impl<E: Into<Unreadable>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::File(error.into())
    }
}

impl From<rawzip::Error> for Unreadable {
    fn from(error: rawzip::Error) -> Self {
        match error.kind() {
            rawzip::ErrorKind::MissingEndOfCentralDirectory | rawzip::ErrorKind::Eof => Self::Cut,
            _ => io::Error::other(error).into(),
        }
    }
}

fn head_of(source: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    source.take(HEAD).read_to_end(&mut head)?;
    Ok(head)
}

/// Text could have the other signs by chance, but has no zero in it.
fn is_tar_header(head: &[u8]) -> bool {
    is_tar(head) && head.contains(&0)
}

pub struct Unpacker<'u, 'a> {
    dump: &'u mut Dump<'a>,
    layers: usize,
    held_zip: u64,
}

impl<'u, 'a> Unpacker<'u, 'a> {
    pub fn new(dump: &'u mut Dump<'a>) -> Self {
        Self { dump, layers: 0, held_zip: 0 }
    }

    pub fn file(&mut self, file: File, place: &Place, role: &Role) -> anyhow::Result<()> {
        self.reporting(place, role, |this| this.on_disk(file, place, role))
    }

    #[cfg(any(test, fuzzing))]
    pub fn bytes(&mut self, mut bytes: &[u8], place: &Place) -> anyhow::Result<()> {
        self.reporting(place, &Role::Objects, |this| this.stream(&mut bytes, None, place, &Role::Objects))
    }

    fn reporting(
        &mut self,
        place: &Place,
        role: &Role,
        read: impl FnOnce(&mut Self) -> Result<(), Stop>,
    ) -> anyhow::Result<()> {
        let outcome = read(self);
        match (outcome, self.dump.budget.check_unpacked()) {
            (Err(Stop::All(error)), _) => Err(error),
            (_, Err(why)) | (Err(Stop::File(why)), _) => self.dump.failed(place, role, why),
            (Ok(()), Ok(())) => Ok(()),
        }
    }

    fn on_disk(&mut self, mut file: File, place: &Place, role: &Role) -> Result<(), Stop> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return self.stream(&mut file, None, place, role);
        }
        let start = SeekFrom::Start(file.stream_position()?);
        let head = head_of(&mut file)?;
        file.seek(start)?;
        if is_zip(&head) && matches!(role, Role::Objects) {
            return self.within(|this| this.zip(&mut file, place));
        }
        let length = match is_gz(&head) {
            true if matches!(role, Role::Objects) => self.unpacked_length(&file, metadata.len()),
            true => None,
            false => Some(metadata.len()),
        };
        file.seek(start)?;
        self.stream(&mut file, length, place, role)
    }

    /// gzip does not say. Unpacking is far quicker than parsing, so a file that may be past a limit is measured first.
    fn unpacked_length(&self, file: &File, packed: u64) -> Option<u64> {
        let limits = &self.dump.budget.limits;
        let mut unpacked = (packed.saturating_mul(BEST_RATIO) > limits.yaml).then(|| Gzip::new(file))?;
        let head = head_of(&mut unpacked).ok().filter(|head| !is_tar_header(head) && !is_gz(head))?;
        io::copy(&mut head.chain(unpacked).take(limits.file + 1), &mut io::sink()).ok()
    }

    /// `length` is that of the text, where it is known.
    fn stream(&mut self, source: &mut dyn Read, length: Option<u64>, place: &Place, role: &Role) -> Result<(), Stop> {
        let (head, budget) = (head_of(source)?, self.dump.budget);
        let source = &mut head.as_slice().chain(source);
        let may_be_archive = matches!(role, Role::Objects | Role::PerhapsObjects);
        if is_gz(&head) {
            self.within(|this| this.stream(&mut budget.metered(Gzip::new(source)), length, place, role))
        } else if may_be_archive && is_tar_header(&head) {
            self.within(|this| this.tar(source, place))
        } else if may_be_archive && is_zip(&head) {
            self.within(|this| this.held_zip(source, place))
        } else if [is_xz, is_zst, is_bz2, is_7z, is_rar].iter().any(|is| is(&head)) {
            let why =
                "only gzip, tar and zip are unpacked. Unpack it first, as in `xz -dc FILE | upkeel check --from -`";
            Err(Unreadable::Invalid(why.into()).into())
        } else {
            self.dump.read(source, &head, length, place, role).map_err(Stop::All)
        }
    }

    fn within(&mut self, read: impl FnOnce(&mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        let limit = self.dump.budget.limits.layers;
        if self.layers == limit {
            let why = format!("it is packed more often than the limit of {limit} times. Unpack it first");
            return Err(Unreadable::Refused(why).into());
        }
        self.layers += 1;
        let outcome = read(self);
        self.layers -= 1;
        outcome
    }

    fn tar(&mut self, source: &mut dyn Read, place: &Place) -> Result<(), Stop> {
        let mut source = BufReader::new(source);
        // `cat` may have joined several, and gzip checks its sum only at the very end.
        loop {
            self.tar_entries(&mut source, place)?;
            if !skip_padding(&mut source)? {
                return Ok(());
            }
        }
    }

    fn tar_entries(&mut self, source: &mut dyn Read, archive: &Place) -> Result<(), Stop> {
        let allowed = Cell::new(LONGEST_HEADERS);
        let mut tar = tar::Archive::new(TarSource { source, allowed: &allowed });
        for entry in tar.entries()? {
            let mut entry = entry?;
            let (place, length, kind) =
                (archive.member(&entry.path_bytes()), entry.size(), entry.header().entry_type());
            self.dump.budget.count_file(place.length())?;
            self.dump.budget.declare(length)?;
            allowed.set(length);
            // A hard link is a second name for a file that has come before, and that may have been passed over.
            let first_name = entry.link_name_bytes().filter(|_| kind.is_hard_link()).map(|name| archive.member(&name));
            let has_come = first_name.is_some_and(|first| !matches!(first.role(), Role::None(_)));
            let is_file = !kind.is_dir() && !has_come && !kind.is_pax_global_extensions();
            if let Some(role) = is_file.then(|| self.dump.role_of(&place)).flatten() {
                let read = |this: &mut Self| match kind.is_symlink() || kind.is_hard_link() {
                    true => this.link(&place, &role),
                    false => this.stream(&mut entry, Some(length), &place, &role),
                };
                self.reporting(&place, &role, read).map_err(Stop::All)?;
            }
            io::copy(&mut entry, &mut io::sink())?;
            allowed.set(LONGEST_HEADERS);
        }
        Ok(())
    }

    fn held_zip(&mut self, source: &mut dyn Read, place: &Place) -> Result<(), Stop> {
        let (limit, mut bytes) = (self.dump.budget.limits.held_zip, Vec::new());
        let length = source.take(limit - self.held_zip + 1).read_to_end(&mut bytes)? as u64;
        if self.held_zip + length > limit {
            let why = format!("a zip in a pipe or in an archive has a limit of {}. Name its own file", size(limit));
            return Err(Unreadable::TooLarge(why).into());
        }
        self.held_zip += length;
        let outcome = self.zip(&mut io::Cursor::new(bytes), place);
        self.held_zip -= length;
        outcome
    }

    fn zip(&mut self, source: &mut dyn Seekable, archive: &Place) -> Result<(), Stop> {
        let (budget, mut buffer) = (self.dump.budget, vec![0; rawzip::RECOMMENDED_BUFFER_SIZE]);
        let zip = ZipArchive::from_seekable(source, &mut buffer)?;
        let (mut entries, mut count, mut start) = (zip.entries(&mut buffer), 0, zip.directory_offset());
        while let Some(entry) = entries.next_entry()? {
            budget.count_file(archive.length() + entry.file_path().as_bytes().len())?;
            budget.declare(entry.uncompressed_size_hint())?;
            (count, start) = (count + 1, start.min(entry.local_header_offset()));
        }
        // The directory that was found is then that of a zip inside this one, or of one joined to it.
        if start > 0 || count < zip.entries_hint() {
            return Err(Unreadable::Cut.into());
        }
        // Once the pods are known, most logs need not be unpacked.
        for of_logs in [false, true] {
            let mut entries = zip.entries(&mut buffer);
            while let Some(entry) = entries.next_entry()? {
                let place = archive.member(entry.file_path().as_bytes());
                if entry.is_dir() || matches!(place.role(), Role::Log(_)) != of_logs {
                    continue;
                }
                let Some(role) = self.dump.role_of(&place) else { continue };
                let read = |this: &mut Self| {
                    let data = zip.get_entry(entry.wayfinder())?;
                    let unpacking: Box<dyn Read> = match entry.compression_method() {
                        _ if entry.mode().is_symlink() => return this.link(&place, &role),
                        _ if entry.flags().is_encrypted() => return Err(unzip_first("is encrypted")),
                        CompressionMethod::STORE => Box::new(data.reader()),
                        CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(data.reader())),
                        _ => return Err(unzip_first("is not packed with Deflate")),
                    };
                    let source = &mut budget.metered(data.verifying_reader(unpacking));
                    this.stream(source, Some(entry.uncompressed_size_hint()), &place, &role)
                };
                self.reporting(&place, &role, read).map_err(Stop::All)?;
            }
        }
        Ok(())
    }

    fn link(&mut self, place: &Place, role: &Role) -> Result<(), Stop> {
        let why = Unreadable::Invalid("it is a link, which is not followed in an archive".into());
        let may_be_directory = matches!(role, Role::PerhapsObjects) && !place.file_name().contains('.');
        self.dump.failed(place, if may_be_directory { &Role::Objects } else { role }, why).map_err(Stop::All)
    }
}

fn unzip_first(fault: &str) -> Stop {
    Unreadable::Invalid(format!("it {fault}. Unzip it first")).into()
}

trait Seekable: Read + Seek {}
impl<T: Read + Seek> Seekable for T {}

/// A tar file ends with a block of zeros, so an end before that is a cut, even between two entries.
struct TarSource<'a> {
    source: &'a mut dyn Read,
    allowed: &'a Cell<u64>,
}

impl Read for TarSource<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        if length == 0 && !buffer.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let left = self.allowed.get().checked_sub(length as u64);
        self.allowed.set(left.ok_or_else(|| io::Error::other("a header is larger than the limit of 1 MiB"))?);
        Ok(length)
    }
}
