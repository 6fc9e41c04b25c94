//! Ticks at a fixed rate, for producers that send on a schedule. They come from a thread, since
//! tokio's timers are good only to a millisecond.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

pub struct Ticker(mpsc::UnboundedReceiver<Instant>);

#[derive(Clone, Copy)]
pub struct Schedule {
    first: Instant,
    interval: Duration,
}

impl Schedule {
    pub fn per_second(ticks: u32) -> Self {
        Self {
            first: Instant::now() + Duration::from_millis(20),
            interval: Duration::from_secs(1) / ticks,
        }
    }

    pub fn due(self, tick: u32) -> Instant {
        self.first + self.interval * tick
    }

    pub fn ticks_in(self, span: Duration) -> u32 {
        span.div_duration_f64(self.interval) as u32
    }

    pub fn for_span(self, span: Duration) -> Ticker {
        self.tick_while(move |tick| tick < self.ticks_in(span))
    }

    pub fn until(self, done: Arc<AtomicBool>) -> Ticker {
        self.tick_while(move |tick| tick == 0 || !done.load(Relaxed))
    }

    fn tick_while(self, goes_on: impl Fn(u32) -> bool + Send + 'static) -> Ticker {
        let (sender, ticks) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            for due in (0..).take_while(|tick| goes_on(*tick)).map(|tick| self.due(tick)) {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                if sender.send(due).is_err() {
                    return;
                }
            }
        });
        Ticker(ticks)
    }
}

impl Ticker {
    /// Waits for the next tick, and returns the time at which it was due.
    pub async fn tick(&mut self) -> Option<Instant> {
        self.0.recv().await
    }
}
