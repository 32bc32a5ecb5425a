//! Runs the cluster probe, with this component or the stock one, and gathers its records.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::doctor::setup::Setup;
use crate::ompi::SELECTION;
use crate::options::Cluster;
use crate::probe::cluster::checks::{CHECKS, Check};
use crate::probe::cluster::record::{Host, Link, Record, Tally, Task, target_of};
use crate::probe::{Job, excerpt};

/// For starting a job, and for all that is not stress.
const PATIENCE: Duration = Duration::from_secs(120);
const DEFAULT_STRESS: Duration = Duration::from_millis(500);
const MOST_TURNS: u32 = 3;
const VARIABLE_START: &str = "OMPI_MCA_";

/// What a job has found, as far as it got.
#[derive(Default)]
pub struct Results {
    pub hosts: Vec<Host>,
    pub links: Vec<Link>,
    pub speeds: Vec<Vec<f64>>,
    pub checked: Vec<(&'static Check, Vec<Tally>)>,
    /// The check in which the job has ended.
    pub unfinished: Option<&'static Check>,
    pub messages: Vec<String>,
    pub failure: Option<String>,
}

impl Results {
    pub fn pair(&self, origin: usize) -> String {
        format!("{} to {}", self.hosts[origin].name, self.hosts[target_of(origin, self.hosts.len())].name)
    }

    /// The check that has found faults or has not come to its end.
    pub fn failed_check(&self) -> Option<&'static Check> {
        let faulty = self.checked.iter().find(|(_, tallies)| tallies.iter().any(|tally| tally.faults != 0));
        faulty.map(|(check, _)| *check).or(self.unfinished)
    }

    pub fn has_passed(&self) -> bool {
        let is_complete = self.checked.last().map(|(check, _)| check.claim) == CHECKS.last().map(|check| check.claim);
        is_complete && self.failure.is_none() && self.failed_check().is_none()
    }

    /// How the job has failed, with the start of its output.
    pub fn failure_text(&self) -> Option<String> {
        Some(format!("{}:\n{}", self.failure.as_ref()?, excerpt(&self.messages)))
    }
}

pub struct Jobs<'a> {
    pub setup: &'a Setup,
    pub cluster: &'a Cluster,
}

impl Jobs<'_> {
    /// One rank for each host, free to use all of its cores, unless the user has said otherwise.
    pub fn arguments(&self) -> Vec<String> {
        let given = &self.cluster.mpirun_arguments;
        let is_given = |name: &str| given.iter().any(|word| word.trim_start_matches('-').starts_with(&name[2..]));
        let defaults =
            [["--map-by", "ppr:1:node"], ["--bind-to", "none"]].into_iter().filter(|[name, _]| !is_given(name));
        given.iter().cloned().chain(defaults.flatten().map(String::from)).collect()
    }

    /// Runs every check, with these MCA parameters in place of the user's.
    pub fn examine(&self, parameters: &[(&str, &str)]) -> Result<Results> {
        let own =
            [(&SELECTION[VARIABLE_START.len()..], self.setup.ompi.component_name()), ("opal_common_ucx_verbose", "1")];
        let variable = |&(name, value): &(&str, &str)| (format!("{VARIABLE_START}{name}"), value.to_owned());
        let variables: Vec<_> = own.iter().chain(parameters).map(variable).collect();
        let stress = self.cluster.stress.unwrap_or(DEFAULT_STRESS);
        let limit = PATIENCE + stress * MOST_TURNS * CHECKS.len() as u32;
        self.run(&self.setup.launcher, &variables, Task::Examine(stress.as_millis() as u64), limit)
    }

    /// The stock component's speeds, or why there are none.
    pub fn stock_speeds(&self) -> Result<Result<Vec<Vec<f64>>, String>> {
        let Some(variables) = self.setup.stock_variables() else { return Ok(Err("this Open MPI has none".into())) };
        let results = self.run(&self.setup.ompi.launcher, &variables, Task::Measure, PATIENCE)?;
        Ok(match results.failure_text() {
            _ if !results.speeds.is_empty() => Ok(results.speeds),
            Some(failure) => Err(failure),
            None => Err("it did not serve the windows on every host".into()),
        })
    }

    /// A job with the user's own selection. Where this component serves, its ranks only describe their hosts.
    pub fn as_the_user_runs_it(&self) -> Result<Job> {
        Job::placed(&self.setup.ompi, &self.setup.launcher, &self.arguments(), Some(Task::Measure))
    }

    fn run(&self, launcher: &Path, variables: &[(String, String)], task: Task, limit: Duration) -> Result<Results> {
        let variables = variables.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let arguments = without_settings(self.arguments(), |name| variables.clone().any(|(own, _)| own == name));
        let job = Job::placed(&self.setup.ompi, launcher, &arguments, Some(task))?;
        let ending = job.with(variables).run_for(limit)?;
        let messages = ending.messages.into_iter().filter(|line| !is_verbose_output(line)).collect();
        let mut results = Results { messages, failure: ending.failure, ..Results::default() };
        let unreadable = "cannot read the job's report; is each host's osc-ucx the same?";
        for record in &ending.records {
            match serde_json::from_str(record).context(unreadable)? {
                Record::Hosts(hosts) => results.hosts = hosts,
                Record::Links(links) => results.links = links,
                Record::Speeds(speeds) => results.speeds = speeds,
                Record::Begun(claim) => results.unfinished = CHECKS.iter().find(|check| check.claim == claim),
                Record::Checked(tallies) => {
                    results.checked.push((results.unfinished.take().context(unreadable)?, tallies))
                }
            }
        }
        Ok(results)
    }
}

/// Leaves out each `--mca` and `-x` that would win over a variable that the job is given.
fn without_settings(arguments: Vec<String>, is_set: impl Fn(&str) -> bool) -> Vec<String> {
    let (mut rest, mut kept) = (&arguments[..], Vec::new());
    loop {
        let is_mca = |option: &str| ["mca", "gmca", "omca", "gomca"].contains(&option.trim_start_matches('-'));
        rest = match rest {
            [option, name, _, after @ ..] if is_mca(option) && is_set(&format!("{VARIABLE_START}{name}")) => after,
            [option, variable, after @ ..] if option == "-x" && variable.split('=').next().is_some_and(&is_set) => {
                after
            }
            [word, after @ ..] => {
                kept.push(word.clone());
                after
            }
            [] => return kept,
        }
    }
}

/// What this component and pml/ucx print only because the probe has asked for the routes.
fn is_verbose_output(line: &str) -> bool {
    line.contains(", atomic domain ") || line.contains("_ucx") && line.contains(".c:") && !line.contains("rror")
}

#[cfg(test)]
mod tests {
    use super::without_settings;

    #[test]
    fn a_cure_wins_over_the_users_setting() {
        let words = "--mca a 1 -x OMPI_MCA_a=2 --mca ab a -x A -mca a 3 -H a".split(' ').map(String::from).collect();
        assert_eq!(without_settings(words, |name| name == "OMPI_MCA_a").join(" "), "--mca ab a -x A -H a");
    }
}
