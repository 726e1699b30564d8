//! The release files in `--artifacts`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};

use crate::model::encoding;
use crate::model::text::hex;

/// A file on this machine, to be copied to a node. It is checked against the sum when it arrives.
#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    pub path: PathBuf,
    /// Its name in `$ARTIFACTS` on the node.
    pub name: String,
    pub sha256: String,
}

impl Artifact {
    /// A file in `directory` with the sum that its makers published. It is not read.
    pub fn new(directory: &Path, name: &str, published: &str) -> Self {
        Self { path: directory.join(name), name: name.into(), sha256: published.to_ascii_lowercase() }
    }

    /// Reads the whole file, so it is for the preflight alone: each node checks its own copy.
    pub async fn verify(&self) -> anyhow::Result<()> {
        let (found, published) = (sha256(&self.path).await?, &self.sha256);
        ensure!(found == *published, "{} has the checksum {found}, and {published} was published", self.path.display());
        Ok(())
    }
}

/// The names in a directory, sorted.
pub fn names_in(directory: &Path) -> anyhow::Result<Vec<String>> {
    let entries = std::fs::read_dir(directory).with_context(|| format!("cannot read {}", directory.display()))?;
    let mut names: Vec<String> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}

/// An architecture, from Kubernetes's name for it to RPM's.
pub fn rpm_architecture(architecture: &str) -> &str {
    match architecture {
        "amd64" => "x86_64",
        "arm64" => "aarch64",
        other => other,
    }
}

pub async fn sha256(path: &Path) -> anyhow::Result<String> {
    let owned = path.to_owned();
    let sum = tokio::task::spawn_blocking(move || {
        let mut hasher = Sha256::new();
        let mut file = File::open(owned)?;
        let mut buffer = vec![0; 64 << 10];
        loop {
            match file.read(&mut buffer)? {
                0 => return std::io::Result::Ok(hex(&hasher.finalize())),
                length => hasher.update(buffer.get(..length).unwrap_or_default()),
            }
        }
    });
    sum.await?.with_context(|| format!("cannot read {}", path.display()))
}

/// A file that lists checksums.
pub fn read_list(path: &Path) -> std::io::Result<String> {
    Ok(encoding::decode(std::fs::read(path)?).text)
}

/// The sum for a file in what `sha256sum` writes. The whole name must match, whatever directory it is listed in.
pub fn listed_sum<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.lines().find_map(|line| {
        let (sum, file) = line.trim().split_once(char::is_whitespace)?;
        (sum.len() == 64 && file.trim_start_matches([' ', '*']).rsplit('/').next() == Some(name)).then_some(sum)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn only_the_whole_name_matches() {
        let list = format!("{}  k3s-arm64\r\n{OF_ABC} *./dist/k3s\r\n", "0".repeat(64));
        assert_eq!(listed_sum(&list, "k3s"), Some(OF_ABC));
        assert_eq!(listed_sum(&list, "arm64"), None);
    }

    #[tokio::test]
    async fn a_file_with_another_sum_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let file = Artifact::new(directory.path(), "k3s", &OF_ABC.to_uppercase());
        std::fs::write(&file.path, "abc").unwrap();
        assert!(file.verify().await.is_ok());
        std::fs::write(&file.path, "abd").unwrap();
        assert!(file.verify().await.is_err());
    }

    proptest! {
        /// Short names of two letters are often each other's beginnings and ends.
        #[test]
        fn each_name_gets_its_own_sum(
            sums in prop::collection::hash_map("[ab]{1,2}( [ab])?", "[0-9a-f]{64}", 0..8),
            (mark, before, end) in ("\u{feff}?", r" [ *](\./|dist/)?", "\r?\n"),
            name in "[ab]{1,2}( [ab])?",
        ) {
            let list = sums.iter().fold(mark, |list, (name, sum)| format!("{list}{sum}{before}{name}{end}"));
            let list = encoding::decode(list.into_bytes()).text;
            prop_assert_eq!(listed_sum(&list, &name), sums.get(&name).map(String::as_str));
        }
    }
}
