//! The report of made-up jobs: its advice, its size, its page, and the file in which the ranks meet.

use osc_report::record::{Churn, HotCounter, Lock, LoneWrites, LongestCall, TargetUse, Traffic, WindowUse};
use osc_report::{Record, Run, Snapshot, append, page, parse, read, text};
use std::fs;

const SECOND: u64 = 1_000_000_000;

/// A rank that runs for ten seconds, and puts to the next.
fn rank(rank: u32, ranks: u32) -> Record {
    let traffic = Traffic { operations: 5000, bytes: 1 << 30 };
    Record {
        rank,
        ranks,
        span_ns: 10 * SECOND,
        calls_ns: SECOND / 2,
        syncs: 100,
        by_route_and_size: [[traffic; _]; _],
        windows: vec![WindowUse { name: Some("grid".into()), traffic, calls_ns: SECOND / 2, ..WindowUse::default() }],
        targets: vec![TargetUse { rank: (rank + 1) % ranks, traffic, ..TargetUse::default() }],
        job: "first".into(),
        ..Record::default()
    }
}

fn job(ranks: u32, change: impl Fn(&mut Record)) -> Run {
    let mut records: Vec<_> = (0..ranks).map(|number| rank(number, ranks)).collect();
    records.iter_mut().for_each(change);
    Run::new(records)
}

/// The name of each piece of advice.
fn advice(change: impl Fn(&mut Record)) -> Vec<String> {
    let text = text(&job(4, change));
    text.lines().filter(|line| line.starts_with("advice")).map(|line| line.split(": ").nth(1).unwrap().into()).collect()
}

fn count(record: &mut Record, target: u32, ns: u64) {
    record.windows[0].counter = Some(HotCounter { target, displacement: 0, fetches: 5000, ns });
}

fn write_alone(record: &mut Record, ns: u64) {
    record.windows[0].lone_writes = LoneWrites { traffic: Traffic { operations: 5000, bytes: 40_000 }, strided: 0, ns };
}

#[test]
fn a_counter_is_hot_if_ranks_share_it_and_it_takes_time() {
    assert_eq!(advice(|record| count(record, 0, 2 * SECOND)), ["A hot counter"]);
    assert!(advice(|record| count(record, 0, SECOND / 2)).is_empty());
    assert!(advice(|record| count(record, record.rank, 2 * SECOND)).is_empty());
}

#[test]
fn a_late_target_is_blamed_only_on_its_own_word() {
    assert!(advice(|record| record.targets[0].late_ns = 5 * SECOND).is_empty());
    assert!(advice(|record| record.away_ns = 5 * SECOND).is_empty());
    let both = |record: &mut Record| (record.targets[0].late_ns, record.away_ns) = (5 * SECOND, 5 * SECOND);
    assert_eq!(advice(both), ["A target computes with progress off"]);
}

#[test]
fn a_wait_that_the_lack_of_a_cpu_explains_gets_no_advice() {
    let uneven = |record: &mut Record| record.sync_wait_ns = if record.rank == 2 { 0 } else { 4 * SECOND };
    let locked = |record: &mut Record| record.windows[0].lock = Some(Lock { target: 0, wait_ns: 4 * SECOND });
    assert_eq!([advice(uneven), advice(locked)], [["Uneven load"], ["A contended lock"]]);
    assert!(advice(|record| record.sync_wait_ns = 4 * SECOND).is_empty());
    let crowded = |record: &mut Record| {
        uneven(record);
        locked(record);
        record.no_cpu_ns = if record.rank == 2 { 4 * SECOND } else { 0 };
    };
    assert!(advice(crowded).is_empty());
}

#[test]
fn the_longest_call_is_named_if_it_is_long() {
    let report = |ns_per_rank: u64| {
        text(&job(3, |record| {
            let (name, caller) = ("MPI_Win_fence".into(), Some("./a+0x12".into()));
            record.longest_call = Some(LongestCall { name, caller, ns: u64::from(record.rank) * ns_per_rank });
        }))
    };
    assert!(report(SECOND).contains("took 2.00 s: MPI_Win_fence on rank 2, called at ./a+0x12."));
    assert!(!report(1000).contains("longest call"));
}

fn all_problems(record: &mut Record) {
    count(record, 0, 2 * SECOND);
    write_alone(record, 3 * SECOND);
    (record.targets[0].late_ns, record.away_ns, record.no_cpu_ns) = (SECOND, SECOND, 2 * SECOND);
}

#[test]
fn an_absent_target_comes_first_and_then_the_costliest() {
    assert_eq!(
        advice(all_problems),
        ["A target computes with progress off", "Tiny puts with a flush each", "A hot counter"]
    );
}

#[test]
fn the_report_does_not_grow_with_the_job() {
    let run = job(10_000, |record| {
        all_problems(record);
        record.windows.push(WindowUse { name: Some(record.rank.to_string()), calls_ns: 1, ..WindowUse::default() });
    });
    let text = text(&run);
    assert!(text.lines().count() <= 40 && text.lines().all(|line| line.len() <= 100), "{text}");
    assert!(page(&run).len() < 200_000);
}

#[test]
fn a_name_stays_text() {
    let run = job(2, |record| {
        record.windows[0].name = Some("<script>&\u{1b}[2J\n</td>".into());
        count(record, 0, 2 * SECOND);
    });
    let (page, shown) = (page(&run), r"'&lt;script&gt;&amp;\u{1b}[2J\n&lt;/td&gt;'");
    assert_eq!(page.matches(shown).count(), 2, "in the advice and in the table");
    assert!(!page.contains("<script") && !page.contains("http:") && !page.contains("src="));
    assert!(!text(&run).contains('\u{1b}'));
}

#[test]
fn any_numbers_make_a_report() {
    let run = job(3, |record| {
        count(record, u32::MAX, u64::MAX);
        write_alone(record, u64::MAX);
        record.targets.push(TargetUse { rank: u32::MAX, wait_ns: u64::MAX, late_ns: u64::MAX, ..record.targets[0] });
        (record.rank, record.ranks, record.lock_wait_ns) = (u32::MAX - record.rank, 0, u64::MAX);
        (record.calls_ns, record.windows_ns, record.away_ns) = (u64::MAX, u64::MAX, u64::MAX);
    });
    assert!(text(&run).contains("No record from") && page(&run).ends_with("</html>\n"));
}

#[test]
fn one_rank_of_each_job_is_the_last() {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("run.json");
    let arrivals = std::thread::scope(|scope| {
        let arrive = |job: &'static str| -> Vec<_> {
            let record = move |number| Record { job: job.into(), ..rank(number, 16) };
            (0..16).map(|number| scope.spawn(move || append(path, &record(number), None).unwrap())).collect()
        };
        [arrive("first"), arrive("second")]
            .map(|threads| threads.into_iter().map(|thread| thread.join().unwrap()))
            .map(Vec::from_iter)
    });
    for mut numbers in arrivals {
        numbers.sort();
        assert_eq!(numbers, Vec::from_iter(1..=16));
    }
    assert_eq!(text(&read(path, Some("first")).unwrap()), text(&job(16, |_| ())));
}

#[test]
fn the_last_run_is_read_without_its_failed_ranks() {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("run.json");
    append(path, &Record { job: "earlier".into(), ..rank(1, 2) }, None).unwrap();
    append(path, &rank(0, 4), None).unwrap();
    fs::write(path, fs::read_to_string(path).unwrap() + r#"{"rank":1,"ra"#).unwrap();
    assert_eq!(append(path, &rank(3, 4), None).unwrap(), 2);
    assert!(text(&read(path, None).unwrap()).contains("No record from 2 ranks, the first of which is rank 1."));
}

#[test]
fn a_run_may_have_the_name_of_the_last() {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("run.json");
    assert_eq!([0, 1, 1].map(|number| append(path, &rank(number, 2), None).unwrap()), [1, 2, 1]);
    assert!(text(&read(path, None).unwrap()).contains("No record from 1 rank, the first of which is rank 0."));
}

#[test]
fn making_windows_is_blamed_only_for_what_the_quickest_rank_spends() {
    let churn = |windows, ns| Some(Churn { made_at: "a.c:7".into(), windows, ns });
    assert_eq!(advice(|record| record.churn = churn(500, 2 * SECOND)), ["Windows are made and freed all the time"]);
    assert!(advice(|record| record.churn = churn(5, 2 * SECOND)).is_empty());
    assert!(advice(|record| record.churn = churn(500, if record.rank == 0 { 1000 } else { 8 * SECOND })).is_empty());
}

#[test]
fn shared_memory_is_advised_only_if_the_ring_takes_time() {
    assert_eq!(advice(|record| record.windows[0].ring_ns = 2 * SECOND), ["Memory that neighbours cannot map"]);
    assert!(advice(|record| record.windows[0].ring_ns = SECOND / 2).is_empty());
}

#[test]
fn a_snapshot_stays_one_line_until_the_final_record_replaces_it() {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("run.json");
    let lines = || fs::read_to_string(path).unwrap().lines().count();
    let mut snapshots = [Snapshot::default(), Snapshot::default()];
    for targets in 0..200 {
        for (number, snapshot) in (0..).zip(&mut snapshots) {
            let targets = vec![TargetUse::default(); targets];
            snapshot.save(path, &Record { is_cut_short: true, targets, ..rank(number, 2) }).unwrap();
        }
        assert_eq!(lines(), 2);
    }
    assert!(fs::metadata(path).unwrap().len() < 200_000);
    assert_eq!(append(path, &rank(1, 2), Some(&snapshots[1])).unwrap(), 1);
    let report = text(&read(path, None).unwrap());
    assert!(report.contains("10.0 s, cut short") && report.contains("1 rank had not finalized"), "{report}");
    assert_eq!(append(path, &rank(0, 2), Some(&snapshots[0])).unwrap(), 2);
    assert_eq!((lines(), text(&read(path, None).unwrap())), (2, text(&job(2, |_| ()))));
}

#[test]
fn a_snapshot_overwrites_nothing_in_a_file_that_was_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let path = &directory.path().join("run.json");
    let (mut snapshot, record) = (Snapshot::default(), Record { is_cut_short: true, ..rank(0, 1) });
    snapshot.save(path, &record).unwrap();
    fs::remove_file(path).unwrap();
    snapshot.save(path, &record).unwrap();
    assert!(text(&read(path, None).unwrap()).contains("cut short"));
    let other = "x".repeat(10_000) + "\n";
    fs::write(path, &other).unwrap();
    snapshot.save(path, &record).unwrap();
    assert!(fs::read_to_string(path).unwrap().starts_with(&other));
}

/// The file has the fields that records had before they named any site.
#[test]
fn a_file_of_the_first_format_opens_whole() {
    fn assert_kept(old: &serde_json::Value, new: &serde_json::Value) {
        match old {
            serde_json::Value::Object(fields) => {
                let kept = fields.iter().filter(|(name, _)| *name != "arrival");
                kept.for_each(|(name, field)| assert_kept(field, &new[name]));
            }
            serde_json::Value::Array(items) => (0..items.len()).for_each(|at| assert_kept(&items[at], &new[at])),
            _ => assert_eq!(old, new),
        }
    }
    let file = include_str!("first-format.json");
    for line in file.lines() {
        let record: Record = serde_json::from_str(line).unwrap();
        assert_kept(&serde_json::from_str(line).unwrap(), &serde_json::to_value(record).unwrap());
    }
    let report = text(&parse(file, None).unwrap());
    assert!(report.starts_with("One-sided communication of 2 ranks, over") && report.contains("'queue'"), "{report}");
    assert!(report.contains("puts with a flush each") && !report.contains("Could not"), "{report}");
    assert!(!report.contains("cut short"), "{report}");
}
