//! The report as text, of about a screen for any number of ranks.

use crate::advice::advice;
use crate::notes::notes;
use crate::run::Run;
use crate::tables::{Table, tables, title};

const MOST_ROWS: usize = 3;
const MOST_ADVICE: usize = 3;
const COLUMNS: usize = 100;

/// The report as text, with no line break at its end.
pub fn text(run: &Run) -> String {
    let mut blocks = vec![title(run)];
    blocks.extend(tables(run, MOST_ROWS).iter().map(aligned));
    let advice = advice(run).into_iter().take(MOST_ADVICE).enumerate();
    let mut remarks: Vec<_> = advice.map(|(index, words)| wrapped(&format!("advice {}:", index + 1), &words)).collect();
    if remarks.is_empty() && run.is_detailed() {
        remarks.push("no advice".into());
    }
    remarks.extend(notes(run).iter().map(|words| wrapped("note:", words)));
    blocks.push(remarks.join("\n"));
    blocks.join("\n\n")
}

fn aligned(Table(rows): &Table) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let cell = |(column, text): (usize, &String)| {
        let padding = " ".repeat(width(column) - text.chars().count());
        if column == 0 { format!("{text}{padding}") } else { format!("   {padding}{text}") }
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect()).collect::<Vec<String>>().join("\n")
}

fn wrapped(label: &str, words: &str) -> String {
    let (mut text, mut column) = (label.to_string(), label.len());
    for word in words.split(' ') {
        if column + 1 + word.len() > COLUMNS {
            text += &format!("\n{}", " ".repeat(label.len()));
            column = label.len();
        }
        text += &format!(" {word}");
        column += 1 + word.len();
    }
    text
}
