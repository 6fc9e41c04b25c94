//! Beats at a fixed rate. They come from a thread, since tokio's timers are good to a millisecond.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

pub struct Metronome(mpsc::UnboundedReceiver<Instant>);

#[derive(Clone, Copy)]
pub struct Tempo {
    first: Instant,
    interval: Duration,
}

impl Tempo {
    pub fn per_second(beats: u32) -> Self {
        Self {
            first: Instant::now() + Duration::from_millis(20),
            interval: Duration::from_secs(1) / beats,
        }
    }

    pub fn due(self, beat: u32) -> Instant {
        self.first + self.interval * beat
    }

    pub fn beats_in(self, span: Duration) -> u32 {
        span.div_duration_f64(self.interval) as u32
    }

    pub fn for_span(self, span: Duration) -> Metronome {
        self.beat_while(move |beat| beat < self.beats_in(span))
    }

    pub fn until(self, done: Arc<AtomicBool>) -> Metronome {
        self.beat_while(move |beat| beat == 0 || !done.load(Relaxed))
    }

    fn beat_while(self, goes_on: impl Fn(u32) -> bool + Send + 'static) -> Metronome {
        let (sender, beats) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            for due in (0..).take_while(|beat| goes_on(*beat)).map(|beat| self.due(beat)) {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                if sender.send(due).is_err() {
                    return;
                }
            }
        });
        Metronome(beats)
    }
}

impl Metronome {
    /// When the next was due, once it is.
    pub async fn beat(&mut self) -> Option<Instant> {
        self.0.recv().await
    }
}
