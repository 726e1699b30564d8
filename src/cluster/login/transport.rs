//! The connections under the client. kube's own have no keepalive, and refuse certificates that kubectl accepts.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use http::Uri;
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use secrecy::ExposeSecret;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt};

use super::{proxy, tls};
use crate::cluster::error::ProxyError;

const CONNECT_DEADLINE: Duration = Duration::from_secs(6);
/// A firewall can forget a quiet watch without a word. Three of these unanswered, and the watch is known dead.
const KEEPALIVE: Duration = Duration::from_secs(4);
/// After an outage, each dead connection in the pool would cost one request its whole deadline.
const IDLE: Duration = Duration::from_secs(5);
/// A connection keeps the buffer that its longest list needed, and there is one for each watch.
const READ_BUFFER: usize = 64 << 10;

/// Boxed, so that hyper's client is compiled once, and not once for each kind of proxy.
type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub fn client(mut config: kube::Config) -> anyhow::Result<kube::Client> {
    // kube panics at a token that cannot be a header.
    let token = config.auth_info.token.as_ref().map_or("", |token| token.expose_secret());
    ensure!(http::HeaderValue::from_str(token).is_ok(), "its token has a line break or a control character in it");
    let agent = http::HeaderValue::from_static(concat!("upkeel/", env!("CARGO_PKG_VERSION")));
    config.headers.push((http::header::USER_AGENT, agent));
    let tls = tls::settings(&mut config)?;
    let connector = connector(config.proxy_url.clone(), &tls)?;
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

fn connector(proxy: Option<Uri>, tls: &ClientConfig) -> anyhow::Result<Connector> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_DEADLINE));
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE / 2));
    tcp.set_keepalive_retries(Some(3));

    let Some(proxy) = proxy else {
        return Ok(Connector::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    let login = proxy::login(&proxy);
    match proxy.scheme_str() {
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(proxy, tcp);
            if let Some([user, password]) = login {
                socks = socks.with_auth(user, password);
            }
            Ok(Connector::new(socks.map_response(MaybeHttpsStream::Http).map_err(ProxyError::boxed)))
        }
        Some("http" | "https") => {
            let to_proxy = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
            let mut tunnel = Tunnel::new(proxy, to_proxy.enable_http1().wrap_connector(tcp));
            if let Some(login) = login {
                tunnel = tunnel.with_auth(basic_auth(&login)?);
            }
            Ok(Connector::new(tunnel.map_err(ProxyError::boxed)))
        }
        _ => bail!("its proxy is not http, https or socks5"),
    }
}

pub fn basic_auth(login: &[String; 2]) -> anyhow::Result<http::HeaderValue> {
    Ok(format!("Basic {}", BASE64.encode(login.join(":"))).try_into()?)
}
