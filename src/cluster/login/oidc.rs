//! Renews the token of a kubeconfig's `oidc` auth provider. kube's own renewal needs a client secret, knows neither
//! the provider's certificate authority nor proxies, and does not save a rotated refresh token.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD as BASE64, URL_SAFE_NO_PAD};
use http::{Request, StatusCode, header};
use serde_json::Value;

use super::token_file::TokenFile;
use super::{kubeconfig, web};
use crate::cluster::error::within;
use crate::cluster::path::escaped;
use crate::model::Timestamp;
use crate::model::time::elapsed;

/// The key that holds the provider's certificate authority, in base64.
pub const AUTHORITY: &str = "idp-certificate-authority-data";
pub const AUTHORITY_FILE: &str = "idp-certificate-authority";
const DEADLINE: Duration = Duration::from_secs(15);
/// All else in a refusal is the provider's own text, which may quote the request.
const REFUSALS: [&str; 4] = ["invalid_grant", "invalid_client", "invalid_request", "unauthorized_client"];

type ProviderConfig = HashMap<String, String>;

/// What is kept from one login to the next.
#[derive(Default)]
pub struct Tokens {
    /// The last ID token that was handed out. The kubeconfig has another after a login in another window.
    tried: Option<String>,
}

fn given<'a>(settings: &'a ProviderConfig, key: &str) -> Option<&'a str> {
    settings.get(key).map(String::as_str).filter(|value| !value.is_empty())
}

/// How long an ID token has left by our clock, if it says.
pub fn lifetime(token: &str) -> Option<Duration> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let end = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Some(elapsed(Timestamp::now(), Timestamp::from_second(end as i64).ok()?))
}

impl Tokens {
    /// The kubeconfig's ID token if it is still good and has not been tried, or else a new one.
    pub async fn next(&mut self, settings: &ProviderConfig, kubeconfig: &Path) -> Result<String> {
        let is_good = |id: &str| self.tried.as_deref() != Some(id) && lifetime(id) != Some(Duration::ZERO);
        let id = match (given(settings, "id-token"), given(settings, "refresh-token")) {
            (None, None) => bail!("the kubeconfig's oidc provider has no `id-token` or `refresh-token`. Log in again"),
            (Some(id), None) => id.to_owned(),
            (Some(id), Some(_)) if is_good(id) => id.to_owned(),
            (_, Some(refresh)) => renew(settings, refresh, kubeconfig).await?,
        };
        Ok(self.tried.insert(id).clone())
    }
}

async fn renew(settings: &ProviderConfig, refresh: &str, kubeconfig: &Path) -> Result<String> {
    let file = TokenFile::open(kubeconfig, refresh)?;
    let granted = within(DEADLINE, grant(settings, refresh)).await.map_err(anyhow::Error::from).flatten();
    let granted = granted.context("the OIDC provider did not renew the token")?;
    let token = |name: &str| granted[name].as_str().filter(|token| !token.is_empty());
    let renewal = |(key, name)| Some((key, given(settings, key)?, token(name)?));
    let keys = [("id-token", "id_token"), ("refresh-token", "refresh_token")];
    file.save(&Vec::from_iter(keys.into_iter().filter_map(renewal)))?;
    token("id_token").map(String::from).context("the OIDC provider's answer has no ID token")
}

async fn grant(settings: &ProviderConfig, refresh: &str) -> Result<Value> {
    let needed = |key| given(settings, key).with_context(|| format!("the kubeconfig lacks its `{key}`"));
    let (issuer, client) = (needed("idp-issuer-url")?, escaped(needed("client-id")?));
    let discovery = Request::get(format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/')));
    let (status, found) = call(settings, discovery, String::new()).await?;
    let endpoint =
        found["token_endpoint"].as_str().with_context(|| format!("it names no token endpoint ({status})"))?;

    let post = || Request::post(endpoint).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    let mut form = format!("grant_type=refresh_token&refresh_token={}", escaped(refresh));
    // Some providers take the client's secret only in a header, and some only in the form.
    if let Some(secret) = given(settings, "client-secret").map(escaped) {
        let basic = format!("Basic {}", BASE64.encode(format!("{client}:{secret}")));
        let (status, answer) = call(settings, post().header(header::AUTHORIZATION, basic), form.clone()).await?;
        if status.is_success() {
            return Ok(answer);
        }
        form += &format!("&client_secret={secret}");
    }
    let (status, answer) = call(settings, post(), format!("{form}&client_id={client}")).await?;
    match REFUSALS.into_iter().find(|refusal| answer["error"] == *refusal) {
        _ if status.is_success() => Ok(answer),
        Some(refusal) => bail!("it answered {refusal}. Log in again"),
        None => bail!("it answered {status}"),
    }
}

async fn call(settings: &ProviderConfig, request: http::request::Builder, body: String) -> Result<(StatusCode, Value)> {
    let request = request.body(body).context("its address is not valid")?;
    ensure!(request.uri().scheme_str() == Some("https"), "its address does not begin with https://");
    let roots = given(settings, AUTHORITY).map(|pem| kubeconfig::roots(&BASE64.decode(pem)?)).transpose()?;
    let response = web::send(request, web::Authority { roots, name: "its `idp-certificate-authority`" }).await?;
    Ok((response.status(), serde_json::from_slice(response.body()).unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    proptest! {
        #[test]
        fn a_token_lasts_until_its_exp_claim(hours in -9..9i64, name in "[a-zé?>~]{0,9}", padded: bool) {
            let claims = json!({"name": name, "exp": Timestamp::now().as_second() + hours * 3600 + 1800}).to_string();
            let engine = if padded { base64::engine::general_purpose::URL_SAFE } else { URL_SAFE_NO_PAD };
            let left = lifetime(&format!("head.{}.signature", engine.encode(claims))).unwrap();
            prop_assert_eq!((left.is_zero(), left.as_secs() / 3600), (hours < 0, hours.max(0).unsigned_abs()));
        }
    }
}
