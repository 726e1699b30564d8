//! The instances, listed over and over for a task that waits for something to show among them. kops takes too long to
//! be awaited in a poll.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use super::command::{Instances, Kops};
use crate::drivers::{Progress, locked};
use crate::model::Text;

const PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct Listing(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    task: Text,
    instances: Arc<Instances>,
    is_under_way: bool,
    ended: Option<Instant>,
    failure: Option<Text>,
    told: Option<Text>,
}

impl Listing {
    /// The last that was made for this task. A new failure to make one is added to the task's output.
    pub fn latest(&self, kops: &Kops, task: &Text, progress: &mut Progress) -> Arc<Instances> {
        let mut state = locked(&self.0);
        if state.task != *task {
            *state = State { task: task.clone(), ..State::default() };
        }
        if !state.is_under_way && state.ended.is_none_or(|ended| ended.elapsed() >= PAUSE) {
            state.is_under_way = true;
            tokio::spawn(self.clone().renew(kops.clone(), task.clone()));
        }
        if state.failure != state.told {
            state.told = state.failure.clone();
            progress.lines.extend(state.failure.clone());
        }
        Arc::clone(&state.instances)
    }

    async fn renew(self, kops: Kops, task: Text) {
        let listed = kops.instances().await;
        let mut state = locked(&self.0);
        if state.task == task {
            (state.is_under_way, state.ended) = (false, Some(Instant::now()));
            match listed {
                Ok(instances) => (state.instances, state.failure) = (Arc::new(instances), None),
                Err(error) => state.failure = Some(Text::redacted(format!("cannot list the instances: {error:#}"))),
            }
        }
    }
}
