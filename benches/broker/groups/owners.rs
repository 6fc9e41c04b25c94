//! Which member reads each partition, by the members' own account.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::timeout;

use super::{MEMBERS, PARTITIONS};
use crate::Result;

const SHARE: usize = PARTITIONS as usize / MEMBERS;

pub struct Owners {
    by_partition: RefCell<Vec<Option<usize>>>,
    settled_at: Cell<Option<Instant>>,
    settled: Notify,
}

impl Owners {
    pub fn new() -> Self {
        let by_partition = RefCell::new(vec![None; PARTITIONS as usize]);
        Self { by_partition, settled_at: Cell::new(None), settled: Notify::new() }
    }

    /// Records that `member` now owns these partitions and no others. Two owners for one partition
    /// are an error.
    pub fn set(&self, member: usize, partitions: &[i32]) -> Result<()> {
        if self.settled_at().is_some() {
            return Ok(());
        }
        let mut owners = self.by_partition.borrow_mut();
        owners.iter_mut().for_each(|owner| *owner = owner.filter(|owner| *owner != member));
        for &index in partitions {
            if owners[index as usize].replace(member).is_some() {
                return Err(format!("partition {index} has two owners").into());
            }
        }
        let mut shares = [0; MEMBERS];
        owners.iter().flatten().for_each(|&owner| shares[owner] += 1);
        if shares == [SHARE; MEMBERS] {
            self.settled_at.set(Some(Instant::now()));
            self.settled.notify_waiters();
        }
        Ok(())
    }

    /// When every member first had an equal share.
    pub fn settled_at(&self) -> Option<Instant> {
        self.settled_at.get()
    }

    /// Waits until the group has settled, or for `span` at most. Returns whether it has.
    pub async fn settle_within(&self, span: Duration) -> bool {
        self.settled_at().is_some() || timeout(span, self.settled.notified()).await.is_ok()
    }
}
