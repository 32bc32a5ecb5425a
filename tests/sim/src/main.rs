//! The simulator's commands.

use anyhow::{Context, Result, bail, ensure};
use osc_sim::faults::{Copy, FAULTS, Fault};
use osc_sim::flood::FLOODS;
use osc_sim::full_hosts::{HostCost, HostReport};
use osc_sim::scale::{BASELINE_RANKS, Cost, Report, TOUCHED};

const USAGE: &str = "usage: osc-sim COMMAND
  run [COUNT [FIRST]]  check COUNT random schedules (10000), from the seed FIRST (0);
                       from 1000000000 on, all are in the mixed domain; from 2000000000 on, all have GPUs
  show SEED            print the machine and the program of a seed
  flood [TIMES]        measure queued memory under accumulates of TIMES (10) its bound
  scale [RANKS...]     print the costs on so many ranks (1024 65536), each more than 256
  hosts [RANKS HOSTS]  print the costs with so many ranks on each of so many hosts (up to 128 on 64)
  faults [NAME...]     plant the faults whose names contain these (all), and see each caught
  faults --list        print the names of the faults";

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let command = arguments.next().unwrap_or_default();
    if command == "faults" {
        return faults(&arguments.collect::<Vec<_>>());
    }
    let numbers = arguments.map(|word| word.parse().with_context(|| format!("'{word}' is not a number\n{USAGE}")));
    let numbers = numbers.collect::<Result<Vec<u32>>>()?;
    match (command.as_str(), &numbers[..]) {
        ("run", []) => run(10_000, 0),
        ("run", &[count]) => run(count.into(), 0),
        ("run", &[count, first]) => run(count.into(), first.into()),
        ("show", &[seed]) => print!("{}", osc_sim::describe(seed.into())),
        ("flood", []) => flood(10),
        ("flood", &[times]) => flood(times as usize),
        ("hosts", []) => hosts(&[(8, 4), (32, 16), (128, 16), (32, 64), (128, 64)]),
        ("hosts", &[ranks @ 1..=u32::MAX, count @ 1..=u32::MAX]) => hosts(&[(ranks, count)]),
        ("scale", []) => scale(&[1024, 65_536]),
        ("scale", sizes) if sizes.iter().all(|&ranks| ranks > BASELINE_RANKS) => scale(sizes),
        _ => bail!(USAGE),
    }
    Ok(())
}

fn run(count: u64, first: u64) {
    osc_sim::explore(first..first + count);
    osc_sim::coverage::report().for_each(|(situation, times)| println!("{times:>12} {situation}"));
    println!("{count} schedules from seed {first} keep every rule");
}

fn flood(times: usize) {
    println!("| obstacle | targets | accumulates | bytes each | peak MiB | bound MiB |\n|---|--:|--:|--:|--:|--:|");
    for flood in FLOODS {
        let (operations, targets, bytes) = (flood.operations(times), flood.targets as usize, flood.bytes);
        let (peak, bound) = (flood.run(operations) as f64 / f64::from(1 << 20), flood.bound >> 20);
        println!("| {:?} | {targets} | {} | {bytes} | {peak:.1} | {bound} |", flood.obstacle, operations * targets);
    }
}

fn scale(sizes: &[u32]) {
    let reports: Vec<_> = sizes.iter().map(|&ranks| Report::measure(ranks)).collect();
    let row = |name: &str, cell: &dyn Fn(&Report) -> String| {
        println!("| {name} | {} |", reports.iter().map(cell).collect::<Vec<_>>().join(" | "));
    };
    let cost_row = |name: &str, cost: fn(&Report) -> Cost| {
        row(name, &|report| {
            let Cost { messages, steps, busiest } = cost(report);
            format!("{messages:.1} messages, {steps} steps, {busiest} at the busiest")
        });
    };
    row("per rank", &|report| format!("{} ranks", report.ranks));
    println!("|---|{}", "--:|".repeat(sizes.len()));
    cost_row("fence, no operation", |report| report.idle_fence);
    cost_row(&format!("puts to {TOUCHED} targets, fence"), |report| report.fence);
    cost_row("lock_all, flush_all, unlock_all, no operation", |report| report.idle_lock_all);
    cost_row(&format!("lock_all, puts to {TOUCHED} targets, flush_all"), |report| report.lock_all);
    cost_row("unlock_all after that", |report| report.unlock_all);
    cost_row("free", |report| report.free);
    row("targets connected", &|report| report.connections.to_string());
    row("bytes of a window", &|report| format!("{:.0}", report.window_bytes));
    row("bytes per untouched peer", &|report| format!("{:.3}", report.bytes_per_untouched_peer()));
}

fn hosts(sizes: &[(u32, u32)]) {
    println!("Each cell has the cache lines that a rank changes, and the messages that a host sends.\n");
    println!("| ranks on each host | hosts | fence | lock_all | accumulate, flush | unlock_all |");
    println!("|{}", "--:|".repeat(6));
    for &(ranks_per_host, hosts) in sizes {
        let report = HostReport::measure(ranks_per_host, hosts);
        let costs = [report.fence, report.lock_all, report.accumulate, report.unlock_all];
        let cells = costs.map(|HostCost { lines, messages }| format!("{lines}, {messages}"));
        println!("| {ranks_per_host} | {hosts} | {} |", cells.join(" | "));
    }
}

/// The faults whose names contain one of the words, or whose positions in the table they give. No words choose all.
fn chosen_faults(words: &[String]) -> Result<Vec<&'static Fault>> {
    if words.is_empty() {
        return Ok(FAULTS.iter().collect());
    }
    let mut chosen = Vec::new();
    for word in words {
        let before = chosen.len();
        let matching = (1..)
            .zip(FAULTS)
            .filter(|(number, fault)| word.parse::<usize>() == Ok(*number) || fault.name.contains(word));
        chosen.extend(matching.map(|(_, fault)| fault));
        ensure!(chosen.len() > before, "no fault is named '{word}': `faults --list` names them");
    }
    Ok(chosen)
}

fn faults(words: &[String]) -> Result<()> {
    if words == ["--list"] {
        println!("{}", FAULTS.iter().map(|fault| fault.name).collect::<Vec<_>>().join("\n"));
        return Ok(());
    }
    let chosen = chosen_faults(words)?;
    chosen.iter().try_for_each(|fault| fault.check_applies())?;
    let copy = Copy::new()?;
    let mut missed = 0;
    for fault in &chosen {
        let verdict = copy.try_fault(fault)?;
        missed += usize::from(verdict.is_none());
        println!("{}: {}", fault.name, verdict.map_or("MISSED".into(), |why| format!("caught by {why}")));
    }
    println!("{} passed, {missed} failed", chosen.len() - missed);
    ensure!(missed == 0, "{missed} faults were not caught");
    Ok(())
}
