//! The part of a kubelet's own API that `pods/log` reaches.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use super::pki::{Pki, crypto};
use super::{items, text};

/// Logs by the start of `namespace/pod`.
type Logs = Arc<Mutex<BTreeMap<String, Vec<u8>>>>;

pub struct LogServer {
    runtime: Option<Runtime>,
    tls: TlsAcceptor,
    logs: Logs,
    next_address: AtomicU32,
}

impl LogServer {
    pub fn new(pki: &Pki) -> Self {
        let (certificate, key) = pki.issue("kubelet");
        let config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::Pkcs8(key.serialize_der().into()))
            .unwrap();
        Self {
            runtime: Some(tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap()),
            tls: TlsAcceptor::from(Arc::new(config)),
            logs: Logs::default(),
            next_address: AtomicU32::new(Ipv4Addr::new(127, 1, 0, 1).to_bits()),
        }
    }

    pub fn set(&self, pod_prefix: &str, log: &[u8]) {
        self.logs.lock().unwrap().insert(pod_prefix.to_owned(), log.to_vec());
    }

    /// Listens for a node, and writes where into its status. The API server dials that address, so anything but a
    /// loopback address is replaced.
    pub fn serve(&self, node: &mut Value) {
        let is_internal = |address: &Value| address["type"] == "InternalIP";
        let (internal, mut addresses): (Vec<Value>, Vec<Value>) =
            items(&node["status"]["addresses"]).iter().cloned().partition(is_internal);
        let given = internal.first().and_then(|it| text(&it["address"]).parse().ok()).filter(Ipv4Addr::is_loopback);
        let address = given.unwrap_or_else(|| self.next_address.fetch_add(1, Ordering::Relaxed).into());
        let listener = std::net::TcpListener::bind((address, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        addresses.insert(0, json!({"type": "InternalIP", "address": address.to_string()}));
        node["status"]["addresses"] = addresses.into();
        node["status"]["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": listener.local_addr().unwrap().port()}});

        let (tls, logs) = (self.tls.clone(), self.logs.clone());
        self.runtime.as_ref().unwrap().spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(stream, tls.clone(), logs.clone()));
            }
        });
    }
}

impl Drop for LogServer {
    fn drop(&mut self) {
        // A plain drop blocks, which an async test may not do.
        self.runtime.take().unwrap().shutdown_background();
    }
}

async fn answer(stream: TcpStream, tls: TlsAcceptor, logs: Logs) -> std::io::Result<()> {
    let mut stream = BufReader::new(tls.accept(stream).await?);
    let mut head = String::new();
    while stream.read_line(&mut head).await? > "\r\n".len() {}
    let target = head.split(' ').nth(1).unwrap_or_default();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let pod = path.trim_start_matches("/containerLogs/");
    let log = logs.lock().unwrap().iter().rfind(|(prefix, _)| pod.starts_with(*prefix)).map(|(_, log)| log.clone());
    let body = cut(&log.unwrap_or_else(|| b"started\n".to_vec()), query);
    let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), &body].concat()).await?;
    stream.shutdown().await
}

fn cut(log: &[u8], query: &str) -> Vec<u8> {
    let limit = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)?.parse().ok()).unwrap_or(usize::MAX);
    let lines: Vec<&[u8]> = log.split_inclusive(|byte| *byte == b'\n').collect();
    let mut body = lines[lines.len().saturating_sub(limit("tailLines="))..].concat();
    body.truncate(limit("limitBytes="));
    body
}
