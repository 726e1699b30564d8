//! Which proxy to use, by the rules of Go's `httpproxy`, which are kubectl's.
//!
//! kube's reading of `NO_PROXY` differs: a domain does not cover its subdomains, case matters, an empty entry is an
//! error, and loopback is not exempt.

use std::net::IpAddr;

use anyhow::Context;
use http::Uri;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

/// The kubeconfig's `proxy-url` always counts. One from the environment yields to `NO_PROXY` and to loopback.
pub fn choose(
    server: &Uri,
    configured: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Option<Uri>> {
    let either = |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|v| !v.is_empty());
    let (name, port) = if server.scheme_str() == Some("https") { ("HTTPS_PROXY", 443) } else { ("HTTP_PROXY", 80) };
    let (host, port) = (server.host().unwrap_or_default().to_lowercase(), server.port_u16().unwrap_or(port));
    let exempt = is_loopback(&host)
        || either("NO_PROXY").is_some_and(|list| list.split(',').any(|entry| exempts(entry, &host, port)));
    let (origin, proxy) = match (configured, either(name)) {
        (Some(proxy), _) => ("its `proxy-url`", proxy.to_owned()),
        (None, Some(proxy)) if !exempt => (name, proxy),
        _ => return Ok(None),
    };
    let proxy = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    let url = proxy.parse::<Uri>().ok().and_then(|url| match url.scheme_str() {
        Some("socks5" | "socks5h") if url.port().is_none() => {
            format!("socks5://{}:1080", url.authority()?).parse().ok()
        }
        _ => Some(url),
    });
    url.map(Some).with_context(|| format!("{origin} is not an address such as http://proxy:3128"))
}

/// The user and password in a proxy's address.
pub fn login(proxy: &Uri) -> Option<[String; 2]> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    Some([user, password].map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned()))
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok()
}

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || address(host).is_some_and(|address| address.is_loopback())
}

fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let entry = entry.trim().to_lowercase();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err()) {
        Some((name, only)) if only.parse() == Ok(port) => name,
        Some(_) => return false,
        None => &entry,
    };
    match name.strip_prefix('*').filter(|rest| rest.starts_with('.')).unwrap_or(name) {
        "" => false,
        "*" => true,
        name if address(name).is_some() => address(name) == address(host),
        subdomains if subdomains.starts_with('.') => host.ends_with(subdomains),
        domain => host == domain || host.ends_with(&format!(".{domain}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn proxied(server: &str, configured: Option<&str>, no_proxy: &str) -> bool {
        let variable = |name: &str| match name {
            "https_proxy" => Some("proxy.test:3128".to_owned()),
            "NO_PROXY" => Some(no_proxy.to_owned()),
            _ => None,
        };
        choose(&server.parse().unwrap(), configured, variable).unwrap().is_some()
    }

    #[test]
    fn no_proxy_reads_as_in_kubectl() {
        for (server, no_proxy, through_proxy) in [
            ("https://api.corp.test", "", true),
            ("https://api.corp.test", "other, Corp.test,", false),
            ("https://corp.test", ".corp.test", true),
            ("https://api.corp.test", "*.corp.test", false),
            ("https://notcorp.test", "corp.test", true),
            ("https://api.corp.test:6443", "corp.test:443", true),
            ("https://api.corp.test:6443", "corp.test:6443", false),
            ("https://10.1.2.3:6443", "10.0.0.0/8", false),
            ("https://[fd00::1]:6443", "fd00::1", false),
            ("https://api.corp.test", "*", false),
            ("https://127.0.0.1:6443", "", false),
            ("http://api.corp.test", "", false),
        ] {
            assert_eq!(proxied(server, None, no_proxy), through_proxy, "{server} with {no_proxy}");
        }
    }

    #[test]
    fn a_socks_proxy_has_its_own_usual_port() {
        let proxy = choose(&Uri::from_static("https://api.test"), Some("socks5://me@proxy.test"), |_| None);
        assert_eq!(proxy.unwrap(), Some(Uri::from_static("socks5://me@proxy.test:1080")));
    }

    proptest! {
        #[test]
        fn the_kubeconfigs_own_proxy_yields_to_nothing(no_proxy in ".{0,24}") {
            prop_assert!(proxied("https://api.corp.test", Some("socks5://proxy.test:1080"), &no_proxy));
        }

        #[test]
        fn a_domain_exempts_whole_labels_only(host in r"[ab]{1,2}(\.[ab]{1,2}){0,2}", domain in r"[ab]{1,2}(\.[ab]{1,2})?") {
            let is_within = host.split('.').collect::<Vec<_>>().ends_with(&domain.split('.').collect::<Vec<_>>());
            let server = format!("https://{host}");
            prop_assert_eq!(!proxied(&server, None, &format!("other, {}", domain.to_uppercase())), is_within);
            prop_assert_eq!(!proxied(&server, None, &format!(".{domain}")), is_within && host != domain);
        }

        #[test]
        fn a_network_exempts_the_addresses_under_its_mask(network: u32, flipped in 0..32u32, bits in 1..=32u32) {
            let host = network ^ (1 << flipped);
            prop_assume!(host >> 24 != 127);
            let [host, network] = [host, network].map(std::net::Ipv4Addr::from);
            let is_exempt = !proxied(&format!("https://{host}:6443"), None, &format!("{network}/{bits}"));
            prop_assert_eq!(is_exempt, flipped < 32 - bits);
        }

        #[test]
        fn a_port_exempts_only_itself(host in r"a\.test|10\.0\.0\.1|\[fd00::1\]", asked in 1..4u16, listed in 1..4u16) {
            prop_assert_eq!(!proxied(&format!("https://{host}:{asked}"), None, &format!("{host}:{listed}")), asked == listed);
        }

        #[test]
        fn any_login_comes_back_from_a_proxys_address(user in "[ -~é]{1,8}", password in "[ -~é]{0,8}") {
            let escaped = crate::cluster::path::escaped;
            let proxy = format!("http://{}:{}@proxy.test:3128", escaped(&user), escaped(&password));
            prop_assert_eq!(login(&proxy.parse().unwrap()), Some([user, password]));
        }
    }
}
