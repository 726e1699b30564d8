//! One loopback address that leads to another, as `ssh -L` or a proxy does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU16};

pub struct Tunnel {
    pub port: u16,
    route: Arc<Route>,
}

struct Route {
    to: AtomicU16,
    drops_pod_events: AtomicBool,
}

impl Tunnel {
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let route = Arc::new(Route { to: port.into(), drops_pod_events: false.into() });
        let (port, shared) = (listener.local_addr().unwrap().port(), Arc::downgrade(&route));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(route) = shared.upgrade() else { return };
                if let Ok(server) = TcpStream::connect(("127.0.0.1", route.to.load(SeqCst))) {
                    relay(client, server, route);
                }
            }
        });
        Self { port, route }
    }

    /// New connections go to this port.
    pub fn redirect(&self, port: u16) {
        self.route.to.store(port, SeqCst);
    }

    /// Watches of pods still open, and bring nothing. The traffic must be plain HTTP, as to `kubectl proxy`.
    pub fn drop_pod_events(&self) {
        self.route.drops_pod_events.store(true, SeqCst);
    }
}

fn relay(client: TcpStream, server: TcpStream, route: Arc<Route>) {
    let watches_pods = Arc::new(AtomicBool::new(false));
    let (from, to, seen) = (client.try_clone().unwrap(), server.try_clone().unwrap(), watches_pods.clone());
    copy(from, to, move |bytes| {
        let request = String::from_utf8_lossy(bytes);
        if let Some(line) = request.lines().next().filter(|line| line.ends_with(" HTTP/1.1")) {
            seen.store(line.contains("/pods?") && line.contains("watch=true"), SeqCst);
        }
        bytes.len()
    });
    copy(server, client, move |bytes| {
        if !watches_pods.load(SeqCst) || !route.drops_pod_events.load(SeqCst) {
            return bytes.len();
        }
        let head = bytes.windows(4).position(|end| end == b"\r\n\r\n").filter(|_| bytes.starts_with(b"HTTP/1.1 "));
        head.map_or(0, |head| head + 4)
    });
}

/// `passes` says how much of each piece goes on.
fn copy(mut from: TcpStream, mut to: TcpStream, passes: impl Fn(&[u8]) -> usize + Send + 'static) {
    std::thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            if to.write_all(&buffer[..passes(&buffer[..count])]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
