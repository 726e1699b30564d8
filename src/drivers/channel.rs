//! Asking a release channel for the latest patch. It is the only request that leaves this machine for the internet.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

use crate::model::Version;

/// A bastion often has no way out, and the built-in data is waiting.
const DEADLINE: Duration = Duration::from_secs(5);
const MOST_BYTES: u64 = 1 << 20;

/// The body at `url`, if it answers in time. An empty address asks nothing.
#[allow(deprecated, reason = "ring is the one TLS provider that this package builds")]
pub async fn get(url: &str) -> Option<String> {
    let url = Some(url.to_owned()).filter(|url| !url.is_empty())?;
    let fetch = move || {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let agent = ureq::Agent::config_builder().tls_config(tls.build()).timeout_global(Some(DEADLINE)).build();
        let mut response = agent.new_agent().get(&url).header("Accept", "application/json, text/plain").call()?;
        response.body_mut().with_config().limit(MOST_BYTES).read_to_string()
    };
    let answer = tokio::task::spawn_blocking(fetch).await.ok()?;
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
