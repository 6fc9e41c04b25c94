//! All of one coordinator's transactional ids, packed, and how they are loaded.

use std::collections::BTreeMap;

use super::state::{Transaction, decode_record};
use crate::coordinator::PAGE_ROWS;
use crate::coordinator::claims::Claims;
use crate::coordinator::packed::PackedMap;
use crate::kafka::protocol::DecodeError;

/// Every id has a row here. The row of one with an open transaction is out of date.
#[derive(Default)]
pub struct IdTable {
    rows: PackedMap,
    count: usize,
    pub claims: Claims,
}

/// Collects the latest value of each id. Nothing else counts, so compaction changes nothing here.
#[derive(Default)]
pub struct TransactionLoader {
    pub(super) ids: IdTable,
    pub(super) open: BTreeMap<String, Transaction>,
}

impl IdTable {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn footprint(&self) -> usize {
        self.rows.footprint() + self.claims.long_id_bytes()
    }

    pub fn get(&self, id: &str) -> Option<Transaction> {
        self.rows.get(id.as_bytes()).map(Transaction::unpack)
    }

    pub fn put(&mut self, id: &str, transaction: &Transaction) {
        if self.rows.insert(id.as_bytes(), transaction.pack()) {
            self.count += 1;
            self.claims.add_row(id);
        }
    }

    pub fn remove(&mut self, id: &str) {
        if self.rows.remove(id.as_bytes()).is_some() {
            self.count -= 1;
            self.claims.remove_row(id);
        }
    }

    /// Visits a page of the ids that follow `after`. `visit` returns how many rows its own work
    /// counts for. Returns the last id, if more may follow.
    pub fn walk(
        &self,
        after: Option<&str>,
        mut visit: impl FnMut(&str, Transaction) -> usize,
    ) -> Option<String> {
        let first = after.map_or(Vec::new(), |id| [id.as_bytes(), &[0]].concat());
        let mut rows = self.rows.rows_from(&first);
        let mut passed = 0;
        loop {
            let (key, value) = rows.next_row()?;
            let id = str::from_utf8(key).expect("each key is an id");
            passed += 1 + visit(id, Transaction::unpack(value));
            if passed >= PAGE_ROWS {
                return Some(id.into());
            }
        }
    }
}

impl TransactionLoader {
    /// Takes the next record of the log, and skips it if its key is of an unknown version.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), DecodeError> {
        let Some((id, transaction)) = decode_record(key, value)? else { return Ok(()) };
        self.open.remove(&id);
        let Some(transaction) = transaction else {
            self.ids.remove(&id);
            return Ok(());
        };
        self.ids.put(&id, &transaction);
        if transaction.is_open() {
            self.open.insert(id, transaction);
        }
        Ok(())
    }
}
