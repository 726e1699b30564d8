//! The simulator behind its lock, with the clock that makes later things happen.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;
use tokio::time::Instant;

use super::simulator::Simulator;
use crate::model::Snapshot;

#[derive(Clone)]
pub struct Shared(Arc<(Mutex<Simulator>, watch::Sender<()>)>);

impl Shared {
    pub fn new(state: Snapshot) -> Self {
        Self(Arc::new((Mutex::new(Simulator::new(state)), watch::Sender::default())))
    }

    pub fn lock(&self) -> MutexGuard<'_, Simulator> {
        let mut simulator = self.0.0.lock().unwrap_or_else(PoisonError::into_inner);
        simulator.state.now = simulator.began.0.checked_add(simulator.began.1.elapsed()).unwrap_or(simulator.began.0);
        simulator
    }

    /// Changes the cluster, lets its controllers catch up, and sets what is to happen later going.
    pub fn act<T>(&self, action: impl FnOnce(&mut Simulator) -> T) -> T {
        let mut simulator = self.lock();
        let before = (simulator.revision, simulator.api_is_up);
        let outcome = action(&mut simulator);
        if simulator.revision != before.0 {
            simulator.settle();
            let Simulator { observers, state, .. } = &mut *simulator;
            observers.iter_mut().for_each(|observer| observer(state));
        }
        for (delay, action) in simulator.later.drain(..) {
            let (shared, due) = (self.clone(), Instant::now() + delay);
            tokio::spawn(async move {
                tokio::time::sleep_until(due).await;
                shared.act(action);
            });
        }
        if (simulator.revision, simulator.api_is_up) != before {
            self.0.1.send_replace(());
        }
        outcome
    }

    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.1.subscribe()
    }
}
