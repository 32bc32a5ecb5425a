//! Finds the records of one run in the text of a report file, and says which lines it could not read.

use crate::record::Record;
use crate::run::Run;
use crate::summary::Summary;
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::collections::BTreeMap;
use std::io;

/// What tells a record from any other JSON object.
#[derive(Deserialize)]
struct Label {
    job: String,
    #[serde(rename = "rank")]
    _rank: u32,
    #[serde(default)]
    is_cut_short: bool,
}

/// Whether this is the record that a rank of `job` has written at finalize.
pub(crate) fn is_final_record(object: &[u8], job: &str) -> bool {
    serde_json::from_slice::<Label>(object).is_ok_and(|label| label.job == job && !label.is_cut_short)
}

fn job_of(object: &[u8]) -> Option<String> {
    serde_json::from_slice::<Label>(object).ok().map(|label| label.job)
}

/// The run of `job`, or else the one that wrote last. Its notes name the lines that could not be read.
///
/// A text with no records may have the lines of `osc_ucx_summary=json`, which count as records without a job.
pub fn parse(text: &str, job: Option<&str>) -> io::Result<Run> {
    let last_job = || objects(text).filter_map(|(_, object)| job_of(object.ok()?.as_bytes())).last();
    let job = job.map(String::from).or_else(last_job).unwrap_or_default();
    let (mut records, mut unread) = (BTreeMap::<_, Record>::new(), Vec::new());
    for (line, object) in objects(text) {
        match object.and_then(record) {
            Ok(record) if record.job == job => {
                // A rank's second line starts another run, unless the first is a snapshot, which it replaces.
                if records.get(&record.rank).is_some_and(|first| !first.is_cut_short) {
                    records.clear();
                }
                records.insert(record.rank, record);
            }
            Ok(_) => (),
            Err(cause) => unread.push(format!("line {line}: {cause}")),
        }
    }
    if records.is_empty() {
        let first = unread.first().map(|line| format!(" ({line})")).unwrap_or_default();
        return Err(io::Error::other(format!(
            "it has no line from osc_ucx_report or from osc_ucx_summary=json{first}"
        )));
    }
    Ok(Run { records, unread_lines: unread })
}

fn record(object: &str) -> Result<Record, String> {
    let outcome = match serde_json::from_str::<Label>(object) {
        Ok(_) => serde_json::from_str(object),
        Err(_) if object.contains("\"elapsed_ns\"") => serde_json::from_str::<Summary>(object).map(Record::from),
        Err(error) => Err(error),
    };
    outcome.map_err(|error| cause(&error))
}

/// Each JSON object with the number of its first line, or why a line starts none. A tool may have indented them.
fn objects(text: &str) -> impl Iterator<Item = (usize, Result<&str, String>)> {
    let (mut rest, mut line) = (text, 1);
    let mut taken = 0;
    std::iter::from_fn(move || {
        // Files that were joined can have a byte-order mark before any line.
        let start = rest[taken..].trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        line += rest[..rest.len() - start.len()].matches('\n').count();
        rest = start;
        let first_line = rest.lines().next()?;
        let object = leading_object(rest).or_else(|_| leading_object(first_line));
        taken = object.as_ref().map_or(first_line.len(), |object| object.len());
        Some((line, object))
    })
}

fn leading_object(text: &str) -> Result<&str, String> {
    if !text.starts_with('{') {
        return Err(format!("it starts with {:?}, and a record with '{{'", text.chars().next().unwrap_or_default()));
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next().transpose().map_err(|error| cause(&error))?;
    Ok(&text[..values.byte_offset()])
}

/// The parser's message, without its line number, which counts from the start of the object.
fn cause(error: &serde_json::Error) -> String {
    if error.is_eof() {
        return "it is cut off".into();
    }
    error.to_string().replace(&format!(" at line {} column ", error.line()), " at column ")
}
