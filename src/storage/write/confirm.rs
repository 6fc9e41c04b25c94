//! Telling the journal how far each partition has become durable. See [`Confirmation`].

use crate::base::Timestamp;
use crate::storage::journal::{Confirmation, Confirmed, FrameBuilder};
use crate::storage::{Partition, Store};

impl Store {
    /// Lists the partitions that have moved on since the last confirmation, for the next frame.
    pub(super) fn prepare_confirmation(&self) {
        if self.confirmation.borrow().is_some() {
            return;
        }
        let partitions =
            Vec::from_iter(self.partitions.borrow().values().filter_map(|it| confirm(it)));
        if !partitions.is_empty() {
            let frames = self.journal.take_unconfirmed();
            self.confirmation.replace(Some(Confirmation { frames, partitions }));
            self.due.commit.notify_one();
        }
    }

    pub(super) fn confirmation_frame(&self, room: usize, now: Timestamp) -> Option<FrameBuilder> {
        let mut confirmation = self.confirmation.take()?;
        self.confirmation.replace(confirmation.split_off(room));
        Some(self.journal.confirmation_frame(now, &confirmation))
    }
}

fn confirm(partition: &Partition) -> Option<Confirmed> {
    let marks = &partition.log.borrow().marks;
    let durable = marks.durable.offset;
    let has_more = marks.has_stranded() && partition.check_unfenced().is_ok();
    let has_moved = partition.confirmed.replace(durable) < durable;
    (has_moved || has_more).then_some(Confirmed { partition: partition.id, durable, has_more })
}
