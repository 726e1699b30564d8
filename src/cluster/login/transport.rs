//! The connections under the client. kube's own have no keepalive, and refuse certificates that kubectl accepts.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::ConfigExt;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use tower::{BoxError, Service, ServiceBuilder};

use super::{proxy, tls};

const CONNECT_DEADLINE: Duration = Duration::from_secs(6);
/// A firewall can forget a quiet watch without a word. Three of these unanswered, and the watch is known dead.
const KEEPALIVE: Duration = Duration::from_secs(4);
/// After an outage, each dead connection in the pool would cost one request its whole deadline.
const IDLE: Duration = Duration::from_secs(5);
/// A connection keeps the buffer that its longest list needed, and there is one for each watch.
const READ_BUFFER: usize = 64 << 10;

pub fn client(mut config: kube::Config) -> anyhow::Result<kube::Client> {
    // kube panics at a token that cannot be a header.
    let token = config.auth_info.token.as_ref().map_or("", |token| token.expose_secret());
    ensure!(http::HeaderValue::from_str(token).is_ok(), "its token has a line break or a control character in it");
    let tls = tls::settings(&mut config)?;
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 2));
    tcp.set_keepalive_retries(Some(3));

    let Some(proxy) = config.proxy_url.clone() else { return over(tcp, tls, &config) };
    let login = proxy::login(&proxy);
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => match (SocksV5::new(proxy, tcp), login) {
            (socks, Some([user, password])) => over(socks.with_auth(user, password), tls, &config),
            (socks, None) => over(socks, tls, &config),
        },
        Some("http" | "https") => {
            let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
            let mut tunnel = Tunnel::new(proxy, to_proxy.enable_http1().wrap_connector(tcp));
            if let Some(login) = login {
                tunnel = tunnel.with_auth(format!("Basic {}", BASE64.encode(login.join(":"))).try_into()?);
            }
            over(tunnel, tls, &config)
        }
        _ => bail!("its proxy is not http, https or socks5"),
    }
}

fn over<C>(connector: C, tls: ClientConfig, config: &kube::Config) -> anyhow::Result<kube::Client>
where
    C: Service<Uri, Future: Send + 'static, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    C::Response: Connection + hyper::rt::Read + hyper::rt::Write + Send + Unpin + 'static,
{
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = ServerName::try_from(name).context("its `tls-server-name` is not a host name")?;
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    let pool = hyper_util::client::legacy::Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE)
        .http1_max_buf_size(READ_BUFFER)
        .build::<_, kube::client::Body>(https.enable_http1().wrap_connector(connector));
    let service = ServiceBuilder::new()
        .map_request(|request: http::Request<kube::client::Body>| {
            tracing::debug!("{} {}", request.method(), request.uri());
            request
        })
        .layer(config.base_uri_layer())
        // kube's error may quote what a provider's command printed.
        .option_layer(config.auth_layer().ok().context("its token or auth-provider cannot be used")?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, "default"))
}
