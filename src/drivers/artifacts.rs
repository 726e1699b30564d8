//! The release files in `--artifacts`.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use sha2::{Digest, Sha256};

/// A file on this machine, to be copied to a node. It is checked against the sum when it arrives.
#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    pub path: PathBuf,
    /// Its name in `$ARTIFACTS` on the node.
    pub name: String,
    pub sha256: String,
}

impl Artifact {
    /// The file, if it has the sum that its makers published.
    pub async fn checked(path: &Path, published: &str) -> anyhow::Result<Self> {
        let sha256 = sha256(path).await?;
        ensure!(
            sha256.eq_ignore_ascii_case(published),
            "{} has the checksum {sha256}, and {published} was published",
            path.display()
        );
        Ok(Self { path: path.into(), name: path.file_name().unwrap_or_default().to_string_lossy().into(), sha256 })
    }
}

pub async fn sha256(path: &Path) -> anyhow::Result<String> {
    let owned = path.to_owned();
    let sum = tokio::task::spawn_blocking(move || {
        let mut hasher = Sha256::new();
        std::io::copy(&mut File::open(owned)?, &mut hasher).map(|_| format!("{:x}", hasher.finalize()))
    });
    sum.await?.with_context(|| format!("cannot read {}", path.display()))
}

/// The sum for a file in what `sha256sum` writes. The whole name must match, whatever folder it is listed in.
pub fn listed_sum<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.trim_start_matches('\u{feff}').lines().find_map(|line| {
        let (sum, file) = line.trim().split_once(char::is_whitespace)?;
        (sum.len() == 64 && file.trim_start_matches([' ', '*']).rsplit('/').next() == Some(name)).then_some(sum)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    #[test]
    fn only_the_whole_name_matches() {
        let list = format!("{}  k3s-arm64\r\n{OF_ABC} *./dist/k3s\r\n", "0".repeat(64));
        assert_eq!(listed_sum(&list, "k3s"), Some(OF_ABC));
        assert_eq!(listed_sum(&list, "arm64"), None);
    }

    #[tokio::test]
    async fn a_file_with_another_sum_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "abc").unwrap();
        assert!(Artifact::checked(file.path(), OF_ABC).await.is_ok());
        std::fs::write(&file, "abd").unwrap();
        assert!(Artifact::checked(file.path(), OF_ABC).await.is_err());
    }
}
