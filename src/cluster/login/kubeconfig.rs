//! Finds, reads and merges kubeconfigs by kubectl's rules. No error quotes their contents.
//!
//! kube merges them. Its own reader and `Config::from_custom_kubeconfig` are not used: their errors quote the file, and
//! they differ from kubectl over folded base64, empty fields, repeated keys and a server with no scheme.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::Uri;
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use sha2::{Digest, Sha256};

use super::{oidc, proxy};
use crate::cluster::{Identity, Login, text_file, yaml};
use crate::model::Text;
use crate::model::text::{hex, some_of};

pub const MAX_FILE: u64 = 64 << 20;

pub struct LoadedContext {
    pub identity: Identity,
    pub config: kube::Config,
    /// With its authority as data.
    pub cluster: Cluster,
    /// The kubeconfig that holds its user.
    pub user_file: PathBuf,
}

pub fn load(login: &Login) -> anyhow::Result<LoadedContext> {
    let files = read_all(login)?;
    let merged = merge(&files)?;
    let known = || match some_of(merged.contexts.iter().map(|context| Text::new(&context.name)), 30) {
        names if names.is_empty() => "it has no contexts".to_owned(),
        names => format!("pick one with --context: {names}"),
    };
    let Some(name) = given(&login.context).or(given(&merged.current_context)) else {
        bail!("the kubeconfig has no current context; {}", known());
    };
    let shown = Text::new(name);
    let context = merged.contexts.iter().find(|entry| entry.name == name);
    let Some(context) = context.and_then(|entry| entry.context.as_ref()) else {
        bail!("the kubeconfig has no context named `{shown}`; {}", known());
    };
    let Some(mut cluster) = cluster_named(&merged, &context.cluster).cloned() else {
        bail!("context {shown} names the cluster `{}`, which the kubeconfig lacks", Text::new(&context.cluster));
    };
    let user = context.user.as_deref().unwrap_or_default();
    let user_file = files.iter().find(|(_, file)| user_named(file, user).is_some()).map(|(path, _)| path.clone());
    let config =
        configure(&mut cluster, user_named(&merged, user).cloned()).with_context(|| format!("context {shown}"))?;
    let identity = Identity {
        context: shown,
        server: config.cluster_url.to_string().trim_end_matches('/').into(),
        user: user.into(),
        cluster: Text::new(&context.cluster),
        authorities: config.root_cert.iter().flatten().map(|root| hex(&Sha256::digest(root)).into()).collect(),
        neighbours: neighbours(&merged, context, &config.cluster_url),
    };
    Ok(LoadedContext { identity, config, cluster, user_file: user_file.unwrap_or_default() })
}

fn cluster_named<'a>(kubeconfig: &'a Kubeconfig, name: &str) -> Option<&'a Cluster> {
    kubeconfig.clusters.iter().find(|entry| entry.name == name)?.cluster.as_ref()
}

fn user_named<'a>(kubeconfig: &'a Kubeconfig, name: &str) -> Option<&'a AuthInfo> {
    kubeconfig.auth_infos.iter().find(|entry| entry.name == name)?.auth_info.as_ref()
}

fn neighbours(kubeconfig: &Kubeconfig, ours: &kube::config::Context, url: &Uri) -> Vec<Text> {
    let address = |name: &str| server_url(given(&cluster_named(kubeconfig, name)?.server)?).ok();
    let is_neighbour = |other: &kube::config::Context| {
        (&other.cluster, &other.user) != (&ours.cluster, &ours.user) && address(&other.cluster).as_ref() == Some(url)
    };
    let found = kubeconfig.contexts.iter().filter(|entry| entry.context.as_ref().is_some_and(is_neighbour));
    found.map(|entry| Text::new(&entry.name)).collect()
}

/// The name of every context, sorted.
pub fn contexts(login: &Login) -> anyhow::Result<Vec<Text>> {
    let names = merge(&read_all(login)?)?.contexts.into_iter().map(|context| Text::new(context.name));
    Ok(std::collections::BTreeSet::from_iter(names).into_iter().collect())
}

/// Of two entries of one name, the first counts.
fn merge(files: &[(PathBuf, Kubeconfig)]) -> anyhow::Result<Kubeconfig> {
    let mut merged = Kubeconfig::default();
    for (path, file) in files {
        // kube would refuse files that differ in these.
        let mut file = Kubeconfig { kind: None, api_version: None, ..file.clone() };
        file.current_context.take_if(|name| name.is_empty());
        file.clusters.retain(|entry| entry.cluster.is_some());
        file.auth_infos.retain(|entry| entry.auth_info.is_some());
        make_paths_absolute(&mut file, path.parent().unwrap_or(path));
        merged = merged.merge(file)?;
    }
    Ok(merged)
}

/// A kubeconfig's paths start from its own directory.
fn make_paths_absolute(file: &mut Kubeconfig, directory: &Path) {
    let clusters = file.clusters.iter_mut().filter_map(|entry| entry.cluster.as_mut());
    let mut paths: Vec<&mut String> = clusters.filter_map(|cluster| cluster.certificate_authority.as_mut()).collect();
    for user in file.auth_infos.iter_mut().filter_map(|entry| entry.auth_info.as_mut()) {
        paths.extend([&mut user.client_certificate, &mut user.client_key, &mut user.token_file].into_iter().flatten());
        // A bare name is looked for on the PATH.
        paths.extend(user.exec.as_mut().and_then(|exec| exec.command.as_mut()).filter(|name| name.contains('/')));
        paths.extend(user.auth_provider.as_mut().and_then(|provider| provider.config.get_mut(oidc::AUTHORITY_FILE)));
    }
    for path in paths.into_iter().filter(|path| !path.is_empty()) {
        *path = directory.join(&path).to_string_lossy().into_owned();
    }
}

/// An empty string is how kubectl writes a field that is not set.
fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|value| !value.is_empty())
}

/// Each kubeconfig with its absolute path.
fn read_all(login: &Login) -> anyhow::Result<Vec<(PathBuf, Kubeconfig)>> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let paths: Vec<PathBuf> = match (&login.kubeconfig, listed) {
        (Some(path), _) => vec![path.clone()],
        (None, Some(list)) => std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        (None, None) => std::env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let mut files = Vec::new();
    for path in &paths {
        let shown = Text::new(path.to_string_lossy());
        let text = match text_file::read(path, MAX_FILE) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            text => text.map_err(|error| anyhow!("cannot read the kubeconfig {shown}: {error}"))?,
        };
        let documents: Vec<Kubeconfig> = yaml::documents(&text).map_err(|bad| {
            anyhow!(
                "the kubeconfig {shown} is not valid at line {}. Fix it, or name another with --kubeconfig",
                bad.line
            )
        })?;
        files.push((std::path::absolute(path)?, documents.into_iter().next().unwrap_or_default()));
    }
    if files.is_empty() {
        let tried = some_of(paths.iter().map(|path| Text::new(path.to_string_lossy())), 8);
        bail!("no kubeconfig at {tried}. Name one with --kubeconfig or KUBECONFIG, or try `upkeel --demo`");
    }
    Ok(files)
}

fn configure(cluster: &mut Cluster, user: Option<AuthInfo>) -> anyhow::Result<kube::Config> {
    let authority = contents(given(&cluster.certificate_authority_data), &cluster.certificate_authority)
        .context("its certificate authority")?;
    let insecure = cluster.insecure_skip_tls_verify == Some(true);
    let mut config = kube::Config::new(server_url(given(&cluster.server).unwrap_or_default())?);
    config.root_cert = authority.as_deref().map(roots).transpose()?;
    cluster.certificate_authority_data = authority.map(|pem| BASE64.encode(pem));
    let local = proxy::is_loopback(config.cluster_url.host().unwrap_or_default());
    // Credentials never cross a network in the clear.
    if let Some(user) = user.filter(|_| local || config.cluster_url.scheme_str() == Some("https")) {
        config.auth_info = credentials(user)?;
    }
    config.accept_invalid_certs = insecure;
    config.tls_server_name = given(&cluster.tls_server_name).map(str::to_owned);
    config.proxy_url = proxy::choose(&config.cluster_url, given(&cluster.proxy_url), |name| std::env::var(name).ok())?;
    // On one machine, compressing takes longer than sending.
    config.disable_compression = cluster.disable_compression.unwrap_or(local);
    Ok(config)
}

pub fn roots(pem: &[u8]) -> anyhow::Result<Vec<Vec<u8>>> {
    let roots: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().map(|root| root.to_vec()).collect();
    anyhow::ensure!(!roots.is_empty(), "its certificate authority holds no certificate in PEM form");
    Ok(roots)
}

fn server_url(server: &str) -> anyhow::Result<Uri> {
    let (scheme, rest) = server.trim().split_once("://").unwrap_or(("https", server.trim()));
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let url = format!("{scheme}://{host}{}", path.trim_end_matches('/')).parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        .context("its cluster's `server` is not an address such as https://10.0.0.1:6443")
}

/// Takes in every file now, so that an error can name it.
fn credentials(mut user: AuthInfo) -> anyhow::Result<AuthInfo> {
    use secrecy::ExposeSecret;
    let key = user.client_key_data.as_ref().map(|key| key.expose_secret()).filter(|key| !key.is_empty());
    let key = contents(key, &user.client_key.take()).context("its client key")?;
    let certificate = contents(given(&user.client_certificate_data), &user.client_certificate.take())
        .context("its client certificate")?;
    user.client_key_data = key.map(|key| BASE64.encode(key).into());
    user.client_certificate_data = certificate.map(|certificate| BASE64.encode(certificate));

    let inline = user.token.take().map(|token| token.expose_secret().to_owned()).filter(|token| !token.is_empty());
    let token = match contents(None, &user.token_file.take()) {
        Ok(Some(token)) => Some(String::from_utf8_lossy(&token).into_owned()),
        Err(error) if inline.is_none() => return Err(error.context("its token file")),
        _ => inline,
    };
    user.token = token.map(|token| token.trim().into());
    user.username.take_if(|name| name.is_empty());
    user.impersonate.take_if(|name| name.is_empty());
    if let Some(provider) = user.auth_provider.as_mut().filter(|provider| provider.name == "oidc") {
        let [data, file] = [oidc::AUTHORITY, oidc::AUTHORITY_FILE].map(|key| provider.config.remove(key));
        let pem = contents(given(&data), &file).context("its OIDC provider's certificate authority")?;
        provider.config.extend(pem.map(|pem| (oidc::AUTHORITY.into(), BASE64.encode(pem))));
    }
    Ok(user)
}

fn contents(data: Option<&str>, file: &Option<String>) -> anyhow::Result<Option<Vec<u8>>> {
    if let Some(data) = data {
        let data: String = data.split_whitespace().collect();
        return BASE64.decode(data).map(Some).map_err(|_| anyhow!("the data is not base64"));
    }
    let Some(path) = given(file).map(Path::new) else { return Ok(None) };
    let text = text_file::read(path, MAX_FILE);
    Ok(Some(text.map_err(|error| anyhow!("cannot read {}: {error}", Text::new(path.to_string_lossy())))?.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn a_server_keeps_its_address_and_loses_its_login(
            scheme in "(https?://)?",
            login in "(me:[a-z@]{1,6}@)?",
            address in r"([a-z]{1,6}\.test|10\.0\.0\.1|\[fd00::1\])(:6443)?(/k8s/c@[a-z]{1,4})?",
            end in "/? ?",
        ) {
            let url = server_url(&format!("{scheme}{login}{address}{end}")).unwrap().to_string();
            let scheme = if scheme.is_empty() { "https://" } else { &scheme };
            prop_assert_eq!(url.trim_end_matches('/'), format!("{scheme}{address}"));
        }

        #[test]
        fn data_is_read_however_it_is_folded(bytes: Vec<u8>, place: prop::sample::Index, gap in "[ \t\r\n]{1,3}") {
            let mut data = BASE64.encode(&bytes);
            data.insert_str(place.index(data.len() + 1), &gap);
            prop_assert_eq!(contents(Some(&data), &None).unwrap(), Some(bytes));
        }
    }
}
