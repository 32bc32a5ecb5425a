//! The command line, with configure's conventions.

use std::ffi::OsString;
use std::path::{self, Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lexopt::Arg::{Long, Short, Value};
use lexopt::{Parser, ValueExt};

use crate::check;
use crate::report::Request;

#[derive(Debug, Default, PartialEq)]
pub enum Action {
    #[default]
    Help,
    Version,
    Report(Request),
    Check(check::Request),
    Install,
    Uninstall,
    Doctor,
    Query,
    Files(PathBuf),
    /// One rank of a probe, given the libmpi to load and, across hosts, its task.
    Rank(PathBuf, Option<String>),
}

#[derive(Debug, Default, PartialEq)]
pub enum UcxChoice {
    #[default]
    Find,
    Bundled,
    Under(PathBuf),
}

/// What `doctor` is to do across hosts.
#[derive(Debug, Default, PartialEq)]
pub struct Cluster {
    pub mpirun_arguments: Vec<String>,
    /// How long each check stresses each pair of hosts, if the user has said so.
    pub stress: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Options {
    pub action: Action,
    pub ompi: Option<PathBuf>,
    pub ucx: UcxChoice,
    pub prefix: Option<PathBuf>,
    pub destdir: Option<PathBuf>,
    pub library: Option<PathBuf>,
    /// The checkout to build, which `scripts/install` names.
    pub source: Option<PathBuf>,
    pub cluster: Option<Cluster>,
}

impl Options {
    pub fn parse(
        arguments: impl IntoIterator<Item = OsString>,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self> {
        let home = variable("HOME").map(PathBuf::from);
        let path = |name: &str, text: &str| full_path(name, text, home.as_deref());
        let optional_path = |name: &str, text: &str| (!text.is_empty()).then(|| path(name, text)).transpose();
        let from_environment = |name: &str| optional_path(name, &variable(name).unwrap_or_default().string()?);
        let mut parser = Parser::from_args(arguments);
        let mut options = Self {
            action: action(&mut parser)?,
            destdir: from_environment("DESTDIR")?,
            library: from_environment("OSC_UCX_LIBRARY")?,
            source: from_environment("OSC_UCX_SOURCE")?,
            ..Self::default()
        };
        let is_doctor = options.action == Action::Doctor;
        loop {
            while is_doctor && let Some(words) = mpirun_option(&mut parser)? {
                options.cluster.get_or_insert_default().mpirun_arguments.extend(words);
            }
            let Some(argument) = parser.next()? else { break };
            match argument {
                Short('h') | Long("help") => return Ok(Self::default()),
                Short('V') | Long("version") => return Ok(Self { action: Action::Version, ..options }),
                Long("with-ompi") => {
                    options.ompi =
                        with_value(&mut parser, "ompi")?.map(|text| path("--with-ompi", &text)).transpose()?;
                }
                Long("cluster") if is_doctor => _ = options.cluster.get_or_insert_default(),
                Long("stress") if is_doctor => options.cluster.get_or_insert_default().stress = stress(&mut parser)?,
                _ if is_doctor || matches!(options.action, Action::Query | Action::Files(_)) => {
                    bail!(argument.unexpected())
                }
                Long("with-ucx") => {
                    options.ucx = match with_value(&mut parser, "ucx")?.as_deref() {
                        None => UcxChoice::Find,
                        Some("bundled") => UcxChoice::Bundled,
                        Some(text) => UcxChoice::Under(path("--with-ucx", text)?),
                    }
                }
                Long("prefix") => options.prefix = Some(path("--prefix", &value(&mut parser).unwrap_or_default())?),
                Long("uninstall") => options.action = Action::Uninstall,
                Value(word) => match word.to_str().and_then(|word| word.split_once('=')) {
                    Some((name @ "DESTDIR", text)) => options.destdir = optional_path(name, text)?,
                    Some((name @ "OSC_UCX_LIBRARY", text)) => options.library = optional_path(name, text)?,
                    _ => bail!(Value(word).unexpected()),
                },
                _ => bail!(argument.unexpected()),
            }
        }
        Ok(options)
    }
}

fn action(parser: &mut Parser) -> Result<Action> {
    Ok(match parser.next()? {
        None | Some(Short('h') | Long("help")) => Action::Help,
        Some(Short('V') | Long("version")) => Action::Version,
        Some(Value(word)) => match word.string()?.as_str() {
            "help" => Action::Help,
            "report" => Request::parse(parser)?.map_or(Action::Help, Action::Report),
            "check" => check::Request::parse(parser)?.map_or(Action::Help, Action::Check),
            "install" => Action::Install,
            "uninstall" => Action::Uninstall,
            "doctor" => Action::Doctor,
            "query" => Action::Query,
            "files" => match parser.next()? {
                Some(Short('h') | Long("help")) => Action::Help,
                Some(Value(base)) if !base.is_empty() => Action::Files(base.into()),
                _ => bail!("files needs a directory"),
            },
            "rank" => Action::Rank(parser.value()?.into(), value(parser)),
            other => bail!("unknown command '{other}'"),
        },
        Some(other) => bail!(other.unexpected()),
    })
}

/// Takes the next words, if they are for mpirun: one of its options that `doctor` knows, or all after `--`.
fn mpirun_option(parser: &mut Parser) -> Result<Option<Vec<String>>> {
    let Some(mut words) = parser.try_raw_args() else { return Ok(None) };
    let Some(first) = words.peek().and_then(|word| word.to_str()).map(String::from) else { return Ok(None) };
    let (name, attached) = first.split_once('=').map_or((&first[..], None), |(name, value)| (name, Some(value)));
    let count = match name.strip_prefix("--").or(name.strip_prefix('-')) {
        _ if first == "--" => return Ok(Some(words.skip(1).map(ValueExt::string).collect::<Result<_, _>>()?)),
        Some("H" | "host" | "hostfile" | "machinefile" | "x") => 1,
        Some("mca") => 2,
        _ => return Ok(None),
    };
    words.next();
    let values = attached.map(OsString::from).into_iter().chain(words).take(count);
    let values = values.map(ValueExt::string).collect::<Result<Vec<_>, _>>()?;
    let is_complete = values.len() == count && !values[0].is_empty() && !values[0].starts_with('-');
    ensure!(is_complete, "{name} needs {}", if count == 1 { "a value" } else { "a name and a value" });
    Ok(Some([name.into()].into_iter().chain(values).collect()))
}

fn stress(parser: &mut Parser) -> Result<Option<Duration>> {
    let seconds = value(parser).and_then(|text| text.parse().ok()).filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).context("--stress needs a number of seconds, up to 3600").map(Some)
}

/// The option's value, after `=` or in the next word. Another option is never taken for it.
fn value(parser: &mut Parser) -> Option<String> {
    let next = |parser: &mut Parser| parser.try_raw_args()?.next_if(|word| !word.as_encoded_bytes().starts_with(b"-"));
    parser.optional_value().or_else(|| next(parser)).map(|word| word.to_string_lossy().into())
}

/// The value of a `--with-` option; `None` if it is bare or `yes`, which both mean "find it".
fn with_value(parser: &mut Parser, package: &str) -> Result<Option<String>> {
    let text = value(parser).filter(|text| text != "yes");
    ensure!(text.as_deref() != Some("no"), "--with-{package}=no is impossible: the component needs it");
    Ok(text)
}

/// An absolute path without `..` or a trailing slash. The shell leaves `~` alone after `=`, so expand that too.
fn full_path(name: &str, text: &str, home: Option<&Path>) -> Result<PathBuf> {
    ensure!(!text.is_empty(), "{name} needs a directory");
    ensure!(!text.contains(['\n', char::REPLACEMENT_CHARACTER]), "{name} must be UTF-8 without line breaks");
    let given = match (Path::new(text).strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => text.into(),
    };
    let mut full = PathBuf::new();
    for part in path::absolute(given)?.components() {
        if part == Component::ParentDir {
            full = full.canonicalize().unwrap_or(full);
            full.pop();
        } else {
            full.push(part);
        }
    }
    Ok(full)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(words: &[&str]) -> Result<Options> {
        let variable = |name: &str| (name == "HOME").then(|| "/home/me".into());
        Options::parse(["install"].iter().chain(words).map(OsString::from), variable)
    }

    #[test]
    fn every_spelling_of_a_directory_means_the_same() {
        let spellings: [&[&str]; 4] = [
            &["--prefix=/home/me/a b"],
            &["--prefix", "/home/me/a b/"],
            &["--prefix=~/a b"],
            &["--prefix=/other", "--prefix=/home/me/absent/.././/a b"],
        ];
        for words in spellings {
            assert_eq!(parse(words).unwrap().prefix.unwrap().as_os_str(), "/home/me/a b");
        }
    }

    #[test]
    fn with_options_follow_configure() {
        let options = parse(&["--with-ucx", "--with-ompi=yes", "DESTDIR=/stage/"]).unwrap();
        assert_eq!((options.ucx, options.ompi, options.destdir), (UcxChoice::Find, None, Some("/stage".into())));
        assert_eq!(parse(&["--with-ucx", "bundled"]).unwrap().ucx, UcxChoice::Bundled);
    }

    fn doctor(line: &str) -> Result<Option<Cluster>> {
        Ok(Options::parse(format!("doctor {line}").split_whitespace().map(OsString::from), |_| None)?.cluster)
    }

    #[test]
    fn doctor_hands_on_what_is_for_mpirun() {
        let line = "-host a,b --stress 2 --hostfile=f --with-ompi=/usr --mca x -1 -x A=b -- --stress -h";
        let cluster = doctor(line).unwrap().unwrap();
        assert_eq!(cluster.mpirun_arguments.join(" "), "-host a,b --hostfile f --mca x -1 -x A=b --stress -h");
        assert_eq!(cluster.stress, Some(Duration::from_secs(2)));
        assert_eq!(doctor("--cluster").unwrap(), Some(Cluster::default()));
        assert_eq!(doctor("--with-ompi /usr").unwrap(), None);
        for line in ["--host", "--host=", "--host --cluster", "--mca x", "--stress=-1", "--stress=nan", "-n 4"] {
            assert!(doctor(line).is_err(), "{line}");
        }
    }

    #[test]
    fn mistakes_are_refused() {
        let mistakes: [&[&str]; 6] =
            [&["--prefix"], &["--prefix="], &["--prefix", "--uninstall"], &["--with-ucx=no"], &["--with-ucx="], &["x"]];
        for words in mistakes {
            assert!(parse(words).is_err(), "{words:?}");
        }
    }
}
