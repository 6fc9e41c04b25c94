//! The open HTTP connections. When they are too many, the one that has gone longest without
//! progress is closed, so that stalled clients keep out neither a scraper nor a health probe.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::task::{AbortHandle, spawn_local};
use tokio::time::{Instant, sleep};

pub const MAX_CONNECTIONS: usize = 128;
/// A connection that takes nothing for this long is closed.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// The same, for one that holds memory which another is waiting for.
const STALL_TIMEOUT_UNDER_PRESSURE: Duration = Duration::from_secs(1);
const RECHECK_EVERY: Duration = Duration::from_millis(100);

/// What one connection is doing. Its clones share that.
#[derive(Clone)]
pub struct Activity(Rc<State>);

struct State {
    /// When it was accepted, or last took a piece of its response.
    progressed_at: Cell<Instant>,
    waits_for_broker: Cell<bool>,
    /// The memory of figures that only its own response is made from.
    own_bytes: Cell<usize>,
}

pub struct HttpConnections {
    open: RefCell<Vec<(AbortHandle, Activity)>>,
    pub limit: Cell<usize>,
}

impl Activity {
    pub fn note_progress(&self) {
        self.0.progressed_at.set(Instant::now());
    }

    /// Runs `work` for the connection. However long that takes, it is not the client that stalls.
    pub async fn wait_for_broker<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.waits_for_broker.set(true);
        let outcome = work.await;
        self.0.waits_for_broker.set(false);
        self.note_progress();
        outcome
    }

    /// Notes that the connection holds `bytes` of its own from now until it closes.
    pub fn hold(&self, bytes: usize) {
        self.0.own_bytes.set(bytes);
    }

    /// Returns once the connection has stalled for too long.
    pub async fn stalled(&self) {
        while self.idle_for() < STALL_TIMEOUT {
            sleep(STALL_TIMEOUT.saturating_sub(self.idle_for())).await;
        }
    }

    fn idle_for(&self) -> Duration {
        if self.0.waits_for_broker.get() {
            Duration::ZERO
        } else {
            self.0.progressed_at.get().elapsed()
        }
    }
}

impl Default for HttpConnections {
    fn default() -> Self {
        Self { open: RefCell::default(), limit: MAX_CONNECTIONS.into() }
    }
}

impl HttpConnections {
    /// Spawns the task that `serve` makes, after closing another connection if there are too many.
    pub fn admit<F: Future<Output = ()> + 'static>(&self, serve: impl FnOnce(Activity) -> F) {
        let mut open = self.open.borrow_mut();
        open.retain(|(task, _)| !task.is_finished());
        if open.len() >= self.limit.get() {
            open.sort_by_key(|(_, activity)| activity.0.progressed_at.get());
            open.remove(0).0.abort();
        }
        let (waits_for_broker, own_bytes) = Default::default();
        let state = State { progressed_at: Instant::now().into(), waits_for_broker, own_bytes };
        let activity = Activity(Rc::new(state));
        open.push((spawn_local(serve(activity.clone())).abort_handle(), activity));
    }

    /// Waits until the connections hold less than `bytes` of their own. Meanwhile it closes those
    /// that hold any and have stalled.
    pub async fn make_room(&self, bytes: usize) {
        while self.own_bytes() >= bytes {
            for (task, activity) in self.open.borrow().iter() {
                let is_stalled = activity.idle_for() >= STALL_TIMEOUT_UNDER_PRESSURE;
                if is_stalled && activity.0.own_bytes.get() > 0 {
                    task.abort();
                }
            }
            sleep(RECHECK_EVERY).await;
        }
    }

    fn own_bytes(&self) -> usize {
        let open = self.open.borrow();
        let running = open.iter().filter(|(task, _)| !task.is_finished());
        running.map(|(_, activity)| activity.0.own_bytes.get()).sum()
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_closed_for_its_clients_delay_and_not_for_the_brokers() {
    let connections = HttpConnections::default();
    let was_served = Rc::new(Cell::new(false));
    let served = was_served.clone();
    let serve = |activity: Activity| async move {
        activity.hold(10);
        tokio::select! {
            () = activity.wait_for_broker(sleep(3 * STALL_TIMEOUT)) => served.set(true),
            () = activity.stalled() => {}
        }
        std::future::pending::<()>().await;
    };
    let making_room = async {
        connections.admit(serve);
        sleep(RECHECK_EVERY).await;
        connections.make_room(10).await;
    };
    tokio::task::LocalSet::new().run_until(making_room).await;
    assert!(was_served.get());
}
