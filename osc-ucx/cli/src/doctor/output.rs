//! The form of the doctor's lines.

use std::fmt::Display;

use crate::tool::say;

/// So many hosts or pairs are named in a list.
const NAMED: usize = 4;

pub fn row(name: &str, value: impl Display) {
    say(format_args!("{name:<20} {value}"));
}

/// The first few names, and how many are left out.
pub fn some_of(names: &[String]) -> String {
    match names.split_at_checked(NAMED) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// Each value with the places that have it, the most common value first.
pub fn grouped(places_and_values: impl IntoIterator<Item = (String, String)>) -> Vec<(String, Vec<String>)> {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for (place, value) in places_and_values {
        match groups.iter_mut().find(|(known, _)| *known == value) {
            Some((_, places)) => places.push(place),
            None => groups.push((value, vec![place])),
        }
    }
    groups.sort_by_key(|(_, places)| std::cmp::Reverse(places.len()));
    groups
}

/// One row for a value that all places have, and else one for each of the most common.
pub fn grouped_rows(name: &str, places_and_values: impl IntoIterator<Item = (String, String)>) {
    let groups = grouped(places_and_values);
    if let [(value, _)] = &groups[..] {
        return row(name, value);
    }
    groups.iter().take(NAMED).for_each(|(value, places)| row(name, format_args!("{}: {value}", some_of(places))));
    let rest: Vec<_> = groups.into_iter().skip(NAMED).flat_map(|(_, places)| places).collect();
    if !rest.is_empty() {
        row(name, format_args!("{}: yet others", some_of(&rest)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_odd_host_of_a_thousand_is_named() {
        let version = |host| if host == 0 { "old" } else { "new" }.to_owned();
        let groups = grouped((0..1000).map(|host| (format!("n{host}"), version(host))));
        let lines: Vec<_> = groups.iter().map(|(value, places)| format!("{}: {value}", some_of(places))).collect();
        assert_eq!(lines, ["n1, n2, n3, n4 and 995 more: new", "n0: old"]);
    }
}
