//! Reads the terminal on a thread of its own, so that each key has the time at which it came.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossterm::event::{self, Event};
use rustix::termios::{QueueSelector, tcflush};
use tokio::sync::mpsc;

const POLL: Duration = Duration::from_millis(100);

pub struct Keyboard {
    events: mpsc::UnboundedReceiver<(Event, Instant)>,
    stop: Arc<AtomicBool>,
    reader: JoinHandle<()>,
}

impl Keyboard {
    pub fn listen() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let reader = std::thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed)
                && let Ok(event) = read()
                && event.is_none_or(|event| sender.send((event, Instant::now())).is_ok())
            {}
        });
        Self { events, stop, reader }
    }

    /// `None` at the end of input.
    pub async fn next(&mut self) -> Option<(Event, Instant)> {
        self.events.recv().await
    }

    pub fn ready(&mut self) -> Option<(Event, Instant)> {
        self.events.try_recv().ok()
    }

    /// Leaves the keys to another program. The wait is bounded, since crossterm never returns from a dead terminal.
    pub async fn stop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let deadline = Instant::now() + 5 * POLL;
        while !self.reader.is_finished() && Instant::now() < deadline {
            tokio::time::sleep(POLL / 10).await;
        }
    }
}

fn read() -> std::io::Result<Option<Event>> {
    let waiting = rustix::io::ioctl_fionread(std::io::stdin())?;
    if event::poll(POLL)? {
        return event::read().map(Some);
    }
    // crossterm reads one kilobyte of a burst and leaves the rest until the next key, when it would pass for fresh.
    if waiting > 0 {
        tcflush(std::io::stdin(), QueueSelector::IFlush)?;
    }
    Ok(None)
}
