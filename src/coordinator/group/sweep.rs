//! The search through all of a coordinator's groups for offsets that have expired or lost their
//! topic, and for groups that are left with nothing. It goes in short steps, between requests.

use super::decisions;
use super::groups::Groups;
use super::state::is_due_for_renewal;
use super::table::{GroupSummary, GroupTable, Part};
use crate::coordinator::{CoordinatorContext, PAGE_ROWS};

/// Acting on a group takes about as long as passing this many rows.
const ROWS_FOR_ACTING: usize = 16;

#[derive(Default)]
pub struct Sweep {
    /// The search for expired offsets, while one is under way.
    expiry: Option<Search>,
    /// The search for orphans. It goes round and round, for as long as there are any.
    orphans: Search,
}

/// How far a search has come.
#[derive(Default)]
struct Search {
    /// The last group that it has passed.
    after: Option<String>,
    /// A group that is too wide for one step, and the part of it that comes next.
    unfinished: Option<(String, Part)>,
}

impl Sweep {
    /// Starts a search for expired offsets, unless the last is still under way.
    pub fn start_expiry(&mut self) {
        self.expiry.get_or_insert_default();
    }

    pub fn has_work(&self, groups: &Groups) -> bool {
        self.expiry.is_some() || groups.table.topics.has_orphans()
    }

    pub fn step(&mut self, cx: CoordinatorContext<'_>, groups: &mut Groups) {
        if groups.table.topics.has_orphans() {
            for (id, part) in self.orphans.advance(&groups.table, |found| found.has_orphans) {
                groups.update(cx, &id, |group, cx| group.offsets.delete_orphans(cx, part));
            }
        } else if let Some(search) = &mut self.expiry {
            let is_due = |found: &GroupSummary<'_>| {
                let may_renew = found.oldest.is_some_and(|time| is_due_for_renewal(cx, time));
                may_have_expired(cx, found) || (may_renew && groups.is_live(&found.id))
            };
            for (id, part) in search.advance(&groups.table, is_due) {
                groups.update(cx, &id, |group, cx| group.expire_offsets(cx, part));
                if groups.read(&id, |group| group.is_unused(&groups.table, &id)) == Some(true) {
                    groups.remove(cx, &id, decisions::removed_group);
                }
            }
            self.expiry.take_if(|search| search.after.is_none() && search.unfinished.is_none());
        }
    }
}

impl Search {
    /// The offsets for one step to act on, among the groups that pass `test`.
    fn advance(
        &mut self,
        table: &GroupTable,
        test: impl Fn(&GroupSummary<'_>) -> bool,
    ) -> Vec<(String, Part)> {
        let mut selected = Vec::from_iter(self.unfinished.take());
        if selected.is_empty() {
            self.after = table.walk(self.after.as_deref(), PAGE_ROWS, |found| {
                if !test(found) {
                    return 0;
                }
                selected.push((found.id.clone(), Part::FIRST));
                // A group with more than one part ends the walk, so only the last can have a rest.
                ROWS_FOR_ACTING + found.offsets * (PAGE_ROWS / Part::FIRST.offsets)
            });
        }
        let rest = |(id, part): &(String, Part)| Some((id.clone(), table.part_after(id, *part)?));
        self.unfinished = selected.last().and_then(rest);
        selected
    }
}

/// False if the group has offsets, and they are all too young to expire under any rule.
pub fn may_have_expired(cx: CoordinatorContext<'_>, group: &GroupSummary<'_>) -> bool {
    let is_old = |time| cx.expiry.age_ms(time) >= cx.config.groups.retention_ms;
    group.has_own_expiry || group.oldest.is_none_or(is_old)
}
