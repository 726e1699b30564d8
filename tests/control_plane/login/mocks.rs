//! Proxies and an OIDC provider, on loopback.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use tokio::io::{self, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::openssl;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}
type Connection = BufReader<Box<dyn Stream>>;

/// Serves with `NAME.crt` and `NAME.key`.
#[allow(deprecated, reason = "ring is the one TLS provider that this package builds")]
pub fn tls(name: &Path) -> TlsAcceptor {
    let chain = vec![CertificateDer::from_pem_file(name.with_extension("crt")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(name.with_extension("key")).unwrap();
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(config.with_single_cert(chain, key).unwrap()).into()
}

fn listen<F>(
    runtime: &Runtime,
    tls: Option<TlsAcceptor>,
    serve: impl Fn(Connection) -> F + Send + Sync + 'static,
) -> u16
where
    F: Future<Output = io::Result<()>> + Send,
{
    let (listener, serve) = (runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap(), Arc::new(serve));
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (tls, serve) = (tls.clone(), serve.clone());
            tokio::spawn(async move {
                let client: Box<dyn Stream> = match tls {
                    Some(tls) => Box::new(tls.accept(client).await?),
                    None => Box::new(client),
                };
                serve(BufReader::new(client)).await
            });
        }
    });
    port
}

async fn head(client: &mut Connection) -> io::Result<String> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > 2 {}
    Ok(head)
}

/// A length in one byte, then as many bytes.
async fn counted(client: &mut Connection) -> io::Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// RFC 1928 with a password, for a host name. It gives `user:password host:port`.
async fn socks_greeting(client: &mut Connection) -> io::Result<String> {
    assert_eq!(client.read_u8().await?, 5);
    assert!(counted(client).await?.contains('\x02'));
    client.write_all(&[5, 2]).await?;
    assert_eq!(client.read_u8().await?, 1);
    let (user, password) = (counted(client).await?, counted(client).await?);
    client.write_all(&[1, 0]).await?;
    assert_eq!(client.read_u32().await?.to_be_bytes(), [5, 1, 0, 3]);
    let (host, port) = (counted(client).await?, client.read_u16().await?);
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(format!("{user}:{password} {host}:{port}"))
}

/// A proxy that leads every tunnel to `server`. It gives its port, and what the last tunnel asked for.
pub fn proxy(runtime: &Runtime, socks: bool, tls: Option<TlsAcceptor>, server: &str) -> (u16, Arc<Mutex<String>>) {
    let (server, asked) = (server.to_owned(), Arc::<Mutex<String>>::default());
    let last = asked.clone();
    let port = listen(runtime, tls, move |mut client| {
        let (server, last) = (server.clone(), last.clone());
        async move {
            let greeting = if socks { socks_greeting(&mut client).await? } else { head(&mut client).await? };
            // A client that exits may leave a connection on which it has said nothing.
            if greeting.is_empty() {
                return Ok(());
            }
            *last.lock().unwrap() = greeting;
            if !socks {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                client.flush().await?;
            }
            io::copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await.map(drop)
        }
    });
    (port, asked)
}

/// It signs real ID tokens, and takes each refresh token once, as Dex does.
pub struct Provider {
    directory: PathBuf,
    issuer: std::sync::OnceLock<String>,
    spent: Mutex<BTreeSet<String>>,
}

impl Provider {
    pub const CLIENT: &str = "kubernetes";
    pub const SECRET: &str = "planted-client-secret";
    /// So short that upkeel renews as often as it ever will.
    const LIFETIME: i64 = 15;

    /// Its certificate, which is its own authority, is `idp.crt` in `directory`.
    pub fn start(runtime: &Runtime, directory: &Path) -> Arc<Self> {
        let name = "-subj /CN=idp -addext subjectAltName=IP:127.0.0.1";
        openssl(directory, &format!("req -x509 -newkey rsa:2048 -nodes {name} -keyout idp.key -out idp.crt"));
        let provider =
            Arc::new(Self { directory: directory.into(), issuer: Default::default(), spent: Mutex::default() });
        let serving = provider.clone();
        let port = listen(runtime, Some(tls(&directory.join("idp"))), move |client| serving.clone().serve(client));
        provider.issuer.set(format!("https://127.0.0.1:{port}/dex")).unwrap();
        provider
    }

    pub fn issuer(&self) -> &str {
        self.issuer.wait()
    }

    /// Each renewal adds an `x` to the refresh token.
    pub fn has_taken(&self, refresh: &str) -> bool {
        self.spent.lock().unwrap().contains(refresh)
    }

    pub fn id_token(&self, audience: &str, seconds: i64) -> String {
        let end = jiff::Timestamp::now().as_second() + seconds;
        let claims =
            json!({"iss": self.issuer(), "aud": audience, "sub": "me", "groups": ["system:masters"], "exp": end});
        let signed =
            [json!({"alg": "RS256"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &signed).unwrap();
        let signature = openssl(&self.directory, &format!("dgst -sha256 -sign idp.key {}", file.path().display()));
        format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))
    }

    fn keys(&self) -> Value {
        let printed = String::from_utf8(openssl(&self.directory, "rsa -in idp.key -noout -modulus")).unwrap();
        let hex = printed.trim().strip_prefix("Modulus=").unwrap();
        let modulus: Vec<u8> =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        json!({"keys": [{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": BASE64_URL_SAFE_NO_PAD.encode(modulus)}]})
    }

    /// Refresh tokens that begin with `public` are of a client with no secret. The others need it, in a header.
    fn grant(&self, head: &str, form: &str) -> (u16, Value) {
        let field = |name: &str| form.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let refresh = field("refresh_token").unwrap();
        let is_known = match refresh.starts_with("public") {
            true => field("client_id") == Some(Self::CLIENT),
            false => head.contains(&BASE64_STANDARD.encode(format!("{}:{}", Self::CLIENT, Self::SECRET))),
        };
        if field("grant_type") != Some("refresh_token")
            || !is_known
            || !self.spent.lock().unwrap().insert(refresh.into())
        {
            return (400, json!({"error": "invalid_grant", "error_description": form}));
        }
        let (id, next) = (self.id_token(Self::CLIENT, Self::LIFETIME), format!("{refresh}x"));
        (200, json!({"access_token": "unused", "token_type": "bearer", "id_token": id, "refresh_token": next}))
    }

    async fn serve(self: Arc<Self>, mut client: Connection) -> io::Result<()> {
        let head = head(&mut client).await?;
        let length = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        let mut form = String::new();
        (&mut client).take(length.unwrap_or(0)).read_to_string(&mut form).await?;
        let issuer = self.issuer();
        let (status, body) = match head.split(' ').nth(1).unwrap_or_default() {
            "/dex/.well-known/openid-configuration" => {
                let (keys, token) = (format!("{issuer}/keys"), format!("{issuer}/token"));
                (200, json!({"issuer": issuer, "jwks_uri": keys, "token_endpoint": token}))
            }
            "/dex/keys" => (200, self.keys()),
            "/dex/token" => self.grant(&head, &form),
            _ => (404, Value::Null),
        };
        let headers = "Content-Type: application/json\r\nConnection: close";
        client.write_all(format!("HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}").as_bytes()).await?;
        client.shutdown().await
    }
}
