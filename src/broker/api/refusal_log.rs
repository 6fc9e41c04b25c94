//! The log of refused requests, and of the connections that the broker has closed.
//!
//! A refused client often retries without pause. So in each minute a client's refusal is written
//! once, and its repeats are counted and reported when the minute ends. The further limits are
//! nested, so that a client which is refused in ever new ways uses up only its own share. Only the
//! lines that were written are remembered, so those limits bound the memory too.
//!
//! A request that succeeds never comes here.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::caller::Caller;
use crate::kafka::protocol::{ErrorCode, Refusal};

const WINDOW: Duration = Duration::from_secs(60);
/// The most lines in a window for one client id of one principal at one address.
const MAX_LINES_OF_CLIENT: usize = 20;
/// The same for all client ids together, since a client can make up a new one for each request.
const MAX_LINES_OF_PRINCIPAL: usize = 100;
const MAX_LINES: usize = 1000;
/// A name or a reason can quote a request, and is cut to this length.
const MAX_TEXT_BYTES: usize = 1024;

/// All shards share one, since a client that reconnects may come to any of them.
#[derive(Default)]
pub struct RefusalLog(Mutex<Window>);

#[derive(Default)]
struct Window {
    /// The lines that have been written, oldest first.
    lines: BTreeMap<IpAddr, Vec<Line>>,
    line_count: usize,
    /// The refusals that came after [`MAX_LINES`], and that no line stands for.
    overflow: u64,
}

#[derive(Clone)]
struct Line {
    caller: Caller,
    event: Event,
    why: String,
    /// How many later refusals this line stands for.
    left_out: u64,
}

#[derive(Clone, PartialEq)]
enum Event {
    Refused { request: &'static str, error: ErrorCode, name: Option<String> },
    Closed { port: u16 },
}

impl RefusalLog {
    /// Logs that `request` was refused, or the part of it that is about `name`.
    pub(super) fn refused(
        self: &Arc<Self>,
        caller: Caller,
        request: &'static str,
        name: Option<&str>,
        Refusal(error, why): &Refusal,
    ) {
        let event = Event::Refused { request, error: *error, name: name.map(shortened) };
        self.add(Line { caller, event, why: shortened(why), left_out: 0 });
    }

    /// Logs why the broker has closed the connection from `address`.
    pub fn closed(self: &Arc<Self>, caller: Caller, address: SocketAddr, why: impl Display) {
        let event = Event::Closed { port: address.port() };
        self.add(Line { caller, event, why: shortened(&why.to_string()), left_out: 0 });
    }

    fn add(self: &Arc<Self>, line: Line) {
        let mut window = self.window();
        let is_first = window.line_count == 0;
        let is_admitted = window.admit(&line);
        drop(window);
        if is_admitted {
            line.write();
        }
        if is_first {
            let log = Arc::downgrade(self);
            tokio::spawn(async move {
                tokio::time::sleep(WINDOW).await;
                log.upgrade().inspect(|log| log.end_window());
            });
        }
    }

    fn end_window(&self) {
        let Window { lines, overflow, .. } = std::mem::take(&mut *self.window());
        lines.values().flatten().filter(|line| line.left_out > 0).for_each(Line::write);
        if overflow > 0 {
            tracing::warn!(left_out = overflow, "left out the refusals of further clients");
        }
    }

    fn window(&self) -> MutexGuard<'_, Window> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for RefusalLog {
    fn drop(&mut self) {
        self.end_window();
    }
}

impl Window {
    /// Returns whether `new` is to be written. If it is not, it is counted with the line that is
    /// most like it.
    fn admit(&mut self, new: &Line) -> bool {
        let address = new.caller.address;
        let lines = self.lines.get_mut(&address).map_or(&mut [][..], Vec::as_mut_slice);
        let of_principal = |line: &Line| line.caller.principal == new.caller.principal;
        let of_client = |line: &Line| line.caller == new.caller;
        // The index of the line that has used up the limit, if one has.
        let last_allowed = |counts: &dyn Fn(&Line) -> bool, limit: usize| {
            (0..lines.len()).filter(|&index| counts(&lines[index])).nth(limit - 1)
        };
        let similar = last_allowed(&|line| of_client(line) && new.repeats(line), 1)
            .or_else(|| last_allowed(&of_client, MAX_LINES_OF_CLIENT))
            .or_else(|| last_allowed(&of_principal, MAX_LINES_OF_PRINCIPAL));
        if let Some(index) = similar {
            lines[index].left_out += 1;
            return false;
        }
        if self.line_count == MAX_LINES {
            self.overflow += 1;
            return false;
        }
        self.lines.entry(address).or_default().push(new.clone());
        self.line_count += 1;
        true
    }
}

impl Line {
    /// A request's reason does not count, since it may quote a size or an offset. Nor does a
    /// connection's port.
    fn repeats(&self, earlier: &Self) -> bool {
        match (&self.event, &earlier.event) {
            (Event::Closed { .. }, Event::Closed { .. }) => self.why == earlier.why,
            (event, earlier) => event == earlier,
        }
    }

    /// Writes the line itself or, once it stands for others, their number.
    fn write(&self) {
        let Self { caller, event, why, left_out } = self;
        let (what, request, error, name) = match event {
            Event::Refused { request, error, name } => (
                "refused a request".into(),
                Some(*request),
                Some(error.to_string()),
                name.as_deref(),
            ),
            Event::Closed { port } => {
                let address = SocketAddr::new(caller.address, *port);
                (format!("closed the connection from {address}"), None, None, None)
            }
        };
        let left_out = Some(*left_out).filter(|count| *count > 0);
        let prefix = if left_out.is_some() { "left out more like this: " } else { "" };
        // The daemon's own limit on warnings lets this target pass.
        tracing::warn!(
            target: "refusals",
            error,
            name,
            request,
            principal = caller.principal(),
            address = %caller.address,
            client_id = caller.client_id,
            left_out,
            "{prefix}{what}: {why}"
        );
    }
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into()
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::base::clock::in_simulated_time;
    use crate::security::Principal;

    fn line(host: u32, user: &str, client: impl ToString, topic: impl ToString) -> Line {
        let caller = Caller {
            principal: Some(Principal::new(user)),
            address: Ipv4Addr::from_bits(host).into(),
            client_id: Some(client.to_string()),
        };
        let name = Some(topic.to_string());
        let event = Event::Refused { request: "Produce", error: ErrorCode::INVALID_RECORD, name };
        Line { caller, event, why: String::new(), left_out: 0 }
    }

    #[test]
    fn each_kind_of_flood_uses_up_only_its_own_share_and_all_of_it_is_counted() {
        let mut window = Window::default();
        let mut flood =
            |make: fn(u32) -> Line| (0..2000).filter(|&n| window.admit(&make(n))).count();
        assert_eq!(flood(|_| line(0, "a", "repeats", "t")), 1);
        assert_eq!(flood(|n| line(0, "a", "varies its topic", n)), MAX_LINES_OF_CLIENT);
        assert_eq!(flood(|n| line(0, "b", n, "t")), MAX_LINES_OF_PRINCIPAL);
        assert_eq!(flood(|_| line(0, "a", "comes last", "t")), 1);
        assert_eq!(flood(|_| line(1, "b", "is elsewhere", "t")), 1);
        flood(|n| line(2 + n, "c", "is everywhere", "t"));

        let lines = || window.lines.values().flatten();
        assert_eq!(lines().count(), MAX_LINES);
        assert_eq!(lines().map(|line| 1 + line.left_out).sum::<u64>() + window.overflow, 6 * 2000);
    }

    #[test]
    fn a_refusal_that_goes_on_is_written_again_in_the_next_window() {
        in_simulated_time(0, async {
            let log = Arc::<RefusalLog>::default();
            for _ in 0..2 {
                (0..3).for_each(|_| log.add(line(0, "a", "c", "t")));
                let left_out: u64 =
                    log.window().lines.values().flatten().map(|line| line.left_out).sum();
                assert_eq!(left_out, 2);
                tokio::time::sleep(WINDOW + Duration::from_secs(1)).await;
                assert!(log.window().lines.is_empty());
            }
        });
    }
}
