use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::runtime::Builder;

use super::budget::SMALL_BYTES;
use super::*;

const MIB: usize = 1 << 20;

fn shards<const COUNT: usize>(bytes: usize) -> [Memory; COUNT] {
    Memory::for_shards(bytes, COUNT).try_into().ok().unwrap()
}

#[test]
fn a_shard_borrows_what_others_leave_and_always_has_its_equal_part() {
    let [here, there, _] = shards(1000 * MIB);
    let limit = || here.compaction.limit() / MIB;
    assert_eq!(limit(), 500);
    let _other_use = there.state.charge(400 * MIB);
    assert_eq!(limit(), 300);
    let mut other_shard = there.compaction.charge(80 * MIB);
    let _own = here.compaction.charge(50 * MIB);
    assert_eq!(limit(), 220);
    other_shard.grow(200 * MIB);
    assert_eq!(limit(), 100);
}

#[test]
fn caches_stop_at_their_ceiling_and_give_way_to_other_uses() {
    let [memory, other] = shards(512 * MIB);
    assert_eq!([memory.tails.limit(), memory.reads.limit()], [96 * MIB, 64 * MIB]);
    let _full = other.tails.charge(72 * MIB);
    let _requests = other.requests.charge(400 * MIB);
    assert!(memory.tails.limit() < 24 * MIB);
}

#[test]
fn uses_that_each_take_all_that_they_may_stay_near_the_budget() {
    for (bytes, count) in [(16 * MIB, 1), (256 * MIB, 48), (512 * MIB, 2)] {
        let shards = Memory::for_shards(bytes, count);
        let budgets = Vec::from_iter(shards.iter().flat_map(Memory::budgets));
        let mut charges = Vec::new();
        loop {
            let before = charges.len();
            charges.extend(budgets.iter().filter_map(|budget| budget.try_reserve(16 << 10)));
            if charges.len() == before {
                break;
            }
        }
        let used: usize = shards.iter().map(Memory::used).sum();
        assert!((bytes / 4 * 3..=bytes).contains(&used), "{used} of {bytes}");
    }
}

#[test]
fn what_is_larger_than_any_limit_is_admitted_alone_and_small_ones_pass_it() {
    let shards: [_; 48] = shards(256 * MIB);
    let reserve = |shard: usize| Box::pin(shards[shard].requests.reserve(100 * MIB));
    let first = reserve(0).now_or_never().unwrap();
    let [mut second, mut gone, mut third] = [0, 1, 2].map(reserve);
    for waiter in [&mut second, &mut gone, &mut third] {
        assert!(waiter.now_or_never().is_none());
    }
    assert!(shards[0].requests.try_reserve(SMALL_BYTES).is_some());
    drop((gone, first));
    let second = second.now_or_never().unwrap();
    assert!(third.as_mut().now_or_never().is_none() && shards[9].requests.is_wanted());
    drop(second);
    assert_eq!(third.now_or_never().unwrap().bytes(), 100 * MIB);
    assert!(shards.iter().all(|memory| memory.used() == 0 && !memory.requests.is_wanted()));
}

#[test]
fn a_waiter_goes_on_when_another_use_on_another_shard_gives_memory_back() {
    let [here, there] = shards(100 * MIB);
    let _own = here.responses.charge(10 * MIB);
    let hoard = there.state.charge(90 * MIB);
    let mut room = pin!(here.responses.room());
    assert_eq!(room.as_mut().now_or_never(), None);
    drop(hoard);
    assert_eq!(room.now_or_never(), Some(()));
}

#[test]
fn a_waiter_goes_on_when_bytes_that_were_never_published_are_given_back() {
    let budget = Memory::new(100 * MIB).responses;
    let _nearly_all = budget.charge(budget.limit() - 1000);
    let last = budget.charge(1000);
    let mut room = pin!(budget.room());
    assert_eq!(room.as_mut().now_or_never(), None);
    drop(last);
    assert_eq!(room.now_or_never(), Some(()));
}

#[tokio::test]
async fn each_waiter_for_room_sees_what_the_one_before_has_charged() {
    let budget = Memory::new(100 * MIB).responses;
    let full = budget.charge(budget.limit());
    let waiters = join_all((0..50).map(async |_| {
        budget.room().await;
        let _all = budget.charge(budget.limit());
        assert_eq!(budget.used(), budget.limit());
        tokio::task::yield_now().await;
    }));
    tokio::join!(biased; waiters, async { drop(full) });
}

#[test]
fn threads_that_compete_for_too_little_all_finish() {
    let shards: [_; 4] = shards(16 * MIB);
    let work = async |memory: &Memory, seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        for _ in 0..200 {
            let _request = memory.requests.reserve(rng.usize(..8 * MIB) >> rng.u32(..10)).await;
            memory.responses.room().await;
            let _response = memory.responses.charge(rng.usize(..8 * MIB));
            tokio::task::yield_now().await;
        }
    };
    std::thread::scope(|scope| {
        for memory in &shards {
            let tasks = move || join_all((0..8).map(|seed| work(memory, seed)));
            scope.spawn(move || Builder::new_current_thread().build().unwrap().block_on(tasks()));
        }
    });
    assert!(shards.iter().all(|memory| memory.used() == 0));
}
