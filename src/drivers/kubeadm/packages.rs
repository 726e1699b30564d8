//! Kubernetes's `.deb` and `.rpm` files in `--artifacts`.

use std::path::Path;

use anyhow::{Context, bail};

use crate::drivers::artifacts::{Artifact, listed_sum};
use crate::model::Version;

/// The files of this version for a node of this architecture, each with the sum that was published beside it.
/// With both formats present, the node takes its own.
pub async fn find(folder: &Path, version: &Version, architecture: &str) -> anyhow::Result<Vec<Artifact>> {
    let entries = std::fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut names: Vec<String> = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    let number = version.to_string().replacen('v', "", 1);
    let mut found = Vec::new();
    for package in ["kubeadm", "kubelet", "kubectl"] {
        let before = found.len();
        for (start, end) in patterns(package, &number, architecture) {
            let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+~".contains(c));
            if let Some(name) =
                names.iter().rfind(|name| name.starts_with(&start) && name.ends_with(&end) && is_plain(name))
            {
                found.push(Artifact::checked(&folder.join(name), &published_sum(folder, &names, name)?).await?);
            }
        }
        if found.len() == before {
            let [deb, rpm] = patterns(package, &number, architecture).map(|(start, end)| format!("{start}*{end}"));
            bail!("{} has neither {deb} nor {rpm}", folder.display());
        }
    }
    Ok(found)
}

/// How a package's file name begins and ends.
fn patterns(package: &str, number: &str, architecture: &str) -> [(String, String); 2] {
    let (deb, rpm) = match architecture {
        "amd64" => ("amd64", "x86_64"),
        "arm64" => ("arm64", "aarch64"),
        "ppc64le" => ("ppc64el", "ppc64le"),
        other => (other, other),
    };
    [(format!("{package}_{number}-"), format!("_{deb}.deb")), (format!("{package}-{number}-"), format!(".{rpm}.rpm"))]
}

fn published_sum(folder: &Path, names: &[String], name: &str) -> anyhow::Result<String> {
    let is_list = |list: &&String| list.starts_with("Packages") || list.to_lowercase().contains("sha256");
    let in_list = |list: &String| {
        let text = std::fs::read_to_string(folder.join(list)).ok()?;
        listed_sum(&text, name).or_else(|| indexed_sum(&text, name)).map(String::from)
    };
    names.iter().filter(is_list).find_map(in_list).with_context(|| {
        format!(
            "nothing in {} gives the checksum of {name}: add the repository's Packages or a SHA256SUMS",
            folder.display()
        )
    })
}

/// From an apt repository's `Packages`, where each file's sum follows its name.
fn indexed_sum<'a>(index: &'a str, name: &str) -> Option<&'a str> {
    let names_it =
        |line: &str| line.strip_prefix("Filename: ").is_some_and(|path| path.rsplit('/').next() == Some(name));
    let mut rest = index.lines().skip_while(|line| !names_it(line)).take_while(|line| !line.is_empty());
    rest.find_map(|line| line.strip_prefix("SHA256: "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn packages_are_found_by_version_and_architecture_and_checked() {
        let folder = tempfile::tempdir().unwrap();
        let mut index = String::new();
        for package in ["kubeadm", "kubelet", "kubectl"] {
            for version in ["1.34.3", "1.34.30"] {
                let path = folder.path().join(format!("{package}_{version}-1.1_amd64.deb"));
                std::fs::write(&path, version).unwrap();
                let sum = crate::drivers::artifacts::sha256(&path).await.unwrap();
                index += &format!("Filename: amd64/{package}_{version}-1.1_amd64.deb\nSize: 6\nSHA256: {sum}\n\n");
            }
        }
        let find = async |architecture| {
            find(folder.path(), &Version::new(1, 34, 3), architecture).await.map_err(|e| e.to_string())
        };
        assert!(find("amd64").await.unwrap_err().contains("gives the checksum"));
        std::fs::write(folder.path().join("Packages"), index).unwrap();
        assert_eq!(find("amd64").await.unwrap()[1].name, "kubelet_1.34.3-1.1_amd64.deb");
        assert!(find("arm64").await.unwrap_err().contains("kubeadm_1.34.3-*_arm64.deb"));
        std::fs::write(folder.path().join("kubectl_1.34.3-1.1_amd64.deb"), "cut short").unwrap();
        assert!(find("amd64").await.unwrap_err().contains("was published"));
    }
}
