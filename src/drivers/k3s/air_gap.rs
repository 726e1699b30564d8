//! A release's files in `--artifacts`, named as their makers publish them.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::product::Product;
use crate::drivers::artifacts::{Artifact, listed_sum, names_in, read_list, rpm_architecture, sha256};
use crate::drivers::steps::number;
use crate::model::{Snapshot, Version};

/// What one architecture's nodes are sent.
#[derive(Clone, Debug, Default)]
pub struct ReleaseFiles {
    /// The binary or the tarball.
    pub program: Option<Artifact>,
    pub rpms: Vec<Artifact>,
    pub images: Vec<Artifact>,
    /// Neither the names of some files nor their directory's tell their version.
    pub may_be_of_any_version: bool,
}

/// Releases reuse their files' names, so several hops need a directory each, named after the version.
fn directory_for(root: &Path, to: &Version) -> PathBuf {
    let written = to.to_string();
    let names = [written.clone(), written.replace('+', "-"), written.replace('+', "%2B")];
    names.iter().map(|name| root.join(name)).find(|directory| directory.is_dir()).unwrap_or_else(|| root.into())
}

fn is_images(product: Product, name: &str, arch: &str) -> bool {
    let Some((stem, _)) = name.split_once(".tar").filter(|(_, packing)| ["", ".gz", ".zst"].contains(packing)) else {
        return false;
    };
    match product {
        Product::K3s => stem == format!("k3s-airgap-images-{arch}"),
        Product::Rke2 => stem.starts_with("rke2-images") && stem.ends_with(&format!(".linux-{arch}")),
    }
}

/// The `core` of `rke2-images-core.linux-amd64.tar.zst`. An archive that names none has `core`, and RKE2's has `canal`
/// too.
fn part_of(archive: &str) -> Option<&str> {
    Some(archive.strip_prefix("rke2-images-")?.split_once(".linux-")?.0)
}

/// The parts of the new release's images that a node with these archives needs, and that are not brought.
pub fn lacking_archives<'a>(
    snapshot: &Snapshot,
    present: impl Iterator<Item = &'a str>,
    brought: impl Iterator<Item = &'a str>,
    to: &Version,
) -> Vec<&'a str> {
    let runs = |name: &str| {
        snapshot.daemon_sets.find("kube-system", name).is_some()
            || snapshot.deployments.find("kube-system", name).is_some()
    };
    let parts = |archive| part_of(archive).map_or(vec!["core", "canal"], |part| vec![part]);
    let mut needed: BTreeSet<&str> =
        present.flat_map(parts).filter(|part| *part != "canal" || runs("rke2-canal")).collect();
    // Traefik took its place in the core archive, and an upgraded cluster goes on with the one that it has.
    if to.minor >= 36 {
        needed.remove("traefik");
        needed.extend((needed.contains("core") && runs("rke2-ingress-nginx-controller")).then_some("ingress-nginx"));
    }
    needed.difference(&brought.flat_map(parts).collect()).copied().collect()
}

fn is_rpm(name: &str, to: &Version, arch: &str) -> bool {
    let machine = rpm_architecture(arch);
    let version = number(to).replace(['+', '-'], "~");
    ["common", "server", "agent"].iter().any(|part| name.starts_with(&format!("rke2-{part}-{version}-")))
        && name.ends_with(&format!(".{machine}.rpm"))
}

/// The architecture in an ELF header.
fn built_for(path: &Path) -> Option<&'static str> {
    let mut header = [0; 20];
    std::fs::File::open(path).ok()?.read_exact(&mut header).ok()?;
    match header {
        [0x7f, b'E', b'L', b'F', .., 62, 0] => Some("amd64"),
        [0x7f, b'E', b'L', b'F', .., 183, 0] => Some("arm64"),
        [0x7f, b'E', b'L', b'F', .., 40, 0] => Some("arm"),
        [0x7f, b'E', b'L', b'F', .., 0, 22] => Some("s390x"),
        _ => None,
    }
}

impl ReleaseFiles {
    /// Finds the files and their published sums. RPMs have none: the node checks their signatures.
    pub async fn find(root: &Path, product: Product, to: &Version, arch: &str) -> anyhow::Result<Self> {
        let directory = directory_for(root, to);
        let names = names_in(&directory)?;
        let sums = directory.join(format!("sha256sum-{arch}.txt"));
        let published = |name: &String| {
            let list = read_list(&sums).with_context(|| format!("cannot read {}", sums.display()))?;
            let sum = listed_sum(&list, name).with_context(|| format!("{} does not list {name}", sums.display()))?;
            anyhow::Ok(Artifact::new(&directory, name, sum))
        };
        let wanted = product.release_file(arch);
        let program = names.iter().find(|name| **name == wanted).map(published).transpose()?;
        let images = names.iter().filter(|name| is_images(product, name, arch)).map(published);
        let images: Vec<Artifact> = images.collect::<anyhow::Result<_>>()?;
        let may_be_of_any_version = directory == root && (program.is_some() || !images.is_empty());
        let mut release = Self { program, rpms: Vec::new(), images, may_be_of_any_version };
        for name in names.iter().filter(|name| product == Product::Rke2 && is_rpm(name, to, arch)) {
            release.rpms.push(Artifact::new(&directory, name, &sha256(&directory.join(name)).await?));
        }
        ensure!(release.program.is_some() || !release.rpms.is_empty(), "{} has no {wanted}", directory.display());
        Ok(release)
    }

    pub async fn verified(self, arch: &str) -> anyhow::Result<Self> {
        for file in self.program.iter().chain(&self.images) {
            file.verify().await?;
            if let Some(other) = built_for(&file.path).filter(|built| *built != arch) {
                bail!("{} is built for {other}, not {arch}", file.path.display());
            }
        }
        Ok(self)
    }

    /// The files for a node that was installed by `method`, as a `server` or an `agent`.
    pub fn files_for(&self, method: &str, role: &str) -> anyhow::Result<Vec<Artifact>> {
        let rpm = |part: &str| {
            let found = self.rpms.iter().find(|rpm| rpm.name.starts_with(&format!("rke2-{part}-")));
            found.with_context(|| format!("it was installed from RPMs, and there is no rke2-{part} of that version"))
        };
        let program = match method {
            "rpm" => vec![rpm("common")?, rpm(role)?],
            _ => vec![self.program.as_ref().context("it was installed from the tarball, and there are only RPMs")?],
        };
        Ok(program.into_iter().chain(&self.images).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    async fn publish(directory: &Path, arch: &str, files: &[(&str, &[u8])]) {
        std::fs::create_dir_all(directory).unwrap();
        let mut sums = String::new();
        for (name, contents) in files {
            std::fs::write(directory.join(name), contents).unwrap();
            sums += &format!("{}  {name}\n", sha256(&directory.join(name)).await.unwrap());
        }
        std::fs::write(directory.join(format!("sha256sum-{arch}.txt")), sums).unwrap();
    }

    async fn names(root: &Path, product: Product, arch: &str, method: &str) -> Result<String, String> {
        let to = Version::new(1, 34, 3).with_revision(product.flavor(), 1);
        let files = async {
            ReleaseFiles::find(root, product, &to, arch).await?.verified(arch).await?.files_for(method, "agent")
        };
        let files = files.await.map_err(|error| format!("{error:#}"))?;
        Ok(files.into_iter().map(|file| file.name).collect::<Vec<_>>().join(" "))
    }

    #[tokio::test]
    async fn each_architecture_gets_its_own_files_from_its_versions_directory() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("v1.34.3+k3s1");
        publish(root.path(), "arm64", &[("k3s-arm64", b"another version")]).await;
        publish(&directory, "amd64", &[("k3s", b"a"), ("k3s-airgap-images-amd64.tar.zst", b"b")]).await;
        let of = |arch| names(root.path(), Product::K3s, arch, "binary");
        assert_eq!(of("amd64").await.unwrap(), "k3s k3s-airgap-images-amd64.tar.zst");
        assert!(of("arm64").await.unwrap_err().contains("has no k3s-arm64"));

        publish(&directory, "arm64", &[("k3s-arm64", b"\x7fELF\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x3e\0")]).await;
        assert!(of("arm64").await.unwrap_err().contains("built for amd64"));
        std::fs::write(directory.join("k3s-airgap-images-amd64.tar.zst"), "cut short").unwrap();
        assert!(of("amd64").await.unwrap_err().contains("checksum"));
    }

    #[tokio::test]
    async fn a_node_gets_what_it_was_installed_from() {
        let root = tempfile::tempdir().unwrap();
        publish(root.path(), "amd64", &[("rke2.linux-amd64.tar.gz", b"a")]).await;
        let of = |method| names(root.path(), Product::Rke2, "amd64", method);
        assert!(of("rpm").await.unwrap_err().contains("no rke2-common"));
        let rpms = ["common", "agent", "server"].map(|part| format!("rke2-{part}-1.34.3~rke2r1-0.el9.x86_64.rpm"));
        rpms.iter().for_each(|name| std::fs::write(root.path().join(name), "").unwrap());
        assert_eq!(of("rpm").await.unwrap(), rpms[..2].join(" "));
        assert_eq!(of("tarball").await.unwrap(), "rke2.linux-amd64.tar.gz");
    }

    #[test]
    fn each_archive_needs_its_successor_and_from_1_36_ingress_nginx_needs_its_own() {
        let mut snapshot = Snapshot::default();
        for name in ["rke2-canal", "rke2-ingress-nginx-controller"] {
            let set = serde_json::json!({"metadata": {"namespace": "kube-system", "name": name}});
            snapshot.apply(crate::model::Object::DaemonSet(serde_json::from_value(set).unwrap()));
        }
        let files =
            |parts: &[&str]| Vec::from_iter(parts.iter().map(|it| format!("rke2-images{it}.linux-amd64.tar.zst")));
        for (present, brought, minor, expected) in [
            (&[""][..], &[""][..], 35, ""),
            (&[""], &[""], 36, "ingress-nginx"),
            (&["", "-traefik"], &["-core", "-canal", "-ingress-nginx"], 36, ""),
            (&[""], &["-core"], 35, "canal"),
            (&["-core", "-multus"], &[""], 35, "multus"),
            (&[], &[], 36, ""),
        ] {
            let (present, brought, to) = (files(present), files(brought), Version::new(1, minor, 0));
            let lacking =
                lacking_archives(&snapshot, present.iter().map(|it| &**it), brought.iter().map(|it| &**it), &to);
            assert_eq!(lacking.join(" "), expected, "{present:?} {brought:?} {to}");
        }
    }

    proptest! {
        #[test]
        fn a_file_is_for_its_own_architecture_and_version_alone(
            [built, wanted] in prop::array::uniform2(prop::sample::select(&[("amd64", 62u8), ("arm64", 183), ("arm", 40)])),
            [has, asked] in prop::array::uniform2(prop::sample::select(&[1u32, 11])),
            packing in r"|\.gz|\.zst|\.sig",
        ) {
            let (arch, fits) = (built.0, built == wanted && packing != ".sig");
            prop_assert_eq!(is_images(Product::K3s, &format!("k3s-airgap-images-{arch}.tar{packing}"), wanted.0), fits);
            prop_assert_eq!(is_images(Product::Rke2, &format!("rke2-images-core.linux-{arch}.tar{packing}"), wanted.0), fits);
            let rpm = format!("rke2-agent-1.34.3~rke2r{has}-0.el9.{}.rpm", rpm_architecture(arch));
            let to = Version::new(1, 34, 3).with_revision(Product::Rke2.flavor(), asked);
            prop_assert_eq!(is_rpm(&rpm, &to, wanted.0), built == wanted && has == asked);

            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, [&b"\x7fELF"[..], &[0; 14], &[built.1, 0]].concat()).unwrap();
            prop_assert_eq!(built_for(file.path()), Some(arch));
        }
    }
}
