//! The search through all of a coordinator's groups for offsets that have expired or lost their
//! topic, and for groups that are left with nothing. It goes in short steps, between requests.

use super::decisions;
use super::groups::Groups;
use super::state::Group;
use super::table::GroupSummary;
use crate::coordinator::{CoordinatorContext, PAGE_ROWS};

/// Acting on a group takes about as long as passing this many rows.
const ROWS_FOR_ACTING: usize = 16;

#[derive(Default)]
pub struct Sweep {
    /// Whether a search for expired offsets is under way.
    is_expiring: bool,
    /// The last group that this search has passed.
    expired_until: Option<String>,
    /// The last group that the search for orphans has passed. That one goes round and round, for as
    /// long as there are any.
    orphans_until: Option<String>,
}

impl Sweep {
    /// Starts a search for expired offsets, unless the last is still under way.
    pub fn start_expiry(&mut self) {
        self.is_expiring = true;
    }

    pub fn has_work(&self, groups: &Groups) -> bool {
        self.is_expiring || groups.table.topics.has_orphans()
    }

    pub fn step(&mut self, cx: CoordinatorContext<'_>, groups: &mut Groups) {
        if groups.table.topics.has_orphans() {
            for id in select(groups, &mut self.orphans_until, |found| found.has_orphans) {
                groups.update(cx, &id, |group, cx| group.offsets.delete_orphans(cx));
            }
        } else if self.is_expiring {
            let is_due =
                |found: &GroupSummary<'_>| may_have_expired(cx, found) || groups.is_live(&found.id);
            for id in select(groups, &mut self.expired_until, is_due) {
                groups.update(cx, &id, Group::expire_offsets);
                if groups.read(&id, |group| group.is_unused(&groups.table, &id)) == Some(true) {
                    groups.remove(cx, &id, decisions::removed_group);
                }
            }
            self.is_expiring = self.expired_until.is_some();
        }
    }
}

/// False if the group has offsets, and they are all too young to expire under any rule.
pub fn may_have_expired(cx: CoordinatorContext<'_>, group: &GroupSummary<'_>) -> bool {
    let is_old = |time| cx.expiry.age_ms(time) >= cx.config.groups.retention_ms;
    group.has_own_expiry || group.oldest.is_none_or(is_old)
}

/// Those of the next groups after `position` that pass `test`. It moves `position` past them.
fn select(
    groups: &Groups,
    position: &mut Option<String>,
    test: impl Fn(&GroupSummary<'_>) -> bool,
) -> Vec<String> {
    let mut selected = Vec::new();
    *position = groups.table.walk(position.as_deref(), PAGE_ROWS, |found| {
        if !test(found) {
            return 0;
        }
        selected.push(found.id.clone());
        ROWS_FOR_ACTING + 3 * found.offsets
    });
    selected
}
