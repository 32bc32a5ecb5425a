//! Checks the hosts of a job and the network between them, and finds the setting that avoids a fault.

mod findings;
mod jobs;
mod tables;

use std::process::ExitCode;

use anyhow::Result;

use super::fabric;
use super::output::row;
use super::setup::Setup;
use crate::options::Cluster;
use crate::probe::cluster::{checks::Check, record::Link};
use crate::probe::excerpt;
use crate::tool::say;
use jobs::{Jobs, Results};

/// MCA parameters that leave more and more of the adapter out, and what each choice costs.
const WITHOUT_ATOMICS: (&[(&str, &str)], &str) =
    (&[("osc_ucx_atomic_domain", "cpu")], "Locks and accumulates then need their target's CPU.");
const WITHOUT_RDMA: (&[(&str, &str)], &str) = (
    &[("osc_ucx_atomic_domain", "cpu"), ("osc_ucx_route", "message")],
    "Every operation between hosts then needs its target's CPU.",
);

/// Succeeds if all hosts run the same versions, and every check passes with the settings in effect.
pub fn run(setup: &Setup, cluster: &Cluster) -> Result<ExitCode> {
    let (jobs, mut hindrances) = (Jobs { setup, cluster }, setup.describe());
    row("job", format_args!("{} {}", setup.launcher.display(), jobs.arguments().join(" ")));
    let results = jobs.examine(&[])?;
    let problems = judge(&jobs, &results)?;
    if results.failure.is_none() && !results.messages.is_empty() {
        say(format_args!("\nThe job printed:\n{}", excerpt(&results.messages)));
    }
    if results.has_passed() {
        hindrances.extend(fabric::examine(jobs.as_the_user_runs_it()?, setup.ompi.component_name())?);
    }
    hindrances.extend(findings::hindrances(&results.hosts));
    if !hindrances.is_empty() {
        say("\nWhat holds it back:");
        hindrances.iter().for_each(|finding| say(format_args!("- {finding}")));
    }
    if problems.is_empty() {
        say(format_args!("\nVerdict: PASSED on {} hosts.", results.hosts.len()));
        return Ok(ExitCode::SUCCESS);
    }
    say("\nVerdict: FAILED.");
    problems.iter().for_each(|problem| say(format_args!("- {problem}")));
    Ok(ExitCode::FAILURE)
}

/// Prints the results, and returns the reasons for a bad verdict.
fn judge(jobs: &Jobs, results: &Results) -> Result<Vec<String>> {
    if results.hosts.is_empty() {
        let failure = results.failure_text().unwrap_or("no rank has reported.".into());
        return Ok(vec![format!("The job did not start. Every host needs this command at the same path. {failure}")]);
    }
    tables::hosts(&results.hosts);
    if let Some(obstacle) = findings::obstacle(&results.hosts) {
        return Ok(vec![obstacle]);
    }
    let mut problems = findings::other_versions(&results.hosts);
    if !results.links.is_empty() {
        tables::links(results);
    }
    if !results.speeds.is_empty() {
        // The stock component could hang on a faulty adapter.
        let stock =
            if results.has_passed() { jobs.stock_speeds()? } else { Err("it is not run after a fault.".into()) };
        tables::speeds(results, &stock);
        tables::checks(results);
    }
    let are_versions_alike = problems.is_empty();
    if let Some(check) = results.failed_check().filter(|_| results.unfinished.is_none()) {
        problems.push(format!("It is not true here that {}. Programs can get wrong results, or hang.", check.claim));
    }
    problems.extend(results.failure_text().map(|failure| format!("The job failed: {failure}")));
    if !results.has_passed() && are_versions_alike {
        problems.push(cure(jobs, results)?);
    }
    Ok(problems)
}

/// Runs all checks again with each setting that could help, and names the first with which they pass.
fn cure(jobs: &Jobs, results: &Results) -> Result<String> {
    let any_link = |is_so: fn(&Link) -> bool| results.links.is_empty() || results.links.iter().any(is_so);
    // A rare fault could go unseen in a second run, so a setting that still relies on the failed check is no cure.
    let are_atomics_suspect =
        any_link(|link| link.domain != "cpu") && !results.failed_check().is_some_and(Check::concerns_put_and_get);
    let candidates =
        [are_atomics_suspect.then_some(WITHOUT_ATOMICS), any_link(Link::is_native).then_some(WITHOUT_RDMA)];
    for (parameters, cost) in candidates.into_iter().flatten() {
        if jobs.examine(parameters)?.has_passed() {
            let options: Vec<_> = parameters.iter().map(|(name, value)| format!("--mca {name} {value}")).collect();
            return Ok(format!("Run jobs with `{}`: all checks pass with that. {cost}", options.join(" ")));
        }
    }
    Ok("No setting of osc-ucx cures it. If other MPI programs run on these hosts, report this output as a bug.".into())
}
