use super::*;

const OLD: &str = "v1.30.1+k3s1";

fn order(snapshot: &Snapshot, request: Request) -> String {
    outline(snapshot, &request).concat().replace("roll: ", "")
}

fn in_zone(name: &str, zone: &str) -> Value {
    labelled(worker(name, OLD), "topology.kubernetes.io/zone", zone)
}

#[test]
fn etcd_then_control_plane_then_workers_whatever_is_asked() {
    let snapshot = cluster([worker("a", OLD), worker("b", OLD), server("c", OLD), with_role(worker("d", OLD), "etcd")]);
    assert_eq!(order(&snapshot, Request::default()), "d c a b");
    assert_eq!(order(&snapshot, Request { order: vec!["b".into(), "c".into()], ..Request::default() }), "d c b a");
}

#[test]
fn an_unhealthy_etcd_member_goes_first_and_a_worker_that_is_down_last() {
    let snapshot = cluster([
        member("s1", OLD),
        member("s2", OLD),
        down(member("s3", OLD)),
        down(worker("a", OLD)),
        worker("b", OLD),
    ]);
    assert_eq!(order(&snapshot, Request { order: vec!["s2".into()], ..Request::default() }), "s3 s2 s1 b a");
}

#[test]
fn the_canary_has_no_volumes_and_zones_follow_one_by_one() {
    let claim = json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}});
    let nodes = [in_zone("n1", "b"), in_zone("n2", "a"), in_zone("n3", "b"), in_zone("n10", "a"), in_zone("n9", "a")];
    let snapshot = cluster(nodes.into_iter().chain([merged(pod("db", 0, "n2"), claim)]));
    assert_eq!(order(&snapshot, Request::default()), "n9 n2 n10 n1 n3");
    assert_eq!(route(&snapshot, &Request::default()).unwrap().hops[0].nodes[0].note, Some("canary"));
}

#[test]
fn the_way_in_goes_last_where_it_can_be_told() {
    let at = |name, own: &str| {
        let addresses = [own, "127.9.9.9"].map(|address| json!({"type": "InternalIP", "address": address}));
        merged(server(name, OLD), json!({"status": {"addresses": addresses}}))
    };
    let snapshot = cluster([at("s1", "127.0.1.1"), at("s2", "127.0.1.2"), worker("w", OLD)]);
    for (host, expected) in [("127.0.1.1", "s2 s1 w"), ("S1.example.test", "s2 s1 w"), ("127.9.9.9", "s1 s2 w")] {
        assert_eq!(
            order(&snapshot, Request { endpoint_host: Some(host.into()), ..Request::default() }),
            expected,
            "{host}"
        );
    }
}

proptest::proptest! {
    #[test]
    fn a_way_in_is_matched_by_its_first_label_unless_it_is_an_address(name in "s|10", domain in r"|\.0\.0\.1|\.example") {
        let snapshot = cluster([server(&name, OLD), server("z", OLD)]);
        let request = Request { endpoint_host: Some(format!("{}{domain}", name.to_uppercase()).into()), ..Request::default() };
        let is_address = (name.as_str(), domain.as_str()) == ("10", ".0.0.1");
        proptest::prop_assert_eq!(order(&snapshot, request).starts_with('z'), !is_address);
    }
}
