//! The report as one HTML page, which loads nothing and has no script.

use crate::advice::advice;
use crate::notes::notes;
use crate::picture::{bars, matrix};
use crate::run::Run;
use crate::tables::{Table, tables, title};
use crate::units::{bytes, count, time};

const MOST_ROWS: usize = 10;

/// The report as an HTML page.
pub fn page(run: &Run) -> String {
    let mut remarks = elements("li", &advice(run));
    if !remarks.is_empty() {
        remarks = format!("<h2>Advice</h2><ol>{remarks}</ol>");
    } else if run.is_detailed() {
        remarks = "<p>No advice.</p>".into();
    }
    let mut figures = vec![bars(run)];
    if run.is_detailed() {
        figures.push(matrix(run, "Operations", |target| target.traffic.operations, |value| count(value as u64)));
        figures.push(matrix(run, "Data", |target| target.traffic.bytes, bytes));
        figures.push(matrix(run, "Waiting", |target| target.wait_ns, time));
    }
    format!(
        r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>osc-ucx report</title><style>
{style}</style></head><body><h1>{title}</h1>
{remarks}<aside>{notes}</aside>
<section>{figures}</section>
<section>{tables}</section>
</body></html>
"#,
        style = include_str!("page.css"),
        title = escaped(&title(run)),
        notes = elements("p", &notes(run)),
        figures = figures.join("\n"),
        tables = tables(run, MOST_ROWS).iter().map(table).collect::<String>(),
    )
}

fn table(Table(rows): &Table) -> String {
    let row = |(index, cells): (usize, &Vec<String>)| {
        format!("<tr>{}</tr>\n", elements(if index == 0 { "th" } else { "td" }, cells))
    };
    format!("<table>{}</table>", rows.iter().enumerate().map(row).collect::<String>())
}

/// The one way by which a window's name gets into the page.
fn elements(tag: &str, texts: &[String]) -> String {
    texts.iter().map(|text| format!("<{tag}>{}</{tag}>", escaped(text))).collect()
}

/// For the content of an element, not for an attribute.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
