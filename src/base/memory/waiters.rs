//! The order in which those who wait for memory are served.

use std::collections::BTreeMap;

/// A queue in which no crowd can keep a newcomer waiting for long, and nobody waits for ever.
///
/// Waiters are put in classes by size, and each class gets an equal share of the bytes that are
/// served. So 16 waiters for 64 KiB go for each one that wants 1 MiB, however many of either there
/// are. Within a class, the oldest and the newest go alternately.
pub struct Waiters<T> {
    classes: BTreeMap<u32, Class<T>>,
    arrivals: u64,
    /// The `start` of the class that was served last.
    progress: u64,
}

struct Class<T> {
    /// Each waiter and its bytes, by its number of arrival.
    waiters: BTreeMap<u64, (T, usize)>,
    /// The queue's progress when the class was formed, plus the bytes that it has been served.
    start: u64,
    favours_newest: bool,
}

/// A waiter's place in its queue.
#[derive(Clone, Copy)]
pub struct Ticket {
    class: u32,
    arrival: u64,
}

impl<T> Waiters<T> {
    pub fn new() -> Self {
        Self { classes: BTreeMap::new(), arrivals: 0, progress: 0 }
    }

    pub fn push(&mut self, waiter: T, bytes: usize) -> Ticket {
        self.arrivals += 1;
        let ticket = Ticket { class: bytes.max(1).ilog(4), arrival: self.arrivals };
        let new = Class { waiters: BTreeMap::new(), start: self.progress, favours_newest: false };
        let class = self.classes.entry(ticket.class).or_insert(new);
        class.waiters.insert(ticket.arrival, (waiter, bytes));
        ticket
    }

    /// The waiter whose turn it is, and its bytes.
    pub fn next(&self) -> Option<(Ticket, &T, usize)> {
        let heads = self.classes.iter().filter_map(|(size, class)| {
            let mut waiters = class.waiters.iter();
            let head = if class.favours_newest { waiters.next_back() } else { waiters.next() };
            let (&arrival, (waiter, bytes)) = head?;
            Some((class.start + *bytes as u64, (Ticket { class: *size, arrival }, waiter, *bytes)))
        });
        heads.min_by_key(|(finish, _)| *finish).map(|(_, head)| head)
    }

    /// Takes out the waiter that [`Self::next`] has named, and moves the turn on.
    pub fn serve(&mut self, ticket: Ticket) -> Option<T> {
        let class = self.classes.get_mut(&ticket.class)?;
        class.start += class.waiters.get(&ticket.arrival)?.1 as u64;
        class.favours_newest ^= true;
        self.progress = self.progress.max(class.start);
        self.remove(ticket)
    }

    /// Takes out a waiter, unless it has been served already.
    pub fn remove(&mut self, ticket: Ticket) -> Option<T> {
        let class = self.classes.get_mut(&ticket.class)?;
        let (waiter, _) = class.waiters.remove(&ticket.arrival)?;
        if class.waiters.is_empty() {
            self.classes.remove(&ticket.class);
        }
        Some(waiter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waiters' indexes, in the order in which they are served.
    fn order(needs: &[usize]) -> Vec<usize> {
        let mut waiters = Waiters::new();
        for (index, bytes) in needs.iter().enumerate() {
            waiters.push(index, *bytes);
        }
        std::iter::from_fn(|| waiters.serve(waiters.next()?.0)).collect()
    }

    #[test]
    fn equal_waiters_are_served_from_both_ends() {
        assert_eq!(order(&[100; 5]), [0, 4, 1, 3, 2]);
    }

    #[test]
    fn small_waiters_go_first_until_they_have_had_as_much_as_a_large_one_wants() {
        let order = order(&[&[1600][..], &[100; 99]].concat());
        assert_eq!(order.iter().position(|index| *index == 0), Some(16));
    }
}
