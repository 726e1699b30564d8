//! The Kubernetes version skew policy. Only minors count.

use super::{ApiRange, Role, Version};

/// A kubelet's or kube-proxy's place against the API servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skew {
    Level,
    /// By this many minors, with room for one more.
    Behind(u32),
    /// As far behind as is supported: the API servers cannot move before it does.
    AtLimit(u32),
    Unsupported(u32),
    /// Newer than the oldest API server.
    Ahead(u32),
    /// A control-plane node that has moved before its peers, as one does in every upgrade of several.
    Leading,
}

/// How many minors a kubelet may lag. It depends on the kubelet's own version, not the server's.
pub fn kubelet_window(kubelet_minor: u32) -> u32 {
    if kubelet_minor >= 25 { 3 } else { 2 }
}

impl Skew {
    pub fn of(kubelet: &Version, api: &ApiRange) -> Self {
        if kubelet.minor > api.oldest.minor {
            return Self::Ahead(kubelet.minor - api.oldest.minor);
        }
        let window = kubelet_window(kubelet.minor);
        match api.newest.minor.saturating_sub(kubelet.minor) {
            0 => Self::Level,
            lag if lag < window => Self::Behind(lag),
            lag if lag == window => Self::AtLimit(lag),
            lag => Self::Unsupported(lag),
        }
    }

    /// As it is shown beside a node of this role. The checks look closer, at the node's own API server.
    pub fn shown(role: Role, kubelet: &Version, api: &ApiRange) -> Self {
        match Self::of(kubelet, api) {
            Self::Ahead(1) if role != Role::Worker && kubelet.minor <= api.newest.minor => Self::Leading,
            skew => skew,
        }
    }

    pub fn is_violation(self) -> bool {
        matches!(self, Self::Ahead(_) | Self::Unsupported(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_that_an_api_server_has_joined_is_leading() {
        let [old, new] = [33, 34].map(|minor| Version::new(1, minor, 0));
        let shown =
            |role, newest: &Version| Skew::shown(role, &new, &ApiRange { oldest: old.clone(), newest: newest.clone() });
        assert_eq!(shown(Role::ControlPlane, &new), Skew::Leading);
        assert_eq!([shown(Role::Worker, &new), shown(Role::ControlPlane, &old)], [Skew::Ahead(1); 2]);
    }

    #[test]
    fn follows_the_policy() {
        for (kubelet, oldest, newest, skew) in [
            (33, 33, 33, Skew::Level),
            (34, 33, 34, Skew::Ahead(1)),
            (33, 33, 34, Skew::Behind(1)),
            (25, 28, 28, Skew::AtLimit(3)),
            (24, 26, 26, Skew::AtLimit(2)),
            (24, 27, 27, Skew::Unsupported(3)),
            (30, 33, 34, Skew::Unsupported(4)),
        ] {
            let api = ApiRange { oldest: Version::new(1, oldest, 0), newest: Version::new(1, newest, 0) };
            assert_eq!(Skew::of(&Version::new(1, kubelet, 9), &api), skew);
        }
    }
}
