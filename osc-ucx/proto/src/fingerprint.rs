//! Checks that the protocol number is raised whenever a format changes.
//!
//! The fingerprint covers sample encodings, and the declarations of constants and layouts. Most of those are private,
//! and some are in the component's crate, so they are read from the source, without comments or visibility.

use crate::format::WordCall;
use crate::format::log::{Change, Version};
use crate::format::record::{RecordFlags, encode, notification};
use crate::memory::{Atomic, Buffer, Location, Place};
use crate::policy::{PartFlags, Traits};
use crate::sync::{Arrival, Calls, CounterLayout, State, Topology};
use crate::{Action, Habit, Operation};
use osc_data::{Element, Layout, Op, Reduction};
use std::fs;
use std::path::{Path, PathBuf};
use zerocopy::IntoBytes;

/// Each protocol number with its fingerprint. A row never changes once it is committed.
const PROTOCOLS: &[(u32, u64)] = &[
    (9, 0x0e21_3172_3876_e30c),
    (10, 0x5e71_0fee_ae8e_2aa7),
    (11, 0x8d1a_a3b0_ab8c_70ae),
    (12, 0xb5c4_84d7_7ee5_8721),
];

/// Every constant in these files and folders is part of a format. Paths are relative to `osc-ucx`.
const CONSTANTS: [&str; 13] = [
    "data/src/wire/token.rs",
    "proto/src/channel/ring/slots.rs",
    "proto/src/channel/shared_copy.rs",
    "proto/src/epoch/gates",
    "proto/src/format",
    "proto/src/sync",
    "src/device/cuda/export.rs",
    "src/device/cuda/import.rs",
    "src/os/shm/bell.rs",
    "src/os/shm/home.rs",
    "src/runtime/stall/inquiry.rs",
    "src/runtime/stall/notice.rs",
    "src/window/part.rs",
];

fn component() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((!path.ends_with("fingerprint.rs")).then_some(path)),
    }
}

/// The pieces of code that run from a `start` to the next `end`, in an order that moving them does not change.
fn declarations(paths: &[&str], start: &str, end: char) -> Vec<String> {
    let mut found = Vec::new();
    for file in paths.iter().flat_map(|path| files(component().join(path))) {
        let text = fs::read_to_string(&file).unwrap_or_else(|cause| panic!("{}: {cause}", file.display()));
        let code = text.lines().flat_map(|line| line.split("//").next().unwrap().split_whitespace());
        let words: Vec<_> = code.filter(|word| *word != "pub" && !word.starts_with("pub(")).collect();
        found.extend(words.join(" ").split(start).skip(1).map(|rest| rest.split(end).next().unwrap().to_string()));
    }
    found.sort();
    found
}

fn declared() -> Vec<String> {
    let mut constants = declarations(&CONSTANTS, " const ", ';');
    constants.retain(|constant| constant.starts_with(char::is_uppercase));
    // Whatever ranks exchange as a structure derives this trait.
    let mut layouts = declarations(&["proto/src", "src"], "#[derive(", '}');
    layouts.retain(|layout| layout.split(')').next().unwrap().contains("IntoBytes"));
    let fields = layouts.iter().map(|layout| layout.split_once("struct").unwrap().1.split("; ").next().unwrap().into());
    let key = declarations(&["../common-ucx/src/memory"], "struct PackedKey", '}');
    constants.into_iter().chain(fields).chain(key).collect()
}

fn sample_records() -> Vec<u8> {
    let sum = Reduction::new(Op::Sum, Element::ALL[0]).unwrap();
    let actions =
        [Action::Put, Action::Get, Action::Accumulate(sum), Action::Fetch(sum), Action::CompareSwap(sum.element())];
    let nested = Layout::of(sum.element()).vector(4, 2, 64).and_then(|rows| rows.repeated(3, 1000)).unwrap();
    let targets = [Place::block(0x1234), Place::typed(0x1234, nested.into(), 2)];
    let mut records = notification(7, true).to_vec();
    for (action, target) in actions.into_iter().flat_map(|action| targets.clone().map(|target| (action, target))) {
        let operation = Operation::new(action, target, 0..48, Buffer::default(), Buffer::default());
        encode(&operation, 48, 4096, RecordFlags::GUARDED, &mut records);
    }
    records
}

fn samples() -> String {
    let mut log = vec![Version::new(2, 3).0];
    let location = Some(Location { file: [4, 5], offset: 6 });
    Change { base: 1, end: 2, on_device: true, key: &b"a key"[..], location }.encode(&mut log);
    let word_calls = [Atomic::Add, Atomic::And, Atomic::Or, Atomic::Swap].map(|atomic| WordCall::new(1, atomic, 2));
    let encodings = (sample_records(), log, word_calls.as_bytes(), Arrival::new(5, Calls::FREE).0);
    let places = [2, 100, 5000].map(|ranks: u32| {
        let counter = CounterLayout::new(ranks as usize, ranks as usize).adapter_word(3, 1);
        (State::words_with_peers(ranks as usize), Topology::apart(ranks).lock_groups.unguarded_bit(ranks - 1), counter)
    });
    let traits: Vec<_> = Traits::all().iter_names().map(|(name, flag)| (name, flag.bits())).collect();
    let flags: Vec<_> = PartFlags::all().iter_names().map(|(name, flag)| (name, flag.bits())).collect();
    format!("{:?}", (encodings, places, traits, flags, Op::ALL, Element::ALL, Habit::ALL))
}

/// This is FNV-1a. The standard library's hash may change between versions of Rust.
fn hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

#[test]
fn the_protocol_number_rises_when_a_format_changes() {
    let greeting = fs::read_to_string(component().join("src/window/greeting.rs")).unwrap();
    let number: u32 = greeting.split("\", protocol ").nth(1).unwrap().split('"').next().unwrap().parse().unwrap();
    let fingerprint = hash(&(declared().join("\n") + &samples()));
    let &(last_number, last_fingerprint) = PROTOCOLS.last().unwrap();
    assert!(PROTOCOLS.is_sorted_by(|earlier, later| earlier.0 < later.0), "each row needs a higher number");
    assert!(
        fingerprint == last_fingerprint || number > last_number,
        "a format has changed: raise the protocol number in osc-ucx/src/window/greeting.rs above {last_number}"
    );
    assert!(
        (number, fingerprint) == (last_number, last_fingerprint),
        "add ({number}, {fingerprint:#x}) to PROTOCOLS in {}, and describe the change in docs/protocol.md",
        file!()
    );
}
