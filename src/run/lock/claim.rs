//! What the cluster's Lease says: who holds it, and the run's record.

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::coordination::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::time::elapsed;
use crate::model::{Lease, RUN_LEASE, Text, Timestamp, Version};
use crate::run::engine::Record;

pub const LEASE_DURATION: Duration = Duration::from_secs(30);
const FORMAT: u32 = 2;
const SUMMARY: &str = "upkeel.io/run";
const RECORD: &str = "upkeel.io/record";
/// An object's annotations may total 256 KiB. A record near that is stored as gzip, in base64.
const PACK_ABOVE: usize = 128 << 10;
const LARGEST_RECORD: u64 = 64 << 20;

/// Enough for another operator's console to show the run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    pub format: u32,
    pub run: Text,
    /// `user@host`.
    pub operator: Text,
    pub operator_id: Text,
    pub takeovers: u32,
    pub target: Option<Version>,
    pub started: Timestamp,
    pub node: Option<Text>,
    pub doing: Text,
    pub nodes_done: usize,
    pub nodes_total: usize,
}

impl Summary {
    /// Whether a later upkeel wrote it.
    pub fn is_newer(&self) -> bool {
        self.format > FORMAT
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LeaseContents {
    pub summary: Summary,
    /// Freed, or not renewed in time. Both times are the API server's.
    pub lapsed: bool,
    pub version: Text,
}

impl LeaseContents {
    /// A Lease that we cannot make sense of is still somebody's: its summary then names the holder, and no run.
    pub fn of(lease: &Lease, now: Timestamp) -> Self {
        let spec = &lease.spec;
        let holder = spec.holder_identity.as_str();
        let (operator, operator_id) =
            holder.strip_suffix(')').and_then(|it| it.rsplit_once(" (")).unwrap_or((holder, ""));
        let is_whole = |summary: &Summary| {
            !summary.run.is_empty() && (holder.is_empty() || summary.is_newer() || summary.operator_id == operator_id)
        };
        let summary = lease.metadata.annotations.get(SUMMARY).and_then(|json| serde_json::from_str(json).ok());
        // The server's clock is known to a second or so.
        let lasts = Duration::from_secs(u64::from(spec.lease_duration_seconds) + 2);
        Self {
            summary: summary.filter(is_whole).unwrap_or_else(|| Summary {
                operator: operator.into(),
                operator_id: operator_id.into(),
                ..Summary::default()
            }),
            lapsed: spec.holder_identity.is_empty()
                || spec.renew_time.is_none_or(|renewed| elapsed(renewed, now) > lasts),
            version: lease.metadata.resource_version.clone(),
        }
    }

    /// Whether it is this very operator's turn at this very run. Of a damaged Lease only the holder is known.
    pub fn is(&self, ours: &Summary) -> bool {
        let Summary { run, operator_id, takeovers, .. } = &self.summary;
        *operator_id == ours.operator_id && (self.is_damaged() || (run, *takeovers) == (&ours.run, ours.takeovers))
    }

    pub fn is_damaged(&self) -> bool {
        self.summary.run.is_empty()
    }

    /// Whether this operator's new run may take the Lease, given the run that it may replace.
    pub fn gives_way(&self, replaceable: Option<&Text>, operator_id: &Text) -> bool {
        let is_replaceable = replaceable.is_some_and(|run| self.is_damaged() || *run == self.summary.run);
        self.is_vacant() || (is_replaceable && (self.lapsed || self.summary.operator_id == *operator_id))
    }

    /// Nobody holds it and it names no run, so it is as good as none.
    pub fn is_vacant(&self) -> bool {
        self.lapsed && self.is_damaged()
    }
}

/// The Lease to write. `renewed` is `None` to free it.
pub fn lease(summary: &Summary, record: &Record, renewed: Option<Timestamp>, version: Option<&Text>) -> Result<Value> {
    let summary = Summary { format: FORMAT, ..summary.clone() };
    let annotations = [(SUMMARY.into(), serde_json::to_string(&summary)?), (RECORD.into(), pack(record)?)];
    let lease = api::Lease {
        metadata: ObjectMeta {
            namespace: Some(RUN_LEASE.0.into()),
            name: Some(RUN_LEASE.1.into()),
            resource_version: version.map(Text::to_string),
            annotations: Some(annotations.into()),
            ..ObjectMeta::default()
        },
        spec: Some(api::LeaseSpec {
            holder_identity: renewed.map(|_| format!("{} ({})", summary.operator, summary.operator_id)),
            lease_duration_seconds: Some(LEASE_DURATION.as_secs().try_into()?),
            renew_time: renewed.map(MicroTime),
            lease_transitions: summary.takeovers.try_into().ok(),
            ..api::LeaseSpec::default()
        }),
    };
    Ok(serde_json::to_value(lease)?)
}

fn pack(record: &Record) -> Result<String> {
    let mut record = record.clone();
    // The words of an ending may quote a step's output or a path.
    record.ending.iter_mut().chain(&mut record.closing).for_each(crate::run::Ending::forget_why);
    let json = serde_json::to_string(&record)?;
    if json.len() <= PACK_ABOVE {
        return Ok(json);
    }
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    packed.write_all(json.as_bytes())?;
    Ok(BASE64_STANDARD.encode(packed.finish()?))
}

/// The record in a Lease as the server sent it.
pub fn record(lease: &Value, summary: &Summary) -> Result<Record> {
    if summary.is_newer() {
        bail!("the run's record has format {}, from a newer upkeel: use that one", summary.format);
    }
    let unpack = || -> Result<Record> {
        let stored = lease["metadata"]["annotations"][RECORD].as_str().context("it is missing")?;
        if stored.starts_with('{') {
            return Ok(serde_json::from_str(stored)?);
        }
        let packed = BASE64_STANDARD.decode(stored)?;
        Ok(serde_json::from_reader(flate2::read::GzDecoder::new(packed.as_slice()).take(LARGEST_RECORD))?)
    };
    let record =
        unpack().and_then(|record| if record.id == summary.run { Ok(record) } else { bail!("it is another run's") });
    record.map_err(|error| anyhow::anyhow!("the run's record cannot be read: {}", Text::new(error.to_string())))
}

/// Of a Lease as JSON. A record that is read is also taken up, and written again.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    let Ok(sent) = serde_json::from_slice::<Value>(bytes) else { return };
    let Ok(decoded) = Lease::deserialize(&sent) else { return };
    let summary = LeaseContents::of(&decoded, Timestamp::UNIX_EPOCH).summary;
    if let Ok(stored) = record(&sent, &summary) {
        assert!(lease(&summary, &stored, None, None).and_then(|written| record(&written, &summary)).is_ok());
        crate::run::engine::RunState::resume(stored, true).record.status();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::engine::CompletedStep;
    use proptest::prelude::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    fn claim(renewed: Option<Timestamp>, now: Timestamp) -> LeaseContents {
        let written =
            lease(&Summary { run: "r".into(), ..Summary::default() }, &Record::default(), renewed, None).unwrap();
        LeaseContents::of(&serde_json::from_value(written).unwrap(), now)
    }

    #[test]
    fn it_lapses_when_freed_or_not_renewed() {
        assert!(!claim(Some(at(0)), at(30)).lapsed);
        assert!(claim(Some(at(0)), at(33)).lapsed);
        assert!(claim(None, at(0)).lapsed && !claim(None, at(0)).is_vacant());
    }

    #[test]
    fn the_record_of_five_thousand_nodes_fits_and_reads_back() {
        let mut stored = Record { id: "r".into(), ..Record::default() };
        for order in 0..5000 {
            let node = Text::new(format!("ip-10-0-{}-{}.eu-west-1.compute.internal", order / 250, order % 250));
            stored.hop.done.insert(
                format!("{node}/kubelet").into(),
                CompletedStep { order, node: Some(node), ..CompletedStep::default() },
            );
        }
        let summary = Summary { run: "r".into(), ..Summary::default() };
        let written = lease(&summary, &stored, Some(at(0)), None).unwrap();
        assert!(written.to_string().len() < 256 << 10);
        assert_eq!(record(&written, &summary).unwrap(), stored);
    }

    proptest! {
        #[test]
        fn a_lease_says_what_was_written_and_lapses_by_its_age(
            operator in r#"[a-zé"{}() @\\]{1,12}"#,
            takeovers in 0..9u32,
            held in prop::option::of(Just(crate::run::HoldCause::Drain)),
            age in prop::option::of(-60..120i64),
        ) {
            let (run, operator) = (Text::new("r"), operator.into());
            let summary = Summary { format: FORMAT, run: run.clone(), operator, takeovers, ..Summary::default() };
            let stored = Record { id: run, takeovers, held, ..Record::default() };
            let written = lease(&summary, &stored, age.map(|age| at(-age)), None).unwrap();
            let claim = LeaseContents::of(&Lease::deserialize(&written).unwrap(), at(0));
            prop_assert_eq!((&claim.summary, claim.lapsed), (&summary, age.is_none_or(|age| age > 32)));
            prop_assert_eq!(record(&written, &summary).unwrap(), stored);
        }

        #[test]
        fn a_damaged_lease_is_still_its_holders_and_gives_no_record(cut: prop::sample::Index) {
            let summary = Summary { run: "r".into(), operator_id: "1a".into(), ..Summary::default() };
            let rival = Summary { operator_id: "2b".into(), ..summary.clone() };
            let mut written = lease(&summary, &Record { id: "r".into(), ..Record::default() }, Some(at(0)), None).unwrap();
            for text in written["metadata"]["annotations"].as_object_mut().unwrap().values_mut() {
                *text = text.as_str().map(|text| &text[..cut.index(text.len())]).into();
            }
            let claim = LeaseContents::of(&Lease::deserialize(&written).unwrap(), at(0));
            prop_assert!(!claim.is_vacant() && claim.is(&summary) && record(&written, &summary).is_err());
            prop_assert!(!claim.is(&rival) && !claim.gives_way(Some(&rival.run), &rival.operator_id));
        }
    }
}
