//! Numbers and names as people read them.

/// `value` in the largest of the `units` that fits, with three digits.
fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { [99.95, 9.995].iter().filter(|&&limit| value < limit).count() };
    format!("{value:.decimals$}{}", units[unit])
}

pub fn time(nanoseconds: f64) -> String {
    if nanoseconds == 0.0 { "0".into() } else { scaled(nanoseconds, 1e3, &[" ns", " us", " ms", " s"]) }
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB"]).replace(".00 ", " ")
}

/// Exact up to six digits.
pub fn count(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        1000..1_000_000 => format!("{},{:03}", count / 1000, count % 1000),
        _ => scaled(count as f64, 1e3, &["", " k", " M", " G", " T"]),
    }
}

pub fn share(part: f64, whole: f64) -> String {
    format!("{:.0}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

pub fn ranks(number: u64) -> String {
    format!("{} {}", count(number), if number == 1 { "rank" } else { "ranks" })
}

/// A name or a site is the program's text, and must not steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A window's name in quotes.
pub fn quoted(name: &str) -> String {
    format!("'{}'", printable(name))
}

#[test]
fn numbers_have_three_digits_and_a_unit() {
    assert_eq!([0.0, 999.0, 999.7, 12_345.0, 4e12].map(time), ["0", "999 ns", "1.00 us", "12.3 us", "4000 s"]);
    assert_eq!([8.0, 1000.0, 8192.0, 1.5e9].map(bytes), ["8 B", "0.98 KiB", "8 KiB", "1.40 GiB"]);
    assert_eq!([999, 12_005, 2_500_000].map(count), ["999", "12,005", "2.50 M"]);
}
