//! The findings that a user does not want to hear of.

use std::str::FromStr;

use call_site::Site;
use wildmatch::WildMatch;

/// Rules, one on each line: `PLACE`, or `PLACE & PLACE`. A place is `FILE:LINE`, `FILE` or a function, and may hold
/// `*`.
#[derive(Debug, Default)]
pub struct Suppressions(Vec<[WildMatch; 2]>);

impl FromStr for Suppressions {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut rules = Vec::new();
        for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
            let rule = line.split('#').next().unwrap_or_default().trim();
            // The line may be copied from a finding as it stands.
            let rule = rule.strip_prefix("suppression:").unwrap_or(rule);
            let places: Vec<_> = rule.split('&').map(|place| place.trim().trim_start_matches("./")).collect();
            let problem = |what: &str| Err(format!("line {number}: '{}' {what}", line.trim()));
            match places[..] {
                [""] => {}
                _ if places.contains(&"") || places.len() > 2 => return problem("is not PLACE or PLACE & PLACE"),
                _ if places.iter().any(|place| has_bad_line(place)) => {
                    return problem("has no line number after its colon");
                }
                [one] => rules.push([one, "*"].map(WildMatch::new)),
                _ => rules.push([places[0], places[1]].map(WildMatch::new)),
            }
        }
        Ok(Self(rules))
    }
}

/// Two colons belong to the name of a function.
fn has_bad_line(place: &str) -> bool {
    let is_number = |line: &str| !line.is_empty() && line.chars().all(|c| c.is_ascii_digit() || "*?".contains(c));
    !place.contains("::") && place.rsplit_once(':').is_some_and(|(_, line)| !is_number(line))
}

impl Suppressions {
    /// Whether a rule names the places of a finding.
    pub fn cover(&self, [one, other]: [&Site; 2]) -> bool {
        let both = |rule: &[WildMatch; 2], one, other| names(&rule[0], one) && names(&rule[1], other);
        self.0.iter().any(|rule| both(rule, one, other) || both(rule, other, one))
    }
}

/// A file may be given with any number of its directories, and a C++ function without its parameters.
fn names(place: &WildMatch, site: &Site) -> bool {
    let tails = site.file.match_indices('/').map(|(slash, _)| &site.file[slash + 1..]).chain([&*site.file]);
    let files = tails.flat_map(|file| [Some(file.to_owned()), site.line.map(|line| format!("{file}:{line}"))]);
    let functions = site.function.iter().flat_map(|name| [&**name, name.split('(').next().unwrap_or_default()]);
    files.flatten().chain(functions.map(String::from)).chain([site.short()]).any(|name| place.matches(&name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn covers(text: &str) -> bool {
        let site = |file: &str, line, function: &str| Site {
            file: file.into(),
            line: Some(line),
            address: 0,
            function: Some(function.into()),
        };
        let sites = [site("/my src/heat.c", 42, "exchange"), site("/my src/grid.cc", 7, "Grid::fill(int)")];
        text.parse::<Suppressions>().unwrap().cover([&sites[0], &sites[1]])
    }

    #[test]
    fn a_rule_names_one_place_or_both() {
        for text in ["heat.c:42", "./heat.c", "my src/*.c", "exch*", "Grid::fill", "grid.cc:7&heat.c:42"] {
            assert!(covers(text), "{text}");
        }
        assert!(covers("# known\r\n\r\n    suppression: heat.c:42 & grid.cc:7  # harmless\r\n"));
        for text in ["", "# heat.c", "heat.c:4", "eat.c", "heat.c & heat.c", "heat.c:42 & other"] {
            assert!(!covers(text), "{text}");
        }
    }

    #[test]
    fn a_bad_rule_is_refused_with_its_line() {
        for rule in ["a & b & c", "a &", "heat.c:", "heat.c: 42", "race:exchange"] {
            assert!(format!("ok\r\n{rule}").parse::<Suppressions>().unwrap_err().starts_with("line 2: "), "{rule}");
        }
    }
}
