//! Making the writes that a preview showed, one object at a time.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::diff::authored;
use super::preview::{Change, Preview, explain};
use super::record::{AppliedChange, AppliedFix, ChangeState, FixResult};
use super::settle;
use crate::cluster::{ApiError, Cluster, Found, Write};
use crate::model::Text;

/// A kubelet may write a pod's status between our read and our write.
const TRIES: usize = 4;

/// `store` is called before each write, which is not made if it fails. `say` is told what is awaited. `stop` ends a
/// wait, and never cuts a write short.
pub async fn apply(
    cluster: &Cluster,
    preview: &Preview,
    mut fix: AppliedFix,
    store: impl Fn(&AppliedFix) -> Result<()>,
    say: impl Fn(String),
    stop: CancellationToken,
) -> AppliedFix {
    for (done, change) in preview.changes.iter().enumerate() {
        let before = cluster.snapshot();
        let outcome = async {
            let after = write(cluster, change, &mut fix, &store).await?;
            let settled = async {
                if change.is_replaced {
                    say(format!("a new pod to serve in place of {}", change.object));
                    settle::replacement(cluster, &before, &change.object).await
                } else if matches!(change.write, Write::Patch(_) | Write::Create(_))
                    && settle::is_workload(&change.object)
                {
                    say(format!("{} to roll out", change.object));
                    settle::rollout(cluster, &change.object, after["metadata"]["generation"].as_i64().unwrap_or(0))
                        .await
                } else {
                    Ok(())
                }
            };
            stop.run_until_cancelled(settled).await.unwrap_or_else(|| Err(anyhow!("the operator ended the wait")))
        };
        if let Err(error) = outcome.await {
            let rest = preview.changes.len() - done - 1;
            fix.result = FixResult::Failed;
            fix.outcome.push(Text::redacted(format!("It stopped: {error:#}.")));
            fix.outcome.extend(
                (rest > 0).then(|| format!("{rest} of {} were left as they were.", preview.changes.len()).into()),
            );
            break;
        }
    }
    fix
}

/// The object must be the one that was shown, with nothing but its status changed.
fn is_as_shown(change: &Change, now: &Found) -> bool {
    let (shown, now) = (&change.found.object, &now.object);
    shown["metadata"]["uid"] == now["metadata"]["uid"] && authored(shown) == authored(now)
}

async fn write(
    cluster: &Cluster,
    change: &Change,
    fix: &mut AppliedFix,
    store: impl Fn(&AppliedFix) -> Result<()>,
) -> Result<Value> {
    let (object, place, mut tries) = (&change.object, fix.changes.len(), 0);
    loop {
        let found = cluster.find(object).await.map_err(|error| explain(error, &format!("read {object}")))?;
        ensure!(is_as_shown(change, &found), "{object} has changed since the diff was made, and was left alone");
        let pin = |name: &str| Text::new(found.object["metadata"][name].as_str().unwrap_or_default());
        let mut applied = AppliedChange {
            object: object.clone(),
            what: change.what().into(),
            uid: pin("uid"),
            resource_version: pin("resourceVersion"),
            diff: if matches!(change.write, Write::Patch(_)) { change.diff.clone() } else { Vec::new() },
            state: ChangeState::Asked,
            undo: change.undo.clone(),
        };
        fix.changes.truncate(place);
        fix.changes.push(applied.clone());
        store(fix).inspect_err(|_| fix.changes.truncate(place))?;

        let answer = cluster.write(&found, &change.write).await;
        applied.state = match answer.as_ref().map_err(ApiError::code) {
            Ok(_) => ChangeState::Made,
            Err(Some(400..500)) => ChangeState::Refused,
            Err(_) => ChangeState::Asked,
        };
        fix.changes.splice(place.., [applied]);
        // The intent is on record, and is enough to undo by.
        let _ = store(fix);
        tries += 1;
        match answer {
            Err(error) if error.code() == Some(409) && tries < TRIES => {}
            answer => return answer.map_err(|error| explain(error, &change.what())),
        }
    }
}
