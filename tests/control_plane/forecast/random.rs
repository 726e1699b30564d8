//! Islands made from a seed. The scheduler places their pods.

use fastrand::Rng;
use serde_json::json;

use super::island::*;
use crate::support::objects::merged;

pub fn island(seed: u64) -> Island {
    let mut rng = Rng::with_seed(seed);
    let mut island = Island::new(&format!("seed-{seed}"));
    let zones = &["a", "b", "c"][..rng.usize(1..=3)];
    let mut zone_of = Vec::new();
    for _ in 0..rng.usize(3..=5) {
        let mut node = merged(room("memory", pick(&mut rng, &["4Gi", "6Gi", "8Gi"])), labelled("disk", "hdd"));
        for (percent, patch) in [(40, labelled("disk", "ssd")), (20, tainted("team", "NoSchedule"))] {
            if rng.u8(..100) < percent {
                node = merged(node, patch);
            }
        }
        let zone = pick(&mut rng, zones);
        zone_of.push(zone);
        island = island.node(zone, node);
    }
    for number in 0..rng.usize(12..=16) {
        island = with_app(island, &mut rng, number, &zone_of);
    }
    island
}

fn pick<T: Copy>(rng: &mut Rng, from: &[T]) -> T {
    from[rng.usize(..from.len())]
}

fn with_app(mut island: Island, rng: &mut Rng, number: usize, zone_of: &[&str]) -> Island {
    let name = format!("app{number}x");
    let mut app = App { name: name.clone(), spec: json!({}), scheduled: rng.usize(1..=5), ..App::default() };
    let key = pick(rng, &[HOST, ZONE]);
    let node = rng.usize(..zone_of.len());
    let mut rules = Vec::new();
    match rng.u8(..12) {
        0 | 1 => {
            rules.push(requests("memory", pick(rng, &["1Gi", "2Gi", "3Gi", "5Gi"])));
            rules.extend((rng.u8(..4) == 0).then(|| json!({"priorityClassName": "urgent"})));
            app.rivalries.push("memory");
        }
        2 => {
            let (port, rivalry) = pick(rng, &[(80, "port 80"), (443, "port 443")]);
            rules.push(host_port(port, "TCP"));
            app.rivalries.push(rivalry);
        }
        3 | 4 => rules.push(pod_rule("podAntiAffinity", &name, key)),
        5 | 6 => {
            let policy = pick(rng, &["Honor", "Ignore"]);
            rules.push(spread(&name, key, json!({"maxSkew": pick(rng, &[1, 1, 2]), "nodeTaintsPolicy": policy})));
        }
        7 if number > 0 => {
            let other = &mut island.apps[rng.usize(..number)];
            rules.push(pod_rule(pick(rng, &["podAffinity", "podAntiAffinity"]), &other.name, key));
            other.rivalries.push("neighbours");
            other.relative = true;
            app.rivalries.clone_from(&other.rivalries);
        }
        8 => {
            let place = if key == HOST { island.node_name(node + 1) } else { zone_of[node].to_owned() };
            island = island.volume(&name, key, &place);
            app.spec = mounts(&name);
            app.scheduled = 1;
        }
        _ => {}
    }
    app.relative = !rules.is_empty();
    match rng.u8(..8) {
        0 => rules.push(json!({"nodeSelector": {"disk": "ssd"}})),
        1 => rules.push(node_affinity(ZONE, pick(rng, &["In", "NotIn"]), &[zone_of[node]])),
        2 | 3 => rules.push(tolerates("team")),
        _ => {}
    }
    app.spec = rules.into_iter().fold(app.spec, merged);
    app.sick = (rng.u8(..12) == 0).then(|| name.clone());
    for pdb in 0..pick(rng, &[0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2]) {
        let limit = match rng.u8(..5) {
            0 => json!({"minAvailable": rng.usize(1..=3)}),
            1 => json!({"minAvailable": "60%"}),
            2 => json!({"maxUnavailable": "25%", "unhealthyPodEvictionPolicy": "AlwaysAllow"}),
            _ => json!({"maxUnavailable": 1}),
        };
        island = island.pdb(&format!("{name}-{pdb}"), &name, limit);
    }
    island.apps.push(app);
    island
}
