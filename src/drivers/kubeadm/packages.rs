//! Kubernetes's `.deb` and `.rpm` files in `--artifacts`.

use std::path::Path;

use anyhow::{Context, bail};

use crate::drivers::artifacts::{Artifact, listed_sum, names_in, read_list, rpm_architecture};
use crate::drivers::steps::number;
use crate::model::Version;

const RELEASED_TOGETHER: [&str; 3] = ["kubeadm", "kubelet", "kubectl"];
/// A node installs one of these only if its own is too old for the release.
const DEPENDENCIES: [&str; 2] = ["cri-tools", "kubernetes-cni"];

/// The files of this version for a node of this architecture, each with the sum that was published beside it.
/// With both formats present, the node takes its own.
pub fn find(directory: &Path, version: &Version, architecture: &str) -> anyhow::Result<Vec<Artifact>> {
    let (names, number) = (names_in(directory)?, number(version));
    let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._-+~".contains(c));
    let mut found = Vec::new();
    for package in RELEASED_TOGETHER {
        let before = found.len();
        for (start, end) in patterns(package, &number, architecture) {
            if let Some(name) =
                names.iter().rfind(|name| name.starts_with(&start) && name.ends_with(&end) && is_plain(name))
            {
                found.push(Artifact::new(directory, name, &published_sum(directory, &names, name)?));
            }
        }
        if found.len() == before {
            let [deb, rpm] = patterns(package, &number, architecture).map(|(start, end)| format!("{start}*{end}"));
            bail!("{} has neither {deb} nor {rpm}", directory.display());
        }
    }
    for package in DEPENDENCIES {
        for (_, end) in patterns(package, &number, architecture) {
            let files = names.iter().filter(|name| name.ends_with(&end) && is_plain(name));
            let files = files.filter_map(|name| Some((version_of(name, package)?, name)));
            // cri-tools follows Kubernetes's minors, and the directory may serve several hops.
            if let Some((_, name)) = files.filter(|(its, _)| its.minor <= version.minor).max() {
                found.push(Artifact::new(directory, name, &published_sum(directory, &names, name)?));
            }
        }
    }
    Ok(found)
}

fn version_of(file: &str, package: &str) -> Option<Version> {
    file.strip_prefix(package)?.strip_prefix(['_', '-'])?.split('-').next()?.parse().ok()
}

/// What a node that takes this format, and needs these dependencies at least, would miss among the files.
pub fn lack<'a>(files: &[Artifact], format: &str, needs: impl Iterator<Item = (&'a str, Version)>) -> Option<String> {
    let of = |package| {
        let files = files.iter().filter(|file| file.name.ends_with(format));
        files.filter_map(|file| version_of(&file.name, package)).max()
    };
    if RELEASED_TOGETHER.into_iter().any(|package| of(package).is_none()) {
        return Some(format!("it needs kubeadm, kubelet and kubectl as {format} files"));
    }
    let unmet = needs.filter(|(package, least)| of(package).is_none_or(|found| found < *least));
    let unmet: Vec<_> = unmet.map(|(package, least)| format!("{package} {} or newer", number(&least))).collect();
    (!unmet.is_empty()).then(|| format!("it also needs {} as {format} files", unmet.join(" and ")))
}

/// Those files, once each has been seen to have its sum.
pub async fn verified(directory: &Path, version: &Version, architecture: &str) -> anyhow::Result<Vec<Artifact>> {
    let files = find(directory, version, architecture)?;
    for file in &files {
        file.verify().await?;
    }
    Ok(files)
}

/// How a package's file name begins and ends.
fn patterns(package: &str, number: &str, architecture: &str) -> [(String, String); 2] {
    let (deb, rpm) = (if architecture == "ppc64le" { "ppc64el" } else { architecture }, rpm_architecture(architecture));
    [(format!("{package}_{number}-"), format!("_{deb}.deb")), (format!("{package}-{number}-"), format!(".{rpm}.rpm"))]
}

fn published_sum(directory: &Path, names: &[String], name: &str) -> anyhow::Result<String> {
    let is_list = |list: &&String| list.starts_with("Packages") || list.to_lowercase().contains("sha256");
    let in_list = |list: &String| {
        let text = read_list(&directory.join(list)).ok()?;
        listed_sum(&text, name).or_else(|| indexed_sum(&text, name)).map(String::from)
    };
    names.iter().filter(is_list).find_map(in_list).with_context(|| {
        format!(
            "nothing in {} gives the checksum of {name}: add the repository's Packages or a SHA256SUMS",
            directory.display()
        )
    })
}

/// From an apt repository's `Packages`, which has a paragraph for each file, with its fields in any order.
fn indexed_sum<'a>(index: &'a str, name: &str) -> Option<&'a str> {
    let lines: Vec<&str> = index.lines().collect();
    lines.split(|line| line.is_empty()).find_map(|paragraph| {
        let field = |key: &str| paragraph.iter().find_map(|line| line.strip_prefix(key)).map(str::trim);
        field("SHA256:").filter(|_| field("Filename:").and_then(|path| path.rsplit('/').next()) == Some(name))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[tokio::test]
    async fn packages_are_found_by_version_and_architecture_and_checked() {
        let directory = tempfile::tempdir().unwrap();
        let mut index = String::new();
        for package in ["kubeadm", "kubelet", "kubectl"] {
            for version in ["1.34.3", "1.34.30"] {
                let path = directory.path().join(format!("{package}_{version}-1.1_amd64.deb"));
                std::fs::write(&path, version).unwrap();
                let sum = crate::drivers::artifacts::sha256(&path).await.unwrap();
                index += &format!("Filename: amd64/{package}_{version}-1.1_amd64.deb\nSize: 6\nSHA256: {sum}\n\n");
            }
        }
        let find = async |architecture| {
            verified(directory.path(), &Version::new(1, 34, 3), architecture).await.map_err(|e| e.to_string())
        };
        assert!(find("amd64").await.unwrap_err().contains("gives the checksum"));
        std::fs::write(directory.path().join("Packages"), index).unwrap();
        assert_eq!(find("amd64").await.unwrap()[1].name, "kubelet_1.34.3-1.1_amd64.deb");
        assert!(find("arm64").await.unwrap_err().contains("kubeadm_1.34.3-*_arm64.deb"));
        std::fs::write(directory.path().join("kubectl_1.34.3-1.1_amd64.deb"), "cut short").unwrap();
        assert!(find("amd64").await.unwrap_err().contains("was published"));
    }

    #[test]
    fn a_dependency_that_is_too_old_on_the_node_must_be_among_the_files() {
        let directory = tempfile::tempdir().unwrap();
        let lack_with = |more: &[&str]| {
            let names = ["kubeadm_1.30.9", "kubelet_1.30.9", "kubectl_1.30.9"].iter().chain(more);
            let names: Vec<_> = names.map(|name| format!("{name}-1.1_amd64.deb")).collect();
            names.iter().for_each(|name| std::fs::write(directory.path().join(name), "").unwrap());
            let sums: String = names.iter().map(|name| format!("{:064}  {name}\n", 0)).collect();
            std::fs::write(directory.path().join("SHA256SUMS"), sums).unwrap();
            let files = find(directory.path(), &Version::new(1, 30, 9), "amd64").unwrap();
            lack(&files, ".deb", [("cri-tools", Version::new(1, 30, 0))].into_iter())
        };
        let unmet = Some("it also needs cri-tools 1.30.0 or newer as .deb files".into());
        assert_eq!(lack_with(&[]), unmet);
        assert_eq!(lack_with(&["cri-tools_1.29.0"]), unmet);
        assert_eq!(lack_with(&["cri-tools_1.30.1", "cri-tools_1.31.1"]), None);
    }

    proptest! {
        #[test]
        fn an_index_gives_each_file_its_own_sum_whatever_the_order_of_its_fields(
            sums in prop::collection::hash_map("[ab]{1,2}", prop::option::of("[0-9a-f]{64}"), 0..6),
            order in Just(vec![0, 1, 2]).prop_shuffle(),
            (name, end) in ("[ab]{1,2}", "\r?\n"),
        ) {
            let mut index = String::new();
            for (name, sum) in &sums {
                let sum = sum.as_ref().map_or("MD5sum: 0".into(), |sum| format!("SHA256: {sum}"));
                let fields = [format!("Filename: pool/{name}"), sum, format!("Description: x{end} SHA256: prose")];
                index.extend(order.iter().flat_map(|field| [fields[*field].as_str(), &end]).chain([end.as_str()]));
            }
            prop_assert_eq!(indexed_sum(&index, &name), sums.get(&name).and_then(Option::as_deref));
        }
    }
}
