//! A model check of the peak. Loom runs the real gauge and rows over its own atomics, in every order of the threads
//! and with every stale value that the C++ memory model lets a load see, so the result holds on aarch64 too.
//!
//! The expected figures come from listing the ways in which the threads' scripts can interleave.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use loom::sync::mpsc;
use memline_layout::{MAX_CREDIT_BYTES, Row};

use self::Step::{Allocate, Free, Receive, Send};
use super::{AtomicGauge, CONTENDED_SCORE, CreditAccount, Peers, Shared, Word};
use crate::tracker::rows::{add, save_share_of_peak};

const KIB: u64 = 1 << 10;
/// Loom tries every schedule in which threads are interrupted at most this often.
const MAX_PREEMPTIONS: usize = 3;

/// One of loom's words. If it `IS_BROKEN`, its stores release nothing.
#[derive(Default)]
struct ModelWord<const IS_BROKEN: bool = false>(loom::sync::atomic::AtomicU64);

impl<const IS_BROKEN: bool> Word for ModelWord<IS_BROKEN> {
    fn load(&self, order: Ordering) -> u64 {
        self.0.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.0.store(value, if IS_BROKEN { Relaxed } else { order });
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.0.swap(value, order)
    }
}

/// Loom has no 128-bit atomics, so the level and the peak are the halves of one word.
#[derive(Default)]
struct ModelGauge {
    pair: ModelWord,
    contended: ModelWord,
    /// Breaks the gauge, by changing the level in one step and the peak in another.
    is_split: bool,
}

fn pack([level, peak]: [u64; 2]) -> u64 {
    peak << 32 | level & 0xffff_ffff
}

fn unpack(word: u64) -> [u64; 2] {
    [word & 0xffff_ffff, word >> 32]
}

impl AtomicGauge for ModelGauge {
    type Word = ModelWord;

    fn load(&self) -> [u64; 2] {
        [0, 1].map(|half| unpack(self.pair.load(Relaxed))[half])
    }

    fn exchange(&self, old: [u64; 2], new: [u64; 2], _: bool) -> [u64; 2] {
        let first = if self.is_split { [new[0], old[1]] } else { new };
        let found = self.pair.0.compare_exchange(pack(old), pack(first), AcqRel, Acquire);
        if self.is_split && found.is_ok() {
            let raise = |word| Some(pack([unpack(word)[0], unpack(word)[1].max(new[1])]));
            let _ = self.pair.0.fetch_update(AcqRel, Acquire, raise);
        }
        unpack(found.unwrap_or_else(|word| word))
    }

    fn contended(&self) -> &ModelWord {
        &self.contended
    }
}

/// What one thread state shares with others.
#[derive(Default)]
struct ModelThread {
    row: Row<ModelWord>,
    credit: ModelWord,
    has_ended: ModelWord,
}

#[derive(Default)]
struct ModelProcess {
    gauge: ModelGauge,
    threads: Vec<ModelThread>,
    creditors: AtomicU64,
    /// The bytes of the blocks whose allocation has returned and whose free has not begun, and the most of that. Loom
    /// runs one thread at a time, and does not see these.
    surely_live: AtomicU64,
    surely_peak: AtomicU64,
}

impl Peers for ModelProcess {
    fn are_running(&self) -> bool {
        true
    }

    fn add_creditor(&self) {
        self.creditors.fetch_add(1, Relaxed);
    }

    fn collect_abandoned_credit(&self) -> u64 {
        let ended = self.threads.iter().filter(|thread| thread.has_ended.load(Acquire) != 0);
        ended.map(|thread| thread.credit.swap(0, Relaxed)).sum()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Allocate(u64),
    Free(u64),
    /// Lets the thread that waits in `Receive` go on, as when it is handed a block.
    Send,
    Receive,
}

/// How a scenario begins.
#[derive(Clone, Copy, PartialEq)]
enum Start {
    Exact,
    /// Exact, until the first collision.
    NearlyContended,
    OnCredit,
    /// On credit, which expires after each thread's first call.
    CreditExpiring,
}

type Scripts = &'static [&'static [Step]];

/// What a reader finds after the threads have ended.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Outcome {
    peak_bytes: u64,
    /// Each thread's row's share of the peak.
    shares: Vec<i64>,
    creditors: u64,
    /// The level, less the credit that threads still hold.
    live_bytes: u64,
    surely_peak_bytes: u64,
}

/// Counts the calls of one thread, as `record_alloc` and `record_free` do.
fn run_script(process: &ModelProcess, index: usize, script: &[Step], start: Start, wait: impl Fn(Step)) {
    let ModelThread { row, credit, has_ended } = &process.threads[index];
    let mut account = match start {
        Start::Exact | Start::OnCredit => CreditAccount::default(),
        Start::NearlyContended => {
            CreditAccount { contention_score: CONTENDED_SCORE, ..CreditAccount::default() }
        }
        Start::CreditExpiring => {
            process.add_creditor();
            CreditAccount { calls_left: 1, is_creditor: true, ..CreditAccount::default() }
        }
    };
    let shared = Shared { gauge: &process.gauge, credit, peers: process };
    for &step in script {
        match step {
            Allocate(bytes) => {
                save_share_of_peak(row, account.change(&shared, bytes).peak_before);
                add(&row.allocated_bytes, bytes);
                process.surely_peak.fetch_max(process.surely_live.fetch_add(bytes, Relaxed) + bytes, Relaxed);
            }
            Free(bytes) => {
                process.surely_live.fetch_sub(bytes, Relaxed);
                save_share_of_peak(row, account.change(&shared, bytes.wrapping_neg()).peak_before);
                add(&row.freed_bytes, bytes);
            }
            Send | Receive => wait(step),
        }
    }
    has_ended.store(1, Release);
}

/// Reads a row's counters, and then what it has saved.
fn read_row(row: &Row<impl Word>) -> Row {
    Row {
        allocated_bytes: row.allocated_bytes.load(Acquire),
        freed_bytes: row.freed_bytes.load(Acquire),
        seen_peak_bytes: row.seen_peak_bytes.load(Acquire),
        at_seen_peak_bytes: row.at_seen_peak_bytes.load(Acquire),
        ..Row::default()
    }
}

/// Every result that `execute` has in any execution.
fn explore<T: Ord + std::marker::Send + 'static>(
    execute: impl Fn() -> T + std::marker::Send + Sync + 'static,
) -> BTreeSet<T> {
    let results = Arc::new(Mutex::new(BTreeSet::new()));
    let (mut model, sink) = (loom::model::Builder::new(), results.clone());
    model.preemption_bound = Some(MAX_PREEMPTIONS);
    model.check(move || {
        let result = execute();
        sink.lock().unwrap().insert(result);
    });
    std::mem::take(&mut results.lock().unwrap())
}

fn outcomes(scripts: Scripts, start: Start, is_split: bool) -> BTreeSet<Outcome> {
    explore(move || {
        let gauge = ModelGauge { is_split, ..ModelGauge::default() };
        gauge.contended.store(matches!(start, Start::OnCredit | Start::CreditExpiring).into(), Relaxed);
        let threads = scripts.iter().map(|_| ModelThread::default()).collect();
        let process = Arc::new(ModelProcess { gauge, threads, ..ModelProcess::default() });
        let (sender, receiver) = mpsc::channel();
        let spawn = |index: usize| {
            let (process, sender) = (process.clone(), sender.clone());
            let send = move |step| {
                assert!(step == Send && sender.send(()).is_ok(), "only the first thread receives")
            };
            loom::thread::spawn(move || run_script(&process, index, scripts[index], start, send))
        };
        let others: Vec<_> = (1..scripts.len()).map(spawn).collect();
        run_script(&process, 0, scripts[0], start, |_| receiver.recv().unwrap());
        others.into_iter().for_each(|thread| thread.join().unwrap());

        let ([level, peak_bytes], threads) = (process.gauge.load(), process.threads.iter());
        Outcome {
            peak_bytes,
            shares: threads
                .clone()
                .map(|thread| read_row(&thread.row).at_peak_bytes(peak_bytes) as i64)
                .collect(),
            creditors: process.creditors.load(Relaxed),
            live_bytes: level - threads.map(|thread| thread.credit.load(Relaxed)).sum::<u64>(),
            surely_peak_bytes: process.surely_peak.load(Relaxed),
        }
    })
}

/// The bytes that each thread has allocated less those that it has freed, after each step of one interleaving.
type History = Vec<Vec<i64>>;

fn interleavings(scripts: Scripts) -> Vec<History> {
    let (mut whole, mut pending) = (Vec::new(), vec![(scripts.to_vec(), 0, vec![vec![0; scripts.len()]])]);
    while let Some((rests, sent, history)) = pending.pop() {
        for (thread, rest) in rests.iter().enumerate().filter(|(_, rest)| !rest.is_empty()) {
            let (mut rests, mut sent, mut held) = (rests.clone(), sent, history.last().unwrap().clone());
            match rest[0] {
                Allocate(bytes) => held[thread] += bytes as i64,
                Free(bytes) => held[thread] -= bytes as i64,
                Send => sent += 1,
                Receive if sent == 0 => continue,
                Receive => sent -= 1,
            }
            rests[thread] = &rest[1..];
            pending.push((rests, sent, [&history[..], &[held]].concat()));
        }
        whole.extend(rests.iter().all(|rest| rest.is_empty()).then_some(history));
    }
    whole
}

fn total(held: &[i64]) -> u64 {
    held.iter().sum::<i64>().try_into().unwrap()
}

/// The peak of each interleaving, with what each thread held when that was first reached.
fn true_peaks(scripts: Scripts) -> BTreeSet<(u64, Vec<i64>)> {
    let peak = |history: History| {
        history.into_iter().rev().map(|held| (total(&held), held)).max_by_key(|peak| peak.0)
    };
    interleavings(scripts).into_iter().filter_map(peak).collect()
}

fn recorded_peaks(scripts: Scripts, is_split: bool) -> BTreeSet<(u64, Vec<i64>)> {
    let outcomes = outcomes(scripts, Start::Exact, is_split).into_iter();
    outcomes.map(|outcome| (outcome.peak_bytes, outcome.shares)).collect()
}

/// Asserts what holds on credit too, and returns the outcomes.
fn assert_bounded(scripts: Scripts, start: Start) -> BTreeSet<Outcome> {
    let (histories, outcomes) = (interleavings(scripts), outcomes(scripts, start, false));
    for outcome in &outcomes {
        assert!(
            histories.iter().flatten().any(|held| *held == outcome.shares),
            "no such moment: {outcome:?}"
        );
        assert!(outcome.surely_peak_bytes <= outcome.peak_bytes, "no upper bound: {outcome:?}");
        let margin = outcome.peak_bytes.checked_sub(total(&outcome.shares));
        assert!(margin.is_some_and(|margin| margin <= outcome.creditors * MAX_CREDIT_BYTES), "{outcome:?}");
        assert_eq!(outcome.live_bytes, total(histories[0].last().unwrap()), "bytes were lost: {outcome:?}");
    }
    outcomes
}

const TWO_THREADS: Scripts =
    &[&[Allocate(100), Free(100), Allocate(30)], &[Allocate(50), Allocate(20), Free(50)]];
const THREE_THREADS: Scripts = &[&[Allocate(1), Free(1)], &[Allocate(2), Free(2)], &[Allocate(4)]];
const REMOTE_FREE: Scripts =
    &[&[Allocate(10), Receive, Free(100), Allocate(60)], &[Allocate(100), Send, Allocate(7)]];

#[test]
fn exact_counting_gives_the_peaks_and_shares_of_the_interleavings_and_no_others() {
    for scripts in [TWO_THREADS, THREE_THREADS, REMOTE_FREE] {
        assert_eq!(recorded_peaks(scripts, false), true_peaks(scripts));
    }
}

#[test]
fn a_level_and_a_peak_that_change_apart_would_give_false_shares() {
    assert!(!recorded_peaks(TWO_THREADS, true).is_subset(&true_peaks(TWO_THREADS)));
}

/// Blocks that credit covers, and one that it does not.
const SMALL_BLOCKS: Scripts = &[
    &[Allocate(8 * KIB), Free(8 * KIB), Allocate(12 * KIB)],
    &[Allocate(KIB), Allocate(20 * KIB), Free(20 * KIB)],
];

#[test]
fn on_credit_the_true_peak_lies_between_the_shares_and_the_gauge() {
    let outcomes = assert_bounded(SMALL_BLOCKS, Start::OnCredit);
    assert!(outcomes.iter().any(|outcome| outcome.peak_bytes > total(&outcome.shares)));
    assert_bounded(REMOTE_FREE, Start::OnCredit);
}

#[test]
fn the_bounds_hold_while_threads_go_on_credit() {
    let outcomes = assert_bounded(SMALL_BLOCKS, Start::NearlyContended);
    assert_eq!(BTreeSet::from_iter(outcomes.iter().map(|outcome| outcome.creditors)), [0, 1, 2].into());
}

#[test]
fn the_bounds_hold_while_threads_leave_credit() {
    assert_bounded(
        &[&[Allocate(KIB), Free(KIB), Allocate(8 * KIB)], &[Allocate(20 * KIB), Free(20 * KIB)]],
        Start::CreditExpiring,
    );
}

#[test]
fn a_large_block_takes_an_ended_threads_credit_out_of_the_peak() {
    let outcomes = assert_bounded(
        &[&[Receive, Allocate(500 * KIB)], &[Allocate(KIB), Free(KIB), Send]],
        Start::OnCredit,
    );
    // The other thread may or may not have ended by then, with its resting credit of 16 KiB and the block that it freed.
    assert_eq!(
        BTreeSet::from_iter(outcomes.iter().map(|outcome| outcome.peak_bytes)),
        [500 * KIB, 517 * KIB].into()
    );
}

/// The shares that a reader finds in a row that held 70 bytes at a peak of 100, while its thread frees them.
fn shares_read_meanwhile<const IS_BROKEN: bool>() -> BTreeSet<u64> {
    explore(|| {
        let row = Arc::new(Row::<ModelWord<IS_BROKEN>>::default());
        add(&row.allocated_bytes, 70);
        let writers = row.clone();
        let writer = loom::thread::spawn(move || {
            save_share_of_peak(&writers, 100);
            add(&writers.freed_bytes, 70);
        });
        let reader = loom::thread::spawn(move || read_row(&row).at_peak_bytes(100));
        writer.join().unwrap();
        reader.join().unwrap()
    })
}

#[test]
fn a_row_has_its_share_after_every_store_but_only_if_the_stores_release() {
    assert_eq!(shares_read_meanwhile::<false>(), [70].into());
    assert_eq!(shares_read_meanwhile::<true>(), [0, 70].into());
}
