//! What the hosts' own facts say is wrong.

use std::collections::HashSet;

use crate::doctor::output::{grouped, some_of};
use crate::doctor::transports;
use crate::probe::cluster::record::Host;

/// Why the network cannot be tested, if it cannot.
pub fn obstacle(hosts: &[Host]) -> Option<String> {
    let names: HashSet<_> = hosts.iter().map(|host| &host.name).collect();
    let unserved: Vec<_> = hosts.iter().filter(|host| host.served.is_err()).map(|host| host.name.clone()).collect();
    if names.len() == 1 {
        Some(
            "The job has only one host: name more with --host or --hostfile, or run this in a batch allocation.".into(),
        )
    } else if names.len() < hosts.len() {
        Some("Some host has several ranks: leave the number and mapping of ranks to doctor.".into())
    } else if !unserved.is_empty() {
        Some(format!(
            "osc-ucx does not serve the windows on {}: every host needs the install at the same path, and its env.sh \
             must be loaded here. Plain `osc-ucx doctor` there says more.",
            some_of(&unserved)
        ))
    } else {
        None
    }
}

pub fn other_versions(hosts: &[Host]) -> Vec<String> {
    let difference = |(index, (name, _)): (usize, (&str, &str))| {
        let groups = grouped(hosts.iter().map(|host| (host.name.clone(), host.versions()[index].1.to_owned())));
        let each: Vec<_> = groups.iter().map(|(version, hosts)| format!("{version} on {}", some_of(hosts))).collect();
        (groups.len() > 1).then(|| format!("{name} is {}: install the same version everywhere.", each.join(", but ")))
    };
    hosts[0].versions().into_iter().enumerate().filter_map(difference).collect()
}

/// What makes jobs slower, but not wrong.
pub fn hindrances(hosts: &[Host]) -> Vec<String> {
    let of_host = |host: &Host| {
        let Some(ucx) = &host.ucx else { return Vec::new() };
        let memlock = transports::memlock_finding(host.memlock_limit).filter(|_| transports::has_rdma(ucx));
        transports::findings(ucx, !host.adapters.is_empty())
            .chain(memlock)
            .map(|text| (host.name.clone(), text))
            .collect()
    };
    let groups = grouped(hosts.iter().flat_map(of_host));
    groups.into_iter().map(|(finding, hosts)| format!("On {}: {finding}", some_of(&hosts))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(name: &str, version: &str, ompi: &str) -> Host {
        Host {
            name: name.into(),
            served: Ok(version.into()),
            file: None,
            ompi: ompi.into(),
            ucx: None,
            system: String::new(),
            memlock_limit: None,
            adapters: Vec::new(),
            environment: Vec::new(),
        }
    }

    #[test]
    fn each_difference_of_versions_is_named() {
        let hosts = [host("a", "0.2.0", "5.0.3"), host("b", "0.1.0", "5.0.3"), host("c", "0.1.0", "5.0.7")];
        let expected = [
            "osc-ucx is 0.1.0 on b, c, but 0.2.0 on a: install the same version everywhere.",
            "Open MPI is 5.0.3 on a, b, but 5.0.7 on c: install the same version everywhere.",
        ];
        assert_eq!(other_versions(&hosts), expected);
        assert!(other_versions(&hosts[..1]).is_empty());
    }
}
