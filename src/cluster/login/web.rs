//! Requests to servers other than the API server, through the same transport and by the same proxy rules.

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use http::uri::PathAndQuery;
use http::{Request, Response, Uri, header};
use http_body_util::{BodyExt, Limited};

use super::{proxy, transport};
use crate::cluster::error::connection_failure;

const MAX_BODY: usize = 1 << 20;
const MAX_REDIRECTS: usize = 10;

/// What must have signed a server's certificate.
pub struct Authority {
    /// `None` for the system's.
    pub roots: Option<Vec<Vec<u8>>>,
    /// What an error calls it.
    pub name: &'static str,
}

/// The text at `url`, after any redirects. The caller sets the deadline.
pub async fn download(url: &str) -> Result<String> {
    let mut url: Uri = url.parse()?;
    for _ in 0..=MAX_REDIRECTS {
        let mut request = Request::get(&url).header(header::ACCEPT, "application/json, text/plain");
        if let Some(login) = proxy::login(&url) {
            request = request.header(header::AUTHORIZATION, transport::basic_auth(&login)?);
        }
        let system = Authority { roots: None, name: "an authority that this machine trusts" };
        let response = send(request.body(String::new())?, system).await?;
        match response.headers().get(header::LOCATION) {
            Some(location) if response.status().is_redirection() => url = redirected(&url, location.to_str()?)?,
            _ if response.status().is_success() => return Ok(String::from_utf8_lossy(response.body()).into()),
            _ => bail!("it answered {}", response.status()),
        }
    }
    bail!("it redirects too often")
}

fn redirected(from: &Uri, location: &str) -> Result<Uri> {
    let scheme = from.scheme_str().unwrap_or_default();
    let authority = from.authority().map_or("", |authority| authority.as_str());
    let (directory, _) = from.path().rsplit_once('/').unwrap_or_default();
    let url = match location {
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{authority}{location}"),
        _ if location.contains("://") => location.to_owned(),
        _ => format!("{scheme}://{authority}{directory}/{location}"),
    };
    Ok(url.parse()?)
}

/// One request to the whole address that it names, whatever the status of the answer.
pub async fn send(request: Request<String>, authority: Authority) -> Result<Response<Bytes>> {
    let (mut head, body) = request.into_parts();
    let url = head.uri.clone();
    let scheme = url.scheme_str().unwrap_or_default();
    ensure!(matches!(scheme, "http" | "https"), "its address does not begin with http:// or https://");
    let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
    // kube's client puts its own address before a request's.
    head.uri = url.path_and_query().map_or("/", PathAndQuery::as_str).parse()?;
    let mut config = kube::Config::new(format!("{scheme}://{host}/").parse().context("its address is not valid")?);
    config.proxy_url = proxy::choose(&config.cluster_url, None, |name| std::env::var(name).ok())?;
    // A machine may have no certificate store, and plain HTTP needs none.
    let needs_tls = scheme == "https" || config.proxy_url.as_ref().and_then(Uri::scheme_str) == Some("https");
    config.root_cert = if needs_tls { authority.roots } else { Some(Vec::new()) };

    let response = transport::client(config)?.send(Request::from_parts(head, body.into_bytes().into())).await;
    let response = response.map_err(|error| connection_failure(&error, authority.name))?;
    let (head, body) = response.into_parts();
    let body = Limited::new(body, MAX_BODY).collect().await.map_err(|_| anyhow!("its answer cannot be read"))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};

    use super::*;

    /// A server on loopback. `/echo` answers with the request's `authorization` header.
    fn serve() -> String {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let login = head.iter().find_map(|line| line.strip_prefix("authorization: ")).unwrap_or("nobody");
                let (status, location, body) = match head[0].split(' ').nth(1).unwrap() {
                    "/echo" => (200, String::new(), login),
                    "/a/relative" => (302, "absolute".into(), ""),
                    "/a/absolute" => (307, "/echo".into(), ""),
                    "/elsewhere" => (301, format!("http://{address}/echo"), ""),
                    "/loop" => (302, "/loop".into(), ""),
                    _ => (404, String::new(), "v1.34.1"),
                };
                let length = body.len();
                write!(stream, "HTTP/1.1 {status} X\r\nlocation: {location}\r\ncontent-length: {length}\r\n\r\n{body}")
                    .ok();
            }
        });
        address.to_string()
    }

    #[tokio::test]
    async fn a_download_follows_redirects_and_takes_its_login_to_no_other_address() {
        let address = serve();
        let get = async |path: &str| download(&format!("http://me:pw@{address}{path}")).await.ok();
        assert_eq!(get("/a/relative").await.as_deref(), Some("Basic bWU6cHc="));
        assert_eq!(get("/elsewhere").await.as_deref(), Some("nobody"));
        assert_eq!(get("/loop").await, None);
        assert_eq!(get("/absent").await, None);
    }
}
