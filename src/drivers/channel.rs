//! Asking a release channel for the latest patch. It is the only request that leaves this machine for the internet.

use std::sync::Arc;
use std::time::Duration;

use ureq::tls::{RootCerts, TlsConfig};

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
