//! One coordinator's groups, live and idle. Every event on a group passes through here, to have the
//! group unpacked if it is idle, and afterwards counted, scheduled, and packed if it is idle again.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::context::GroupContext;
use super::idle::IdleGroup;
use super::limits::GROUP_BYTES;
use super::offsets;
use super::report::{ConsumersReport, GroupReport};
use super::state::Group;
use super::table::{GroupSummary, GroupTable};
use crate::base::Timestamp;
use crate::coordinator::lag::LastFindings;
use crate::coordinator::timers::Timers;
use crate::coordinator::{CoordinatorContext, Headroom, MemoryUse, Outbox};

pub struct Groups {
    pub outbox: Outbox,
    /// Every group has a row here, but a live one's is out of date.
    pub table: GroupTable,
    /// A group is woken at its earliest deadline even if that has been put off since, so a
    /// heartbeat does not have to move a timer.
    pub timers: Timers,
    /// The groups that have members, offsets in an open transaction, or a consumer that is being
    /// measured.
    live: BTreeMap<Arc<str>, Box<LiveGroup>>,
    /// The number of all groups, and the memory of the live ones.
    usage: MemoryUse,
    loaded: Timestamp,
    rng: fastrand::Rng,
}

struct LiveGroup {
    id: Arc<str>,
    group: Group,
    last_findings: Arc<LastFindings>,
    /// What it has added to [`Groups::usage`].
    bytes: usize,
    measuring: usize,
}

impl Groups {
    pub fn new(cx: CoordinatorContext<'_>, table: GroupTable, rng: fastrand::Rng) -> Self {
        let mut usage = MemoryUse::default();
        table.walk(None, usize::MAX, |_| {
            usage.count += 1;
            0
        });
        let timers = Timers::new(cx.now, cx.config.groups.retention_check_interval);
        let (outbox, live) = Default::default();
        Self { outbox, table, timers, live, usage, loaded: cx.time, rng }
    }

    pub fn usage(&self) -> MemoryUse {
        MemoryUse { bytes: self.usage.bytes + self.table.footprint(), ..self.usage }
    }

    pub fn contains(&self, id: &str) -> bool {
        self.is_live(id) || self.table.group(id).is_some()
    }

    pub fn is_live(&self, id: &str) -> bool {
        self.live.contains_key(id)
    }

    pub fn live_ids(&self) -> Vec<Arc<str>> {
        self.live.keys().cloned().collect()
    }

    /// Looks at a group, if it exists.
    pub fn read<T>(&self, id: &str, look: impl FnOnce(&Group) -> T) -> Option<T> {
        match self.live.get(id) {
            Some(live) => Some(look(&live.group)),
            None => Some(look(&self.unpack(self.table.group(id)?))),
        }
    }

    /// Like [`Self::read`], for a group that a walk over the table has come to.
    pub fn read_found<T>(&self, found: &GroupSummary<'_>, look: impl FnOnce(&Group) -> T) -> T {
        match self.live.get(&*found.id) {
            Some(live) => look(&live.group),
            None => look(&self.unpack(found.idle())),
        }
    }

    /// The report names each partition's owner only if asked to.
    pub fn report(
        &self,
        cx: CoordinatorContext<'_>,
        id: &str,
        group: &Group,
        with_owners: bool,
    ) -> GroupReport {
        let Group { members, offsets, pace, rebalances, .. } = group;
        let last_findings = self.live.get(id).map(|live| live.last_findings.clone());
        GroupReport {
            group: id.into(),
            rebalances: *rebalances,
            offsets: offsets::reports(&self.table, id, cx.time),
            owners: if with_owners { group.owners(cx.catalog) } else { BTreeMap::new() },
            lost_records: offsets.lost_records.clone(),
            consumers: ConsumersReport {
                members: members.reports(cx.catalog),
                has_only_offsets: members.has_only_offsets(),
                rebalancing: members.rebalancing_since().map(|since| cx.time.duration_since(since)),
                started: cx.time.duration_since(pace.started()),
                commit_interval: pace.commit_interval(),
                lag_threshold: cx.config.groups.lag_threshold,
                last_findings: last_findings.unwrap_or_default(),
            },
        }
    }

    /// Runs one event on a group. A group that does not exist acts as an empty one, and is kept only
    /// if the event leaves it with a member or an offset.
    pub fn update<T>(
        &mut self,
        mut coordinator: CoordinatorContext<'_>,
        id: &str,
        event: impl FnOnce(&mut Group, &mut GroupContext<'_>) -> T,
    ) -> T {
        let mut unpacked = None;
        let mut is_new = false;
        if !self.is_live(id) {
            let idle = self.table.group(id);
            is_new = idle.is_none();
            unpacked = Some(self.unpack(idle.unwrap_or_default()));
        }
        let live = self.live.get_mut(id).map(|live| &mut live.group);
        let group = live.or(unpacked.as_mut()).expect("it is live, or has been unpacked");

        let headroom = self.table.claims.narrow(coordinator.headroom, id, coordinator.client);
        let is_refused = is_new && !headroom.allows_new_id;
        coordinator.headroom = if is_refused { Headroom::default() } else { headroom };
        self.outbox.allow_split();
        let mut cx = GroupContext {
            coordinator,
            group_id: id,
            table: &mut self.table,
            outbox: &mut self.outbox,
            rng: &mut self.rng,
            wake_by: None,
            members_changed: false,
            rebalances: 0,
        };
        let members_before = group.members.count();
        let outcome = event(group, &mut cx);
        let GroupContext { wake_by, rebalances, .. } = cx;
        if is_new {
            if group.is_unused(&self.table, id) {
                return outcome;
            }
            self.usage.count += 1;
            self.table.claims.note_creation(coordinator.client);
        }

        group.rebalances += rebalances;
        let members = group.members.count();
        if is_new || rebalances > 0 || members != members_before {
            group.pace.start(coordinator.time);
        }
        if members == 0 && members_before > 0 {
            group.throughput = Default::default();
        }
        if let Some(idle) = group.to_idle() {
            self.table.set_group(id, &idle);
            self.drop_live(id);
            return outcome;
        }
        if let Some(group) = unpacked {
            self.table.set_group(id, &IdleGroup::default());
            let (last_findings, bytes, measuring) = Default::default();
            let live = LiveGroup { id: id.into(), group, last_findings, bytes, measuring };
            self.live.insert(live.id.clone(), Box::new(live));
        }
        let live = self.live.get_mut(id).expect("it is live now");
        live.count(&mut self.usage);
        if let Some(deadline) = wake_by {
            self.timers.wake_by(&live.id, deadline);
        }
        outcome
    }

    /// Removes a group that exists. `then` runs after its tombstones have been queued.
    pub fn remove(
        &mut self,
        cx: CoordinatorContext<'_>,
        id: &str,
        then: fn(&mut GroupContext<'_>),
    ) {
        self.update(cx, id, |group, cx| {
            group.store_tombstones(cx);
            then(cx);
        });
        self.drop_live(id);
        self.table.remove_group(id);
        self.usage.count -= 1;
    }

    fn unpack(&self, idle: IdleGroup) -> Group {
        let mut group = Group::from_idle(idle);
        if group.pace.started() == Timestamp::default() {
            group.pace.start(self.loaded);
        }
        group
    }

    fn drop_live(&mut self, id: &str) {
        if let Some(live) = self.live.remove(id) {
            self.usage.bytes -= live.bytes;
            self.usage.measuring -= live.measuring;
            self.timers.cancel(id);
        }
    }
}

impl LiveGroup {
    /// Brings its part of `usage` up to date.
    fn count(&mut self, usage: &mut MemoryUse) {
        let Self { id, group: Group { members, offsets, throughput, .. }, .. } = &*self;
        let measuring = throughput.footprint();
        let contents = members.footprint(id) + offsets.pending.footprint(id) + measuring;
        let bytes = GROUP_BYTES + id.len() + contents;
        usage.bytes = usage.bytes + bytes - std::mem::replace(&mut self.bytes, bytes);
        usage.measuring =
            usage.measuring + measuring - std::mem::replace(&mut self.measuring, measuring);
    }
}
