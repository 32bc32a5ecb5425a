use crate::harness::*;
use common_ucx::*;
use std::{env, fs};

fn prefixed() -> std::sync::Arc<Pool> {
    Pool::new(Config { env_prefix: Some("MPI".into()), ..Config::tuned() }).unwrap()
}

fn expected() -> String {
    env::var("EXPECTED").unwrap()
}

/// A directory whose `ucx.conf` has this line.
fn configuration(name: &str, line: &str) -> String {
    let directory = format!("{}/{name}", env!("CARGO_TARGET_TMPDIR"));
    if role().is_none() {
        fs::create_dir_all(&directory).unwrap();
        fs::write(format!("{directory}/ucx.conf"), format!("{line}\n")).unwrap();
    }
    directory
}

#[test]
fn shared_memory_follows_the_effective_transport_list() {
    let (yes, no, file) = (("EXPECTED", "true"), ("EXPECTED", "false"), configuration("tls", "UCX_TLS=tcp"));
    let environments: &[Environment] = &[
        &[yes],
        &[yes, ("UCX_TLS", "^tcp")],
        &[yes, ("UCX_TLS", "^posix")],
        &[yes, ("UCX_TLS", "tcp"), ("MPI_UCX_TLS", "shm")],
        &[no, ("UCX_TLS", "tcp,self")],
        &[no, ("UCX_TLS", "^sm")],
        &[no, ("UCX_TLS", "sm"), ("MPI_UCX_TLS", "tcp")],
        &[no, ("HOME", &file)],
    ];
    isolated(environments, || assert_eq!(prefixed().allows_shared_memory().to_string(), expected()));
}

#[test]
fn defaults_yield_to_the_user() {
    let file = configuration("segment", "UCX_TCP_TX_SEG_SIZE = 16K");
    let environments: &[Environment] = &[
        &[TCP[0], ("EXPECTED", "65280")],
        &[TCP[0], ("EXPECTED", "32512"), ("UCX_TCP_TX_SEG_SIZE", "32k")],
        &[TCP[0], ("EXPECTED", "65280"), ("MPI_UCX_TCP_TX_SEG_SIZE", "4096"), ("UCX_WARN_UNUSED_ENV_VARS", "n")],
        &[TCP[0], ("EXPECTED", "16128"), ("HOME", &file)],
        &[TCP[0], ("EXPECTED", "7936"), ("UCX_TCP_RX_SEG_SIZE", "16k")],
        &[SHM[0], ("EXPECTED", "7936")],
    ];
    isolated(environments, || {
        let pool = prefixed();
        pool.address().unwrap();
        assert_eq!(pool.preferred_message_bytes().to_string(), expected());
    });
}

#[test]
fn a_message_of_the_preferred_size_leaves_within_the_call() {
    isolated(&[TCP], || {
        let pair = Pair::new();
        let data = pattern(pair.origin.preferred_message_bytes(), 0);
        for connected in [false, true] {
            pair.peer.send(COLLECT, &[0; MAX_HEADER_BYTES], &data).unwrap();
            assert!(!connected || pair.origin.sends_in_flight() == 0);
            assert!(pair.receive(1)[0].1 == data);
        }
    });
}

#[test]
fn bad_configurations_are_refused() {
    isolated(&[&[("UCX_LOG_LEVEL", "fatal")]], || {
        let defaults = vec![("ZCOPY_THRESH".into(), "soon".into())];
        let refusal = Pool::new(Config { defaults, ..Config::default() }).err();
        assert_eq!(refusal, Some(Error::Setting("ZCOPY_THRESH=soon".into())));
        assert!(matches!(
            Pool::new(Config { max_outstanding_per_worker: 0, ..Config::default() }),
            Err(Error::Invalid(_))
        ));
    });
}

#[test]
fn capabilities_name_the_transport_and_claim_rdma_only_for_verbs() {
    on_each_transport(|| {
        let (pair, transports) = (Pair::new(), env::var("UCX_TLS").unwrap());
        let verbs = transports.starts_with("rc");
        let lane = if transports.starts_with("sm") { "/memory" } else { &transports[..2] };
        let fabric = pair.origin.fabric().unwrap();
        assert_eq!(pair.origin.worker_count(), usize::from(verbs));
        for found in [&fabric, &pair.peer.capabilities().unwrap()] {
            assert!(found.transports.contains(lane) && found.rdma == verbs, "{found:?}");
            assert_eq!(found.hardware_atomics, verbs && found.transports.contains("mlx5"), "{found:?}");
        }
    });
}

#[test]
fn failure_detection_takes_a_peer_off_shared_memory() {
    isolated(&[&[("UCX_TLS", "sm,tcp,self")]], || {
        let pair = Pair::new();
        let watched = pair.origin.peer(2, Address::Known(pair.target.address().unwrap()), true);
        assert!(pair.peer.capabilities().unwrap().transports.contains("/memory"));
        assert!(watched.capabilities().unwrap().transports.starts_with("tcp/lo"));
    });
}
