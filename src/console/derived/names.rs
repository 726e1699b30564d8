//! Cutting nodes' names so that they still tell one node from another.

use std::collections::{HashMap, HashSet};
use std::net::Ipv4Addr;

use crate::console::widgets::{shorten, width};
use crate::model::Text;

#[derive(Debug, Default)]
pub struct NodeNames {
    longest: usize,
    /// Of the names without their domains, if those all differ.
    longest_host: Option<usize>,
    /// How many names have this word in this place.
    shared: HashMap<(usize, Text), usize>,
}

const SEPARATORS: [char; 2] = ['-', '.'];

fn host(name: &str) -> &str {
    if name.parse::<Ipv4Addr>().is_ok() { name } else { name.split('.').next().unwrap_or(name) }
}

impl NodeNames {
    pub fn of<'a>(names: impl Iterator<Item = &'a str>) -> Self {
        let (mut all, mut hosts, mut count) = (Self::default(), HashSet::new(), 0);
        for name in names {
            count += 1;
            hosts.insert(host(name));
            all.longest = all.longest.max(width(name));
            name.split(SEPARATORS)
                .enumerate()
                .for_each(|(at, word)| *all.shared.entry((at, word.into())).or_default() += 1);
        }
        Self { longest_host: hosts.iter().map(|host| width(host)).max().filter(|_| hosts.len() == count), ..all }
    }

    /// How wide a column of names is to be. Where a domain would be cut anyway, the room is better spent elsewhere.
    pub fn column(&self, most: usize) -> usize {
        match self.longest_host {
            Some(host) if self.longest > most => (host + 1).min(most),
            _ => self.longest.min(most),
        }
    }

    /// The domain goes first, and then the words that the most other nodes have too.
    pub fn cut(&self, name: &str, room: usize) -> String {
        if width(name) <= room {
            return name.into();
        }
        let words: Vec<&str> = name.split_inclusive(SEPARATORS).collect();
        let telling = if self.longest_host.is_some() { host(name).split(SEPARATORS).count() } else { words.len() };
        let sharers = |at: &usize| {
            let word = words.get(*at).map_or("", |word| word.trim_end_matches(SEPARATORS));
            self.shared.get(&(*at, word.into())).copied().unwrap_or(0)
        };
        let mut kept: Vec<usize> = (0..telling).collect();
        kept.sort_by_cached_key(sharers);
        loop {
            let cut = joined(&words, &kept);
            if width(&cut) <= room || kept.len() <= 1 {
                return shorten(&cut, room);
            }
            kept.pop();
        }
    }
}

/// With one `…` for each run of words that is left out.
fn joined(words: &[&str], kept: &[usize]) -> String {
    let mut name = String::new();
    for (at, word) in words.iter().enumerate() {
        if kept.contains(&at) {
            name += word;
        } else if !name.ends_with('…') {
            name = format!("{}…", name.trim_end_matches(SEPARATORS));
        }
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_still_differ_wherever_their_difference_lies() {
        let patterns: [fn(usize) -> String; 6] = [
            |n| format!("ip-10-120-{}-{}.eu-central-1.compute.internal", 133 + n / 50, 101 + n % 50),
            |n| format!("gke-payments-prod-highmem-pool-4f2a91c7-x{n:03}.asia-northeast1-b.c.example.internal"),
            |n| format!("aks-userpool{}-38472615-vmss0000{:02x}", n % 2, n / 2),
            |n| format!("production-worker-{n:03}-frankfurt-highmem-generation7"),
            |n| format!("worker{}.rack{}.datacentre-frankfurt.example.com", n % 10, n / 10),
            |n| format!("i-0a1b2c3d4e5f6{n:04x}.eu-central-1.compute.internal"),
        ];
        for pattern in patterns {
            let all = Vec::from_iter((0..200).map(pattern));
            let names = NodeNames::of(all.iter().map(String::as_str));
            for room in [22, 29, 40] {
                let cut: HashSet<String> = all.iter().map(|name| names.cut(name, room)).collect();
                assert!(cut.len() == all.len() && cut.iter().all(|name| width(name) <= room), "{room}: {cut:?}");
            }
        }
    }

    #[test]
    fn a_domain_goes_first_and_an_address_has_none() {
        let all = [101, 102].map(|n| format!("ip-10-120-133-{n}.eu-central-1.compute.internal"));
        let names = NodeNames::of(all.iter().map(String::as_str));
        assert_eq!((names.cut(&all[0], 29), names.column(29)), ("ip-10-120-133-101…".into(), 18));
        assert_eq!(NodeNames::of(["192.168.100.201"].into_iter()).column(14), 14);
    }
}
