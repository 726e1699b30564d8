//! Asking a release channel for the latest patch. It is the only request that leaves this machine for the internet.

use std::time::Duration;

use crate::cluster::download;
use crate::model::Version;

/// A bastion often has no way out, and the built-in data is waiting.
const DEADLINE: Duration = Duration::from_secs(5);

/// The body at `url`, if it answers in time. An empty address asks nothing.
pub async fn get(url: &str) -> Option<String> {
    if url.is_empty() {
        return None;
    }
    let answer = tokio::time::timeout(DEADLINE, download(url)).await.map_err(anyhow::Error::from).flatten();
    answer.inspect_err(|error| tracing::debug!("the channel did not answer: {error}")).ok()
}

/// What a channel named, if it is a finished release of the minor that was asked for.
pub fn release_of(answer: &str, major: u32, minor: u32) -> Option<Version> {
    let version: Version = answer.parse().ok()?;
    ((version.major, version.minor) == (major, minor) && !version.is_prerelease()).then_some(version)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn only_a_release_of_the_minor_is_believed(
            (major, minor, patch) in (1..3u32, 33..36u32, 0..99u32),
            (flaw, end) in (r"|-rc\.1|-beta\.0|;reboot|\nv1\.34\.1", "\r?\n?"),
        ) {
            let expected = ((major, minor, &*flaw) == (1, 34, "")).then(|| Version::new(1, 34, patch));
            prop_assert_eq!(release_of(&format!("v{major}.{minor}.{patch}{flaw}{end}"), 1, 34), expected);
        }
    }
}
