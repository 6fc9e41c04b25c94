//! How the shards' uses of memory borrow from the process's one budget.
//!
//! A use may have a fixed share of whatever the other uses leave: its *allowance*. So a use that is
//! alone can have much of the budget, and some is left over however many are busy. Network switches
//! share their buffers in this way, and call it dynamic thresholds.
//!
//! A shard may always have an equal part of a use's allowance, and may borrow what the other shards
//! leave of it. For example, take 900 MiB, three shards, and a share of a third for requests:
//!
//! | The other uses have | The allowance | Other shards' requests have | This shard's limit |
//! |---|---|---|---|
//! | 0 | 300 | 0 | 300 |
//! | 450 | 150 | 40 | 110 |
//! | 450 | 150 | 140 | 50, its equal part |
//!
//! Each shard counts its own bytes exactly, and *publishes* the count to the pool only when that has
//! moved by a coarse step. Under a steady load, the pool's counters are therefore only read. A lock
//! is taken only while someone waits.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicIsize, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::oneshot;

use super::waiters::{Ticket, Waiters};

/// A use's allowance is never less than the whole budget divided by this.
const FLOOR_DIVISOR: usize = 64;
/// The step is a shard's share divided by this. All shards' unpublished bytes of a use are then
/// less than its floor, so a use that holds nothing always has room. Those of all uses
/// together are less than a tenth of the budget.
const STEP_DIVISOR: usize = 3 * FLOOR_DIVISOR;
/// Reservations up to this size are *small*, and do not wait for large ones.
pub const SMALL_BYTES: usize = 128 << 10;
/// A shard's small reservations may always have its share divided by this.
const SMALL_FLOOR_DIVISOR: usize = 32;
/// The size by which a wait for [room](Budget::room) takes its place among reservations.
const ROOM_BYTES: usize = 16 << 10;

/// The process's budget, and what the shards have published of their use of it.
pub struct Pool {
    pub bytes: usize,
    pub shards: usize,
    /// Concurrent updates can take a published total below zero for a moment.
    used: AtomicIsize,
    uses: Vec<Use>,
}

/// How much of the budget a use may have.
#[derive(Clone, Copy)]
pub struct Share {
    /// The allowance, in percent of what the other uses leave.
    pub percent: usize,
    /// A ceiling on each shard's limit, which keeps a cache from growing only because it can.
    pub shard_bytes: usize,
}

/// One use, on all shards together.
struct Use {
    share: Share,
    used: AtomicIsize,
    waiter_count: AtomicUsize,
    /// The budgets that have waiters, in the order of their turns. It has a cache line of its own.
    queues: Box<Mutex<Vec<Queue>>>,
}

/// Those who wait for one shard's part of a use.
struct Queue {
    budget: Arc<Budget>,
    waiters: Waiters<Waiter>,
    /// How many are still waiting, or have been served and have yet to notice.
    count: usize,
    /// Whether a waiter for room has been woken and has yet to run. Nobody else is served until
    /// then, since it is about to use the room.
    is_paused: bool,
}

enum Waiter {
    Reservation(oneshot::Sender<Charge>),
    Room(oneshot::Sender<()>),
}

impl Pool {
    pub fn new(bytes: usize, shards: usize, shares: impl Iterator<Item = Share>) -> Arc<Self> {
        let new_use =
            |share| Use { share, used: 0.into(), waiter_count: 0.into(), queues: Box::default() };
        Arc::new(Self { bytes, shards, used: 0.into(), uses: shares.map(new_use).collect() })
    }

    /// Makes one shard's budget for the use whose share had this `index`.
    pub fn budget(self: &Arc<Self>, index: usize) -> Arc<Budget> {
        let share = self.bytes / self.shards;
        Arc::new_cyclic(|this| Budget {
            this: this.clone(),
            pool: self.clone(),
            index,
            step: (share / STEP_DIVISOR).max(1),
            small_floor: share / SMALL_FLOOR_DIVISOR,
            used: 0.into(),
            used_by_large: 0.into(),
            published: 0.into(),
        })
    }

    /// Serves the waiters of every use, after the pool has got memory back.
    fn serve_waiters(&self) {
        self.uses.iter().filter(|each| each.is_wanted()).for_each(Use::serve_waiters);
    }
}

impl Use {
    fn is_wanted(&self) -> bool {
        self.waiter_count.load(SeqCst) > 0
    }

    fn queues(&self) -> MutexGuard<'_, Vec<Queue>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves waiters for as long as there is memory for one, taking the shards in turn.
    fn serve_waiters(&self) {
        loop {
            let mut queues = self.queues();
            let due = |(at, queue): (usize, &Queue)| Some((at, queue.due()?));
            let Some((at, (ticket, bytes))) = queues.iter().enumerate().find_map(due) else {
                return;
            };
            queues[at..].rotate_left(1);
            let queue = queues.last_mut().expect("it has just been moved there");
            match queue.waiters.serve(ticket).expect("its turn has come") {
                Waiter::Room(sender) => {
                    queue.is_paused = true;
                    let _ = sender.send(());
                }
                Waiter::Reservation(sender) => {
                    let budget = queue.budget.clone();
                    budget.count(0, bytes);
                    // A charge that nobody takes serves waiters as it is dropped.
                    drop(queues);
                    let _ = sender.send(Charge { budget, bytes });
                }
            }
        }
    }
}

impl Queue {
    /// The next waiter and its bytes, if it can be served now.
    fn due(&self) -> Option<(Ticket, usize)> {
        let budget = &self.budget;
        let (ticket, waiter, bytes) = self.waiters.next().filter(|_| !self.is_paused)?;
        let is_due = match waiter {
            Waiter::Room(_) => budget.has_room(),
            Waiter::Reservation(_) => budget.fits(bytes) || budget.is_within_allowance(),
        };
        is_due.then_some((ticket, bytes))
    }
}

/// One shard's part of one use of memory. It may be used from any thread.
///
/// Its alignment keeps two shards' counters out of one cache line.
#[repr(align(128))]
pub struct Budget {
    this: Weak<Self>,
    pool: Arc<Pool>,
    /// The index of the use in the pool.
    index: usize,
    step: usize,
    small_floor: usize,
    used: AtomicUsize,
    /// The part of `used` that is in charges of more than [`SMALL_BYTES`].
    used_by_large: AtomicUsize,
    /// What the pool takes `used` to be.
    published: AtomicUsize,
}

impl Budget {
    /// How much this shard may have now. It changes as others take and give back, but not with this
    /// shard's own use.
    pub fn limit(&self) -> usize {
        let (allowance, elsewhere) = self.allowance_and_use_elsewhere();
        // Each shard could otherwise take one huge item on the strength of its equal part.
        if elsewhere > allowance + self.pool.bytes / 8 {
            return 0;
        }
        let ceiling = self.whole_use().share.shard_bytes;
        let left = allowance.saturating_sub(elsewhere);
        // Every request and every append asks, and this usually spares them the division.
        if left >= ceiling || left.saturating_mul(self.pool.shards) >= allowance {
            return left.min(ceiling);
        }
        (allowance / self.pool.shards).min(ceiling)
    }

    pub fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    pub fn has_room(&self) -> bool {
        self.used() < self.limit()
    }

    /// Whether `bytes` more would leave half of the limit free. Work that only saves time, or that
    /// a client could draw out, keeps to that half.
    pub fn can_spare(&self, bytes: usize) -> bool {
        self.used() + bytes <= self.limit() / 2
    }

    /// Whether anyone waits for this use, on any shard.
    pub fn is_wanted(&self) -> bool {
        self.whole_use().is_wanted()
    }

    /// Waits until less than the limit is in use. Waiters are woken one at a time, so each sees what
    /// the one before has charged. Poll the future until it ends, or drop it.
    pub async fn room(&self) {
        if !self.has_room() {
            Box::pin(self.wait_for_room()).await;
        }
    }

    /// Waits until `bytes` may be taken, and counts them. It is safe to drop the future.
    ///
    /// Bytes that do not fit are admitted as soon as the whole use is within its allowance. So the
    /// allowance is exceeded by one reservation in the whole process, and none is too large.
    pub async fn reserve(self: &Arc<Self>, bytes: usize) -> Charge {
        match self.try_reserve(bytes) {
            Some(charge) => charge,
            None => Box::pin(self.wait_for_reservation(bytes)).await,
        }
    }

    /// Counts `bytes` if they fit the limit. A large amount does not pass those who wait.
    pub fn try_reserve(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        let may_pass = bytes <= SMALL_BYTES || !self.is_wanted();
        (may_pass && self.fits(bytes)).then(|| self.charge(bytes))
    }

    /// Counts `bytes`, whether or not there is room for them.
    pub fn charge(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.grow(bytes);
        charge
    }

    fn whole_use(&self) -> &Use {
        &self.pool.uses[self.index]
    }

    /// The use's allowance, and how much of it the other shards have.
    fn allowance_and_use_elsewhere(&self) -> (usize, usize) {
        let Use { share, used, .. } = self.whole_use();
        let used = used.load(SeqCst);
        let other_uses = (self.pool.used.load(SeqCst) - used).max(0) as usize;
        let allowance = self.pool.bytes.saturating_sub(other_uses) / 100 * share.percent;
        let elsewhere = (used.max(0) as usize).saturating_sub(self.published.load(SeqCst));
        (allowance.max(self.pool.bytes / FLOOR_DIVISOR), elsewhere)
    }

    fn is_within_allowance(&self) -> bool {
        let (allowance, elsewhere) = self.allowance_and_use_elsewhere();
        elsewhere + self.used() < allowance
    }

    fn fits(&self, bytes: usize) -> bool {
        let after = self.used() + bytes;
        let small_after = || after.saturating_sub(self.used_by_large.load(SeqCst));
        (bytes <= SMALL_BYTES && small_after() <= self.small_floor) || after <= self.limit()
    }

    /// Counts a charge's change from `old` bytes to `new`. Returns whether the pool has got memory
    /// back.
    fn count(&self, old: usize, new: usize) -> bool {
        self.used.fetch_add(new.wrapping_sub(old), SeqCst);
        let if_large = |bytes| if bytes > SMALL_BYTES { bytes } else { 0 };
        if if_large(old) != if_large(new) {
            self.used_by_large.fetch_add(if_large(new).wrapping_sub(if_large(old)), SeqCst);
        }
        // A waiter on another shard must hear of every byte, or this shard's would always go first.
        self.publish(if self.is_wanted() { 1 } else { self.step })
    }

    /// Tells the pool of `used`, if that has moved by `step`. Returns whether it had fallen.
    fn publish(&self, step: usize) -> bool {
        let mut has_fallen = false;
        loop {
            let published = self.published.load(SeqCst);
            let used = self.used();
            if used.abs_diff(published) < step {
                return has_fallen;
            }
            if self.published.compare_exchange(published, used, SeqCst, SeqCst).is_ok() {
                let change = used as isize - published as isize;
                self.whole_use().used.fetch_add(change, SeqCst);
                self.pool.used.fetch_add(change, SeqCst);
                has_fallen |= change < 0;
            }
        }
    }

    async fn wait_for_room(&self) {
        loop {
            let (sender, woken) = oneshot::channel();
            let _place = self.enqueue(Waiter::Room(sender), ROOM_BYTES);
            let _ = woken.await;
            if self.has_room() {
                return;
            }
        }
    }

    async fn wait_for_reservation(&self, bytes: usize) -> Charge {
        let (sender, charge) = oneshot::channel();
        let _place = self.enqueue(Waiter::Reservation(sender), bytes);
        charge.await.expect("a waiter stays in its queue for as long as it has its place")
    }

    fn enqueue(&self, waiter: Waiter, bytes: usize) -> Place<'_> {
        let whole_use = self.whole_use();
        let mut queues = whole_use.queues();
        let at = self.find_queue(&queues).unwrap_or_else(|| {
            let budget = self.this.upgrade().expect("a budget is always in an Arc");
            queues.push(Queue { budget, waiters: Waiters::new(), count: 0, is_paused: false });
            queues.len() - 1
        });
        let is_for_room = matches!(waiter, Waiter::Room(_));
        let ticket = queues[at].waiters.push(waiter, bytes);
        queues[at].count += 1;
        whole_use.waiter_count.fetch_add(1, SeqCst);
        drop(queues);
        // Memory may have been given back before the waiter could be seen.
        whole_use.serve_waiters();
        Place { budget: self, ticket, is_for_room }
    }

    fn find_queue(&self, queues: &[Queue]) -> Option<usize> {
        queues.iter().position(|queue| std::ptr::eq(&*queue.budget, self))
    }
}

/// A waiter's place in its queue. Dropping it leaves the queue.
struct Place<'a> {
    budget: &'a Budget,
    ticket: Ticket,
    is_for_room: bool,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let whole_use = self.budget.whole_use();
        let mut queues = whole_use.queues();
        let at = self.budget.find_queue(&queues).expect("a queue stays while it has places");
        let queue = &mut queues[at];
        let was_served = queue.waiters.remove(self.ticket).is_none();
        if was_served && self.is_for_room {
            queue.is_paused = false;
        }
        queue.count -= 1;
        if queue.count == 0 {
            queues.remove(at);
        }
        whole_use.waiter_count.fetch_sub(1, SeqCst);
        drop(queues);
        whole_use.serve_waiters();
    }
}

/// Memory that counts against a budget until this is dropped, on any thread.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn grow(&mut self, bytes: usize) {
        self.resize(self.bytes + bytes);
    }

    pub fn shrink(&mut self, bytes: usize) {
        self.resize(self.bytes - bytes);
    }

    pub fn resize(&mut self, bytes: usize) {
        let old = std::mem::replace(&mut self.bytes, bytes);
        if old == bytes {
            return;
        }
        if self.budget.count(old, bytes) {
            self.budget.pool.serve_waiters();
        } else if bytes < old && self.budget.is_wanted() {
            // The pool had never heard of these bytes, but they have kept this shard's waiters out.
            self.budget.whole_use().serve_waiters();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}
