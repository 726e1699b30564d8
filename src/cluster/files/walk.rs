//! From the paths that the user named to each file in them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::dump::Dump;
use super::layouts::{Place, Role};
use super::unpack::Unpacker;
use crate::model::PassedOver;

pub const STANDARD_INPUT: &str = "-";

pub fn walk(paths: &[PathBuf], dump: &mut Dump) -> anyhow::Result<()> {
    let is_standard_input = |path: &Path| path == Path::new(STANDARD_INPUT);
    ensure!(paths.iter().filter(|path| is_standard_input(path)).count() < 2, "--from names standard input twice");
    // Links can lead to one directory by several ways.
    let mut visited = HashSet::new();
    for path in paths {
        let place = place_of(path);
        if path.is_dir() && !is_standard_input(path) {
            let real = path.canonicalize().unwrap_or_default();
            let place =
                Place::of_directory(&path.to_string_lossy(), &real.file_name().unwrap_or_default().to_string_lossy());
            directory(path, &place, &mut visited, dump)?;
            continue;
        }
        let file = if is_standard_input(path) {
            ensure!(
                !io::stdin().is_terminal(),
                "--from - reads standard input, which is the terminal. Pipe a dump into it, or name a file"
            );
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        let file = file.with_context(|| format!("cannot read {}", place.shown()))?;
        Unpacker::new(dump).file(file, &place, &Role::Objects)?;
    }
    Ok(())
}

pub fn place_of(path: &Path) -> Place {
    if path == Path::new(STANDARD_INPUT) {
        Place::named("standard input")
    } else {
        Place::named(&path.to_string_lossy())
    }
}

fn directory(root: &Path, named: &Place, visited: &mut HashSet<PathBuf>, dump: &mut Dump) -> anyhow::Result<()> {
    let place_of = |path: &Path| named.join(&path.strip_prefix(root).unwrap_or(path).to_string_lossy());
    let (mut files, mut to_list) = (Vec::new(), vec![root.to_owned()]);
    while let Some(directory) = to_list.pop() {
        let cannot_read = || format!("cannot read {}", place_of(&directory).shown());
        if !visited.insert(directory.canonicalize().with_context(cannot_read)?) {
            continue;
        }
        for entry in fs::read_dir(&directory).with_context(cannot_read)? {
            let entry = entry.with_context(cannot_read)?;
            let path = entry.path();
            dump.budget.count_file(path.as_os_str().len()).or_else(|why| dump.failed(named, &Role::Objects, why))?;
            let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
            let is_directory = entry.file_type().is_ok_and(|it| it.is_dir() || (it.is_symlink() && path.is_dir()));
            if is_directory && !is_hidden { &mut to_list } else { &mut files }.push(path);
        }
    }
    // Once the pods are known, most logs need not be opened.
    files.sort_unstable();
    files.sort_by_cached_key(|path| matches!(place_of(path).role(), Role::Log(_)));
    for path in files {
        let place = place_of(&path);
        let Some(role) = dump.role_of(&place) else { continue };
        // Opening a pipe would wait for ever. A broken link is an error, and no absent kind.
        if path.exists() && !path.is_file() {
            dump.pass_over(&place, PassedOver::OtherFormat);
            continue;
        }
        match File::open(&path) {
            Ok(file) if is_our_output(&file) => {}
            Ok(file) => Unpacker::new(dump).file(file, &place, &role)?,
            Err(error) => dump.failed(&place, &role, error.into())?,
        }
    }
    Ok(())
}

/// As in `upkeel check --from . >report.json`, for which the shell has made an empty file.
fn is_our_output(file: &File) -> bool {
    let identity = |file: BorrowedFd| rustix::fs::fstat(file).ok().map(|status| (status.st_dev, status.st_ino));
    let own = identity(file.as_fd());
    own.is_some() && [identity(io::stdout().as_fd()), identity(io::stderr().as_fd())].contains(&own)
}
